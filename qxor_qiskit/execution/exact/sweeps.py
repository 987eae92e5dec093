"""The kernels that run a whole stage over a range of blocks: forwards, and back for gradients.

An *instance* is one row with one value of the outer qubits, numbered row * 2**n_outer + value.
A block holds eight consecutive instances, one in each lane.
"""

import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit

from qxor_qiskit.execution.exact import passes
from qxor_qiskit.execution.exact.code import READ, ROTATE, VARYING_PHASES, Code
from qxor_qiskit.execution.exact.lanes import (
    LANES,
    OPTIONS,
    Lanes,
    Pointer,
    combine,
    conj,
    imag,
    kernel,
    lane,
    pointer,
    real,
    trailing_zeros,
)
from qxor_qiskit.execution.exact.passes import sign
from qxor_qiskit.execution.exact.sources import CONSTANT

# pi in three parts, the first two so short that their multiples are exact up to _LARGE.
_PI_PARTS = (3.141592651605606, 1.9841871583270443e-09, 1.034036596358821e-18)
_LARGE = 1e6
_ROUNDER = 1.5 * 2.0**52  # Adding and subtracting this rounds to an integer.
_COS_SERIES = tuple((-1) ** k / math.factorial(2 * k) for k in range(11, -1, -1))
_SIN_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(11, -1, -1))
_NEVER_ZERO = 1e-30  # Passes divide by the cosine.


