"""Moves that once changed what a model means, each with its right result."""

import copy
import json
from base64 import b64decode

import numpy as np
import pytest
from sklearn.datasets import load_wine, make_friedman1, make_moons
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from qxor_qiskit import (
    Budget,
    ExecutionOptions,
    QELMClassifier,
    QELMFeatures,
    QELMRegressor,
    QRCRegressor,
    QuantumKernel,
    VQCRegressor,
    WeakSignalWarning,
    load_model,
    save_model,
)
from tests.models.devices import SecretlyNoisy, rehearsed

ROWS, Y = make_friedman1(500, 5, random_state=0)
TRAIN, TEST = (ROWS[:400], Y[:400]), (ROWS[400:], Y[400:])


def test_a_regressor_from_a_device_keeps_its_score_without_one(tmp_path):
    model = QELMRegressor(backend="fake:manila", shots=4096, random_state=0).fit(*TRAIN)
    at_home = model.score(*TEST)
    save_model(model, tmp_path / "model.qxor")
    with pytest.warns(UserWarning, match="saved with the backend"):
        loaded = load_model(tmp_path / "model.qxor")
    assert at_home > 0.92
    assert loaded.set_params(shots=None).score(*TEST) > at_home - 0.01
    assert model.set_params(backend=None, shots=None).score(*TEST) > at_home - 0.01


@pytest.mark.parametrize(
    ("settings", "n_rows"),
    [({"n_qubits": 8, "kind": "projected"}, 120), ({"n_qubits": 4, "n_uploads": 2}, 30)],
)
def test_a_moved_kernel_keeps_its_accuracy(settings, n_rows):
    X, X_test, y, y_test = train_test_split(
        *load_wine(return_X_y=True), train_size=n_rows, test_size=40, random_state=0
    )
    kernel = QuantumKernel(**settings, random_state=0)
    model = make_pipeline(kernel, SVC(kernel="precomputed")).fit(X, y)
    exact = model.score(X_test, y_test)
    kernel.set_params(backend="fake:torino", shots=4096)
    assert model.score(X_test, y_test) >= exact - 0.026 > 0.8


def test_a_noisy_fidelity_has_one_scale():
    kernel = QuantumKernel(3, backend=rehearsed(0.03, 0.02, 0.1), shots=20_000, random_state=0)
    rows = np.vstack([ROWS[:5, :3], ROWS[:1, :3] + 1e-9])
    gram = kernel.fit_transform(rows)
    np.testing.assert_allclose(gram[0, [0, -1]], 1, atol=0.03)
    np.testing.assert_allclose(gram, QuantumKernel(3).fit_transform(rows), atol=0.05)


def test_a_model_fitted_on_a_provider_follows_its_drift():
    backend = SecretlyNoisy(gate=0.005, up=0.01, down=0.01)
    X, y = ROWS[:120, :3], np.sin(np.pi * ROWS[:120, 0] * ROWS[:120, 1]) + ROWS[:120, 2]
    model = QELMRegressor(3, backend=backend, shots=4096, random_state=0).fit(X[:80], y[:80])
    before = model.score(X[80:], y[80:])
    backend.degrade(gate=0.015, up=0.01, down=0.1)
    assert model.score(X[80:], y[80:]) > before - 0.02
    assert model.set_params(adapt=False).score(X[80:], y[80:]) < before - 0.04


def test_ideal_shots_are_no_worse_than_noisy_ones():
    model = QELMRegressor(random_state=0).fit(*TRAIN).set_params(shots=256)
    ideal, noisy = (model.set_params(backend=one).score(*TEST) for one in ("aer", "fake:torino"))
    assert ideal >= noisy > 0.8


def test_the_signal_is_that_of_the_users_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 1)) + 0.05 * rng.normal(size=(400, 3))
    X, y = X / 2, X[:, 0] - X[:, 1]
    # Scaling would whiten these columns, and so leave no weak signal.
    model = QELMRegressor(scale=False, random_state=0).fit(X[:300], y[:300])
    model.set_params(backend="fake:torino", shots=1024)
    with pytest.warns(WeakSignalWarning):
        score = model.score(X[300:], y[300:])
    assert score > 0
    assert model.adaptation_.signal == pytest.approx(score, abs=0.2)


def test_calls_on_single_rows_add_up_to_a_true_signal():
    X = np.random.default_rng(0).normal(size=(140, 3))
    model = QELMRegressor(random_state=0).fit(X[:100], X[:100, 0] * X[:100, 1])
    exact = model.predict(X[100:])
    model.set_params(backend=rehearsed(0.15, 0.02, 0.06), shots=256)
    with pytest.warns(WeakSignalWarning):
        found = np.concatenate([model.predict(row[None]) for row in X[100:]])
    assert model.adaptation_.signal == pytest.approx(max(0, r2_score(exact[8:], found[8:])))


