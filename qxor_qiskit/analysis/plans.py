"""One model's plan on several backends, side by side."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import pandas as pd
from numpy.typing import ArrayLike
from qiskit.exceptions import QiskitError
from sklearn.base import BaseEstimator

from qxor_common.checks import invalid
from qxor_qiskit._typing import BackendLike, Shots
from qxor_qiskit.execution.by_name import get_backend
from qxor_qiskit.execution.cost import Plan, Prices
from qxor_qiskit.execution.device import FAKE_DEVICE, is_a
from qxor_qiskit.execution.options import ExecutionOptions

_COUNTS = dict.fromkeys(("circuits", "shots", "jobs", "two_qubit_gates"), "Int64")
_COLUMNS = _COUNTS | {"device_seconds": float, "cost": float, "currency": object, "problem": object}


def compare_plans(
    model: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    backends: Sequence[BackendLike] | Mapping[str, BackendLike],
    prices: Mapping[str, Prices] | None = None,
) -> pd.DataFrame:
    """What a model would spend on each of several backends. Nothing is submitted.

    Parameters
    ----------
    model : estimator
        One of this package's, which is left as it is. Its `shots` and `execution` apply to all.
        Without `shots`, a `fake:` device or a rehearsal is planned with "auto", as its original is.
    X : array-like
        The rows to predict, with any probabilities, or to fit on.
    y : array-like, optional
        With targets, or with a model that is not fitted, the plan is that of `fit`.
    backends : list or dict
        Names or backends. A dict gives each one a label; otherwise its name is its label.
    prices : dict, optional
        From a label to the `Prices` of that backend, in place of any that it states.

    Returns
    -------
    pandas.DataFrame
        A row for each label, with the totals of a `Plan`. What is not known is missing. For a
        backend that cannot run the model, the column `problem` says why.

    Examples
    --------
    >>> from qxor_qiskit import Prices, compare_plans, xor_vqc
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> model = xor_vqc().fit(X, y)
    >>> prices = {"fake:manila": Prices(per_second=1.6)}
    >>> table = compare_plans(model, X, backends=["nmr", "fake:manila"], prices=prices)
    >>> table[["shots", "device_seconds", "cost"]].round()  # doctest: +NORMALIZE_WHITESPACE
                 shots  device_seconds  cost
    backend
    nmr              0            60.0   NaN
    fake:manila   2048             3.0   4.0
    """
    labelled, prices = _labelled(backends), prices or {}
    if not (isinstance(prices, Mapping) and prices.keys() <= labelled.keys()):
        raise invalid("prices", f"a dict with keys among {', '.join(labelled)}", prices)
    rows, errors = [], []
    for label, backend in labelled.items():
        moved = copy.copy(model)
        if label in prices:
            options = replace(model.execution or ExecutionOptions(), prices=prices[label])
            moved.set_params(execution=options)
        try:
            moved.set_params(**_as_on_the_device(backend, model.shots))
            is_fit = y is not None or not model.__sklearn_is_fitted__()
            is_adaptive = model.execution and model.execution.adaptive_shots
            predicting = moved.plan_predict if is_adaptive else moved.plan_measure
            rows.append(_row(moved.plan_fit(X, y) if is_fit else predicting(X)))
        except (ValueError, RuntimeError, QiskitError) as error:
            errors.append(error)
            rows.append({"problem": str(error)})
    if len(errors) == len(rows) and len(set(map(str, errors))) == 1:
        # The same trouble everywhere lies in the data or the model.
        raise errors[0]
    index = pd.Index(list(labelled), name="backend")
    return pd.DataFrame(rows, index, list(_COLUMNS)).astype(_COLUMNS)


def _as_on_the_device(backend: BackendLike, shots: Shots) -> dict[str, object]:
    """A simulation of a device draws no shots by default, but the device would."""
    from qxor_qiskit.execution.simulators.rehearsal import Rehearsal

    if isinstance(backend, str):
        backend = get_backend(backend) or backend
    if shots is None and (isinstance(backend, Rehearsal) or is_a(backend, FAKE_DEVICE)):
        return {"backend": backend, "shots": "auto"}
    return {"backend": backend}


def _labelled(
    backends: Sequence[BackendLike] | Mapping[str, BackendLike],
) -> dict[str, BackendLike]:
    if not (isinstance(backends, list | tuple | Mapping) and backends):
        raise invalid("backends", "a list or a dict of one or more backends", backends)
    if isinstance(backends, Mapping):
        return dict(backends)
    labels = [
        one if isinstance(one, str) else str(getattr(one, "name", type(one).__name__))
        for one in ("default" if backend is None else backend for backend in backends)
    ]
    if len(set(labels)) < len(labels):
        raise invalid("backends", "a dict, where two of them have the same name", labels)
    return dict(zip(labels, backends, strict=True))


def _row(plan: Plan) -> dict[str, object]:
    return asdict(plan) | ({"currency": None} if plan.cost is None else {})
