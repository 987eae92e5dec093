"""Quantum states as a model's input: one circuit that prepares any state, and a state's angles.

It is the construction of Möttönen et al., quant-ph/0407010. From the highest qubit down, each is
turned by an angle that depends on the qubits above it. Such a turn is a run of plain rotations with
CNOTs between them, in Gray-code order, by the Walsh transform of those angles.
"""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.quantum_info import DensityMatrix, Statevector

from qxor_common.checks import invalid
from qxor_qiskit._typing import ComplexArray, FloatArray
from qxor_qiskit.circuits.transforms.normal_form import normalise
from qxor_qiskit.circuits.transforms.rewriting import without_opening_resets
from qxor_qiskit.circuits.user_circuits import as_written, count_parameters

InputState: TypeAlias = Statevector | DensityMatrix | QuantumCircuit | ArrayLike

# The circuit has some 2^(n + 2) gates.
MAX_PREPARED_QUBITS = 12
# How far a norm, a trace or an eigenvalue may be off. Single precision stays within it.
TOLERANCE = 1e-6
# The angles of all rows together, 4 GB.
MAX_VALUES = 2**29
# A smaller eigenvalue is rounding error, and not worth a circuit.
_LEAST_SHARE = 1e-13
_KINDS = "a list of state vectors, density matrices or circuits"


def count_preparing_angles(n_qubits: int, is_real: bool) -> int:
    """How many angles prepare a state of `n_qubits`."""
    return (2**n_qubits - 1) * (1 if is_real else 2)


