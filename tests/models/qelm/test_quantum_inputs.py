"""States and amplitudes as inputs, against Qiskit's own state classes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit.circuit import Instruction, ParameterVector, QuantumCircuit
from qiskit.quantum_info import (
    DensityMatrix,
    Pauli,
    Statevector,
    random_density_matrix,
    random_hermitian,
    random_statevector,
    state_fidelity,
)

from qxor_qiskit import (
    ExecutionOptions,
    QELMClassifier,
    QELMFeatures,
    QELMRegressor,
    load_model,
    rehearsal,
    save_model,
)
from tests.conformance.strict import StrictBackend
from tests.models.devices import misreading

MIXED = [random_density_matrix(4, rank=1 + seed % 4, seed=seed) for seed in range(100)]
WITNESS = random_hermitian(4, seed=0)
VALUES = np.array([state.expectation_value(WITNESS).real for state in MIXED])
PAIR = [[1, 0], [0, 1]]


def bare(**settings):
    return QELMFeatures(**{"encoding": "state", "reservoir": None} | settings)


def witness(width=5):
    settings = {"encoding": "state", "reservoir": "random", "observables": "probabilities"}
    return QELMRegressor(width, random_state=0, **settings).fit(MIXED[:60], VALUES[:60])


@given(st.integers(1, 4), st.integers(0, 1000), st.floats(0, 0.8))
def test_any_state_is_prepared(width, seed, gaps):
    vector = random_statevector(2**width, seed).data
    vector[1:] *= np.random.default_rng(seed).random(len(vector) - 1) > gaps
    vector /= np.linalg.norm(vector)
    assert state_fidelity(Statevector(bare().fit([vector]).bind(vector)), vector) > 1 - 1e-12


@given(st.integers(1, 20), st.integers(0, 1000), st.sampled_from([1e-200, 1, 1e200]))
def test_amplitudes_are_the_padded_and_normalised_row(columns, seed, size):
    row = np.random.default_rng(seed).normal(size=columns)
    state = Statevector(bare(encoding="amplitude").fit([size * row]).bind(size * row)).data
    expected = np.pad(row / np.linalg.norm(row), (0, len(state) - columns))
    assert len(state) < max(2 * columns, 3)
    np.testing.assert_allclose(state, expected, atol=1e-12)


def test_states_of_every_kind_take_the_lowest_qubits():
    bell, lost = QuantumCircuit(2), QuantumCircuit(2)
    bell.h(0)
    bell.cx(0, 1)
    lost.compose(bell, inplace=True)
    lost.reset(0)
    states = [bell, lost, MIXED[3], MIXED[1].data, random_statevector(4, 0), [0, 1j, 0, 0]]
    model = bare(n_qubits=3, observables="weight-two").fit(states[:1])
    wide = [DensityMatrix.from_label("0").tensor(DensityMatrix(state)) for state in states]
    labels = model.query_.observables.to_labels()
    expected = [[state.expectation_value(Pauli(p)).real for p in labels] for state in wide]
    np.testing.assert_allclose(model.transform(states), expected, atol=1e-12)


def test_a_linear_witness_of_unseen_mixed_states_is_exact(tmp_path):
    save_model(witness(None), tmp_path / "witness.qxor")
    model = load_model(tmp_path / "witness.qxor")
    assert model.circuit_.num_qubits == 5
    np.testing.assert_allclose(model.predict(MIXED[60:]), VALUES[60:], rtol=0, atol=1e-8)


def test_the_witness_errs_as_one_over_the_root_of_the_shots():
    model = witness().set_params(backend="aer")
    errors = [
        np.sqrt(np.mean((model.set_params(shots=shots).predict(MIXED[60:]) - VALUES[60:]) ** 2))
        for shots in (40, 4000)
    ]
    np.testing.assert_allclose(np.divide(errors[:-1], errors[1:]), 10, rtol=0.4)


def test_a_moved_witness_undoes_readout_error():
    model = witness(4).set_params(backend=rehearsal(misreading(0.02, 0.1)))
    np.testing.assert_allclose(model.predict(MIXED[60:]), VALUES[60:], atol=1e-3)
    assert np.abs(model.set_params(adapt=False).predict(MIXED[60:]) - VALUES[60:]).max() > 0.1


def test_a_provider_runs_each_pure_part_as_planned():
    model = bare(observables=["X0 Y1", "X0"], random_state=0).fit(MIXED)
    exact = model.transform(MIXED[:3])
    model.set_params(backend=(backend := StrictBackend()), shots=2000)
    plan = model.plan_predict(MIXED[:3])
    assert plan == model.plan_fit(MIXED[:3])
    values, errors = model.estimate(MIXED[:3])
    assert plan.circuits == len(backend.circuits) == 1 + 2 + 3
    assert np.all(np.abs(values - exact) < 4 * errors)
    assert errors.max() < 0.023


def test_mixed_states_take_adaptive_shots():
    y = np.median(VALUES) < VALUES
    model = QELMClassifier(encoding="state", observables="weight-two", random_state=0).fit(MIXED, y)
    exact = model.predict(MIXED[:30])
    model.set_params(backend=rehearsal(misreading(0.02, 0.1)), shots=4096)
    model.set_params(execution=ExecutionOptions(adaptive_shots=True))
    plan = model.plan_predict(MIXED[:30])
    assert np.mean(model.predict(MIXED[:30]) == exact) > 0.9
    assert model.usage_.shots < plan.shots / 2


def free_circuit():
    circuit = QuantumCircuit(1)
    circuit.ry(ParameterVector("a", 1)[0], 0)
    return circuit


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ([[1, 0], [1, 1]], "State 1 must be normalised, but has the norm 1.41"),
        ([np.eye(2)], "has the trace 2"),
        ([np.diag([1.5, -0.5])], "must be positive"),
        ([[[0.5, 0.5], [0, 0.5]]], "not Hermitian"),
        ([[1, 0], MIXED[0]], "state 0 has 1 qubits and state 1 has 2"),
        ([[1, 0, 0]], "size 2, 4, 8"),
        ([[np.nan, 1]], "must be finite"),
        ([np.eye(1, 2**13)[0]], "at most 12 qubits"),
        ([free_circuit()], "free parameters"),
        (["01"], "State 0 must be a vector"),
        (MIXED[0], "even for one state"),
        ([], "a list of state vectors"),
    ],
)
def test_bad_states_are_refused(states, message):
    with pytest.raises(ValueError, match=message):
        bare().fit(states)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bare().fit(PAIR).transform(MIXED), "states of 1 qubits, but these have 2"),
        (lambda: bare(n_qubits=1).fit(MIXED), "`n_qubits` must be at least 2"),
        (lambda: bare(alpha=2).fit(PAIR), "`alpha` cannot act"),
        (lambda: bare(n_uploads=2).fit(PAIR), "`n_uploads` cannot act"),
        (lambda: bare(measure_once=True).fit(PAIR), "`measure_once` takes neither"),
        (lambda: bare().fit(MIXED).bind(MIXED[1]), "must be a pure state"),
        (lambda: bare(encoding="amplitude").fit_transform([[1, 2], [0, 0]]), "row 1 is all zeros"),
        (lambda: bare(encoding="amplitude").fit(np.ones((1, 5000))), "4,096 amplitudes"),
    ],
)
def test_what_cannot_work_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_raw_feature_vector_points_to_the_amplitude_encoding():
    placeholder = type("ParameterizedInitialize", (Instruction,), {})
    circuit = QuantumCircuit(1)
    circuit.append(placeholder("ParameterizedInitialize", 1, 0, ParameterVector("x", 2)[:]), [0])
    with pytest.raises(ValueError, match="encoding='amplitude'"):
        QELMFeatures(encoding=circuit).fit(PAIR)
