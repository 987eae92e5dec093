"""A query compiled for the exact engine: its values, gradients or states for a batch of rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar, cast

import numpy as np

from qxor_qiskit._typing import ComplexArray, FloatArray
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.query import Pullback, Query
from qxor_qiskit.circuits.transforms.light_cone import prune
from qxor_qiskit.execution.exact import scheduling
from qxor_qiskit.execution.exact.cone_simulator import ConeSimulator
from qxor_qiskit.execution.exact.cones import MAX_QUBITS, Cone, factorise, find_cones
from qxor_qiskit.execution.exact.kernels.simd import LANES
from qxor_qiskit.execution.exact.lowering import BasicGate, Sources, lower
from qxor_qiskit.execution.exact.shortcuts import simulators_for
from qxor_qiskit.execution.exact.threads import count_tasks, parallel_map, split

Result = TypeVar("Result")

_TASK_VALUES = 2**18  # Rows times sources that one task holds.
_SHARED_VALUES = 2**16  # Up to so many, one table of angles is quicker than one for each task.
_GRADIENT_COST = 4  # In forward sweeps.
_AMPLITUDES_AT_ONCE = 2**20
_in_c_order = partial(np.ascontiguousarray, dtype=np.float64)


class ExactProgram:
    """A query, compiled once. It holds no scratch memory, so threads can share it."""

    def __init__(self, query: Query) -> None:
        self._sources = sources = Sources(query)
        gates = lower(query.normal_circuit, sources)
        self._products = factorise(gates, query.observables)
        paulis = self._products.parts if self._products else query.observables
        self._n_observables, self._n_read = len(query.observables), len(paulis)
        cones = find_cones(gates, paulis, scheduling.INNER_QUBITS)
        self._cones = simulators_for(cones, sources.trained(), sources.n_weights)
        self._trained_cones = [
            cone for cone in self._cones if isinstance(cone, ConeSimulator) and cone.is_trained
        ]
        self._is_wide = any(cone.is_wide for cone in self._cones)
        self._row_work = sum(cone.row_work for cone in self._cones)

    def expectations(self, rows: FloatArray, weights: FloatArray) -> FloatArray:
        """Each observable's expectation value at each row: shape (rows, observables)."""
        values = self._read(_in_c_order(rows), _in_c_order(weights))
        return self._products.multiply(values) if self._products else values

    def differentiate(self, rows: FloatArray, weights: FloatArray) -> tuple[FloatArray, Pullback]:
        """The expectation values, and the map from a loss's slopes by them to its gradient."""
        rows, weights = _in_c_order(rows), _in_c_order(weights)
        read = self._read(rows, weights)
        values = self._products.multiply(read) if self._products else read
        return values, partial(self._pull_back, rows, weights, read)

    def _read(self, rows: FloatArray, weights: FloatArray) -> FloatArray:
        values = np.empty((len(rows), self._n_read))
        if len(rows) <= LANES:
            self._add_readings(weights, self._sources.columns(rows, weights), values)
            return values
        # On short columns, evaluating a formula is mostly Python's overhead, so it is done once.
        is_shared = len(rows) * len(self._sources) <= _SHARED_VALUES
        table = self._sources.columns(rows, weights) if is_shared else None

        def read(part: slice) -> None:
            columns = self._sources.columns(rows[part], weights) if table is None else table[part]
            self._add_readings(weights, columns, values[part])

        self._over_rows(read, len(rows), 1)
        return values

    def _add_readings(self, weights: FloatArray, columns: FloatArray, values: FloatArray) -> None:
        values.fill(0)  # Part by part, which also brings each into the cache.
        for cone in self._cones:
            cone.add_readings(weights, columns, values)

    def _pull_back(
        self, rows: FloatArray, weights: FloatArray, read: FloatArray, cotangent: FloatArray
    ) -> FloatArray:
        cotangent, shape = _in_c_order(cotangent), (len(rows), self._n_observables)
        # The kernels read it without checks of their own.
        if cotangent.shape != shape:
            raise ValueError(f"`slopes` must have shape {shape}, but has shape {cotangent.shape}")
        if self._products:
            cotangent = self._products.pull_back(read, cotangent)
        if len(rows) <= LANES:
            return self._gradient(rows, weights, cotangent)
        parts = self._over_rows(
            lambda p: self._gradient(rows[p], weights, cotangent[p]), len(rows), _GRADIENT_COST
        )
        if len(parts) == 1:
            return parts[0]
        by_weights = np.sum([part[: len(weights)] for part in parts], axis=0)
        return np.concatenate([by_weights, *(part[len(weights) :] for part in parts)])

    def _gradient(self, rows: FloatArray, weights: FloatArray, cotangent: FloatArray) -> FloatArray:
        columns = self._sources.columns(rows, weights)
        slopes = np.zeros((len(rows), len(weights) + columns.shape[1]))
        for cone in self._trained_cones:
            cone.add_slopes(weights, columns, cotangent, slopes)
        return self._sources.gradient(slopes, rows, weights)

    def _over_rows(
        self, function: Callable[[slice], Result], n_rows: int, cost: int
    ) -> list[Result]:
        n_parts = n_rows * len(self._sources) // _TASK_VALUES
        if self._is_wide:
            # The threads share each state instead, so that memory does not grow with their number.
            return [function(part) for part in split(n_rows, n_parts)]
        n_calls = len(self._cones) + self._sources.n_formulas
        n_parts = max(n_parts, count_tasks(n_rows * cost * self._row_work, n_calls))
        if n_parts == 1:
            return [function(slice(None))]
        return parallel_map(function, split(n_rows, n_parts, LANES))


