"""Ridge regression, with each target's penalty chosen on held-out data.

`fit_ridge` is for independent rows, and leaves out one at a time. `RidgeSums` does nearly the same
for more features than memory holds. `fit_moments` is for a time series: it leaves out long
stretches, and its memory does not grow with the number of steps.
Throughout, a weight of k counts as k copies of a row.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import Ridge

from qxor_qiskit._typing import FloatArray

# Penalties per row, in units of the mean variance along the features' principal axes. The least is
# about the variance of 4096 shots on typical features, so that no weaker signal is relied on.
_ROW_PENALTIES = np.logspace(-2.5, 2, 10)
# In the same units, for targets that may be exactly linear in the features.
DOWN_TO_NONE = np.logspace(-13, 2, 16)
# A column with this many different values is taken for a measurement, and not for a category.
_CONTINUOUS = 16

# For a time series. Each fold holds a square matrix of this side.
MAX_FEATURES = 5_000
_FOLDS = 5
# In units of the largest variance among the features. Below the least, rounding takes over.
_STEP_PENALTIES = np.logspace(-13, 1, 29)


def fit_ridge(
    features: FloatArray,
    y: FloatArray,
    weights: FloatArray | None,
    rows: FloatArray,
    penalties: FloatArray = _ROW_PENALTIES,
) -> Ridge:
    """Ridge regression, with the penalty of least leave-one-out error for each target.

    `rows` are the inputs that gave the features, and show which rows are repeated.
    """
    counts = np.ones(len(y)) if weights is None else weights
    counts, copies = merge_repeats(rows, y, counts, counts)
    scores, targets = decorrelate(features, counts), y.reshape(len(y), -1)
    penalties, _, residuals = ridge_path(scores, targets, counts, counts / copies, penalties)
    chosen = penalties[(counts @ residuals**2).argmin(axis=0)]
    # Normal equations would lose the digits that so small a penalty is there to keep.
    return Ridge(chosen, solver="svd" if chosen.min() < 1e-6 else "auto").fit(features, y, weights)


def decorrelate(features: FloatArray, weights: FloatArray) -> FloatArray:
    """The features' principal component scores, with the axis of most variance first.

    An L2 penalty does not change under a rotation, so a linear model predicts the same from these.
    """
    centred = features - weights @ features / weights.sum()
    # Without evolution, half of a QELM's features are zero. Leaving them out saves most work.
    varies = np.abs(centred).max(axis=0) > 1e-12
    centred = centred[:, varies] if varies.any() else centred
    weighted = centred * np.sqrt(weights)[:, None]
    is_tall = len(weighted) > weighted.shape[1]
    powers, vectors = np.linalg.eigh(weighted.T @ weighted if is_tall else weighted @ weighted.T)
    kept = np.flatnonzero(powers > 1e-12 * max(powers[-1], 1e-12))[::-1]
    if is_tall:
        return centred @ vectors[:, kept]
    return centred @ weighted.T @ (vectors[:, kept] / np.sqrt(powers[kept]))


def ridge_path(
    scores: FloatArray,
    targets: FloatArray,
    weights: FloatArray,
    left_out: FloatArray,
    penalties: FloatArray = _ROW_PENALTIES,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Exact leave-one-out ridge regression on the `scores` of `decorrelate`, at each penalty.

    Returns the penalties in scikit-learn's units, coefficients shaped (penalties, axes, targets),
    and residuals shaped (penalties, rows, targets). A row's residual is that of a fit in which its
    weight is lower by `left_out`. `RidgeCV` can only leave out a row's whole weight, and is slower.
    """
    squares = scores**2
    powers = weights @ squares
    penalties = penalties * (powers.mean() if len(powers) else 1)
    targets = targets - weights @ targets / weights.sum()
    gains = 1 / (powers + penalties[:, None])
    coefficients = gains[:, :, None] * (scores.T @ (weights[:, None] * targets))
    leverages = left_out * (gains @ squares.T + 1 / weights.sum())
    residuals = (targets - scores @ coefficients) / np.maximum(1 - leverages, 1e-12)[:, :, None]
    return penalties, coefficients, residuals


