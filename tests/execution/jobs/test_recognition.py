"""A call is known whatever its last bits, and is never paid again unasked."""

import json
import os
import platform
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.quantum_info import PauliList
from qiskit.transpiler import generate_preset_pass_manager

from qxor_qiskit import ExecutionOptions, Executor, JobFateUnknown, QELMFeatures, Query, resumable
from qxor_qiskit.exceptions import ResubmissionWarning
from qxor_qiskit.execution import registry
from qxor_qiskit.execution.cost import NOTHING
from qxor_qiskit.execution.jobs import recognition
from qxor_qiskit.execution.measurement.engine import plain_request
from tests.conformance.strict import make_target
from tests.execution.jobs import rounded_calls
from tests.execution.jobs.released_calls import X
from tests.execution.jobs.unreliable import FailingBackend

pytestmark = pytest.mark.filterwarnings("ignore::qxor_qiskit.exceptions.WeakSignalWarning")

ROWS = np.linspace(1, 2, 3)[:, None]


def turned(angle=lambda x: x, fixed=0.5):
    x, circuit = Parameter("x"), QuantumCircuit(1)
    circuit.ry(angle(x), 0)
    circuit.rx(fixed, 0)
    return Query(circuit, PauliList(["Z"]), (x,))


def jobs_of(rows=ROWS, query=None, shots=100, backend=None, **options):
    backend = backend or FailingBackend()
    Executor(backend, shots, 0, ExecutionOptions(**options)).expectations(query or turned(), rows)
    return len(backend.jobs)


def interrupt(*arguments, after=2, **options):
    backend = FailingBackend({("submit", after + 1): ValueError("no credit")})
    with pytest.raises(ValueError, match="no credit"):
        jobs_of(*arguments, backend=backend, **options)


def nudged(numbers):
    return numbers + np.spacing(numbers) * np.random.default_rng(0).integers(1, 5, numbers.shape)


@pytest.fixture
def move(monkeypatch):
    return lambda: monkeypatch.setattr(recognition, "rounding", lambda: "another processor")


@pytest.fixture(scope="module")
def left_elsewhere(tmp_path_factory):
    """The stores that a process with another BLAS kernel left."""
    ours = rounded_calls.arithmetic()
    if platform.machine().lower() not in ("x86_64", "amd64") or not ours[0]:
        pytest.skip("only OpenBLAS on x86-64 has these kernels to choose from")
    folder, kernel = tmp_path_factory.mktemp("stores"), "Nehalem"
    printed = subprocess.check_output(
        [sys.executable, "-m", rounded_calls.__name__, folder],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"OPENBLAS_CORETYPE": "Haswell" if kernel in ours[0] else kernel},
    )
    assert all(one != other for one, other in zip(ours, json.loads(printed), strict=True))
    return folder


@pytest.mark.parametrize("name", rounded_calls.CALLS)
def test_a_call_resumes_under_another_blas_with_nudged_rows(name, left_elsewhere, monkeypatch):
    monkeypatch.setenv("QXOR_JOB_STORE", str(left_elsewhere / name))
    result = rounded_calls.run(name, nudged(rounded_calls.DATA), backend := rounded_calls.device())
    assert not backend.jobs
    np.testing.assert_allclose(result, np.load(left_elsewhere / name / "result.npy"), atol=1e-6)
    with closing(sqlite3.connect(left_elsewhere / name / "jobs.sqlite")) as database:
        assert not database.execute("SELECT * FROM entries WHERE NOT finished").fetchall()


@pytest.mark.parametrize("size", [1, 1e6])
def test_nudged_numbers_resume_through_two_interruptions(size):
    interrupt(size * ROWS, after=1)
    interrupt(nudged(size * ROWS), after=1)
    query = turned(fixed=np.nextafter(0.5, 1))
    assert (jobs_of(nudged(nudged(size * ROWS)), query), jobs_of(size * ROWS)) == (1, 3)


def test_a_factor_that_is_one_but_for_rounding_resumes():
    interrupt()
    assert jobs_of(query=turned(lambda x: np.nextafter(1, 2) * x)) == 1


def test_a_fit_that_ends_at_other_angles_resumes_if_it_does_the_same():
    def fitted(first, second):
        query = turned()
        query.circuit.u(0.3, first, 0.1, 0)
        query.circuit.u(0.7, 0.2, second, 0)
        return query

    interrupt(query=fitted(1, 1))
    assert jobs_of(query=fitted(1 + 1e-6, 1)) == 3
    assert jobs_of(query=fitted(1 + 1e-5, 1 - 1e-5)) == 1


def test_a_pass_manager_resumes_at_a_nudged_angle():
    passes = generate_preset_pass_manager(1, target=make_target(), seed_transpiler=0)
    interrupt(pass_manager=passes)
    assert jobs_of(nudged(ROWS), turned(fixed=0.5 + 1e-15), pass_manager=passes) == 1


def test_a_change_in_any_one_of_many_numbers_shows():
    numbers = np.random.default_rng(0).normal(size=200_000)
    sketch = recognition.sketch([numbers])
    assert recognition.are_close(
        sketch, recognition.sketch([nudged(numbers)]), recognition.ROW_TOLERANCE
    )
    for place in (0, 77_777, -1):
        changed = numbers.copy()
        changed[place] += 1e-6
        assert np.abs(np.subtract(sketch, recognition.sketch([changed]))).min() > 0.99e-6


