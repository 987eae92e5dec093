"""The engine that needs no backend, runs no jobs and costs nothing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from qiskit.circuit import QuantumCircuit

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.query import Pullback, Query
from qxor_qiskit.execution.cost import NOTHING, Plan
from qxor_qiskit.execution.engine import Call, Estimate

if TYPE_CHECKING:
    from qxor_qiskit.execution.exact.fidelity import FidelityProgram
    from qxor_qiskit.execution.exact.program import BitStringProgram, ExactProgram


class ExactEngine:
    def plan(self, query: Query, n_rows: int, shots: int, gradient: bool) -> Plan:
        return NOTHING

    def estimate(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> Estimate:
        values = query.derived(compile_query).expectations(rows, weights)
        return Estimate(values, np.broadcast_to(0.0, values.shape))

    def differentiate(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> tuple[FloatArray, Pullback]:
        return query.derived(compile_query).differentiate(rows, weights)

    def circuits(self, query: Query) -> Sequence[QuantumCircuit]:
        return [query.circuit]


def compile_query(query: Query) -> "ExactProgram | BitStringProgram":
    # Numba is slow to import, and a model that runs on a backend never needs it.
    from qxor_qiskit.execution.exact.program import BitStringProgram, ExactProgram

    return (BitStringProgram if isinstance(query.observables, BitStrings) else ExactProgram)(query)


def compile_fidelities(query: Query) -> "FidelityProgram":
    from qxor_qiskit.execution.exact.fidelity import FidelityProgram

    return FidelityProgram(query)
