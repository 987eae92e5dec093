import json

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import RZZGate

from qxor_qiskit import (
    Budget,
    BudgetExceeded,
    ExecutionOptions,
    Executor,
    Prices,
    QELMFeatures,
    get_backend,
)
from qxor_qiskit.execution.services import ionq
from tests.conformance.cloud.services import only
from tests.conformance.cloud.stand_ins.ionq import is_debiased
from tests.conformance.cloud.stand_ins.wire import Reply
from tests.execution.queries import chain, plain, random_rows, statevector_answer, turned_qubit

pytestmark = only("ionq-cloud")


@pytest.mark.parametrize(("name", "jobs"), [("forte-1", [7500, 7500]), ("simulator", [15_000])])
def test_ionqs_shot_limit(service, name, jobs):
    values = Executor(get_backend(f"ionq:{name}"), 15_000, options=plain()).expectations(
        turned_qubit(), [[0.0]]
    )
    assert values > 0.9
    assert [job.shots for job in service.jobs.values()] == jobs


@pytest.mark.filterwarnings("ignore:Transpiler default")
def test_ionq_folds_only_native_gates(service):
    options = ExecutionOptions(zero_noise_factors=(1, 3), readout_mitigation=True)
    with pytest.raises(ValueError, match="gateset='native'"):
        Executor(service.backend, options=options)

    native = service.backend.with_name(service.backend.name, gateset="native")
    query = chain(2)
    rows = random_rows(query, 1)
    values = Executor(native, 4000, options=options).expectations(query, rows)
    np.testing.assert_allclose(values, statevector_answer(query, rows), atol=0.1)


@pytest.mark.filterwarnings("ignore:Retrying")
def test_ionqs_own_repeat_of_an_accepted_request_is_cancelled(service):
    service.faults["accepted", 1] = lambda: service.error(504, "gateway timeout")
    Executor(service.backend, 100, options=plain()).expectations(turned_qubit(), [[0.0]])
    assert len(service.jobs) == 2
    assert list(service.paid_shots().values()) == [100]


def test_ionq_without_a_key(service, monkeypatch):
    monkeypatch.delenv("IONQ_API_KEY")
    with pytest.raises(RuntimeError, match="the key in IONQ_API_KEY: it is not set"):
        get_backend("ionq:forte-1")


@pytest.mark.parametrize("name", ["forte1", "qpu.forte", "simulater"])
def test_an_unknown_name_is_no_device(service, name):
    with pytest.raises(RuntimeError, match="IonQ has no device of that name"):
        get_backend(f"ionq:{name}")


def test_a_device_never_opens_with_a_guessed_width(service):
    assert get_backend("ionq:aria-1").num_qubits == 25
    # The provider first asks about its two generic backends.
    service.faults["backend", service.events["backend"] + 3] = lambda: service.error(503, "later")
    with pytest.raises(RuntimeError, match="did not say how many qubits"):
        get_backend("ionq:aria-1")


def test_many_long_circuits_are_planned_as_several_jobs(service):
    X = np.random.default_rng(0).uniform(size=(100, 12))
    features = (
        QELMFeatures(12, trotter_steps=10)
        .fit(X)
        .set_params(backend=service.backend, execution=plain())
    )
    assert features.plan_predict(X).jobs == 2


@pytest.mark.filterwarnings("ignore:Transpiler default")
@pytest.mark.parametrize(
    ("name", "gateset", "gates", "size"),
    [
        ("forte-1", "qis", 200, 10**6),
        ("forte-1", "qis", 10**6, 20_000),
        ("aria-1", "native", 10**6, 120_000),
    ],
)
def test_jobs_keep_to_the_limits_on_gates_and_bytes(
    service, monkeypatch, name, gateset, gates, size
):
    """Both limits are scaled down here. `full_size.py` meets the real ones."""
    monkeypatch.setattr(service, "max_gates", gates)
    monkeypatch.setattr(service, "max_bytes", size)
    monkeypatch.setattr(ionq, "_MAX_GATES", gates)
    monkeypatch.setattr(ionq, "_MAX_BYTES", size - 2000)
    executor = Executor(
        service.backend.with_name(f"ionq_qpu.{name}", gateset=gateset), 100, options=plain()
    )
    query = chain(3, steps=8, observables=["ZZZ"])
    plan = executor.plan(query, 8)
    values = executor.expectations(query, rows := random_rows(query, 8))
    np.testing.assert_allclose(values, statevector_answer(query, rows), atol=0.45)
    assert 1 < plan.jobs == len(service.jobs)
    assert list(service.paid_shots().values()) == [100] * 8


def test_no_gate_is_longer_in_json_than_is_allowed_for(service):
    from qiskit_ionq import MSGate
    from qiskit_ionq.helpers import qiskit_circ_to_ionq_circ

    longest = -1.2345678901234567e-05
    for gate, gateset, allowed in (
        (RZZGate(longest), "qis", ionq._GATE_BYTES),
        (MSGate(longest, longest, longest), "native", ionq._MS_BYTES),
    ):
        circuit = QuantumCircuit(36)
        circuit.append(gate, [34, 35])
        assert len(json.dumps(qiskit_circ_to_ionq_circ(circuit, gateset)[0])) <= allowed


def test_a_circuit_that_fits_no_job_is_refused(service, monkeypatch):
    monkeypatch.setattr(ionq, "_MAX_GATES", 5)
    with pytest.raises(ValueError, match="has room for 5"):
        Executor(service.backend).plan(chain(4), 1)


@pytest.mark.parametrize("asked", [None, "error_mitigation", "job_settings"])
def test_debiasing_is_the_users_choice_and_the_plan_is_the_bill(service, asked):
    from qiskit_ionq import ErrorMitigation

    backend, query = get_backend("ionq:forte-1"), chain(2, steps=3)
    executor = Executor(backend, 1500)
    executor.plan(query, 2)
    if asked == "error_mitigation":
        backend.set_options(error_mitigation=ErrorMitigation.DEBIASING)
    elif asked:
        backend.set_options(job_settings={"error_mitigation": {"debiasing": True}})
    plan = executor.plan(query, 2)
    executor.expectations(query, random_rows(query, 2))
    assert [is_debiased(job.request) for job in service.jobs.values()] == [bool(asked)]
    assert plan.cost == pytest.approx(service.bill()) == executor.usage.cost
    assert plan.currency == "USD"
    if asked:
        with pytest.raises(ValueError, match="`shots` must be enough for 500"):
            executor.plan(query, 1, shots=499)


def test_money_is_limited_by_ionqs_estimate_or_the_users_prices(service):
    def measure(**options):
        execution = plain(budget=Budget(cost=1.5), **options)
        Executor(service.backend, 100, options=execution).expectations(turned_qubit(), [[0], [1]])

    with pytest.raises(BudgetExceeded, match=r"2\.00 USD"):
        measure()
    service.faults["estimate", 2] = lambda: Reply({"estimated_cost": 7, "cost_unit": "credits"})
    with pytest.raises(BudgetExceeded, match=r"14\.00 CREDITS"):
        measure()
    service.faults["estimate", 3] = lambda: service.error(403, "not for this account")
    with pytest.raises(BudgetExceeded, match="cost on this backend is not known"):
        measure()
    assert not service.jobs
    measure(prices=Prices(per_shot=0.001))
    assert service.events["estimate"] == 3
