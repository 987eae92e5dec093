"""A start from which scikit-learn's logistic regression has next to nothing left to do.

A QELM's features are strongly correlated, so plain L-BFGS takes thousands of passes over the rows.
Along whitened axes it takes tens.
"""

import numpy as np
from scipy.optimize import minimize

from qxor_qiskit._typing import FloatArray

_WHITENING_ROWS = 3_000
# A typical p (1 - p) of a trained model. It only sets the scale of the axes, not the result.
_CURVATURE = 0.05


def logistic_start(
    features: FloatArray, labels: np.ndarray, weights: FloatArray, C: float
) -> tuple[FloatArray, FloatArray]:
    """The `coef_` and `intercept_` of least penalised log-loss."""
    classes = np.unique(labels)
    # Of two classes, the first keeps a logit of zero.
    is_binary = len(classes) == 2
    truth = labels == classes[int(is_binary) :, None]
    shares, penalty = weights / weights.sum(), 1 / (C * weights.sum())
    sample = features[:: 1 + len(features) // _WHITENING_ROWS]
    center = sample.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(sample.T)))
    curvature = min(_CURVATURE, 0.25 / len(classes))
    axes /= np.sqrt(curvature * variances.clip(min=0) + penalty)

    def unpack(point: FloatArray) -> tuple[FloatArray, FloatArray]:
        table = point.reshape(len(truth), -1)
        coef = table[:, 1:] @ axes.T
        return coef, table[:, 0] / np.sqrt(curvature) - coef @ center

    def loss_and_gradient(point: FloatArray) -> tuple[float, FloatArray]:
        coef, intercept = unpack(point)
        logits = coef @ features.T + intercept[:, None]
        top = logits.max(axis=0).clip(min=0)
        odds = np.exp(logits - top)
        total = odds.sum(axis=0) + is_binary * np.exp(-top)
        loss = shares @ (np.log(total) + top - np.sum(logits * truth, axis=0))
        slopes = (odds / total - truth) * shares
        by_intercept = slopes.sum(axis=1)
        by_coef = slopes @ features - np.outer(by_intercept, center) + penalty * coef
        gradient = np.column_stack([by_intercept / np.sqrt(curvature), by_coef @ axes])
        return loss + penalty * np.vdot(coef, coef) / 2, gradient.ravel()

    origin = np.zeros(len(truth) * (len(axes) + 1))
    options = {"gtol": 1e-4, "ftol": 1e-9, "maxiter": 1000}
    return unpack(
        minimize(loss_and_gradient, origin, jac=True, method="L-BFGS-B", options=options).x
    )
