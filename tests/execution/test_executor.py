import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import PauliEvolutionGate
from qiskit.circuit.random import random_circuit
from qiskit.primitives import StatevectorSampler
from qiskit.quantum_info import PauliList, SparsePauliOp, Statevector, random_pauli_list
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error, pauli_error
from qiskit_aer.primitives import SamplerV2 as AerSampler
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from scipy.linalg import expm

from qxor_qiskit import ExecutionOptions, NMRBackend, QELMFeatures, make_xor, xor_qelm
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.executor import Executor
from tests.conformance.strict import StrictBackend
from tests.execution.queries import (
    ONE_ROW,
    chain,
    random_rows,
    statevector_answer,
    turned_qubit,
)

AER = AerSimulator()
EQUATOR = np.full((400, 1), np.pi / 2)


def noisy_aer(error, gate, **options):
    noise = NoiseModel(basis_gates=["rz", "sx", "cx"])
    noise.add_all_qubit_quantum_error(error, gate)
    return AerSimulator(noise_model=noise, **options)


def test_the_exact_path_imports_no_provider():
    script = (
        "import sys; from qxor_qiskit.execution.executor import Executor; Executor();"
        "print([name for name in sys.modules if name.startswith('qiskit_')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("backend", "shots", "expected", "is_remote"),
    [
        (None, None, None, False),
        (None, 10, 10, False),
        ("aer", None, None, False),
        ("nmr:ideal", None, None, False),
        ("fake:manila", None, None, False),
        (StatevectorSampler(), None, 4096, False),
        (StrictBackend(), None, 4096, True),
    ],
)
def test_what_no_shots_means(backend, shots, expected, is_remote):
    executor = Executor(backend, shots)
    assert (executor.shots, executor.is_remote) == (expected, is_remote)
    assert executor.is_exact == (backend is None and shots is None)


@given(seed=st.integers(0, 2**31), width=st.integers(1, 4), copies=st.integers(1, 3))
def test_random_circuits_and_paulis_match_the_statevector(seed, width, copies):
    x = ParameterVector("x", width)
    circuit = QuantumCircuit(width)
    for qubit in range(width):
        circuit.rx(2 * x[qubit] - x[0] * x[-1], qubit)
    circuit.compose(random_circuit(width, 3, max_operands=3, seed=seed), inplace=True)
    paulis = random_pauli_list(width, 5, seed=seed, phase=False)
    query = Query(circuit, paulis + -paulis[:1], tuple(reversed(x)))
    rows = random_rows(query, 4, seed)

    values = Executor(AER, options=ExecutionOptions(rows_per_circuit=copies)).expectations(
        query, rows
    )
    np.testing.assert_allclose(values, statevector_answer(query, rows), atol=1e-7)


@pytest.mark.parametrize("backend", ["aer", "nmr:ideal", "fake:manila"])
def test_a_circuit_that_ignores_its_inputs_runs_for_every_row(backend):
    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.ry(x := Parameter("x"), 1)
    values = Executor(backend, 1000, 0).expectations(
        Query(circuit, PauliList(["IZ"]), (x,)), np.zeros((6, 1))
    )
    assert np.abs(values).max() < 0.2
    assert len(np.unique(values)) > 3


@pytest.mark.parametrize("backend", ["aer", "aer:density_matrix", "aer:matrix_product_state"])
def test_jobs_that_cut_across_bases_keep_their_rows_in_order(backend):
    query = chain(3)
    rows = random_rows(query, 5)
    executor = Executor(backend, 2000, 0, ExecutionOptions(max_circuits=4, max_shots=1500))
    np.testing.assert_allclose(
        executor.expectations(query, rows), statevector_answer(query, rows), atol=0.08
    )


def test_values_are_bound_by_parameter_not_by_name():
    x = [Parameter(f"x{index}") for index in (10, 2, 1)]
    circuit = QuantumCircuit(3)
    for qubit, parameter in enumerate(x):
        circuit.ry(parameter, qubit)
    query = Query(circuit, PauliList(["IIZ", "IZI", "ZII"]), tuple(x))
    for backend in AER, StrictBackend(), StatevectorSampler():
        values = Executor(backend, 2000, 0).expectations(query, [[0, np.pi, 1]])
        np.testing.assert_allclose(values, [[1, -1, np.cos(1)]], atol=0.08)


@pytest.mark.parametrize("shots", [None, 20_000])
def test_controlled_rotations_are_bound_on_aer(shots):
    circuit = QuantumCircuit(2)
    circuit.x(0)
    circuit.cry(x := Parameter("x"), 0, 1)
    values = Executor(AER, shots, 0).expectations(
        Query(circuit, PauliList(["ZI"]), (x,)), [[1.0], [2.0]]
    )
    np.testing.assert_allclose(values[:, 0], np.cos([1, 2]), atol=0.03)


