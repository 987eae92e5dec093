"""Scoring candidates on held-out rows under the noise that they will meet, and choosing one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.shots import imitate_shots
from qxor_qiskit.models.linear.ridge import decorrelate, ridge_path
from qxor_qiskit.models.measuring.correction import Training, summarise, typical_rows
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.qelm.search.candidates import FeatureChoice

Splits = Sequence[tuple[IndexArray, IndexArray]]
# From a readout's coefficients to the errors of its output, shaped (rows, cases).
Moves = Callable[[FloatArray], FloatArray]
# Errors are multiplied by alpha to this power, which adds 5% for each doubling. A large alpha gives
# a rapidly varying model, which more often has the least held-out error by chance.
ROUGHNESS = 0.07
# Two models tie if their errors differ by at most so many standard errors, or by so small a share.
EQUAL_WITHIN, NEGLIGIBLE = 0.5, 0.02
# A cheaper circuit is also a finalist if its screening error is within this factor of the least.
_NEAR = 1.1
# Keeps rounding from deciding between models that are the same.
_ROUNDING = 1e-9
# The correction is the one that a model makes before it predicts this many rows.
_TYPICAL_CALL = 100
# Rows are repeated under fresh shot noise until there are about this many, or 8 of each.
_NOISY_ROWS, _MOST_DRAWS = 2_000, 8


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The rows that a search sees, and how they are held out.

    Row i stands for `copies[i]` observations, with a total weight of `weights[i]`. Without
    `splits`, one observation is left out at a time. `targets` are standardised numbers, or a 0/1
    column for each class.
    """

    targets: FloatArray
    weights: FloatArray
    copies: FloatArray
    splits: Splits | None

    @cached_property
    def folds(self) -> list[tuple[FloatArray, FloatArray, IndexArray]]:
        """For each fit: the training weights, one observation's weight, and the test rows."""
        everything = np.arange(len(self.weights))
        if self.splits is None:
            return [(self.weights, self.weights / self.copies, everything)]
        fits = [(self.weights * np.isin(everything, train), test) for train, test in self.splits]
        if not fits or not all(weights.any() for weights, _ in fits):
            raise ValueError("`cv` must give splits that each train on some rows, but does not")
        return [(weights, weights / self.copies, test) for weights, test in fits]

    @cached_property
    def tested(self) -> IndexArray:
        """The test rows of all folds, in the order of `ScoredChoice.errors`."""
        return np.concatenate([test for _, _, test in self.folds])

    @cached_property
    def shares(self) -> FloatArray:
        """The weights of the `tested` rows, scaled to sum to 1."""
        return self.weights[self.tested] / self.weights[self.tested].sum()

    def rough_error(self, features: FloatArray, rows: IndexArray) -> float:
        """The screening error: that of ridge regression on `rows`, by leave-one-out."""
        weights, copies = self.weights[rows], self.copies[rows]
        scores = decorrelate(features[rows], weights)
        *_, residuals = ridge_path(scores, self.targets[rows], weights, weights / copies)
        return float((weights @ residuals**2).sum(axis=1).min() / weights.sum())

    def mean(self, values: FloatArray) -> float:
        """The weighted mean of `values`, which has an entry for each of the `tested` rows."""
        return float(self.shares @ values)

    def standard_error(self, values: FloatArray) -> float:
        """The standard error of `mean(values)`."""
        spread = self.shares * (values - self.mean(values))
        return float(np.sqrt(np.sum(spread**2 / self.copies[self.tested])))


class ScoredChoice(NamedTuple):
    """One trial: a candidate and readout, each test row's error, and entries for `cv_results_`."""

    candidate: FeatureChoice
    errors: FloatArray
    results: dict[str, float]


class Screened(NamedTuple):
    """A candidate with its screening error, and its features on the rows of the search."""

    error: float
    candidate: FeatureChoice
    features: FloatArray


def handicap(candidate: FeatureChoice) -> float:
    """The factor on a candidate's errors, which favours a small alpha."""
    return abs(candidate.alpha) ** ROUGHNESS or 1.0


