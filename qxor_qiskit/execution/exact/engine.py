"""The engine that needs no backend, runs no jobs and costs nothing."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from qiskit.circuit import QuantumCircuit

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.query import Pullback, Query
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.estimate import Estimate

if TYPE_CHECKING:
    from qxor_qiskit.execution.exact.program import BitStringProgram, ExactProgram

T = TypeVar("T")


class ExactEngine:
    is_remote = False
    is_noisy = False
    store_folder = None
    shots = None
    min_shots = 1
    target = None
    usage = Plan()

    def expectations(self, query: Query, rows: FloatArray, weights: FloatArray) -> FloatArray:
        return query.derived(compile_query).expectations(rows, weights)

    def estimate(self, query: Query, rows: FloatArray, weights: FloatArray) -> Estimate:
        values = self.expectations(query, rows, weights)
        return Estimate(values, np.zeros_like(values))

    def differentiate(
        self, query: Query, rows: FloatArray, weights: FloatArray
    ) -> tuple[FloatArray, Pullback]:
        return query.derived(compile_query).differentiate(rows, weights)

    def plan(self, query: Query, count: int, gradient: bool) -> Plan:
        return self.usage

    def call_scope(self, plan: Plan) -> AbstractContextManager[None]:
        return nullcontext()

    def recall(self, identity: Sequence[object], value: T) -> T:
        return value

    def keep_seed(self, key: str, seed: int, arrays: Sequence[object]) -> int:
        return seed

    def with_shots(self, shots: int) -> AbstractContextManager[None]:
        return nullcontext()

    def conditions(self) -> str:
        return "exact"

    def circuits(self, query: Query) -> Sequence[QuantumCircuit]:
        return [query.circuit]


def compile_query(query: Query) -> "ExactProgram | BitStringProgram":
    # Numba is slow to import, and a model that runs on a backend never needs it.
    from qxor_qiskit.execution.exact.program import BitStringProgram, ExactProgram

    return (BitStringProgram if isinstance(query.observables, BitStrings) else ExactProgram)(query)
