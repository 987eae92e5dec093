"""From measured parities to density matrices and their figures of merit.

Everything works on a stack of data sets at once, so that resampling for error bars is cheap.
`parities` is shaped (data sets, 3^k bases, 2^k - 1 non-empty subsets of the k qubits).
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from qiskit_experiments.library.tomography.basis import PauliMeasurementBasis
from qiskit_experiments.library.tomography.fitters import linear_inversion, postprocess_fitter
from scipy.linalg import hadamard

from qxor_qiskit._typing import ComplexArray, FloatArray
from qxor_qiskit.execution.shots import draw_shares

_PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_ROUNDING = 1e-13


def invert(parities: FloatArray) -> ComplexArray:
    """Qiskit Experiments' linear inversion, which factorises over the qubits."""
    frequencies = _frequencies(parities)
    count, size = len(frequencies), frequencies.shape[2]
    k = size.bit_length() - 1
    # The last qubit is the lowest digit of a basis but the highest bit of an outcome.
    order = [axis for qubit in range(k) for axis in (k - qubit, k + 1 + qubit)]
    values: np.ndarray = frequencies.reshape(count, *[3] * k, *[2] * k).transpose(0, *order)
    # In Pauli coefficients, which are real and fewer, and then in matrix entries.
    paulis = np.concatenate([[np.eye(2)], _PAULIS]).reshape(4, 4)
    coefficients = (_one_qubit_inversion().reshape(6, 4) @ paulis.conj().T).real / 2
    for step in [coefficients] * k + [paulis] * k:
        values = values.reshape(count, len(step), -1).swapaxes(1, 2) @ step
    rows_first = [*range(1, 2 * k, 2), *range(2, 2 * k + 1, 2)]
    return values.reshape(count, *[2] * 2 * k).transpose(0, *rows_first).reshape(count, size, size)


def nearest_states(matrices: ComplexArray) -> ComplexArray:
    """The closest positive matrices of trace 1 (Smolin, Gambetta and Smith, 2012)."""
    states, _ = postprocess_fitter(list(matrices), {}, make_positive=True, trace=1, qpt=False)
    return np.array([state.data for state in states])


def figures(states: ComplexArray, ideal: ComplexArray) -> dict[str, NDArray[np.inexact]]:
    """For each state, the values that `TomographyResult` reports."""
    weights, vectors = np.linalg.eigh(ideal)
    root = vectors * _root(weights)
    root_fidelity = _root(np.linalg.eigvalsh(root.conj().T @ states @ root)).sum(axis=1)
    n_qubits = len(ideal).bit_length() - 1
    bloch = np.stack([bloch_vectors(states, qubit) for qubit in range(n_qubits)], axis=1)
    return {
        "density_matrix": states,
        "fidelity": root_fidelity**2,
        "root_fidelity": root_fidelity,
        "purity": (np.abs(states) ** 2).sum(axis=(1, 2)),
        "bloch_vector": bloch[:, 0] if n_qubits == 1 else bloch,
    }


def resample(
    parities: FloatArray,
    shots: int,
    readings: FloatArray,
    gain: float,
    count: int,
    rng: np.random.Generator,
) -> FloatArray:
    """A parametric bootstrap: `count` data sets that scatter as repeats of the experiment would.

    Readout error is put back, the counts and the calibration are drawn anew, and each data set is
    corrected with its own calibration.

    `readings` is the measured <Z> of each qubit after preparing 0 and 1, shaped (2, k). Without
    mitigation that is 1 and -1. `gain` is how much zero-noise extrapolation amplifies shot noise.
    """
    raw = np.insert(parities, 0, 1, axis=1) @ _kron(_responses(readings)).T
    weights = np.maximum(_frequencies(raw[:, 1:]), 0)
    # An outcome that was never seen may still occur.
    weights += 1 / (shots * weights.shape[1])
    weights /= weights.sum(axis=1, keepdims=True)
    drawn = draw_shares(np.broadcast_to(weights, (count, *weights.shape)), shots, rng)
    repeats = raw + gain * (drawn - weights) @ hadamard(weights.shape[1], float)
    zeros = rng.binomial(shots, np.clip((1 + readings) / 2, 0, 1), size=(count, *readings.shape))
    corrections = _kron(np.linalg.pinv(_responses(2 * zeros / shots - 1)))
    return (repeats @ corrections.swapaxes(1, 2))[..., 1:]


def _responses(readings: FloatArray) -> FloatArray:
    """For each qubit, the matrix that takes the true (1, Z) to what is read."""
    zero, one = readings[..., 0, :], readings[..., 1, :]
    entries = [np.ones_like(zero), np.zeros_like(zero), (zero + one) / 2, (zero - one) / 2]
    return np.stack(entries, axis=-1).reshape(*zero.shape, 2, 2)


def _kron(factors: NDArray[np.inexact]) -> FloatArray:
    """The tensor product of matrices shaped (..., qubits, 2, 2), with qubit 0 lowest."""
    product = np.ones((1, 1))
    for factor in np.moveaxis(factors, -3, 0):
        blocks = np.einsum("...ij,...kl->...ikjl", factor, product)
        product = blocks.reshape(*factor.shape[:-2], 2 * product.shape[-1], -1)
    return product


def _frequencies(parities: FloatArray) -> FloatArray:
    size = parities.shape[-1] + 1
    return (1 + parities @ hadamard(size, float)[1:]) / size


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


def bloch_vectors(states: ComplexArray, qubit: int) -> FloatArray:
    """(x, y, z) of one qubit in each state."""
    above, below = states.shape[1] >> qubit + 1, 1 << qubit
    split = states.reshape(-1, above, 2, below, above, 2, below)
    return np.einsum("nij,pji->np", np.einsum("naibajb->nij", split), _PAULIS).real


def _root(eigenvalues: FloatArray) -> FloatArray:
    # The root of a rounding error would be a visible 1e-8.
    return np.sqrt(np.where(eigenvalues > _ROUNDING, eigenvalues, 0))
