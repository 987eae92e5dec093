import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit
from qiskit.circuit.library import efficient_su2, zz_feature_map
from qiskit.quantum_info import PauliList, random_pauli_list

from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.exact import assembly, scheduling, threads
from tests.execution.exact.reference import (
    assert_matches_statevector,
    compiled,
    ising_query,
    random_query,
    statevector_expectations,
    weight_one,
)

generators = st.integers(0, 2**32).map(np.random.default_rng)


@settings(max_examples=60)
@given(generators, st.integers(1, 8), st.integers(0, 40), st.sampled_from([0, 3]))
def test_random_circuits_match_statevector(rng, n_qubits, n_gates, n_weights):
    assert_matches_statevector(random_query(rng, n_qubits, n_gates, n_weights), rng)


@settings(max_examples=40)
@given(generators, st.integers(6, 9), st.integers(10, 50), st.sampled_from([0, 3]))
def test_random_circuits_cut_into_stages_match_statevector(rng, n_qubits, n_gates, n_weights):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scheduling, "INNER_QUBITS", 3)
        patch.setattr(scheduling, "UNCUT_QUBITS", 5)
        patch.setattr(assembly, "_FIXED_RANK", 2)
        patch.setattr(threads, "_HANDOVER_WORK", 1)
        patch.setattr(threads, "_CALL_WORK", 1)
        assert_matches_statevector(random_query(rng, n_qubits, n_gates, n_weights, 3), rng)


@pytest.mark.parametrize("n_qubits", [13, 15])
def test_wide_circuits_at_the_real_block_sizes(n_qubits):
    rng = np.random.default_rng(n_qubits)
    x, w = ParameterVector("x", n_qubits), Parameter("w")
    circuit = zz_feature_map(n_qubits, reps=1, entanglement="circular").assign_parameters(x)
    for qubit in range(n_qubits):
        circuit.rx(w if qubit % 2 else 0.4, qubit)
        circuit.cx(qubit, (qubit + 5) % n_qubits)
    paulis = weight_one(n_qubits)[::5] + PauliList(
        ["X" * n_qubits, "YX" * 6 + "Y" * (n_qubits - 12)]
    )
    assert_matches_statevector(Query(circuit, paulis, tuple(x), (w,)), rng, n_rows=1)


@pytest.mark.parametrize("entanglement", ["linear", "full", "sca"])
def test_feature_map_then_ansatz(entanglement):
    encoding = zz_feature_map(6, entanglement=entanglement)
    ansatz = efficient_su2(6, entanglement=entanglement, reps=2)
    paulis = weight_one(6) + random_pauli_list(6, 10, seed=0, phase=False)
    query = Query(
        encoding.compose(ansatz), paulis, tuple(encoding.parameters), tuple(ansatz.parameters)
    )
    assert_matches_statevector(query, np.random.default_rng(0))


@pytest.mark.parametrize("n_rows", [1, 7, 8, 9, 17])
def test_rows_that_do_not_fill_the_lanes(n_rows):
    rng = np.random.default_rng(n_rows)
    assert_matches_statevector(random_query(rng, 3, 15), rng, n_rows)


def test_a_row_does_not_depend_on_its_batch():
    program = compiled(ising_query(5, 3))
    rows = np.random.default_rng(0).normal(size=(30_001, 5))
    picked = [0, 8, 12_345, 30_000]
    np.testing.assert_array_equal(
        program.expectations(rows)[picked], program.expectations(rows[picked])
    )


def test_gradient_of_many_rows_has_the_closed_form():
    x, w = Parameter("x"), Parameter("w")
    circuit = QuantumCircuit(1)
    circuit.ry(w * x, 0)
    circuit.ry(w, 0)
    rows, cotangent = np.random.default_rng(0).normal(size=(2, 200_000, 1))
    _, pullback = compiled(Query(circuit, PauliList(["Z"]), (x,), (w,))).differentiate(rows, [2])
    expected = np.sum(cotangent * -(rows + 1) * np.sin(2 * (rows + 1)))
    np.testing.assert_allclose(pullback(cotangent), [expected], rtol=1e-10)


