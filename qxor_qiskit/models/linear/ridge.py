"""Ridge regression on a stream of steps, from sums whose size does not grow with the stream."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from qxor_qiskit._typing import FloatArray

MAX_FEATURES = 5_000
# In units of the largest variance among the features. Below the least, rounding takes over.
_PENALTIES = np.logspace(-13, 1, 29)
_FOLDS = 5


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
