"""Models on a device that is worse than it states, and on all the places of a wide one."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_friedman1

from qxor_qiskit import (
    ExecutionOptions,
    Executor,
    QELMClassifier,
    QELMFeatures,
    QELMRegressor,
    WeakSignalWarning,
    tomography,
)
from tests.execution.queries import chain, plain, random_rows, used_qubits
from tests.models.lifelike import Lifelike


def measured_qubits(job):
    return sorted(set().union(*map(used_qubits, job.circuits)))


def test_a_deep_model_survives_what_spoils_it_unsuppressed():
    X, y = load_digits(n_class=6, return_X_y=True)
    model = QELMClassifier(4, trotter_steps=8, time=2.0, random_state=0).fit(X[100:], y[100:])
    exact, errors = model.decision_function(X[:40]), []
    for options in (plain(), None):
        model.set_params(backend=Lifelike(4, 2), shots=8192, execution=options)
        errors.append(np.std(model.decision_function(X[:40]) - exact))
    assert errors[1] < 0.7 * errors[0]


@pytest.mark.parametrize(
    ("options", "share"), [({}, 0.15), ({"readout_mitigation": True, "rows_per_circuit": 2}, 0.0)]
)
def test_a_bad_qubit_is_named_done_without_and_then_avoided(options, share):
    X, y = make_friedman1(260, 5, random_state=0)
    model = QELMRegressor(5, random_state=0).fit(X[60:], y[60:])
    model.set_params(execution=ExecutionOptions(**options))
    healthy = Lifelike(14)
    score = model.set_params(backend=healthy, shots=4096).score(X[:60], y[:60])
    assert not model.adaptation_.bad_qubits

    bad = measured_qubits(healthy.jobs[0])[1]
    model.set_params(backend=(device := Lifelike(14, weak={bad: share})))
    with pytest.warns(WeakSignalWarning, match=f"qubit {bad} keeps"):
        assert model.score(X[:60], y[:60]) > score - 0.04
    assert model.adaptation_.bad_qubits == {bad: pytest.approx(share, abs=0.07)}
    model.predict(X[:2])
    assert bad not in measured_qubits(device.jobs[-1])


def test_no_row_is_measured_worse_than_another():
    query, device = chain(2, observables=["ZI", "IZ"]), Lifelike(14, weak={1: 0.1, 7: 0.1})
    rows = np.tile(random_rows(query, 1), (6, 1))
    values, errors = Executor(device, 8000).estimate(query, rows)
    assert len(measured_qubits(device.jobs[0])) >= 8
    assert np.abs((values - values.mean(axis=0)) / errors).max() < 4


def test_places_have_an_idle_qubit_between_them():
    device, query = Lifelike(14), chain(3, observables=["ZZZ"])
    Executor(device, 120).expectations(query, random_rows(query, 1))
    used = np.array(measured_qubits(device.jobs[0]))
    runs = np.split(used, 1 + np.flatnonzero(np.diff(used) > 1))
    assert len(runs) > 1
    assert {len(run) for run in runs} == {3}


def test_particular_qubits_are_not_packed():
    device, options = Lifelike(14), ExecutionOptions(initial_layout=[4, 5])
    features = QELMFeatures(2, backend=device, shots=64, execution=options, trotter_steps=1)
    features.fit_transform(np.eye(2))
    assert measured_qubits(device.jobs[-1]) == [4, 5]
    tomography(features.bind([0, 1]), backend=device, shots=64)
    assert len(measured_qubits(device.jobs[-1])) == 2
