import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import make_classification
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict

from qxor_qiskit import QELMFeatures
from qxor_qiskit.models.linear.logistic import fit_logistic, logistic_path, logistic_regression
from qxor_qiskit.models.linear.ridge import RidgeSums, decorrelate, fit_moments, fit_ridge


@pytest.mark.parametrize("n_classes", [2, 4])
def test_many_rows_reach_the_true_optimum_in_few_steps(n_classes):
    X, y = make_classification(1500, 5, n_informative=3, n_classes=n_classes, random_state=0)
    features, labels = QELMFeatures().fit_transform(X), np.array(list("dcba"))[y]
    weights = 1.0 + np.arange(len(y)) % 3
    quick = fit_logistic(features, labels, weights, C=10)
    slow = logistic_regression(10, tol=1e-9).fit(features, labels, weights)
    assert quick.n_iter_[0] < 10
    assert not quick.warm_start
    np.testing.assert_allclose(
        quick.predict_proba(features), slow.predict_proba(features), atol=3e-3
    )


def test_a_weak_penalty_still_reaches_the_optimum():
    features = np.random.default_rng(0).normal(size=(100, 10)) * np.logspace(0, -2, 10)
    labels = features[:, 0] > 0
    expected = logistic_regression(3000, tol=1e-12).fit(features, labels).predict_proba(features)
    found = fit_logistic(features, labels, None, C=3000).predict_proba(features)
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_approximate_leave_one_out_holds_with_more_features_than_rows():
    rng, ones = np.random.default_rng(2), np.ones(30)
    features = rng.normal(size=(30, 60))
    y = (features[:, 0] + rng.normal(size=30) > 0).astype(float)
    readout = logistic_regression(30, tol=1e-8)
    refitted = cross_val_predict(readout, features, y, cv=LeaveOneOut(), method="predict_proba")
    _, (logits, _) = logistic_path(decorrelate(features, ones), y, ones, ones, [1, 30])
    expected = np.mean((refitted[:, 1] - y) ** 2)
    assert np.mean((expit(logits) - y) ** 2) == pytest.approx(expected, rel=0.02)


def test_a_time_series_takes_the_penalty_of_blocked_cross_validation():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(100, 30))
    targets = features[:, :2] + rng.normal(size=(100, 2)) * [0.3, 1]
    blocks = [(features[:33], targets[:33]), (features[33:], targets[33:])]
    _, chosen = fit_moments(blocks, 100)

    def errors(penalties):
        # scikit-learn's penalty is on the sum over a fold's 80 training rows, and not their mean.
        held_out = cross_val_predict(Ridge(80 * penalties), features, targets, cv=KFold(5))
        return np.sum((held_out - targets) ** 2, axis=0)

    for factor in (0.1, 10**-0.5, 10**0.5, 10):
        assert (errors(chosen) < errors(chosen * factor)).all()


@pytest.mark.parametrize("n_targets", [(), (2,)])
def test_sums_of_batches_give_the_ridge_of_all_rows(n_targets):
    rng = np.random.default_rng(0)
    features, weights = rng.normal(3, 1, (900, 20)), rng.integers(3, size=900).astype(float)
    y = features @ rng.normal(size=(20, *n_targets)) + rng.normal(0, 9, (900, *n_targets))
    sums = RidgeSums(y, weights)
    for batch in np.split(features, [100, 500]):
        sums.add(batch)
    found = sums.fit()
    expected = Ridge(found.alpha).fit(features, y, weights).predict(features)
    np.testing.assert_allclose(found.predict(features), expected, atol=1e-8)
    ratios = found.alpha / fit_ridge(features, y, weights, features).alpha
    assert (abs(np.log10(ratios)) < 0.6).all()
