"""Rows are measured until their class is settled."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.quantum_info import Statevector
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from qxor_qiskit import ExecutionOptions, QELMClassifier, Query, make_xor
from qxor_qiskit.circuits.observables import pauli_bank
from qxor_qiskit.execution.engine import Estimate
from qxor_qiskit.execution.shots import with_shot_noise
from qxor_qiskit.models.measuring.rounds import shots_by_round
from tests.models.devices import SecretlyNoisy

X, Y = make_xor(30, random_state=0)
ADAPTIVE = ExecutionOptions(adaptive_shots=True)


def moved(backend, **settings):
    model = QELMClassifier(2, random_state=0, **settings).fit(X, Y)
    return model.set_params(backend=backend, shots=1024, execution=ADAPTIVE)


@given(st.integers(1, 10**9))
def test_rounds_add_up_to_the_shots(shots):
    rounds = shots_by_round(shots)
    assert sum(rounds) == shots
    assert len(rounds) <= 3
    assert min(rounds) >= min(shots, 16)


@pytest.mark.parametrize(
    "readout", [None, SVC(), KNeighborsClassifier(), OutputCodeClassifier(SVC(), random_state=2)]
)
def test_the_classes_stay_for_a_third_of_the_shots(readout):
    exact = QELMClassifier(2, readout=readout).fit(X, Y).predict(X[:60])
    model = moved("aer", readout=readout)
    assert model.plan_predict(X[:60]).shots == 60 * 3 * 1024
    assert np.count_nonzero(model.predict(X[:60]) != exact) <= 1
    assert model.usage_.shots < 60 * 1024


def test_a_row_on_the_boundary_gets_every_shot_and_a_clear_one_few():
    exact = QELMClassifier(2).fit(X, Y)
    line = np.column_stack([np.linspace(-1, 1, 2001), np.ones(2001)])
    boundary = line[np.abs(exact.decision_function(line)).argmin()]
    model = moved(SecretlyNoisy(up=0, down=0, gate=0), adapt=False)
    model.predict([boundary, X[exact.decision_function(X).argmax()]])
    sent = [(len(circuits), shots) for circuits, shots in model.backend.submitted]
    assert sent == [(6, 64), (3, 192), (3, 768)]


def test_probabilities_take_every_shot():
    model = moved("aer")
    model.predict_proba(X[:2])
    assert model.usage_.shots == 2 * 3 * 1024


def test_an_interrupted_round_resumes():
    rows = np.vstack([X[:6], [[0, 0], [0.02, 1]]])
    whole = moved(SecretlyNoisy()).set_params(
        execution=ExecutionOptions(adaptive_shots=True, store=False)
    )
    expected = whole.predict(rows)
    with pytest.raises(ValueError, match="no credit"):
        moved(SecretlyNoisy({("submit", 3): ValueError("no credit")})).predict(rows)
    model = moved(SecretlyNoisy())
    np.testing.assert_array_equal(model.predict(rows), expected)
    assert len(model.backend.jobs) == len(whole.backend.jobs) - 2
    assert model.usage_ == whole.usage_


def test_imitated_noise_has_the_covariance_of_real_shots():
    circuit = QuantumCircuit(2)
    circuit.ry(0.9, 0)
    circuit.ry(2.0, 1)
    outcomes = np.array([[1, 1, 1], [-1, 1, -1], [1, -1, -1], [-1, -1, 1]])
    chances = Statevector(circuit).probabilities()
    covariance = np.cov(outcomes.T, aweights=chances, bias=True)
    rows = np.ones((20_000, 1))
    estimate = Estimate(rows * (chances @ outcomes), rows * np.sqrt(covariance.diagonal()))
    query = Query(circuit, pauli_bank(["Z0", "Z1", "Z0 Z1"], 2))
    drawn = with_shot_noise(query, estimate, np.random.default_rng(0))
    np.testing.assert_allclose(np.cov(drawn.T), covariance, atol=0.03)
