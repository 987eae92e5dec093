import numpy as np
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import make_blobs, make_friedman1
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.accuracy import __main__ as accuracy
from benchmarks.accuracy import data as accuracy_data
from qxor_qiskit import QELMClassifier, QELMClassifierCV, QELMFeatures, QELMRegressor, rehearsal
from qxor_qiskit.models.linear.logistic import logistic_path
from qxor_qiskit.models.linear.ridge import decorrelate, ridge_path
from qxor_qiskit.models.qelm.search.estimator import SEARCH_ROWS
from qxor_qiskit.models.qelm.search.predictors import QELMRegressorCV

X, y = accuracy_data.clusters(np.random.default_rng(0), 60, 6)
ONES = np.ones(60)


@pytest.fixture(params=["weight-one", "weight-two"], scope="module")
def features(request):
    """Fewer features than rows, and more."""
    return QELMFeatures(alpha=2.5, time=0.5, observables=request.param).fit_transform(X)


def test_ridge_residuals_are_those_of_refitting(features):
    penalties, _, residuals = ridge_path(decorrelate(features, ONES), X[:, :1], ONES, ONES)
    for index in (0, 5):
        held_out = cross_val_predict(Ridge(penalties[index]), features, X[:, 0], cv=LeaveOneOut())
        np.testing.assert_allclose(residuals[index, :, 0], X[:, 0] - held_out, atol=1e-9)


@pytest.mark.parametrize("C", [3.0, 1000.0])
def test_approximate_leave_one_out_is_near_refitting(features, C):
    readout = LogisticRegression(C=C, solver="newton-cholesky", tol=1e-8)
    held_out = cross_val_predict(readout, features, y, cv=LeaveOneOut(), method="predict_proba")
    [(logits, _)] = logistic_path(decorrelate(features, ONES), y, ONES, ONES, [C])
    assert np.mean((expit(logits) - y) ** 2) == pytest.approx(
        np.mean((held_out[:, 1] - y) ** 2), rel=0.2
    )


def test_folds_are_scored_as_scikit_learn_scores_them():
    settings = {"n_qubits": 6, "scale": False, "encoding": "angle", "observables": "weight-one"}
    settings |= {"alpha": 0.5, "time": 1.0, "C": 100.0}
    held_out = cross_val_predict(QELMClassifier(**settings), X, y, cv=KFold(3))
    search = QELMClassifierCV(**settings, cv=KFold(3)).fit(X, y)
    assert search.best_params_ == settings
    assert search.best_score_ == pytest.approx(np.mean(held_out == y))


def test_the_best_settings_rebuild_the_model():
    search = QELMClassifierCV().fit(X, y)
    rebuilt = QELMClassifier(**search.best_params_).fit(X, y)
    np.testing.assert_allclose(search.predict_proba(X), rebuilt.predict_proba(X), atol=1e-6)
    np.testing.assert_allclose(
        search.features_.transform(X), rebuilt.features_.transform(X), atol=1e-12
    )
    best = search.best_index_
    assert {
        name: search.cv_results_[name][best] for name in search.best_params_
    } == search.best_params_


def test_rows_beyond_the_search_are_still_fitted():
    rows, labels = accuracy_data.circles(np.random.default_rng(0), SEARCH_ROWS + 200, 2)
    labels[:2] = 2
    search = QELMClassifierCV(4, alpha=1.0, time=2.0, C=(1.0, 10.0)).fit(rows, labels)
    rebuilt = QELMClassifier(**search.best_params_).fit(rows, labels)
    np.testing.assert_allclose(search.predict_proba(rows), rebuilt.predict_proba(rows), atol=1e-6)


