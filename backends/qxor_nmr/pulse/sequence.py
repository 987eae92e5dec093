"""Pulse sequences as values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from qiskit import QuantumCircuit

from qxor_common.checks import check_finite, invalid
from qxor_nmr.device import NMRDevice
from qxor_nmr.gates import Play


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


def _duration(channel: Sequence[Pulse]) -> float:
    return math.fsum(pulse.width_s for pulse in channel)
