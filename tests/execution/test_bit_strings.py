"""Probabilities of bit strings, whole states, and gradients in inputs, against `Statevector`."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import Operator, PauliList, Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel

from qxor_qiskit import ExecutionOptions, Executor, Query
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.query import InputGradientQuery
from qxor_qiskit.execution.exact.program import StateProgram

LABELS = ["000", "101", "011", "1*0", "**1", "***"]
NO_WEIGHTS = np.empty(0)


def problem(labels, n_rows=3):
    circuit = efficient_su2(len(labels[0]), reps=1)
    rows = np.random.default_rng(0).uniform(-2, 2, (n_rows, circuit.num_parameters))
    expected = np.ones((n_rows, len(labels)))
    for row, values in zip(rows, expected, strict=True):
        state = Statevector(circuit.assign_parameters(row))
        for index, label in enumerate(labels):
            if qubits := [q for q, letter in enumerate(label[::-1]) if letter != "*"]:
                values[index] = state.probabilities(qubits)[int(label.replace("*", ""), 2)]
    return Query(circuit, BitStrings.from_labels(labels), tuple(circuit.parameters)), rows, expected


def misreading():
    noise = NoiseModel()
    for qubit in range(6):
        up, down = 0.02 + 0.01 * qubit, 0.15 - 0.02 * qubit
        noise.add_readout_error([[1 - up, up], [down, 1 - down]], [qubit])
    return AerSimulator(noise_model=noise)


@pytest.mark.parametrize("backend", [None, "aer"])
@pytest.mark.parametrize("labels", [LABELS, ["0" * 11, "1*" * 5 + "0"], ["0" * 15, "01" * 7 + "1"]])
def test_probabilities_without_shots_are_exact(backend, labels):
    query, rows, expected = problem(labels)
    np.testing.assert_allclose(Executor(backend).expectations(query, rows), expected, atol=1e-12)


@pytest.mark.parametrize("copies", [1, 2])
def test_mitigation_undoes_unequal_readout_errors(copies):
    query, rows, expected = problem(LABELS)
    options = ExecutionOptions(readout_mitigation=True, rows_per_circuit=copies)
    values = Executor(misreading(), options=options).expectations(query, rows)
    np.testing.assert_allclose(values, expected, atol=1e-9)


@pytest.mark.parametrize("mitigates", [False, True])
def test_stated_errors_match_the_scatter(mitigates):
    query, rows, expected = problem(LABELS[:-1], n_rows=1)
    options = ExecutionOptions(readout_mitigation=mitigates)
    executor = Executor(misreading() if mitigates else "aer", 2000, 0, options)
    values, errors = np.swapaxes([executor.estimate(query, rows) for _ in range(60)], 0, 1)
    np.testing.assert_allclose(((values - expected) / errors).std(axis=0), 1, atol=0.3)
    assert (abs(values.mean(axis=0) - expected) < 4 * errors.mean(axis=0) / 60**0.5).all()


def test_one_circuit_reads_all_zeros_on_forty_qubits():
    circuit = QuantumCircuit(40)
    circuit.ry(2 * np.arccos(0.3**0.5), 0)
    circuit.cx(range(39), range(1, 40))
    executor = Executor("aer:matrix_product_state", 2000, 0)
    values = executor.expectations(Query(circuit, BitStrings.from_labels(["0" * 40])), [[]])
    assert values[0, 0] == pytest.approx(0.3, abs=0.04)
    assert executor.usage.circuits == 1


@pytest.mark.parametrize("width", [1, 4, 15])
def test_states_are_those_of_qiskit_up_to_a_phase(width):
    query, rows, _ = problem(["0" * width], n_rows=9 if width < 15 else 2)
    states = StateProgram(query).states(rows, NO_WEIGHTS)
    expected = [Statevector(query.circuit.assign_parameters(row)).data for row in rows]
    np.testing.assert_allclose(abs(np.vecdot(states, expected)), 1, atol=1e-12)
    np.testing.assert_allclose(np.linalg.norm(states, axis=1), 1, atol=1e-12)


def test_basis_states_give_the_unitary():
    query, rows, _ = problem(["0000"])
    program = StateProgram(query, from_states=True)
    columns = program.states(np.tile(rows[0], (16, 1)), NO_WEIGHTS, np.eye(16))
    assert Operator(columns.T).equiv(Operator(query.circuit.assign_parameters(rows[0])))


@pytest.mark.parametrize("backend", [None, "aer"])
@pytest.mark.parametrize("read", [PauliList(["XZ", "IY"]), BitStrings.every([0, 1], 2)])
@pytest.mark.parametrize("n_weights", [0, 5])
def test_gradients_in_inputs_match_finite_differences(backend, read, n_weights):
    circuit = efficient_su2(2, reps=1)
    parameters = tuple(circuit.parameters)
    circuit.crx(parameters[0] * parameters[-1].sin(), 0, 1)
    query = InputGradientQuery(circuit, read, parameters[n_weights:], parameters[:n_weights])
    rng = np.random.default_rng(1)
    point, cotangent = (
        rng.normal(size=n_weights + 3 * (8 - n_weights)),
        rng.normal(size=(3, len(read))),
    )

    def split(flat):
        return flat[n_weights:].reshape(3, -1), flat[:n_weights]

    def loss(flat):
        return np.sum(cotangent * Executor().expectations(query, *split(flat)))

    expected = [(loss(point + h) - loss(point - h)) / 2e-6 for h in 1e-6 * np.eye(len(point))]
    _, pullback = Executor(backend).differentiate(query, *split(point))
    np.testing.assert_allclose(pullback(cotangent), expected, atol=1e-7)


def test_labels_are_checked():
    assert BitStrings.from_labels(LABELS).to_labels() == LABELS
    with pytest.raises(ValueError, match="equally long"):
        BitStrings.from_labels(["01", "2*"])
