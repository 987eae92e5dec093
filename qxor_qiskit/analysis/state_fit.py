"""From measured parities to density matrices and their figures of merit.

Everything works on a stack of data sets at once, so that resampling for error bars is cheap.
`parities` is shaped (data sets, 3^k bases, 2^k - 1 non-empty subsets of the k qubits).
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit_experiments.library.tomography.basis import PauliMeasurementBasis
from qiskit_experiments.library.tomography.fitters import linear_inversion, postprocess_fitter
from scipy.linalg import hadamard

from qxor_qiskit.execution.query import FloatArray

ComplexArray = NDArray[np.complex128]

_PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_ROUNDING = 1e-13


def invert(parities: FloatArray) -> ComplexArray:
    """Qiskit Experiments' linear inversion, which factorises over the qubits."""
    frequencies = _frequencies(parities)
    count, n_bases, n_outcomes = frequencies.shape
    states = frequencies.reshape(count, n_bases, n_outcomes, 1, 1).astype(complex)
    # The last qubit is the lowest digit of a basis but the highest bit of an outcome.
    while n_outcomes > 1:
        n_bases, n_outcomes, size = n_bases // 3, n_outcomes // 2, states.shape[-1]
        states = states.reshape(count, n_bases, 3, 2, n_outcomes, size, size)
        states = np.einsum("nbasoij,askl->nboikjl", states, _one_qubit_inversion(), optimize=True)
        states = states.reshape(count, n_bases, n_outcomes, 2 * size, 2 * size)
    return states[:, 0, 0]


def nearest_states(matrices: ComplexArray) -> ComplexArray:
    """The closest positive matrices of trace 1 (Smolin, Gambetta and Smith, 2012)."""
    states, _ = postprocess_fitter(list(matrices), {}, make_positive=True, trace=1, qpt=False)
    return np.array([state.data for state in states])


def figures(states: ComplexArray, ideal: ComplexArray) -> dict[str, NDArray[Any]]:
    """For each state, the values that `TomographyResult` reports."""
    weights, vectors = np.linalg.eigh(ideal)
    root = vectors * _root(weights)
    root_fidelity = _root(np.linalg.eigvalsh(root.conj().T @ states @ root)).sum(axis=1)
    n_qubits = len(ideal).bit_length() - 1
    bloch = np.stack([_bloch_vectors(states, qubit) for qubit in range(n_qubits)], axis=1)
    return {
        "density_matrix": states,
        "fidelity": root_fidelity**2,
        "root_fidelity": root_fidelity,
        "purity": (np.abs(states) ** 2).sum(axis=(1, 2)),
        "bloch_vector": bloch[:, 0] if n_qubits == 1 else bloch,
    }


def resample(
    parities: FloatArray, errors: FloatArray, shots: int, count: int, rng: np.random.Generator
) -> FloatArray:
    """`count` data sets that scatter around one as repeats of the experiment would.

    Multinomial draws give the correlations within a basis. Their spread is scaled to `errors`,
    which mitigation makes larger than the shots alone would.
    """
    weights = np.maximum(_frequencies(parities), 0) + 0.5 / shots
    weights /= weights.sum(axis=1, keepdims=True)
    signs = hadamard(weights.shape[1])[:, 1:]
    means = weights @ signs
    drawn = rng.multinomial(shots, weights, size=(count, len(weights))) @ signs / shots
    return parities + (drawn - means) * errors / np.sqrt((1 - means**2) / shots)


def _frequencies(parities: FloatArray) -> FloatArray:
    size = parities.shape[-1] + 1
    return (1 + parities @ hadamard(size)[1:]) / size


@cache
def _one_qubit_inversion() -> ComplexArray:
    """What each outcome on each axis adds to one qubit's matrix, shaped (3, 2, 2, 2)."""
    axes, no_preparation = np.arange(3)[:, None], np.empty((3, 0), dtype=int)
    matrices = [
        linear_inversion(
            outcome.reshape(1, 3, 2), np.ones(3), axes, no_preparation, PauliMeasurementBasis()
        )[0]
        for outcome in np.eye(6)
    ]
    return np.reshape(matrices, (3, 2, 2, 2))


def _bloch_vectors(states: ComplexArray, qubit: int) -> FloatArray:
    above, below = states.shape[1] >> qubit + 1, 1 << qubit
    split = states.reshape(-1, above, 2, below, above, 2, below)
    return np.einsum("nij,pji->np", np.einsum("naibajb->nij", split), _PAULIS).real


def _root(eigenvalues: FloatArray) -> FloatArray:
    # The root of a rounding error would be a visible 1e-8.
    return np.sqrt(np.where(eigenvalues > _ROUNDING, eigenvalues, 0))
