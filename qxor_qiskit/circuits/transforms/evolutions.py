"""exp(-iHt) itself, where Qiskit would transpile it into one Trotter step."""

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.circuit.library import HamiltonianGate, PauliEvolutionGate, UnitaryGate
from qiskit.quantum_info import SparsePauliOp
from qiskit.synthesis import LieTrotter
from scipy.linalg import hadamard

from qxor_common.expressions import Angle, is_unbound
from qxor_qiskit._typing import ComplexArray

EVOLUTIONS = (PauliEvolutionGate, HamiltonianGate)
MAX_MATRIX_QUBITS = 12


def exact_evolution(gate: PauliEvolutionGate | HamiltonianGate) -> QuantumCircuit:
    """The gate as rotations if its terms commute, and otherwise with the help of matrices."""
    if isinstance(gate, HamiltonianGate):
        return matrix_evolution(*gate.params)
    hamiltonian = hamiltonian_of(gate)
    if commutes(gate):
        return LieTrotter().synthesize(PauliEvolutionGate(hamiltonian, gate.time))
    check_matrix_width(gate.name, gate.num_qubits)
    return matrix_evolution(hamiltonian.to_matrix(), gate.time)


def commutes(gate: PauliEvolutionGate) -> bool:
    paulis = hamiltonian_of(gate).paulis
    return len(paulis.commutes_with_all(paulis)) == len(paulis)


def hamiltonian_of(gate: PauliEvolutionGate) -> SparsePauliOp:
    terms = gate.operator if isinstance(gate.operator, list) else [gate.operator]
    convert = SparsePauliOp.from_sparse_observable
    return SparsePauliOp.sum([t if isinstance(t, SparsePauliOp) else convert(t) for t in terms])


def matrix_evolution(hamiltonian: ComplexArray, time: Angle) -> QuantumCircuit:
    energies, states = np.linalg.eigh(hamiltonian if hamiltonian.imag.any() else hamiltonian.real)
    if not is_unbound(time):
        phases = np.exp(-1j * float(time) * energies)
        return unitary_circuit(states * phases @ states.conj().T, "exp(-iHt)")
    # In its eigenbasis H is a sum of Z strings, weighted by the energies' Walsh transform.
    circuit = unitary_circuit(states.conj().T)
    strings = [np.binary_repr(k, circuit.num_qubits) for k in range(len(energies))]
    labels = [string.replace("0", "I").replace("1", "Z") for string in strings]
    diagonal = SparsePauliOp(labels, hadamard(len(energies)) @ energies / len(energies))
    circuit.append(PauliEvolutionGate(diagonal, time), circuit.qubits)
    return circuit.compose(unitary_circuit(states))


def unitary_circuit(matrix: ComplexArray, label: str | None = None) -> QuantumCircuit:
    gate = UnitaryGate(matrix, label=label, check_input=False)
    circuit = QuantumCircuit(gate.num_qubits)
    circuit.append(gate, circuit.qubits)
    return circuit


def check_matrix_width(name: str, n_qubits: int) -> None:
    if n_qubits > MAX_MATRIX_QUBITS:
        raise ValueError(
            f"{name!r} is taken as one matrix, on at most {MAX_MATRIX_QUBITS} qubits, but it acts"
            f" on {n_qubits}. Use smaller gates, such as Trotter steps"
        )
