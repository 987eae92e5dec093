"""From a backend's values to those that a model was trained on, by way of reference rows.

Those are made up like the training rows, from a summary that holds none of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri
from sklearn.linear_model import Ridge

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.engine import Estimate
from qxor_qiskit.models.measuring.bad_qubits import without_qubits
from qxor_qiskit.models.measuring.response import (
    Distortion,
    PauliView,
    fit_response,
    ideal_response,
)

# An observable that keeps less than this share of its exact variation counts as dead.
DEAD_SLOPE = 0.1
# Each simulated row's noise is drawn this often.
_DRAWS = 6
# A Wiener filter takes at most this many observables.
MAX_FILTERED = 1_000
# The made-up rows that show how values vary, and the fewest that a filter is fitted to.
_TYPICAL_ROWS, _FILTER_ROWS = 64, 512
# A variance below this is rounding error.
_NO_NOISE = 1e-13
# The first 4, 8, 16 or 32 reference rows are measured: the most that stay small beside the call.
ROW_COUNTS = (4, 8, 16, 32)
# These percentiles of each column are kept, and made-up values fall below them this often. The
# tails get more than their share, so that a correction holds there too. Nothing lies beyond the
# extremes, where a user's encoding may not be defined.
_PERCENTILES = (0, 2, 16, 50, 84, 98, 100)
_LEVELS = (0, 0.06, 0.22, 0.5, 0.78, 0.94, 1)
_MOST_CORRELATED = 64
# Reference rows have this share of the columns' correlations, and so vary along every direction.
_KEPT_CORRELATION = 0.9
# A summary is rounded to between so many and twice as many steps over each column's range.
_STEPS = 32
_SUMMARISED_ROWS = 2_000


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
        How many reference rows were measured for the fit. A backend without noise needs none.
    signal : float
        The share of the variance in the model's outputs that is left after the correction: 1
        without any noise, and 0 if nothing is left. It is found by simulating up to 128 of your
        rows, from recent calls too if this one has under 32. Until there are 8, and with adaptive
        shots, it is estimated from made-up rows. Of several targets, the worst counts.
    bad_qubits : dict
        The device's qubits that kept under half as much of their signal as the others, each with
        the share that it kept. The call did without them where it could, and later ones avoid them.
    is_approximate : bool
        Whether the circuit is beyond the exact engine, so that the approximate one stood in.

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
    bad_qubits: dict[int, float] = field(default_factory=dict)
    is_approximate: bool = False

    @property
    def dead(self) -> list[str]:
        """The observables that keep under a tenth of their variation."""
        return [self.observables[at] for at in np.flatnonzero(np.abs(self.slopes) < DEAD_SLOPE)]

    def __str__(self) -> str:
        left = f"After correction, {self.signal:.0%} of the model's signal is left."
        for qubit, share in self.bad_qubits.items():
            left += f" The device's qubit {qubit} is bad: it keeps {share:z.0%} of its signal."
        if self.is_approximate:
            left += " The reference values are from the approximate engine."
        if not self.n_rows:
            return left
        return (
            f"Adapted from {self.n_rows} reference rows. The median observable keeps"
            f" {np.median(self.slopes):z.0%} of its variation, and {len(self.dead)} of"
            f" {len(self.slopes)} are dead. {left}"
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Training:
    """What a model's readout was trained on, and so expects.

    Attributes:
        rows: Makes up so many rows. The first 32 are the reference rows, and the others are as
            like the training rows as can be.
        scores: From values to the model's outputs. A classifier's largest marks its class.
        origin: The `Meter.origin` of the training values, which is None without noise.
        distortion: How that noise distorted them, unless the circuit was too wide to simulate.
        shots: Those of the training values.
        adapts: Whether values from anywhere else are corrected.
        filters: Whether they then pass a Wiener filter. A regression leans on faint combinations
            of values, which noise swamps. The filter weighs each by its share of signal.
    """

    rows: Callable[[int], FloatArray]
    scores: Callable[[FloatArray], FloatArray] = np.asarray
    origin: str | None = None
    distortion: Distortion | None = None
    shots: int | None = None
    adapts: bool = True
    classifies: bool = False
    regresses: bool = False
    filters: bool = False

    def typical_rows(self, n_values: int) -> FloatArray:
        """As many rows besides the reference rows as a correction of `n_values` values needs."""
        more = max(_FILTER_ROWS, 3 * n_values) if self.is_filtered(n_values) else _TYPICAL_ROWS
        return self.rows(ROW_COUNTS[-1] + more)[ROW_COUNTS[-1] :]

    def is_filtered(self, n_values: int) -> bool:
        return self.filters and n_values <= MAX_FILTERED


class Correction:
    """Undoes a backend's distortion, and then applies any that the model was trained under.

    `typical` has the exact values of `training.typical_rows`. A noisy backend has given
    `references` for rows whose exact values are `known`. An ideal one needs none, and a `sample`
    of its values shows any shot noise that is not that of plain circuits.

    Attributes:
        excess: The variance in each corrected value beyond that of the training values.
        bad_qubits: Those that the `references` have done without, as other values must.
    """

    def __init__(
        self,
        query: Query,
        training: Training,
        typical: FloatArray,
        shots: int | None,
        references: Estimate | None,
        known: FloatArray,
        sample: Estimate | None = None,
        bad_qubits: dict[int, float] | None = None,
    ) -> None:
        self.bad_qubits = bad_qubits or {}
        self._training, self._view = training, query.derived(PauliView)
        view, self._filter = self._view, None
        self._typical = view.enter(typical)
        self._n_rows = len(references.values) if references else 0
        if references:
            found, known = view.enter_estimate(references), view.enter(known)
            response = fit_response(view.query, known, found, training.distortion, self._typical)
        elif sample:
            response = ideal_response(view.query, np.mean(view.enter_estimate(sample)[1] ** 2, 0))
        else:
            response = ideal_response(view.query, view.shot_noise(self._typical, shots))
        self._response, here = response, response.distortion
        home = training.distortion or Distortion.none(query.n_values)
        # The readout has allowed for the shot noise of its training, so only more than that counts.
        ratio = (shots or 0) / (training.shots or np.inf)
        allowed = ratio * (here.slopes / np.maximum(abs(home.slopes), DEAD_SLOPE)) ** 2
        self._usual = response.shot_noise * np.minimum(allowed, 1)
        self._unusual = response.shot_noise - self._usual + response.changed * here.misfit
        self.excess = (home.slopes * response.gains) ** 2 * self._unusual
        self.excess += response.changed * home.misfit
        if training.is_filtered(query.n_values) and self._unusual.max() > _NO_NOISE:
            wanted, noisy = self._simulated
            undone = response.undo(noisy)
            # Fitted to the change, so that a direction in which no made-up row varies is kept.
            self._filter = Ridge(1e-10, solver="svd").fit(undone, wanted - undone)

    def trusted(self, measured: Estimate) -> Estimate:
        """The estimate without the bad qubits, as `apply` takes it."""
        return without_qubits(measured, self.bad_qubits)

    def apply(self, measured: FloatArray) -> FloatArray:
        """The values that the model was trained to expect, for these measured ones."""
        values = self._response.undo(self._view.enter(measured))
        if self._filter:
            values = values + self._filter.predict(values).reshape(values.shape)
        return self._as_trained(values)

    def report(self, signal: float) -> Adaptation:
        slopes, offsets, *_ = self._response.distortion
        return Adaptation(
            self._view.query.names, slopes, offsets, self._n_rows, signal, self.bad_qubits
        )

    def outputs(self, exact: FloatArray, measured: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The model's outputs for some rows: without noise, and from their corrected values."""
        scores = self._training.scores
        return scores(self._as_trained(self._view.enter(exact))), scores(self.apply(measured))

    @cached_property
    def typical_outputs(self) -> tuple[FloatArray, FloatArray]:
        """`outputs` for made-up rows, under an imitation of the backend."""
        exact, leave = np.tile(self._typical, (_DRAWS, 1)), self._view.leave
        return self.outputs(leave(exact), leave(self._simulated[1]))

    @cached_property
    def _simulated(self) -> tuple[FloatArray, FloatArray]:
        """The made-up rows' values with as much noise as in training, and as measured here."""
        view, response, rng = self._view, self._response, np.random.default_rng(0)
        exact = np.tile(self._typical, (_DRAWS, 1))
        mean = response.distortion.apply(view.query, exact)
        usual, unusual = (
            view.with_noise(Estimate(mean, np.sqrt(noise) * np.ones_like(mean)), rng) - mean
            for noise in (self._usual, self._unusual)
        )
        return exact + response.undo(mean + usual) - response.undo(mean), mean + usual + unusual

    def _as_trained(self, exact: FloatArray) -> FloatArray:
        view, home = self._view, self._training.distortion
        return view.leave(home.apply(view.query, exact) if home else exact)


