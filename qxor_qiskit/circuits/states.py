"""The query of a model whose inputs are states, each prepared by a circuit of its own.

A circuit runs as it was written. Any other state takes the general circuit of `preparation`.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.derived_queries import overlap_query
from qxor_qiskit.circuits.preparation import (
    InputState,
    bound_circuit,
    check_one_size,
    count_preparing_angles,
    listed_states,
    preparing_circuit,
    state_rows,
)
from qxor_qiskit.circuits.query import CombinedQuery, Query, RowGroup, checked_array
from qxor_qiskit.circuits.written import (
    Shape,
    can_write,
    circuit_row,
    is_written,
    read_row,
    shaped_circuit,
    stack_written,
    write_row,
)

# Made-up rows move each angle by up to this, which varies every Pauli but scrambles few circuits.
_JITTER = 0.6
# A query keeps the compiled circuits of so many shapes.
_KEPT_SHAPES = 4096
# A correction suits circuits with up to twice or half its own two-qubit gates, give or take these.
_FEW_GATES = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class StateQuery(CombinedQuery):
    """`rest` after the state of each row, which may be a written one of any shape.

    Its own circuit prepares states like the written row `example`. Plain rows run on that, such as
    the reference rows of a correction.
    """

    rest: CombinedQuery
    example: FloatArray

    @cached_property
    def shape(self) -> Shape:
        return read_row(self.example)[0]

    def groups(self, rows: FloatArray) -> list[RowGroup]:
        """The rows by shape. Its own comes last, as a record's reference rows must."""
        if not is_written(rows):
            return super().groups(rows)
        members = defaultdict(list)
        for place, (shape, angles) in enumerate(map(read_row, rows)):
            own = shape if shape.n_qubits else self.shape._replace(n_angles=shape.n_angles)
            members[own].append((place, angles))
        groups = []
        for shape in sorted(members, key=self.shape.__eq__):
            places, table = map(np.array, zip(*members[shape], strict=True))
            groups.append(RowGroup(self._query_of(shape), table, places))
        return groups

    def plain_rows(self, rows: FloatArray) -> FloatArray:
        """A row of its own circuit for each run. That of another circuit is made up."""
        if not is_written(rows):
            return super().plain_rows(rows)
        # RandomState's stream is frozen, so the rows are the same in every NumPy release.
        random, center, found = np.random.RandomState(0), read_row(self.example)[1], []
        for query, table, _ in self.groups(rows):
            plain = query.plain_rows(table)
            if query is not self:
                plain = center + random.uniform(-_JITTER, _JITTER, (len(plain), len(center)))
            found.append(plain)
        return np.vstack(found)

    def checked_rows(self, rows: ArrayLike) -> FloatArray:
        """`rows` as finite floats: written rows, plain ones or mixtures."""
        table = checked_array("rows", rows, np.shape(rows))
        return table if is_written(table) else super().checked_rows(table)

    @cached_property
    def _query_of(self) -> Callable[[Shape], Query]:
        @lru_cache(_KEPT_SHAPES)
        def query_of(shape: Shape) -> Query:
            is_own = shape.codes == self.shape.codes and shape.n_angles >= self.shape.n_angles
            return self if is_own else _after(_preparation(shape), self.rest)

        return query_of


def read_states(
    states: Iterable[InputState], fitted: Query | None = None
) -> tuple[FloatArray, int]:
    """A row for each state, and the number of qubits in one.

    The rows are written ones if a circuit is among the states, or the `fitted` query began so.
    """
    listed = listed_states(states)
    # The query of an earlier release's file has only the general circuit.
    if fitted is not None and not isinstance(fitted, StateQuery):
        return state_rows(listed)
    written = [_written_circuit(state, at) for at, state in enumerate(listed)]
    if all(row is None for row in written) and not (fitted and fitted.shape.codes):
        return state_rows(listed)
    rows = [
        _written_array(listed[at], at) if row is None else row for at, row in enumerate(written)
    ]
    return stack_written(rows), check_one_size([read_row(row)[0].n_qubits for row in rows])


def state_query(rest: Query, rows: FloatArray, n_qubits: int) -> StateQuery:
    """The query that answers `rest` after states like `rows`, on its lowest `n_qubits`."""
    if not isinstance(rest, CombinedQuery):
        labels = tuple(rest.names)
        rest = CombinedQuery(rest.circuit, rest.observables, (), rest.weights, labels=labels)
    if is_written(rows):
        example = _example(rows)
    else:
        example = write_row(n_qubits, [], np.zeros(count_preparing_angles(n_qubits, False)))
    own = _after(_preparation(read_row(example)[0]), rest)
    return StateQuery(**own.__getstate__(), rest=rest, example=example)  # type: ignore[arg-type]


