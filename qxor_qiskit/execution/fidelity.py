"""The fidelity |<x|y>|^2 between the states that a query's circuit gives to pairs of rows.

The exact engine multiplies states. A backend runs one circuit for each pair.
"""

from typing import TYPE_CHECKING

import numpy as np

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.derived_queries import overlap_query
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.executor import Executor

if TYPE_CHECKING:
    from qxor_qiskit.execution.exact.fidelity import FidelityProgram

_PAIRS_AT_ONCE = 2**17


def plan_fidelities(executor: Executor, query: Query, n_rows: int, n_others: int | None) -> Plan:
    """What `fidelities` would cost for so many rows."""
    if executor.is_exact:
        query.derived(_compile)
        return Plan()
    whole, rest = divmod(_count_pairs(n_rows, n_others), _PAIRS_AT_ONCE)
    overlap = query.derived(overlap_query)
    return executor.plan(overlap, _PAIRS_AT_ONCE) * whole + executor.plan(overlap, rest)


def fidelities(
    executor: Executor, query: Query, rows: FloatArray, others: FloatArray | None = None
) -> FloatArray:
    """Shaped (rows, others). Without `others`, each pair of `rows` is measured once."""
    if executor.is_exact:
        return query.derived(_compile).fidelities(rows, others)
    n_others = None if others is None else len(others)
    right = rows if others is None else others
    table, count = np.ones((len(rows), len(right))), _count_pairs(len(rows), n_others)
    with executor.call_scope(plan_fidelities(executor, query, len(rows), n_others)):
        for start in range(0, count, _PAIRS_AT_ONCE):
            numbers = np.arange(start, min(count, start + _PAIRS_AT_ONCE))
            if others is None:
                i = ((1 + np.sqrt(1 + 8 * numbers)) // 2).astype(np.intp)
                j = numbers - i * (i - 1) // 2
            else:
                i, j = np.divmod(numbers, len(others))
            pairs = np.hstack([rows[i], right[j]])
            table[i, j] = executor.expectations(query.derived(overlap_query), pairs)[:, 0]
            if others is None:
                table[j, i] = table[i, j]
    return table


def _count_pairs(n_rows: int, n_others: int | None) -> int:
    return n_rows * (n_rows - 1) // 2 if n_others is None else n_rows * n_others


def _compile(query: Query) -> "FidelityProgram":
    from qxor_qiskit.execution.exact.fidelity import FidelityProgram

    return FidelityProgram(query)
