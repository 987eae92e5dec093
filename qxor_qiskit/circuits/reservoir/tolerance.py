"""The cheapest reservoir circuit that is proven to meet an error tolerance."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache, reduce

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.quantum_info import Pauli, PauliList, SparsePauliOp
from scipy import sparse
from threadpoolctl import threadpool_limits

from qxor_common.checks import check_finite, check_positive, invalid
from qxor_qiskit._typing import ComplexArray
from qxor_qiskit.circuits.reservoir.fitted_trotter import (
    HamiltonianKey,
    fitted_blocks,
    hamiltonian_key,
    join_blocks,
    rounds_per_step,
)
from qxor_qiskit.circuits.reservoir.trotter import exact_circuit

MAX_QUBITS = 10
MIN_TOLERANCE = 1e-6
_MAX_STEPS = 1024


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
    if check_positive("trotter_tolerance", tolerance) < MIN_TOLERANCE:
        raise invalid("trotter_tolerance", f"at least {MIN_TOLERANCE:g}", tolerance)
    if hamiltonian.num_qubits > MAX_QUBITS:
        raise ValueError(
            f"`trotter_tolerance` is proven with dense matrices, on at most {MAX_QUBITS} qubits,"
            f" but the model has {hamiltonian.num_qubits}. Lower `n_qubits`, or set `trotter_steps`"
            " with `trotter_fitted=True`"
        )
    labels = tuple(observables.to_labels())
    depth = _least_depth(hamiltonian_key(hamiltonian), time, tolerance, labels, repeats)
    return join_blocks(fitted_blocks(hamiltonian, time, depth))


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
            if high >= _MAX_STEPS * per_step:
                raise ValueError(
                    f"No circuit of up to {_MAX_STEPS:,} steps meets `trotter_tolerance`"
                    f" {tolerance:g}: raise it, or shorten `time`"
                )
            low, high = high + 1, high + max(per_step, high // per_step // 3 * per_step)
        # Whatever this returns has passed, even where the error does not fall with every round.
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
