"""Running one light cone's compiled stages on a batch of rows."""

from collections.abc import Callable, Set

import numpy as np

from qxor_qiskit._typing import ComplexArray, FloatArray
from qxor_qiskit.execution.exact.assembly import assemble
from qxor_qiskit.execution.exact.cones import Cone
from qxor_qiskit.execution.exact.kernels.bytecode import MULTIPLY, Code
from qxor_qiskit.execution.exact.kernels.simd import LANES, scratch_length
from qxor_qiskit.execution.exact.kernels.sweeps import (
    backward,
    direct_backward,
    direct_forward,
    forward,
    values_needed,
)
from qxor_qiskit.execution.exact.scheduling import cut_into_stages
from qxor_qiskit.execution.exact.threads import count_tasks, parallel_map, split

_WIDE_AMPLITUDES = 2**20  # Amplitudes of wide states held at once, unless one state has more.
_NO_STATES = np.empty(0, np.complex128)


class ConeSimulator:
    """A narrow cone runs in the calling thread. A wide one shares each stage among all threads.

    Arrays must be of floats, in C order.
    """

    def __init__(self, cone: Cone, trained: Set[int], *, from_states: bool = False) -> None:
        stages = cut_into_stages(cone, trained, from_states)
        first = None if from_states else stages[0]
        self._codes: list[Code] = []
        for stage in stages:
            code = assemble(stage, trained, is_first=stage is first, is_last=stage is stages[-1])
            self._codes.append(code)
        self.width = len(cone.qubits)
        self.is_wide = bool(stages[0].outer)
        self.is_trained = bool(trained) and any(gate.source in trained for gate in cone.gates)
        self.row_work = sum(map(_row_work, self._codes))
        self._scratch = scratch_length(max(map(values_needed, self._codes)))

    def add_readings(self, weights: FloatArray, columns: FloatArray, values: FloatArray) -> None:
        if not self.is_wide:
            n_blocks, scratch = -(-len(columns) // LANES), np.empty(self._scratch)
            code = self._codes[0]
            direct_forward.call(code, 0, n_blocks, scratch, values, weights, columns, _NO_STATES)
            return
        for part in self._parts(len(columns)):
            states = self._new_states(part)
            for code in self._codes:
                self._sweep(forward, code, values[part], weights, columns[part], states)
            del states  # Or two parts' states would be held at once.

    def add_slopes(
        self, weights: FloatArray, columns: FloatArray, cotangent: FloatArray, slopes: FloatArray
    ) -> None:
        if not self.is_wide:
            n_blocks, scratch = -(-len(columns) // LANES), np.empty(self._scratch)
            states = weights, columns, _NO_STATES, _NO_STATES
            direct_backward.call(self._codes[0], 0, n_blocks, scratch, slopes, *states, cotangent)
            return
        for part in self._parts(len(columns)):
            states = weights, columns[part], self._new_states(part), self._new_states(part)
            for code in self._codes[:-1]:
                self._sweep(forward, code, np.zeros_like(cotangent[part]), *states[:3])
            for code in reversed(self._codes):
                self._sweep(backward, code, slopes[part], *states, cotangent[part])
            del states

    def states(
        self, weights: FloatArray, columns: FloatArray, initial: ComplexArray | None = None
    ) -> ComplexArray:
        """The final states as rows, for a cone without observables. See `from_states`."""
        n_rows, size = len(columns), 1 << self.width
        states = np.zeros((n_rows if self.is_wide else -(-n_rows // LANES) * LANES, size), complex)
        if initial is not None:
            states[:n_rows] = initial
        for code in self._codes:
            # Without outer qubits, the lanes of a block are whole states, one after another.
            lanes = code.outer_qubits if self.is_wide else size * np.array([1, 2, 4], np.int64)
            storing = code._replace(is_last=False, outer_qubits=lanes)
            self._sweep(forward, storing, np.empty((n_rows, 0)), weights, columns, states.ravel())
        return states[:n_rows]

    def _parts(self, n_rows: int) -> list[slice]:
        return split(n_rows, -(-(n_rows << self.width) // _WIDE_AMPLITUDES))

    def _new_states(self, rows: slice) -> ComplexArray:
        """Where whole states wait between one stage and the next."""
        return np.empty((rows.stop - rows.start) << self.width, np.complex128)

    def _sweep(
        self,
        kernel: Callable[..., None],
        code: Code,
        out: FloatArray,
        *arguments: FloatArray | ComplexArray,
    ) -> None:
        n_blocks = -(-(len(out) << code.n_outer) // LANES)
        if not self.is_wide:
            kernel(code, 0, n_blocks, np.empty(self._scratch), out, *arguments)
            return

        def run(blocks: slice) -> FloatArray:
            # Several blocks add to the same row, so each task sums into an array of its own.
            part = np.zeros_like(out)
            kernel(code, blocks.start, blocks.stop, np.empty(self._scratch), part, *arguments)
            return part

        out += sum(parallel_map(run, split(n_blocks, count_tasks(len(out) * _row_work(code)))))


def _row_work(code: Code) -> int:
    """Amplitudes times passes, with a matrix and an angle counted at their cost in those."""
    sides = int(code.passes["size"][code.passes["kind"] == MULTIPLY].sum())
    n_passes = len(code.passes) + 1 + sides // 2
    return (n_passes * (2**code.n_inner + 8) + 8 * len(code.angles)) << code.n_outer
