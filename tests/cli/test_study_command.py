import json
import shlex

import pandas as pd
import pytest
from qiskit import qasm3
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import Statevector

from qxor_qiskit import ExecutionOptions, load_model, make_xor, xor_vqc
from qxor_qiskit.io.qasm_export import compiled_to_qasm
from qxor_qiskit.io.qasm_import import read_qasm
from qxor_qiskit.studies.transpile import study as transpile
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
    assert load_model(model, "aer", execution=ExecutionOptions()).circuit_.count_ops()["rzz"] == 3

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


def test_a_circuit_compiled_for_nmr_is_written(qxor, tmp_path):
    path = tmp_path / "nmr.qasm"
    options = ("--backend", "nmr", "--levels", 3, "--output", path)
    assert qxor("study", "transpile", "vqc", *options).code == 0
    written = qasm3.load(path).remove_final_measurements(inplace=False)
    model = xor_vqc().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    state = Statevector(written.assign_parameters([0, 1]))
    assert state.probabilities([1]) == pytest.approx(model.predict_proba([[0, 1]])[0])


def test_a_misprinted_angle_is_not_written_after_transpiling():
    x, a, b = map(Parameter, "xab")
    circuit = QuantumCircuit(1)
    circuit.rz(x / -(a * b), 0)
    if "(" in str(x / -(a * b)):
        pytest.skip("this Qiskit prints it correctly")
    with pytest.raises(ValueError, match="Write it another way"):
        compiled_to_qasm(circuit)


def test_both_studies_show_one_to_three_times_the_stated_noise(qxor):
    device = ("--backend", "fake:all-to-all:4", "--max-rows", 20, "--json")
    [study] = json.loads(qxor("study", "noise-scale", *device, "--repeats", 1).out)["studies"]
    assert [row["noise_scale"] for row in study["summary"]] == [1, 2, 3]
    few = ("--levels", 1, "--steps", 8, "--no-fitted")
    [row] = json.loads(qxor("study", "transpile", *device, *few, "--noise-scale", 3).out)["table"]
    assert row["scaled_feature_error"] > 1.5 * row["feature_error"]
