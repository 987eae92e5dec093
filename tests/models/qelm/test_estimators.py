import pickle
import tracemalloc

import joblib
import numpy as np
import pytest
from sklearn import datasets
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from qxor_qiskit import QELMClassifier, QELMClassifierCV, QELMFeatures, QELMRegressor, make_xor


@parametrize_with_checks(
    [
        QELMFeatures(),
        QELMClassifier(),
        QELMRegressor(),
        QELMClassifierCV(4, alpha=(1.0, 2.0), time=2.0, C=(1.0, 30.0)),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("data", "floor"),
    [
        (datasets.load_iris(return_X_y=True), 0.94),
        (datasets.load_wine(return_X_y=True), 0.96),
        (datasets.load_breast_cancer(return_X_y=True), 0.95),
        (datasets.load_digits(return_X_y=True), 0.93),
        (make_xor(random_state=0), 0.96),
    ],
    ids=["iris", "wine", "breast cancer", "digits", "xor"],
)
def test_defaults_on_raw_data(data, floor):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    assert cross_val_score(QELMClassifier(), *data, cv=folds).mean() >= floor


def test_pipeline_in_a_parallel_search(xor):
    pipeline = make_pipeline(QELMFeatures(), LinearSVC(C=10))
    search = GridSearchCV(pipeline, {"qelmfeatures__time": [0.0, 2.0]}, n_jobs=2).fit(*xor[:2])
    assert search.best_params_ == {"qelmfeatures__time": 2.0}


def test_labels_of_any_type_and_any_readout(xor):
    X, y, X_test, y_test = xor
    names = np.array(["odd", "even"])
    model = QELMClassifier(readout=KNeighborsClassifier()).fit(X, names[y])
    assert model.score(X_test, names[y_test]) > 0.95
    assert (
        model.classes_[model.predict_proba(X).argmax(axis=1)].tolist() == model.predict(X).tolist()
    )
    assert not hasattr(model, "decision_function")
    assert not hasattr(model.readout, "classes_")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"C": 0}, "`C` must be a positive number"),
        ({"C": 1.0, "readout": LinearSVC()}, "`C` has no effect"),
        ({"readout": LinearRegression()}, "a scikit-learn classifier"),
        ({"readout": KNeighborsClassifier()}, "takes `sample_weight`"),
    ],
)
def test_bad_readouts(xor, settings, message):
    with pytest.raises(ValueError, match=message):
        QELMClassifier(**settings).fit(*xor[:2], sample_weight=np.ones(288))


def test_regression_to_two_targets(xor):
    X, _, X_test, _ = xor

    def targets(rows):
        return np.column_stack([np.sin(rows[:, 0]) * np.sin(rows[:, 1]), 100 + 5 * rows[:, 0]])

    model = QELMRegressor(observables="weight-two").fit(X, targets(X))
    assert model.score(X_test, targets(X_test)) > 0.98
    assert model.set_params(shots=1024, random_state=0).score(X_test, targets(X_test)) > 0.95


def test_a_changed_structure_needs_a_new_fit(xor):
    X, y, X_test, _ = xor
    model = QELMClassifier().fit(X, y)
    before = model.predict_proba(X_test)
    with pytest.raises(NotFittedError, match="`time` has changed"):
        model.set_params(time=1.0).predict(X_test)
    np.testing.assert_array_equal(model.set_params(time="auto").predict_proba(X_test), before)


def test_a_failed_fit_keeps_the_earlier_one(xor):
    model = QELMClassifier(n_qubits=2, scale=False).fit(*xor[:2])
    before = model.predict_proba(xor[0])
    with pytest.raises(ValueError, match="has 4 columns"):
        model.fit(np.tile(xor[0], 2), xor[1])
    np.testing.assert_array_equal(model.predict_proba(xor[0]), before)


def test_copies_predict_alike(xor, tmp_path):
    X, y, X_test, _ = xor
    model = QELMClassifier(reservoir=np.array([(0, 1), (1, 2), (2, 3)]), time=np.float32(2)).fit(
        X, y
    )
    joblib.dump(model, tmp_path / "model")
    copies = (
        pickle.loads(pickle.dumps(model)),
        joblib.load(tmp_path / "model"),
        clone(model).fit(X, y),
    )
    for copy in copies:
        np.testing.assert_array_equal(copy.predict_proba(X_test), model.predict_proba(X_test))


def test_prediction_does_not_hold_all_features(xor):
    model = QELMClassifier(observables="weight-two").fit(*xor[:2])
    rows = np.tile(xor[0], (1500, 1))
    tracemalloc.start()
    labels = model.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(rows) * 66 * 8 / 3
    np.testing.assert_array_equal(labels, np.tile(model.predict(xor[0]), 1500))


def test_a_missing_label_is_named():
    with pytest.raises(ValueError, match="item 1 is None"):
        QELMClassifier().fit([[0], [1], [2]], ["a", None, "b"])
