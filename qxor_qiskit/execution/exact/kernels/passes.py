"""The kernels that make one trip through a block: eight states of `size` amplitudes, side by side.

They apply gates, or sum expectation values and derivatives. `turns[k]` holds exp(i angle / 2) for
angle k. The *costate* is the loss's observable times the final state, carried back to the same
point as the state. See `bytecode` for the other arguments.
"""

from qxor_qiskit._typing import ComplexArray
from qxor_qiskit.execution.exact.kernels.bytecode import (
    FIXED_PHASES,
    MULTIPLY,
    ROTATE,
    VARYING_PHASES,
    Code,
    Record,
    Records,
    Walk,
)
from qxor_qiskit.execution.exact.kernels.simd import (
    Lanes,
    Pointer,
    combine,
    conj,
    entries,
    imag,
    kernel,
    parity,
    real,
    trailing_zeros,
)


@kernel
def apply_pass(
    step: Record, code: Code, numbers: ComplexArray, turns: Pointer, spare: Pointer, state: Pointer
) -> None:
    size = 1 << code.n_inner
    if step.kind == ROTATE:
        if step.stop - step.first == 3:
            _rotate_three(step, code.terms, turns, state, size)
        elif step.stop - step.first == 2:
            _rotate_two(step, code.terms, turns, state, size)
        else:
            _rotate_one(step, code.terms, turns, state, size)
    elif step.kind == FIXED_PHASES:
        _apply_table(entries(numbers, step.offset), code.walks[step.walk], state, size)
    elif step.kind == VARYING_PHASES:
        _fill_table(step, code.terms, turns, spare)
        _apply_table(spare, code.walks[step.walk], state, size)
    elif step.kind == MULTIPLY:
        _multiply(step, numbers, code.walks[step.walk], spare, state, size)


@kernel
def next_group(index: int, pivots: int) -> int:
    """The next index with the bits of `pivots` clear."""
    return ((index | pivots) + 1) & ~pivots


@kernel
def first_of_pair(index: int, x: int, z: int) -> int:
    return index ^ (x & -parity(index & z))


@kernel
def first_of_eight(index: int, px: int, pz: int, qx: int, qz: int, rx: int, rz: int) -> int:
    return first_of_pair(first_of_pair(first_of_pair(index, px, pz), qx, qz), rx, rz)


@kernel
def sign(mask: int) -> float:
    return (1.0, -1.0)[parity(mask)]


@kernel
def turn(a: Lanes, b: Lanes, cos: Lanes, sin: Lanes) -> tuple[Lanes, Lanes]:
    return cos * a - sin * b, cos * b + sin * a


@kernel
def _shear(a: Lanes, b: Lanes, tan: Lanes) -> tuple[Lanes, Lanes]:
    """A rotation divided by its cosine, at half the cost. The pass's last one makes up for it."""
    return a - tan * b, b + tan * a


@kernel
def _rotate_one(step: Record, terms: Records, turns: Pointer, state: Pointer, size: int) -> None:
    p = terms[step.first]
    x, z, pivots = p.x, p.z, step.pivots
    cos, sin = real(turns[p.angle]), imag(turns[p.angle])
    group = 0
    for _ in range(size >> 1):
        i = first_of_pair(group, x, z)
        state[i], state[i ^ x] = turn(state[i], state[i ^ x], cos, sin)
        group = next_group(group, pivots)


@kernel
def _rotate_two(step: Record, terms: Records, turns: Pointer, state: Pointer, size: int) -> None:
    p, q = terms[step.first], terms[step.first + 1]
    px, pz, qx, qz, pivots = p.x, p.z, q.x, q.z, step.pivots
    tan = imag(turns[p.angle]) / real(turns[p.angle])
    last = turns[q.angle] * real(turns[p.angle])
    cos, sin = real(last), imag(last)
    group = 0
    for _ in range(size >> 2):
        i = first_of_pair(first_of_pair(group, px, pz), qx, qz)
        j = i ^ qx
        a, b = _shear(state[i], state[i ^ px], tan)
        c, d = _shear(state[j], state[j ^ px], tan)
        state[i], state[j] = turn(a, c, cos, sin)
        state[i ^ px], state[j ^ px] = turn(b, d, cos, sin)
        group = next_group(group, pivots)


