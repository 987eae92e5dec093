"""Small queries, and their answers by `Statevector`."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.quantum_info import PauliList, Statevector

from qxor_qiskit import ExecutionOptions
from qxor_qiskit.circuits.observables import pauli_bank
from qxor_qiskit.circuits.query import Query

ONE_ROW = np.empty((1, 0))


def turned_qubit(labels=("Z",)):
    """<Z> = cos x and <X> = sin x."""
    x = Parameter("x")
    circuit = QuantumCircuit(1)
    circuit.ry(x, 0)
    return Query(circuit, PauliList(list(labels)), (x,))


def chain(width, steps=1, angle=0.8, observables="weight-one"):
    x = ParameterVector("x", width)
    circuit = QuantumCircuit(width)
    for qubit in range(width):
        circuit.ry(x[qubit], qubit)
    for _ in range(steps):
        for qubit in [*range(0, width - 1, 2), *range(1, width - 1, 2)]:
            circuit.rzz(angle, qubit, qubit + 1)
        circuit.rx(0.5, range(width))
    return Query(circuit, pauli_bank(observables, width), tuple(x))


def random_rows(query, count, seed=0):
    return np.random.default_rng(seed).uniform(-3, 3, (count, len(query.inputs)))


def statevector_answer(query, rows, weights=()):
    answers = []
    for row in rows:
        values = dict(zip((*query.inputs, *query.weights), (*row, *weights), strict=True))
        state = Statevector(query.circuit.assign_parameters(values, strict=False))
        answers.append([state.expectation_value(pauli).real for pauli in query.observables])
    return np.array(answers)


def two_qubit_steps(circuit):
    return [step for step in circuit.data if len(step.qubits) == 2 and step.name != "barrier"]


def used_qubits(circuit):
    steps = (step for step in circuit.data if step.name != "barrier")
    return {circuit.find_bit(qubit).index for step in steps for qubit in step.qubits}


def plain(**options):
    """Options under which hardware runs each row and basis as one circuit, with all its shots."""
    return ExecutionOptions(suppress_errors=False, rows_per_circuit=1, **options)
