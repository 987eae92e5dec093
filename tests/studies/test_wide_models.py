"""Ideal shots and the approximate engine, as studies, tomography and diagnostics meet them."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from sklearn.datasets import load_wine

from qxor_qiskit import (
    ExecutionOptions,
    QELMClassifier,
    accuracy_study,
    device_graph,
    diagnose,
    tomography,
    transpile_study,
)
from qxor_qiskit.exceptions import ConeTooWide

X, Y = (part[::3] for part in load_wine(return_X_y=True))
SHALLOW = {"n_qubits": 64, "time": 0.5, "trotter_steps": 1, "observables": "weight-one"}
DEEP = {"n_qubits": 40, "time": 2, "trotter_steps": 16, "observables": "weight-one"}


@pytest.mark.parametrize("settings", [SHALLOW, DEEP | {"backend": "approximate:3"}])
def test_an_accuracy_study_takes_any_width(settings):
    study = accuracy_study({"shots": [1000]}, QELMClassifier(**settings), X, Y, repeats=1)
    assert study.table["accuracy"].item() > 0.8


def test_no_study_approximates_a_model_that_has_no_backend():
    study = accuracy_study({"shots": [10]}, QELMClassifier(**DEEP), X, Y, repeats=1)
    assert 'backend="approximate"' in study.table["note"].item()


def test_shots_are_chosen_at_any_width():
    model = QELMClassifier(**SHALLOW, random_state=0).fit(X, Y)
    exact = model.predict(X)
    assert np.mean(model.set_params(shots="auto").predict(X) == exact) > 0.95


def test_refusals_of_wide_shots_name_the_cause():
    options = ExecutionOptions(optimization_level=0)
    with pytest.raises(ValueError, match="`optimization_level` cannot apply"):
        QELMClassifier(**SHALLOW, shots=10, execution=options).fit(X, Y)
    with pytest.raises(ConeTooWide, match="approximate"):
        QELMClassifier(**DEEP, shots=10).fit(X, Y)


@pytest.mark.parametrize(("width", "backend"), [(14, None), (2, "approximate")])
def test_tomography_of_drawn_shots_has_binomial_errors(width, backend):
    circuit = QuantumCircuit(width)
    circuit.ry(1.0, range(width))
    state = tomography(circuit, backend, qubits=[0], shots=2500, method="linear", random_state=0)
    expected = np.sqrt(1 - np.array([np.sin(1), 0, np.cos(1)]) ** 2) / 50
    np.testing.assert_allclose(state.bloch_vector_error, expected, rtol=0.2)


def test_the_rank_at_width_is_that_of_all_features_together():
    found = diagnose(QELMClassifier(**SHALLOW).fit(X, Y), X[:10])
    assert found.rank == 9 < len(found.eigentasks)
    assert "sum over groups" in found._repr_html_()


def test_a_transpile_study_fits_a_model_without_a_reservoir():
    study = transpile_study(QELMClassifier(4, reservoir=None), "aer", X, Y, levels=[1])
    assert study.table[["status", "two_qubit_gates"]].values.tolist() == [["ok", 0]]


def test_a_transpile_study_says_why_it_knows_no_error():
    model = QELMClassifier(14, reservoir="ring", trotter_steps=1)
    table = transpile_study(model, "aer", X, Y, levels=[1], steps=[]).table
    assert table["trotter_error"].isna().all()
    assert "up to 12 qubits" in table["note"].item()


def test_a_device_graph_names_its_limit():
    with pytest.raises(ValueError, match="at most 5"):
        device_graph("fake:manila", 6)
