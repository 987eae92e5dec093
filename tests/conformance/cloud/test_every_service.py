"""What must hold on every provider's service. What was paid for is read from its ledger."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import PauliList

from qxor_qiskit import ExecutionOptions, Executor, JobFateUnknown, Prices, Query
from tests.conformance.cloud.services import SERVICES, only
from tests.conformance.cloud.stand_ins.ionq import IonQService
from tests.conformance.cloud.stand_ins.service import FAILURE
from tests.conformance.cloud.stand_ins.wire import AnswerLost
from tests.execution.queries import chain, plain, random_rows, statevector_answer, turned_qubit

ROWS, SHOTS = np.array([[0.3], [2.9], [1.2], [2.0]]), 200

pytestmark = [only(*SERVICES), pytest.mark.filterwarnings("ignore:Retrying", "ignore:.*cryostat")]


def measure(service, **options):
    """Two circuits a job, or one where the service takes no more."""
    executor = Executor(service.backend, SHOTS, options=plain(max_circuits=2, **options))
    service.executor = executor
    values = executor.expectations(turned_qubit(), ROWS)
    np.testing.assert_allclose(values, np.cos(ROWS), atol=0.4)


def assert_paid_once(service):
    assert list(service.paid_shots().values()) == [SHOTS] * len(ROWS)


def raising(error):
    def fault():
        raise error

    return fault


def test_ctrl_c_while_waiting(service):
    service.faults["poll", 2] = raising(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        measure(service)
    measure(service)
    assert_paid_once(service)


def test_ctrl_c_while_a_job_is_being_sent(service):
    service.faults["accepted", 2] = lambda: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        measure(service)
    measure(service)
    assert_paid_once(service)


@pytest.mark.parametrize("moment", [("poll", 2), ("accepted", 2)], ids="{0[0]}".format)
def test_the_store_as_a_kill_leaves_it(service, moment, tmp_path):
    store = Path(os.environ["QXOR_JOB_STORE"])

    def kill():
        shutil.copytree(store, tmp_path / "left")
        raise SystemExit

    service.faults[moment] = kill
    with pytest.raises(SystemExit):
        measure(service)
    if moment[0] == "poll" or service.is_searchable:
        measure(service, store=tmp_path / "left")
        assert_paid_once(service)
    else:
        with pytest.raises(JobFateUnknown, match="may have run"):
            measure(service, store=tmp_path / "left")
        assert len(service.jobs) == 2


def test_a_submission_whose_answer_is_lost(service):
    for number in range(1, 1 + service.client_tries):
        service.faults["accepted", number] = raising(AnswerLost)
    if isinstance(service, IonQService):
        # Its client does not repeat a request that timed out.
        service.faults = {("accepted", 1): raising(AnswerLost)}
    if service.is_searchable:
        measure(service)
        assert_paid_once(service)
    else:
        with pytest.raises(JobFateUnknown):
            measure(service)
        assert len(service.jobs) == 1


def test_a_throttled_submission_is_sent_again_and_costs_nothing(service):
    for number in range(2, 2 + service.client_tries):
        service.faults["submit", number] = lambda: service.error(429, "slow down")
    measure(service)
    assert_paid_once(service)
    assert service.executor.usage.jobs == len(service.jobs)


@pytest.mark.parametrize("status", [429, 503])
def test_trouble_while_waiting_sends_nothing_again(service, status):
    service.queue_polls = 3
    for number in range(2, 2 + service.client_tries):
        service.faults["poll", number] = lambda: service.error(status, "later")
    measure(service)
    assert_paid_once(service)


def test_a_refusal_is_final_and_costs_nothing(service):
    service.faults["submit", 1] = lambda: service.error(400, "no credit")
    with pytest.raises(Exception, match=r"no credit|Failed to submit"):
        measure(service)
    assert service.events["submit"] == 1
    usage = service.executor.usage
    assert not any([usage.jobs, usage.shots, usage.device_seconds, usage.cost])
    measure(service)
    assert_paid_once(service)


def test_only_what_failed_runs_again(service):
    service.failing = {1}
    if not service.fails_singly:
        # By direct access, AQT gives no reason.
        with pytest.raises(Exception, match=f"{FAILURE}|Job failed with error"):
            measure(service)
    measure(service)
    assert_paid_once(service)


def test_a_device_that_keeps_failing_gives_its_reason(service):
    service.failing = range(99)
    with pytest.raises(Exception, match=f"{FAILURE}|Job failed with error"):
        measure(service, retries=1)
    assert len(service.jobs) <= len(ROWS) + 1


def test_a_job_that_the_service_has_lost_is_not_paid_again_unasked(service):
    service.faults["poll", 1] = raising(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        measure(service)
    service.reset()
    with pytest.raises(JobFateUnknown, match="cannot be retrieved"):
        measure(service)
    assert not service.jobs


def test_twirled_and_packed_rows_are_right_and_resume_without_a_repeat(service):
    query = chain(2, observables=["ZZ", "XI", "IY"])
    # At these prices twirls are free, and so always worth having.
    options = ExecutionOptions(max_circuits=6, prices=Prices(per_shot=0.001))
    rows, executor = random_rows(query, 2), Executor(service.backend, 1600, options=options)
    service.faults["poll", 1] = raising(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        executor.expectations(query, rows)
    executor = Executor(service.backend, 1600, options=options)
    values, call = executor.expectations(query, rows), executor.measurements.calls[0]
    np.testing.assert_allclose(values, statevector_answer(query, rows), atol=0.2)
    assert sum(service.paid_shots().values()) == executor.plan(query, 2).shots
    is_twirled = (
        call.service_options.get("twirling.enable_gates") or call.queries[0].packing.twirls > 1
    )
    assert is_twirled


def test_mitigation_removes_the_noise_that_is_there(service):
    circuit = QuantumCircuit(2)
    circuit.x(0)
    for _ in range(5):
        circuit.cx(0, 1)
        circuit.barrier()
    query = Query(circuit, PauliList(["ZZ", "ZI", "IZ"]))
    folds = {} if isinstance(service, IonQService) else {"zero_noise_factors": (1, 3)}

    def error(**options):
        # These two read differently from the first two.
        execution = ExecutionOptions(initial_layout=[3, 2], **options)
        values = Executor(service.backend, 8000, options=execution).expectations(query, [[]])
        return np.abs(values - [1, -1, -1]).mean()

    assert error() > 0.15
    assert error(readout_mitigation=True, **folds) < (0.04 if folds else 0.1)