def test_idle_qubits_do_not_shift_what_is_read_without_shots():
    circuit = QuantumCircuit(5)
    circuit.ry(1, 3)
    circuit.ry(2, 1)
    values = Executor(AER).expectations(Query(circuit, PauliList(["IZIII", "IIIZI"])), ONE_ROW)
    np.testing.assert_allclose(values[0], np.cos([1, 2]))


def test_an_evolution_gate_stays_exact_when_transpiled():
    hamiltonian = SparsePauliOp(["ZZ", "XI", "IX", "IZ"], [1, 0.9, 0.9, 0.8])
    inner = QuantumCircuit(2)
    inner.append(PauliEvolutionGate(hamiltonian, 2.0), [0, 1])
    circuit = QuantumCircuit(2)
    circuit.append(inner.to_gate(), [1, 0])
    query = Query(circuit, PauliList(["IX", "ZI", "YZ"]))
    state = Statevector(expm(-2j * hamiltonian.to_matrix())[:, 0].copy())
    expected = [[state.expectation_value(pauli) for pauli in PauliList(["XI", "IZ", "ZY"])]]
    np.testing.assert_allclose(Executor(AER).expectations(query, ONE_ROW), expected, atol=1e-7)


def test_noise_reaches_gates_that_were_written_under_other_names():
    # Ry becomes two sx, and each shrinks the Bloch vector by 0.9.
    executor = Executor(noisy_aer(depolarizing_error(0.1, 1), "sx"))
    assert executor.expectations(turned_qubit(), [[1.0]]) == pytest.approx(0.81 * np.cos(1))


def test_an_error_on_measure_counts_without_shots():
    executor = Executor(noisy_aer(pauli_error([("X", 0.1), ("I", 0.9)]), "measure"))
    assert executor.expectations(turned_qubit(), [[0.0]]) == pytest.approx(0.8)


def test_a_device_without_shots_is_the_limit_of_its_fake():
    query = chain(3, steps=3)
    rows = random_rows(query, 2)
    (used := FakeManilaV2()).run(QuantumCircuit(1)).result()
    limit = Executor(used).expectations(query, rows)
    values, errors = Executor(FakeManilaV2(), 40_000, 0).estimate(query, rows)
    assert np.abs(limit - statevector_answer(query, rows)).max() > 0.05
    assert (np.abs(values - limit) < 4 * errors).all()


def test_nmr_is_not_mistaken_for_aer():
    device = NMRBackend("ideal").device.replace_spins(amplitude_error=0.2)
    for shots in None, 20_000:
        value = Executor(NMRBackend(device), shots, 0).expectations(turned_qubit(), [[2.0]])
        assert value == pytest.approx(np.cos(2.4), abs=0.02)


def test_commuting_paulis_share_a_circuit():
    assert Executor(AER, 100).plan(chain(6), 10).circuits == 30
    # Qiskit's own grouping takes 45.
    assert Executor(AER, 100).plan(chain(8, observables="weight-two"), 1).circuits < 20


def test_standard_errors_describe_the_scatter():
    query = chain(2, observables="weight-two")
    rows = np.tile([[0.7, 2.1]], (300, 1))
    values, errors = Executor(AER, 200, 0).estimate(query, rows)
    np.testing.assert_allclose(values.std(axis=0), errors.mean(axis=0), rtol=0.15)


@pytest.mark.parametrize(
    "backend",
    [
        AerSimulator(seed_simulator=1),
        StatevectorSampler(seed=1),
        AerSampler(seed=1),
        NMRBackend("ideal"),
    ],
)
def test_shot_noise_is_independent_yet_repeats(backend):
    def two_calls():
        executor = Executor(backend, 256, 7, ExecutionOptions(max_circuits=100))
        return np.hstack([executor.expectations(turned_qubit(), EQUATOR[:200]) for _ in range(2)])

    first, second = (calls := two_calls()).T
    assert first.std() == pytest.approx(1 / 16, rel=0.2)
    for one, other in (first, second), (first[:100], first[100:]), (first[1:], first[:-1]):
        assert abs(np.corrcoef(one, other)[0, 1]) < 0.3
    np.testing.assert_array_equal(calls, two_calls())


def test_rows_share_no_noise_where_aer_runs_shot_by_shot():
    backend = noisy_aer(depolarizing_error(0.1, 1), "sx", method="statevector")
    # Beyond 2113 shots, one circuit of a job would replay the next one's random numbers.
    assert Executor(backend, 4096).plan(turned_qubit(), 5).jobs == 2
    assert Executor(AER, 4096).plan(turned_qubit(), 5).jobs == 1