def preparing_circuit(n_angles: int, n_qubits: int, is_real: bool) -> QuantumCircuit:
    """A circuit on `n_qubits`, whose `n_angles` parameters prepare a state of the lowest ones."""
    prepared = (n_angles // (1 if is_real else 2)).bit_length()
    circuit, angles = QuantumCircuit(n_qubits), iter(ParameterVector("x", n_angles))
    for target in reversed(range(prepared)):
        codes = _gray_codes(2 ** (prepared - 1 - target)).tolist()
        # Phases walk the codes backwards, so that no CNOT is needed between the two runs.
        turns = [(circuit.ry, code) for code in codes]
        turns += [] if is_real else [(circuit.rz, code) for code in reversed(codes)]
        next_codes = [*(code for _, code in turns[1:]), 0]
        for (turn, code), following in zip(turns, next_codes, strict=True):
            turn(next(angles), target)
            if code != following:
                circuit.cx(target + (code ^ following).bit_length(), target)
    return circuit


def preparing_angles(states: FloatArray | ComplexArray) -> FloatArray:
    """The angles for each row of amplitudes, up to its norm and phase. Real rows take half."""
    is_real = not np.iscomplexobj(states)
    sizes, phases, levels = states if is_real else np.abs(states), np.angle(states), []
    while sizes.shape[1] > 1:
        low, high = sizes[:, ::2], sizes[:, 1::2]
        codes = _gray_codes(low.shape[1])
        if not is_real:
            levels.append(walsh(phases[:, 1::2] - phases[:, ::2])[:, codes[::-1]] / len(codes))
            phases = (phases[:, ::2] + phases[:, 1::2]) / 2
        levels.append(walsh(2 * np.arctan2(high, low))[:, codes] / len(codes))
        sizes = np.hypot(low, high)
    return np.hstack(levels[::-1])


def amplitude_angles(X: FloatArray) -> FloatArray:
    """The angles for ordinary rows, filled up with zeros to a power of two and normalised."""
    if len(empty := np.flatnonzero(~X.any(axis=1))):
        raise ValueError(
            f"With encoding='amplitude', a row needs a direction, but row {empty[0]} is all zeros"
        )
    # Adding zero turns -0.0 into 0.0, which would otherwise cost a needless half turn.
    padding = 2 ** qubits_for(X.shape[1]) - X.shape[1]
    return preparing_angles(
        np.pad(X / np.abs(X).max(axis=1)[:, None], ((0, 0), (0, padding))) + 0.0
    )


def qubits_for(n_amplitudes: int) -> int:
    """The fewest qubits that hold this many amplitudes, if a state of theirs can be prepared."""
    n_qubits = max(1, (n_amplitudes - 1).bit_length())
    if n_qubits > MAX_PREPARED_QUBITS:
        raise ValueError(
            f"An input state may have at most {MAX_PREPARED_QUBITS} qubits, or"
            f" {2**MAX_PREPARED_QUBITS:,} amplitudes, but this one needs {n_qubits} qubits. Only a"
            " circuit with no reset, noise or delay may be wider"
        )
    return n_qubits


def walsh(rows: FloatArray) -> FloatArray:
    """The Walsh-Hadamard transform of each row, without normalisation."""
    size, span = rows.shape[1], 1
    while span < size:
        low, high = np.moveaxis(rows.reshape(len(rows), -1, 2, span), 2, 0)
        rows, span = np.stack([low + high, low - high], axis=2).reshape(-1, size), 2 * span
    return rows


def listed_states(states: Iterable[InputState]) -> list[InputState]:
    """A user's `X` as a list that is not empty."""
    if isinstance(states, Statevector | DensityMatrix | QuantumCircuit | str):
        raise invalid("X", _KINDS + ", even for one state", type(states).__name__)
    listed = states.to_numpy() if hasattr(states, "to_numpy") else states
    if not isinstance(listed, Iterable) or not (listed := list(listed)):
        raise invalid("X", _KINDS, states)
    return listed


def check_one_size(widths: list[int]) -> int:
    """The number of qubits that all the states have."""
    if other := next((at for at, width in enumerate(widths) if width != widths[0]), None):
        raise ValueError(
            f"All states must have one size, but state 0 has {widths[0]} qubits and"
            f" state {other} has {widths[other]}"
        )
    return widths[0]


def bound_circuit(state: QuantumCircuit, at: int) -> QuantumCircuit:
    """The normal form of the circuit that is state number `at`."""
    if count_parameters(state):
        raise ValueError(f"State {at} is a circuit with free parameters: assign them first")
    return without_opening_resets(normalise(as_written(state, f"X[{at}]")))


def state_rows(states: list[InputState], start: int = 0) -> tuple[FloatArray, int]:
    """A row for each state, and the number of qubits in one. Errors count states from `start`.

    If all are pure, a row is the angles that prepare it. Otherwise it lists pure states, each as
    its share and then its angles, as `CombinedQuery` takes a mixture.
    """
    mixtures = [_mixture(_as_array(state, at), at) for at, state in enumerate(states, start)]
    n_qubits = check_one_size([qubits_for(vectors.shape[1]) for _, vectors in mixtures])
    ranks = np.array([len(shares) for shares, _ in mixtures])
    if len(ranks) * int(ranks.max()) * 2 ** (n_qubits + 1) > MAX_VALUES:
        raise ValueError("These states would take over 4 GB as angles: pass fewer at a time")
    angles = preparing_angles(np.vstack([vectors for _, vectors in mixtures]))
    if ranks.max() == 1:
        return angles, n_qubits
    table = np.zeros((len(ranks), ranks.max(), 1 + angles.shape[1]))
    shares = np.concatenate([shares for shares, _ in mixtures])
    table[np.arange(ranks.max()) < ranks[:, None]] = np.column_stack([shares, angles])
    return table.reshape(len(table), -1), n_qubits


def _gray_codes(count: int) -> np.ndarray:
    return np.arange(count) ^ (np.arange(count) >> 1)


def _as_array(state: InputState, at: int) -> ComplexArray:
    if isinstance(state, QuantumCircuit):
        circuit = bound_circuit(state, at)
        qubits_for(2**circuit.num_qubits)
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
    """The state as a mixture: the probabilities of its pure states, and those as rows."""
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
