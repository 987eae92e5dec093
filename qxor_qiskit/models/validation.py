"""Checks that every estimator makes before it spends anything."""

from collections.abc import Hashable, Mapping

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_feature_names_in, _check_sample_weight, validate_data

from qxor_common.checks import check_finite, invalid
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.exceptions import BackendTooSmall
from qxor_qiskit.execution.executor import Executor

# The two private names of scikit-learn are used in this module alone. A test watches each.
check_feature_names_in = _check_feature_names_in

ClassWeight = Mapping[Hashable, float] | str | None


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise invalid(name, "True or False", value)
    return bool(value)


def check_labels(
    model: BaseEstimator, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[FloatArray, np.ndarray, np.ndarray, FloatArray | None]:
    """The rows, the classes, each row's index into them, and the weights."""
    rows, given = validate_data(model, X, y, dtype=np.float64)
    if given.dtype == object and None in given:
        at = list(given).index(None)
        raise ValueError(f"`y` must have no missing label, but item {at} is None")
    check_classification_targets(given)
    weights = check_weights(sample_weight, rows)
    classes, labels = np.unique(given, return_inverse=True)
    if np.count_nonzero(np.bincount(labels, weights)) < 2:
        raise ValueError("`y` must have at least two classes, but has one class")
    return rows, classes, labels, weights


def check_weights(sample_weight: ArrayLike | None, X: FloatArray) -> FloatArray | None:
    if sample_weight is None:
        return None
    weights = _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
    if not weights.any():
        raise ValueError("`sample_weight` must contain at least one non-zero weight")
    return weights


def weigh_classes(
    class_weight: ClassWeight, classes: np.ndarray, labels: np.ndarray, weights: FloatArray | None
) -> FloatArray | None:
    """The rows' `weights`, each times that of its class. `labels` are indices into `classes`."""
    if class_weight is None:
        return weights
    counts = np.ones(len(labels)) if weights is None else weights
    totals = np.bincount(labels, counts)
    if isinstance(class_weight, str) and class_weight == "balanced":
        factors = totals[totals > 0].mean() / np.where(totals > 0, totals, 1)
    elif isinstance(class_weight, Mapping):
        names = classes.tolist()
        # A fold of a cross-validation may lack a class, so spare keys pass if all others are there.
        if set(class_weight) - set(names) and set(names) - set(class_weight):
            raise invalid("class_weight", f"keyed by the labels {names}", class_weight)
        factors = np.array([check_finite("class_weight", class_weight.get(k, 1)) for k in names])
    else:
        raise invalid(
            "class_weight", "None, 'balanced' or a dict from label to weight", class_weight
        )
    if factors.min() < 0 or np.count_nonzero(factors * totals) < 2:
        raise invalid("class_weight", "zero or more, and positive for two classes", class_weight)
    return counts * factors[labels]


def check_width(query: Query, executor: Executor) -> None:
    """Refuse a circuit wider than the backend."""
    available = executor.most_qubits(query)
    if available and query.circuit.num_qubits > available:
        # Two qubits have too few weight-one Paulis to tell even XOR's classes apart.
        hint = ", observables='weight-two'" if available == 2 and not query.weights else ""
        raise BackendTooSmall(
            f"The circuit has {query.circuit.num_qubits} qubits, but the backend has only"
            f" {available}: set `n_qubits={available}{hint}` and fit again"
        )
