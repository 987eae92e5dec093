"""Starting guesses that already refocus, since a search is slow to find echoes by itself."""

import math
from typing import NamedTuple

import numpy as np

from qxor_nmr.device import NMRDevice
from qxor_nmr.pulse.sequence import shaped_pulse

_ECHO_GAP = 0.08  # in cycles of the detuning
_FREE_ENDS = 10  # slices before and after the echoes, for the gate's own turns
# The longest and shortest selective flip, in beats of the two nearest spins on a channel.
_LONGEST_FLIP, _SHORTEST_FLIP = 4.0, 2.5
_LOST_BEATS = 0.5  # each flip stirs the gate's own spins, which costs J about this much time


class Refocusing(NamedTuple):
    """A J delay with a window of slices at even intervals. In each, one spectator spin is flipped.

    The flips follow a Gray code, which spends equally long on every pattern of the spectators'
    signs, and so cancels all of their couplings. Between the windows, nothing is left to optimise.
    """

    duration_s: float
    window_s: float
    flips: list[int]

    def pauses_s(self, n_slices: int) -> np.ndarray:
        """The wait before each slice and after the last, with `n_slices` in each window."""
        pauses = np.zeros(len(self.flips) * n_slices + 1)
        pauses[::n_slices] = self.duration_s / len(self.flips) - self.window_s
        pauses[[0, -1]] /= 2
        return pauses

    def drive(self, device: NMRDevice, leads: list[int], n_slices: int) -> np.ndarray:
        """Gaussian flips, as complex (channels, slices) amplitudes at the carriers of `leads`."""
        drive = np.zeros((len(leads), len(self.flips), n_slices), dtype=complex)
        for window, spin in enumerate(self.flips):
            channel = next(k for k, own in enumerate(device.channels) if spin in own)
            offset = device.spins[spin].larmor_hz - device.spins[leads[channel]].larmor_hz
            shape = shaped_pulse(
                "gaussian", self.window_s, device, spin, offset_hz=offset, n_slices=n_slices
            )
            slices = shape.channels[spin]
            drive[channel, window] = [one.amplitude * np.exp(1j * one.phase_rad) for one in slices]
        return drive.reshape(len(leads), -1)


def refocusing(device: NMRDevice, spins: list[int], angle_rad: float) -> Refocusing | None:
    """How to turn ZZ of two spins by an angle, if J turns that way and selective flips fit in."""
    coupled = {spin for coupling in device.couplings for spin in coupling.spins}
    spectators, j = sorted(coupled - set(spins)), device.j_hz(*spins)
    if not (j and spectators and device.shares_channels):
        return None
    codes = np.arange(1, 2 ** len(spectators))
    flips = [
        *(spectators[bit] for bit in np.bitwise_count(codes ^ (codes - 1)) - 1),
        spectators[-1],
    ]
    # Spins that are far apart in frequency are flipped as fast as the power allows.
    beat = max(1 / _nearest_gap_hz(device), *(1.1 * spin.t_pi_s for spin in device.spins))
    duration = angle_rad / (np.pi * j) + _LOST_BEATS * beat * len(flips)
    window = min(_LONGEST_FLIP * beat, duration / len(flips))
    return Refocusing(duration, window, flips) if window >= _SHORTEST_FLIP * beat else None


def _nearest_gap_hz(device: NMRDevice) -> float:
    """The least difference in frequency between spins on one channel, but at least 10 Hz."""
    carriers = [sorted(device.spins[spin].larmor_hz for spin in own) for own in device.channels]
    return max(min(np.diff(own).min(initial=np.inf) for own in carriers), 10.0)


def add_echoes(
    drive: np.ndarray, half_turn: np.ndarray, is_in_gate: np.ndarray, cycles: float
) -> None:
    """Turn the middle of a random (channels, slices) guess into trains of X and Y half turns.

    A weak J takes many `cycles` of the detuning, and a search from a random guess does not find
    the echoes. Spins flipped together keep their J, and the others are flipped in between.
    `half_turn` is the number of slices in a pi pulse on each channel, at the highest amplitude.
    """
    middle = drive[:, _FREE_ENDS:-_FREE_ENDS]
    n_echoes, width = 4 * math.ceil(cycles / _ECHO_GAP / 4), math.ceil(1.4 * half_turn.max())
    if (gap := middle.shape[1] / n_echoes) < 2 * width:
        return
    middle *= 0.02
    for channel, slices, inside in zip(middle, half_turn, is_in_gate, strict=True):
        for echo in range(n_echoes):
            first = int(echo * gap + inside * (gap - width) / 2)
            channel[first : first + width] = np.arcsin(slices / width) * 1j ** (echo % 2)