def _entry_point(function: Callable[..., None]) -> Any:
    # Numba checks its cache against this file alone, so an upgrade that changed only the files
    # compiled into it would run stale kernels. A new name makes a new cache entry.
    compiled_in = (Path(__file__).with_name(f"{name}.py") for name in ("lanes", "passes", "code"))
    checksum = zlib.crc32(b"".join(path.read_bytes() for path in compiled_in))
    function.__qualname__ += f"_{checksum:08x}"
    try:
        return njit(nogil=True, cache=True, **OPTIONS)(function)
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
        return njit(nogil=True, **OPTIONS)(function)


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
def _set_turns(
    code: Code, weights: Any, columns: Any, instance: int, is_new: bool, turns: Any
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
def _prepare(code: Code, instance: int, turns: Pointer, spare: Any, state: Pointer) -> None:
    """Turn each qubit alone from |0>, then take the tensor product."""
    spinors = pointer(spare)
    for qubit in range(code.n_inner + code.n_outer):
        spinors[2 * qubit], spinors[2 * qubit + 1] = combine(1.0, 0.0), combine(0.0, 0.0)
    for index in range(code.n_preparing):
        term = code.terms[index]
        i, half = 2 * term.z, turns[term.angle]
        a, b = spinors[i], spinors[i + 1]
        if term.x:
            spinors[i], spinors[i + 1] = passes.turn(a, b, real(half), imag(half))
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
def _exchange(code: Code, walk: Any, instance: int, wide: Any, block: Any, is_store: bool) -> None:
    """Copy a block from, or to, its amplitudes in the `wide` states of all rows."""
    row = instance >> code.n_outer
    address = row << (code.n_inner + code.n_outer)
    for bit in range(code.n_outer):
        address |= code.outer_qubits[bit] * (instance >> bit & 1)
    p, q, r = code.outer_qubits[0], code.outer_qubits[1], code.outer_qubits[2]
    offsets = (0, p, q, p | q, r, p | r, q | r, p | q | r)
    for i in range(1 << code.n_inner):
        if is_store:
            for k in range(LANES):
                wide[address | offsets[k]] = complex(block[i, 0, k], block[i, 1, k])
        else:
            for k in range(LANES):
                amplitude = wide[address | offsets[k]]
                block[i, 0, k], block[i, 1, k] = amplitude.real, amplitude.imag
        address ^= walk[trailing_zeros(i + 1)]


@kernel
def _evolve(code: Code, instance: int, wide: Any, turns: Pointer, spare: Any, state: Any) -> None:
    if code.is_first:
        _prepare(code, instance, turns, spare, pointer(state))
    else:
        _exchange(code, code.walks[0], instance, wide, state, code.is_first)
    for step in code.passes:
        passes.apply_pass(step, code, code.numbers, turns, pointer(spare), pointer(state))


@kernel
def _add_to_rows(
    code: Code, instance: int, values: Lanes, outer: int, column: int, table: Any
) -> None:
    for k in range(min(LANES, (len(table) << code.n_outer) - instance)):
        value = lane(values, k) * sign((instance + k) & outer)
        table[(instance + k) >> code.n_outer, column] += value


@_entry_point
def forward(
    code: Code, start: int, stop: int, weights: Any, columns: Any, wide: Any, memory: Any, out: Any
) -> None:
    """Add the stage's readings for blocks `start:stop` to `out`, and leave the states in `wide`."""
    size = 1 << code.n_inner
    state, turns, spare = memory[:size], memory[size:], memory[size + len(code.angles) :]
    for block in range(start, stop):
        instance = block * LANES
        _set_turns(code, weights, columns, instance, block == start, turns)
        _evolve(code, instance, wide, pointer(turns), spare, state)
        for step in code.passes:
            if step.kind == READ:
                coherence, first, second = passes.sum_pairs(step, pointer(state), size)
                for reading in code.readings[step.first : step.stop]:
                    value = real(2.0 * reading.coherence * coherence)
                    value += reading.first * first + reading.second * second
                    _add_to_rows(code, instance, value, reading.outer, reading.column, out)
        if not code.is_last:
            _exchange(code, code.walks[1], instance, wide, state, not code.is_last)


@kernel
def _observe(
    step: Any,
    code: Code,
    instance: int,
    cotangent: Any,
    spare: Any,
    state: Pointer,
    costate: Pointer,
) -> None:
    """Add a READ pass's observables, weighted by `cotangent`, times the state to the costate."""
    coherence = diagonal = combine(0.0, 0.0)
    for reading in code.readings[step.first : step.stop]:
        for k in range(LANES):
            row = min((instance + k) >> code.n_outer, len(cotangent) - 1)
            spare[0, 0, k] = cotangent[row, reading.column] * sign((instance + k) & reading.outer)
        weight = real(pointer(spare)[0])
        coherence += weight * reading.coherence
        diagonal += weight * complex(reading.first, reading.second)
    passes.add_observed(step, coherence, diagonal, state, costate, 1 << code.n_inner)


@kernel
def _add_slopes(
    step: Any,
    code: Code,
    instance: int,
    bins: Pointer,
    state: Pointer,
    costate: Pointer,
    slopes: Any,
) -> None:
    size = 1 << code.n_inner
    if step.kind == VARYING_PHASES:
        passes.bin_overlaps(code.walks[step.walk], bins, step.size, state, costate, size)
    for term in code.terms[step.first : step.stop]:
        angle = code.angles[term.angle]
        if angle.trained:
            if step.kind == ROTATE:
                slope = passes.rotation_slope(term.x, term.z, state, costate, size)
            else:
                slope = passes.phase_slope(term.z, bins, step.size)
            _add_to_rows(code, instance, slope * angle.scale, angle.outer, angle.source, slopes)


@_entry_point
def backward(
    code: Code,
    start: int,
    stop: int,
    weights: Any,
    columns: Any,
    wide: Any,
    memory: Any,
    cotangent: Any,
    wide_costates: Any,
    slopes: Any,
) -> None:
    """The adjoint method: undo the stage on each state and costate, adding to `slopes` on the way.

    The last stage is first run forwards again, which spares keeping a state for every row.
    """
    size, n_angles = 1 << code.n_inner, len(code.angles)
    state, costate, turns = memory[:size], memory[size:], memory[2 * size :]
    undo, spare = pointer(turns[n_angles:]), turns[2 * n_angles :]
    ket, bra = pointer(state), pointer(costate)
    for block in range(start, stop):
        instance = block * LANES
        _set_turns(code, weights, columns, instance, block == start, turns)
        for index in range(n_angles):
            undo[index] = conj(pointer(turns)[index])
        if code.is_last:
            _evolve(code, instance, wide, pointer(turns), spare, state)
            for i in range(size):
                bra[i] = combine(0.0, 0.0)
        else:
            _exchange(code, code.walks[1], instance, wide, state, code.is_last)
            _exchange(code, code.walks[1], instance, wide_costates, costate, code.is_last)
        for index in range(len(code.passes) - 1, code.first_trained - 1, -1):
            step = code.passes[index]
            if step.kind == READ:
                _observe(step, code, instance, cotangent, spare, ket, bra)
                continue
            _add_slopes(step, code, instance, pointer(spare), ket, bra, slopes)
            passes.apply_pass(step, code, code.inverses, undo, pointer(spare), ket)
            passes.apply_pass(step, code, code.inverses, undo, pointer(spare), bra)
        if not code.is_first:
            _exchange(code, code.walks[0], instance, wide, state, not code.is_first)
            _exchange(code, code.walks[0], instance, wide_costates, costate, not code.is_first)
