"""The usual shapes of a selective pulse."""

import os
from collections.abc import Callable
from typing import Literal

import numpy as np

from qxor_common.checks import (
    check_choice,
    check_finite,
    check_positive,
    check_positive_int,
    invalid,
)
from qxor_nmr.device import NMRDevice
from qxor_nmr.pulse.sequence import Pulse, PulseSequence

# Against time from -1 to 1, for a turn by this share of pi. The Gaussian is cut off at 1%, and
# Warren's Hermite coefficient is 0.667 for a quarter turn and 0.956 for a half.
_ENVELOPES: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "rectangular": lambda time, turn: np.ones_like(time),
    "gaussian": lambda time, turn: 0.01 ** (time**2),
    "hermite": lambda time, turn: (
        (1 - np.interp(turn, [0.5, 1], [0.667, 0.956]) * (3 * time) ** 2) * np.exp(-9 * time**2)
    ),
}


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
