import io
import json
import sys

import numpy as np
import pandas as pd
import pytest

from qxor_qiskit import load_measurements, load_model
from qxor_qiskit.io.csv import cells

SMALL = ("--set", "n_qubits=4")


@pytest.fixture
def table(tmp_path, monkeypatch):
    """The logistic map, which no linear model predicts, and a response to past noise."""
    monkeypatch.chdir(tmp_path)
    level = [0.3]
    for _ in range(299):
        level.append(4 * level[-1] * (1 - level[-1]))
    drive = np.random.default_rng(0).normal(size=300)
    days = pd.date_range("2020-01-01", periods=300)
    frame = pd.DataFrame({"day": days, "level": level, "drive": drive, "echo": np.roll(drive, 2)})
    frame.to_csv("data.csv", index=False)
    return frame


def scores(qxor, *arguments):
    found = json.loads(qxor("series", "data.csv", *SMALL, "--json", *arguments).out)
    return found, {one["model"]: one["nmse"] for one in found["scores"]}


def test_it_sets_the_reservoir_beside_baselines_and_forecasts(qxor, table):
    found, errors = scores(qxor, "--target", "level", "--forecast", "2")
    assert (found["training_steps"], found["test_steps"]) == (224, 75)
    assert max(errors["quantum reservoir"], errors["echo state network"]) < 0.01
    assert min(errors["linear"], errors["last value"]) > 0.8
    last = table["level"].iloc[-1]
    assert found["forecast"][0] == pytest.approx(4 * last * (1 - last), abs=0.03)


def test_other_columns_drive_it_and_the_future_stays_unknown(qxor, table):
    assert scores(qxor, "--target", "echo", "--input", "3", "--horizon", "2")[1]["linear"] < 1e-6
    _, errors = scores(qxor, "--target", "echo", "--input", "drive", "--horizon", "3")
    assert min(errors.values()) > 0.9


def test_the_saved_model_saw_no_test_row_and_predicts_across_blocks(qxor, table, monkeypatch):
    command = "series", "data.csv", "--target", "level", *SMALL, "--output", "model"
    assert "Least error:" in qxor(*command).out
    model = load_model("model")
    monkeypatch.setattr(cells, "BLOCK_CELLS", 100)
    printed = pd.read_csv(io.StringIO(qxor("predict", "model", "data.csv").out))
    np.testing.assert_allclose(printed["prediction"], model.predict(table[["level"]]), atol=1e-6)
    table.assign(level=table["level"].where(table.index < 225, 9.0)).to_csv("data.csv", index=False)
    qxor(*command)
    np.testing.assert_array_equal(load_model("model").coef_, model.coef_)


def test_newest_first_gives_the_same_forecast_and_predictions_keep_to_their_rows(qxor, table):
    command = "--target", "level", "--forecast", "2", "--output", "model"
    table[:90].to_csv("data.csv", index=False)
    clean, _ = scores(qxor, *command)
    rising = pd.read_csv(io.StringIO(qxor("predict", "model", "data.csv", "--keep", "day").out))
    table[89::-1].to_csv("data.csv", date_format="%m/%d/%Y")
    assert scores(qxor, *command)[0] == clean
    falling = pd.read_csv(io.StringIO(qxor("predict", "model", "data.csv", "--keep", "day").out))
    assert falling["day"][0] == "03/30/2020"
    assert falling["prediction"].tolist() == rising["prediction"].tolist()[::-1]


def test_a_series_is_measured_in_time_order(qxor, table):
    table[:40].to_csv("data.csv", index=False)
    settings = "--set", "n_qubits=2", "--set", "n_readouts=1", "--set", "window=2"
    qxor("series", "data.csv", "--target", "level", *settings, "--output", "model")
    table[5::-1].to_csv("data.csv", index=False)
    qxor("measure", "model", "data.csv", "--backend", "aer", "--shots", 64, "--output", "run.qxm")
    table[:6].to_csv("data.csv", index=False)
    assert qxor("predict", "model", "data.csv", "--backend", "run.qxm").out.count("\n") == 7


def test_each_series_of_a_long_table_gets_its_forecast(qxor, table):
    wave = np.sin(np.arange(92) / 3)
    wide = pd.DataFrame({"day": table["day"][:90], "Oslo": wave[:90], "Rome": -wave[:90]})
    wide.melt("day", var_name="place").sort_values("day").to_csv("data.csv", index=False)
    found, _ = scores(qxor, "--target", "value", "--by", "place", "--forecast", "2")
    assert found["forecast"]["Oslo"] == pytest.approx(wave[90:], abs=0.01)
    assert found["forecast"]["Rome"] == pytest.approx(-wave[90:], abs=0.01)


def test_a_plan_reads_a_long_table_as_a_measurement_does(qxor, table):
    wide = pd.DataFrame({"day": table["day"][:60], "Oslo": np.sin(np.arange(60) / 3), "Rome": 0.5})
    long = wide.melt("day", var_name="place")
    long.to_csv("data.csv", index=False)
    qxor("series", "data.csv", "--target", "value", "--by", "place", "--output", "model")
    long.groupby("place").head(3).to_csv("data.csv", index=False)
    how = "model", "data.csv", "--by", "place", "--backend", "aer", "--shots", 8
    how += ("--set", "window=2", "--json")
    [planned] = json.loads(qxor("plan", *how).out)
    qxor("measure", *how, "--output", "run.qxm")
    usage = load_measurements("run.qxm").usage
    assert (planned["circuits"], planned["jobs"]) == (usage.circuits, usage.jobs)


def test_a_name_that_the_terminal_cannot_show_is_escaped(qxor, table, monkeypatch):
    table.rename(columns={"level": "θ"})[:30].to_csv("data.csv", columns=["θ", "echo"])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(printed := io.BytesIO(), "cp1252"))
    options = "--target", "echo", "--model", "regressor", "--output", "model"
    assert qxor("fit", "data.csv", *options).code == 0
    assert b"Columns: \\u03b8." in printed.getvalue()
    assert "no effect" in qxor("predict", "model", "data.csv", "--allow-gaps").err


@pytest.mark.parametrize(
    ("change", "more", "message"),
    [
        (lambda t: t.drop(index=40), (), "has a gap: 2020-02-11 00:00:00 follows 2020-02-09"),
        (lambda t: t.assign(level=t.level.drop(7)), (), "row 9, column 'level'"),
        (lambda t: t[["level"]].assign(level=t.level.drop(7)), (), "row 9"),
        (lambda t: t[:15], (), "at least 20 steps"),
        (lambda t: t, ("--time", "drive"), "must rise"),
        (lambda t: t, ("--horizon", "0"), "its own input"),
    ],
)
def test_refusals(qxor, table, change, more, message):
    change(table).to_csv("data.csv", index=False)
    result = qxor("series", "data.csv", "--target", "level", *more)
    assert result.code == 1
    assert message in result.err
