import signal
import time
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import qiskit_ibm_runtime as runtime
from sklearn.base import clone

from qxor_qiskit import (
    Budget,
    BudgetExceeded,
    ExecutionOptions,
    Executor,
    JobFateUnknown,
    Prices,
    QELMClassifier,
    xor_vqc,
)
from qxor_qiskit.execution.jobs import job
from qxor_qiskit.execution.services import ibm
from tests.conformance.cloud.services import only
from tests.conformance.cloud.stand_ins.wire import Reply
from tests.execution.queries import chain, plain, random_rows, statevector_answer, turned_qubit

BITS, LABELS = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
ENDS = [[0.0], [1.0]]

pytestmark = only("ibm-cloud")


def measure(backend, rows=1, shots=100, **options):
    executor = Executor(backend, shots, options=plain(**options))
    values = executor.expectations(turned_qubit(), np.zeros((rows, 1)))
    assert (values > 0.8).all()
    return executor


def requests(service):
    return [one.request for one in service.jobs.values()]


def classifier(backend):
    return QELMClassifier(
        1, observables=["Z0"], backend=backend, shots=100, random_state=0, execution=plain()
    )


def sessions(service):
    return [sent.get("session_id") for sent in requests(service)]


def twirled(backend, **twirling):
    return runtime.SamplerV2(backend, {"twirling": {"enable_measure": True, **twirling}})


@pytest.mark.parametrize("mode", [runtime.SamplerV2, runtime.Batch, runtime.Session])
def test_each_mode_goes_through_the_sampler(service, mode):
    assert measure(mode(service.backend)).is_remote
    (sent,) = requests(service)
    assert sent.get("session_id") == {runtime.Batch: "batch_0", runtime.Session: "dedicated_0"}.get(
        mode
    )


def test_a_model_runs_in_whatever_context_is_open(service):
    with runtime.Batch(service.backend):
        model = classifier(service.backend).fit(ENDS, [0, 1])
    assert model.score(ENDS, [0, 1]) == 1
    with runtime.Session(service.backend):
        model.predict(ENDS)
    assert sessions(service) == ["batch_0", None, "dedicated_1"]


def test_a_clone_a_name_and_a_sampler_run_in_the_open_context_too(service):
    """The client refuses any backend but the very object that the context was opened with."""
    sampler = runtime.SamplerV2(service.backend)
    with runtime.Batch(service.backend):
        clone(classifier(service.backend)).fit(ENDS, [0, 1])
        measure("ibm:manila")
        measure(sampler)
    assert sessions(service) == ["batch_0"] * 3
    assert sampler.mode is None


def test_a_context_on_another_device_is_an_error_only_when_a_job_is_due(service):
    with runtime.Batch(service.snapshot):
        executor = Executor(service.backend, 100)
        assert executor.plan(turned_qubit(), 1).jobs == 1
        with pytest.raises(ValueError, match="Batch is on fake_manila, but `backend` is ibm_"):
            executor.expectations(turned_qubit(), [[0.0]])
    assert not service.jobs


@pytest.mark.parametrize("mode", [runtime.Batch, runtime.Session])
def test_a_context_passed_as_the_backend_wins_until_it_is_closed(service, mode):
    chosen = mode(service.backend)
    with runtime.Batch(service.backend):
        executor = measure(chosen)
    assert sessions(service) == [chosen.session_id]
    chosen.close()
    for _ in range(2):
        with pytest.raises(ValueError, match=f"{mode.__name__} on ibm_manila is closed"):
            executor.expectations(turned_qubit(), [[0.0]])
    assert executor.usage.jobs == 1
    measure(service.backend)
    assert len(service.jobs) == 2


def test_a_session_that_ibm_has_closed_leaves_nothing_unknown(service):
    session = runtime.Session(service.backend)
    service.is_open[session.session_id] = False
    with pytest.raises(runtime.exceptions.IBMRuntimeError, match="has been closed"):
        measure(session)
    measure(service.backend)
    assert len(service.jobs) == 1


def test_fitted_models_count_each_second_of_an_open_session_once(service):
    service.idle_seconds = 30
    first, second = (classifier(service.backend).fit(ENDS, [0, 1]) for _ in range(2))
    with runtime.Session(service.backend):
        for model in first, second, first:
            model.predict(ENDS)
    first.predict(ENDS)
    usage = first.usage_ + second.usage_
    assert usage.device_seconds == pytest.approx(service.billed_seconds() + 3 * 30)


