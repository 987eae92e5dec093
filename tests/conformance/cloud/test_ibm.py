import signal
import time
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import qiskit_ibm_runtime as runtime

from qxor_qiskit import Budget, BudgetExceeded, ExecutionOptions, Executor, Prices, xor_vqc
from qxor_qiskit.execution.jobs import job
from qxor_qiskit.execution.services import ibm
from tests.conformance.cloud.services import only
from tests.execution.queries import chain, random_rows, turned_qubit

BITS, LABELS = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]

pytestmark = only("ibm-cloud")


def measure(backend, rows=1, shots=100, **options):
    executor = Executor(backend, shots, options=ExecutionOptions(**options))
    values = executor.expectations(turned_qubit(), np.zeros((rows, 1)))
    assert (values > 0.8).all()
    return executor


def requests(service):
    return [one.request for one in service.jobs.values()]


@pytest.mark.parametrize("mode", [runtime.SamplerV2, runtime.Batch, runtime.Session])
def test_each_mode_goes_through_the_sampler(service, mode):
    assert measure(mode(service.backend)).is_remote
    (sent,) = requests(service)
    assert sent.get("session_id") == {runtime.Batch: "batch", runtime.Session: "dedicated"}.get(
        mode
    )


def test_training_takes_one_job_a_step_and_what_was_planned(service):
    model = xor_vqc(backend=service.backend, shots=1024, max_iter=3)
    plan = model.plan_fit(BITS, LABELS)
    model.fit(BITS, LABELS)
    # One more measures the loss after the last step.
    assert len(service.jobs) == plan.jobs <= 3 + 1
    assert service.billed_seconds() <= plan.device_seconds <= 1.1 * service.billed_seconds()
    assert model.usage_.device_seconds == pytest.approx(service.billed_seconds())


@pytest.mark.parametrize("delay", [None, 0.0, 500e-6])
def test_a_prediction_is_planned_with_the_samplers_delay(service, delay):
    options = {} if delay is None else {"execution": {"rep_delay": delay}}
    executor = Executor(runtime.SamplerV2(service.backend, options), 2000)
    query = chain(3, observables=["ZZZ"])
    plan = executor.plan(query, 3)
    executor.expectations(query, random_rows(query, 3))
    assert service.billed_seconds() <= plan.device_seconds <= 1.1 * service.billed_seconds()


def test_a_snapshot_plans_as_its_original(service):
    options = ExecutionOptions(prices=Prices(per_second=1.6))
    real, fake = (
        Executor(backend, 10_000, options=options).plan(turned_qubit(), 2001)
        for backend in (service.backend, "fake:manila")
    )
    assert real == fake
    assert real.jobs == 3
    assert real.cost == pytest.approx(1.6 * real.device_seconds)


@pytest.mark.parametrize("budget", [Budget(device_seconds=20), Budget(cost=40)])
def test_the_service_holds_all_jobs_together_to_the_budget(service, budget):
    options = {"max_circuits": 1, "budget": budget, "prices": Prices(per_second=2)}
    service.slowness = 50
    with pytest.raises(runtime.exceptions.RuntimeJobMaxTimeoutError, match="Budget"):
        measure(service.backend, 3, **options)
    assert [sent["cost"] for sent in requests(service)] == [6, 6, 6]
    assert service.billed_seconds() <= 20


def test_a_budget_that_just_fits_does_not_stop_the_job(service):
    plan = Executor(service.backend, 100).plan(turned_qubit(), 1)
    measure(service.backend, budget=Budget(device_seconds=plan.device_seconds))


def test_the_users_tags_and_limit_stay(service):
    options = {"max_execution_time": 9, "environment": {"job_tags": ["thesis"]}}
    sampler = runtime.SamplerV2(service.backend, options)
    measure(sampler, budget=Budget(device_seconds=600))
    (sent,) = requests(service)
    assert (sent["cost"], sent["tags"][0], len(sent["tags"])) == (9, "thesis", 2)
    assert sampler.options.environment.job_tags == ["thesis"]


def test_a_session_counts_its_idle_time_and_a_batch_does_not(service):
    service.idle_seconds = 30
    usage = measure(runtime.Batch(service.backend)).usage
    assert usage.device_seconds == pytest.approx(service.billed_seconds())

    service.reset()
    service.idle_seconds = 30
    budget = ExecutionOptions(budget=Budget(device_seconds=60))
    model = xor_vqc(
        backend=runtime.Session(service.backend), shots=100, max_iter=9, execution=budget
    )
    with pytest.raises(BudgetExceeded):
        model.fit(BITS, LABELS)
    assert len(service.jobs) == 2


def test_a_session_that_reports_no_time_is_counted_by_our_clock(service, monkeypatch):
    monkeypatch.setattr(runtime.Session, "usage", lambda session: None)
    monkeypatch.setattr(ibm, "time", SimpleNamespace(monotonic=count(100, 30).__next__))
    usage = measure(runtime.Session(service.backend), 3, max_circuits=1).usage
    assert usage.device_seconds == pytest.approx(service.billed_seconds() / 3 + 60)


def test_a_long_queue_does_not_use_up_the_retries(service, monkeypatch):
    clock = SimpleNamespace(monotonic=count(0, 3600).__next__, time=time.time, sleep=service.sleep)
    monkeypatch.setattr(job, "time", clock)
    service.queue_polls = 9
    for number in 2, 4, 6, 8:
        service.faults["poll", number] = lambda: service.error(429, "later")
    measure(service.backend, retries=1)


def test_a_second_ctrl_c_does_not_wait_and_the_job_is_found_by_its_tag(service):
    service.faults["accepted", 1] = lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)]
    with pytest.raises(KeyboardInterrupt):
        measure(service.backend)
    assert not service.events["poll"]
    measure(service.backend)
    assert len(service.jobs) == 1


def test_the_clients_own_repeat_of_an_accepted_request_is_cancelled(service):
    service.faults["accepted", 1] = lambda: service.error(504, "gateway timeout")
    measure(service.backend)
    assert len(service.jobs) == 2
    assert list(service.paid_shots().values()) == [100]


def test_a_refusal_of_the_clients_repeat_does_not_hide_the_first_request(service):
    service.faults["accepted", 1] = lambda: service.error(504, "gateway timeout")
    service.faults["submit", 2] = lambda: service.error(429, "slow down")
    measure(service.backend)
    assert len(service.jobs) == 1


def test_the_limit_of_five_jobs_a_minute_is_waited_out(service):
    for number in range(1, 9):
        service.faults["submit", number] = lambda: service.slept < 60 and service.error(429, "wait")
    measure(service.backend)
