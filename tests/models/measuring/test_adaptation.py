"""A model that is moved to a noisy backend corrects for it."""

import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from sklearn.datasets import make_friedman1

from qxor_qiskit import (
    Budget,
    BudgetExceeded,
    ExecutionOptions,
    QELMClassifier,
    QELMFeatures,
    QELMRegressor,
    Query,
    WeakSignalWarning,
    load_model,
    rehearsal,
    save_model,
    xor_qelm,
)
from qxor_qiskit.circuits.observables import pauli_bank
from qxor_qiskit.execution.engine import Estimate
from qxor_qiskit.models.measuring.correction import ROW_COUNTS
from qxor_qiskit.models.measuring.response import fit_response
from qxor_qiskit.models.width import widest_cone
from tests.models.devices import SecretlyNoisy, misreading

X = np.random.default_rng(0).normal(size=(140, 2))
Y = X[:, 0] - X[:, 1] + X[:, 0] * X[:, 1]
TRAIN, TEST = slice(100), slice(100, None)


def regressor(**settings):
    return QELMRegressor(2, random_state=0, **settings).fit(X[TRAIN], Y[TRAIN])


def moved(backend, **settings):
    return regressor().set_params(backend=backend, **{"shots": 2000} | settings)


def circuits_of(model, rows=X[:2]):
    """What a prediction runs, which must be what its plan says."""
    before, plan = len(model.backend.circuits), model.plan_predict(rows)
    model.predict(rows)
    assert len(model.backend.circuits) - before == plan.circuits
    return plan.circuits


@pytest.mark.parametrize("measure_once", [False, True])
def test_readout_error_is_found_and_undone(measure_once):
    model = regressor(observables="weight-one")
    exact = model.predict(X[TEST])
    model.set_params(backend=misreading(0.03, 0.2), measure_once=measure_once)
    np.testing.assert_allclose(model.predict(X[TEST]), exact, atol=1e-4)
    np.testing.assert_allclose(model.adaptation_.slopes, 1 - 0.03 - 0.2, atol=1e-6)
    np.testing.assert_allclose(model.adaptation_.offsets, 0.2 - 0.03, atol=1e-6)
    assert np.abs(model.set_params(adapt=False).predict(X[TEST]) - exact).max() > 0.5


@pytest.mark.parametrize("bank", ["same-axis-pairs", "same-axis", "weight-two"])
def test_lopsided_readout_is_undone_for_products_too(bank):
    model = QELMRegressor(3, observables=bank).fit(X[TRAIN], Y[TRAIN])
    exact = model.predict(X[TEST])
    found = model.set_params(backend=misreading(0.03, 0.2)).predict(X[TEST])
    np.testing.assert_allclose(found, exact, atol=1e-4)


def test_a_loaded_model_adapts_where_no_errors_are_stated(tmp_path):
    save_model(regressor(), tmp_path / "model.qxor")
    model = load_model(tmp_path / "model.qxor", SecretlyNoisy()).set_params(shots=4000)
    assert model.score(X[TEST], Y[TEST]) > 0.9
    assert "8 reference rows" in str(model.adaptation_)
    assert model.set_params(adapt=False).score(X[TEST], Y[TEST]) < 0.8


def test_a_model_fitted_under_noise_adapts_towards_that_noise():
    home = misreading(0.25, 0.05)
    model = regressor(backend=home)
    at_home = model.predict(X[TEST])
    assert model.adaptation_ is None
    away = model.set_params(backend=misreading(0.0, 0.1)).predict(X[TEST])
    np.testing.assert_allclose(away, at_home, atol=1e-4)


def test_what_needs_no_correction_pays_for_none():
    assert moved("aer").plan_predict(X[:2]).circuits == 6
    assert circuits_of(moved(SecretlyNoisy(), adapt=False)) == 6
    assert regressor(backend=misreading(0.1, 0.1), shots=99).plan_predict(X[:2]).circuits == 6
    preset = xor_qelm().fit(X, Y > 0).set_params(backend=SecretlyNoisy())
    assert circuits_of(preset) == 6


