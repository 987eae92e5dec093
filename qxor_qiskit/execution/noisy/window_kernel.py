"""The inner loops of `windows`, on eight rows at once and in single precision.

A window is shaped (4^size, lanes), with its first qubit's Pauli as the highest digit. A block's
matrix is shaped (16 x 16, lanes), and so can itself be transformed like a window of four qubits.
"""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import extending, njit, types

from qxor_common.jit import cached_kernel
from qxor_qiskit._typing import IndexArray
from qxor_qiskit.execution.noisy.timings import LANES

# In a step of a block, these stand for a turn about z of its first or second qubit.
FIXED, TURN_FIRST, TURN_SECOND = range(3)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def aligned(shape: tuple[int, ...]) -> np.ndarray:
    """An empty array that starts on a cache line, so that no vector lies across two."""
    memory = np.empty(np.prod(shape) + 16, np.float32)
    return memory[-memory.ctypes.data // 4 % 16 :][: np.prod(shape)].reshape(shape)


def _product(size: int) -> Callable[..., None]:
    """Multiplies so many entries of a window, a stride apart, by a matrix. Numba would not keep
    the entries in vector registers by itself."""

    def emit(context, builder, call, values):  # type: ignore[no-untyped-def]
        matrix, window = (
            builder.bitcast(
                context.make_array(kind)(context, builder, one).data, _VECTOR.as_pointer()
            )
            for kind, one in zip(call.args[:2], values, strict=False)
        )
        start, stride = values[2:]
        places = [builder.add(start, builder.mul(stride, stride.type(k))) for k in range(size)]
        entries = [builder.load(builder.gep(window, [one]), align=4) for one in places]
        for first in range(0, size, 8):
            totals = dict.fromkeys(range(first, min(size, first + 8)), _VECTOR(None))
            for column, entry in enumerate(entries):
                for row, total in totals.items():
                    at = builder.gep(matrix, [stride.type(row * size + column)])
                    term = builder.fmul(builder.load(at, align=4), entry, flags=["fast"])
                    totals[row] = builder.fadd(total, term, flags=["contract", "nsz"])
            for row, total in totals.items():
                builder.store(total, builder.gep(window, [places[row]]), align=4)

    @extending.intrinsic
    def product(context, matrix, window, start, stride):  # type: ignore[no-untyped-def]
        return types.none(matrix, window, types.int64, types.int64), emit

    return product


_on_one, _on_two = _product(4), _product(16)


@njit
def _transform_pair(matrix: np.ndarray, window: np.ndarray, stride: int) -> None:
    for start in range(0, len(window), 16 * stride):
        for offset in range(stride):
            _on_two(matrix, window, start + offset, stride)


@njit
def _transform_one(matrix: np.ndarray, window: np.ndarray, stride: int) -> None:
    for start in range(0, len(window), 4 * stride):
        for offset in range(stride):
            _on_one(matrix, window, start + offset, stride)


@njit
def _block_matrix(steps: IndexArray, fixed: np.ndarray, angles: np.ndarray) -> np.ndarray:
    block, step = np.zeros((2, 256, LANES), np.float32)
    block[::17] = 1
    for kind, index in steps:
        if kind == FIXED:
            for entry in range(256):
                step[entry] = fixed[index, entry]
            _transform_pair(step, block, 16)
        else:
            step[:16] = 0
            for lane in range(LANES):
                cos, sin = np.cos(angles[index, lane]), np.sin(angles[index, lane])
                step[0, lane], step[5, lane], step[6, lane] = 1, cos, -sin
                step[9, lane], step[10, lane], step[15, lane] = sin, cos, 1
            _transform_one(step, block, 64 if kind == TURN_FIRST else 16)
    return block


@njit
def _mean_field(block: np.ndarray, outside: np.ndarray, inner: int, outer: int) -> np.ndarray:
    """What a block does to one qubit, if the other is in the state `outside` and is discarded.

    `inner` and `outer` are the strides of those two qubits in the block's rows and columns.
    """
    matrix = np.zeros((16, LANES), np.float32)
    for row in range(4):
        for column in range(4):
            for pauli in range(4):
                entry = 16 * row * inner + column * inner + pauli * outer
                for lane in range(LANES):
                    matrix[4 * row + column, lane] += block[entry, lane] * outside[pauli, lane]
    return matrix


@njit(fastmath=True)
def _agree(window: np.ndarray, neighbour: np.ndarray, is_ahead: bool) -> None:
    """Make a window agree with its neighbour on the qubits that they share.

    The change is taken to be independent of the window's other qubit, which is its last if it
    `is_ahead` of the neighbour, and else its first.
    """
    count = len(window) // 4
    own, far, other = (4, 1, 1) if is_ahead else (1, count, 4)
    means, change = window[: 4 * far : far].copy(), np.empty(LANES, np.float32)
    for shared in range(count):
        for lane in range(LANES):
            change[lane] = neighbour[shared * other, lane] - window[shared * own, lane]
        for pauli in range(4):
            entry = window[shared * own + pauli * far]
            for lane in range(len(entry)):
                entry[lane] += means[pauli, lane] * change[lane]


@cached_kernel
def evolve(
    windows: np.ndarray,
    size: int,
    is_ring: bool,
    blocks: IndexArray,
    steps: IndexArray,
    fixed: np.ndarray,
    angles: np.ndarray,
) -> None:
    """Take the windows through the `blocks`: each a first site, and a range of `steps`."""
    count, pair = len(windows), np.empty((16, LANES), np.float32)
    for site, start, stop in blocks:
        block = _block_matrix(steps[start:stop], fixed, angles)
        for place in range(size - 1):
            if is_ring or 0 <= site - place < count:
                window, stride = windows[(site - place) % count], 4 ** (size - 2 - place)
                pair[:] = window[: 16 * stride : stride]
                _transform_pair(block, window, stride)
        # Two more windows hold only one of the block's qubits.
        if is_ring or site + 1 < count:
            ahead = windows[(site + 1) % count]
            _transform_one(_mean_field(block, pair[::4].copy(), 1, 4), ahead, 4 ** (size - 1))
            _agree(ahead, windows[site], True)
        if is_ring or site + 1 >= size:
            behind = windows[(site + 1 - size) % count]
            _transform_one(_mean_field(block, pair[:4].copy(), 4, 1), behind, 1)
            _agree(behind, windows[(site + 2 - size) % count], False)
