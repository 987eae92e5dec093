import csv
import io
import json
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from qiskit import qasm3
from qiskit.quantum_info import Statevector, state_fidelity
from sklearn.datasets import load_iris

from qxor_qiskit import QELMClassifier, load_model, save_model, xor_vqc
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.io.csv import cells

LABELS = np.array(["=1+1", "<b>", "plain"])


@pytest.fixture
def iris(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = load_iris(return_X_y=True)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(kind=LABELS[y])
    frame.to_csv("iris.csv", index=False)
    return frame


@pytest.fixture
def fit(qxor, iris):
    return lambda *more, data="iris.csv", target="kind": qxor(
        "fit", data, "--target", target, "--output", "model", *more
    )


def test_fit_and_predict_agree_with_the_library(qxor, iris, fit, monkeypatch):
    assert "Training accuracy: 0.9" in fit().out
    shuffled = iris[["d", "kind", "b", "a", "c"]].rename(columns=str.upper)
    shuffled.to_csv("new.csv", index=False, sep=";", decimal=",")
    monkeypatch.setattr(cells, "BLOCK_CELLS", 200)

    printed = pd.read_csv(io.StringIO(qxor("predict", "model", "new.csv", "--keep", "kind").out))
    model = QELMClassifier().fit(iris[list("abcd")], iris["kind"])
    predicted = model.predict(iris[list("abcd")])
    assert printed["prediction"].str.removeprefix("'").tolist() == predicted.tolist()
    assert set(printed["kind"]) == set(printed["prediction"]) == {"'=1+1", "<b>", "plain"}
    np.testing.assert_allclose(
        printed.iloc[:, 2:], model.predict_proba(iris.iloc[:, :4]), atol=1e-6
    )

    records = json.loads(qxor("predict", "model", "new.csv", "--json").out)
    assert [record["prediction"] for record in records] == predicted.tolist()


def test_labels_stay_text_in_the_report(fit, tmp_path):
    assert fit("--model", "vqc", "--set", "max_iter=5", "--report", "out").code == 0
    assert "<b>" not in (tmp_path / "out/report.html").read_text()
    assert "\n'=1+1," in (tmp_path / "out/confusion.csv").read_text()


def test_a_regressor_predicts_numbers(qxor, iris, fit):
    summary = json.loads(fit("--model", "regressor", "--ignore", "kind", "--json", target="d").out)
    assert summary["training_r2"] > 0.9
    printed = pd.read_csv(io.StringIO(qxor("predict", "model", "iris.csv").out))
    assert np.abs(printed["prediction"] - iris["d"]).mean() < 0.2


def test_a_bad_last_row_stops_prediction_before_any_output(qxor, iris, fit, monkeypatch):
    fit()
    iris["c"] = [*iris["c"][:-1], "long"]
    iris.to_csv("gap.csv", index=False)
    monkeypatch.setattr(cells, "BLOCK_CELLS", 200)
    result = qxor("predict", "model", "gap.csv")
    assert (result.code, result.out) == (1, "")
    assert "row 151, column 'c': 'long' is not a finite number" in result.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--output", "iris.csv"], "would overwrite the input"),
        (["--output", "nowhere/model"], "does not exist"),
        (["--model", "qelm-cv", "--set", "cv=[1,2]"], "cv"),
        (["--set", "tiem=1"], "but names 'tiem'"),
        (["--shots", "0"], "`shots` must be a positive integer, but is 0"),
        (["--backend", "nmr"], "n_qubits=2"),
        (["--shots", "8", "--set", "budget.circuits=10"], "the budget for `circuits` is 10"),
        (["--target", "a", "--ignore", "kind"], "--model regressor"),
    ],
)
def test_bad_options_get_one_clear_line(fit, options, message):
    result = fit(*options)
    assert result.code == 1
    assert message in result.err
    assert result.err.count("\n") == 1


def test_remote_hardware_needs_consent(qxor, iris, fit, monkeypatch, tmp_path):
    monkeypatch.setattr(Executor, "is_remote", True)
    iris[::10].to_csv("iris.csv", index=False)
    refused = fit("--shots", "16")
    assert refused.code == 1
    assert "Plan: 45 circuits" in refused.err
    assert not (tmp_path / "model").exists()
    assert "Used 45 circuits" in fit("--shots", "16", "--yes").out
    for command in (["predict", "model", "iris.csv"], ["tomography", "model", "--row", "1,2,3,4"]):
        result = qxor(*command)
        assert (result.code, result.out) == (1, "")
        assert "pass --yes" in result.err


def test_compare_reports_rivals_and_diagnostics(qxor, iris, tmp_path):
    result = qxor(
        "compare", "iris.csv", "--target", "kind", "--folds", 2, "--report", "r", "--json"
    )
    printed = json.loads(result.out)
    assert len(printed["summary"]) == 7
    assert 1 < printed["diagnostics"]["capacity"] < printed["diagnostics"]["rank"] + 1
    assert (tmp_path / "r/report.html").read_text().count("<img") == 2


