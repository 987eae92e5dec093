"""Gradients by the parameter-shift rule, for an engine that only estimates."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from qiskit.circuit import QuantumCircuit

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Pullback, Query
from qxor_qiskit.execution.engine import Call, Estimate
from qxor_qiskit.execution.measurement.parameter_shift import ShiftRule


class ShiftedEngine:
    """An `Engine` whose gradients are by the parameter-shift rule. A subclass has `estimate`."""

    estimate: Callable[[Query, FloatArray, FloatArray, int, Call], Estimate]

    def differentiate(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> tuple[FloatArray, Pullback]:
        rule, table = query.derived(ShiftRule), with_weights(rows, weights)
        values, shifted = self.estimate(query, rows, weights, shots, call).values, np.empty(0)
        if count := len(rows) * rule.n_shifts:
            # The weights are shifted from row to row, as inputs are.
            each = rule.query.derived(without_weights)
            moved = rule.shifted_rows(table.__getitem__)(np.arange(count))
            shifted = self.estimate(each, moved, np.empty(0), shots, call).values
        return values, partial(rule.gradient, table, shifted)

    def circuits(self, query: Query) -> Sequence[QuantumCircuit]:
        return [query.circuit]


def without_weights(query: Query) -> Query:
    return Query(query.circuit, query.observables, (*query.inputs, *query.weights))


def with_weights(rows: FloatArray, weights: FloatArray) -> FloatArray:
    return np.hstack([rows, np.tile(weights, (len(rows), 1))])
