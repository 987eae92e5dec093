import os
import signal
import sqlite3
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from json import JSONDecodeError
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
from qiskit.providers import JobStatus
from qiskit.transpiler import CouplingMap, InstructionProperties

from qxor_qiskit import Budget, ExecutionOptions, JobFateUnknown, xor_vqc
from qxor_qiskit.exceptions import ResubmissionWarning
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.jobs import job as job_module
from qxor_qiskit.execution.jobs.resuming import resumable
from tests.conformance.strict import make_target
from tests.execution.jobs.unreliable import CloudBackend, FailingBackend
from tests.execution.queries import turned_qubit, used_qubits

pytestmark = pytest.mark.filterwarnings("error::qxor_qiskit.exceptions.ResubmissionWarning")

ROWS = np.linspace(1, 2, 5)[:, None]
BITS, LABELS = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(job_module, "FIRST_PAUSE_SECONDS", 0)


@pytest.fixture
def store():
    return Path(os.environ["QXOR_JOB_STORE"])


def measure(backend, random_state=0, rows=ROWS, **options):
    executor = Executor(backend, 1000, random_state, ExecutionOptions(**options))
    return executor.expectations(turned_qubit(), rows)


def crash(error):
    def fail(job):
        job.state = JobStatus.ERROR
        raise error

    return fail


def interrupt(**options):
    """Leave jobs 1 and 2 of 5 finished."""
    with pytest.raises(ValueError, match="no credit"):
        measure(FailingBackend({("submit", 3): ValueError("no credit")}), **options)


def test_when_job_3_of_5_fails_only_it_runs_again(tmp_path):
    with pytest.raises(RuntimeError, match="qubit on fire") as failure:
        measure(first := FailingBackend({("result", 3): crash(RuntimeError("qubit on fire"))}))
    assert "the same call resumes" in failure.value.__notes__[0]

    values = measure(backend := FailingBackend())
    assert len(first.jobs) + len(backend.jobs) == 5 + 1
    np.testing.assert_array_equal(values, measure(FailingBackend()))


def test_when_job_3_of_5_is_refused_the_first_two_are_kept():
    interrupt()
    measure(backend := FailingBackend())
    assert len(backend.jobs) == 3


def test_ctrl_c_leaves_running_jobs_to_be_collected(tmp_path, caplog):
    with pytest.raises(KeyboardInterrupt):
        measure(CloudBackend(tmp_path / "cloud", {("result", 3): KeyboardInterrupt()}))
    assert "the same call resumes" in caplog.text
    values = measure(backend := CloudBackend(tmp_path / "cloud"))
    assert backend.events == ["result"] * 3
    np.testing.assert_array_equal(values, measure(FailingBackend()))


def test_a_job_is_found_again_after_a_second_interruption(tmp_path):
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            measure(CloudBackend(tmp_path / "cloud", {("result", 1): KeyboardInterrupt()}))
    measure(backend := CloudBackend(tmp_path / "cloud"))
    assert backend.events == ["result"] * 5


def test_ctrl_c_cancels_jobs_that_could_never_be_collected():
    with pytest.raises(KeyboardInterrupt):
        measure(backend := FailingBackend({("result", 3): KeyboardInterrupt()}))
    assert [job.state.name for job in backend.jobs] == ["DONE"] * 2 + ["CANCELLED"] * 2
    measure(backend := FailingBackend())
    assert len(backend.jobs) == 3


