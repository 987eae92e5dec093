"""The approximate engine and ideal shots, against state vectors, density matrices and Aer."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import efficient_su2, zz_feature_map
from qiskit.quantum_info import DensityMatrix, PauliList
from qiskit_aer.noise import amplitude_damping_error

from benchmarks.accuracy.approximation import KINDS, random_circuit
from qxor_qiskit import (
    BackendTooSmall,
    ExecutionOptions,
    Executor,
    QELMClassifier,
    QELMFeatures,
    Query,
    diagnose,
    kicked_ising,
    rehearsal,
)
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.observables import pauli_bank
from qxor_qiskit.execution.noisy.simulation import NoisySimulation
from qxor_qiskit.execution.noisy.windows import WindowMeans
from qxor_qiskit.execution.simulators.rehearsal import RehearsalAdapter, ideal_device
from tests.execution.queries import chain, random_rows, statevector_answer
from tests.models.lifelike import Lifelike


def asked(circuit, bank="weight-one"):
    return Query(circuit, pauli_bank(bank, circuit.num_qubits), tuple(circuit.parameters))


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize(
    "query",
    [
        asked(kicked_ising(6, 9, 3), "weight-two"),
        asked(kicked_ising(12, 2, 3), "disjoint-pairs"),
        asked(zz_feature_map(5)),
        chain(11, steps=1, observables="same-axis-pairs"),
        Query(
            kicked_ising(4, 1, 1).assign_parameters([0.3]), PauliList(["-IIXY", "IIII", "-IIII"])
        ),
    ],
    ids=["narrow ring", "shallow ring", "all to all", "far pairs", "signs"],
)
def test_what_fits_a_window_is_exact(query):
    rows = random_rows(query, 9)
    values = Executor("approximate").expectations(query, rows)
    np.testing.assert_allclose(values[[0, 8]], statevector_answer(query, rows[[0, 8]]), atol=1e-5)


def test_resets_damping_and_probabilities_agree_with_a_density_matrix():
    circuit = efficient_su2(6, reps=1, entanglement="pairwise")
    circuit = circuit.assign_parameters(np.arange(circuit.num_parameters))
    circuit.reset(2)
    circuit.append(amplitude_damping_error(0.3), [4])
    circuit.cx(2, 3)
    state, query = DensityMatrix(circuit), asked(circuit)
    expected = [state.expectation_value(one).real for one in query.observables]
    executor = Executor("approximate:5")
    np.testing.assert_allclose(executor.expectations(query, [[]])[0], expected, atol=1e-5)
    chances = executor.expectations(Query(circuit, BitStrings.every([2, 3], 6)), [[]])[0]
    np.testing.assert_allclose(chances, state.probabilities([2, 3]), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_the_stated_error_is_about_the_true_one_and_falls_with_the_window(kind):
    query = asked(random_circuit(kind, 13, np.random.default_rng(4)))
    rows = random_rows(query, 2)
    exact = Executor().expectations(query, rows)
    values, errors = Executor("approximate:4").estimate(query, rows)
    assert 1 / 3 < rms(errors) / rms(values - exact) < 3
    assert rms(Executor("approximate").expectations(query, rows) - exact) < rms(values - exact)


def test_ibms_circuit_is_within_its_target():
    query = asked(kicked_ising(18, 36, 36, input_scale=0.2))
    rows = np.random.default_rng(0).normal(size=(2, 36))
    values, exact = (Executor(one).expectations(query, rows) for one in ("approximate", None))
    assert rms(values - exact) < 0.012 < rms(exact) / 2


def test_gradients_agree_with_the_exact_engine():
    circuit, weight = kicked_ising(4, 2, 2), Parameter("w")
    inputs = tuple(circuit.parameters)
    circuit.ry(2 * weight, [0, 1])
    query = Query(circuit, pauli_bank("weight-one", 4), inputs, (weight,))
    slopes = [
        Executor(one).differentiate(query, [[1, 2], [0, 3]], [0.4])[1](np.ones((2, 12)))
        for one in ("approximate", None)
    ]
    np.testing.assert_allclose(*slopes, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Executor("approximate:2"), "from 3 to 9"),
        (lambda: Executor("approximate:x"), "a number of qubits"),
        (lambda: Executor("approximate", options=ExecutionOptions(max_shots=1)), "cannot apply"),
        (lambda: Executor("approximate").plan(asked(zz_feature_map(12)), 1), "no chain or ring"),
        (lambda: Executor("approximate").plan(chain(9, observables=["Z" * 9]), 1), "on 9 joined"),
        (lambda: Executor("approximate", 9).measure(chain(2), [[0, 0]]), "no counts to keep"),
        (lambda: Executor().expectations(chain(40, 20), np.ones((1, 40))), '"approximate"'),
        (lambda: kicked_ising(5, 1, 1), "even"),
        (lambda: kicked_ising(4, 4, 3), "n_inputs"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("backend", [None, "approximate"])
def test_wide_shots_scatter_as_aers_do(backend):
    wide = QuantumCircuit(100)
    wide.h(0)
    wide.cx(0, 1)
    wide.cx(1, 2)
    wide.ry(0.8, [2, 99])
    names = ["Z0", "Z1", "Z2", "Z0 Z2", "X2", "Z99"]
    rows, executor = np.empty((3000, 0)), Executor(backend, 50, 0)
    values, errors = executor.estimate(Query(wide, pauli_bank(names, 100)), rows)
    narrow = QuantumCircuit.from_instructions(wide.data[:-1], qubits=wide.qubits[:3])
    narrow.add_bits(wide.qubits[99:])
    narrow.ry(0.8, 3)
    query = Query(narrow, pauli_bank([*names[:-1], "Z3"], 4))
    on_aer = Executor("aer", 50, 0)
    expected = on_aer.expectations(query, rows)
    np.testing.assert_allclose(values.mean(axis=0), expected.mean(axis=0), atol=0.012)
    np.testing.assert_allclose(50 * np.cov(values.T), 50 * np.cov(expected.T), atol=0.15)
    np.testing.assert_allclose(errors.mean(axis=0), values.std(axis=0), rtol=0.1)
    assert executor.usage.shots == on_aer.usage.shots


@pytest.mark.parametrize(("backend", "width"), [("aer", 4), (None, 16)])
def test_random_bases_are_unbiased_and_count_as_circuits(backend, width):
    query = chain(width, steps=1, observables="disjoint-pairs")
    rows, options = random_rows(query, 2), ExecutionOptions(random_bases=30)
    values, errors = (executor := Executor(backend, 200, 0, options)).estimate(query, rows)
    assert 0.7 < rms((values - Executor().expectations(query, rows)) / errors) < 1.3
    assert 2 * 30 <= executor.usage.circuits == executor.plan(query, 2).circuits


def test_noisy_windows_agree_with_a_density_matrix_and_know_their_error():
    device, query = rehearsal(Lifelike(9), noise_scale=3), chain(9, steps=6)
    adapter, rows = RehearsalAdapter(device), random_rows(query, 2)
    executor = Executor(device)
    [compiled, *_] = executor._engine.programs.plain(query).compiled_circuits
    simulation = NoisySimulation(compiled, adapter._rehearsal.noise, 1e-3)
    means, angles = simulation.means(None), simulation.circuit.angles(rows)
    exact = means.exact.means(angles, None)[0]
    for _ in range(2):
        values, stated = means.windows.means(angles, None)
        assert 1e-6 < (true := np.abs(values - exact).max()) < stated
        means.windows.give_up(2)
    assert stated < 30 * true


def test_a_model_beyond_exact_reach_is_rehearsed_corrected_and_diagnosed():
    rng = np.random.default_rng(0)
    X, device = rng.normal(size=(24, 3)), rehearsal(Lifelike(32))
    settings = {"time": 1.0, "trotter_steps": 15, "observables": ["Z15", "X16"]}
    model = QELMClassifier(32, backend="approximate:4", **settings).fit(X, X[:, 1] > 0)
    found = diagnose(model, X, groups="qubits")
    assert found.is_approximate
    assert found.eigentasks["qubits"].tolist() == [(15,), (16,)]
    labels = model.predict(X[:4])
    model.set_params(backend=device, execution=ExecutionOptions(suppress_errors=False))
    assert WindowMeans.description in model.plan_predict(X[:4]).simulation
    np.testing.assert_array_equal(model.predict(X[:4]), labels)
    assert "approximate engine" in str(model.adaptation_)


def test_what_cannot_be_simulated_is_still_planned():
    model = QELMFeatures(encoding=zz_feature_map(26, reps=3), reservoir=None, observables=["Z0"])
    model.set_params(backend="fake:forte", shots=100).fit(np.eye(26))
    with pytest.raises(BackendTooSmall, match="cannot simulate this circuit"):
        model.transform(np.eye(26))
    assert model.plan_predict(np.eye(26)).cost > 0
    # A deeper one is refused before it is compiled.
    with pytest.raises(BackendTooSmall, match="too large to simulate"):
        model.set_params(encoding=zz_feature_map(26, reps=8)).fit_transform(np.eye(26))


def ghz_echo(width):
    """A phase on the far end of a GHZ state, brought back to qubit 0."""
    there = QuantumCircuit(width)
    there.h(0)
    there.cx(range(width - 1), range(1, width))
    circuit = there.copy()
    circuit.rz(0.3, width - 1)
    return Query(circuit.compose(there.inverse()), PauliList(["I" * (width - 1) + "Z"]))


def test_a_correlation_that_no_window_holds_counts_as_error():
    with pytest.warns(UserWarning, match="is off by 0.96"):
        values, errors = Executor("approximate").estimate(ghz_echo(30), [[]])
    assert errors.item() == pytest.approx(abs(values.item() - np.cos(0.3)), abs=1e-3)


def test_a_rehearsal_leaves_windows_that_lose_a_correlation(monkeypatch):
    monkeypatch.setattr("qxor_qiskit.execution.noisy.sweep.SweepMeans.seconds", lambda *_: 100.0)
    executor = Executor(ideal_device(30, 1e-3), options=ExecutionOptions(optimization_level=0))
    assert "neighbouring" in executor.plan(ghz_echo(30), 1).simulation[0]
    assert executor.expectations(ghz_echo(30), [[]]).item() == pytest.approx(np.cos(0.3), abs=1e-3)


@pytest.mark.parametrize("gate", ["crx", "cry", "crz", "cp"])
def test_controlled_rotations_take_free_angles(gate):
    circuit, x = QuantumCircuit(2), Parameter("x")
    circuit.ry(1.0, [0, 1])
    getattr(circuit, gate)(x, 0, 1)
    query = Query(circuit, PauliList(["XI", "ZZ", "IY"]), (x,))
    found, exact = (Executor(one).expectations(query, [[0.7]]) for one in ("approximate", None))
    np.testing.assert_allclose(found, exact, atol=1e-5)