def state_simulator(
    qubits: list[int], gates: list[BasicGate], sources: Sources, *, from_states: bool = False
) -> ConeSimulator:
    """A simulator of the `states` of the sorted `qubits`. The gates must act on no others."""
    if len(qubits) > MAX_QUBITS:
        raise ValueError(
            f"The exact engine simulates at most {MAX_QUBITS} qubits at once, but this needs the"
            f" joint state of {len(qubits)}. Use fewer qubits, or Aer's matrix_product_state"
            ' method: backend="aer:matrix_product_state"'
        )
    return ConeSimulator(Cone(qubits, gates, []), sources.trained(), from_states=from_states)


class StateProgram:
    """The state after a query's circuit, each up to a phase. Its observables are ignored."""

    def __init__(self, query: Query, *, from_states: bool = False) -> None:
        self._sources = Sources(query)
        gates, qubits = lower(query.normal_circuit, self._sources), range(query.circuit.num_qubits)
        self._simulator = state_simulator([*qubits], gates, self._sources, from_states=from_states)

    def states(
        self, rows: FloatArray, weights: FloatArray, initial: ComplexArray | None = None
    ) -> ComplexArray:
        """Shaped (rows, amplitudes), like `initial`. Rows of equal values share their phase."""
        return self._simulator.states(weights, self._sources.columns(rows, weights), initial)


class BitStringProgram:
    """An `ExactProgram` for a query that reads `BitStrings`."""

    def __init__(self, query: Query) -> None:
        self._query, self._sources = query, Sources(query)
        read = query.read_qubits
        gates = lower(prune(query.normal_circuit, read), self._sources)
        qubits = sorted({*read, *(qubit for gate in gates for qubit in gate.qubits)}) or [0]
        self._simulator = state_simulator(qubits, gates, self._sources)
        strings = cast(BitStrings, query.observables).on(qubits)
        # For each set of qubits: the axes summed over, the strings, and their outcomes' numbers.
        self._marginals = []
        supports, which = np.unique(strings.z, axis=0, return_inverse=True)
        for index, support in enumerate(supports):
            members = np.flatnonzero(which.ravel() == index)
            numbers = strings.ones[members][:, support] @ (1 << np.arange(support.sum()))
            self._marginals.append((tuple(-1 - np.flatnonzero(~support)), members, numbers))

    def expectations(self, rows: FloatArray, weights: FloatArray) -> FloatArray:
        values, width = np.empty((len(rows), len(self._query.observables))), self._simulator.width
        step = max(1, _AMPLITUDES_AT_ONCE >> width)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            states = self._simulator.states(weights, self._sources.columns(rows[part], weights))
            chances = (states.real**2 + states.imag**2).reshape(-1, *[2] * width)
            for unread, members, numbers in self._marginals:
                marginal = chances.sum(axis=unread) if unread else chances
                values[part, members] = marginal.reshape(len(states), -1)[:, numbers]
        return values

    def differentiate(self, rows: FloatArray, weights: FloatArray) -> tuple[FloatArray, Pullback]:
        program, to_strings = self._as_paulis
        values, pullback = program.differentiate(rows, weights)
        # Rounding can leave a sum of Paulis just below zero.
        chances = np.maximum(values @ to_strings, 0)
        return chances, lambda cotangent: pullback(cotangent @ to_strings.T)

    @cached_property
    def _as_paulis(self) -> tuple[ExactProgram, FloatArray]:
        paulis, to_strings = cast(BitStrings, self._query.observables).as_paulis()
        return ExactProgram(replace(self._query, observables=paulis)), to_strings
