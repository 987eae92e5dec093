"""Least-squares fitting of a layered circuit to the states that it should produce."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from qiskit.synthesis import OneQubitEulerDecomposer

from qxor_qiskit._typing import ComplexArray, FloatArray, IndexArray
from qxor_qiskit.circuits.reservoir.trotter import Term, interact

_PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_MAX_ITERATIONS = 40
_SMALLEST_GAIN = 0.01


@dataclass(frozen=True, eq=False)
class Layers:
    """Rounds of Pauli rotations exp(-i angle P), with a gate on every qubit around each round.

    `gates` is shaped (len(rounds) + 1, qubits, 2, 2). The terms of a round act on disjoint
    qubits, and their coefficients are the angles.
    """

    gates: ComplexArray
    rounds: list[list[Term]]

    @property
    def n_qubits(self) -> int:
        return self.gates.shape[1]

    def to_circuit(self) -> QuantumCircuit:
        """The circuit, up to a global phase."""
        circuit = QuantumCircuit(self.n_qubits)
        euler = OneQubitEulerDecomposer("U")
        for gates, terms in zip(self.gates, [*self.rounds, []], strict=True):
            for qubit, gate in enumerate(gates):
                circuit.u(*euler.angles(gate), qubit)
            interact(circuit, terms, 1.0)
        return circuit

    def to_matrix(self) -> ComplexArray:
        return _Simulator(self).evolve(self, np.eye(2**self.n_qubits, dtype=complex)).T


def rotations(vectors: FloatArray) -> ComplexArray:
    """exp(-i v . sigma) for each vector v along the last axis."""
    angle = np.linalg.norm(vectors, axis=-1)[..., None, None]
    generators = np.tensordot(vectors, _PAULIS, 1)
    return np.cos(angle) * np.eye(2) - 1j * np.sinc(angle / np.pi) * generators


def fit_layers(layers: Layers, states: ComplexArray, targets: ComplexArray) -> Layers:
    """Adjust `layers` so that they take each row of `states` to that of `targets`.

    The method is Levenberg-Marquardt. Each step turns the one-qubit gates from where they are,
    which has none of the singular points of Euler angles, so SciPy's solvers do not apply.
    """
    simulator = _Simulator(layers)
    residual = simulator.residual(layers, states, targets)
    damping = 1e-3
    for _ in range(_MAX_ITERATIONS):
        jacobian = simulator.jacobian(layers, states)
        curvature, slope = jacobian @ jacobian.T, jacobian @ residual
        while damping < 1e3:
            ridge = damping * len(states) * np.eye(len(slope))
            trial = _moved(layers, -np.linalg.solve(curvature + ridge, slope)[1:])
            trial_residual = simulator.residual(trial, states, targets)
            if trial_residual @ trial_residual < residual @ residual:
                break
            damping *= 8
        else:
            break
        gain = 1 - (trial_residual @ trial_residual) / (residual @ residual)
        layers, residual, damping = trial, trial_residual, max(damping / 6, 1e-12)
        if gain < _SMALLEST_GAIN or np.abs(residual).max() < 1e-12:
            break
    return layers


def _moved(layers: Layers, step: np.ndarray) -> Layers:
    """Apply a step whose entries are in the order of the gates, three for a one-qubit gate."""
    entries = iter(step)
    turns, rounds = [], []
    for terms in [*layers.rounds, []]:
        turns.append(np.fromiter(entries, float, 3 * layers.n_qubits).reshape(-1, 3))
        rounds.append([(letters, on, angle + next(entries)) for letters, on, angle in terms])
    return replace(layers, gates=rotations(np.array(turns)) @ layers.gates, rounds=rounds[:-1])


class _Simulator:
    """States and their derivatives for layers of one shape."""

    def __init__(self, layers: Layers) -> None:
        n_qubits = layers.n_qubits
        axes = [(letter, [qubit], 1.0) for qubit in range(n_qubits) for letter in "XYZ"]
        self._axes = _actions(axes, n_qubits)
        self._rounds = [_actions(terms, n_qubits) for terms in layers.rounds]

    def evolve(self, layers: Layers, states: ComplexArray) -> ComplexArray:
        for index, gates in enumerate(layers.gates):
            states = self._round(_apply_gates(states, gates), layers, index)
        return states

    def residual(self, layers: Layers, states: ComplexArray, targets: ComplexArray) -> FloatArray:
        states = self.evolve(layers, states)
        phase = np.exp(1j * np.angle(np.vdot(targets, states)))
        return (states - phase * targets).ravel().view(float)

    def jacobian(self, layers: Layers, states: ComplexArray) -> FloatArray:
        """A row for the global phase, then one for each angle."""
        # The first tangent is -i times the state, so a Pauli on it is the derivative by an angle.
        tangents = -1j * states[None]
        for index, gates in enumerate(layers.gates):
            tangents = _apply_gates(tangents, gates)
            generators = self._axes + (self._rounds[index] if index < len(self._rounds) else [])
            new = [tangents[0][:, source] * sign for source, sign in generators]
            tangents = self._round(np.concatenate([tangents, new]), layers, index)
        return tangents.reshape(len(tangents), -1).view(float)

    def _round(self, states: ComplexArray, layers: Layers, index: int) -> ComplexArray:
        if index == len(self._rounds):
            return states
        diagonal = np.zeros(states.shape[-1])
        for (source, sign), (_, _, angle) in zip(
            self._rounds[index], layers.rounds[index], strict=True
        ):
            if source[0] == 0:
                diagonal += angle * sign.real
            else:
                flipped = states.take(source, axis=-1)
                states = np.cos(angle) * states - 1j * np.sin(angle) * sign * flipped
        return states * np.exp(-1j * diagonal)


def _actions(terms: list[Term], n_qubits: int) -> list[tuple[IndexArray, ComplexArray]]:
    """Each term's Pauli P as `source` and `sign`, where P state = sign * state[source]."""
    paulis = SparsePauliOp.from_sparse_list(terms, n_qubits).paulis if terms else []
    matrices = (pauli.to_matrix(sparse=True) for pauli in paulis)
    return [(matrix.indices, matrix.data) for matrix in matrices]


def _apply_gates(states: ComplexArray, gates: ComplexArray) -> ComplexArray:
    """One gate on each qubit, as two matrix products: the low qubits, then the high ones."""
    middle = -(-len(gates) // 2)
    low, high = (reduce(_above, half, np.eye(1)) for half in (gates[:middle], gates[middle:]))
    grid = (states.reshape(-1, len(low)) @ low.T).reshape(-1, len(high), len(low))
    return (high @ grid).reshape(states.shape)


def _above(lower: np.ndarray, gate: np.ndarray) -> np.ndarray:
    """`np.kron(gate, lower)`, which takes ten times as long on matrices so small."""
    return (gate[:, None, :, None] * lower[:, None]).reshape(2 * len(lower), -1)
