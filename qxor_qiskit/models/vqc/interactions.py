"""Which pairs of columns act together on the target, so that a readout needs their product."""

import numpy as np
from scipy.special import ndtri
from sklearn.linear_model import LinearRegression

from qxor_qiskit._typing import FloatArray

# Each pair slows the simulation, by a light cone of twice the width.
MAX_PAIRS = 4
# The chance of taking some pair where no product matters.
_FALSE_ALARM = 0.01


def interacting_pairs(
    angles: FloatArray, targets: FloatArray, weights: FloatArray
) -> list[tuple[int, int]]:
    """The few pairs of columns whose product best explains what a linear fit leaves over.

    Each product gets a score test, with Bonferroni's correction. A weight of k counts as k rows.
    """
    firsts, seconds = np.triu_indices(angles.shape[1], 1)
    if not len(firsts):
        return []
    residuals = targets - LinearRegression().fit(angles, targets, weights).predict(angles)
    centred = angles - np.average(angles, axis=0, weights=weights)
    scores = np.zeros(len(firsts))
    for left in residuals.T:
        sums = (centred.T * weights * left) @ centred
        variances = (centred.T**2 * weights * left**2) @ centred**2
        # The floor keeps the rounding error of a perfect fit from counting.
        scores = np.maximum(scores, (np.abs(sums) / np.sqrt(variances + 1e-12))[firsts, seconds])
    least = -ndtri(_FALSE_ALARM / (2 * len(firsts) * targets.shape[1]))
    best = np.argsort(-scores, kind="stable")[:MAX_PAIRS]
    return [(int(firsts[at]), int(seconds[at])) for at in sorted(best) if scores[at] > least]
