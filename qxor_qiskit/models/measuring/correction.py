"""From a backend's values to those that a model was trained on, by way of reference rows.

Those are made up like the training rows, from a summary that holds none of them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri
from sklearn.linear_model import Ridge

from qxor_qiskit._typing import BoolArray, FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.engine import Estimate
from qxor_qiskit.models.measuring.response import Distortion, PauliView, fit_response

# An observable that keeps less than this share of its exact variation counts as dead.
DEAD_SLOPE = 0.1
# Each simulated row's noise is drawn this often.
_DRAWS = 6
# The first 4, 8, 16 or 32 reference rows are measured: the most that stay small beside the call.
ROW_COUNTS = (4, 8, 16, 32)
# These percentiles of each column are kept, and made-up values fall below them this often. The
# tails get more than their share, so that a correction holds there too. Nothing lies beyond the
# extremes, where a user's encoding may not be defined.
_PERCENTILES = (0, 2, 16, 50, 84, 98, 100)
_LEVELS = (0, 0.06, 0.22, 0.5, 0.78, 0.94, 1)
_MOST_CORRELATED = 64
_SUMMARISED_ROWS = 2_000

# A Wiener filter takes at most this many observables, and at least this many simulated rows.
MAX_FILTERED, _FILTER_ROWS = 1_000, 512


@dataclass(frozen=True, eq=False)
class Adaptation:
    """How a backend distorts a model's observables: measured = slope * exact + offset.

    A model's `adaptation_` is one of these. Print it for a summary.

    Attributes
    ----------
    observables : list of str
        Their names, such as "Z0 Z1".
    slopes, offsets : array
        The fitted line of each observable. A perfect backend has slopes of 1 and offsets of 0.
    n_rows : int
        How many reference rows were measured for the fit.
    signal : float
        The estimated share of the variance in the model's outputs that is left after the
        correction, at the present shots: 1 without any noise, and 0 if nothing is left.

    Examples
    --------
    >>> found = Adaptation(["Z0", "Z1"], np.array([0.9, 0.0]), np.zeros(2), n_rows=4, signal=0.6)
    >>> found.dead
    ['Z1']
    """

    observables: list[str]
    slopes: FloatArray
    offsets: FloatArray
    n_rows: int
    signal: float

    @property
    def dead(self) -> list[str]:
        """The observables that keep under a tenth of their variation."""
        return [self.observables[at] for at in np.flatnonzero(np.abs(self.slopes) < DEAD_SLOPE)]

    def __str__(self) -> str:
        return (
            f"Adapted from {self.n_rows} reference rows. The median observable keeps"
            f" {np.median(self.slopes):z.0%} of its variation, and {len(self.dead)} of"
            f" {len(self.slopes)} are dead. After correction, {self.signal:.0%} of the model's"
            " signal is left."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Training:
    """What a model's readout was trained on, and so expects.

    Attributes:
        percentiles, mixing: The `summarise` of the training rows.
        scores: From values to the model's outputs. A classifier's largest marks its class.
        origin: The `Meter.origin` of the training values, which is None without noise.
        distortion: How that noise distorted them, unless the circuit was too wide to simulate.
        adapts: Whether values from any other noisy backend are corrected.
        filters: Whether they then pass a Wiener filter. A regression leans on faint combinations
            of values, which noise swamps. The filter weighs each by its share of signal.
        is_unpenalised: Whether the readout may magnify shot noise without bound.
    """

    percentiles: FloatArray
    mixing: FloatArray | None
    scores: Callable[[FloatArray], FloatArray] = np.asarray
    origin: str | None = None
    distortion: Distortion | None = None
    adapts: bool = True
    classifies: bool = False
    filters: bool = False
    is_unpenalised: bool = False

    def rows(self, n_values: int) -> FloatArray:
        """Made-up rows: the reference rows, and as many more as a filter of `n_values` needs."""
        count = max(_FILTER_ROWS, 3 * n_values) if self.is_filtered(n_values) else ROW_COUNTS[-1]
        return typical_rows(self.percentiles, self.mixing, count)

    def is_filtered(self, n_values: int) -> bool:
        return self.filters and n_values <= MAX_FILTERED


class Correction:
    """Undoes a backend's distortion, and then applies any that the model was trained under.

    `exact` has the exact values of `training.rows`, and `measured` the backend's for the first few.
    """

    def __init__(
        self, query: Query, training: Training, exact: FloatArray, measured: Estimate
    ) -> None:
        self._training, view = training, query.derived(PauliView)
        self._view, exact, measured = view, view.enter(exact), view.enter_estimate(measured)
        count = len(measured.values)
        response = self._response = fit_response(view.query, exact[:count], measured)
        # The filter and the report rest on what the backend would give for all the made-up rows.
        exact = np.tile(exact, (_DRAWS, 1))
        errors = np.sqrt(response.noise) * np.ones_like(exact)
        mean = Estimate(response.distortion.apply(view.query, exact), errors)
        noisy = view.with_noise(mean, np.random.default_rng(0))
        self._filter: Ridge | None = None
        if training.is_filtered(query.n_values):
            self._filter = Ridge(1e-10, solver="svd").fit(response.undo(noisy), exact)
        ideal = training.scores(self._as_trained(exact))
        error = np.mean((training.scores(self.apply(view.leave(noisy))) - ideal) ** 2)
        signal = float(np.clip(1 - error / (ideal.var(axis=0).mean() + 1e-12), 0, 1))
        self.report = Adaptation(view.query.names, *response.distortion[:2], count, signal)

    def apply(self, measured: FloatArray) -> FloatArray:
        """The values that the model was trained to expect, for these measured ones."""
        values = self._response.undo(self._view.enter(measured))
        return self._as_trained(self._filter.predict(values) if self._filter else values)

    def changes_class(self, exact: FloatArray, measured: FloatArray) -> BoolArray:
        """For each row, whether its corrected values point to another class than its exact ones."""
        ideal, found = self._as_trained(self._view.enter(exact)), self.apply(measured)
        scores = self._training.scores
        return scores(ideal).argmax(axis=1) != scores(found).argmax(axis=1)

    def _as_trained(self, exact: FloatArray) -> FloatArray:
        view, home = self._view, self._training.distortion
        return view.leave(home.apply(view.query, exact) if home else exact)


def distortion_of(query: Query, exact: FloatArray, measured: FloatArray) -> Distortion:
    """A backend's distortion, as `Training` holds it."""
    view = query.derived(PauliView)
    estimate = Estimate(view.enter(measured), np.zeros_like(measured))
    return fit_response(view.query, view.enter(exact), estimate).distortion


