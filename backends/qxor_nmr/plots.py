"""Figures of pulses, signals and trajectories. Each draws on `ax`, or on a new figure."""

import io
from dataclasses import astuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from qxor_nmr._util import literal
from qxor_nmr.device import NMRDevice
from qxor_nmr.dynamics import BlochTrajectory
from qxor_nmr.preparation import Preparation
from qxor_nmr.pulse.sequence import Pulse, PulseSequence, check_playable
from qxor_nmr.spectra import FreeInductionDecay, Spectrum

_AXIS_NAMES = {0: "x", 90: "y", 180: "-x", 270: "-y"}
_LANE_HEIGHT = 0.33
_FEWEST_SLICES = 8  # equal pulses in a row, which are then drawn as one shape
_LABEL_SPACING = 0.022  # of the time axis: about one line of upright text


def plot_pulses(sequence: PulseSequence, device: NMRDevice, ax: Axes | None = None) -> Figure:
    """One lane per channel. Height is amplitude and colour is phase; labels give angle and axis.

    Parameters
    ----------
    sequence : PulseSequence
    device : NMRDevice
    ax : Axes, optional
        By default a new figure is made.

    Returns
    -------
    Figure

    Examples
    --------
    >>> from qxor_nmr import NMRDevice, Pulse, PulseSequence
    >>> figure = plot_pulses(PulseSequence([[Pulse(40e-6)]]), NMRDevice.load("gemini-lab"))
    >>> figure.axes[0].texts[0].get_text()
    '90° x'
    """
    check_playable(sequence, device)
    lanes = len(sequence.channels)
    ax = ax or new_axes(size=(8, 0.8 + 1.1 * lanes))
    total = sequence.duration_s
    colours, has_shapes = ScalarMappable(Normalize(0, 360), "hsv"), False
    for spin, channel in enumerate(sequence.channels):
        base, labelled = lanes - 1 - spin, -np.inf
        ax.axhline(base, color="0.3", linewidth=0.8)
        widths, amplitudes, phases, _ = np.reshape([astuple(p) for p in channel], (-1, 4)).T
        middles, on = np.cumsum(widths) - widths / 2, amplitudes > 0
        runs = np.cumsum(~on | (np.abs(np.diff(widths, prepend=0)) > 1e-9 * widths))
        shaped = np.bincount(runs)[runs] >= _FEWEST_SLICES
        has_shapes |= shaped.any()
        # A selective pulse is far too weak to show on the scale of a hard one.
        peak = amplitudes.max(initial=0, where=shaped)
        heights = np.where(shaped, 2.4 * amplitudes / (peak or 1), np.maximum(amplitudes, 0.06))
        heights *= _LANE_HEIGHT
        fills = colours.to_rgba(np.degrees(phases[on]) % 360, alpha=0.6)
        edges = {"edgecolor": "0.2", "linewidth": 0.6 * ~shaped[on]}
        ax.bar(middles[on], heights[on], widths[on], base, color=fills, **edges)
        if peak:
            ax.text(0, base + 0.84, f"Peak amplitude {100 * peak:.3g}%", fontsize=7)
        for index in np.flatnonzero(on & ~shaped).tolist():
            if middles[index] - labelled >= _LABEL_SPACING * total:
                ax.annotate(
                    _pulse_label(channel[index], device.spins[spin].t_pi_s),
                    (labelled := middles[index], base + heights[index]),
                    xytext=(0, 2),
                    textcoords="offset points",
                    ha="center",
                    va="bottom",
                    rotation=0 if widths[index] > 0.2 * total else 90,
                    fontsize=7,
                )
    if has_shapes:
        ticks = range(0, 361, 90)
        ax.figure.colorbar(
            colours, ax=ax, label="Phase (degrees)", ticks=ticks, alpha=0.6, pad=0.02
        )
    names = [f"q{spin} ({literal(device.spins[spin].nucleus)})" for spin in range(lanes)]
    ax.set_yticks(np.arange(lanes)[::-1] + _LANE_HEIGHT / 2, names)
    ax.set(ylim=(-0.08, lanes + 0.05), xlabel="Time")
    if total:
        ax.set_xlim(-0.015 * total, 1.015 * total)
    ax.xaxis.set_major_formatter(EngFormatter("s"))
    ax.tick_params(axis="y", length=0)
    ax.spines[["left", "right", "top"]].set_visible(False)
    ax.grid(False)
    return figure_of(ax)


