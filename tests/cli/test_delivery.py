"""No command pays twice for output that was lost, or replaces a file that is not its own."""

import io
import os
import sys
from pathlib import Path

import pandas as pd
import pytest

from qxor_qiskit import QELMClassifier, make_xor, save_model
from qxor_qiskit.execution.jobs import job
from qxor_qiskit.report import page
from tests.conformance.strict import StrictBackend
from tests.execution.jobs.unreliable import FailingBackend

REMOTE = ["--backend", f"python:{__name__}:DEVICE", "--shots", 16, "--yes"]
TABLE = ["xor.csv", "--target", "y"]
STUDY = ["--data", *TABLE, "--hardware", "--set", "n_qubits=2"]
PAYING = {
    "fit": ["fit", *TABLE, "--output", "new.qxor", "--set", "n_qubits=2"],
    "predict": ["predict", "xor.qxor", "xor.csv"],
    "compare": ["compare", *TABLE, "--folds", 2, "--set", "n_qubits=2"],
    "tomography": ["tomography", "xor.qxor", "--row", "0,1", "--qubits", 0],
    "time": ["study", "time", *STUDY, "--vary", "time=1", "--repeats", 1],
    "transpile": ["study", "transpile", *STUDY, "--levels", 0, "--steps", 1, "--no-fitted"],
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    X, y = make_xor(3, random_state=0)
    X = pd.DataFrame(X, columns=["a", "b"])
    X.assign(y=y).to_csv("xor.csv", index=False)
    save_model(QELMClassifier(2).fit(X, y), "xor.qxor")


@pytest.fixture
def device(monkeypatch):
    backend = FailingBackend()
    monkeypatch.setitem(globals(), "DEVICE", backend)
    monkeypatch.setattr(job, "FIRST_PAUSE_SECONDS", 0)
    return backend


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("name", PAYING)
def test_output_that_was_lost_is_not_paid_for_again(qxor, monkeypatch, name):
    monkeypatch.setitem(globals(), "DEVICE", device := StrictBackend())
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        lost = qxor(*PAYING[name], *REMOTE)
    assert lost.code == 1
    assert "No space left" in lost.err
    paid = len(device.jobs)
    assert qxor(*PAYING[name], *REMOTE).code == 0
    assert len(device.jobs) == paid > 0


def test_a_run_is_finished_only_with_its_report(qxor, device, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    command = [*PAYING["tomography"], *REMOTE, "--report", "out"]
    with monkeypatch.context() as patch:
        patch.setattr(page, "write_atomically", interrupt)
        assert qxor(*command).code != 0
    assert (qxor(*command).code, len(device.jobs)) == (0, 3)
    assert (qxor(*command).code, len(device.jobs)) == (0, 6)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("name", ["tomography", "time"])
@pytest.mark.parametrize(
    ("answer", "flags", "code"),
    [(None, [], 1), (None, ["--resubmit"], 0), ("n", [], 1), ("y", [], 0)],
)
def test_paying_twice_takes_its_own_consent(qxor, device, monkeypatch, name, answer, flags, code):
    device.failures["submit", 1] = TimeoutError("no answer")
    if answer:
        monkeypatch.setattr(sys, "stdin", Terminal(answer + "\n"))
    result = qxor(*PAYING[name], *REMOTE, *flags)
    assert result.code == code
    assert "Running it again costs" in result.err
    assert ("Send it again?" in result.err) == bool(answer)


@pytest.mark.parametrize(
    "command",
    [
        ["fit", *TABLE, "--output"],
        ["study", "transpile", "--backend", "aer", "--levels", 0, "--steps", 8, "--output"],
        ["angles", "--output"],
        ["angles", "--pulse-file"],
        ["example"],
    ],
)
def test_only_a_file_of_the_same_kind_is_replaced(qxor, command):
    Path("precious").write_text("id,species\n1,years of work\n")
    assert "exists and is not" in qxor(*command, "precious").err
    assert Path("precious").read_text() == "id,species\n1,years of work\n"
    assert [qxor(*command, "own").code for _ in range(2)] == [0, 0]


def test_a_device_file_replaces_no_other_file(qxor):
    assert "exists and is not a device file" in qxor("calibrate", "--output", "xor.qxor").err


def test_save_model_replaces_only_a_model_or_an_empty_file():
    model = QELMClassifier(2).fit(*make_xor(3, random_state=0))
    Path("empty").touch()
    save_model(model, "empty")
    os.mkfifo("pipe")
    for path in ("xor.csv", "pipe"):
        with pytest.raises(FileExistsError, match="is not a model file"):
            save_model(model, path)
