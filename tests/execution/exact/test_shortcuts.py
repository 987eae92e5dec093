"""Products of parts, repeated or halved cones and carried tables equal the plain simulation."""

import numpy as np
import pytest
from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit
from qiskit.quantum_info import DensityMatrix, PauliList, random_pauli_list, random_unitary

from qxor_qiskit import QELMFeatures
from qxor_qiskit.circuits.observables import pauli_bank
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.exact import shortcuts
from qxor_qiskit.execution.exact.carry import MemoryCarrier, compile_step
from tests.execution.exact.reference import (
    assert_matches_statevector,
    compiled,
    ising_query,
    random_query,
    statevector_expectations,
)


@pytest.fixture
def count_calls(monkeypatch):
    def count(kind):
        calls, method = [], kind.add_readings
        monkeypatch.setattr(kind, "add_readings", lambda *a: calls.append(method(*a)))
        return calls

    return count


def chain(rng, n_qubits, n_steps, *, uniform):
    inputs, weights = ParameterVector("x", n_qubits), ParameterVector("w", 1)
    circuit = QuantumCircuit(n_qubits)
    for qubit in range(n_qubits):
        circuit.ry(inputs[qubit] if uniform else inputs[qubit] * weights[0], qubit)
    for step in range(n_steps):
        for qubit in [*range(0, n_qubits - 1, 2), *range(1, n_qubits - 1, 2)]:
            circuit.rzz(0.8, qubit, qubit + 1)
        for qubit in range(n_qubits):
            circuit.u(*([0.7, 0.3, step] if uniform else rng.uniform(-2, 2, 3)), qubit)
    return circuit, tuple(inputs), tuple(weights)


@pytest.mark.parametrize("seed", range(6))
def test_products_of_independent_parts_and_their_gradients(seed):
    rng = np.random.default_rng(seed)
    query = random_query(rng, 9, 14, max_arity=2)
    paulis = -random_pauli_list(9, 4, seed=rng, phase=False) + PauliList("I" * 9)
    paulis += pauli_bank("weight-two", 9)[rng.permutation(351)[:20]]
    assert_matches_statevector(Query(query.circuit, paulis, query.inputs, query.weights), rng, 3)


def test_far_pairs_need_no_joint_state():
    query = ising_query(60, 7)
    paulis = pauli_bank(["X20", "Z40", "X20 Z40"], 60)
    row = np.linspace(-1, 1, 60)
    [[x, z, both]] = compiled(Query(query.circuit, paulis, query.inputs)).expectations([row])
    assert both == x * z != 0


def test_qubits_that_are_linked_only_through_a_third_stay_in_one_part():
    circuit = QuantumCircuit(8)
    circuit.h([3, 4])
    circuit.cx([3, 4, 3, 4], [0, 0, 1, 2])
    query = Query(circuit, pauli_bank(["Z0 Z1 Z2", "Z0 Z7"], 8))
    np.testing.assert_allclose(compiled(query).expectations([[]]), [[1, 0]], atol=1e-12)


@pytest.mark.parametrize("second_seed", [0, 1])
def test_cones_with_different_matrices_are_not_copies(second_seed, count_calls):
    calls, inputs = count_calls(shortcuts.RepeatedCone), ParameterVector("x", 12)
    circuit = QuantumCircuit(12)
    for qubit, x in enumerate(inputs):
        circuit.ry(x, qubit)
    for first, seed in [(0, 0), (6, second_seed)]:
        for qubit in range(first, first + 5):
            circuit.unitary(random_unitary(4, seed=seed), [qubit, qubit + 1])
    query = Query(circuit, pauli_bank(["Z5", "Z11"], 12), tuple(inputs))
    assert_matches_statevector(query, np.random.default_rng(0), 1)
    assert bool(calls) == (second_seed == 0)


@pytest.mark.parametrize("uniform", [True, False])
def test_repeated_cones(uniform, count_calls):
    rng, calls = np.random.default_rng(0), count_calls(shortcuts.RepeatedCone)
    circuit, inputs, weights = chain(rng, 14, 2, uniform=uniform)
    query = Query(circuit, pauli_bank("weight-one", 14), inputs, weights)
    assert_matches_statevector(query, rng, 1)
    assert bool(calls) == uniform


@pytest.mark.parametrize("seed", range(3))
def test_halved_cones(seed, count_calls):
    rng, calls = np.random.default_rng(seed), count_calls(shortcuts._Halves)
    circuit, inputs, weights = chain(rng, 15, 6, uniform=False)
    circuit.cx(6, 8)
    circuit.unitary(random_unitary(4, seed=seed), [7, 6])
    paulis = pauli_bank(["X7", "Y7", "Z6 Y7", "Y6 X8"], 15)
    query, rows = Query(circuit, -paulis, inputs, weights), rng.uniform(-2, 2, (1000, 15))
    found = compiled(query).expectations(rows, [0.9])
    assert calls
    expected = statevector_expectations(query, rows[[0, -1]], [0.9])
    np.testing.assert_allclose(found[[0, -1]], expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("is_fixed", [True, False])
def test_a_cone_is_halved_only_if_its_junction_is_fixed(is_fixed, count_calls, monkeypatch):
    monkeypatch.setattr(shortcuts, "UNCUT_QUBITS", 5)
    monkeypatch.setattr(shortcuts, "_LEAST_HALVED_WORK", 0)
    monkeypatch.setattr(shortcuts._Cut, "row_work", -np.inf)
    rng, calls = np.random.default_rng(0), count_calls(shortcuts._Halves)
    circuit, inputs, _ = chain(rng, 7, 3, uniform=True)
    circuit.rx(0.5 if is_fixed else inputs[0], 3)
    assert_matches_statevector(Query(circuit, pauli_bank(["Y3"], 7), inputs), rng)
    assert bool(calls) == is_fixed


def test_a_wide_default_model_gives_what_one_window_of_it_gives(count_calls):
    calls, X = count_calls(shortcuts._Halves), np.random.default_rng(0).uniform(-1, 1, (12, 80))
    found = QELMFeatures(scale=False).fit_transform(X)
    assert calls
    for site in (40, 41):
        window = QELMFeatures(scale=False, observables=["X8", "Y8", "Z8"])
        expected = window.fit_transform(X[:2, site - 8 : site + 9])
        np.testing.assert_allclose(found[:2, 3 * site : 3 * site + 3], expected, atol=1e-10)


def test_a_time_step_whose_encoding_leaves_its_usual_subspace():
    x, circuit = Parameter("x"), QuantumCircuit(2)
    circuit.reset(0)
    circuit.ry(x, 0)
    # Zero below 100, where all the trial inputs lie.
    circuit.rx(abs(x - 100) + x - 100, 0)
    circuit.unitary(random_unitary(4, seed=0), [0, 1])
    circuit.barrier()
    paulis, found = PauliList(["IY", "ZI"]), np.empty((1, 2))
    carrier = compile_step(Query(circuit, paulis, (x,)))
    carrier.carry(np.array([[100.5]]), None, found)
    state = DensityMatrix(circuit.assign_parameters([100.5]))
    assert isinstance(carrier, MemoryCarrier)
    np.testing.assert_allclose(found[0], [state.expectation_value(p).real for p in paulis])