def test_a_pickled_executor_goes_on_where_it_was():
    executor, query = Executor("fake:manila", 100, 0), turned_qubit()
    executor.expectations(query, EQUATOR[:5])
    copy = pickle.loads(pickle.dumps(executor))
    assert copy.usage == executor.usage
    np.testing.assert_array_equal(
        copy.expectations(query, EQUATOR[:5]), executor.expectations(query, EQUATOR[:5])
    )


def test_memory_does_not_grow_with_the_rows():
    def peak(count):
        executor = Executor(AER, 16, 0, ExecutionOptions(max_circuits=100))
        tracemalloc.start()
        executor.expectations(turned_qubit(), np.ones((count, 1)))
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    # A result object takes some 4 kB, and a row's answer under 200 bytes.
    assert peak(2000) - peak(200) < 1800 * 400


def test_progress_counts_circuits():
    seen = []
    options = ExecutionOptions(max_circuits=4, progress=lambda *step: seen.append(step))
    Executor(AER, 10, 0, options).expectations(turned_qubit(), EQUATOR[:10])
    assert seen == [("circuits", done, 10) for done in (4, 8, 10)]


@pytest.mark.parametrize("shots", [None, 500])
def test_matrix_product_states_reach_100_qubits(shots):
    X = np.random.default_rng(0).normal(size=(1, 100))
    model = QELMFeatures(100, scale=False, trotter_steps=2).fit(X)
    exact = model.transform(X)
    model.set_params(backend="aer:matrix_product_state", shots=shots, random_state=0)
    np.testing.assert_allclose(model.transform(X), exact, atol=0.2 if shots else 1e-6)


@pytest.mark.parametrize(
    ("backend", "shots", "floor"), [("aer", 4096, 0.96), ("fake:torino", 1024, 0.95)]
)
def test_the_xor_qelm_survives_shots_and_noise(backend, shots, floor):
    X, y = make_xor(random_state=0)
    model = xor_qelm(backend=backend, shots=shots, random_state=0).fit(X[:288], y[:288])
    assert model.score(X[288:], y[288:]) >= floor


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shots": 0}, "`shots` must be a positive integer, but is 0"),
        ({"shots": 2.5}, "`shots` must be a positive integer"),
        ({"shots": 10**12}, "`shots` must be at most"),
        ({"backend": "exact", "shots": 9}, "`shots` must be None on the backend 'exact'"),
        ({"backend": 3}, "`backend` must be None, a name"),
        ({"backend": AerSimulator}, "`backend` must be None, a name"),
        ({"backend": AER, "random_state": -1}, "`random_state` must be"),
        ({"options": {"max_shots": 1}}, "`execution` must be an ExecutionOptions"),
        ({"options": ExecutionOptions(readout_mitigation=True)}, "`readout_mitigation` cannot"),
        ({"options": ExecutionOptions(optimization_level=0)}, "`optimization_level` cannot"),
        ({"backend": AER, "options": ExecutionOptions(max_shots=9)}, "`max_shots` cannot"),
        (
            {"backend": "nmr", "options": ExecutionOptions(zero_noise_factors=(1, 3))},
            "`zero_noise_factors` cannot",
        ),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Executor(**arguments)


@pytest.mark.parametrize(
    "options",
    [
        {"optimization_level": 4},
        {"initial_layout": [1, 1]},
        {"initial_layout": 3},
        {"seed_transpiler": -1},
        {"pass_manager": "fast"},
        {"max_circuits": 0},
        {"budget": 100},
        {"store": True},
        {"retries": -1},
        {"readout_mitigation": "yes"},
        {"zero_noise_factors": (1, 2)},
        {"zero_noise_factors": (3,)},
        {"rows_per_circuit": 0},
        {"progress": "yes"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must be"):
        ExecutionOptions(**options)


@pytest.mark.parametrize(
    ("backend", "query", "rows", "message"),
    [
        (AER, turned_qubit(), [[np.nan]], "must be finite"),
        (AER, turned_qubit(), [1.0], r"must have shape \(1, 1\)"),
        ("nmr", chain(3), np.ones((1, 3)), "needs 3 qubits, but nmr:gemini-lab has 2"),
        (AER, chain(60), np.ones((1, 60)), "aer:matrix_product_state"),
    ],
)
def test_bad_queries_are_refused(backend, query, rows, message):
    with pytest.raises(ValueError, match=message):
        Executor(backend).expectations(query, rows)
