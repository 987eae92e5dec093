"""Probabilities, operators, several times and data in the Hamiltonian, against plain matrices."""

import numpy as np
import pytest
from qiskit.circuit import Parameter, ParameterVector, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp, Statevector
from scipy.linalg import expm

from qxor_qiskit import QELMClassifier, QELMFeatures, load_model, rehearsal, save_model
from tests.conformance.strict import StrictBackend
from tests.models.devices import misreading

X = np.random.default_rng(0).uniform(-1, 1, (60, 2))
Y = X.prod(axis=1) > 0
ENERGY = SparsePauliOp(["II", "XY", "ZI", "ZZ"], [2, -0.5, 1, 0.25])
A, B = ParameterVector("x", 2)
DRIVEN = SparsePauliOp(["XI", "IX", "ZZ"], [1, 0.7, 0.5]) + SparsePauliOp(
    ["IZ", "ZI", "YX", "II"], np.array([2 * A - 0.3, B, 0.5 * A, B], dtype=object)
)
KINDS = {
    "probabilities": {"observables": "probabilities"},
    "operators": {"observables": [ENERGY, "X0", SparsePauliOp("-ZZ")]},
    "times": {"time": [0.3, 1.0], "observables": "same-axis"},
    "times of probabilities": {"time": [0.3, 1.0], "observables": "probabilities"},
    "driven": {"reservoir": DRIVEN, "encoding": None, "time": [0.5, 1.0]},
    "amplitude": {"encoding": "amplitude"},
}


def features(**settings):
    return QELMFeatures(**{"n_qubits": 2, "scale": False, "random_state": 0} | settings).fit(X)


def test_probabilities_are_in_qiskits_order():
    model = features(observables="probabilities")
    expected = [Statevector(model.bind(row)).probabilities() for row in X[:5]]
    np.testing.assert_allclose(model.transform(X[:5]), expected, atol=1e-12)
    assert model.get_feature_names_out().tolist() == ["P(00)", "P(01)", "P(10)", "P(11)"]
    assert model.set_params(shots=10).plan_predict(X[:5]).circuits == 5


def test_an_operator_is_one_feature():
    model = features(observables=[ENERGY, "X0"])
    states = [Statevector(model.bind(row)) for row in X[:5]]
    expected = [
        [s.expectation_value(o).real for o in (ENERGY, SparsePauliOp("IX"))] for s in states
    ]
    np.testing.assert_allclose(model.transform(X[:5]), expected, atol=1e-12)
    assert model.get_feature_names_out().tolist() == ["operator 0", "X0"]


def test_the_error_of_a_sum_covers_terms_that_err_together():
    bell = QuantumCircuit(2)
    bell.cx(0, 1)
    model = features(reservoir=bell, observables=SparsePauliOp(["IZ", "ZI"]), shots=100)
    values, errors = model.estimate(np.tile([np.pi / 2, 0], (200, 1)))
    np.testing.assert_allclose([values.std(), errors.mean()], 0.2, rtol=0.15)


@pytest.mark.parametrize("steps", [4, "auto", "exact"])
def test_several_times_are_those_models_side_by_side(steps):
    settings = {"trotter_steps": steps, "disorder": 0.2}
    model = features(time=np.array([0, 0.5, 2]), **settings)
    expected = [features(time=time, **settings).transform(X) for time in (0, 0.5, 2)]
    np.testing.assert_allclose(model.transform(X), np.hstack(expected), atol=1e-12)
    assert model.get_feature_names_out()[6] == "X0 at t=0.5"


@pytest.mark.parametrize("seed", [None, np.random.default_rng(0)])
def test_times_share_their_disorder_without_an_integer_seed(seed):
    values = features(time=[1, 1 + 1e-9], disorder=0.5, random_state=seed).transform(X)
    np.testing.assert_allclose(*np.hsplit(values, 2), atol=1e-7)


@pytest.mark.parametrize("operator", [DRIVEN, DRIVEN + SparsePauliOp(["XX"], np.array([A * B]))])
def test_data_in_the_hamiltonian_evolve_as_its_exponential(operator):
    settings = {"encoding": None, "alpha": 0.5, "time": 1.5, "observables": "probabilities"}
    model = features(reservoir=operator, trotter_order=4, trotter_steps=20, **settings)
    matrices = [operator.assign_parameters({A: a, B: b}).to_matrix() for a, b in 0.5 * X[:4]]
    expected = [np.abs(expm(-1.5j * matrix)[:, 0]) ** 2 for matrix in matrices]
    np.testing.assert_allclose(model.transform(X[:4]), expected, atol=1e-5)


def test_a_reservoir_circuit_takes_the_columns_in_numeric_order_beside_the_encoding():
    reservoir = QuantumCircuit(2)
    reservoir.ry(Parameter("w10"), 0)
    reservoir.ry(Parameter("w2"), 1)
    values = features(reservoir=reservoir, observables=["Z0", "Z1"]).transform(X)
    np.testing.assert_allclose(values, np.cos(X + X[:, ::-1]), atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_a_provider_gives_the_same_for_the_planned_cost(kind):
    model = features(**KINDS[kind])
    exact = model.transform(X[:2])
    plan = model.set_params(backend=(backend := StrictBackend()), shots=3000).plan_predict(X[:2])
    values, errors = model.estimate(X[:2])
    assert np.all(np.abs(values - exact) <= 4 * errors + 2e-3)
    assert plan.circuits == len(backend.circuits) == model.usage_.circuits


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_classifier_adapts_and_fits_again(kind, tmp_path):
    model = QELMClassifier(2, **KINDS[kind]).fit(X, Y)
    exact = model.predict_proba(X)
    save_model(model, tmp_path / "model.qxor")
    loaded = load_model(tmp_path / "model.qxor", rehearsal(misreading(0.02, 0.1)))
    np.testing.assert_allclose(
        loaded.predict_proba(X), exact, atol=0.1 if kind == "operators" else 1e-4
    )
    np.testing.assert_allclose(loaded.set_params(backend=None).fit(X, Y).predict_proba(X), exact)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"time": []}, "`time` must be a number, or"),
        ({"time": [1, 1]}, "different ones"),
        ({"time": [1, 2], "reservoir": "random"}, "`time` has no effect"),
        ({"encoding": None}, "must have parameters for the data"),
        ({"reservoir": DRIVEN, "trotter_steps": "exact"}, "a number or 'auto'"),
        ({"reservoir": DRIVEN, "measure_once": True}, "`measure_once` takes neither"),
        ({"reservoir": SparsePauliOp(["XI", "ZI"], np.array([1j * A, B]))}, "must be Hermitian"),
        ({"observables": SparsePauliOp("iXZ")}, "must be Hermitian"),
        ({"observables": [SparsePauliOp("XZZ")]}, "number of qubits must agree"),
        ({"observables": "probabilities", "n_qubits": 30}, "at most 200,000"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        features(**settings)
