"""What a provider returns is checked before it is stored, and what is missing is asked for."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from qxor_qiskit import ExecutionOptions, Executor, JobFateUnknown
from tests.conformance.strict import StrictBackend
from tests.execution.queries import chain, turned_qubit

ROWS = np.array([[0.0], [1.5], [np.pi]])


class Tampering(StrictBackend):
    """`change` alters the results of each of the first `jobs` jobs."""

    def __init__(self, change, jobs=1, named=True):
        super().__init__()
        self.change, self.spoiled, self.named = change, jobs, named

    def run(self, run_input, **options):
        job = super().run(run_input, **options)
        for circuit, result in zip(run_input, job.outcome.results, strict=True):
            result.header = {"name": circuit.name} if self.named else None
        if len(self.jobs) <= self.spoiled:
            self.change(job.outcome.results)
        return job


def counts(replacement, index=1):
    return lambda results: setattr(results[index].data, "counts", replacement)


def estimate(backend, **options):
    executor = Executor(backend, 4096, 0, ExecutionOptions(**options))
    return *executor.estimate(turned_qubit(), ROWS), executor.usage


def sizes(backend):
    return [(len(circuits), shots) for circuits, shots in backend.submitted]


def test_results_in_another_order_are_matched_to_their_circuits():
    values, *_ = estimate(backend := Tampering(list.reverse))
    np.testing.assert_allclose(values, np.cos(ROWS), atol=0.07)
    assert len(backend.jobs) == 1


@pytest.mark.parametrize("change", [counts({}), lambda results: results.pop(1)])
def test_only_a_circuit_without_counts_runs_again(change):
    values, _, usage = estimate(backend := Tampering(change))
    np.testing.assert_allclose(values, np.cos(ROWS), atol=0.07)
    assert sizes(backend) == [(3, 4096), (1, 4096)]
    assert usage.shots == 3 * 4096


def test_a_circuit_that_keeps_failing_is_all_that_a_later_call_runs():
    with pytest.raises(RuntimeError, match="no result for a circuit"):
        estimate(Tampering(counts({}, -1), jobs=9))
    estimate(backend := Tampering(None, jobs=0))
    assert sizes(backend) == [(1, 4096)]


def test_missing_shots_are_asked_for():
    _, errors, usage = estimate(backend := Tampering(counts({"0": 5, "1": 5})))
    assert sizes(backend) == [(3, 4096), (1, 4086)]
    assert (usage.shots, errors[1, 0]) == (3 * 4096, pytest.approx(1 / 64, rel=0.02))


def test_errors_and_usage_follow_the_shots_returned():
    with pytest.warns(UserWarning, match="only 10 of 4,096 shots"):
        values, errors, usage = estimate(Tampering(counts({"0": 8, "1": 2})), retries=0)
    assert (values[1, 0], errors[1, 0]) == pytest.approx((0.6, 0.8 / 10**0.5))
    assert usage.shots == 2 * 4096 + 10


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        (lambda: Tampering(counts({"10": 4096})), "wider than the 1 bits"),
        (lambda: Tampering(counts({"0": 0.25, "1": 0.75})), "not whole numbers"),
        (lambda: Tampering(list.pop, named=False), "2 results that cannot be matched"),
        (lambda: Tampering(lambda results: results.append(results[0])), "two results for one"),
    ],
)
def test_an_impossible_result_is_neither_kept_nor_paid_again_unasked(backend, message):
    with pytest.raises(RuntimeError, match=message):
        estimate(backend())
    with pytest.raises(JobFateUnknown, match="result cannot be used"):
        estimate(Tampering(None, jobs=0))
    values, *_ = estimate(Tampering(None, jobs=0), resubmit=lambda question: True)
    np.testing.assert_allclose(values, np.cos(ROWS), atol=0.07)


def three_bits(keys, slots):
    """Z on each of three qubits, where the backend returns these keys and this width."""

    def change(results):
        results[0].data.counts = dict.fromkeys(keys, 50)
        results[0].header = {"memory_slots": slots} if slots else None

    query = chain(3, observables=["IIZ", "IZI", "ZII"])
    return Executor(Tampering(change), 100).expectations(query, [[0, 0, 0]])


@pytest.mark.parametrize(
    ("keys", "slots"),
    [(["00", "11"], None), (["00", "11"], 3), (["0 0", "1 1"], 2), (["0x0", "0x3"], 2)],
)
def test_counts_that_lack_a_bit_are_refused(keys, slots):
    with pytest.raises(RuntimeError, match="narrower than the 3 bits"):
        three_bits(keys, slots)


@pytest.mark.parametrize("slots", [None, 3])
@pytest.mark.parametrize("keys", [["001", "011"], ["0x1", "0x3"], ["0b1", "0b11"], [1, 3]])
def test_numbers_need_no_leading_zeros(keys, slots):
    assert three_bits(keys, slots).tolist() == [[-1, 0, 1]]


@pytest.mark.skipif(sys.platform != "linux", reason="fork is only safe on Linux")
def test_runs_end_right_whatever_the_provider_does_and_wherever_they_are_killed():
    command = [sys.executable, "-m", "tests.execution.jobs.chaos", "10"]
    ends = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[3], timeout=200))
    assert ends.keys() == {"right", "error", "killed", "allowed"}
