"""What the receiver records: a spin's free induction decay, and its spectrum."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.fft import fft, fftfreq, fftshift

from qxor_common.checks import check_finite, check_positive, invalid
from qxor_nmr._util import literal, pyplot_axes
from qxor_nmr.device import NMRDevice
from qxor_nmr.physics.drift import Field, Magnet
from qxor_nmr.physics.spins import spin_system

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POINTS = 1 << 20
# The default bandwidth is 8 times the furthest line, but past this many points only 2.5 times.
_USUAL_POINTS = 1 << 17
_ZERO_FILLING = 8


class Line(NamedTuple):
    """A line of a spectrum. A negative height is emission."""

    frequency_hz: float
    height: float
    width_hz: float  # full width at half height


@dataclass(frozen=True)
class Spectrum:
    """Signal against offset from the carrier. Magnetisation along x gives real, positive lines.

    Attributes
    ----------
    frequencies_hz : array
    signal : complex array
    nucleus : str
    """

    frequencies_hz: np.ndarray
    signal: np.ndarray
    nucleus: str = ""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the real and imaginary parts.

        Parameters
        ----------
        ax : Axes, optional
            By default a new figure is made.

        Returns
        -------
        Axes
        """
        ax = ax or pyplot_axes()
        ax.plot(self.frequencies_hz, self.signal.real, label="Real", zorder=3)
        ax.plot(self.frequencies_hz, self.signal.imag, label="Imaginary", lw=0.8, alpha=0.7)
        magnitude = np.abs(self.signal)
        reach = 1.5 * np.abs(self.frequencies_hz[magnitude >= 0.1 * magnitude.max()]).max()
        reach = min(reach, self.frequencies_hz[-1])
        ax.set(
            xlim=(-reach, reach),
            xlabel=f"Offset from the {literal(self.nucleus)} carrier (Hz)",
            ylabel="Signal per Hz",
        )
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
        return ax

    def lines(self, threshold: float = 0.25) -> list[Line]:
        """The lines of the real part that stand out by `threshold` times the tallest.

        Parameters
        ----------
        threshold : float, default=0.25
            Between 0 and 1.

        Returns
        -------
        list of Line
            By frequency.
        """
        from scipy.signal import find_peaks  # slow to import

        if not 0 < check_finite("threshold", threshold) < 1:
            raise invalid("threshold", "between 0 and 1", threshold)
        least = threshold * np.abs(self.signal.real).max()
        spacing = self.frequencies_hz[1] - self.frequencies_hz[0]
        lines = []
        for sign in (1, -1):
            heights = np.maximum(sign * self.signal.real, 0)
            # The height follows from the prominence, but spares finding that of every ripple.
            peaks, found = find_peaks(heights, height=least, prominence=least, width=0)
            centres = (
                self.frequencies_hz[0] + spacing * (found["left_ips"] + found["right_ips"]) / 2
            )
            rows = np.column_stack([centres, sign * heights[peaks], spacing * found["widths"]])
            lines += [Line(*row) for row in rows.tolist()]
        return sorted(lines)


@dataclass(frozen=True)
class FreeInductionDecay:
    """One spin's <X> + i <Y>, at times counted from the end of the sequence.

    Attributes
    ----------
    times_s : array
    signal : complex array
        Spins that share the channel add theirs.
    nucleus : str
    """

    times_s: np.ndarray
    signal: np.ndarray
    nucleus: str = ""

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw both quadratures.

        Parameters
        ----------
        ax : Axes, optional
            By default a new figure is made.

        Returns
        -------
        Axes
        """
        from matplotlib.ticker import EngFormatter

        ax = ax or pyplot_axes()
        ax.plot(self.times_s, self.signal.real, linewidth=0.7, label="⟨X⟩")
        ax.plot(self.times_s, self.signal.imag, linewidth=0.7, label="⟨Y⟩", alpha=0.7)
        ax.set(xlabel="Time after the sequence", ylabel=f"{literal(self.nucleus)} signal")
        ax.xaxis.set_major_formatter(EngFormatter("s"))
        ax.locator_params(axis="x", nbins=5)
        ax.legend(loc="upper right")
        return ax

    def spectrum(self, broadening_hz: float = 0.0) -> Spectrum:
        """The Fourier transform. Widening each line by `broadening_hz` smooths the noise.

        Parameters
        ----------
        broadening_hz : float, default=0

        Returns
        -------
        Spectrum
        """
        if check_finite("broadening_hz", broadening_hz) < 0:
            raise invalid("broadening_hz", "zero or more", broadening_hz)
        dwell = self.times_s[1] - self.times_s[0]
        samples = self.signal * np.exp(-np.pi * broadening_hz * self.times_s) * dwell
        samples[0] /= 2  # the trapezoidal rule, which keeps the baseline at zero
        size = _ZERO_FILLING * len(samples)
        frequencies = fftshift(fftfreq(size, dwell))
        late_start = np.exp(-2j * np.pi * frequencies * self.times_s[0])
        return Spectrum(frequencies, fftshift(fft(samples, size)) * late_start, self.nucleus)


def listening_times(
    device: NMRDevice, spin: int, duration_s: float | None, bandwidth_hz: float | None
) -> np.ndarray:
    """When the receiver of `spin` takes its points, counted from the end of the sequence."""
    if spin not in range(device.n_spins):
        raise invalid("spin", f"from 0 to {device.n_spins - 1}", spin)
    system = spin_system(device)
    heard = next(channel for channel in device.channels if spin in channel)
    couplings = np.abs(system.j_hz[heard])
    centres = np.abs(system.detuning_hz[heard] - system.shift_hz[spin])
    reach_hz = (centres + couplings.sum(axis=1) / 2).max()
    if bandwidth_hz is not None:
        check_positive("bandwidth_hz", bandwidth_hz)
    if duration_s is None:
        decay_s = max(device.spins[k].t2_star_s or system.t2_s[k] for k in heard)
        beat_s = 1 / couplings.min(where=couplings > 0, initial=np.inf)
        longest_s = _MAX_POINTS / (bandwidth_hz or max(2.5 * reach_hz, 1000.0))
        duration_s = min(6 * decay_s, max(6 * beat_s, 2.0), 0.999 * longest_s)
    check_positive("duration_s", duration_s)
    if bandwidth_hz is None:
        bandwidth_hz = max(np.clip(_USUAL_POINTS / duration_s, 2.5 * reach_hz, 8 * reach_hz), 1e3)
    count = duration_s * bandwidth_hz
    if not 2 <= count <= _MAX_POINTS:
        raise invalid("duration_s * bandwidth_hz", f"from 2 to {_MAX_POINTS:,} points", count)
    return device.dead_time_s + np.arange(int(count)) / bandwidth_hz


def received(
    signal: np.ndarray,
    times_s: np.ndarray,
    drift: Field,
    device: NMRDevice,
    spin: int,
    magnet: Magnet,
) -> FreeInductionDecay:
    """A drift-free `signal`, with the drift's phase and the receiver's noise added."""
    turns = np.cumsum(drift.mean_hz[:, 0] * np.diff(times_s, prepend=0))
    signal = signal * np.exp(2j * np.pi * spin_system(device).field_ratio[spin] * turns)
    noise = magnet.generator(stream=1).standard_normal((len(times_s), 2)) @ np.array([1, 1j])
    nucleus = device.spins[spin].nucleus
    return FreeInductionDecay(times_s, signal + device.receiver_noise * noise, nucleus)
