"""`shots="auto"`: what it chooses, what it says, and that plans, records and resuming agree."""

from copy import copy

import numpy as np
import pytest
from sklearn.datasets import load_iris, make_friedman1

from qxor_qiskit import (
    Budget,
    BudgetExceeded,
    ExecutionOptions,
    Executor,
    Prices,
    QELMClassifier,
    QELMFeatures,
    QELMRegressor,
    compare,
    get_backend,
    make_xor,
    xor_qelm,
)
from qxor_qiskit.studies.ablation import plan_comparison
from tests.execution.queries import plain, turned_qubit
from tests.models.lifelike import Lifelike

X, y = load_iris(return_X_y=True)


@pytest.fixture(scope="module")
def fez():
    return get_backend("fake:fez")


@pytest.fixture(scope="module")
def fitted():
    return QELMClassifier(random_state=0).fit(X[::2], y[::2])


def moved(model, backend, shots="auto", execution=None):
    return copy(model).set_params(backend=backend, shots=shots, execution=execution)


def test_a_classifier_keeps_its_classes_in_a_fiftieth_of_the_time(fitted, fez):
    model, before = moved(fitted, fez), moved(fitted, fez, 4096, plain()).plan_predict(X)
    plan = model.plan_predict(X)
    assert np.mean(model.predict(X) != fitted.predict(X)) < 0.04
    assert model.usage_.device_seconds <= plan.device_seconds < before.device_seconds / 50
    assert "points of accuracy" in str(plan)
    assert "free" in str(moved(fitted, fez, 8192, plain()).plan_predict(X))
    assert "free" not in str(plan)


def test_one_row_is_one_job(fitted, fez):
    assert moved(fitted, fez).plan_predict(X[:1]).jobs == 1


def test_fitting_and_testing_xor_takes_seconds(fez):
    X, y = make_xor(random_state=0)
    model = xor_qelm(backend=fez, shots="auto", random_state=0)
    plan = model.plan_fit(X[::2], y[::2])
    assert model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95
    assert model.usage_.device_seconds < 20
    assert plan.device_seconds == pytest.approx(model.fit_measurements_.usage.device_seconds)


def test_a_regression_loses_about_what_its_plan_says():
    X, y = make_friedman1(1000, 5, random_state=1)
    exact = QELMRegressor(random_state=0).fit(X[::2], y[::2])
    model = moved(exact, "fake:manila")
    loss = exact.score(X[1::2], y[1::2]) - model.score(X[1::2], y[1::2])
    assert 0.5 < loss / model.plan_predict(X[1::2]).expected_loss < 2


def test_a_budget_says_what_it_would_buy(fitted):
    options = ExecutionOptions(budget=Budget(device_seconds=12))
    model = moved(fitted, "fake:manila", execution=options)
    with pytest.raises(BudgetExceeded, match=r"The budget allows shots=(\d+)") as refusal:
        model.predict(X)
    shots = int(str(refusal.value).split("shots=")[1].split(",")[0])
    model.set_params(shots=shots).predict(X)
    assert 6 < model.usage_.device_seconds <= 12


@pytest.mark.parametrize(("precision", "shots"), [(None, 1024), (0.1, 100)])
def test_bare_values_take_a_precision(precision, shots):
    executor = Executor("aer", "auto", options=ExecutionOptions(precision=precision))
    errors = executor.estimate(turned_qubit(), [[np.pi / 2]]).standard_errors
    assert executor.usage.shots == shots
    assert errors.item() == pytest.approx(shots**-0.5, rel=0.05)


def test_hardware_chooses_its_shots_unless_a_number_is_given():
    for shots, expected in [(None, 1024), (320, 320)]:
        model = QELMFeatures(2, observables=["ZZ"], backend=Lifelike(2), shots=shots)
        model.fit_transform(np.eye(2))
        assert model.usage_.shots == 2 * expected


def test_rounds_are_taken_only_where_jobs_are_cheap_and_replay_exactly(fitted):
    by_job, by_shot = (
        moved(fitted, "fake:manila", execution=ExecutionOptions(prices=prices))
        for prices in (Prices(per_job=100, per_shot=1e-6), Prices(per_shot=1.0))
    )
    assert "rounds" not in str(by_job.plan_predict(X))
    assert "rounds" in str(plan := by_shot.plan_predict(X))
    labels = by_shot.predict(X)
    assert by_shot.usage_.cost <= plan.cost
    np.testing.assert_array_equal(moved(fitted, by_shot.measurements_).predict(X), labels)
    by_shot.predict_proba(X)
    assert by_shot.measurements_.usage.cost == by_shot.plan_measure(X).cost > plan.cost


def test_an_interrupted_call_resumes_with_the_shots_that_it_chose(fitted):
    device, options = Lifelike(4), ExecutionOptions(max_circuits=100)
    run = device.run

    def interrupted(circuits, **settings):
        if len(device.jobs) == 2:
            del device.run
            raise KeyboardInterrupt
        return run(circuits, **settings)

    model = moved(fitted, device, None, options)
    plan = model.plan_predict(X[::10])
    device.run = interrupted
    with pytest.raises(KeyboardInterrupt):
        model.predict(X[::10])
    options = ExecutionOptions(max_circuits=100, resubmit=True)
    moved(fitted, device, None, options).predict(X[::10])
    assert sum(len(job.circuits) * job.shots for job in device.jobs) <= plan.shots


def test_a_refused_call_does_not_fix_the_shots_of_a_later_one(fitted):
    device, rows = Lifelike(4), X[::15]
    refused = moved(fitted, device, None, ExecutionOptions(budget=Budget(shots=1)))
    with pytest.raises(BudgetExceeded):
        refused.predict_proba(rows)
    other = moved(QELMClassifier(C=1e-3).fit(X[::2], y[::2]), device, None)
    other.predict_proba(rows)
    assert other.usage_.shots == other.plan_measure(rows).shots != refused.plan_measure(rows).shots


def test_a_comparison_on_hardware_keeps_to_its_plan():
    device, (X, y) = Lifelike(2), make_xor(4, random_state=0)
    model = QELMClassifier(2, backend=device, execution=plain())
    plan = plan_comparison(X, y, model, folds=4)
    compare(X, y, model, folds=4)
    assert len(device.jobs) <= plan.jobs
    assert sum(len(job.circuits) for job in device.jobs) <= plan.circuits