@kernel
def _rotate_three(step: Record, terms: Records, turns: Pointer, state: Pointer, size: int) -> None:
    p, q, r = terms[step.first], terms[step.first + 1], terms[step.first + 2]
    px, pz, qx, qz, rx, rz, pivots = p.x, p.z, q.x, q.z, r.x, r.z, step.pivots
    tan_p = imag(turns[p.angle]) / real(turns[p.angle])
    tan_q = imag(turns[q.angle]) / real(turns[q.angle])
    last = turns[r.angle] * (real(turns[p.angle]) * real(turns[q.angle]))
    cos, sin = real(last), imag(last)
    group = 0
    for _ in range(size >> 3):
        i = first_of_eight(group, px, pz, qx, qz, rx, rz)
        j, k, m = i ^ qx, i ^ rx, i ^ qx ^ rx
        a, b = _shear(state[i], state[i ^ px], tan_p)
        c, d = _shear(state[j], state[j ^ px], tan_p)
        e, f = _shear(state[k], state[k ^ px], tan_p)
        g, h = _shear(state[m], state[m ^ px], tan_p)
        a, c = _shear(a, c, tan_q)
        b, d = _shear(b, d, tan_q)
        e, g = _shear(e, g, tan_q)
        f, h = _shear(f, h, tan_q)
        state[i], state[k] = turn(a, e, cos, sin)
        state[i ^ px], state[k ^ px] = turn(b, f, cos, sin)
        state[j], state[m] = turn(c, g, cos, sin)
        state[j ^ px], state[m ^ px] = turn(d, h, cos, sin)
        group = next_group(group, pivots)


@kernel
def _fill_table(step: Record, terms: Records, turns: Pointer, table: Pointer) -> None:
    table[0] = combine(1.0, 0.0)
    length = 1
    for index in range(step.first, step.stop):
        z, odd = terms[index].z, turns[terms[index].angle]
        if z == length:
            for i in range(length):
                table[i + length] = table[i] * odd
                table[i] *= conj(odd)
            length *= 2
        else:
            for i in range(length):
                table[i] *= combine(real(odd), imag(odd) * -sign(i & z))


@kernel
def _apply_table(table: Pointer, walk: Walk, state: Pointer, size: int) -> None:
    entry = 0
    for i in range(size):
        state[i] *= table[entry]
        entry ^= walk[trailing_zeros(i + 1)]


@kernel
def _multiply(
    step: Record,
    numbers: ComplexArray,
    walk: Walk,
    column: Pointer,
    state: Pointer,
    size: int,
) -> None:
    """The walk visits the amplitudes that the matrix mixes one after another."""
    side = step.size
    source = target = 0
    for start in range(0, size, side):
        for k in range(side):
            column[k] = state[source]
            source ^= walk[trailing_zeros(start + k + 1)]
        # Four sums at a time share their loads and keep the arithmetic units busy.
        for row in range(0, side, 4):
            a = b = c = d = combine(0.0, 0.0)
            rows = entries(numbers, step.offset + row * side)
            for k in range(side):
                a += rows[k] * column[k]
                b += rows[side + k] * column[k]
                c += rows[2 * side + k] * column[k]
                d += rows[3 * side + k] * column[k]
            for k, total in enumerate((a, b, c, d)):
                state[target] = total
                target ^= walk[trailing_zeros(start + row + k + 1)]