def rows_worth_measuring(n_rows: float) -> int:
    """The reference rows for a call on `n_rows`: a quarter as many, rounded down to a count."""
    return max(count for count in ROW_COUNTS if count <= max(n_rows / 4, ROW_COUNTS[0]))


def summarise(angles: FloatArray) -> tuple[FloatArray, FloatArray | None]:
    """Each column's percentiles and, for few columns, the Cholesky factor of their correlations."""
    sample = angles[:: 1 + len(angles) // _SUMMARISED_ROWS]
    percentiles = np.percentile(sample, _PERCENTILES, axis=0)
    percentiles[[0, -1]] = angles.min(axis=0), angles.max(axis=0)
    if angles.shape[1] > _MOST_CORRELATED:
        return percentiles, None
    scores = (sample - sample.mean(axis=0)) / (sample.std(axis=0) + 1e-9)
    # Shrunk towards none, so that the rows vary along every direction.
    correlations = 0.9 * scores.T @ scores / len(scores)
    np.fill_diagonal(correlations, 1)
    return percentiles, np.linalg.cholesky(correlations)


def evenly(low: float, high: float, n_columns: int) -> FloatArray:
    """The percentiles for which `typical_rows` spreads every column evenly over this range."""
    return np.outer(low + (high - low) * np.array(_LEVELS), np.ones(n_columns))


def typical_rows(percentiles: FloatArray, root: FloatArray | None, count: int) -> FloatArray:
    """At least 32 rows that fit a summary: Latin hypercubes, through a Gaussian copula.

    The first 4, 8, 16 and 32 are each well spread.
    """
    # RandomState's stream is frozen, so the rows are the same in every NumPy release.
    random, width = np.random.RandomState(0), percentiles.shape[1]
    blocks = [
        (random.rand(size, width).argsort(axis=0) + random.rand(size, width)) / size
        for size in np.diff([0, *ROW_COUNTS, count])
    ]
    levels = np.vstack(blocks)
    if root is not None:
        levels = ndtr(ndtri(levels) @ root.T)
    columns = zip(levels.T, percentiles.T, strict=True)
    return np.column_stack([np.interp(own, _LEVELS, knots) for own, knots in columns])
