"""Linear readouts, and what they would predict for rows that they were not fitted to.

Throughout, a weight of k counts as k copies of a row.
"""

from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import ThreadpoolController

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.models.linear.logistic import logistic_start

# Ridge penalties per row, in units of the features' mean variance. The smallest is about the
# shot noise of 4096 shots on typical features, so the readout leans on nothing much fainter.
_RIDGE_PENALTIES = np.logspace(-2.5, 2, 10)
DOWN_TO_NONE = np.logspace(-13, 2, 16)
# Whitening the features pays from this many rows, unless they number more than this.
_MANY_ROWS, _MOST_WHITENED = 1_000, 2_000


def one_blas_thread() -> AbstractContextManager[object]:
    """NumPy and SciPy each keep a pool of threads, and over many small products the two fight."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def logistic_regression(C: float, tol: float = 1e-4) -> LogisticRegression:
    """The same model on every scikit-learn: 1.10, which needs Python 3.12, has alpha for 1 / C."""
    penalty = {"alpha": 1 / C} if hasattr(LogisticRegression(), "alpha") else {"C": C}
    return LogisticRegression(**penalty, solver="lbfgs", tol=tol, max_iter=5000)


def fit_logistic(
    features: FloatArray, labels: np.ndarray, weights: FloatArray | None, C: float
) -> LogisticRegression:
    # Gradients shrink with the penalty, so scikit-learn's own tolerance is too coarse past C = 10.
    readout = logistic_regression(C, tol=min(1e-4, 1e-3 / C))
    with one_blas_thread():
        if len(features) >= _MANY_ROWS and features.shape[1] <= _MOST_WHITENED:
            counts = np.ones(len(labels)) if weights is None else weights
            readout.coef_, readout.intercept_ = logistic_start(features, labels, counts, C)
            readout.warm_start = True
        return readout.fit(features, labels, weights).set_params(warm_start=False)


def labels_of(readout: BaseEstimator, classes: np.ndarray, features: FloatArray) -> np.ndarray:
    """What a fitted classifier predicts, as labels from `classes`."""
    predicted = readout.predict(features)
    # The readout in an early model file was trained on indices into `classes`.
    has_labels = np.array_equal(getattr(readout, "classes_", classes), classes)
    return predicted.astype(classes.dtype) if has_labels else classes[predicted]


def class_scores(readout: BaseEstimator, classes: np.ndarray, features: FloatArray) -> FloatArray:
    """The finest evidence for each class that a fitted classifier gives, shaped (rows, classes)."""
    # One against one, the decision function has a column for each pair of classes.
    is_pairwise = "ovo" in {v for v in readout.get_params().values() if isinstance(v, str)}
    if hasattr(readout, "decision_function") and not is_pairwise:
        scores = readout.decision_function(features).reshape(len(features), -1)
        return np.hstack([-scores, scores]) / 2 if scores.shape[1] == 1 else scores
    if hasattr(readout, "predict_proba"):
        return readout.predict_proba(features)
    return (labels_of(readout, classes, features)[:, None] == classes).astype(float)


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


# A column with this many different values is taken for a measurement, and not for a category.
_CONTINUOUS = 16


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
