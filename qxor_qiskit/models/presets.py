"""The two published XOR experiments: the tutorial's data and QELM, and the paper's VQC."""

from typing import Any

import numpy as np

from qxor_common.checks import check_finite, check_positive_int, invalid
from qxor_qiskit._typing import FloatArray, RandomState
from qxor_qiskit.models.qelm.predictors import QELMClassifier
from qxor_qiskit.models.vqc.predictors import VQCClassifier

_CENTERS = np.array([(1.0, 1.0), (1.0, -1.0), (-1.0, 1.0), (-1.0, -1.0)])


def make_xor(
    n_per_cluster: int = 120, noise: float = 0.35, *, random_state: RandomState = None
) -> tuple[FloatArray, np.ndarray]:
    """Four Gaussian clusters around (+-1, +-1), labelled 1 where the centre's signs agree.

    `random_state=0` gives the 480 rows of "Quantum Extreme Learning Machines and the XOR
    Problem", in its order. It trains on the first 288.

    Parameters
    ----------
    n_per_cluster : int
        The number of rows around each centre.
    noise : float
        The standard deviation of each cluster.
    random_state : int, generator or None
        Seeds the rows and their order.

    Returns
    -------
    X : array, shaped (rows, 2)
    y : array of 0 and 1

    Examples
    --------
    >>> X, y = make_xor(random_state=0)
    >>> X.shape, int(y.sum())
    ((480, 2), 240)
    """
    centers = np.repeat(_CENTERS, check_positive_int("n_per_cluster", n_per_cluster), axis=0)
    if check_finite("noise", noise) < 0:
        raise invalid("noise", "zero or positive", noise)
    rng = np.random.default_rng(random_state)
    X = rng.normal(centers, noise)
    order = rng.permutation(len(X))
    return X[order], (centers.prod(axis=1) > 0).astype(int)[order]


def xor_qelm(**overrides: Any) -> QELMClassifier:
    """The tutorial's classifier, with 8 second-order Trotter steps for its exact evolution.

    Like the tutorial, it reads values as they were measured: `adapt` is False.

    Parameters
    ----------
    **overrides
        Any parameters of `QELMClassifier`.

    Returns
    -------
    QELMClassifier
        Not yet fitted.

    Examples
    --------
    >>> from qxor_qiskit import make_xor
    >>> X, y = make_xor(random_state=0)
    >>> xor_qelm().fit(X, y).predict([[1, 1], [1, -1]])
    array([1, 0])
    """
    settings: dict[str, Any] = {"n_qubits": 4, "scale": False, "observables": "weight-one"}
    settings |= {"time": 2.0, "trotter_steps": 8, "alpha": 1.0, "adapt": False}
    if overrides.get("readout") is None:
        settings["C"] = 10.0
    return QELMClassifier(**settings | overrides)


def xor_vqc(rotation: str = "ry", **overrides: Any) -> VQCClassifier:
    """The classifier of "Quantum Neural Network Realization of XOR on a Desktop Quantum Computer".

    It takes bits, and trains for the 200 steps that give the paper's tables.

    Parameters
    ----------
    rotation : "ry" or "rx"
        The axis of the trained rotations. The paper has a classifier for each.
    **overrides
        Any other parameters of `VQCClassifier`.

    Returns
    -------
    VQCClassifier
        Not yet fitted.

    Examples
    --------
    >>> bits = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> xor_vqc().fit(bits, [0, 1, 1, 0]).predict(bits)
    array([0, 1, 1, 0])
    """
    settings: dict[str, Any] = {
        "n_qubits": 2,
        "scale": False,
        "encoding": "basis",
        "rotation": rotation,
        "n_layers": 1,
        "readout": "born",
        "loss": "mse",
        "optimizer": "gd",
        "learning_rate": 0.4,
        "initial_weights": "uniform",
        "max_iter": 200,
        "tol": None,
        "adapt": False,
        "random_state": 0,
    }
    return VQCClassifier(**settings | overrides)
