"""Jobs that are queued now and collected later. What was paid for is read from the ledger."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

from qxor_qiskit import (
    Executor,
    NotMeasured,
    load_measurements,
)
from tests.conformance.cloud.services import SERVICES, only
from tests.execution.queries import plain, turned_qubit

ROWS, SHOTS = np.array([[0.3], [2.9], [1.2], [2.0]]), 200
QUEUEING = [name for name in SERVICES if name != "aqt-direct"]

pytestmark = pytest.mark.filterwarnings("ignore:Retrying", "ignore:.*cryostat")


def executor(service, shots=SHOTS):
    return Executor(service.backend, shots, options=plain(max_circuits=2))


def queued_in_a_file(service, folder):
    service.queue_polls = 4
    executor(service).measure(turned_qubit(), ROWS, wait=False).save(folder / "run.qxm")
    return load_measurements(folder / "run.qxm")


def assert_whole_and_paid_once(service, data):
    np.testing.assert_allclose(
        Executor(data).expectations(turned_qubit(), ROWS), np.cos(ROWS), atol=0.4
    )
    assert list(service.paid_shots().values()) == [SHOTS] * len(ROWS)


@only(*QUEUEING)
def test_another_machine_collects_although_it_is_killed_once(service, tmp_path, monkeypatch):
    queued = queued_in_a_file(service, tmp_path)
    assert not queued.is_complete
    with pytest.raises(NotMeasured, match="collect"):
        Executor(queued)
    monkeypatch.setenv("QXOR_JOB_STORE", str(tmp_path / "elsewhere"))
    assert set(queued.status().status) <= {"queued", "running"}

    def kill():
        raise SystemExit

    service.faults["poll", service.events["poll"] + 3] = kill
    with pytest.raises(SystemExit):
        queued.collect()
    data = load_measurements(tmp_path / "run.qxm").collect()
    assert_whole_and_paid_once(service, data)
    assert set(queued.status().status) == {"done"}
    assert all(any(job in one for one in data.jobs().id) for job in service.jobs)
    assert data.usage.shots == SHOTS * len(ROWS)
    data.save(tmp_path / "run.qxm")
    assert b"dummy" not in zipfile.ZipFile(tmp_path / "run.qxm").read("record.json")


@only("ibm-cloud", "braket-garnet")
def test_the_same_call_takes_over_queued_jobs_until_they_are_collected(service, tmp_path):
    queued = queued_in_a_file(service, tmp_path)
    again = executor(service).measure(turned_qubit(), ROWS, wait=False)
    assert_whole_and_paid_once(service, data := again.collect())
    assert (queued + data).usage == data.usage
    executor(service).expectations(turned_qubit(), ROWS)
    assert set(service.paid_shots().values()) == {2 * SHOTS}


@only("ibm-cloud", "braket-garnet")
def test_a_failed_job_leaves_the_others_and_alone_runs_again(service, tmp_path):
    service.failing = {0}
    with pytest.warns(UserWarning, match="of the 4 queued circuits have no result"):
        partial = queued_in_a_file(service, tmp_path).collect()
    assert len(service.jobs) == 2
    partial.save(tmp_path / "run.qxm")
    replay = Executor(load_measurements(tmp_path / "run.qxm"))
    assert replay.expectations(turned_qubit(), ROWS[2:]).shape == (2, 1)
    with pytest.raises(NotMeasured, match="no result"):
        replay.expectations(turned_qubit(), ROWS)
    assert partial.jobs().lacking.tolist()[0] > 0
    assert partial.status().status[0].startswith("failed")
    assert len(partial.expectations(["Z0"])) == len(partial.circuits()) == len(partial.table()) < 4
    whole = partial + executor(service).measure(turned_qubit(), ROWS)
    assert_whole_and_paid_once(service, whole)
    assert whole.table().shots.sum() == SHOTS * len(ROWS)


@only("ibm-cloud")
def test_a_job_that_cannot_be_had_now_is_collected_later(service, tmp_path):
    queued = queued_in_a_file(service, tmp_path)
    service.faults["poll", service.events["poll"] + 1] = lambda: service.error(403, "not now")
    with pytest.warns(UserWarning, match="2 of the 4"):
        partial = queued.collect()
    partial.save(tmp_path / "run.qxm")
    assert_whole_and_paid_once(service, load_measurements(tmp_path / "run.qxm").collect())
    with pytest.raises(FileExistsError, match="would be lost"):
        queued.save(tmp_path / "run.qxm")


@only("ibm-cloud", "braket-garnet", "ionq-cloud")
def test_cancelled_jobs_are_not_sent_again_by_collecting(service, tmp_path):
    service.queue_polls = 100
    queued = executor(service).measure(turned_qubit(), ROWS, wait=False)
    assert queued.cancel() == 2
    assert set(queued.status().status) == {"cancelled"}
    with pytest.raises(RuntimeError, match="4 of the 4"):
        queued.collect()
    assert not service.paid_shots()
    service.queue_polls = 0
    executor(service, 100).expectations(turned_qubit(), ROWS)


@only("ibm-cloud")
def test_the_same_rows_can_be_queued_at_other_shots(service):
    queued = [executor(service, n).measure(turned_qubit(), ROWS, wait=False) for n in (100, 200)]
    assert sum(queued).collect().usage.shots == 300 * len(ROWS)


@only("ibm-cloud")
def test_a_file_cannot_name_code_to_run(service, tmp_path):
    (call,) = queued_in_a_file(service, tmp_path).calls
    object.__setattr__(call, "address", "python:os:abort")
    with pytest.raises(ValueError, match="name the backend"):
        type(load_measurements(tmp_path / "run.qxm"))((call,)).collect()


@only("ibm-cloud", "braket-garnet")
def test_commands_queue_collect_and_keep(service, tmp_path, qxor, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = np.linspace(-1, 1, 12)[:, None]
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{x},{x > 0}\n" for x in X[:, 0]))
    qxor("fit", "rows.csv", "--target", "y", "--output", "m.qxor", "--set", "n_qubits=1")
    there = ["--backend", service.name, "--shots", 200, "--yes"]
    asked = ["measure", "m.qxor", "rows.csv", "--output", "run.qxm", "--no-wait", *there]
    assert "qxor collect run.qxm" in qxor(*asked).out
    assert "earlier measurements" in qxor(*asked).err
    assert json.loads(qxor("collect", "run.qxm", "--status", "--json").out)[0]["status"] == "done"
    assert "Measured on" in qxor("collect", "run.qxm").out
    paid = service.paid_shots()
    replayed = qxor("predict", "m.qxor", "rows.csv", "--backend", "run.qxm")
    assert replayed.out.count("\nTrue") == 6
    refit = ["fit", "rows.csv", "--target", "y", "--output", "n.qxor", "--set", "n_qubits=1"]
    assert "accuracy: 1.000" in qxor(*refit, "--backend", "run.qxm").out
    assert service.paid_shots() == paid

    live = qxor("predict", "m.qxor", "rows.csv", *there)
    (kept,) = re.findall(r"Kept the measurements in (\S+qxm)", live.err)
    assert list(Path(kept).parent.iterdir()) == [Path(kept)]
    assert qxor("predict", "m.qxor", "rows.csv", "--backend", kept).out == live.out
