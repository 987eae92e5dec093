"""The kernels that fill a block and empty it.

An *instance* is one row with one value of the outer qubits, numbered row * 2**n_outer + value.
A block holds eight consecutive instances, one in each lane, and is known by the first.
"""

import math

from qxor_qiskit._typing import ComplexArray, FloatArray
from qxor_qiskit.execution.exact.kernels.bytecode import CONSTANT, Code, Walk
from qxor_qiskit.execution.exact.kernels.passes import sign, turn
from qxor_qiskit.execution.exact.kernels.simd import (
    LANES,
    Lanes,
    Pointer,
    combine,
    conj,
    entries,
    imag,
    kernel,
    lane,
    pointer,
    real,
    trailing_zeros,
)

# pi in three parts, the first two so short that their multiples are exact up to _LARGE.
_PI_PARTS = (3.141592651605606, 1.9841871583270443e-09, 1.034036596358821e-18)
_LARGE = 1e6
_ROUNDER = 1.5 * 2.0**52  # Adding and subtracting this rounds to an integer.
_COS_SERIES = tuple((-1) ** k / math.factorial(2 * k) for k in range(11, -1, -1))
_SIN_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(11, -1, -1))
_NEVER_ZERO = 1e-30  # Passes divide by the cosine.


@kernel
def _unit_circle(angle: Lanes) -> Lanes:
    """exp(i angle) up to a sign, which is a global phase, and is the same for -angle."""
    half_turns = (angle * (1 / math.pi) + _ROUNDER) - _ROUNDER
    for part in _PI_PARTS:
        angle -= half_turns * part
    cos = sin = real(0.0)
    for k in range(len(_COS_SERIES)):
        cos = cos * (angle * angle) + _COS_SERIES[k]
        sin = sin * (angle * angle) + _SIN_SERIES[k]
    return combine(cos + _NEVER_ZERO, sin * angle)


@kernel
def set_turns(
    code: Code,
    weights: FloatArray,
    columns: FloatArray,
    instance: int,
    is_new: bool,
    turns: FloatArray,
) -> None:
    """Compute exp(i angle / 2) in each lane. Shared angles are kept from the previous block."""
    last_row = len(columns) - 1
    for index, angle in enumerate(code.angles):
        column = angle.source - len(weights)
        if is_new or column >= 0 or angle.outer:
            for k in range(LANES):
                if column >= 0:
                    value = columns[min((instance + k) >> code.n_outer, last_row), column]
                else:
                    value = 1.0 if angle.source == CONSTANT else weights[angle.source]
                half = 0.5 * angle.scale * value
                if abs(half) > _LARGE:
                    half = math.atan2(math.sin(half), math.cos(half))
                turns[index, 0, k] = half * sign((instance + k) & angle.outer)
    circle = pointer(turns)
    for index, angle in enumerate(code.angles):
        if is_new or angle.source >= len(weights) or angle.outer:
            circle[index] = _unit_circle(real(circle[index]))


@kernel
def prepare(code: Code, instance: int, turns: Pointer, spare: FloatArray, state: Pointer) -> None:
    """Turn each qubit alone from |0>, then take the tensor product."""
    spinors = pointer(spare)
    for qubit in range(code.n_inner + code.n_outer):
        spinors[2 * qubit], spinors[2 * qubit + 1] = combine(1.0, 0.0), combine(0.0, 0.0)
    for index in range(code.n_preparing):
        term = code.terms[index]
        i, half = 2 * term.z, turns[term.angle]
        a, b = spinors[i], spinors[i + 1]
        if term.x:
            spinors[i], spinors[i + 1] = turn(a, b, real(half), imag(half))
        else:
            spinors[i], spinors[i + 1] = a * conj(half), b * half
    state[0] = combine(1.0, 0.0)
    for bit in range(code.n_outer):
        i = 2 * (code.n_inner + bit)
        for k in range(LANES):
            chosen = i + ((instance + k) >> bit & 1)
            spare[i, 0, k], spare[i, 1, k] = spare[chosen, 0, k], spare[chosen, 1, k]
        state[0] *= spinors[i]
    for bit in range(code.n_inner):
        a, b = spinors[2 * bit], spinors[2 * bit + 1]
        for i in range(1 << bit):
            state[i + (1 << bit)] = state[i] * b
            state[i] *= a


@kernel
def _addresses(code: Code, instance: int) -> tuple[int, tuple[int, ...]]:
    """Where a block's first amplitude lies among the wide states, and each lane's offset."""
    address = instance >> code.n_outer << (code.n_inner + code.n_outer)
    for bit in range(code.n_outer):
        address |= code.outer_qubits[bit] * (instance >> bit & 1)
    p, q, r = code.outer_qubits[0], code.outer_qubits[1], code.outer_qubits[2]
    return address, (0, p, q, p | q, r, p | r, q | r, p | q | r)


@kernel
def load(code: Code, walk: Walk, instance: int, wide: ComplexArray, block: FloatArray) -> None:
    address, offsets = _addresses(code, instance)
    for i in range(1 << code.n_inner):
        for k in range(LANES):
            amplitude = entries(wide, address)[offsets[k]]
            block[i, 0, k], block[i, 1, k] = amplitude.real, amplitude.imag
        address ^= walk[trailing_zeros(i + 1)]


@kernel
def store(code: Code, walk: Walk, instance: int, wide: ComplexArray, block: FloatArray) -> None:
    address, offsets = _addresses(code, instance)
    for i in range(1 << code.n_inner):
        for k in range(LANES):
            entries(wide, address)[offsets[k]] = complex(block[i, 0, k], block[i, 1, k])
        address ^= walk[trailing_zeros(i + 1)]


@kernel
def add_to_rows(
    code: Code, instance: int, values: Lanes, outer: int, column: int, table: FloatArray
) -> None:
    """Add each lane to its row of `table`, negated for odd parity of the qubits in `outer`."""
    row, width = instance >> code.n_outer, table.shape[1]
    cells = entries(table, row * width + column)
    for k in range(LANES):
        if code.n_outer:
            cells[0] += lane(values, k) * sign((instance + k) & outer)
        elif row + k < len(table):
            cells[k * width] += lane(values, k)
