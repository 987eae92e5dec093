import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from qxor_qiskit import (
    Budget,
    ExecutionOptions,
    NMRBackend,
    QELMClassifierCV,
    get_backend,
    train_noise_aware,
    xor_vqc,
)
from qxor_qiskit.exceptions import BudgetExceeded
from qxor_qiskit.execution.cost import Plan, Prices
from qxor_qiskit.execution.executor import Executor
from tests.conformance.strict import StrictBackend
from tests.execution.queries import chain, plain, random_rows, turned_qubit, two_qubit_steps

BITS, LABELS = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
LIMIT = st.none() | st.integers(2, 9)


@given(
    count=st.integers(1, 5),
    shots=st.integers(1, 20),
    declared=st.tuples(LIMIT, LIMIT),
    stated=st.tuples(LIMIT, LIMIT),
)
def test_the_plan_is_what_the_backend_is_sent(count, shots, declared, stated):
    backend, query = StrictBackend(max_circuits=declared[0], max_shots=declared[1]), chain(2)
    options = ExecutionOptions(max_circuits=stated[0], max_shots=stated[1], store=False)
    executor = Executor(backend, shots, 0, options)
    plan = executor.plan(query, count)
    assert not backend.events

    executor.expectations(query, random_rows(query, count))
    sent = Plan(
        len(backend.circuits),
        sum(len(circuits) * used for circuits, used in backend.submitted),
        len(backend.submitted),
        sum(len(two_qubit_steps(circuit)) for circuit in backend.circuits),
        None,
    )
    assert plan == sent == executor.usage
    assert plan.shots == 3 * count * shots
    for circuits, used in backend.submitted:
        assert len(circuits) <= (stated[0] or 99)
        assert used <= (stated[1] or 99)


def test_all_jobs_are_submitted_before_any_is_awaited():
    backend = StrictBackend(max_circuits=1)
    backend.retrieve_job = {}.__getitem__
    Executor(backend, 10).expectations(turned_qubit(), np.ones((4, 1)))
    assert backend.events == ["submit"] * 4 + ["result"] * 4


@pytest.mark.parametrize("kind", [AerSimulator, NMRBackend, FakeManilaV2])
def test_a_simulator_with_its_own_run_is_sent_plain_circuits(kind):
    sent = []

    class Recording(kind):
        def run(self, circuits, *, shots, seed_simulator):
            sent.extend(circuits)
            return super().run(circuits, shots=shots, seed_simulator=seed_simulator)

    values = Executor(Recording(), 1000, 0, plain()).expectations(turned_qubit(), [[0.0], [np.pi]])
    np.testing.assert_allclose(values, [[1], [-1]], atol=0.2)
    assert len(sent) == 2


def test_device_time():
    manila = get_backend("fake:manila")
    readout = manila.target["measure"][0,].duration
    seconds = Executor(manila, 1000, options=plain()).plan(turned_qubit(), 10).device_seconds
    assert seconds == pytest.approx(2 + 10_000 * (250e-6 + readout), rel=0.02)
    assert Executor("nmr", 1000).plan(turned_qubit(), 10).device_seconds == 150


def test_a_budget_refuses_a_whole_fit_before_its_first_job():
    backend = StrictBackend()
    model = xor_vqc(backend=backend, execution=ExecutionOptions(budget=Budget(circuits=1000)))
    with pytest.raises(BudgetExceeded, match="budget for `circuits` is 1,000, but this call needs"):
        model.fit(BITS, LABELS)
    assert not backend.events
    assert model.set_params(max_iter=2).fit(BITS, LABELS).usage_ == model.plan_fit(BITS, LABELS)


def test_a_run_that_outgrows_its_plan_stops_at_the_budget():
    backend, query = StrictBackend(), turned_qubit()
    executor = Executor(backend, 10, options=ExecutionOptions(budget=Budget(shots=25)))

    def three_calls():
        with executor.call_scope(Plan()):
            for _ in range(3):
                executor.expectations(query, [[1.0]])

    with pytest.raises(BudgetExceeded):
        three_calls()
    assert len(backend.circuits) == 2


def test_an_unknown_duration_does_not_pass_a_time_budget():
    options = ExecutionOptions(budget=Budget(device_seconds=60))
    with pytest.raises(BudgetExceeded, match="states no gate durations"):
        Executor(StrictBackend(), options=options).expectations(turned_qubit(), [[1.0]])


def test_plans_add_multiply_and_read_well():
    plan = 3 * Plan(400, 1000, 1, 2, 50.0) + Plan()
    assert str(plan) == (
        "1,200 circuits in 3 jobs, 3,000 shots, 6 two-qubit gates, about 2.5 min of device time"
    )
    assert (plan + Plan(device_seconds=None)).device_seconds is None


def test_a_setup_counts_once():
    first_call = Plan(circuits=5, once=Plan(circuits=2))
    assert (first_call * 3 + first_call + Plan(circuits=1)).circuits == 2 + 4 * 3 + 1


def test_prices_give_a_cost_that_adds_like_the_rest():
    prices = Prices(per_job=0.3, per_circuit=0.01, per_shot=0.001, per_second=2, currency="EUR")
    plan = prices.apply(Plan(10, 1000, 2, 0, 4.0))
    assert plan.cost == pytest.approx(0.6 + 0.1 + 1 + 8)
    assert sum([plan] * 3, Plan()) == 3 * plan
    assert str(Plan() + 3 * plan).endswith("29.10 EUR")
    assert (plan - plan).cost == 0
    assert (plan + Plan(circuits=1)).cost is None
    assert prices.apply(Plan(1, device_seconds=None)).cost is None
    with pytest.raises(ValueError, match="cost in USD to one in EUR"):
        plan + Prices().apply(plan)


@pytest.mark.parametrize("price", [-1, float("nan"), float("inf"), "1", True])
def test_a_price_is_a_number(price):
    with pytest.raises(ValueError, match="`per_shot` must be a price of 0 or more"):
        Prices(per_shot=price)


def test_a_notebook_shows_a_plan_as_a_table():
    table = Plan(1200, 3, 1, 0, None, 1.5, "<b>")._repr_html_()
    assert "<th>Circuits</th><td>1,200</td>" in table
    assert "<th>Device time</th><td>unknown</td>" in table
    assert "1.50 &lt;b&gt;" in table


def test_shots_for_one_call_change_nothing_else():
    executor, query = Executor("aer", 1000), turned_qubit()
    assert executor.plan(query, 3, shots=10).shots == 30
    executor.estimate(query, np.ones((3, 1)), shots=10)
    assert (executor.usage.shots, executor.shots) == (30, 1000)
    with pytest.raises(ValueError, match="made without `shots`"):
        Executor("aer").plan(query, 3, shots=10)


def test_true_asks_for_progress_in_a_search_and_in_noise_aware_training():
    options = ExecutionOptions(progress=True)
    search = QELMClassifierCV(2, alpha=1, time=0, execution=options)
    assert search.fit(np.tile(BITS, (5, 1)), list(LABELS) * 5).score(BITS, LABELS) == 1
    model = xor_vqc().fit(BITS, LABELS).set_params(execution=options)
    aware = train_noise_aware(model, BITS, LABELS, "ideal", drift_hz=0, n_starts=1, max_iter=1)
    assert aware.score(BITS, LABELS) == 1