def test_a_job_that_the_provider_has_lost_is_sent_again_only_if_allowed(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        measure(CloudBackend(tmp_path / "cloud", {("result", 5): KeyboardInterrupt()}))
    backend = CloudBackend(tmp_path / "wiped")
    with pytest.raises(
        JobFateUnknown, match=r"costs 1 circuit in 1 job, 1,000 shots.*resubmit=True"
    ):
        measure(backend)
    with pytest.warns(ResubmissionWarning, match="cannot be retrieved"):
        measure(backend, resubmit=True)
    assert len(backend.jobs) == 1


KILLED_FIT = """
import sys
from qxor_qiskit import xor_vqc
from tests.execution.jobs.unreliable import CloudBackend, kill
backend = CloudBackend(sys.argv[1], {("result", 31): kill})
model = xor_vqc(backend=backend, shots=100, max_iter=2, random_state=None)
model.fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
"""


def test_a_killed_unseeded_fit_resumes_in_another_process(tmp_path):
    cloud = tmp_path / "cloud"
    root = Path(__file__).parents[3]
    killed = subprocess.run([sys.executable, "-c", KILLED_FIT, cloud], cwd=root, check=False)
    assert killed.returncode == -signal.SIGKILL
    assert len(list(cloud.iterdir())) == 56

    model = xor_vqc(backend=CloudBackend(cloud), shots=100, max_iter=2, random_state=None)
    model.fit(BITS, LABELS)
    assert len(list(cloud.iterdir())) == model.plan_fit(BITS, LABELS).jobs == 60


def test_a_finished_result_is_saved_before_the_next_submission_if_it_cannot_be_retrieved():
    class Synchronous(FailingBackend):
        def run(self, run_input, **options):
            job = super().run(run_input, **options)
            job.state = JobStatus.DONE
            return job

    measure(backend := Synchronous())
    assert backend.events == ["submit", "result"] * 5


def test_a_submission_of_unknown_fate_is_never_repeated_silently():
    with pytest.raises(RuntimeError, match="garbled"):
        measure(FailingBackend({("submit", 3): RuntimeError("garbled reply")}))
    backend, questions = FailingBackend(), []
    with pytest.raises(JobFateUnknown, match="may have run"):
        measure(backend, resubmit=questions.append)
    assert (len(questions), backend.jobs) == (1, [])
    measure(backend, resubmit=lambda question: True)
    assert len(backend.jobs) == 3


def test_a_lost_connection_asks_again_for_the_same_job():
    values = measure(backend := FailingBackend({("result", 2): ConnectionResetError()}))
    assert len(backend.jobs) == 5
    np.testing.assert_array_equal(values, measure(FailingBackend()))


def test_a_job_that_died_of_a_transient_cause_is_sent_again():
    measure(backend := FailingBackend({("result", 2): crash(TimeoutError())}))
    assert len(backend.jobs) == 6


def test_a_submission_that_timed_out_stops_the_run():
    with pytest.raises(JobFateUnknown, match="broke off"):
        measure(backend := FailingBackend({("submit", 2): TimeoutError()}))
    assert backend.events.count("submit") == 2


def test_an_answer_that_cannot_be_decoded_is_no_refusal():
    with pytest.raises(ValueError, match="Expecting"):
        measure(FailingBackend({("submit", 2): JSONDecodeError("Expecting value", "", 0)}))
    with pytest.raises(JobFateUnknown):
        measure(FailingBackend())


def test_few_jobs_are_in_flight_where_they_cannot_be_retrieved(tmp_path):
    measure(backend := FailingBackend())
    assert backend.events == ["submit", *["submit", "result"] * 4, "result"]
    measure(backend := CloudBackend(tmp_path / "cloud"))
    assert backend.events == ["submit"] * 5 + ["result"] * 5


@pytest.mark.parametrize("retries", [0, 3])
def test_retries_are_bounded(retries):
    backend = FailingBackend({("submit", n): ConnectionRefusedError() for n in range(99)})
    with pytest.raises(ConnectionRefusedError):
        measure(backend, retries=retries)
    assert backend.events == ["submit"] * (retries + 1)


def test_a_refused_submission_costs_none_of_the_budget():
    backend = FailingBackend({("submit", 2): ConnectionRefusedError()})
    measure(backend, budget=Budget(jobs=5))
    assert len(backend.jobs) == 5


def test_a_deliberate_repeat_gets_fresh_shots():
    interrupt()
    backend = FailingBackend()
    resumed, repeated = measure(backend, None), measure(backend, None)
    assert len(backend.jobs) == 3 + 5
    assert (resumed != repeated).any()


@pytest.mark.parametrize("change", [{"rows": ROWS[:3]}, {"rows": ROWS + 1e-9}])
def test_another_call_neither_takes_nor_drops_what_was_left(change):
    interrupt()
    values = measure(other := FailingBackend(), **change)
    measure(same := FailingBackend())
    assert (len(other.jobs), len(same.jobs)) == (len(values), 3)


def test_a_block_of_calls_resumes_as_one(caplog):
    def three_calls(backend):
        with resumable():
            first = measure(backend, None)
            with resumable():
                again = measure(backend, None)
            return first, again, measure(backend, None, ROWS + 1)

    with pytest.raises(ValueError, match="no credit"):
        three_calls(FailingBackend({("submit", 13): ValueError("no credit")}))
    first, again, _ = three_calls(backend := FailingBackend())
    assert len(backend.jobs) == 3
    assert caplog.text.count("Resuming") == 1
    assert (first != again).any()
    three_calls(backend := FailingBackend())
    assert len(backend.jobs) == 15


def test_a_call_that_failed_inside_a_finished_block_still_resumes():
    with resumable():
        interrupt()
    measure(backend := FailingBackend())
    assert len(backend.jobs) == 3


def test_a_resumed_call_stays_on_its_qubits_after_the_device_is_recalibrated():
    def device(best, failures=None):
        target = make_target(3, edges=list(CouplingMap.from_line(3).get_edges()))
        for qubit in range(3):
            error = InstructionProperties(error=0.01 if qubit == best else 0.1)
            target.update_instruction_properties("measure", (qubit,), error)
        return FailingBackend(failures, target=target)

    with pytest.raises(ValueError, match="no credit"):
        measure(device(2, {("submit", 3): ValueError("no credit")}))
    measure(backend := device(0))
    assert [used_qubits(circuit) for circuit in backend.circuits] == [{2}] * 3


def test_simultaneous_runs_share_the_store_but_not_their_results():
    # Each run has a connection and a file lock of its own, as it would in another process.
    interrupt()
    meeting = Barrier(2, timeout=30)
    backends = [FailingBackend({("result", 1): lambda job: meeting.wait()}) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(measure, backends, [None, None]))
    assert sum(len(backend.jobs) for backend in backends) == 3 + 5
    np.testing.assert_allclose(results, [np.cos(ROWS)] * 2, atol=0.16)


def test_only_what_may_be_remote_is_recorded_by_default(store, tmp_path):
    measure("fake:manila")
    measure(FailingBackend(), store=False)
    assert not store.exists()
    measure("aer", store=tmp_path / "asked")
    assert (tmp_path / "asked" / "jobs.sqlite").exists()


def test_the_store_is_private_and_holds_no_credentials(store):
    backend = FailingBackend({("result", 3): crash(RuntimeError("bad token hunter2"))})
    backend.token = "hunter2"
    with pytest.raises(RuntimeError):
        measure(backend)
    assert [path.name for path in store.iterdir()] == ["jobs.sqlite"]
    assert store.stat().st_mode & 0o077 == 0
    with closing(sqlite3.connect(store / "jobs.sqlite")) as database:
        payloads = [
            zlib.decompress(row[0]) for row in database.execute("SELECT payload FROM entries")
        ]
    assert b"hunter2" not in b"".join([*payloads, (store / "jobs.sqlite").read_bytes()])


def test_a_version_1_store_resumes(store):
    store.mkdir()
    with closing(sqlite3.connect(store / "jobs.sqlite")) as database:
        database.executescript((Path(__file__).parent / "job_store_v1.sql").read_text())
    values = measure(backend := FailingBackend())
    assert len(backend.jobs) == 3
    np.testing.assert_allclose(values, np.cos(ROWS), atol=0.16)


def test_a_newer_or_damaged_store_is_refused_before_any_job(store):
    store.mkdir()
    backend = FailingBackend()
    with closing(sqlite3.connect(store / "jobs.sqlite")) as database:
        database.execute("PRAGMA user_version = 4")
    with pytest.raises(ValueError, match="has format 4, but this release reads up to 3"):
        measure(backend)
    (store / "jobs.sqlite").write_text("not a database" * 20)
    with pytest.raises(OSError, match="cannot use the job store"):
        measure(backend)
    assert not backend.events


def test_the_jobs_command_lists_and_discards(qxor):
    assert "No unfinished runs" in qxor("jobs").err
    interrupt()
    assert "interrupted" in qxor("jobs").out
    assert qxor("jobs", "--discard", "--json").out.strip() == "[]"
    measure(backend := FailingBackend())
    assert len(backend.jobs) == 5
