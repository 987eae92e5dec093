"""Fitting a curve that is a weighted sum of terms with a few shape parameters, and drawing the fit.

The weights are solved for exactly (variable projection), so only the shape has to be searched. A
grid over its plausible range replaces the starting guess, on which an oscillating fit often fails.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import approx_fprime, least_squares
from uncertainties import UFloat, correlated_values

from qxor_common.checks import invalid

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FloatArray = NDArray[np.floating]
Term = FloatArray | float
# Called as terms(x, series, *shape), where `series` numbers the curves that are fitted together.
Terms = Callable[..., Sequence[Term]]

_SPARE_POINTS = 2  # the fewest degrees of freedom from which to estimate the scatter


class CalibrationError(RuntimeError):
    """The measurements do not support a value."""


@dataclass(frozen=True)
class Curve:
    """Measured points. `errors` are standard errors, zero where they are unknown."""

    x: FloatArray
    y: FloatArray
    errors: FloatArray
    series: FloatArray

    @classmethod
    def of(
        cls, x: ArrayLike, y: ArrayLike, errors: ArrayLike | None = None, series: ArrayLike = 0
    ) -> "Curve":
        x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
        if x.ndim != 1 or y.shape != x.shape:
            raise invalid("signal", f"one value for each of the {x.size} settings", y.shape)
        errors = np.broadcast_to(np.asarray(0 if errors is None else errors, dtype=float), x.shape)
        if not np.isfinite([x, y, errors]).all():
            raise CalibrationError("the measured curve holds a value that is not a finite number")
        if len(np.unique(x)) < 5:
            raise CalibrationError(f"a fit needs at least 5 settings, but has {len(np.unique(x))}")
        return cls(x, y, errors, np.broadcast_to(np.asarray(series, dtype=float), x.shape))

    @property
    def noise(self) -> float:
        return float(np.sqrt(np.mean(self.errors**2)))


@dataclass(frozen=True)
class Solution:
    """The best shape and weights, with their correlated uncertainties."""

    terms: Terms
    shape: tuple[UFloat, ...]
    weights: tuple[UFloat, ...]
    scatter: float

    def __call__(self, x: FloatArray, series: float) -> FloatArray:
        design = _design(self.terms, x, series, [value.n for value in self.shape])
        return design @ [weight.n for weight in self.weights]


@dataclass(frozen=True)
class Axis:
    """How to show the swept setting, which is multiplied by `scale`."""

    label: str
    scale: float = 1.0
    log: bool = False


@dataclass(frozen=True)
class Fit:
    """A fitted curve. Its `values` are named like device-file keys, and carry standard errors."""

    values: Mapping[str, UFloat]
    curve: Curve
    model: Callable[[FloatArray, float], FloatArray]
    scatter: float
    axis: Axis
    legend: tuple[str, ...] = ()
    signal: str = ""

    @property
    def reduced_chisq(self) -> float | None:
        """Squared scatter about the fit over that expected from the errors, if those are known."""
        return (self.scatter / self.curve.noise) ** 2 if self.curve.noise else None

    def draw(self, axes: "Axes") -> None:
        curve, axis = self.curve, self.axis
        shown = curve.x[curve.x > 0] if axis.log else curve.x
        dense = (np.geomspace if axis.log else np.linspace)(shown.min(), shown.max(), 400)
        for index, series in enumerate(np.unique(curve.series)):
            own, color = curve.series == series, f"C{index}"
            label = self.legend[index] if self.legend else None
            axes.plot(axis.scale * dense, self.model(dense, series), color=color, linewidth=1)
            x, y, errors = axis.scale * curve.x[own], curve.y[own], curve.errors[own]
            axes.plot(x, y, "o", color=color, markersize=3, label=label)
            axes.vlines(x, y - errors, y + errors, color=color, linewidth=1)
        axes.set(
            xlabel=axis.label,
            ylabel=self.signal or "Signal",
            xscale="log" if axis.log else "linear",
        )
        if self.legend:
            axes.set_ymargin(0.2)
            axes.legend(loc="upper right", ncols=2, fontsize="small", frameon=False)

    def figure(self) -> "Figure":
        from matplotlib.figure import Figure

        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.subplots()
        self.draw(axes)
        axes.set_title(", ".join(f"{key} = {value:.2uP}" for key, value in self.values.items()))
        return figure


def solve(curve: Curve, terms: Terms, *grids: FloatArray, largest_misfit: float = 0.35) -> Solution:
    """Fit `terms` to `curve`, with one grid of candidates, of order one, per shape parameter.

    Points count equally, because a model's small defects would dominate where shot noise
    vanishes. Each point's own noise, and any scatter beyond it, goes into the uncertainties.
    The scatter may be at most `largest_misfit` of the signal's own standard deviation.
    """

    def design(shape: FloatArray) -> FloatArray:
        return _design(terms, curve.x, curve.series, shape)

    def residuals(shape: FloatArray) -> FloatArray:
        matrix = design(shape)
        return (matrix @ _weights(matrix, curve.y)[..., None])[..., 0] - curve.y

    if not np.ptp(curve.y):
        raise CalibrationError("the signal does not change at all")
    shape = np.empty(0)
    if grids:
        candidates = np.array([axis.ravel() for axis in np.meshgrid(*grids)])
        best = np.argmin(np.sum(residuals(candidates[..., None]) ** 2, axis=-1))
        with np.errstate(over="ignore", invalid="ignore"):
            shape = least_squares(
                lambda trial: residuals(trial) / np.ptp(curve.y), candidates[:, best], method="lm"
            ).x
    matrix = design(shape)
    weights = _weights(matrix, curve.y)
    spare = len(curve.x) - len(shape) - len(weights)
    if spare < _SPARE_POINTS:
        needed = len(curve.x) - spare + _SPARE_POINTS
        raise CalibrationError(f"this fit needs at least {needed} points, but has {len(curve.x)}")
    scatter = float(np.sqrt(np.sum(residuals(shape) ** 2) / spare))
    if not scatter <= largest_misfit * np.std(curve.y):
        raise CalibrationError(
            f"the data do not follow the expected curve: they scatter by {scatter:.2g} about the "
            f"best fit, and by {np.std(curve.y):.2g} in all"
        )
    slopes = approx_fprime(shape, lambda trial: design(trial) @ weights)
    jacobian = np.hstack([slopes.reshape(len(curve.x), len(shape)), matrix])
    unexplained = max(scatter**2 - curve.noise**2, float(1e-9 * np.ptp(curve.y)) ** 2)
    # No cut-off: a direction that the data leave free must get a huge error, not a zero one.
    response = np.linalg.pinv(jacobian, rcond=0) * np.sqrt(curve.errors**2 + unexplained)
    values = correlated_values([*shape, *weights], response @ response.T)
    return Solution(terms, tuple(values[: len(shape)]), tuple(values[len(shape) :]), scatter)


def _design(terms: Terms, x: FloatArray, series: ArrayLike, shape: Iterable[Term]) -> FloatArray:
    return np.stack(np.broadcast_arrays(*terms(x, series, *shape)), axis=-1)


def _weights(matrix: FloatArray, y: FloatArray) -> FloatArray:
    # The ridge keeps candidates whose terms coincide solvable.
    gram = matrix.mT @ matrix + 1e-10 * np.eye(matrix.shape[-1])
    return np.linalg.solve(gram, matrix.mT @ y[:, None])[..., 0]
