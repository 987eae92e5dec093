"""How many qubits a model takes, and how the columns are made to fit on them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from qiskit.circuit import QuantumCircuit

from qxor_common.checks import check_positive_int, invalid
from qxor_qiskit._typing import BackendLike, FloatArray
from qxor_qiskit.circuits.encoding import count_angles, is_prepared
from qxor_qiskit.circuits.preparation import count_preparing_angles, qubits_for
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.circuits.transforms.light_cone import qubit_cones
from qxor_qiskit.exceptions import ConeTooWide
from qxor_qiskit.execution.by_name import record_in
from qxor_qiskit.execution.device import APPROXIMATION, is_a
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.models.reduction import Aim
from qxor_qiskit.models.scaling import Scaling, fit_scaling

MAX_QUBITS = 2_000


class FittedInputs(NamedTuple):
    """The scaling, if any, and the size of the circuit that takes its angles."""

    scaling: Scaling | None
    n_qubits: int
    n_inputs: int


def stated_width(n_qubits: int | None, **others: int | None) -> int | None:
    """The number of qubits that the named arguments fix, or None if none does."""
    if n_qubits is not None:
        check_positive_int("n_qubits", n_qubits, at_most=MAX_QUBITS)
    stated = {"n_qubits": n_qubits, **others}
    widths = {name: int(width) for name, width in stated.items() if width is not None}
    if len(set(widths.values())) > 1:
        found = " and ".join(f"`{name}` has {width}" for name, width in widths.items())
        raise ValueError(f"The number of qubits must agree, but {found}")
    return next(iter(widths.values()), None)


def fit_inputs(
    X: FloatArray,
    weights: FloatArray | None,
    scale: bool | str,
    encoding: str | QuantumCircuit | None,
    n_qubits: int | None,
    *,
    widest: int,
    widen: Callable[[int], int],
    blend: bool = False,
    most_inputs: int = 0,
    backend: BackendLike = None,
    targets: FloatArray | None = None,
) -> FittedInputs:
    """Learn the scaling of `X` for `encoding`, and choose the width unless `n_qubits` states it.

    Scaling reduces the columns until they fit on `widest` qubits. `widen` turns the number of
    qubits that they then need into the number used. `blend` is as in `fit_scaling`. `most_inputs`
    is the number of parameters in a reservoir that takes the data too. If `backend` is a record,
    its rows were measured with a scaling of its own, which is taken in place of a new one. With
    `targets`, as `target_columns` gives them, the scaling keeps what matters to those.
    """
    whiten = isinstance(scale, str) and scale == "whiten"
    if not (whiten or isinstance(scale, bool | np.bool_)):
        raise invalid("scale", "True, False or 'whiten'", scale)
    if is_prepared(encoding):
        if whiten:
            raise ValueError(f"`scale` has no effect with encoding={encoding!r}: leave it out")
        return _prepared_inputs(X.shape[1], encoding == "amplitude", n_qubits, widen)
    max_angles = most_inputs if encoding is None else count_angles(encoding, n_qubits or widest)
    max_angles = min(max_angles, most_inputs or max_angles)
    scaling, wanted = None, [X.shape[1], min(max_angles, X.shape[1]), int(whiten)]
    if scale and not (scaling := _recorded_scaling(backend, wanted, X)):
        is_fixed = isinstance(encoding, QuantumCircuit) or bool(most_inputs)
        aim = None if targets is None else Aim(targets, is_fixed)
        scaling = replace(
            fit_scaling(X, max_angles, weights, whiten, blend, aim), fitted_for=wanted
        )
    if scaling and (isinstance(encoding, QuantumCircuit) or most_inputs):
        scaling = _with_idle_angles(scaling, X.shape[1], wanted[1])
    n_inputs = scaling.n_angles if scaling else X.shape[1]
    if n_qubits is None:
        assert encoding is not None
        needed = -(-n_inputs // count_angles(encoding, 1))
        n_qubits = check_positive_int("n_qubits", widen(needed), at_most=MAX_QUBITS)
    elif n_inputs > max_angles:
        taker = "reservoir" if max_angles == most_inputs else "encoding"
        raise ValueError(
            f"`X` has {n_inputs} columns, but the {taker} takes {max_angles} on {n_qubits}"
            " qubits: raise `n_qubits`, or let scaling reduce the columns (`scale=True`)"
        )
    return FittedInputs(scaling, n_qubits, n_inputs)


def note_scaling(executor: Executor, scaling: Scaling | None) -> None:
    """Have the executor's records keep this scaling, for later fits on them."""
    if scaling and not executor.is_exact and (own := scaling.as_lists()) not in executor.scalings:
        executor.scalings = [*executor.scalings, own]