@parametrize_with_checks([QELMRegressorCV(alpha=(0.5, 1.0), time=0.0, observables="weight-one")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("cv", [None, KFold(3)])
def test_a_regressor_is_scored_as_scikit_learn_scores_it(cv):
    rows, targets = make_friedman1(40, 5, noise=0.5, random_state=0)
    search = QELMRegressorCV(5, scale=False, cv=cv, target_shots=10**12).fit(rows, targets)
    rebuilt = QELMRegressor(**search.best_params_).fit(rows, targets)
    np.testing.assert_allclose(search.predict(rows), rebuilt.predict(rows))
    # Leaving one row out keeps the penalty of the whole fit, while each fold chooses its own.
    model = rebuilt if cv else clone(rebuilt).set_params(readout=Ridge(rebuilt.readout_.alpha))
    held_out = cross_val_predict(model, rows, targets, cv=cv or LeaveOneOut())
    assert search.best_score_ == pytest.approx(
        1 - np.mean((held_out - targets) ** 2) / targets.var()
    )


def test_the_cheaper_of_two_equal_circuits_wins():
    rows = np.random.default_rng(0).normal(size=(100, 3))
    labels = rows[:, 0] > 0
    search = QELMClassifierCV(
        3, alpha=1, time=(0.01, 0.0), observables=("weight-two", "weight-one")
    )
    assert search.fit(rows, labels).best_params_["time"] == 0
    assert search.cv_results_["cost"][search.best_index_] == 3
    search.fit(rows, rows[:, 0] * rows[:, 1] > 0)
    assert search.best_params_["observables"] == "weight-two"


def test_a_target_is_rehearsed_as_the_moved_model_will_run():
    rows = np.random.default_rng(0).uniform(-1, 1, (400, 3))
    targets, device = rows[:, 0] * rows[:, 1] + rows[:, 2], rehearsal("fake:manila")
    settings = {"time": 2.0, "alpha": 1.0, "encoding": "angle", "observables": "same-axis-pairs"}
    scores = []
    for adapt in (True, False):
        search = QELMRegressorCV(**settings, target_backend=device, target_shots=512, adapt=adapt)
        search.fit(rows[:300], targets[:300])
        assert search.usage_.circuits == 0
        assert search.circuit_.num_qubits <= 5
        search.set_params(backend=device, shots=512, random_state=0)
        scores.append(search.score(rows[300:], targets[300:]))
        assert 1 - search.best_score_ == pytest.approx(1 - scores[-1], rel=0.4)
    assert scores[0] > scores[1]


def test_a_target_turns_the_search_from_a_circuit_that_it_would_ruin():
    rows = np.random.default_rng(0).normal(size=(100, 2))
    labels = QELMFeatures(4, time=30.0, trotter_steps=120).fit_transform(rows)[:, 2]
    search = QELMRegressorCV(4, alpha=1.0, time=(0.05, 30.0), observables="weight-one")
    assert search.fit(rows, labels).best_params_["time"] == 30
    search.set_params(target_backend="fake:manila").fit(rows, labels)
    assert search.best_params_["time"] == 0.05
    with pytest.raises(ValueError, match=r"6 qubits.* 5"):
        search.set_params(n_qubits=6).fit(rows, labels)


def test_the_default_search_keeps_to_its_plan():
    search = QELMClassifierCV(2, shots=16, random_state=0)
    plan = search.plan_fit(X[:12, :2])
    assert search.fit(X[:12, :2], y[:12]).usage_.circuits == plan.circuits


def test_a_series_measured_once_serves_the_chosen_alpha():
    settings = {"alpha": (0.3, 1.7), "encoding": "angle", "time": 0.5}
    once, each = (QELMClassifierCV(2, **settings, measure_once=on) for on in (True, False))
    expected = each.fit(X, y).predict_proba(X)
    np.testing.assert_allclose(once.fit(X, y).predict_proba(X), expected, atol=1e-4)


def test_balanced_classes_are_scored_without_a_leak():
    rng = np.random.default_rng(0)
    noise, rare = rng.normal(size=(200, 4)), np.arange(200) < 12
    search = QELMClassifierCV(4, class_weight="balanced", alpha=4.0, C=100.0, time=0.5)
    assert search.fit(noise, rare).best_score_ < 0.65

    rare = np.arange(1200) % 20 == 0
    rows = rng.normal(size=(1200, 1)) + 1.5 * rare[:, None]
    fits = (QELMClassifierCV(2, class_weight=kind).fit(rows, rare) for kind in ("balanced", None))
    weighted, plain = (balanced_accuracy_score(rare, fit.predict(rows)) for fit in fits)
    assert weighted > plain + 0.1


def test_the_score_for_many_classes_covers_them_all():
    rows, labels = make_blobs(600, 3, centers=20, cluster_std=1.5, random_state=0)
    search = QELMClassifierCV(3, alpha=1.0).fit(rows[:300], labels[:300])
    assert search.best_score_ == pytest.approx(search.score(rows[300:], labels[300:]), abs=0.08)
    assert search.cv_results_["accuracy"][search.best_index_] == search.best_score_


def test_repeated_rows_of_a_truth_table_are_learned():
    bits = np.random.default_rng(0).integers(2, size=(100, 4))
    assert QELMClassifierCV().fit(bits, bits.sum(axis=1) % 2).score(bits, bits.sum(axis=1) % 2) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"reservoir": "random", "random_state": 0},
        {"observables": ["X0", "Z0 Z1"]},
        {"observables": [["X0"], "weight-one"], "encoding": ["angle", "dense"]},
    ],
)
def test_other_spaces_to_search(settings):
    search = QELMClassifierCV(3, alpha=np.array([1.0, 2.0]), **settings).fit(X, y)
    rebuilt = QELMClassifier(**settings | search.best_params_).fit(X, y)
    np.testing.assert_allclose(search.predict_proba(X), rebuilt.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(
    "bad",
    [
        {"C": ()},
        {"C": (1, -1)},
        {"alpha": []},
        {"time": ["a"]},
        {"encoding": "x"},
        {"target_shots": 0},
    ],
)
def test_bad_search_settings(bad):
    with pytest.raises(ValueError, match=f"`{next(iter(bad))}`"):
        QELMClassifierCV(**bad).fit(X, y)


def test_the_search_keeps_up_with_an_rbf_svc():
    """Three sets of benchmarks/accuracy, which is the real comparison."""
    records = [accuracy.measure(*split) for split in list(accuracy.splits("held-out", 1))[2::4][:3]]
    assert accuracy.summarise(records).loc["all", "CV - SVC"] > -1.5
