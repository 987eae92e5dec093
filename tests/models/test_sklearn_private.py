"""These fail when scikit-learn changes a private name that the estimators rely on."""

import numpy as np
import pytest
from sklearn.preprocessing import StandardScaler

from qxor_qiskit.models.validation import _check_sample_weight, check_feature_names_in

X = np.eye(2)


def test_weights_are_spread_over_rows_and_checked():
    assert _check_sample_weight(2, X, dtype=np.float64).tolist() == [2, 2]
    with pytest.raises(ValueError, match="Negative"):
        _check_sample_weight([1, -1], X, ensure_non_negative=True)


def test_names_must_be_as_many_as_the_columns():
    with pytest.raises(ValueError, match="input_features"):
        check_feature_names_in(StandardScaler().fit(X), ["a"])