def _with_idle_angles(scaling: Scaling, n_columns: int, count: int) -> Scaling:
    """At least `count` angles, so that a constant column leaves its own parameter at zero."""
    if scaling.n_angles >= count:
        return scaling
    if scaling.components is None and n_columns == count:
        return replace(scaling, components=np.eye(count)[scaling.kept])
    components = np.eye(scaling.n_angles) if scaling.components is None else scaling.components
    return replace(scaling, components=np.pad(components, ((0, 0), (0, count - scaling.n_angles))))


def _recorded_scaling(backend: BackendLike, wanted: list[int], X: FloatArray) -> Scaling | None:
    """Of several, the first that gives the most of the angles that its call has measured."""
    record, best, most = record_in(backend), None, -1
    for call in record.calls if record else ():
        for scaling in (
            Scaling.from_lists(one) for one in call.scalings if one["fitted_for"] == wanted
        ):
            measured = np.concatenate([query.rows for query in call.queries], axis=None)
            if (count := np.isin(scaling.apply(X[:100]).round(7), measured.round(7)).sum()) > most:
                best, most = scaling, count
    return best


def _prepared_inputs(
    n_columns: int, is_real: bool, n_qubits: int | None, widen: Callable[[int], int]
) -> FittedInputs:
    """States have a column for each qubit, and no inputs, since `state_query` prepares them."""
    n_amplitudes = n_columns if is_real else 2**n_columns
    needed = qubits_for(n_amplitudes) if is_real else n_columns
    if n_qubits is not None and n_qubits < needed:
        raise invalid("n_qubits", f"at least {needed} to hold {n_amplitudes} amplitudes", n_qubits)
    n_inputs = count_preparing_angles(needed, is_real=True) if is_real else 0
    return FittedInputs(None, n_qubits or widen(needed), n_inputs)


def widest_cone(query: Query) -> int:
    """A bound on the number of qubits that any one observable depends on."""
    circuit, paulis = query.circuit, query.observables
    index = {qubit: at for at, qubit in enumerate(circuit.qubits)}
    joined = (step.qubits for step in circuit.data if not step.is_directive())
    gates = [[index[qubit] for qubit in qubits] for qubits in joined if len(qubits) > 1]
    cones = qubit_cones(gates, circuit.num_qubits)
    most_read = int(np.count_nonzero(paulis.x | paulis.z, axis=1).max())
    return min(circuit.num_qubits, most_read * max(map(int.bit_count, cones)))


def _runs_exactly(query: Query) -> bool:
    """Whether every observable's light cone fits the exact engine."""
    rows, weights = np.empty((0, len(query.inputs))), np.ones(len(query.weights))
    try:
        Executor().expectations(query, rows, weights)
    except ConeTooWide:
        return False
    return True


def is_approximation(backend: BackendLike) -> bool:
    is_named = isinstance(backend, str) and backend.strip().lower().startswith("approximate")
    return is_named or is_a(backend, APPROXIMATION)


def ideal_executor(query: Query, backend: BackendLike = None) -> Executor:
    """The exact engine, unless `backend` is the approximate one or the query needs that."""
    if is_approximation(backend):
        return Executor(backend)
    return Executor(None if query.derived(_runs_exactly) else "approximate")
