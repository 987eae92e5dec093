"""The entry points, which run one stage on a range of blocks: forwards, or back for gradients.

Both add to the rows of `out`. The stage's angles come from `weights`, and from each row of
`columns`. Stages of a wide cone hand whole states to one another in `wide`.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import cast

import numpy as np
from numba import typeof
from numba.core.dispatcher import Dispatcher

from qxor_common.jit import cached_kernel
from qxor_qiskit._typing import ComplexArray, FloatArray
from qxor_qiskit.execution.exact.kernels import blocks, passes
from qxor_qiskit.execution.exact.kernels.bytecode import (
    ANGLE,
    PASS,
    READ,
    READING,
    ROTATE,
    TERM,
    Code,
    Record,
)
from qxor_qiskit.execution.exact.kernels.passes import apply_pass, sign
from qxor_qiskit.execution.exact.kernels.simd import (
    LANES,
    OPTIONS,
    Pointer,
    as_values,
    combine,
    conj,
    kernel,
    pointer,
    real,
    scratch_length,
)


def values_needed(code: Code) -> int:
    """Scratch for a state and a costate, their turns, and spinors, a table or a matrix's column."""
    spare = max(2 * (code.n_inner + code.n_outer), int(code.passes["size"].max(initial=3)))
    return 2 * (2**code.n_inner + len(code.angles)) + spare


def compile_entry_points() -> None:
    """Compile both, or load them from the cache, by running them on no blocks."""
    tables = [np.empty(0, kind) for kind in (PASS, TERM, ANGLE, READING)]
    walks, table, none = np.empty((0, 0), np.int64), np.empty((0, 0)), np.empty(0, complex)
    code = Code._make([0, 0, True, True, 0, 0, *tables, walks, walks.ravel(), none, none])
    shared = code, 0, 0, np.empty(scratch_length(1)), table, np.empty(0), table, none
    forward(*shared)
    backward(*shared, none, table)


def _entry_point(function: Callable[..., None]) -> Dispatcher:
    # Numba checks its cache against this file alone, so an upgrade that changed only the files
    # compiled into it would run stale kernels. A new name makes a new cache entry.
    files = sorted(Path(__file__).parent.glob("*.py"))
    function.__qualname__ += f"_{zlib.crc32(b''.join(map(Path.read_bytes, files))):08x}"
    return cast(Dispatcher, cached_kernel(function, **OPTIONS))


class DirectCall:
    """An entry point whose `call` skips Numba's look at the types, which costs over a microsecond.

    Every call must have the types of the first, and arrays in C order.
    """

    def __init__(self, entry_point: Dispatcher) -> None:
        self._entry_point = entry_point
        self.call: Callable[..., None] = self._first_call

    def _first_call(self, *arguments: object) -> None:
        self.call = self._entry_point.compile(tuple(map(typeof, arguments)))
        self.call(*arguments)


@_entry_point
def forward(
    code: Code,
    start: int,
    stop: int,
    scratch: FloatArray,
    out: FloatArray,
    weights: FloatArray,
    columns: FloatArray,
    wide: ComplexArray,
) -> None:
    """Add each observable's value to its column of `out`."""
    size, memory = 1 << code.n_inner, as_values(scratch)
    state, turns, spare = memory[:size], memory[size:], memory[size + len(code.angles) :]
    for block in range(start, stop):
        instance = block * LANES
        blocks.set_turns(code, weights, columns, instance, block == start, turns)
        _evolve(code, instance, wide, pointer(turns), spare, state)
        for step in code.passes:
            if step.kind == READ:
                coherence, first, second = passes.sum_pairs(step, pointer(state), size)
                for reading in code.readings[step.first : step.stop]:
                    value = real(2.0 * reading.coherence * coherence)
                    value += reading.first * first + reading.second * second
                    blocks.add_to_rows(code, instance, value, reading.outer, reading.column, out)
        if not code.is_last:
            blocks.store(code, code.walks[1], instance, wide, state)


@_entry_point
def backward(
    code: Code,
    start: int,
    stop: int,
    scratch: FloatArray,
    out: FloatArray,
    weights: FloatArray,
    columns: FloatArray,
    wide: ComplexArray,
    wide_costates: ComplexArray,
    cotangent: FloatArray,
) -> None:
    """Add the loss's derivative by each trained source to its column of `out`.

    This is the adjoint method: undo each pass on the state and the costate. The last stage is
    first run forwards again, which spares keeping a state for every row.
    """
    size, n_angles, memory = 1 << code.n_inner, len(code.angles), as_values(scratch)
    state, turns, costate = memory[:size], memory[size:], memory[size + 2 * n_angles :]
    undo, spare = pointer(turns[n_angles:]), costate[size:]
    ket, bra = pointer(state), pointer(costate)
    for block in range(start, stop):
        instance = block * LANES
        blocks.set_turns(code, weights, columns, instance, block == start, turns)
        for index in range(n_angles):
            undo[index] = conj(pointer(turns)[index])
        if code.is_last:
            _evolve(code, instance, wide, pointer(turns), spare, state)
            for i in range(size):
                bra[i] = combine(0.0, 0.0)
        else:
            blocks.load(code, code.walks[1], instance, wide, state)
            blocks.load(code, code.walks[1], instance, wide_costates, costate)
        for index in range(len(code.passes) - 1, code.first_trained - 1, -1):
            step = code.passes[index]
            if step.kind == READ:
                _observe(step, code, instance, cotangent, spare, ket, bra)
                continue
            _add_slopes(step, code, instance, pointer(spare), ket, bra, out)
            for vector in (ket, bra):
                apply_pass(step, code, code.inverses, undo, pointer(spare), vector)
        if not code.is_first:
            blocks.store(code, code.walks[0], instance, wide, state)
            blocks.store(code, code.walks[0], instance, wide_costates, costate)


@kernel
def _evolve(
    code: Code,
    instance: int,
    wide: ComplexArray,
    turns: Pointer,
    spare: FloatArray,
    state: FloatArray,
) -> None:
    if code.is_first:
        blocks.prepare(code, instance, turns, spare, pointer(state))
    else:
        blocks.load(code, code.walks[0], instance, wide, state)
    for step in code.passes:
        apply_pass(step, code, code.numbers, turns, pointer(spare), pointer(state))


@kernel
def _observe(
    step: Record,
    code: Code,
    instance: int,
    cotangent: FloatArray,
    spare: FloatArray,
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
    step: Record,
    code: Code,
    instance: int,
    spare: Pointer,
    state: Pointer,
    costate: Pointer,
    out: FloatArray,
) -> None:
    size, terms = 1 << code.n_inner, code.terms[step.first : step.stop]
    is_trained = False
    for term in terms:
        is_trained |= code.angles[term.angle].trained != 0
    if not is_trained:
        return
    if step.kind == ROTATE:
        passes.rotation_slopes(step, code.terms, spare, state, costate, size)
    else:
        passes.bin_overlaps(code.walks[step.walk], spare, step.size, state, costate, size)
    for k, term in enumerate(terms):
        angle = code.angles[term.angle]
        if angle.trained:
            slope = (
                real(spare[k])
                if step.kind == ROTATE
                else passes.phase_slope(term.z, spare, step.size)
            )
            blocks.add_to_rows(code, instance, slope * angle.scale, angle.outer, angle.source, out)


direct_forward, direct_backward = DirectCall(forward), DirectCall(backward)
