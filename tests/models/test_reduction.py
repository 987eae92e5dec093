"""Wide tables are reduced with the targets in view, and no score gains by that."""

import numpy as np
import pandas as pd
import pytest
from qiskit.circuit.library import zz_feature_map
from sklearn.pipeline import make_pipeline

from benchmarks.accuracy.data import random_field, two_curves
from benchmarks.accuracy.wide import tables
from qxor_qiskit import QELMClassifier, QELMClassifierCV, QELMRegressor, TableEncoder

TABLES = list(tables(7).items())
LEAST = (0.93, 0.98, 0.95, 0.85, 0.9, 0.8)


@pytest.mark.parametrize(("table", "least"), list(zip(TABLES, LEAST, strict=True)))
def test_defaults_learn_wide_tables(table, least):
    name, (X, y) = table
    model = (QELMRegressor if "R²" in name else QELMClassifier)().fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) >= least


def test_the_search_finds_a_product_and_names_its_columns():
    X, y = TABLES[4][1]
    search = QELMClassifierCV().fit(X[:600], y[:600])
    assert search.score(X[600:], y[600:]) > 0.9
    assert search.reduction_.endswith("3, 20.")


def test_a_searchs_score_does_not_gain_from_the_reduction():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2400, 80))
    y = X @ rng.normal(size=80) > 0
    search = QELMClassifierCV().fit(X[:400], y[:400])
    assert search.scaling_.is_aimed
    assert search.best_score_ < search.score(X[400:], y[400:]) + 0.05


def test_weights_count_as_copies_and_a_users_circuit_is_filled():
    X, y = (one[:200] for one in TABLES[2][1])
    counts = np.arange(200) % 3
    model = QELMClassifier(encoding=zz_feature_map(3), reservoir=None)
    weighted = model.fit(X, y, counts).angles(X)
    repeated = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).angles(X)
    assert weighted.shape[1] == 3
    np.testing.assert_allclose(weighted, repeated, atol=1e-9)


def test_thin_directions_are_whitened_only_where_they_carry_the_target():
    X, y = two_curves(np.random.default_rng(0), 240, 6)
    assert "whitened" in QELMClassifier().fit(X, y).reduction_
    X, y = random_field(np.random.default_rng(0), 240, 6, roughness=2.0, rank=3)
    assert "whitened" not in QELMClassifier().fit(X, y).reduction_


def test_the_encoder_knows_a_continuous_target():
    rng = np.random.default_rng(0)
    levels, means = rng.integers(50, size=1500), rng.normal(size=50)
    X, y = pd.DataFrame({"place": levels.astype(str)}), means[levels] + rng.normal(0, 0.05, 1500)
    model = make_pipeline(TableEncoder(), QELMRegressor()).fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.95


@pytest.mark.parametrize("power", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_a_target_with_long_tails_finds_its_column(power, seed):
    X = np.random.default_rng(seed).normal(size=(400, 50))
    y = X[:, 3] ** power
    assert QELMRegressor().fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.8
