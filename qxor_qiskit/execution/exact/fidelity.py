"""Exact fidelities between the states of rows, as products of tables of states."""

import numpy as np
import rustworkx as rx
from sklearn.utils import gen_batches

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.derived_queries import up_to_last_inputs
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.exact.cone_simulator import ConeSimulator
from qxor_qiskit.execution.exact.lowering import BasicGate, Sources, lower
from qxor_qiskit.execution.exact.program import state_simulator

_AMPLITUDES_AT_ONCE = 2**24
_ROWS_PER_PRODUCT = 96
# Up to here, one product of wider states is quicker than two of narrow ones.
_JOINED_QUBITS = 5
_NO_WEIGHTS = np.empty(0)

# The real and the imaginary parts of a table of states.
_Parts = tuple[FloatArray, FloatArray]


class FidelityProgram:
    """Groups of qubits that no gate joins are simulated apart, and their fidelities multiply."""

    def __init__(self, query: Query) -> None:
        self._sources = Sources(query)
        gates = lower(query.derived(up_to_last_inputs), self._sources)
        self._simulators = [
            state_simulator(
                sorted(group), [g for g in gates if g.qubits[0] in group], self._sources
            )
            for group in _separate_groups(gates, query.circuit.num_qubits)
        ]

    def fidelities(self, rows: FloatArray, others: FloatArray | None) -> FloatArray:
        """Shaped (rows, others). Without `others`, those of the rows among themselves."""
        is_square = others is None
        others = rows if others is None else others
        table = np.ones((len(rows), len(others)))
        for simulator in self._simulators:
            step = max(1, _AMPLITUDES_AT_ONCE >> simulator.width)
            for down in gen_batches(len(rows), step):
                left = self._states(simulator, rows[down])
                for across in gen_batches(len(others), step):
                    if is_square and across == down:
                        _multiply(table[down, across], left, left, upper_only=True)
                    elif not is_square or across.start > down.start:
                        right = self._states(simulator, others[across])
                        _multiply(table[down, across], left, right, upper_only=False)
        if is_square:
            for index, row in enumerate(table):
                row[:index], row[index] = table[:index, index], 1
        return np.minimum(table, 1, out=table)

    def _states(self, simulator: ConeSimulator, rows: FloatArray) -> _Parts:
        states = simulator.states(_NO_WEIGHTS, self._sources.columns(rows, _NO_WEIGHTS))
        return states.real.copy(), states.imag.copy()


def _multiply(table: FloatArray, left: _Parts, right: _Parts, upper_only: bool) -> None:
    """Multiply by |<a + ib|c + id>|^2, from three real products in place of four."""
    c, d = right
    both = c + d if d.any() or left[1].any() else None
    for part in gen_batches(len(table), _ROWS_PER_PRODUCT):
        a, b, rest = left[0][part], left[1][part], slice(part.start if upper_only else 0, None)
        ac = a @ c[rest].T
        if both is None:
            table[part, rest] *= ac**2
        else:
            bd = b @ d[rest].T
            table[part, rest] *= (ac + bd) ** 2 + ((a - b) @ both[rest].T - ac + bd) ** 2


def _separate_groups(gates: list[BasicGate], n_qubits: int) -> list[set[int]]:
    graph: rx.PyGraph = rx.PyGraph(multigraph=False)
    graph.add_nodes_from(range(n_qubits))
    graph.add_edges_from_no_data([(g.qubits[0], qubit) for g in gates for qubit in g.qubits])
    groups: list[set[int]] = []
    for component in sorted(rx.connected_components(graph), key=len):
        if groups and len(groups[-1]) + len(component) <= _JOINED_QUBITS:
            groups[-1] |= component
        else:
            groups.append(component)
    return groups
