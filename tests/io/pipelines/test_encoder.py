import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import TargetEncoder

from qxor_qiskit.io.pipelines.encoder import TableEncoder

RNG = np.random.default_rng(0)
N = 600


def words(count):
    return pd.Series(RNG.integers(count, size=N)).map("w{:03}".format)


def test_numbers_keep_their_columns_and_few_categories_are_one_hot():
    X = pd.DataFrame({"t": ["a", "b", "c", "c"], "x": [1, np.nan, 2, 9], "on": [True, False] * 2})
    encoder = TableEncoder()
    expected = [[1, 1, 0, 0], [2, 0, 1, 0], [2, 1, 0, 1], [9, 0, 0, 1]]
    assert encoder.fit_transform(X, [0, 1, 0, 1]).tolist() == expected
    new = pd.DataFrame({"t": ["z", None], "x": np.nan, "on": True})
    assert encoder.transform(new).tolist() == [[2, 1, 0.25, 0.5]] * 2


def test_many_categories_get_scikit_learn_s_target_encoding():
    X, y = pd.DataFrame({"t": words(30)}), RNG.normal(size=N)
    expected = TargetEncoder(target_type="continuous", smooth=10).fit(X, y).transform(X) - y.mean()
    np.testing.assert_allclose(TableEncoder(regression=True).fit(X, y).transform(X), expected)


def test_a_training_row_is_not_shown_its_own_label():
    X, y = pd.DataFrame({"t": words(300)}), RNG.integers(2, size=N)
    encoder = TableEncoder()
    assert abs(np.corrcoef(encoder.fit_transform(X, y)[:, 0], y)[0, 1]) < 0.15
    assert np.corrcoef(encoder.transform(X)[:, 0], y)[0, 1] > 0.5


@pytest.mark.parametrize("n_classes", [2, 3, 40])
@pytest.mark.parametrize(("n_numeric", "most"), [(0, 8), (5, 8), (7, 8), (10, 12)])
def test_categories_never_crowd_the_numbers_out(n_classes, n_numeric, most):
    numbers = RNG.normal(size=(N, n_numeric))
    X = pd.DataFrame(numbers).add_prefix("x").assign(**{f"t{k}": words(k) for k in range(1, 12)})
    encoded = TableEncoder(8).fit(X, RNG.integers(n_classes, size=N)).transform(X)
    assert n_numeric < encoded.shape[1] <= most
    assert np.array_equal(encoded[:, :n_numeric], numbers)


def test_one_shared_column_keeps_the_effect_of_every_text_column():
    X = pd.DataFrame({f"t{k}": words(8) for k in range(5)})
    y = sum(X[name].str[1:].astype(int) for name in X)
    encoded = TableEncoder(1, regression=True).fit(X, y).transform(X)
    assert encoded.shape[1] == 1
    assert LinearRegression().fit(encoded, y).score(encoded, y) > 0.9


def test_frequent_gaps_are_a_category():
    X = pd.DataFrame({"ticked": ["x", None, "x", None]})
    assert TableEncoder().fit_transform(X, [1, 0, 1, 0]).tolist() == [[0], [1], [0], [1]]


@pytest.mark.parametrize("y", [[0, 1], [0, 1, 2], [0, 0, 0, 0, 1]])
def test_tiny_tables_give_finite_numbers(y):
    X = pd.DataFrame({name: [*"abcde"][: len(y)] for name in "pqr"} | {"same": "x"})
    assert np.isfinite(TableEncoder(2).fit_transform(X, y)).all()


def test_a_rare_gap_gets_the_mean_code_and_no_column_of_its_own():
    X = pd.DataFrame({"t": ["a"] * 30 + ["b"] * 10 + [None]})
    encoded = TableEncoder().fit_transform(X, np.arange(41) % 2)
    assert encoded.tolist() == [[0]] * 30 + [[1]] * 10 + [[0.25]]


def test_text_columns_of_noise_do_not_fill_the_room():
    numbers = np.random.default_rng(0).integers(8, size=(N, 20))
    X, y = pd.DataFrame(numbers).astype(str), numbers[:, :3].sum(axis=1)
    encoded = TableEncoder(12, regression=True).fit(X, y).transform(X)
    assert encoded.shape[1] == 3
    assert LinearRegression().fit(encoded, y).score(encoded, y) > 0.95