@pytest.mark.parametrize(
    ("twirling", "shots", "max_shots", "paid"),
    [
        ({}, 100, None, 128),
        ({"enable_measure": False, "enable_gates": True}, 100, None, 128),
        ({}, 2049, None, 2080),
        ({}, 200, 100, 4 * 64),
        ({"num_randomizations": 3}, 100, None, 102),
        ({"shots_per_randomization": 70}, 100, None, 140),
        ({"num_randomizations": 2, "shots_per_randomization": 30}, 100, None, 2 * 60),
    ],
)
def test_twirled_shots_are_planned_as_ibm_rounds_them(service, twirling, shots, max_shots, paid):
    options = ExecutionOptions(rows_per_circuit=1, max_shots=max_shots, budget=Budget(shots=paid))
    executor = Executor(twirled(service.backend, **twirling), shots, options=options)
    plan = executor.plan(turned_qubit(), 1)
    assert executor.expectations(turned_qubit(), [[np.pi]]) < -0.7
    assert plan.shots == executor.usage.shots == sum(service.paid_shots().values()) == paid
    assert plan.jobs == len(service.jobs)
    assert service.billed_seconds() <= plan.device_seconds <= 1.1 * service.billed_seconds()


def test_limits_hold_for_twirled_shots_also_if_twirling_is_turned_on_later(service):
    sampler = runtime.SamplerV2(service.backend)
    executor = Executor(sampler, 100, options=plain(budget=Budget(shots=90_000)))
    assert executor.plan(turned_qubit(), 900).shots == 90_000
    sampler.options.twirling.enable_gates = True
    with pytest.raises(BudgetExceeded, match="115,200 shots"):
        executor.expectations(turned_qubit(), np.zeros((900, 1)))
    assert not service.jobs
    # 10 million executions, but for the rounding to 1,024.
    assert executor.plan(turned_qubit(), 10_000, shots=1000).jobs == 2
    with pytest.raises(ValueError, match="`max_shots` must be at least the 64"):
        measure(sampler, max_shots=50)


def test_twirled_shots_are_counted_on_a_local_sampler(service):
    executor = measure(twirled(service.snapshot))
    assert executor.usage == executor.plan(turned_qubit(), 1)
    assert executor.usage.shots == 128


@pytest.mark.parametrize(
    ("own", "options", "expected"),
    [
        ({}, {}, (True, True, True)),
        ({}, {"suppress_errors": False}, (False, False, False)),
        ({}, {"optimization_level": 0}, (False, False, False)),
        ({"twirling": {"enable_gates": False}}, {}, (False, True, True)),
        ({"dynamical_decoupling": {"enable": False}}, {}, (True, True, False)),
        ({"twirling": {"enable_measure": True}}, {"suppress_errors": False}, (False, True, False)),
    ],
)
def test_the_service_suppresses_errors_unless_the_user_decides(
    service, monkeypatch, own, options, expected
):
    sampler, sent, run = runtime.SamplerV2(service.backend, own), [], runtime.SamplerV2.run
    monkeypatch.setattr(
        runtime.SamplerV2,
        "run",
        lambda one, *a, **k: (sent.append(one.options), run(one, *a, **k))[1],
    )
    executor, query = (
        Executor(sampler, 334, options=ExecutionOptions(**options)),
        chain(3, observables=["ZZZ"]),
    )
    plan, rows = executor.plan(query, 1), random_rows(query, 1)
    np.testing.assert_allclose(
        executor.expectations(query, rows), statevector_answer(query, rows), atol=0.3
    )
    (used,) = sent
    assert (
        used.twirling.enable_gates,
        used.twirling.enable_measure,
        used.dynamical_decoupling.enable,
    ) == expected
    assert service.billed_seconds() <= plan.device_seconds <= 1.1 * service.billed_seconds()
    assert plan.shots == sum(service.paid_shots().values()) >= 334
    # 334 is twice a prime, and would allow only two twirls.
    assert len(*(job.programs for job in service.jobs.values())) >= (4 if any(expected[:2]) else 1)


def empty_results(service, count):
    service.faults = {("result", 1 + number): lambda: Reply("", 204) for number in range(count)}


def test_an_empty_reply_is_asked_for_again(service):
    empty_results(service, 1)
    assert measure(service.backend).usage.jobs == len(service.jobs) == 1


def test_a_later_call_asks_for_a_missing_result_before_it_offers_to_pay(service):
    empty_results(service, 5)
    with pytest.raises(ConnectionError, match="held no result"):
        measure(service.backend, retries=1)
    with pytest.raises(JobFateUnknown, match="result cannot be used"):
        measure(service.backend, retries=1)
    usage = measure(service.backend, retries=1, resubmit=True).usage
    assert usage.jobs == len(service.jobs) == 1
    assert usage.device_seconds == pytest.approx(service.billed_seconds())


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
        Executor(backend, 10_000, options=options).plan(turned_qubit(), 4001)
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
    plan = Executor(service.backend, 100, options=plain()).plan(turned_qubit(), 1)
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
