"""Series in the forms that people pass them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from qxor_qiskit import QRCFeatures, QRCRegressor, compare_series, load_model, save_model

SMALL = {"n_qubits": 3, "n_readouts": 2, "random_state": 0}
WAVES = [np.sin(np.arange(60) / period) for period in (2, 3, 4)]
DAYS = pd.date_range("2025-01-01", periods=60)


def long_table():
    """Sorted by day, so that the rows of the three series alternate."""
    wide = pd.DataFrame(dict(zip("cab", WAVES, strict=True)), index=DAYS.rename("day"))
    return wide.stack().to_frame("level").swaplevel()


def test_flat_arrays_in_a_list_are_series_and_lists_are_rows():
    columns = [wave[:, None] for wave in WAVES]
    expected = QRCRegressor(**SMALL).fit(columns).predict(columns)
    named = [pd.Series(wave, DAYS, name=name) for wave, name in zip(WAVES, "abc", strict=True)]
    for given in WAVES, named:
        np.testing.assert_allclose(QRCRegressor(**SMALL).fit(given).predict(given), expected)
    assert QRCFeatures(**SMALL).fit([wave.tolist() for wave in WAVES]).n_features_in_ == 60


def test_a_long_table_is_its_series_and_results_keep_to_its_rows():
    table, targets = long_table(), [wave**2 for wave in WAVES]
    apart = QRCRegressor(**SMALL, penalty=1e-4).fit(WAVES, targets)
    whole = QRCRegressor(**SMALL, penalty=1e-4).fit(table, table["level"] ** 2)
    expected = np.column_stack(apart.predict(WAVES)).ravel()
    np.testing.assert_allclose(whole.predict(table), expected, atol=1e-8)
    assert whole.score(table, table["level"] ** 2) == pytest.approx(apart.score(WAVES, targets))
    with pytest.raises(ValueError, match="last level of a MultiIndex must be the time"):
        whole.predict(table.swaplevel())
    with pytest.raises(ValueError, match="must rise"):
        whole.predict(table[::-1])


def test_one_label_for_each_series(tmp_path):
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.3, 1, 60)
    series = [np.sin(rate * np.arange(rng.integers(50, 70)) + rng.uniform(0, 6)) for rate in rates]
    save_model(QRCRegressor(**SMALL).fit(series[:40], rates[:40]), tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert model.predict(series[40:]).shape == (20,)
    assert model.score(series[40:], rates[40:]) > 0.95
    assert model.set_params(shots=1000).score(series[40:], rates[40:]) > 0.8

    kinds = np.where(rates > 0.65, "fast", "slow")
    with pytest.raises(ValueError, match="summary='mean'"):
        model.fit(series, kinds)
    steps = QRCFeatures(**SMALL, summary="mean"), StandardScaler(), LogisticRegression()
    assert make_pipeline(*steps).fit(series[:40], kinds[:40]).score(series[40:], kinds[40:]) >= 0.9
    last = QRCFeatures(**SMALL, summary="last").fit_transform(WAVES)
    np.testing.assert_array_equal(last[1], QRCFeatures(**SMALL).fit_transform(WAVES)[1][-1])


def test_the_labels_of_a_long_table_go_by_name():
    labels = pd.Series({"b": 4.0, "c": 2.0, "a": 3.0})
    model = QRCRegressor(**SMALL, penalty=1e-10).fit(long_table(), labels)
    np.testing.assert_allclose(model.predict(long_table()), [3, 4, 2], atol=1e-3)


def test_several_series_are_compared_on_the_end_of_each():
    series = list(np.random.default_rng(0).uniform(-1, 1, (2, 80)))
    table = compare_series(QRCRegressor(**SMALL), series, [np.roll(one, 1) for one in series])
    assert table.set_index("model").loc["linear", "nmse"] < 1e-9


@pytest.mark.parametrize(("period", "horizon"), [(60, 3), (25.13, 26), (20, 2)])
def test_a_forecast_needs_a_fit_to_the_next_step(period, horizon):
    wave = np.sin(2 * np.pi * np.arange(150) / period)[:, None]
    model = QRCRegressor(**SMALL).fit(wave[:-horizon], wave[horizon:])
    with pytest.raises(ValueError, match=f"but those {horizon} steps ahead"):
        model.forecast(2)
    noise = np.random.default_rng(0).normal(0, 0.01, (149, 1))
    assert model.fit(wave[:-1] + noise, wave[1:]).horizon_ == 1


@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        DAYS.date,
        DAYS.strftime("%d/%m/%Y"),
        DAYS.astype(str),
        DAYS.to_period(),
        DAYS - DAYS[0],
    ],
)
def test_an_index_of_times_must_rise(index):
    series = pd.Series(WAVES[0], index)
    model = QRCFeatures(**SMALL).fit(series)
    for wrong in series[::-1], series.iloc[[1, 0]]:
        with pytest.raises(ValueError, match="must rise"):
            model.transform(wrong)
    with pytest.raises(ValueError, match="has a gap"):
        model.transform(series.drop(series.index[20:23]))


@pytest.mark.parametrize(
    "index",
    [
        pd.bdate_range("2025-01-01", periods=61).delete(13),
        pd.date_range("2025-10-25", periods=60, freq="h", tz="Europe/Paris").tz_localize(None),
        pd.date_range("2025-03-08", periods=60, freq="h", tz="America/Denver").tz_localize(None),
        pd.DatetimeIndex(pd.date_range("2020", periods=60, freq="BME").tolist()),
        [f"row {n}" for n in range(60, 0, -1)],
    ],
)
def test_holidays_changes_of_clock_months_and_names_are_ordinary(index):
    QRCFeatures(**SMALL).fit(pd.Series(WAVES[0], index))


def test_earlier_steps_are_matched_by_name_and_must_be_earlier():
    days, steps = pd.date_range("2021-01-01", periods=30), np.arange(30)
    parts = {name: pd.DataFrame({"v": np.sin(steps + at)}, days) for at, name in enumerate("abc")}
    table = pd.concat(parts)
    model = QRCFeatures(2, random_state=0).fit(table)
    is_early = table.index.get_level_values(1) < days[20]
    early, late = table[is_early], table[~is_early].loc[["b", "c"]]
    np.testing.assert_allclose(
        model.transform(late, after=early), model.transform(table)[~is_early][10:], atol=1e-9
    )
    with pytest.raises(ValueError, match="lacks 'c'"):
        model.transform(late, after=early.loc[["a", "b"]])
    with pytest.raises(ValueError, match="must end before"):
        model.transform(early.loc[["b", "c"]], after=late)