REALLY_DIFFERENT = {
    "row": ({}, {"rows": np.add(ROWS, [[0], [1e-6], [0]])}),
    "order": ({}, {"rows": ROWS[::-1]}),
    "angle": ({}, {"query": turned(fixed=0.5 + 1e-6)}),
    "factor": ({}, {"query": turned(lambda x: (1 + 1e-6) * x)}),
    "formula": ({"rows": -ROWS}, {"rows": -ROWS, "query": turned(lambda x: x.abs())}),
    "magnified": [{"rows": ROWS * k, "query": turned(lambda x: x.log())} for k in (1e-13, 2e-13)],
}


@pytest.mark.parametrize(("first", "second"), REALLY_DIFFERENT.values(), ids=REALLY_DIFFERENT)
def test_calls_that_really_differ_share_nothing(first, second, move):
    interrupt(**first)
    assert jobs_of(**second) == 3
    move()
    with pytest.warns(ResubmissionWarning):
        assert jobs_of(**second, resubmit=True) == 3
    assert jobs_of(**first) == 1


def test_delays_in_seconds_are_told_apart():
    def summary(duration, row):
        x, circuit = Parameter("x"), QuantumCircuit(1)
        circuit.delay(x, 0, "s")
        circuit.delay(duration, 0, "s")
        query = Query(circuit, PauliList(["Z"]), (x,))
        return recognition.summarise([plain_request(query, np.array([[row]]), [])], [], "", {})

    others = [summary(1e-8, 1e-8), summary(2e-8, 1e-8), summary(1e-8, 2e-8)]
    assert [summary(1e-8, 1e-8).agrees_with(one, True) for one in others] == [True, False, False]


def test_a_sign_that_another_processor_may_have_flipped_is_not_paid_unasked(move):
    interrupt()
    move()
    with pytest.raises(JobFateUnknown, match="rounded differently"):
        jobs_of(-ROWS, backend=(backend := FailingBackend()))
    assert not backend.jobs
    assert jobs_of(ROWS[:2]) == 2


def test_a_round_that_last_bits_gave_other_rows_is_not_paid_unasked():
    def rounds(rows, again):
        executor = Executor(FailingBackend(), 100)
        with executor.call_scope(NOTHING):
            executor.estimate(turned(), rows)
            executor.estimate(turned(), rows[:again], shots=300)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rounds(ROWS, 2)
    with pytest.raises(JobFateUnknown, match="rounded differently"):
        rounds(nudged(ROWS), 1)


@pytest.mark.parametrize(
    ("began", "now", "advice"),
    [
        ({}, {"shots": 50}, "`shots=100`,"),
        ({}, {"rows_per_circuit": 2}, "`ExecutionOptions(rows_per_circuit=1)`,"),
        (
            {"shots": 70, "initial_layout": [1]},
            {},
            "`shots=70` and `ExecutionOptions(initial_layout=[1])`,",
        ),
    ],
)
def test_other_settings_stop_the_call_and_name_those_that_resume_it(began, now, advice):
    interrupt(**began)
    with pytest.raises(JobFateUnknown, match=r"qxor jobs --discard.*resubmit=True") as stop:
        jobs_of(nudged(ROWS), backend=(backend := FailingBackend()), **now)
    assert f"Resume it with {advice}" in str(stop.value)
    assert (len(backend.jobs), jobs_of(**began)) == (0, 1)
    assert jobs_of(**now) >= 2


def test_adaptive_shots_name_the_shots_of_the_model():
    rounded_calls.leave_unfinished("adaptive", rounded_calls.DATA)
    with pytest.raises(JobFateUnknown, match="`shots=64`"):
        rounded_calls.adaptive(rounded_calls.DATA, backend=rounded_calls.device(), shots=1000)


def test_other_settings_run_if_nothing_was_paid_or_the_user_agrees(qxor):
    interrupt(after=0)
    assert jobs_of(shots=50) == 3
    interrupt()
    with pytest.warns(ResubmissionWarning, match="shots=100"):
        assert jobs_of(shots=50, resubmit=True) == 3
    qxor("jobs", "--discard")
    assert jobs_of(shots=50) == 3


@pytest.mark.parametrize("paid", [3, 4])
def test_a_block_that_measures_at_several_settings_resumes_unasked(paid, move):
    def study(backend):
        with resumable():
            return [jobs_of(shots=shots, backend=backend) for shots in (4096, 50, 70)][-1]

    with suppress(ValueError):
        study(FailingBackend({("submit", paid + 1): ValueError("no credit")}))
    move()
    assert study(FailingBackend()) == 9 - paid


def test_a_run_at_the_defaults_of_release_0_2_outlives_those_defaults(tmp_path, monkeypatch):
    def features(**settings):
        QELMFeatures(
            2, scale=False, backend=(backend := FailingBackend()), **settings
        ).fit_transform(X)
        return len(backend.jobs)

    (tmp_path / "job-store").mkdir()
    with closing(sqlite3.connect(tmp_path / "job-store/jobs.sqlite")) as database:
        database.executescript((Path(__file__).parent / "default_call_v2.sql").read_text())
    monkeypatch.setattr(registry, "DEFAULT_SHOTS", 512)
    with pytest.raises(JobFateUnknown, match="with `shots=4096`,"):
        features()
    with pytest.raises(JobFateUnknown, match=r"`shots=4096` and .*\(rows_per_circuit=1\)"):
        features(execution=ExecutionOptions(rows_per_circuit=2))
    assert (features(shots=4096), features()) == (5, 9)