def test_features_stay_as_measured():
    model = regressor(observables="weight-one")
    exact = model.features_.transform(X[:3])
    model.set_params(backend=misreading(0.1, 0.1)).predict(X[:3])
    np.testing.assert_allclose(model.features_.transform(X[:3]), 0.8 * exact, atol=1e-9)


def test_reference_rows_share_the_job_of_their_call_and_grow_with_it():
    model = moved(SecretlyNoisy(), shots=500)
    counts = [circuits_of(model, X[:size]) // 3 - size for size in (1, 1, 32, 64)]
    assert counts == [4, 4, 8, 16]
    assert len(model.backend.jobs) == 4
    assert model.usage_.circuits == len(model.backend.circuits)


def test_the_budget_counts_reference_rows():
    model = moved(SecretlyNoisy(), execution=ExecutionOptions(budget=Budget(circuits=17)))
    with pytest.raises(BudgetExceeded):
        model.predict(X[:2])
    assert not model.backend.jobs


@pytest.mark.parametrize(("before", "after"), [(0.01, 0.2), (0.25, 0.01)])
def test_an_unstated_change_of_the_device_is_corrected_at_once(before, after):
    model = moved(SecretlyNoisy(up=before, down=before), shots=8000)
    model.predict(X[:4])
    model.backend.degrade(up=after, down=after)
    assert model.score(X[TEST], Y[TEST]) > 0.9


def test_an_interrupted_call_repeats_no_reference_row():
    options = ExecutionOptions(max_circuits=12)
    whole = moved(SecretlyNoisy(), execution=replace(options, store=False)).predict(X[:2])
    failing = SecretlyNoisy({("submit", 2): ValueError("no credit")})
    with pytest.raises(ValueError, match="no credit"):
        moved(failing, execution=options).predict(X[:2])
    model = moved(SecretlyNoisy(), execution=options)
    np.testing.assert_array_equal(model.predict(X[:2]), whole)
    assert len(model.backend.circuits) == 6


def test_a_device_without_signal_is_reported():
    model = QELMClassifier(2, random_state=0).fit(X, Y > 0)
    model.set_params(backend=SecretlyNoisy(dead=range(5)), shots=1000)
    with pytest.warns(WeakSignalWarning, match="too little signal"):
        probabilities = model.predict_proba(X[:8])
    assert model.adaptation_.signal < 0.2
    assert len(model.adaptation_.dead) == 9
    assert np.isfinite(probabilities).all()


def test_a_copy_on_another_backend_has_its_own_correction():
    model = regressor(observables="weight-one").set_params(backend=misreading(0.1, 0.1))
    first = model.predict(X[:3])
    other = copy.copy(model).set_params(backend=misreading(0.2, 0.2))
    np.testing.assert_allclose(other.predict(X[:3]), first, atol=1e-4)


def test_adapt_must_be_a_flag():
    with pytest.raises(ValueError, match="`adapt` must be True or False"):
        regressor(adapt="no")


@given(st.integers(0, 10_000), st.sampled_from(ROW_COUNTS), st.floats(0.5, 1))
def test_faint_observables_never_get_wild_gains(seed, n_rows, slope):
    rng = np.random.default_rng(seed)
    exact = rng.normal(size=(n_rows, 30)) * np.geomspace(1e-6, 0.5, 30)
    errors = np.full_like(exact, 1 / 32)
    measured = Estimate(slope * exact + 0.1 + rng.normal(0, errors), errors)
    response = fit_response(
        Query(QuantumCircuit(10), pauli_bank("weight-one", 10)), exact, measured
    )
    # One that the shots swamp may be left out.
    assert ((response.gains >= 0) & (response.gains * slope < 1.35)).all()
    np.testing.assert_allclose(response.gains[-2:] * slope, 1, atol=0.35)


def test_a_regression_is_shielded_from_the_noise_in_faint_features():
    rows, y = make_friedman1(400, 5, random_state=0)
    model = QELMRegressor(random_state=0).fit(rows[:300], y[:300])
    model.set_params(backend=rehearsal(misreading(0.02, 0.1)), shots=1024)
    assert model.score(rows[300:], y[300:]) > 0.87


def test_the_filter_keeps_a_column_that_is_nearly_always_zero():
    rows = np.column_stack([X[:, 0], np.arange(len(X)) == 7])
    model = QELMRegressor(2, random_state=0).fit(rows, rows[:, 0] + 5 * rows[:, 1])
    model.set_params(backend=misreading(0.05, 0.05), shots=4000)
    assert np.diff(model.predict([[0, 0], [0, 1]])) > 3.5


def test_a_saved_series_is_still_corrected(tmp_path):
    model = regressor().set_params(backend=misreading(0.03, 0.2), measure_once=True)
    before = model.predict(X[TEST])
    save_model(model, tmp_path / "model.qxor")
    np.testing.assert_allclose(load_model(tmp_path / "model.qxor").predict(X[TEST]), before)


def test_a_saved_model_knows_where_it_was_fitted(tmp_path):
    save_model(regressor(backend=misreading(0.1, 0.1), shots=99), tmp_path / "m.qxor")
    assert load_model(tmp_path / "m.qxor", misreading(0.1, 0.1)).plan_predict(X[:2]).circuits == 6
    assert load_model(tmp_path / "m.qxor", misreading(0.1, 0.2)).plan_predict(X[:2]).circuits == 18


@pytest.mark.parametrize(("steps", "width"), [(1, 8), (8, 30)])
def test_a_wide_shallow_circuit_counts_as_quick_to_simulate(steps, width):
    features = QELMFeatures(30, trotter_steps=steps, observables="same-axis-pairs").fit(X)
    assert widest_cone(features.query_) == width


def test_a_fit_under_unknown_noise_is_not_corrected_towards_exact_values(monkeypatch):
    monkeypatch.setattr("qxor_qiskit.models.measuring.bare.widest_cone", lambda query: 21)
    model = regressor(backend=misreading(0.1, 0.1)).set_params(backend=misreading(0.1, 0.11))
    with pytest.warns(UserWarning, match="cannot adapt"):
        assert model.score(X[TEST], Y[TEST]) > 0.9


def test_a_classifier_warns_when_a_dead_qubit_changes_many_classes():
    rows = np.random.default_rng(0).normal(size=(160, 3))
    model = QELMClassifier(reservoir=None, random_state=0).fit(rows, rows.sum(axis=1) > 0)
    model.set_params(backend=SecretlyNoisy(dead=[0]), shots=1000)
    model.set_params(execution=ExecutionOptions(initial_layout=[0, 1, 2]))
    with pytest.warns(WeakSignalWarning, match="changed the class of"):
        model.predict(rows[:100])
    assert model.adaptation_.signal > 0.5


def test_reference_rows_follow_the_correlations_of_the_training_rows():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 1)) * [1, 1, -1] + rng.normal(0, 0.1, (500, 3))
    model = QELMRegressor(scale=False).fit(rows / 2, rows[:, 0])
    correlations = np.corrcoef(model.meter_.reference_rows(1000).T)
    np.testing.assert_allclose(correlations[0, 1:], [0.9, -0.9], atol=0.1)


def test_a_classifiers_products_are_corrected_without_any_filter():
    # Z0 Z1 is read as (a Z0 + b)(a Z1 + b), so the leak of Z0 and Z1 into it is known exactly.
    model = QELMClassifier(2).fit(X[TRAIN], X[TRAIN].prod(axis=1) > 0)
    exact = model.decision_function(X[TEST])
    found = model.set_params(backend=misreading(0.03, 0.3)).decision_function(X[TEST])
    np.testing.assert_allclose(found, exact, atol=1e-5)


def test_eight_threads_share_a_moved_model():
    model = moved("fake:manila", shots=None)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model.predict, [X[:5]] * 8))
    np.testing.assert_allclose(results, [moved("fake:manila", shots=None).predict(X[:5])] * 8)
    assert model.usage_ == 8 * model.plan_predict(X[:5])


def test_a_copy_keeps_its_own_usage():
    model = moved("aer")
    model.predict(X[:2])
    twin = copy.copy(model)
    twin.predict(X[:2])
    assert (model.usage_.circuits, twin.usage_.circuits) == (6, 12)