@kernel
def sum_pairs(step: Record, state: Pointer, size: int) -> tuple[Lanes, Lanes, Lanes]:
    """The signed sums of conj(b) a, |a|^2 and |b|^2 over the pairs (a, b) of a READ pass."""
    x, z, signs = step.x, step.z, step.parity
    coherence = combine(0.0, 0.0)
    first = second = real(0.0)
    group = 0
    for _ in range(size >> 1):
        i = first_of_pair(group, x, z)
        a, b, weight = state[i], state[i ^ x], sign(i & signs)
        coherence += weight * (conj(b) * a)
        first += weight * real(conj(a) * a)
        second += weight * real(conj(b) * b)
        group = next_group(group, x & -x)
    return coherence, first, second


@kernel
def add_observed(
    step: Record, coherence: Lanes, diagonal: Lanes, state: Pointer, costate: Pointer, size: int
) -> None:
    """Add O |state> to `costate`, where O weights the sums of `sum_pairs` as a reading does.

    The real and imaginary parts of `diagonal` are the weights of |a|^2 and |b|^2.
    """
    x, z, signs = step.x, step.z, step.parity
    group = 0
    for _ in range(size >> 1):
        i = first_of_pair(group, x, z)
        a, b = sign(i & signs) * state[i], sign(i & signs) * state[i ^ x]
        costate[i] += real(diagonal) * a + conj(coherence) * b
        costate[i ^ x] += imag(diagonal) * b + coherence * a
        group = next_group(group, x & -x)


@kernel
def _cross(state: Pointer, costate: Pointer, i: int, x: int) -> Lanes:
    """One pair's share of Im <costate| Y |state>, the derivative by a rotation's angle."""
    return real(conj(costate[i ^ x]) * state[i]) - real(conj(costate[i]) * state[i ^ x])


@kernel
def rotation_slopes(
    step: Record, terms: Records, slopes: Pointer, state: Pointer, costate: Pointer, size: int
) -> None:
    """Set the real part of `slopes[k]` for rotation k of a pass."""
    if step.stop - step.first < 3:
        for k, term in enumerate(terms[step.first : step.stop]):
            total, group = real(0.0), 0
            for _ in range(size >> 1):
                total += _cross(state, costate, first_of_pair(group, term.x, term.z), term.x)
                group = next_group(group, term.x & -term.x)
            slopes[k] = combine(total, 0.0)
        return
    p, q, r = terms[step.first], terms[step.first + 1], terms[step.first + 2]
    by_p = by_q = by_r = real(0.0)
    group = 0
    for _ in range(size >> 3):
        i = first_of_eight(group, p.x, p.z, q.x, q.z, r.x, r.z)
        by_p += _cross_face(state, costate, i, p.x, q.x, r.x)
        by_q += _cross_face(state, costate, i, q.x, p.x, r.x)
        by_r += _cross_face(state, costate, i, r.x, p.x, q.x)
        group = next_group(group, step.pivots)
    slopes[0], slopes[1], slopes[2] = combine(by_p, 0.0), combine(by_q, 0.0), combine(by_r, 0.0)


@kernel
def _cross_face(state: Pointer, costate: Pointer, i: int, x: int, u: int, v: int) -> Lanes:
    near = _cross(state, costate, i, x) + _cross(state, costate, i ^ u, x)
    return near + (_cross(state, costate, i ^ v, x) + _cross(state, costate, i ^ u ^ v, x))


@kernel
def bin_overlaps(
    walk: Walk, bins: Pointer, n_bins: int, state: Pointer, costate: Pointer, size: int
) -> None:
    """Split <costate|state> by entry of a phase table, to serve all its `phase_slope`s."""
    for entry in range(n_bins):
        bins[entry] = combine(0.0, 0.0)
    entry = 0
    for i in range(size):
        bins[entry] += conj(costate[i]) * state[i]
        entry ^= walk[trailing_zeros(i + 1)]


@kernel
def phase_slope(z: int, bins: Pointer, n_bins: int) -> Lanes:
    """Im <costate| Z...Z |state>, the derivative by a phase's angle."""
    total = real(0.0)
    for entry in range(n_bins):
        total += sign(entry & z) * imag(bins[entry])
    return total