def finalists(pool: list[Screened], count: int, every_kind: bool) -> list[Screened]:
    """The `count` candidates of least error, and then each that is cheaper than all those kept.

    Without `every_kind`, a cheaper candidate's error must also be near the least.
    """
    ranked = sorted(pool, key=lambda entry: round(entry.error / _ROUNDING))
    kept = ranked[:count]
    for entry in ranked[count:]:
        is_near = every_kind or entry.error <= _NEAR * ranked[0].error
        if is_near and entry.candidate.cost < min(other.candidate.cost for other in kept):
            kept.append(entry)
    return kept


def contenders(trials: list[ScoredChoice], held_out: HeldOut) -> list[ScoredChoice]:
    """The Pareto front of error and cost, from the most accurate trial to the cheapest."""

    def error(trial: ScoredChoice) -> int:
        return round(handicap(trial.candidate) * held_out.mean(trial.errors) / _ROUNDING)

    kept: list[ScoredChoice] = []
    for trial in sorted(trials, key=error):
        if not kept or trial.candidate.cost < kept[-1].candidate.cost:
            kept.append(trial)
    return kept


def choose(trials: list[ScoredChoice], held_out: HeldOut) -> ScoredChoice:
    """The cheapest trial that ties with the best, as in the one-standard-error rule."""
    best, *cheaper = contenders(trials, held_out)
    least = handicap(best.candidate) * best.errors
    negligible = NEGLIGIBLE * held_out.mean(least) + _ROUNDING
    for trial in reversed(cheaper):
        excess = handicap(trial.candidate) * trial.errors - least
        doubt = EQUAL_WITHIN * held_out.standard_error(excess)
        if held_out.mean(excess) <= max(doubt, negligible):
            return trial
    return best


class Disturbance(Protocol):
    """A few cases of the features' errors, with the probability of each in `chances`."""

    chances: FloatArray

    def moves(self, scores: FloatArray, weights: FloatArray) -> Moves:
        """For a readout on `scores`, the features' principal components under `weights`."""

    def reported(self, outputs: FloatArray) -> FloatArray:
        """The equally likely cases, along the last axis, over which accuracy is counted."""


class AssumedShots:
    """Independent normal noise of variance 1 / `shots`, by Gauss-Hermite quadrature."""

    def __init__(self, shots: int) -> None:
        nodes, weights = np.polynomial.hermite_e.hermegauss(7)
        self._nodes, self.chances = nodes / np.sqrt(shots), weights / weights.sum()

    def moves(self, scores: FloatArray, weights: FloatArray) -> Moves:
        shape = len(scores), len(self._nodes)
        return lambda coef: np.broadcast_to(self._nodes * np.linalg.norm(coef), shape)

    def reported(self, outputs: FloatArray) -> FloatArray:
        # The nodes move all classes together, so only the one without noise says which would win.
        return outputs[..., [len(self._nodes) // 2]]


class Rehearsed:
    """How far a moved model's values lie from the exact ones, on a simulated device.

    With `adapt`, the values pass the model's own correction, with a Wiener filter if `filters`.
    """

    def __init__(
        self,
        candidate: FeatureChoice,
        X: FloatArray,
        device: Executor,
        shots: int,
        adapt: bool,
        filters: bool,
    ) -> None:
        query, angles = (
            candidate.circuit.readings[candidate.bank],
            candidate.alpha * candidate.circuit.angles(X),
        )
        training = Training(rows=partial(typical_rows, *summarise(angles)), filters=filters)
        meter = Meter(device, query, training=training)
        imitate = partial(imitate_shots, query, shots=shots, rng=np.random.default_rng(0))
        draws = int(np.clip(_NOISY_ROWS // len(X), 1, _MOST_DRAWS))
        values = imitate(np.tile(meter.estimate(angles).values, (draws, 1))).values
        if adapt:
            references = meter.reference_rows(_TYPICAL_CALL)
            values = meter.correction(imitate(meter.estimate(references).values), references).apply(
                values
            )
        self._exact = meter.exact_values(angles)
        self._errors = values.reshape(draws, *self._exact.shape) - self._exact
        self.chances = np.full(draws, 1 / draws)

    def moves(self, scores: FloatArray, weights: FloatArray) -> Moves:
        axes = (self._exact.T * weights) @ scores / (weights @ scores**2)
        return lambda coef: (self._errors @ (axes[:, : len(coef)] @ coef)).T

    def reported(self, outputs: FloatArray) -> FloatArray:
        return outputs
