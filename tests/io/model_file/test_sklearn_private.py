"""These fail if scikit-learn renames a private attribute that model files depend on."""

import numpy as np
import pytest
from scipy.interpolate import BSpline
from scipy.sparse import csr_array
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.neighbors import KernelDensity, KNeighborsRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from qxor_qiskit.io.model_file.sklearn_private import secure_indices
from qxor_qiskit.io.model_file.values import chosen_output

X = np.random.default_rng(0).normal(size=(60, 2))


def test_the_chosen_output_is_found():
    assert chosen_output(StandardScaler()) is None
    assert chosen_output(StandardScaler().set_output(transform="pandas")) == "pandas"


def test_boosted_trees_are_found():
    model = HistGradientBoostingRegressor(max_iter=1).fit(X, X[:, 0])
    model._predictors[0][0].nodes["left"][0] = 10**6
    with pytest.raises(ValueError, match="points outside"):
        secure_indices(model)


def test_a_neighbour_tree_is_built_again():
    model = KNeighborsRegressor(algorithm="kd_tree").fit(X, X[:, 0])
    stored, expected = model._tree, model.predict(X)
    secure_indices(model)
    assert model._tree is not stored
    assert np.array_equal(model.predict(X), expected)


def test_the_tree_of_a_density_is_built_again():
    model = KernelDensity().fit(X, sample_weight=np.arange(1, 61))
    stored, expected = model.tree_, model.score_samples(X)
    secure_indices(model)
    assert model.tree_ is not stored
    assert np.array_equal(model.score_samples(X), expected)


def test_a_sparse_support_vector_machine_is_checked():
    model = SVC().fit(csr_array(X), X[:, 0] > 0)
    for part in (model.support_vectors_, model):
        secure_indices(part)
    model._dual_coef_ = csr_array(model._dual_coef_.shape)
    with pytest.raises(ValueError, match="do not fit together"):
        secure_indices(model)
    model.support_vectors_.indices[0] = 10**8
    with pytest.raises(ValueError, match="indices"):
        secure_indices(model.support_vectors_)


def test_a_spline_is_checked():
    secure_indices(spline := BSpline(np.arange(8.0), np.ones(4), 3))
    spline.c = spline.c[:1]
    with pytest.raises(ValueError, match="inconsistent"):
        secure_indices(spline)
