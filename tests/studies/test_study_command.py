import json
import shlex

import pandas as pd
import pytest

from qxor_qiskit import ExecutionOptions, load_model, make_xor
from qxor_qiskit.studies import transpile
from qxor_qiskit.studies.qasm_files import read_qasm
from tests.conformance.strict import StrictBackend

REMOTE = StrictBackend()
MANILA = ("--backend", "fake:manila", "--levels", 2, "--steps", "3,4")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def data(tmp_path):
    X, y = make_xor(8, random_state=0)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(kind=[f"<b>{label}" for label in y])
    frame.to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


def test_the_printed_options_fit_the_recommended_circuit(qxor, data, tmp_path):
    study = qxor("study", "transpile", *MANILA, "--data", data, "--target", "kind")
    advice = shlex.split(study.out.splitlines()[-1])
    model = tmp_path / "model.qxor"
    assert qxor("fit", data, "--target", "kind", "--output", model, *advice, "--shots", 8).code == 0
    assert load_model(model, "aer", execution=ExecutionOptions()).circuit_.count_ops()["rzz"] == 12

    again = qxor("study", "transpile", model, *MANILA, "--data", data, "--target", "kind", "--json")
    [current] = [row for row in json.loads(again.out)["table"] if row["current"]]
    assert current["recommended"]
    assert current["ideal_accuracy"] > 0.6


def test_the_written_circuit_can_be_studied_again(qxor, tmp_path):
    path = tmp_path / "best.qasm"
    result = qxor("study", "transpile", *MANILA, "--output", path, "--report", tmp_path, "--all")
    assert result.code == 0
    assert read_qasm(path).count_ops()["cx"] == 24
    assert len(pd.read_csv(tmp_path / "transpile.csv")) == 5
    assert "data:image/png" in (tmp_path / "report.html").read_text()
    result = qxor(
        "study", "transpile", path, "--backend", "nmr", "--backend", "aer", "--report", tmp_path
    )
    assert "too small" in result.out
    assert "needs 4 qubits" in result.out


def test_an_interrupted_command_resumes_and_then_cleans_up(qxor, cache, monkeypatch):
    calls, costs = [], transpile.circuit_costs

    def counted(*arguments):
        calls.append(arguments)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return costs(*arguments)

    monkeypatch.setattr(transpile, "circuit_costs", counted)
    assert qxor("study", "transpile", *MANILA).code != 0
    assert qxor("study", "transpile", *MANILA).code == 0
    assert len(calls) == 5 + 1
    assert not list(cache.rglob("*.json"))


def test_all_studies_share_one_report(qxor, data, tmp_path):
    grids = ("shots=8", "time=1,2", "hx=1", "hz=0,1", "alpha=1")
    result = qxor(
        *("study", "all", "--data", data, "--target", "kind", "--backend", "aer"),
        *("--set", "n_qubits=2", "--repeats", 2, "--report", tmp_path / "out"),
        *(word for grid in grids for word in ("--vary", grid)),
    )
    assert result.code == 0
    names = {file.stem for file in (tmp_path / "out").iterdir()}
    assert names >= {"report", "shots", "time", "hx_hz", "alpha", "transpile"}


def test_hardware_needs_consent(qxor):
    command = ("study", "transpile", "vqc", "--backend", f"python:{__name__}:REMOTE", "--hardware")
    refused = qxor(*command)
    assert "Plan: 8 circuits" in refused.err
    assert (refused.code, REMOTE.jobs) == (1, [])
    assert qxor(*command, "--yes").code == 0
    assert len(REMOTE.circuits) == 8


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("transpile nothing.qxor", "nor a file"),
        ("transpile --steps a", "--steps"),
        ("transpile --target y", "go together"),
        ("transpile --output best.qasm", "name one `--backend`"),
        ("shots --shots 10", "varies `shots`"),
        ("time --vary time", "NAME=A,B"),
        ("accuracy", "--vary"),
        ("accuracy --vary n_qubits=0 --repeats 1", "1 of 1 cells failed"),
    ],
)
def test_mistakes_get_one_line(qxor, words, message):
    result = qxor("study", *words.split())
    assert result.code == 1
    assert message in result.err