def distortion_of(
    query: Query, exact: FloatArray, measured: FloatArray, shots: int | None
) -> Distortion:
    """A backend's distortion, as `Training` holds it."""
    view = query.derived(PauliView)
    values = view.enter(measured)
    errors = np.sqrt(view.shot_noise(values, shots)) * np.ones_like(values)
    return fit_response(view.query, view.enter(exact), Estimate(values, errors)).distortion


def rows_worth_measuring(n_rows: float) -> int:
    """The reference rows for a call on `n_rows`: a quarter as many, rounded down to a count."""
    return max(count for count in ROW_COUNTS if count <= max(n_rows / 4, ROW_COUNTS[0]))


def summarise(angles: FloatArray) -> tuple[FloatArray, FloatArray | None]:
    """Each column's percentiles and, for few columns, the Cholesky factor of their correlations."""
    sample = angles[:: 1 + len(angles) // _SUMMARISED_ROWS]
    percentiles = np.percentile(sample, _PERCENTILES, axis=0)
    percentiles[[0, -1]] = angles.min(axis=0), angles.max(axis=0)
    percentiles = coarsened(percentiles)
    if angles.shape[1] > _MOST_CORRELATED:
        return percentiles, None
    scores = (sample - sample.mean(axis=0)) / (sample.std(axis=0) + 1e-9)
    correlations = _KEPT_CORRELATION * scores.T @ scores / len(scores)
    np.fill_diagonal(correlations, 1)
    return percentiles, np.linalg.cholesky(correlations)


def coarsened(knots: FloatArray) -> FloatArray:
    """Each column's rising values, rounded inwards so that a model keeps no row's own value."""
    low, high = knots[0], knots[-1]
    step = 2.0 ** np.floor(np.log2(np.where(high > low, high - low, 1) / _STEPS))
    rounded = np.clip(np.round(knots / step), np.ceil(low / step), np.floor(high / step)) * step
    return np.where(high > low, rounded, knots)


def evenly(low: FloatArray, high: FloatArray) -> FloatArray:
    """The percentiles for which `typical_rows` spreads each column evenly over its range."""
    return low + np.outer(_LEVELS, high - low)


def typical_rows(percentiles: FloatArray, root: FloatArray | None, count: int) -> FloatArray:
    """At least 32 rows that fit a summary: Latin hypercubes, through a Gaussian copula.

    The first 4, 8, 16 and 32 are each well spread. The others have the true correlations.
    """
    # RandomState's stream is frozen, so the rows are the same in every NumPy release.
    random, width = np.random.RandomState(0), percentiles.shape[1]
    blocks = [
        (random.rand(size, width).argsort(axis=0) + random.rand(size, width)) / size
        for size in np.diff([0, *ROW_COUNTS, count])
    ]
    levels = np.vstack(blocks)
    if root is not None:
        references, others = np.split(ndtri(levels), [ROW_COUNTS[-1]])
        shrinkage = (1 - _KEPT_CORRELATION) * np.eye(width)
        variances, axes = np.linalg.eigh((root @ root.T - shrinkage) / _KEPT_CORRELATION)
        true_root = axes * np.sqrt(variances.clip(min=0)) @ axes.T
        levels = ndtr(np.vstack([references @ root.T, others @ true_root]))
    columns = zip(levels.T, percentiles.T, strict=True)
    return np.column_stack([np.interp(own, _LEVELS, knots) for own, knots in columns])
