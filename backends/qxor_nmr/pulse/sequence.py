"""Pulse sequences as values, and the usual shapes of a selective pulse."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from qiskit import QuantumCircuit

from qxor_common.checks import (
    check_choice,
    check_finite,
    check_positive,
    check_positive_int,
    invalid,
)
from qxor_nmr.device import NMRDevice
from qxor_nmr.gates import Play

# Against time from -1 to 1, for a turn by this share of pi. The Gaussian is cut off at 1%, and
# Warren's Hermite coefficient is 0.667 for a quarter turn and 0.956 for a half.
_ENVELOPES: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "rectangular": lambda time, turn: np.ones_like(time),
    "gaussian": lambda time, turn: 0.01 ** (time**2),
    "hermite": lambda time, turn: (
        (1 - np.interp(turn, [0.5, 1], [0.667, 0.956]) * (3 * time) ** 2) * np.exp(-9 * time**2)
    ),
}


@dataclass(frozen=True)
class Pulse:
    """A rectangular RF pulse; with `amplitude` 0, a delay.

    Parameters
    ----------
    width_s : float
    amplitude : float, default=1
        A fraction of full power, at which a pulse of width t_pi turns the spin by pi.
    phase_rad : float, default=0
        The axis at its start: 0 is x, and pi / 2 is y.
    offset_hz : float, default=0
        From the spin's carrier. A time t into the pulse, the phase has gained 2 pi offset_hz t.

    Examples
    --------
    >>> Pulse(40e-6, phase_rad=1.571)
    Pulse(width_s=4e-05, amplitude=1.0, phase_rad=1.571, offset_hz=0.0)
    """

    width_s: float
    amplitude: float = 1.0
    phase_rad: float = 0.0
    offset_hz: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, check_finite(name, value))
        if self.width_s < 0:
            raise invalid("width_s", "zero or more", self.width_s)
        if not 0 <= self.amplitude <= 1:
            raise invalid("amplitude", "from 0 to 1", self.amplitude)


@dataclass(frozen=True)
class PulseSequence:
    """Pulses for all spins, which start together and are padded to end together.

    Parameters
    ----------
    channels : list of lists of Pulse
        One list for each spin. It is played at that spin's carrier, and acts on every spin that
        shares its RF channel.
    frames_rad : list of float, optional
        For each spin, the z rotation that was never played but only shifted the phases of later
        pulses. The receiver applies it to the final state.

    Examples
    --------
    >>> from qxor_nmr import Pulse
    >>> PulseSequence([[Pulse(1e-3)], []]).channels[1]
    (Pulse(width_s=0.001, amplitude=0.0, phase_rad=0.0, offset_hz=0.0),)
    """

    channels: Sequence[Sequence[Pulse]]
    frames_rad: Sequence[float] = ()

    def __post_init__(self) -> None:
        if not self.channels or not all(
            isinstance(channel, Sequence) and all(isinstance(pulse, Pulse) for pulse in channel)
            for channel in self.channels
        ):
            raise invalid("channels", "one list of Pulse for each spin", self.channels)
        frames = tuple(check_finite("frames_rad", angle) for angle in self.frames_rad)
        if len(frames) not in (0, len(self.channels)):
            raise invalid("frames_rad", "one angle for each channel", self.frames_rad)
        end = self.duration_s
        padded = tuple(
            tuple(channel)
            if math.isclose(_duration(channel), end, rel_tol=1e-12)
            else (*channel, Pulse(end - _duration(channel), amplitude=0))
            for channel in self.channels
        )
        object.__setattr__(self, "channels", padded)
        object.__setattr__(self, "frames_rad", frames or (0.0,) * len(padded))

    @property
    def duration_s(self) -> float:
        """How long it takes to play."""
        return max(map(_duration, self.channels))

    def to_circuit(self) -> QuantumCircuit:
        """The sequence as native instructions, which the transpiler leaves as they are.

        Returns
        -------
        QuantumCircuit
        """
        circuit = QuantumCircuit(len(self.channels))
        circuit.barrier()
        for spin, channel in enumerate(self.channels):
            for pulse in channel:
                circuit.append(Play(**vars(pulse)), [spin])
        circuit.barrier()
        for spin, angle in enumerate(self.frames_rad):
            if angle:
                circuit.rz(angle, spin)
        return circuit


def check_playable(sequence: PulseSequence, device: NMRDevice) -> None:
    if not isinstance(sequence, PulseSequence):
        raise invalid("sequence", "a PulseSequence", sequence)
    if not isinstance(device, NMRDevice):
        raise invalid("device", "an NMRDevice", device)
    device.check_width(len(sequence.channels), "the sequence has {} channels")


def shaped_pulse(
    shape: Literal["gaussian", "hermite", "rectangular"],
    width_s: float,
    device: str | os.PathLike[str] | NMRDevice = "gemini-lab",
    spin: int = 0,
    *,
    angle_rad: float = np.pi,
    phase_rad: float = 0.0,
    offset_hz: float = 0.0,
    n_slices: int = 64,
) -> PulseSequence:
    """A shaped pulse that turns only the lines near one frequency.

    Parameters
    ----------
    shape : {"gaussian", "hermite", "rectangular"}
        A Gaussian has no side bands. A Hermite pulse acts more evenly over a wider band.
    width_s : float
        Its length. The band is a few times 1 / `width_s` wide.
    device : str, path or NMRDevice, default="gemini-lab"
        Its `t_pi_s` sets the amplitude.
    spin : int, default=0
        The spin at whose carrier it is played.
    angle_rad : float, default=pi
        How far it turns a line at the centre of the band.
    phase_rad : float, default=0
        The axis at its start: 0 is x, and pi / 2 is y.
    offset_hz : float, default=0
        The centre of the band, from the carrier. The phase runs on from slice to slice.
    n_slices : int, default=64
        The rectangular steps that it is made of.

    Returns
    -------
    PulseSequence

    Examples
    --------
    Flip 1H on the line that it has where 31P is in 0, which is a CNOT up to phases:

    >>> from qxor_nmr import NMRDevice, unitary
    >>> flip = shaped_pulse("gaussian", 0.01, offset_hz=697.4 / 2)
    >>> abs(unitary(flip, NMRDevice.load("gemini-lab"))).round(2)[[1, 2], [0, 2]]
    array([1., 1.])
    """
    check_choice("shape", shape, _ENVELOPES)
    device = NMRDevice.load(device)
    check_choice("spin", spin, range(device.n_spins))
    step = check_positive("width_s", width_s) / check_positive_int(
        "n_slices", n_slices, at_most=10_000
    )
    turn, starts = check_finite("angle_rad", angle_rad) / np.pi, step * np.arange(n_slices)
    envelope = _ENVELOPES[shape]((2 * starts + step) / width_s - 1, abs(turn))
    amplitudes = envelope * turn * device.spins[spin].t_pi_s / (step * envelope.sum())
    if (peak := np.abs(amplitudes).max()) > 1 + 1e-12:
        raise invalid("width_s", f"at least {peak * width_s:.3g} at full power", width_s)
    phases = 2 * np.pi * check_finite("offset_hz", offset_hz) * starts + np.pi * (amplitudes < 0)
    pulses = [
        Pulse(step, min(abs(amplitude), 1), phase % (2 * np.pi), offset_hz)
        for amplitude, phase in zip(amplitudes, phases + phase_rad, strict=True)
    ]
    return PulseSequence([pulses * (other == spin) for other in range(device.n_spins)])


def _duration(channel: Sequence[Pulse]) -> float:
    return math.fsum(pulse.width_s for pulse in channel)
