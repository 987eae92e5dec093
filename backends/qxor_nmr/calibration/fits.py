"""The curve of each calibration experiment, fitted to plain arrays.

Amplitudes and offsets are always free, so readout error, imperfect preparation and receiver gain
cost precision but add no bias. Every function raises CalibrationError when the data do not follow
the curve, or do not pin the value down. `errors=None` takes the noise from the scatter.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from uncertainties import UFloat, umath

from qxor_common.checks import check_choice
from qxor_nmr.calibration.least_squares import (
    Axis,
    CalibrationError,
    Curve,
    Fit,
    FloatArray,
    Term,
    solve,
)

TAU = 2 * np.pi
RabiShape = Literal["population", "transverse", "magnitude"]
_RABI_SHAPES: dict[str, Callable[[FloatArray], FloatArray]] = {
    "population": np.cos,
    "transverse": np.sin,
    "magnitude": lambda angle: np.abs(np.sin(angle)),
}


def fit_resonance(
    offsets_hz: ArrayLike, signal: ArrayLike, errors: ArrayLike | None = None, *, width_s: float
) -> Fit:
    """`line_hz` from Rabi's line shape v^2/w^2 sin^2(pi w t), w^2 = v^2 + (offset - line)^2.

    Parameters
    ----------
    offsets_hz, signal : array
    errors : array, optional
        The standard errors of `signal`.
    width_s : float
        The length of the pulse.

    Returns
    -------
    Fit

    Examples
    --------
    >>> hz = np.linspace(-3000, 3000, 41)
    >>> line = np.sinc(np.hypot(0.5, (hz - 400) * 1e-3)) ** 2
    >>> round(fit_resonance(hz, line, width_s=1e-3).values["line_hz"].n)
    400
    """
    curve = Curve.of(offsets_hz, signal, errors)

    def terms(x: FloatArray, _: FloatArray, line: FloatArray, turns: FloatArray) -> list[Term]:
        return [1.0, np.sinc(np.hypot(turns, x * width_s - line)) ** 2]

    low, high = curve.x.min() * width_s, curve.x.max() * width_s
    missing = f"no resonance shows between {curve.x.min():.0f} and {curve.x.max():.0f} Hz"
    try:
        solution = solve(curve, terms, np.arange(low, high, 0.15), np.linspace(0.2, 1.2, 6))
    except CalibrationError as error:
        raise CalibrationError(f"{missing}: {error}") from None
    line = solution.shape[0]
    if not low < line.n < high or solution.weights[1].n < 0 or line.s > 0.1:
        raise CalibrationError(missing)
    axis = Axis("Carrier offset (kHz)", 1e-3)
    return Fit({"line_hz": line / width_s}, curve, solution, solution.scatter, axis)


def fit_rabi(
    widths_s: ArrayLike,
    signal: ArrayLike,
    errors: ArrayLike | None = None,
    *,
    shape: RabiShape = "population",
) -> Fit:
    """`t_pi_s` from the cosine, sine or |sine| of pi width / t_pi, damped by the spread of RF.

    Parameters
    ----------
    widths_s, signal : array
    errors : array, optional
        The standard errors of `signal`.
    shape : {"population", "transverse", "magnitude"}, default="population"

    Returns
    -------
    Fit

    Examples
    --------
    >>> widths = np.linspace(0, 4e-4, 21)
    >>> round(1e6 * fit_rabi(widths, np.cos(np.pi * widths / 8e-5)).values["t_pi_s"].n)
    80
    """
    check_choice("shape", shape, _RABI_SHAPES)
    curve = Curve.of(widths_s, signal, errors)
    span = curve.x.max()

    def terms(x: FloatArray, _: FloatArray, turns: FloatArray, damping: FloatArray) -> list[Term]:
        envelope = np.exp(-damping * (x / span) ** 2)
        return [1.0, envelope * _RABI_SHAPES[shape](TAU * turns * x / span)]

    fastest = _nyquist_turns(curve) / (2 if shape == "magnitude" else 1)
    solution = solve(curve, terms, np.arange(0.2, fastest, 0.05), np.array([0.01, 1.0, 4.0]))
    t_pi = span / (2 * umath.sqrt(solution.shape[0] ** 2))
    if t_pi.n > 1.5 * span:
        raise CalibrationError(f"the longest pulse, {span:.3g} s, is far short of a pi pulse")
    _require_precision("t_pi_s", t_pi, 0.03)
    return Fit({"t_pi_s": t_pi}, curve, solution, solution.scatter, Axis("Pulse width (µs)", 1e6))


def fit_decay(
    delays_s: ArrayLike,
    signal: ArrayLike,
    errors: ArrayLike | None = None,
    *,
    key: str,
    offset: bool = True,
) -> Fit:
    """The time T, named `key`, of a + b exp(-delay / T), where a is 0 without `offset`.

    Parameters
    ----------
    delays_s, signal : array
    errors : array, optional
        The standard errors of `signal`.
    key : str
    offset : bool, default=True

    Returns
    -------
    Fit

    Examples
    --------
    >>> delays = np.linspace(0, 12, 9)
    >>> round(fit_decay(delays, np.exp(-delays / 4), key="t1_s").values["t1_s"].n, 2)
    4.0
    """
    curve = Curve.of(delays_s, signal, errors)
    first, last = curve.x[curve.x > 0].min(), curve.x.max()

    def terms(x: FloatArray, _: FloatArray, log_time: FloatArray) -> list[Term]:
        return [np.exp(-x * np.exp(-log_time)), *[1.0] * offset]

    solution = solve(curve, terms, np.linspace(np.log(first), np.log(3 * last), 40))
    if not np.log(first / 2) < solution.shape[0].n < np.log(2 * last):
        raise CalibrationError(f"`{key}` lies outside the delays, {first:.3g} to {last:.3g} s")
    time = umath.exp(solution.shape[0])
    _require_precision(key, time, 0.2)
    axis = Axis("Delay (s)", log=last > 100 * first)
    return Fit({key: time}, curve, solution, solution.scatter, axis)


def fit_echo(
    delays_s: ArrayLike, signal: ArrayLike, errors: ArrayLike, *, series: ArrayLike
) -> Fit:
    """`t2_s` from the difference between an upright (series 0) and an inverted echo (series 1).

    Parameters
    ----------
    delays_s, signal : array
    errors : array
        The standard errors of `signal`.
    series : array of 0 and 1

    Returns
    -------
    Fit

    Examples
    --------
    >>> t, series = np.repeat(np.linspace(0, 1, 9), 2), np.tile([0, 1], 9)
    >>> echo = (1 - 2 * series) * np.exp(-t / 0.3)
    >>> round(fit_echo(t, echo, 0.01, series=series).values["t2_s"].n, 2)
    0.3
    """
    curve = Curve.of(delays_s, signal, errors, series)
    upright, inverted = curve.series == 0, curve.series == 1
    echo = curve.y[upright] - curve.y[inverted]
    noise = np.hypot(curve.errors[upright], curve.errors[inverted])
    fit = fit_decay(curve.x[upright], echo, noise, key="t2_s", offset=False)
    return replace(fit, signal="Echo")


def fit_ramsey(
    delays_s: ArrayLike,
    signal: ArrayLike,
    errors: ArrayLike | None = None,
    *,
    series: ArrayLike,
    osc_freq: float,
    expected_drift_hz: float = 0.0,
    flip_rate: float = 0.0,
    extra_s: float = 0.0,
) -> Fit:
    """`detuning_hz` from the cosine (series 0) and sine (series 1) of a decaying precession.

    The envelope is exp(-a t - b t^2), for t = delay + `extra_s`. `t2_star_s` is where it falls to
    1/e, not counting the part `flip_rate` of a, and is left out unless that is within the delays.
    The points are in the order of their measurement: if the frequency moves meanwhile, `drift_hz`
    is by how much, and `detuning_hz` is its first value. `osc_freq` is the artificial detuning.

    Parameters
    ----------
    delays_s, signal : array
    errors : array, optional
        The standard errors of `signal`.
    series : array of 0 and 1
    osc_freq, expected_drift_hz, flip_rate, extra_s : float

    Returns
    -------
    Fit

    Examples
    --------
    >>> t, series = np.repeat(np.linspace(0, 0.01, 21), 2), np.tile([0, 1], 21)
    >>> signal = np.cos(TAU * (340 * t - series / 4)) * np.exp(-30 * t)
    >>> round(fit_ramsey(t, signal, series=series, osc_freq=300).values["detuning_hz"].n)
    40
    """
    curve = Curve.of(delays_s, signal, errors, series)
    span = curve.x.max()

    def terms(
        x: FloatArray,
        y: FloatArray,
        turns: FloatArray,
        drift: FloatArray,
        a: FloatArray,
        b: FloatArray,
    ) -> list[Term]:
        # Between the measured points, as in a plot, the frequency is that of half way.
        elapsed = np.linspace(0, 1, len(x)) if x is curve.x else 0.5
        angle = TAU * ((turns + drift * elapsed) * x / span - y / 4)
        age = (x + extra_s) / span
        envelope = np.exp(-(a + b * age) * age)
        return [1.0 - y, y, envelope * np.cos(angle), envelope * np.sin(angle)]

    fastest = _nyquist_turns(curve)
    frequencies = osc_freq * span + np.arange(-fastest, fastest, 0.3)
    drifts = expected_drift_hz * span + np.array([-1.0, 0.0, 1.0])
    decays = np.array([0.3]), np.array([0.3, 6.0])
    solution = solve(curve, terms, frequencies, drifts, *decays, largest_misfit=0.5)
    turns, drift, a, b = solution.shape
    if (turns + drift / 2).s > 0.2 or (a + b).n < -0.2 - 4 * (a + b).s:
        raise CalibrationError("the signal is not a decaying precession")
    if abs(drift.n) > 4 * drift.s:
        values = {"detuning_hz": turns / span - osc_freq, "drift_hz": drift / span}
    else:
        values = {"detuning_hz": (turns + drift / 2) / span - osc_freq}
    a -= flip_rate * span
    if (a + b).n > 1:
        values["t2_star_s"] = 2 * span / (a + umath.sqrt(a**2 + 4 * b))
    return Fit(values, curve, solution, solution.scatter, Axis("Delay (ms)", 1e3), ("X", "Y"))


def fit_coupling(
    delays_s: ArrayLike,
    signal: ArrayLike,
    errors: ArrayLike | None = None,
    *,
    series: ArrayLike,
    osc_freq: float,
) -> Fit:
    """`j_hz` from an echo that turns at osc_freq - J/2 (series 0) or osc_freq + J/2 (series 1).

    Each series also holds a little of the other frequency, from the partner's imperfect
    preparation, and has a phase of its own, from J acting during the pulses.

    Parameters
    ----------
    delays_s, signal : array
    errors : array, optional
        The standard errors of `signal`.
    series : array of 0 and 1
    osc_freq : float

    Returns
    -------
    Fit

    Examples
    --------
    >>> t, series = np.repeat(np.linspace(0, 0.008, 29), 2), np.tile([0, 1], 29)
    >>> signal = np.cos(TAU * (750 + 700 * (series - 0.5)) * t)
    >>> round(fit_coupling(t, signal, series=series, osc_freq=750).values["j_hz"].n)
    700
    """
    curve = Curve.of(delays_s, signal, errors, series)
    span = curve.x.max()

    def terms(
        x: FloatArray, partner: FloatArray, turns: FloatArray, decay: FloatArray
    ) -> list[Term]:
        envelope = np.exp(-decay * x / span)
        split = (2 * partner - 1) * turns / (2 * span)
        waves = [
            envelope * wave(TAU * (osc_freq + sign * split) * x)
            for sign in (1, -1)
            for wave in (np.cos, np.sin)
        ]
        return [1.0, *waves, *(wave * (2 * partner - 1) for wave in waves)]

    reach = 2 * min(osc_freq * span, _nyquist_turns(curve) - osc_freq * span)
    solution = solve(curve, terms, np.arange(0.5, reach, 0.4), np.array([0.5]))
    own, other = (np.hypot(*(w.n for w in solution.weights[at : at + 2])) for at in (1, 3))
    if min(own, other) > 0.8 * max(own, other):
        raise CalibrationError(
            "the sign of J does not show: J is near 0, or the partner is unpolarised"
        )
    j_hz = solution.shape[0] / span * (1 if own > other else -1)
    _require_precision("j_hz", j_hz, 0.03)
    legend = ("Partner in 0", "Partner in 1")
    return Fit({"j_hz": j_hz}, curve, solution, solution.scatter, Axis("Delay (ms)", 1e3), legend)


def fit_phase(
    phases: ArrayLike, signal: ArrayLike, errors: ArrayLike | None = None, *, series: ArrayLike
) -> Fit:
    """`phase_offset_rad` from sin(phase + offset +- shift), with one sign for each series.

    Parameters
    ----------
    phases, signal : array
    errors : array, optional
        The standard errors of `signal`.
    series : array of 0 and 1

    Returns
    -------
    Fit

    Examples
    --------
    >>> phases, series = np.repeat(np.arange(6), 2), np.tile([0, 1], 6)
    >>> fit = fit_phase(phases, np.sin(phases + 0.2), series=series)
    >>> round(fit.values["phase_offset_rad"].n, 2)
    0.2
    """
    curve = Curve.of(phases, signal, errors, series)

    def terms(x: FloatArray, flipped: FloatArray) -> list[Term]:
        return [
            1.0,
            *(own * wave(x) for own in (1 - flipped, flipped) for wave in (np.sin, np.cos)),
        ]

    solution = solve(curve, terms)
    _, cos_0, sin_0, cos_1, sin_1 = solution.weights
    first = umath.atan2(sin_0, cos_0)
    apart = umath.atan2(sin_1 * cos_0 - cos_1 * sin_0, cos_1 * cos_0 + sin_1 * sin_0)
    offset = first + apart / 2
    if offset.s > 0.05:
        raise CalibrationError(f"`phase_offset_rad` is too uncertain: {offset:.2uP}")
    values = {"phase_offset_rad": offset - TAU * round(offset.n / TAU)}
    axis = Axis("Pulse phase (degrees)", 360 / TAU)
    return Fit(values, curve, solution, solution.scatter, axis, ("Partners in 0", "Partners in 1"))


def _nyquist_turns(curve: Curve) -> float:
    """The most turns over the whole sweep that its step can resolve."""
    return float(curve.x.max() / np.median(np.diff(np.unique(curve.x))) / 2)


def _require_precision(key: str, value: UFloat, relative: float) -> None:
    if not value.s <= relative * abs(value.n):
        raise CalibrationError(f"`{key}` is too uncertain: {value:.2uP}")
