import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from qxor_qiskit.models.scaling import SPREAD, fit_scaling

X = np.random.default_rng(0).uniform(size=(200, 5))
CORRELATED = X @ np.triu(np.ones((5, 5)))
tables = arrays(float, (6, 3), elements=st.floats(-1e150, 1e150))


@given(tables, tables, st.integers(1, 3), st.booleans())
def test_angles_never_wrap(train, test, max_angles, whiten):
    angles = fit_scaling(train, max_angles, whiten=whiten).apply(test)
    assert angles.shape[1] <= max_angles
    assert np.abs(angles).max() < np.pi


def test_units_do_not_matter():
    other = X * [1e-9, 1, 1e9, 3, 7] + [0, 1e6, 0, -5, 0]
    np.testing.assert_allclose(fit_scaling(other, 5).apply(other), SPREAD * scale(X), atol=1e-8)


def test_outliers_neither_flatten_the_rest_nor_merge():
    dirty = X.copy()
    dirty[:3, 0] = [1e3, 1e6, -1e9]
    angles = fit_scaling(dirty, 5).apply(dirty)[:, 0]
    assert angles[3:].std() > 0.8 * SPREAD
    np.testing.assert_array_equal(np.argsort(angles), np.argsort(dirty[:, 0]))


def test_constant_columns_are_reported_and_rare_values_kept():
    table = np.column_stack([np.full(200, 0.1), X[:, 0], np.arange(200) == 7])
    scaling = fit_scaling(table, 5)
    assert scaling.kept.tolist() == [1, 2]
    assert "1 of 3 columns were constant" in scaling.description
    assert not fit_scaling(np.ones((4, 2)), 5).apply(X[:, :2]).any()


@pytest.mark.parametrize("table", [CORRELATED, CORRELATED[:4]])
def test_reduction_is_principal_components(table):
    scaling, pca = fit_scaling(table, 2), PCA(2).fit(scale(table))
    for found, expected in zip(scaling.apply(table).T, pca.transform(scale(table)).T, strict=True):
        assert np.corrcoef(found, expected)[0, 1] > 0.999
    assert (
        f"2 principal components, which hold {pca.explained_variance_ratio_.sum():.1%}"
        in scaling.description
    )


def test_whitening_decorrelates():
    angles = fit_scaling(CORRELATED, 5, whiten=True).apply(CORRELATED)
    np.testing.assert_allclose(np.cov(angles.T) / SPREAD**2, np.eye(5), atol=0.07)


def test_whitening_does_not_magnify_the_rounding_in_a_copied_column():
    table = np.column_stack([X[:, 0], X[:, 0].round(4)])
    spreads = fit_scaling(table, 2, whiten=True).apply(table).std(axis=0)
    assert spreads[1] < 0.01 * spreads[0]


@pytest.mark.parametrize("max_angles", [2, 5])
def test_weights_count_as_copies(max_angles):
    counts = np.random.default_rng(1).integers(0, 4, len(X))
    weighted = fit_scaling(X**9, max_angles, counts.astype(float))
    repeated = fit_scaling(np.repeat(X**9, counts, axis=0), max_angles)
    np.testing.assert_allclose(weighted.apply(X), repeated.apply(X), atol=1e-10)


def test_blending_keeps_the_components_and_caps_their_spread():
    plain = fit_scaling(CORRELATED, 3).apply(CORRELATED)
    blended = fit_scaling(CORRELATED, 3, blend=True).apply(CORRELATED)
    spreads = np.linalg.svd(blended, compute_uv=False) / np.sqrt(len(X))
    np.testing.assert_allclose(spreads, SPREAD * plain.std(axis=0) / plain[:, 0].std(), rtol=0.01)
    assert blended.std(axis=0).max() < 0.9 * SPREAD
