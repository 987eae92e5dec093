"""Logistic regression, and the predictions of any fitted classifier.

`fit_logistic` fits a model's readout. `logistic_path` scores a candidate in a search, by
approximate leave-one-out. Throughout, a weight of k counts as k copies of a row.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from threadpoolctl import ThreadpoolController

from qxor_qiskit._typing import FloatArray

# Whitening the features saves time from this many rows, and up to this many features.
_MANY_ROWS, _MOST_WHITENED = 1_000, 2_000
# Their covariance is estimated from at most this many rows.
_WHITENING_ROWS = 3_000
# A typical p (1 - p) of a trained model. It only sets the scale of the axes, not the result.
_CURVATURE = 0.05
_MAX_NEWTON_STEPS = 50
# Rows with less than this share of the mean p (1 - p) are left out of the Hessian.
_SETTLED = 0.05


def logistic_regression(C: float, tol: float = 1e-4) -> LogisticRegression:
    """The same model on every scikit-learn: 1.10, which needs Python 3.12, has alpha for 1 / C."""
    penalty = {"alpha": 1 / C} if hasattr(LogisticRegression(), "alpha") else {"C": C}
    return LogisticRegression(**penalty, solver="lbfgs", tol=tol, max_iter=5000)


def fit_logistic(
    features: FloatArray, labels: np.ndarray, weights: FloatArray | None, C: float
) -> LogisticRegression:
    """scikit-learn's `LogisticRegression`, started near its optimum if there are many rows."""
    # Gradients shrink with the penalty, so scikit-learn's own tolerance is too coarse past C = 10.
    readout = logistic_regression(C, tol=min(1e-4, 1e-3 / C))
    with one_blas_thread():
        if len(features) >= _MANY_ROWS and features.shape[1] <= _MOST_WHITENED:
            counts = np.ones(len(labels)) if weights is None else weights
            readout.coef_, readout.intercept_ = whitened_fit(features, labels, counts, C)
            readout.warm_start = True
        return readout.fit(features, labels, weights).set_params(warm_start=False)


def logistic_path(
    scores: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    left_out: FloatArray,
    Cs: Sequence[float],
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """For each rising C, every row's held-out logit for the 0/1 label `y`, and the coefficients.

    `scores` are those of `decorrelate`, and axes that the penalty suppresses get no coefficient.
    A row of weight 0 is held out exactly. For any other, one Newton step from the full fit stands
    in for a fit in which its weight is lower by `left_out`. This is approximate leave-one-out,
    which scikit-learn lacks. It reuses the Cholesky factor of the solver's last Hessian.
    """
    powers = weights @ scores**2
    design = np.column_stack([np.ones(len(y)), scores])
    coefficients = np.zeros(design.shape[1])
    share = np.clip(weights @ y / weights.sum(), 1e-6, 1 - 1e-6)
    coefficients[0] = np.log(share / (1 - share))
    for C in Cs:
        # An axis on which the penalty outweighs the data many times over stays at zero.
        size = 1 + np.count_nonzero(C * powers > 0.1)
        columns = np.ascontiguousarray(design[:, :size])
        factor, around = _newton(columns, y, weights, C, coefficients[:size])
        logits = columns @ coefficients[:size]
        # Slope and curvature come from the same quadratic model as the Hessian, since leverages
        # near 1 magnify any mismatch.
        p = expit(around)
        curvature = _curvatures(p, weights)
        slope = p - y + curvature * (logits - around)
        # Leaving out a row that is confidently and rightly classified changes nothing.
        moved = np.flatnonzero(left_out * ((curvature > 0) | (np.abs(slope) > 0.5)))
        solved = solve_triangular(factor, columns[moved].T, lower=True, check_finite=False)
        reach = left_out[moved] * np.einsum("ij,ij->j", solved, solved)
        logits[moved] += slope[moved] * reach / np.maximum(1 - curvature[moved] * reach, 1e-12)
        yield logits, coefficients[1:size].copy()


def labels_of(readout: BaseEstimator, classes: np.ndarray, features: FloatArray) -> np.ndarray:
    """What a fitted classifier predicts, as labels from `classes`."""
    predicted = readout.predict(features)
    # The readout in an early model file was trained on indices into `classes`.
    has_labels = np.array_equal(getattr(readout, "classes_", classes), classes)
    return predicted.astype(classes.dtype) if has_labels else classes[predicted]


def class_scores(readout: BaseEstimator, classes: np.ndarray, features: FloatArray) -> FloatArray:
    """Decision values, or else probabilities, or else one-hot labels: shaped (rows, classes)."""
    # One against one, the decision function has a column for each pair of classes.
    is_pairwise = "ovo" in {v for v in readout.get_params().values() if isinstance(v, str)}
    if hasattr(readout, "decision_function") and not is_pairwise:
        scores = readout.decision_function(features).reshape(len(features), -1)
        return np.hstack([-scores, scores]) / 2 if scores.shape[1] == 1 else scores
    if hasattr(readout, "predict_proba"):
        return readout.predict_proba(features)
    return (labels_of(readout, classes, features)[:, None] == classes).astype(float)


def one_blas_thread() -> AbstractContextManager[object]:
    """Limit BLAS to one thread: on small products, NumPy's and SciPy's pools slow each other."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def whitened_fit(
    features: FloatArray, labels: np.ndarray, weights: FloatArray, C: float
) -> tuple[FloatArray, FloatArray]:
    """The `coef_` and `intercept_` of least penalised log-loss, by L-BFGS along whitened axes.

    A QELM's features are strongly correlated, so plain L-BFGS needs many more passes over the rows.
    scikit-learn cannot be given whitened features, since its penalty would then be another one.
    With many features or classes, its Newton solvers take several times as long as this.
    """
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


def _curvatures(p: FloatArray, weights: FloatArray) -> FloatArray:
    """p (1 - p), but zero where that is negligible, which saves most of a Hessian's cost."""
    curvatures = p * (1 - p)
    return curvatures * (curvatures > _SETTLED * np.average(curvatures, weights=weights))


def _newton(
    design: FloatArray, y: FloatArray, weights: FloatArray, C: float, coefficients: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Fit `coefficients` in place. Return the last Hessian's Cholesky factor and logits."""
    penalty = np.full(len(coefficients), 1 / C)
    # A tiny penalty on the intercept keeps it finite in a fold that has only one class.
    penalty[0] = 1e-6

    def loss(trial: FloatArray) -> float:
        return weights @ np.logaddexp(0, (1 - 2 * y) * (design @ trial)) + penalty @ trial**2 / 2

    for _ in range(_MAX_NEWTON_STEPS):
        logits = design @ coefficients
        p = expit(logits)
        curvature = weights * _curvatures(p, weights)
        rows = np.flatnonzero(curvature)
        curved = design[rows] * np.sqrt(curvature[rows])[:, None]
        factor = cholesky(curved.T @ curved + np.diag(penalty), lower=True, check_finite=False)
        gradient = design.T @ (weights * (p - y)) + penalty * coefficients
        step = cho_solve((factor, True), gradient, check_finite=False)
        current = loss(coefficients)
        converged = gradient @ step < 1e-3 * current
        while not converged and loss(coefficients - step) > current:
            step /= 2
        coefficients -= step
        if converged:
            break
    return factor, logits
