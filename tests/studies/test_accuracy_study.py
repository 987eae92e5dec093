import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split

from qxor_qiskit import (
    QELMClassifier,
    QELMFeatures,
    QELMRegressor,
    make_xor,
    rehearsal,
    xor_qelm,
    xor_vqc,
)
from qxor_qiskit.report.models import accuracy_section
from qxor_qiskit.report.page import png
from qxor_qiskit.studies.accuracy import accuracy_study
from tests.conformance.strict import StrictBackend

X, Y = make_xor(15, random_state=0)
PAIR = {"n_qubits": 2, "time": 1, "trotter_steps": 2, "observables": "weight-two"}


def test_each_repeat_is_a_plain_fit_and_score():
    data, labels = load_iris(return_X_y=True, as_frame=True)
    labels = labels.map({0: "a", 1: "b", 2: "c"})
    study = accuracy_study({"time": [0.5, 3]}, QELMClassifier(), data, labels, repeats=3)
    for row in study.table.itertuples():
        parts = train_test_split(
            data, labels, test_size=0.4, random_state=row.repeat, stratify=labels
        )
        assert row.accuracy == QELMClassifier(time=row.time).fit(*parts[::2]).score(*parts[1::2])
    scores = study.table["accuracy"][3:]
    half = stats.t.ppf(0.975, 2) * scores.std() * np.sqrt(1 / 3 + 60 / 90)
    assert study.summary["low"][1] == pytest.approx(scores.mean() - half)


def test_xor_needs_time_and_a_transverse_field():
    study = accuracy_study({"time": [0, 2], "hx": [0, 0.9]}, repeats=2)
    assert (study.summary["accuracy"] > 0.95).tolist() == [False, False, False, True]
    assert (study.summary["accuracy"][:3] < 0.65).all()


def test_few_shots_cost_accuracy():
    study = accuracy_study({"shots": [1, 1000, None]}, xor_qelm(**PAIR), X, Y, repeats=5)
    one, many, unlimited = study.summary["accuracy"]
    assert one < 0.8 < 0.9 < many == pytest.approx(unlimited, abs=0.05)
    assert png(accuracy_section(study).blocks[0].figure)


def test_full_noise_leaves_a_guess():
    study = accuracy_study({"noise": [0, 1]}, xor_qelm(**PAIR), X, Y, repeats=1)
    assert study.summary["accuracy"][0] > 0.9
    assert study.summary["accuracy"][1] < 0.7


def test_a_regressor_is_scored_by_r2():
    study = accuracy_study({"time": [2]}, QELMRegressor(), X, X[:, 0] * X[:, 1], repeats=2)
    assert study.summary["r2"].item() > 0.9


def test_a_bad_value_fails_its_own_cells():
    summary = accuracy_study({"trotter_steps": [0, 4]}, None, X, Y, repeats=2).summary
    assert summary["repeats"].tolist() == [0, 2]
    assert "positive integer" in summary["note"][0]


def test_hardware_is_used_only_when_asked_for():
    remote, plans = StrictBackend(), []
    model = xor_vqc(backend=remote)
    study = accuracy_study({"shots": [30, 60]}, model, repeats=1)
    assert not remote.jobs
    assert "states no error rates" in study.table["note"][0]
    study = accuracy_study(
        {"shots": [30, 60]}, model, repeats=1, hardware=True, confirm=plans.append
    )
    assert study.source == "measured on strict"
    assert plans[0].shots == sum(len(job) * shots for job, shots in remote.submitted) == 360
    assert study.summary["accuracy"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("colour",), "`grid` must be one of"),
        (({"colour": [1]},), "no parameter 'colour'"),
        (({"time": []},), "one or more values"),
        (({"noise": [2]},), "from 0 to 1"),
        (({"shots": [0]},), "positive integer"),
        (("time", xor_vqc()), "no parameter 'time'"),
        (("time", QELMFeatures()), "classifier or a regressor"),
        (("noise", xor_qelm(backend="aer")), "its own simulator"),
        (("time", None, X), "needs its data"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        accuracy_study(*arguments)


def test_a_noise_scale_is_that_of_a_rehearsal():
    model = xor_qelm(**PAIR, backend="fake:all-to-all:2", shots=16)
    study = accuracy_study({"noise_scale": [1, 60]}, model, X, Y, repeats=1)
    worse = xor_qelm(**PAIR, backend=rehearsal("fake:all-to-all:2", noise_scale=60))
    direct = accuracy_study({"shots": [16]}, worse, X, Y, repeats=1).table["accuracy"].item()
    stated, scaled = study.table["accuracy"]
    assert stated > scaled == direct
    with pytest.raises(ValueError, match="give the model a `backend`"):
        accuracy_study("noise_scale")
    with pytest.raises(ValueError, match="leave out `hardware`"):
        accuracy_study("noise_scale", model, X, Y, hardware=True)
