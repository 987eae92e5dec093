"""Ridge regression, with its penalty chosen on held-out data.

Throughout, a weight of k counts as k copies of a row.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import Ridge

from qxor_qiskit._typing import FloatArray

# Ridge penalties per row, in units of the features' mean variance. The smallest is about the
# shot noise of 4096 shots on typical features, so the readout leans on nothing much fainter.
_RIDGE_PENALTIES = np.logspace(-2.5, 2, 10)
DOWN_TO_NONE = np.logspace(-13, 2, 16)
# A column with this many different values is taken for a measurement, and not for a category.
_CONTINUOUS = 16
MAX_FEATURES = 5_000
# In units of the largest variance among the features. Below the least, rounding takes over.
_PENALTIES = np.logspace(-13, 1, 29)
_FOLDS = 5


def fit_ridge(
    features: FloatArray,
    y: FloatArray,
    weights: FloatArray | None,
    rows: FloatArray,
    penalties: FloatArray = _RIDGE_PENALTIES,
) -> Ridge:
    """Ridge regression, with the penalty of least leave-one-out error for each target.

    `rows` are the inputs that gave the features.
    """
    counts = np.ones(len(y)) if weights is None else weights
    counts, copies = merge_repeats(rows, y, counts, counts)
    scores, targets = decorrelate(features, counts), y.reshape(len(y), -1)
    penalties, residuals = ridge_residuals(scores, targets, counts, counts / copies, penalties)
    chosen = penalties[(counts @ residuals**2).argmin(axis=0)]
    # Normal equations would lose the digits that so small a penalty is there to keep.
    return Ridge(chosen, solver="svd" if chosen.min() < 1e-6 else "auto").fit(features, y, weights)


def decorrelate(features: FloatArray, weights: FloatArray) -> FloatArray:
    """Centre the features and turn them to their principal axes, strongest first.

    A penalised linear model is the same on these, and its faint axes can be cut off.
    """
    centred = features - weights @ features / weights.sum()
    # Without evolution, half of a bank's features are zero. Leaving them out saves most work.
    varies = np.abs(centred).max(axis=0) > 1e-12
    centred = centred[:, varies] if varies.any() else centred
    weighted = centred * np.sqrt(weights)[:, None]
    is_tall = len(weighted) > weighted.shape[1]
    powers, vectors = np.linalg.eigh(weighted.T @ weighted if is_tall else weighted @ weighted.T)
    kept = np.flatnonzero(powers > 1e-12 * max(powers[-1], 1e-12))[::-1]
    if is_tall:
        return centred @ vectors[:, kept]
    return centred @ weighted.T @ (vectors[:, kept] / np.sqrt(powers[kept]))


def ridge_residuals(
    scores: FloatArray,
    targets: FloatArray,
    weights: FloatArray,
    left_out: FloatArray,
    penalties: FloatArray = _RIDGE_PENALTIES,
) -> tuple[FloatArray, FloatArray]:
    """Penalties, and held-out residuals shaped (penalties, rows, targets), on decorrelated scores.

    A row's residual is that of a fit in which its weight is lower by `left_out`.
    """
    squares = scores**2
    powers = weights @ squares
    penalties = penalties * (powers.mean() if len(powers) else 1)
    targets = targets - weights @ targets / weights.sum()
    overlaps = scores.T @ (weights[:, None] * targets)
    gains = 1 / (powers + penalties[:, None])
    leverages = left_out * (gains @ squares.T + 1 / weights.sum())
    residuals = targets - scores @ (gains[:, :, None] * overlaps)
    return penalties, residuals / np.maximum(1 - leverages, 1e-12)[:, :, None]


def merge_repeats(
    rows: FloatArray, targets: np.ndarray, counts: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Each row's weight, and how many cases it stands for, of which one is left out at a time.

    A row comes `counts` times, with `weights` in all. Measurements do not recur by chance, so
    their copies are one case, and the first takes the weight of all. Otherwise the copies that
    stay would give away the one left out. Rows of categories do recur, and each copy is a case.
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
        powers, axes = np.linalg.eigh(self.covariance)
        weights = axes @ (
            axes.T @ self.cross_covariance / (powers.clip(min=0)[:, None] + penalties)
        )
        return weights, self.target_mean - self.feature_mean @ weights


def fit_moments(
    blocks: Iterable[tuple[FloatArray, FloatArray]], n_steps: int, chooses: bool = True
) -> tuple[Moments, FloatArray]:
    """The moments of `n_steps` of features and targets, and each target's best penalty.

    Neighbouring steps are alike, so penalties are judged on long stretches that are left out.
    """
    edges = np.linspace(0, n_steps, min(_FOLDS, n_steps) + 1).astype(int)
    squares: FloatArray
    crosses: FloatArray
    done = 0
    for features, targets in blocks:
        if not done:
            # Sums about a typical value keep their digits. Column 0 is for a constant feature.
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
    penalties = _PENALTIES * max(whole.covariance.diagonal().max(), 1e-14)
    errors = np.zeros((len(penalties), cross.shape[1]))
    if chooses and n_steps > 1:
        for held_square, held_cross in zip(squares, crosses, strict=True):
            others = _moments(square - held_square, cross - held_cross)
            errors += _held_out_errors(others, held_square, held_cross, penalties)
    moved = whole._replace(
        feature_mean=whole.feature_mean + origin[0], target_mean=whole.target_mean + origin[1]
    )
    return moved, penalties[errors.argmin(axis=0)]


def _moments(square: FloatArray, cross: FloatArray) -> Moments:
    count = square[0, 0]
    mean, target_mean = square[0, 1:] / count, cross[0] / count
    covariance = square[1:, 1:] / count - np.outer(mean, mean)
    return Moments(mean, target_mean, covariance, cross[1:] / count - np.outer(mean, target_mean))


def _held_out_errors(
    trained: Moments, square: FloatArray, cross: FloatArray, penalties: FloatArray
) -> FloatArray:
    """For each penalty and target, the sum of squared errors less that of the squared targets."""
    powers, axes = np.linalg.eigh(trained.covariance)
    overlaps, errors = axes.T @ trained.cross_covariance, []
    for penalty in penalties:
        weights = axes @ (overlaps / (powers.clip(min=0)[:, None] + penalty))
        weights = np.vstack([trained.target_mean - trained.feature_mean @ weights, weights])
        errors.append(np.sum(weights * (square @ weights - 2 * cross), axis=0))
    return np.array(errors)
