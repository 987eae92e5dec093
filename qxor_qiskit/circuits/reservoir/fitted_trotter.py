"""Trotter-shaped circuits whose angles are fitted to exp(-iHt), at a given depth or tolerance.

The fit sees only the Hamiltonian: it minimises |V - exp(-iHt)| on fixed random states, starting
from a product formula. No data enters it.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache, reduce
from itertools import cycle, islice

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.quantum_info import Pauli, PauliList, SparsePauliOp
from scipy import sparse
from scipy.sparse.linalg import expm_multiply
from threadpoolctl import threadpool_limits

from qxor_common.checks import check_finite, check_positive, check_positive_int, invalid
from qxor_qiskit._typing import ComplexArray
from qxor_qiskit.circuits.reservoir.layer_fit import Layers, fit_layers, rotations
from qxor_qiskit.circuits.reservoir.trotter import (
    MAX_STEPS,
    Term,
    disjoint_rounds,
    exact_circuit,
    split_terms,
)

MAX_FITTED_QUBITS = 12
# The time of a fit grows as the cube of its depth, so deeper circuits are joined from blocks.
BLOCK_STEPS = 8
_WINDOW_QUBITS = 8
_AMPLITUDES = 1024
_MAX_PHASE = 1e4
# The limits of `cheapest_circuit`.
MAX_PROVEN_QUBITS = 10
MIN_TOLERANCE = 1e-6
_MAX_PROVEN_STEPS = 1024

# A Hamiltonian in a form that can be a cache key: its width, and each term.
HamiltonianKey = tuple[int, tuple[tuple[str, tuple[int, ...], float], ...]]


def fitted_circuit(hamiltonian: SparsePauliOp, time: float, steps: int) -> QuantumCircuit:
    """exp(-iHt), up to a phase, with each interaction applied `steps` times.

    It has the two-qubit gates of a layered Trotter circuit with as many steps. Any Hamiltonian
    on up to 12 qubits can be fitted, and a uniform open chain of any length.
    """
    check_positive_int("trotter_steps", steps, at_most=MAX_STEPS)
    return join_blocks(fitted_blocks(hamiltonian, time, steps * rounds_per_step(hamiltonian)))


def rounds_per_step(hamiltonian: SparsePauliOp) -> int:
    """How many rounds of gates on disjoint qubits apply every interaction once."""
    return len(_rounds(hamiltonian))


def fitted_blocks(hamiltonian: SparsePauliOp, time: float, depth: int) -> list[Layers]:
    """The parts of a fitted circuit with `depth` rounds, which need not make whole steps."""
    check_finite("time", time)
    n_qubits = hamiltonian.num_qubits
    if n_qubits > _WINDOW_QUBITS + 2 and _is_uniform_chain(hamiltonian):
        hamiltonian = _window(hamiltonian)
    elif n_qubits > MAX_FITTED_QUBITS:
        raise ValueError(
            f"`trotter_fitted` takes any reservoir on up to {MAX_FITTED_QUBITS} qubits, and above"
            f" that a uniform open chain, but this one has {n_qubits} qubits and is not such a"
            " chain. Use plain Trotter steps"
        )
    key, parts = hamiltonian_key(hamiltonian), _split_depth(depth, rounds_per_step(hamiltonian))
    fits = [_fit(key, time * part / depth if depth else time, part) for part in parts]
    return [_stretched(layers, n_qubits) for layers in fits]


def join_blocks(blocks: list[Layers]) -> QuantumCircuit:
    circuit = QuantumCircuit(blocks[0].n_qubits)
    for block in blocks:
        circuit.compose(block.to_circuit(), inplace=True)
    return circuit


def hamiltonian_key(hamiltonian: SparsePauliOp) -> HamiltonianKey:
    terms = hamiltonian.simplify(atol=0, rtol=0).to_sparse_list()
    return hamiltonian.num_qubits, tuple((p, tuple(on), c.real) for p, on, c in terms if on)


def cheapest_circuit(
    hamiltonian: SparsePauliOp,
    time: float,
    tolerance: float,
    observables: PauliList,
    repeats: int = 1,
) -> QuantumCircuit:
    """The shallowest fitted circuit found whose expectation values are within `tolerance`.

    The tolerance holds for every input state, not only for samples: with V the circuit and
    U = exp(-iHt), the spectral norm of V'OV - U'OU is computed for each observable O. When the
    reservoir is applied `repeats` times, each earlier use adds the most that it can move a state.
    """
    check_finite("time", time)
    if (tolerance := check_positive("trotter_tolerance", tolerance)) < MIN_TOLERANCE:
        raise invalid("trotter_tolerance", f"at least {MIN_TOLERANCE:g}", tolerance)
    if hamiltonian.num_qubits > MAX_PROVEN_QUBITS:
        raise ValueError(
            f"`trotter_tolerance` is proven with dense matrices, on at most {MAX_PROVEN_QUBITS}"
            f" qubits, but the model has {hamiltonian.num_qubits}. Lower `n_qubits`, or set"
            " `trotter_steps` with `trotter_fitted=True`"
        )
    labels = tuple(observables.to_labels())
    depth = _least_depth(hamiltonian_key(hamiltonian), time, tolerance, labels, repeats)
    return join_blocks(fitted_blocks(hamiltonian, time, depth))


def _rounds(hamiltonian: SparsePauliOp) -> list[list[Term]]:
    # In sorted order, the rounds of a chain repeat every two sites, however its terms were listed.
    return disjoint_rounds(sorted(split_terms(hamiltonian)[1]))


def _split_depth(depth: int, per_step: int) -> list[int]:
    """Depths of at most about `BLOCK_STEPS` steps each that add up to `depth`."""
    if depth <= BLOCK_STEPS * per_step:
        return [depth]
    steps, extra = divmod(depth, per_step)
    blocks = [
        len(part) * per_step for part in np.array_split(range(steps), -(-steps // BLOCK_STEPS))
    ]
    blocks[-1] += extra
    return blocks


@lru_cache(maxsize=256)
def _fit(key: HamiltonianKey, time: float, depth: int) -> Layers:
    n_qubits, terms = key
    hamiltonian = SparsePauliOp.from_sparse_list(terms, n_qubits)
    start = _product_formula(hamiltonian, time, depth)
    if not depth:
        return start
    phase = abs(time) * np.abs(hamiltonian.coeffs).sum()
    if phase > _MAX_PHASE:
        raise ValueError(
            f"`time` is too long to fit: its product with the couplings and fields is {phase:.3g}"
            f" for {depth} rounds of gates, and must be at most {_MAX_PHASE:g}"
        )
    # One thread gives the same digits in a worker process as in the main one.
    with threadpool_limits(1):
        states = _probe_states(2**n_qubits)
        targets = expm_multiply(-1j * time * hamiltonian.to_matrix(sparse=True), states.T).T
        return fit_layers(start, states, np.ascontiguousarray(targets))


def _probe_states(size: int) -> np.ndarray:
    """Orthonormal random states: a whole basis where that is small."""
    shape = (size, min(size, max(1, _AMPLITUDES // size)), 2)
    noise = np.random.default_rng(0).normal(size=shape).view(complex)[..., 0]
    return np.ascontiguousarray(np.linalg.qr(noise).Q.T)


def _product_formula(hamiltonian: SparsePauliOp, time: float, depth: int) -> Layers:
    """The rounds in turn, with the fields spread evenly between them."""
    rounds = _rounds(hamiltonian)
    order = list(islice(cycle(range(len(rounds))), depth))
    shares = np.ones(depth)
    if depth > len(rounds) > 1 and order[0] == order[-1]:
        shares[[0, -1]] = 0.5
    totals = np.bincount(order, shares) if depth else shares
    scaled = [
        [(letters, on, c * time * share / totals[index]) for letters, on, c in rounds[index]]
        for index, share in zip(order, shares, strict=True)
    ]
    vectors = np.zeros((hamiltonian.num_qubits, 3))
    for qubit, vector in split_terms(hamiltonian)[0].items():
        vectors[qubit] = vector
    waits = np.convolve(shares, [0.5, 0.5]) / shares.sum() if depth else np.ones(1)
    return Layers(rotations(time * waits[:, None, None] * vectors), scaled)


def _is_uniform_chain(hamiltonian: SparsePauliOp) -> bool:
    n_qubits, terms = hamiltonian_key(hamiltonian)
    kinds = Counter((letters, coefficient) for letters, _, coefficient in terms)
    return all(on[-1] - on[0] <= 1 for _, on, _ in terms) and all(
        count == n_qubits + 1 - len(letters) for (letters, _), count in kinds.items()
    )


def _window(hamiltonian: SparsePauliOp) -> SparsePauliOp:
    """A short chain with the same terms and parity as a long uniform one."""
    n_qubits, terms = hamiltonian_key(hamiltonian)
    width = _WINDOW_QUBITS + n_qubits % 2
    return SparsePauliOp.from_sparse_list([t for t in terms if t[1][-1] < width], width)


def _stretched(layers: Layers, n_qubits: int) -> Layers:
    """Lengthen a fitted chain by repeating its two middle sites and the bonds to their right."""
    width, middle = layers.n_qubits, _WINDOW_QUBITS // 2 - 1
    if width == n_qubits:
        return layers
    repeats = [middle, middle + 1] * ((n_qubits - width) // 2)
    sources = [*range(middle), *repeats, *range(middle, width)]
    rounds: list[list[Term]] = []
    for terms in layers.rounds:
        bonds = {on[0]: (letters, angle) for letters, on, angle in terms}
        rounds.append(
            [
                (bonds[source][0], [site, site + 1], bonds[source][1])
                for site, source in enumerate(sources)
                if source in bonds
            ]
        )
    return Layers(layers.gates[:, sources], rounds)


@lru_cache(maxsize=256)
def _least_depth(
    key: HamiltonianKey, time: float, tolerance: float, labels: tuple[str, ...], repeats: int
) -> int:
    hamiltonian = SparsePauliOp.from_sparse_list(key[1], key[0])
    exact = exact_circuit(hamiltonian, time).data[0].matrix

    def is_close(depth: int) -> bool:
        blocks = fitted_blocks(hamiltonian, time, depth)
        matrices = {block: block.to_matrix() for block in set(blocks)}
        mismatch = reduce(lambda rest, block: rest @ matrices[block].conj().T, blocks, exact)
        earlier = (repeats - 1) * _largest_shift(mismatch) if repeats > 1 else 0
        return all(error + earlier <= tolerance for error in _worst_errors(mismatch, labels))

    per_step = rounds_per_step(hamiltonian)
    if not per_step:
        return 0
    with threadpool_limits(1):
        low, high = 0, per_step
        while not is_close(high):
            if high >= _MAX_PROVEN_STEPS * per_step:
                raise ValueError(
                    f"No circuit of up to {_MAX_PROVEN_STEPS:,} steps meets `trotter_tolerance`"
                    f" {tolerance:g}: raise it, or shorten `time`"
                )
            low, high = high + 1, high + max(per_step, high // per_step // 3 * per_step)
        # The error need not fall with every round, but any depth that this returns has passed.
        return bisect_left(range(high), True, low, key=is_close)


def _worst_errors(mismatch: ComplexArray, labels: tuple[str, ...]) -> Iterator[float]:
    """For W = U V', the norm of W'OW - O: twice that of W's block between O's two eigenspaces."""
    for label in labels:
        plus, minus = _eigenspaces(Pauli(label))
        block = plus.conj().T @ mismatch @ minus
        yield 2 * np.sqrt(max(0.0, np.linalg.eigvalsh(block.conj().T @ block)[-1]))


def _eigenspaces(pauli: Pauli) -> Iterator[sparse.csc_array]:
    """Orthonormal columns that span the eigenspaces of a Pauli for +1 and -1."""
    matrix = sparse.csc_array(pauli.to_matrix(sparse=True))
    index = np.arange(matrix.shape[0])
    for sign in (1, -1):
        projector = (sparse.eye_array(len(index), format="csc") + sign * matrix) / 2
        weights = projector.diagonal().real
        kept = np.flatnonzero((matrix.indices >= index) & (weights > 0))
        yield projector[:, kept] / np.sqrt(weights[kept[0]])


def _largest_shift(mismatch: ComplexArray) -> float:
    """A bound on how far an expectation value moves when `mismatch` acts on any state."""
    phase = np.exp(1j * np.angle(np.trace(mismatch)))
    return 2 * float(np.linalg.norm(mismatch - phase * np.eye(len(mismatch)), 2))
