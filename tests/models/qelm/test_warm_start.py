import numpy as np
import pytest
from sklearn.datasets import make_classification

from qxor_qiskit import QELMFeatures
from qxor_qiskit.models.linear.logistic import fit_logistic, logistic_regression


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
