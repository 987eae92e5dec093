"""Choosing among candidates from their errors on held-out training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.models.linear.ridge import decorrelate, ridge_path
from qxor_qiskit.models.qelm.search.candidates import FeatureChoice

Splits = Sequence[tuple[IndexArray, IndexArray]]

# Errors count as this power of alpha larger: 5% for each doubling. Rough models win by luck more.
ROUGHNESS = 0.07
# Two models are equal if their errors differ by at most this many standard errors, or this share.
EQUAL_WITHIN, NEGLIGIBLE = 0.5, 0.02
# The best of a cheaper kind of circuit is a finalist if its rough error is within this factor.
_NEAR = 1.1
# Keeps rounding from deciding between models that are the same.
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The rows that a search sees, and how they are held out.

    A row stands for `copies` of itself, with `weights` in all. Without `splits`, one copy of each
    row is left out in turn. `targets` are standardised numbers, or a 0/1 column for each class.
    """

    targets: FloatArray
    weights: FloatArray
    copies: FloatArray
    splits: Splits | None

    @cached_property
    def folds(self) -> list[tuple[FloatArray, FloatArray, IndexArray]]:
        """For each fit: the rows' weights, the part of each to leave out, and the rows tested."""
        everything = np.arange(len(self.weights))
        if self.splits is None:
            return [(self.weights, self.weights / self.copies, everything)]
        fits = [(self.weights * np.isin(everything, train), test) for train, test in self.splits]
        if not fits or not all(weights.any() for weights, _ in fits):
            raise ValueError("`cv` must give splits that each train on some rows, but does not")
        return [(weights, weights / self.copies, test) for weights, test in fits]

    @cached_property
    def tested(self) -> IndexArray:
        """The rows of all folds, in the order of a trial's errors."""
        return np.concatenate([test for _, _, test in self.folds])

    @cached_property
    def shares(self) -> FloatArray:
        """What each of them counts for in a score."""
        return self.weights[self.tested] / self.weights[self.tested].sum()

    def rough_error(self, features: FloatArray, rows: IndexArray) -> float:
        """The least leave-one-out error of a ridge regression on some `rows`, which is quick."""
        weights, copies = self.weights[rows], self.copies[rows]
        scores = decorrelate(features[rows], weights)
        *_, residuals = ridge_path(scores, self.targets[rows], weights, weights / copies)
        return float((weights @ residuals**2).sum(axis=1).min() / weights.sum())

    def mean(self, values: FloatArray) -> float:
        """That of one value for each tested row."""
        return float(self.shares @ values)

    def standard_error(self, values: FloatArray) -> float:
        """That of `mean(values)`."""
        spread = self.shares * (values - self.mean(values))
        return float(np.sqrt(np.sum(spread**2 / self.copies[self.tested])))


class ScoredChoice(NamedTuple):
    """A candidate under one readout. `errors` are by tested row; `results` go to `cv_results_`."""

    candidate: FeatureChoice
    errors: FloatArray
    results: dict[str, float]


class Screened(NamedTuple):
    """A candidate with its rough error, and its features on the rows of the search."""

    error: float
    candidate: FeatureChoice
    features: FloatArray


def handicap(candidate: FeatureChoice) -> float:
    """The factor on a candidate's errors."""
    return abs(candidate.alpha) ** ROUGHNESS or 1.0


def finalists(pool: list[Screened], count: int, every_kind: bool) -> list[Screened]:
    """The best `count`, and the best of each lower cost if it is near, or with `every_kind`."""
    ranked = sorted(pool, key=lambda entry: round(entry.error / _ROUNDING))
    kept = ranked[:count]
    for entry in ranked[count:]:
        is_near = every_kind or entry.error <= _NEAR * ranked[0].error
        if is_near and entry.candidate.cost < min(other.candidate.cost for other in kept):
            kept.append(entry)
    return kept


def contenders(trials: list[ScoredChoice], held_out: HeldOut) -> list[ScoredChoice]:
    """The trials that no other beats in both error and cost, from the best to the cheapest."""

    def error(trial: ScoredChoice) -> int:
        return round(handicap(trial.candidate) * held_out.mean(trial.errors) / _ROUNDING)

    kept: list[ScoredChoice] = []
    for trial in sorted(trials, key=error):
        if not kept or trial.candidate.cost < kept[-1].candidate.cost:
            kept.append(trial)
    return kept


def choose(trials: list[ScoredChoice], held_out: HeldOut) -> ScoredChoice:
    """The cheapest trial that the rows cannot tell from the best."""
    best, *cheaper = contenders(trials, held_out)
    least = handicap(best.candidate) * best.errors
    negligible = NEGLIGIBLE * held_out.mean(least) + _ROUNDING
    for trial in reversed(cheaper):
        excess = handicap(trial.candidate) * trial.errors - least
        doubt = EQUAL_WITHIN * held_out.standard_error(excess)
        if held_out.mean(excess) <= max(doubt, negligible):
            return trial
    return best
