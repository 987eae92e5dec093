"""Knowing a row by the circuit that it gives: a hash of the gates, and four sums of their angles.

So names of parameters do not count, nor rounding, nor whether an angle is an input or a constant.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from qiskit.circuit import CircuitInstruction, QuantumCircuit

from qxor_common.expressions import Formula, is_unbound
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.fingerprint import fingerprint, outline, sketch_weights, step_content

_CELLS_AT_ONCE = 2**20


class RowKeys(NamedTuple):
    """`sums` is shaped (rows, 4)."""

    gates: str
    sums: FloatArray


class _Angles(NamedTuple):
    gates: str
    # The sums over the fixed numbers, and then each formula with its weights.
    fixed: FloatArray
    formulas: list[Formula]
    weights: FloatArray


def row_keys(query: Query, rows: FloatArray) -> RowKeys:
    """Of rows that hold the query's inputs and then its weights."""
    gates, fixed, formulas, weights = query.derived(_angles)
    sums, step = np.tile(fixed, (len(rows), 1)), 1 + _CELLS_AT_ONCE // max(1, len(formulas))
    for start in range(0, len(rows) if formulas else 0, step):
        columns = list(rows[start : start + step].T)
        table = np.column_stack([formula.value(columns) for formula in formulas])
        sums[start : start + step] += np.einsum("rf,kf->rk", table, weights)
    return RowKeys(gates, sums)


def _angles(query: Query) -> _Angles:
    circuit, gates, angles = query.normal_circuit, [], []
    for qubits, step in _in_layers(circuit):
        if step.is_standard_gate():
            gates.append(f"{step.name}{qubits}")
            angles += step.params
        else:
            structure, numbers = outline(step_content(circuit, step))
            gates.append(structure)
            angles += [*numbers, *filter(is_unbound, step.params)]
    index = {one: place for place, one in enumerate((*query.inputs, *query.weights))}
    is_open = np.array(list(map(is_unbound, angles)), dtype=bool)
    weights = sketch_weights(np.random.RandomState(0), len(angles))
    fixed = np.array([float(one) for one in angles if not is_unbound(one)])
    return _Angles(
        fingerprint([circuit.num_qubits, " ".join(gates)]),
        np.sum(weights[:, ~is_open] * fixed, axis=1),
        [Formula(one, index) for one in filter(is_unbound, angles)],
        weights[:, is_open],
    )


def _in_layers(circuit: QuantumCircuit) -> Sequence[tuple[list[int], CircuitInstruction]]:
    """The steps with their qubits, in an order that does not depend on how they were listed."""
    index = {qubit: at for at, qubit in enumerate(circuit.qubits)}
    depths, placed = [0] * len(index), []
    for step in circuit.data:
        if step.name != "barrier":
            qubits = [index[qubit] for qubit in step.qubits]
            depth = 1 + max((depths[qubit] for qubit in qubits), default=0)
            for qubit in qubits:
                depths[qubit] = depth
            placed.append((depth, qubits, step))
    return [one[1:] for one in sorted(placed, key=lambda one: one[:2])]