def plot_fid(fid: FreeInductionDecay, ax: Axes | None = None) -> Figure:
    """Both quadratures of a free induction decay.

    Parameters
    ----------
    fid : FreeInductionDecay
    ax : Axes, optional
        By default a new figure is made.

    Returns
    -------
    Figure

    Examples
    --------
    >>> from qxor_nmr import NMRBackend, Pulse, PulseSequence
    >>> fid = NMRBackend().free_induction_decay(PulseSequence([[Pulse(40e-6)]]))
    >>> plot_fid(fid).axes[0].get_ylabel()
    '1H signal'
    """
    return figure_of(fid.plot(ax or new_axes()))


def plot_spectrum(spectrum: Spectrum, ax: Axes | None = None) -> Figure:
    """A spectrum's real and imaginary parts, around its lines.

    Parameters
    ----------
    spectrum : Spectrum
    ax : Axes, optional
        By default a new figure is made.

    Returns
    -------
    Figure

    Examples
    --------
    >>> from qxor_nmr import NMRBackend, Pulse, PulseSequence
    >>> fid = NMRBackend().free_induction_decay(PulseSequence([[Pulse(40e-6)]]))
    >>> plot_spectrum(fid.spectrum()).axes[0].get_xlabel()
    'Offset from the 1H carrier (Hz)'
    """
    return figure_of(spectrum.plot(ax or new_axes()))


def plot_bloch_trajectory(
    trajectory: BlochTrajectory, spin: int = 0, ax: Axes | None = None
) -> Figure:
    """One spin's path, coloured by time. `ax` must have `projection="3d"`.

    Parameters
    ----------
    trajectory : BlochTrajectory
    spin : int, default=0
    ax : Axes, optional
        By default a new figure is made.

    Returns
    -------
    Figure

    Examples
    --------
    >>> from qxor_nmr import NMRDevice, Pulse, PulseSequence, bloch_trajectory
    >>> path = bloch_trajectory(PulseSequence([[Pulse(40e-6)]]), NMRDevice.load("gemini-lab"))
    >>> plot_bloch_trajectory(path).axes[0].get_title()
    'Spin 0'
    """
    return figure_of(trajectory.plot(ax or new_axes((5, 4), "3d"), spin))


def plot_preparation(preparation: Preparation, ax: Axes | None = None) -> Figure:
    """The four populations after each block. They are pseudo-pure once the lower three meet.

    Parameters
    ----------
    preparation : Preparation
    ax : Axes, optional
        By default a new figure is made.

    Returns
    -------
    Figure

    Examples
    --------
    >>> from qxor_nmr import NMRDevice, prepare_pseudo_pure
    >>> preparation = prepare_pseudo_pure(NMRDevice.load("gemini-lab"), repeats=1)
    >>> len(plot_preparation(preparation).axes[0].lines)
    4
    """
    return figure_of(preparation.plot(ax or new_axes()))


def _pulse_label(pulse: Pulse, t_pi_s: float) -> str:
    phase = round(np.degrees(pulse.phase_rad)) % 360
    angle = 180 * pulse.amplitude * pulse.width_s / t_pi_s
    label = f"{angle:.0f}° {_AXIS_NAMES.get(phase, f'at {phase}°')}"
    return f"{label}, {pulse.offset_hz:+.0f} Hz" if pulse.offset_hz else label


class _ShownFigure(Figure):
    """A notebook shows it, although pyplot neither knows of it nor keeps it alive."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def new_axes(size: tuple[float, float] = (7, 3.2), projection: str | None = None) -> Axes:
    return _ShownFigure(figsize=size, layout="constrained").add_subplot(projection=projection)


def figure_of(ax: Axes) -> Figure:
    figure = ax.figure.figure
    assert isinstance(figure, Figure)
    return figure