def state_overlap_query(query: Query) -> StateQuery:
    """`overlap_query` for states. A written row is one circuit and then the inverse of another."""
    width, own = query.circuit.num_qubits, overlap_query(query)
    read = np.arange(width)[None] < cast(StateQuery, query).shape.n_qubits
    zeros, labels = BitStrings(read, np.zeros_like(read)), ("fidelity",)
    rest = CombinedQuery(QuantumCircuit(width), zeros, labels=labels)
    # No gate has this code, so no written row is taken for one of the query's own.
    example = write_row(width, [-1], np.zeros(len(own.inputs)))
    return StateQuery(own.circuit, zeros, own.inputs, labels=labels, rest=rest, example=example)


def state_circuits(query: Query, rows: FloatArray) -> list[QuantumCircuit]:
    """The circuit that prepares each row's pure state."""
    own = cast(StateQuery, query).shape
    shaped = map(read_row, stack_written(rows))
    return [
        _preparation(shape if shape.n_qubits else own).assign_parameters(angles)
        for shape, angles in shaped
    ]


def has_mixtures(query: Query, rows: FloatArray) -> bool:
    return any(table.shape[1] != len(own.inputs) for own, table, _ in query.groups(rows))


def warn_of_unlike_circuits(query: Query, rows: FloatArray) -> None:
    """Warn if the noise of the query's own circuit says little about that of some rows."""
    if not is_written(rows):
        return
    usual = query.normal_circuit.num_nonlocal_gates()
    for group in query.groups(rows):
        count = group.query.normal_circuit.num_nonlocal_gates()
        if max(count, usual) > 2 * min(count, usual) + _FEW_GATES:
            warnings.warn(
                f"The model corrects for the noise of {usual} gates between qubits, as in its fit,"
                f" but one of these states takes {count}. Fit it to circuits like these, or set"
                " `adapt=False`.",
                stacklevel=5,
            )
            return


def _written_circuit(state: InputState, at: int) -> FloatArray | None:
    normal = bound_circuit(state, at) if isinstance(state, QuantumCircuit) else None
    return circuit_row(normal) if normal is not None and can_write(normal) else None


def _written_array(state: InputState, at: int) -> FloatArray:
    rows, n_qubits = state_rows([state], start=at)
    return write_row(n_qubits, [], rows[0])


def _preparation(shape: Shape) -> QuantumCircuit:
    """Angles without codes are those of the general circuit, or of a mixture on it."""
    if shape.codes or not shape.n_angles:
        return shaped_circuit(shape)
    n_angles = count_preparing_angles(shape.n_qubits, is_real=False)
    return preparing_circuit(n_angles, shape.n_qubits, is_real=False)


def _after(preparation: QuantumCircuit, rest: CombinedQuery) -> CombinedQuery:
    lowest = range(preparation.num_qubits)
    *earlier, last = (
        cast(QuantumCircuit, one.compose(preparation, lowest, front=True))
        for one in (*rest.earlier, rest.circuit)
    )
    return replace(rest, circuit=last, inputs=tuple(preparation.parameters), earlier=tuple(earlier))


def _example(rows: FloatArray) -> FloatArray:
    """A written row that stands for these: the circuit of median length, at its mean angles."""
    shaped = [read_row(row) for row in rows]
    circuits = [shape for shape, _ in shaped if shape.codes or not shape.n_angles]
    median = sorted(circuits, key=lambda shape: len(shape.codes))[len(circuits) // 2]
    alike = [angles for shape, angles in shaped if shape == median]
    if median.n_angles and len(alike) == len(rows):
        return write_row(median.n_qubits, median.codes, np.mean(alike, axis=0))
    # Its own angles would not reach the other states, so every qubit gets turns to vary.
    circuit = QuantumCircuit(median.n_qubits)
    circuit.ry(0, circuit.qubits)
    circuit.compose(shaped_circuit(median).assign_parameters(np.mean(alike, axis=0)), inplace=True)
    circuit.ry(0, circuit.qubits)
    circuit.rx(0, circuit.qubits)
    return circuit_row(circuit)
