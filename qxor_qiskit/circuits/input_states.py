"""Quantum states as a model's input: checking them, and turning them into rows of angles."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit
from qiskit.quantum_info import DensityMatrix, Statevector

from qxor_common.checks import invalid
from qxor_qiskit._typing import ComplexArray, FloatArray
from qxor_qiskit.circuits.preparation import preparing_angles, qubits_for
from qxor_qiskit.circuits.transforms.normal_form import normalise
from qxor_qiskit.circuits.user_circuits import as_written, circuit_width

InputState: TypeAlias = Statevector | DensityMatrix | QuantumCircuit | ArrayLike

# How far a norm, a trace or an eigenvalue may be off. Single precision stays within it.
TOLERANCE = 1e-6
# The angles of all rows together, 4 GB.
MAX_VALUES = 2**29
# A smaller eigenvalue is rounding error, and not worth a circuit.
_LEAST_SHARE = 1e-13
_KINDS = "a list of state vectors, density matrices or circuits"


def state_rows(states: Iterable[InputState]) -> tuple[FloatArray, int]:
    """A row for each state, and the number of amplitudes in one.

    If all are pure, a row is the angles that prepare it. Otherwise it lists pure states, each as
    its share and then its angles, as `CombinedQuery` takes a mixture.
    """
    if isinstance(states, Statevector | DensityMatrix | QuantumCircuit | str):
        raise invalid("X", _KINDS + ", even for one state", type(states).__name__)
    listed = states.to_numpy() if hasattr(states, "to_numpy") else states
    if not isinstance(listed, Iterable) or not (listed := list(listed)):
        raise invalid("X", _KINDS, states)
    mixtures = [_mixture(_as_array(state, at), at) for at, state in enumerate(listed)]
    sizes = np.array([vectors.shape[1] for _, vectors in mixtures])
    if (other := int(np.argmax(sizes != sizes[0]))) > 0:
        raise ValueError(
            f"All states must have one size, but state 0 has {qubits_for(int(sizes[0]))} qubits and"
            f" state {other} has {qubits_for(int(sizes[other]))}"
        )
    size, ranks = int(sizes[0]), np.array([len(shares) for shares, _ in mixtures])
    if len(ranks) * int(ranks.max()) * 2 * size > MAX_VALUES:
        raise ValueError("These states would take over 4 GB as angles: pass fewer at a time")
    angles = preparing_angles(np.vstack([vectors for _, vectors in mixtures]))
    if ranks.max() == 1:
        return angles, size
    table = np.zeros((len(ranks), ranks.max(), 1 + angles.shape[1]))
    shares = np.concatenate([shares for shares, _ in mixtures])
    table[np.arange(ranks.max()) < ranks[:, None]] = np.column_stack([shares, angles])
    return table.reshape(len(table), -1), size


def _as_array(state: InputState, at: int) -> ComplexArray:
    if isinstance(state, QuantumCircuit):
        if state.parameters:
            raise ValueError(f"State {at} is a circuit with free parameters: assign them first")
        qubits_for(2 ** (circuit_width(state) or 0))
        circuit = normalise(as_written(state, f"X[{at}]"))
        is_noisy = circuit.count_ops().keys() & {"reset", "kraus"}
        state = (DensityMatrix if is_noisy else Statevector)(circuit)
    try:
        array = np.asarray(state, dtype=complex)
    except (TypeError, ValueError):
        raise invalid(f"X[{at}]", "a state vector, a density matrix or a circuit", state) from None
    size = len(array) if array.ndim else 0
    if array.shape not in ((size,), (size, size)) or size != 2 ** qubits_for(size):
        raise ValueError(
            f"State {at} must be a vector or a square matrix of size 2, 4, 8 and so on, but has the"
            f" shape {array.shape}. For ordinary rows, use encoding='amplitude'"
        )
    if not np.isfinite(array).all():
        raise ValueError(f"State {at} must be finite, but has NaN or infinity")
    return array


def _mixture(state: ComplexArray, at: int) -> tuple[FloatArray, ComplexArray]:
    """The shares of the pure states in it, and those states as rows."""
    if state.ndim == 1:
        if abs((norm := np.linalg.norm(state)) - 1) > TOLERANCE:
            raise ValueError(
                f"State {at} must be normalised, but has the norm {norm:.7g}. To have real rows"
                " normalised for you, use encoding='amplitude'"
            )
        return np.ones(1), state[None]
    if np.abs(state - state.conj().T).max() > TOLERANCE:
        raise ValueError(f"State {at} must be a density matrix, but is not Hermitian")
    shares, vectors = np.linalg.eigh(state)
    if abs(shares.sum() - 1) > TOLERANCE:
        raise ValueError(f"State {at} must be normalised, but has the trace {shares.sum():.7g}")
    if shares[0] < -TOLERANCE:
        raise ValueError(f"State {at} must be positive, but has the eigenvalue {shares[0]:.3g}")
    kept = shares > _LEAST_SHARE
    return shares[kept] / shares[kept].sum(), vectors.T[kept]
