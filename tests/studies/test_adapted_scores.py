"""A study scores a model as it would predict on the device: with its correction, if it adapts."""

import numpy as np
import pytest
from qiskit_aer import AerSimulator
from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split

from qxor_qiskit import (
    Budget,
    ExecutionOptions,
    QELMClassifier,
    QELMRegressor,
    QRCRegressor,
    VQCClassifier,
    accuracy_study,
    make_xor,
    transpile_study,
)
from tests.models.devices import SecretlyNoisy, misreading


@pytest.mark.parametrize("adapt", [True, False])
def test_a_transpile_study_scores_the_corrected_values(adapt):
    X = np.random.default_rng(0).normal(size=(80, 2))
    model = QELMRegressor(2, adapt=adapt, random_state=0).fit(X, X.sum(axis=1))
    study = transpile_study(
        model,
        misreading(0.03, 0.2),
        X=X,
        y=X.sum(axis=1),
        levels=[1],
        orders=[2],
        steps=[1],
        noise=True,
    )
    current = study.table.query("current").iloc[0]
    assert (abs(current["r2"] - current["ideal_r2"]) < 1e-3) == adapt


def test_an_accuracy_study_lets_a_vqc_adapt():
    def accuracy(**settings):
        model = VQCClassifier(2, max_iter=60, **settings)
        study = accuracy_study({"n_layers": [2]}, model, *make_xor(30, random_state=0), repeats=1)
        return study.table["accuracy"].item()

    device = misreading(0.0, 0.5)
    assert accuracy(backend=device) == accuracy() > accuracy(backend=device, adapt=False)


def test_an_accuracy_study_of_a_regressor_scores_what_a_real_fit_does():
    X, y = make_friedman1(500, 5, random_state=0)
    study = accuracy_study({"shots": [16]}, QELMRegressor(), X, y, repeats=1)
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.4, random_state=0)
    model = QELMRegressor(shots=16, random_state=0).fit(X_train, y_train)
    # The two draw other shots. With the exact fit's penalty, the study would give 0.23.
    assert study.table["r2"].item() == pytest.approx(model.score(X_test, y_test), abs=0.08)


def test_a_study_refuses_to_shuffle_a_time_series():
    with pytest.raises(ValueError, match="compare_series"):
        accuracy_study("shots", QRCRegressor(), np.ones((20, 1)), np.ones(20))


def test_a_study_on_hardware_measures_training_and_test_rows_in_one_job():
    backend, plans = SecretlyNoisy(), []
    options = ExecutionOptions(adaptive_shots=True, budget=Budget(jobs=2))
    model = QELMClassifier(2, backend=backend, execution=options)
    X, y = make_xor(3, random_state=0)
    accuracy_study({"shots": [64]}, model, X, y, repeats=2, hardware=True, confirm=plans.append)
    assert (plans[0].jobs, plans[0].circuits) == (2, 2 * 12 * 3)
    assert len(backend.circuits) == plans[0].circuits


def test_a_study_rehearses_a_simulator_that_overrides_run():
    class Forwarding(AerSimulator):
        def run(self, *args, **kwargs):
            raise AssertionError("a job was sent")

    model = QELMClassifier(
        2, backend=Forwarding(noise_model=misreading(0.01, 0.01).options.noise_model)
    )
    study = accuracy_study({"shots": [64]}, model, *make_xor(20, random_state=0), repeats=1)
    assert study.table["accuracy"].item() > 0.9
