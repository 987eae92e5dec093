import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

from qxor_qiskit.models.series.features import QRCFeatures
from qxor_qiskit.models.series.regressor import QRCRegressor

U = np.random.default_rng(0).uniform(0, 0.5, (4200, 1))
SMALL = {"n_qubits": 3, "n_readouts": 2, "random_state": 0}
RECALL = np.roll(U[:, 0], 1) + U[:, 0] ** 2
IN_ORDER = "A step's value depends on the steps before it."
NOT_FOR_SERIES = {
    "check_methods_sample_order_invariance": IN_ORDER,
    "check_methods_subset_invariance": IN_ORDER,
}


def error(model, y, n_fitted):
    return np.mean((model.predict(U[: len(y)]) - y)[n_fitted:] ** 2) / y[n_fitted:].var()


@parametrize_with_checks(
    [QRCFeatures(4, n_readouts=1), QRCRegressor(4, n_readouts=1)],
    expected_failed_checks=lambda _: NOT_FOR_SERIES,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_narma10_with_no_arguments():
    u, y = U[:, 0], np.zeros(len(U) + 1)
    for t in range(9, len(u)):
        y[t + 1] = 0.3 * y[t] + 0.05 * y[t] * y[t - 9 : t + 1].sum() + 1.5 * u[t - 9] * u[t] + 0.1
    model = QRCRegressor().fit(U[:3200], y[1:3201])
    assert error(model, y[1:], 3200) < 0.12
    # A readout that was not solved again for the shots would be off by thousands.
    assert error(model.set_params(shots=10_000, random_state=0), y[1:], 3200) < 0.3


def test_the_readout_is_a_ridge_regression_after_the_washout():
    series, targets = (
        [U[:300], U[300:]],
        [np.hstack([u, np.roll(u, 2)]) for u in (U[:300], U[300:])],
    )
    model = QRCRegressor(**SMALL, washout=50, penalty=1e-4).fit(series, targets)
    features = QRCFeatures(**SMALL).fit_transform(series)
    kept = (np.vstack([one[50:] for one in parts]) for parts in (features, targets))
    ridge = Ridge(1e-4 * 4100).fit(*kept)
    np.testing.assert_allclose(model.coef_, ridge.coef_, atol=1e-8)
    np.testing.assert_allclose(model.predict(series)[1], ridge.predict(features[1]), atol=1e-9)


def test_a_prediction_uses_no_later_step():
    model = QRCRegressor(**SMALL).fit(U[:500], RECALL[:500])
    np.testing.assert_allclose(model.predict(U[:70]), model.predict(U)[:70], atol=1e-8)


def test_a_model_moves_to_aer_and_is_fitted_there():
    model = QRCRegressor(**SMALL, washout=10).fit(U[:500], RECALL[:500])
    model.set_params(backend="aer", shots=10_000, window=5)
    assert model.score(U[500:540], RECALL[500:540]) > 0.9
    plan = model.plan_fit(U[:60], RECALL[:60])
    assert model.fit(U[:60], RECALL[:60]).usage_ == plan
    assert plan.circuits == 50 * 2 * 3


def test_the_molecule_remembers():
    model = QRCRegressor(backend="nmr", settle=5).fit(U[:120], RECALL[:120])
    assert error(model, RECALL[:170], 120) < 0.4


def test_a_forecast_continues_the_series():
    times = np.arange(700)[:, None]
    waves = np.hstack([np.sin(times / 3), 5 + np.cos(times / 7)])
    model = QRCRegressor(5).fit(waves[:599], waves[1:600])
    np.testing.assert_allclose(model.forecast(100), waves[600:], atol=0.01)
    np.testing.assert_allclose(model.forecast(30, waves[:250]), waves[250:280], atol=0.01)
    np.testing.assert_array_equal(QRCRegressor(5).fit(waves[:600]).forecast(9), model.forecast(9))


def test_a_chaotic_forecast_tracks_and_then_stays_in_range():
    x = [1.2] * 171
    for _ in range(45_000):
        x.append(x[-1] + 0.02 * x[-171] / (1 + x[-171] ** 10) - 0.01 * x[-1])
    mackey_glass = np.array(x[3000::30])[:, None]
    future = QRCRegressor().fit(mackey_glass[:1100]).forecast(300)
    np.testing.assert_allclose(future[:50], mackey_glass[1100:1150], atol=0.1)
    assert 0.3 < future.min() < future.max() < 1.45


def test_a_trend_is_pointed_out():
    sales = pd.Series(np.arange(300) + 5 * np.sin(np.arange(300)), name="sales")
    model = QRCRegressor(5).fit(sales[:200])
    with pytest.warns(UserWarning, match="steps lie well outside the fitted range"):
        model.predict(sales)
    with pytest.warns(UserWarning, match="forecast left the fitted range"):
        model.forecast(100)
    with pytest.raises(ValueError, match=r"shaped \(steps, inputs\)"):
        model.fit(sales.to_numpy())


def test_a_forecast_on_a_backend_costs_what_was_planned():
    model = QRCRegressor(**SMALL, window=2).fit(np.sin(np.arange(50.0))[:, None])
    plan = model.set_params(backend="aer").plan_forecast(3)
    model.forecast(3)
    assert model.usage_ == plan


def test_memory_does_not_grow_with_the_features_of_a_long_series():
    long = np.tile(U, (12, 1))
    model = QRCRegressor(3, n_readouts=12).fit(U[:20])
    tracemalloc.start()
    model.fit(long, long[:, 0]).predict(long)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * len(long) * model.coef_.size * 8


def test_it_is_tuned_in_time_order():
    search = GridSearchCV(QRCRegressor(**SMALL), {"time": [0.0, 2.0]}, cv=TimeSeriesSplit(3))
    assert search.fit(U[:400], RECALL[:400]).best_params_ == {"time": 2.0}


def test_refusals():
    with pytest.raises(ValueError, match="longer than its washout of 50 steps, but one has 40"):
        QRCRegressor(washout=50).fit([U[:99], U[:40]], [RECALL[:99], RECALL[:40]])
    with pytest.raises(ValueError, match=r"`y` has a gap .* at step 3"):
        QRCRegressor().fit(U[:5], [1, 2, 3, np.nan, 5])
    with pytest.raises(ValueError, match="a value for each of the 5 steps"):
        QRCRegressor().fit(U[:5], RECALL[:4])
    with pytest.raises(ValueError, match="were not the next rows"):
        QRCRegressor(**SMALL).fit(U[:50], RECALL[:50]).forecast(3)