def test_parameters_bind_in_the_order_given_and_not_by_name():
    x, weight = [Parameter(name) for name in ("x2", "x10", "x1")], Parameter("a")
    circuit = QuantumCircuit(4)
    for qubit, parameter in enumerate([*x, weight]):
        circuit.ry(parameter, qubit)
    query = Query(circuit, weight_one(4)[2::3], tuple(x), (weight,))
    values = compiled(query).expectations([[0.1, 0.2, 0.3]], [0.4])
    np.testing.assert_allclose(values, [np.cos([0.1, 0.2, 0.3, 0.4])])


def test_half_turns_and_huge_angles():
    x = Parameter("x")
    circuit = QuantumCircuit(3)
    for _ in range(20):
        circuit.cz([0, 1], [1, 2])
        circuit.ry(x, range(3))
        circuit.rz(x, 1)
    query = Query(circuit, weight_one(3), (x,))
    rows = [[np.pi * k] for k in (0, 1, -1, 2, 3, 1e5 + 1)] + [[1.9e6], [2.1e6], [1e18], [-1e300]]
    np.testing.assert_allclose(
        compiled(query).expectations(rows), statevector_expectations(query, rows), atol=1e-10
    )


def test_arrays_of_any_layout_and_type():
    program = compiled(ising_query(3, 2))
    rows = np.arange(12).reshape(4, 3)
    frozen = rows.astype(float)
    frozen.flags.writeable = False
    strided = np.repeat(frozen, 2, axis=1)[:, ::2]
    expected = program.expectations(rows.tolist())
    for variant in (rows, frozen, strided, np.asfortranarray(rows, np.float32)):
        np.testing.assert_array_equal(program.expectations(variant), expected)


def test_pullback_keeps_the_point_where_it_was_made():
    rng = np.random.default_rng(1)
    program = compiled(random_query(rng, 2, 30))
    rows, weights = rng.normal(size=(3, 2)), rng.normal(size=3)
    values, pullback = program.differentiate(rows, weights)
    expected = pullback(values)
    rows += 1
    weights += 1
    assert expected.any()
    np.testing.assert_array_equal(pullback(values), expected)


def test_no_rows_and_no_inputs():
    assert compiled(ising_query(2, 1)).expectations(np.empty((0, 2))).shape == (0, 6)
    circuit = QuantumCircuit(1)
    circuit.x(0)
    values = compiled(Query(circuit, PauliList(["Z", "-Z", "I"]))).expectations([[], []])
    np.testing.assert_allclose(values, [[-1, 1, 1]] * 2)


def test_working_memory_does_not_grow_with_rows():
    encoding = zz_feature_map(4)
    program = compiled(Query(encoding, weight_one(4)[:1], tuple(encoding.parameters)))
    rows = np.zeros((1_000_000, 4))
    program.expectations(rows[:1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "2")
        tracemalloc.start()
        values = program.expectations(rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak - values.nbytes < 10e6


@pytest.mark.parametrize(
    ("rows", "weights", "message"),
    [
        ([[1.0]], [1, 2, 3], r"`rows` must have shape \(1, 2\)"),
        ([1.0, 2.0], [1, 2, 3], "`rows` must have shape"),
        ([[1.0, 2.0]], [1, 2], r"`weights` must have shape \(3,\)"),
        ([[1.0, np.nan]], [1, 2, 3], "`rows` must be finite"),
        ([[1.0, 2.0]], [1, 2, np.inf], "`weights` must be finite"),
    ],
)
def test_bad_arrays_are_refused(rows, weights, message):
    program = compiled(random_query(np.random.default_rng(0), 2, 5))
    with pytest.raises(ValueError, match=message):
        program.expectations(rows, weights)


def test_a_cotangent_of_the_wrong_shape_is_refused():
    _, pullback = compiled(ising_query(2, 1)).differentiate([[0, 1]], [])
    with pytest.raises(ValueError, match=r"`slopes` must have shape \(1, 6\)"):
        pullback(np.ones((1, 5)))


def test_bad_queries_are_refused():
    query = ising_query(2, 1)
    circuit, paulis, inputs = query.circuit, query.observables, query.inputs
    for bad, message in [
        ((circuit, PauliList(["Z"]), inputs), "circuit's 2 qubits, but act on 1"),
        ((circuit, PauliList(["iZZ"]), inputs), "Hermitian"),
        ((circuit, paulis, inputs[:1]), r"x\[1\].* neither inputs nor weights"),
        ((circuit, paulis, inputs, inputs[:1]), "listed twice"),
    ]:
        with pytest.raises(ValueError, match=message):
            Query(*bad)
