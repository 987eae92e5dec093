"""Exact expectation values and gradients of a parameterised circuit, for a batch of rows."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from qxor_qiskit.execution.exact import stages, sweeps
from qxor_qiskit.execution.exact.assembly import assemble
from qxor_qiskit.execution.exact.code import Code
from qxor_qiskit.execution.exact.cones import Cone, find_cones
from qxor_qiskit.execution.exact.lanes import LANES, allocate
from qxor_qiskit.execution.exact.lowering import lower
from qxor_qiskit.execution.exact.sources import Sources
from qxor_qiskit.execution.exact.threads import parallel_map
from qxor_qiskit.execution.query import FloatArray, Pullback, Query

Result = TypeVar("Result")

# Work is counted in amplitudes times passes, about 0.2 ns each. A task is long enough to be worth
# handing to a thread, and short enough for Ctrl-C. Tasks do not depend on the number of threads,
# so neither does any result.
_MIN_TASK_WORK = 2**20
_MAX_TASK_WORK = 2**28
_TASKS_WANTED = 16
_MAX_TASK_VALUES = 2**18  # Rows times sources.
_WIDE_AMPLITUDES = 2**20  # Wide states held at once, unless one alone is larger.

_NO_STATES = np.empty(0, np.complex128)


class ExactProgram:
    """A query, compiled once. It holds no scratch memory, so threads can share it."""

    def __init__(self, query: Query) -> None:
        circuit, paulis = query.circuit, query.observables
        if paulis.num_qubits != circuit.num_qubits:
            raise ValueError(
                f"`observables` must act on the circuit's {circuit.num_qubits} qubits, "
                f"but act on {paulis.num_qubits}"
            )
        if np.any(paulis.phase % 2):
            raise ValueError("`observables` must be Hermitian, but one has a factor of i")
        self._n_observables = len(paulis)
        self._sources = Sources(query)
        cones = find_cones(lower(circuit, self._sources), paulis, stages.INNER_QUBITS)
        self._cones = [_CompiledCone(cone, self._sources) for cone in cones]
        self._width = max((cone.width for cone in self._cones), default=0)
        self._is_wide = any(cone.codes[0].n_outer for cone in self._cones)
        self._row_work = 1 + sum(_work(code) for cone in self._cones for code in cone.codes)

    def expectations(self, rows: ArrayLike, weights: ArrayLike = ()) -> FloatArray:
        """Each observable's expectation value at each row: shape (rows, observables)."""
        return self._expectations(*self._checked(rows, weights))

    def differentiate(self, rows: ArrayLike, weights: ArrayLike) -> tuple[FloatArray, Pullback]:
        """The expectation values, and the map from a loss's slopes by them to its gradient."""
        # Copies, since optimisers update their arrays in place, perhaps before the pullback.
        inputs, point = (array.copy() for array in self._checked(rows, weights))
        values = self._expectations(inputs, point)

        def pullback(cotangent: FloatArray) -> FloatArray:
            cotangent = _as_array("cotangent", cotangent, (len(inputs), self._n_observables))

            def gradient(part: slice) -> FloatArray:
                columns = self._sources.columns(inputs[part], point)
                slopes = np.zeros((len(columns), len(self._sources)))
                for cone in self._cones:
                    cone.add_slopes(point, columns, cotangent[part], slopes)
                return self._sources.gradient(slopes, inputs[part], point)

            return sum(self._over_rows(gradient, len(inputs), 4), np.zeros(len(point)))

        return values, pullback

    def _expectations(self, rows: FloatArray, weights: FloatArray) -> FloatArray:
        values = np.zeros((len(rows), self._n_observables))

        def evaluate(part: slice) -> None:
            columns = self._sources.columns(rows[part], weights)
            for cone in self._cones:
                cone.add_readings(weights, columns, values[part])

        self._over_rows(evaluate, len(rows), 1)
        return values

    def _checked(self, rows: ArrayLike, weights: ArrayLike) -> tuple[FloatArray, FloatArray]:
        return (
            _as_array("rows", rows, (*np.shape(rows)[:1], self._sources.n_inputs)),
            _as_array("weights", weights, (self._sources.n_weights,)),
        )

    def _over_rows(
        self, function: Callable[[slice], Result], n_rows: int, n_sweeps: int
    ) -> list[Result]:
        if self._is_wide:
            # The threads share each state instead, so that memory does not grow with their number.
            return [function(part) for part in _slices(n_rows, _WIDE_AMPLITUDES >> self._width)]
        n_blocks = _task_length(-(-n_rows // LANES), LANES * n_sweeps * self._row_work)
        length = min(LANES * n_blocks, _MAX_TASK_VALUES // (len(self._sources) + 1))
        return parallel_map(function, _slices(n_rows, length))


class _CompiledCone:
    def __init__(self, cone: Cone, sources: Sources) -> None:
        parts = stages.cut_into_stages(cone, sources)
        self.codes = [
            assemble(part, sources, is_first=part is parts[0], is_last=part is parts[-1])
            for part in parts
        ]
        self.width = len(cone.qubits)
        self._is_trained = any(sources.is_trained(gate.source) for gate in cone.gates)
        # A state and a costate, their angles, and room for spinors, a table or a matrix's column.
        self._memory = max(
            2 * (2**code.n_inner + len(code.angles) + self.width)
            + int(code.passes["size"].max(initial=0))
            for code in self.codes
        )

    def add_readings(self, weights: FloatArray, columns: FloatArray, values: FloatArray) -> None:
        states = self._wide_states(len(columns))
        for code in self.codes:
            self._sweep(sweeps.forward, code, weights, columns, states, (), values)

    def add_slopes(
        self, weights: FloatArray, columns: FloatArray, cotangent: FloatArray, slopes: FloatArray
    ) -> None:
        if not self._is_trained:
            return
        states, costates = self._wide_states(len(columns)), self._wide_states(len(columns))
        for code in self.codes[:-1]:
            unused = np.zeros_like(cotangent)
            self._sweep(sweeps.forward, code, weights, columns, states, (), unused)
        for code in reversed(self.codes):
            extra = (cotangent, costates)
            self._sweep(sweeps.backward, code, weights, columns, states, extra, slopes)

    def _wide_states(self, n_rows: int) -> Any:
        return np.empty(n_rows << self.width, np.complex128) if self.codes[1:] else _NO_STATES

    def _sweep(
        self,
        kernel: Any,
        code: Code,
        weights: FloatArray,
        columns: FloatArray,
        states: Any,
        extra: tuple[Any, ...],
        out: FloatArray,
    ) -> None:
        def run(start: int, stop: int, out: FloatArray) -> FloatArray:
            kernel(code, start, stop, weights, columns, states, allocate(self._memory), *extra, out)
            return out

        n_blocks = -(-(len(columns) << code.n_outer) // LANES)
        if not code.n_outer:
            run(0, n_blocks, out)
            return
        # Several blocks add to the same row, so each task sums into an array of its own.
        tasks = _slices(n_blocks, _task_length(n_blocks, LANES * _work(code) >> code.n_outer))
        out += sum(parallel_map(lambda t: run(t.start, t.stop, np.zeros_like(out)), tasks))


def _work(code: Code) -> int:
    """For one row."""
    matrices = code.passes["size"][code.passes["kind"] == 3].sum()
    per_instance = (len(code.passes) + 1 + int(matrices) // 2) * (2**code.n_inner + 8)
    return (per_instance + 8 * len(code.angles)) << code.n_outer


def _task_length(n_blocks: int, block_work: int) -> int:
    work = min(max(n_blocks * block_work // _TASKS_WANTED, _MIN_TASK_WORK), _MAX_TASK_WORK)
    return -(-work // block_work)


def _slices(total: int, length: int) -> list[slice]:
    length = max(length, 1)
    return [slice(start, min(start + length, total)) for start in range(0, total, length)]


def _as_array(name: str, value: ArrayLike, shape: tuple[int, ...]) -> FloatArray:
    """One layout for all callers, so that the kernels are compiled once."""
    array = np.asarray(value, np.float64, order="C")
    if array.shape != shape:
        raise ValueError(f"`{name}` must have shape {shape}, but has shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"`{name}` must be finite, but has NaN or infinity")
    return array if array.flags.writeable else array.copy()