@pytest.mark.filterwarnings("error")
def test_rows_that_stop_early_are_no_weak_signal():
    X, y = make_moons(200, noise=0.1, random_state=0)
    model = QELMClassifier(random_state=0).fit(X[::2], y[::2])
    options = ExecutionOptions(adaptive_shots=True)
    model.set_params(backend="fake:manila", shots=256, execution=options)
    assert model.score(X[1::2], y[1::2]) > 0.88
    assert model.adaptation_.signal > 0.8


def test_a_classifier_warns_of_too_few_ideal_shots():
    X = np.random.default_rng(0).normal(size=(200, 3))
    model = QELMClassifier(random_state=0).fit(X[:100], X[:100, 0] * X[:100, 1] > 0)
    with pytest.warns(WeakSignalWarning, match="Shot noise"):
        model.set_params(shots=8).predict(X[100:])


def test_a_series_model_warns_when_shots_drown_its_memory():
    steps = np.random.default_rng(4).uniform(-1, 1, (200, 1))
    model = QRCRegressor(4, random_state=0).fit(steps, np.roll(steps, 3))
    with pytest.warns(WeakSignalWarning, match="window and noise"):
        model.set_params(shots=16).predict(steps[:3])


def test_a_regressor_with_one_observable_moves():
    model = QELMRegressor(1, observables=["X"], reservoir=None).fit(ROWS[:, :1], ROWS[:, 0])
    model.set_params(backend=rehearsed(0, 0.02, 0.1), shots=4096, random_state=0)
    assert model.score(ROWS[:50, :1], ROWS[:50, 0]) > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_a_few_noisy_steps_never_spoil_a_trained_model(seed):
    X, y = ROWS[:, :2], np.sin(np.pi * ROWS[:, 0] * ROWS[:, 1])
    model = VQCRegressor(random_state=seed).fit(X[:200], y[:200])
    before = model.set_params(backend=rehearsed(0.03), shots=1024).score(X[200:], y[200:])
    model.set_params(warm_start=True, optimizer="spsa", batch_size=8, max_iter=10)
    plan = model.plan_fit(X[:200], y[:200])
    assert model.fit(X[:200], y[:200]).usage_.circuits <= plan.circuits
    assert model.score(X[200:], y[200:]) > before - 0.03 > 0.8


def test_copies_of_a_series_model_are_independent():
    steps = ROWS[:60, :1]
    model, twin = (QRCRegressor(2, shots=100, random_state=0).fit(steps) for _ in range(2))
    copy.copy(model).set_params(shots=None).predict(steps)
    assert model.usage_ == twin.usage_
    np.testing.assert_array_equal(model.predict(steps), twin.predict(steps))


@pytest.mark.parametrize("seed", [None, 0])
def test_each_copy_draws_its_own_shots(seed):
    model = QELMFeatures(2, shots=100, random_state=seed).fit(ROWS)
    model.transform(ROWS[:1])
    drawn = [one.transform(ROWS[:3]) for one in (copy.copy(model), copy.copy(model), model)]
    assert len({values.tobytes() for values in drawn}) == 3


def test_a_budget_does_not_make_a_model_measure_again():
    backend = SecretlyNoisy()
    model = QELMRegressor(2, backend=backend, measure_once=True).fit(ROWS[:30, :2], Y[:30])
    paid, before = len(backend.circuits), model.predict(ROWS[:5, :2])
    for options in (ExecutionOptions(), ExecutionOptions(budget=Budget(circuits=1))):
        np.testing.assert_array_equal(
            model.set_params(execution=options).predict(ROWS[:5, :2]), before
        )
    assert len(backend.circuits) == paid


def test_alpha_auto_is_what_its_description_says():
    labels, rows = Y.mean() < Y, ROWS[:, :3]
    auto, number = (QELMClassifier(alpha=one).fit(rows, labels) for one in ("auto", 1.4))
    assert auto.spec().alpha == 1.4
    far = np.abs(number.angles(rows)) > 0.5
    np.testing.assert_allclose(auto.angles(rows)[~far], number.angles(rows)[~far])
    assert np.abs(auto.angles(10 * rows)).max() < np.abs(number.angles(10 * rows)).max()


def numbers_in(value):
    if isinstance(value, dict) and "f8" in str(value.get("dtype", "")).replace("float64", "f8"):
        return list(np.frombuffer(b64decode(value["data"])))
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] if isinstance(value, float) else [n for part in parts for n in numbers_in(part)]


def test_a_file_holds_no_more_rows_than_its_model_needs(tmp_path):
    def kept(model, values):
        save_model(model, tmp_path / "model.qxor")
        stored = numbers_in(json.loads((tmp_path / "model.qxor").read_text()))
        return np.isin(values, stored).sum()

    model = QELMRegressor().fit(ROWS, Y)
    assert kept(model, np.append(ROWS, model.angles(ROWS))) == 0
    wave = np.sin(np.arange(600) / 3)[:, None] + 0.01 * np.resize(ROWS, (600, 1))
    assert 0 < kept(QRCRegressor().fit(wave), wave) <= 128
    assert kept(QRCRegressor().fit(wave, np.roll(wave, 2)), wave) == 0