def test_tomography_and_export_of_a_saved_model(qxor, tmp_path):
    path = tmp_path / "vqc"
    save_model(xor_vqc().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]), path)
    where = ["--backend", "nmr", "--shots", 4096, "--qubits", 1, "--report", tmp_path]
    state = json.loads(qxor("tomography", path, "--row", "0,1", *where, "--json").out)
    assert 0.97 < state["root_fidelity"] < 0.999
    assert state["density_matrix"][1][1]["real"] > 0.9
    assert "must have 2 values" in qxor("tomography", path, "--row", "0").err

    expected = Statevector(load_model(path).bind([0, 1]))
    bound = qasm3.loads(qxor("export", path, "--row", "0,1").out)
    unbound = qasm3.loads(qxor("export", path).out).assign_parameters([0, 1])
    for circuit in (bound, unbound):
        assert state_fidelity(Statevector(circuit), expected) == pytest.approx(1)


def test_help_loads_no_heavy_library():
    code = "import sys, qxor_qiskit.cli.app; print({'numpy', 'qiskit'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_measured_series_is_not_replaced_unasked(qxor, fit):
    fit("--columns", "c", "--set", "measure_once=true", "--backend", "aer", "--shots", 64)
    first, second = (qxor("predict", "model", "iris.csv") for _ in range(2))
    assert (first.code, first.err) == (0, "")
    assert first.out == second.out != qxor("predict", "model", "iris.csv", "--backend", "exact").out
    assert "name a `--backend`" in qxor("predict", "model", "iris.csv", "--seed", 1).err


def test_the_example_s_own_commands_work(qxor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit, predict = (shlex.split(line)[1:] for line in qxor("example").out.splitlines()[-2:])
    fitted = qxor(*fit).out
    assert "garden: 3 categories" in fitted
    assert "petal_width: numbers; 3 gaps filled with the median, 1.3" in fitted

    table = pd.read_csv("flowers.csv")
    table.loc[0, "garden"] = "roof"
    table.to_csv("flowers.csv", index=False)
    result = qxor(*predict)
    assert "'garden' has 1 unseen category (row 2), such as 'roof'" in result.err
    assert (pd.read_csv(io.StringIO(result.out))["prediction"] == table["species"]).mean() > 0.9


def test_a_model_that_never_saw_a_gap_fills_one_with_the_centre(qxor, iris, fit):
    fit()
    iris[:2].assign(a=[np.nan, load_model("model").scaling_.center[0]], b=3, c=5).to_csv("new.csv")
    result = qxor("predict", "model", "new.csv")
    _, gap, centre = result.out.splitlines()
    assert gap == centre
    assert "'a' has 1 gap (row 2)" in result.err


def test_any_label_survives_the_output(qxor, iris, fit):
    labels = np.array(["two\rlines", 'a "b",\nc', "007"])
    table = iris.assign(kind=labels[np.arange(150) // 50])
    table.to_csv("iris.csv", index=False, quoting=csv.QUOTE_ALL)
    fit()
    printed = qxor("predict", "model", "iris.csv", "--keep", "kind").out
    header, *rows = csv.reader(io.StringIO(printed, newline=""))
    assert header[2:] == [f"probability_{label}" for label in sorted(labels)]
    assert [row[0] for row in rows] == table["kind"].tolist()
    assert {row[1] for row in rows} == set(labels)


@pytest.mark.parametrize(("target", "metric"), [("species", "accuracy"), ("petal_width", "r2")])
def test_compare_takes_text_gaps_and_quantities(qxor, tmp_path, target, metric):
    qxor("example", table := tmp_path / "flowers.csv")
    result = qxor("compare", table, "--target", target, "--ignore", "id", "--folds", 2, "--json")
    scores = {row["model"]: row[metric] for row in json.loads(result.out)["summary"]}
    assert scores["QELM"] > 0.85
    assert "Column 'garden': 3 categories" in result.err


@pytest.mark.parametrize("kind", ["regressor-cv", "vqc-regressor"])
def test_every_regressor_fits_and_predicts(qxor, iris, fit, kind):
    quick = "max_iter=40" if kind.startswith("vqc") else "time=0.25"
    assert fit("--model", kind, "--set", quick, target="d").code == 0
    printed = pd.read_csv(io.StringIO(qxor("predict", "model", "iris.csv").out))
    assert np.abs(printed["prediction"] - iris["d"]).mean() < 0.25


def test_predict_reports_how_a_moved_model_adapted(qxor, iris, fit):
    fit("--set", "n_qubits=3")
    moved = ["predict", "model", "iris.csv", "--backend", "fake:manila", "--shots", 256]
    adapted, plain = qxor(*moved), qxor(*moved, "--set", "adapt=false")
    assert "reference rows" in adapted.err
    assert (plain.code, plain.err) == (0, "")
    assert qxor(*moved, "--set", "adaptive_shots=true").out.startswith("prediction\n")


@pytest.mark.parametrize("inputs", [["mass"], ["site", "mass"]])
def test_predict_warns_of_a_column_in_other_units(qxor, tmp_path, inputs):
    table = pd.DataFrame({"site": [*"abc"] * 4, "mass": [3.1, 4.2, 3.3, 4.6] * 3, "y": [0, 1] * 6})
    data, model = tmp_path / "data.csv", tmp_path / "model.qxor"
    table[[*inputs, "y"]].to_csv(data, index=False)
    qxor("fit", data, "--target", "y", "--output", model)
    for factors, is_warned in ((1000, True), ([1000] + [1] * 11, False)):
        table.assign(mass=table["mass"] * factors).to_csv(data, index=False)
        assert ("Most values of 'mass'" in qxor("predict", model, data).err) == is_warned