def merge_repeats(
    rows: FloatArray, targets: np.ndarray, counts: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Prepare rows for leave-one-out: each one's weight, and how many observations it stands for.

    Row i is given `counts[i]` times, with a total weight of `weights[i]`. Continuous values do not
    recur by chance, so equal rows are one observation, and the first takes the weight of all.
    Otherwise the copies that stay would give away the one left out. Categorical rows do recur, so
    there each copy is an observation.
    """
    if all(len(np.unique(column)) < _CONTINUOUS for column in rows[weights > 0].T):
        return weights, np.maximum(counts, 1)
    firsts: dict[bytes, int] = {}
    cases = zip(rows, targets.reshape(len(rows), -1), strict=True)
    owners = [firsts.setdefault(x.tobytes() + y.tobytes(), at) for at, (x, y) in enumerate(cases)]
    return np.bincount(owners, weights, len(rows)).astype(float), np.ones(len(rows))


class Moments(NamedTuple):
    """All that a ridge regression needs to know of its data."""

    feature_mean: FloatArray
    target_mean: FloatArray
    covariance: FloatArray
    cross_covariance: FloatArray

    def solve(self, penalties: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Weights shaped (features, targets), and intercepts, with a penalty for each target."""
        return next(self.path([penalties]))

    def path(self, penalties: Iterable[FloatArray]) -> Iterator[tuple[FloatArray, FloatArray]]:
        """`solve` for each entry of `penalties`, from one eigendecomposition."""
        powers, axes = np.linalg.eigh(self.covariance)
        overlaps = axes.T @ self.cross_covariance
        for penalty in penalties:
            weights = axes @ (overlaps / (powers.clip(min=0)[:, None] + penalty))
            yield weights, self.target_mean - self.feature_mean @ weights


class RidgeSums:
    """Takes the features of many rows in batches, and keeps only their sums of products."""

    def __init__(self, y: FloatArray, weights: FloatArray | None) -> None:
        self._weights = np.ones(len(y)) if weights is None else weights
        self._mean = np.average(y, axis=0, weights=weights)
        self._targets, self._done = (y - self._mean).reshape(len(y), -1), 0
        self._square = self._cross = np.zeros(())

    def add(self, features: FloatArray) -> None:
        rows = slice(self._done, self._done + len(features))
        roots, self._done = np.sqrt(self._weights[rows, None]), rows.stop
        design = np.hstack([roots, roots * features])
        self._square = self._square + design.T @ design
        self._cross = self._cross + design.T @ (roots * self._targets[rows])

    def fit(self) -> Ridge:
        """By generalised cross-validation, which is leave-one-out where rows are this many."""
        moments, total = _moments(self._square, self._cross), self._weights.sum()
        powers = np.linalg.eigvalsh(moments.covariance)
        powers = powers[powers > 1e-12 * max(powers[-1], 1e-12)]
        penalties, errors = _ROW_PENALTIES * (powers.mean() if len(powers) else 1), []
        variances = self._weights @ self._targets**2 / total
        for penalty, (slopes, _) in zip(penalties, moments.path(penalties), strict=True):
            gain = np.sum(slopes * (moments.cross_covariance + penalty * slopes), axis=0)
            free = 1 - np.sum(powers / (powers + penalty)) / np.count_nonzero(self._weights)
            errors.append((variances - gain) / free**2)
        chosen = penalties[np.argmin(errors, axis=0)]
        ridge, (slopes, intercepts) = Ridge(chosen * total), moments.solve(chosen)
        ridge.coef_ = slopes.T if slopes.shape[1] > 1 else slopes[:, 0]
        ridge.intercept_ = self._mean + intercepts.reshape(np.shape(self._mean))
        ridge.n_features_in_ = len(slopes)
        return ridge


def fit_moments(
    blocks: Iterable[tuple[FloatArray, FloatArray]], n_steps: int, chooses: bool = True
) -> tuple[Moments, FloatArray]:
    """The moments of `n_steps` of features and targets, and each target's best penalty.

    Neighbouring steps are alike, so penalties are judged on long stretches that are left out.
    `chooses=False` skips that cross-validation, for a caller who has a penalty already.
    """
    edges = np.linspace(0, n_steps, min(_FOLDS, n_steps) + 1).astype(int)
    squares: FloatArray
    crosses: FloatArray
    done = 0
    for features, targets in blocks:
        if not done:
            # Sums about the first block's mean lose few digits. Column 0 is the intercept's.
            origin = features.mean(axis=0), targets.mean(axis=0)
            size = 1 + features.shape[1]
            squares = np.zeros((len(edges) - 1, size, size))
            crosses = np.zeros((len(edges) - 1, size, targets.shape[1]))
        design = np.column_stack([np.ones(len(features)), features - origin[0]])
        for fold, (start, stop) in enumerate(pairwise((edges - done).clip(0, len(design)))):
            if stop > start:
                part = design[start:stop]
                squares[fold] += part.T @ part
                crosses[fold] += part.T @ (targets[start:stop] - origin[1])
        done += len(design)
    square, cross = squares.sum(axis=0), crosses.sum(axis=0)
    whole = _moments(square, cross)
    penalties = _STEP_PENALTIES * max(whole.covariance.diagonal().max(), 1e-14)
    errors = np.zeros((len(penalties), cross.shape[1]))
    if chooses and n_steps > 1:
        for held_square, held_cross in zip(squares, crosses, strict=True):
            others = _moments(square - held_square, cross - held_cross)
            for error, (weights, intercepts) in zip(errors, others.path(penalties), strict=True):
                fit = np.vstack([intercepts, weights])
                # The fold's squared error, less the squared targets, which no penalty changes.
                error += np.sum(fit * (held_square @ fit - 2 * held_cross), axis=0)
    moved = whole._replace(
        feature_mean=whole.feature_mean + origin[0], target_mean=whole.target_mean + origin[1]
    )
    return moved, penalties[errors.argmin(axis=0)]


def _moments(square: FloatArray, cross: FloatArray) -> Moments:
    """From the sums D.T @ D and D.T @ targets, where D is the features after a column of ones."""
    count = square[0, 0]
    mean, target_mean = square[0, 1:] / count, cross[0] / count
    covariance = square[1:, 1:] / count - np.outer(mean, mean)
    return Moments(mean, target_mean, covariance, cross[1:] / count - np.outer(mean, target_mean))
