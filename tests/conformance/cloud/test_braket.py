import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import PauliList

from qxor_qiskit import (
    Budget,
    BudgetExceeded,
    ExecutionOptions,
    Executor,
    Prices,
    QELMClassifier,
    Query,
    get_backend,
    rehearsal,
    xor_vqc,
)
from tests.conformance.cloud.services import only
from tests.conformance.cloud.stand_ins.braket import PROGRAM, PROGRAM_SET, schema
from tests.conformance.cloud.stand_ins.service import Program, Y, turn
from tests.execution.queries import chain, plain, turned_qubit, two_qubit_steps

BITS, LABELS = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


@only("braket-garnet", "braket-forte")
def test_the_plan_is_the_bill(service):
    model = xor_vqc(backend=service.backend, shots=100, max_iter=1, initial_weights=[0.3] * 4)
    plan = model.plan_fit(BITS[:2], LABELS[:2]) + Executor(service.backend, 100).plan(
        xor_vqc().fit(BITS, LABELS).query_, 4
    )
    model.fit(BITS[:2], LABELS[:2]).predict(BITS)
    assert plan.cost == pytest.approx(service.bill()) == model.usage_.cost
    assert plan.jobs == len(service.jobs)


@only("braket-forte")
@pytest.mark.parametrize("shots", [100, 199, 500, 1001])
def test_adaptive_shots_keep_to_the_fewest_that_the_device_takes(service, shots):
    model = QELMClassifier(2, observables=["Z0 Z1"], adapt=False).fit(BITS, LABELS)
    options = plain(adaptive_shots=True)
    model.set_params(backend=service.backend, shots=shots, execution=options)
    assert model.plan_predict(BITS[:1]).shots == shots
    model.predict(BITS[:1])
    assert min(job.shots for job in service.jobs.values()) >= 100


@only("braket-garnet")
@pytest.mark.parametrize(
    ("shots", "rows", "tasks"), [(4096, 48, 1), (4096, 49, 2), (10, 101, 2), (30_000, 14, 4)]
)
def test_a_program_set_keeps_to_both_limits(service, shots, rows, tasks):
    plan = Executor(service.backend, shots, options=plain()).plan(turned_qubit(), rows)
    assert plan.jobs == tasks
    assert plan.cost == pytest.approx(0.3 * tasks + 0.00145 * shots * rows)


@only("braket-garnet")
def test_money_is_limited_at_the_devices_prices_or_the_users(service):
    def measure(**options):
        execution = plain(budget=Budget(cost=0.4), **options)
        Executor(service.backend, 100, options=execution).expectations(turned_qubit(), [[1.0]])

    with pytest.raises(BudgetExceeded, match=r"is 0\.4, but .* 0\.4[45] USD"):
        measure()
    assert not service.jobs
    measure(prices=Prices(per_shot=0.001))


@only("braket-forte")
def test_shots_keep_to_the_devices_range(service):
    with pytest.raises(ValueError, match="`shots` must be enough for 100 a job"):
        Executor(service.backend, 99).plan(turned_qubit(), 1)
    Executor(service.backend, 5001, options=plain()).expectations(turned_qubit(), [[1.0]])
    assert [job.shots for job in service.jobs.values()] == [2500, 2501]


@only("braket-garnet", "braket-rigetti")
def test_the_chosen_qubit_is_sent_by_the_devices_own_number(service):
    options = plain(initial_layout=[4], readout_mitigation=True)
    Executor(service.backend, 100, options=options).expectations(turned_qubit(), [[1.0]])
    (job,) = service.jobs.values()
    assert [program.measured for program in job.programs] == [[service.labels[4]]] * 3


@only("braket-rigetti")
def test_rigettis_rz_is_free_of_noise(service):
    circuit = QuantumCircuit(1)
    circuit.x(0)
    for _ in range(20):
        circuit.rz(0.3, 0)
    executor = Executor(rehearsal(service.backend), options=ExecutionOptions(optimization_level=0))
    # One pulse with an error of 1%, and a readout with one of 4%.
    [[value]] = executor.expectations(Query(circuit, PauliList(["Z"])), [[]])
    assert value == pytest.approx(-(1 - 2 * 0.01) * (1 - 2 * 0.04))
    assert service.backend.target["rz"][0,].error == pytest.approx(0.01)


@only("braket-rigetti")
@pytest.mark.parametrize("rehearsed", [False, True])
def test_a_coupler_that_rigetti_could_not_calibrate_is_broken(service, monkeypatch, rehearsed):
    # A chain of five fits only over the broken coupler, or else with a detour.
    monkeypatch.setattr(type(service), "edges", [(0, 1), (1, 3), (3, 4), (4, 7), (1, 4)])
    monkeypatch.setattr(service, "broken", [(3, 4)])
    backend = get_backend(service.name)
    backend, query = rehearsal(backend) if rehearsed else backend, chain(5, observables=["ZZZZZ"])
    executor = Executor(backend, 100)
    executor.expectations(query, np.ones((1, 5)))
    circuit = executor.transpile(query)
    used = [{circuit.find_bit(q).index for q in one.qubits} for one in two_qubit_steps(circuit)]
    assert {1, 3} in used
    assert {2, 3} not in used
    options = ExecutionOptions(initial_layout=[2, 3])
    with pytest.warns(UserWarning, match=r"reports as broken, on qubits \(2, 3\)"):
        Executor(backend, 100, options=options).transpile(chain(2))


@only("braket-garnet")
def test_a_cancelled_task_is_not_replaced_unasked(service):
    service.faults["poll", 1] = lambda: service.cancel(*service.jobs)
    with pytest.raises(RuntimeError, match="was cancelled"):
        Executor(service.backend, 100).expectations(turned_qubit(), [[1.0], [2.0]])
    assert len(service.jobs) == 1


@only("braket-garnet")
def test_a_subclass_keeps_its_own_run(service):
    class Reserved(type(service.backend)):
        def run(self, circuits, **options):
            return super().run(
                circuits,
                reservation_arn="arn:aws:braket:us-east-1:000000000000:reservation/mine",
                **options,
            )

    values = Executor(Reserved(service.arn), 100).expectations(turned_qubit(), [[0.0], [np.pi]])
    np.testing.assert_allclose(values, [[1], [-1]], atol=0.3)
    (job,) = service.jobs.values()
    assert job.request["associations"][0]["arn"].endswith("mine")


@only("braket-garnet")
def test_a_device_is_found_by_its_name(service):
    assert get_backend("braket:Garnet").name == "Garnet"


@only("braket-garnet", "braket-forte")
def test_a_run_that_the_first_release_left_resumes(service, tmp_path):
    """It had four rows in two jobs, of which the second is still open."""
    with closing(sqlite3.connect(tmp_path / "jobs.sqlite")) as database:
        database.executescript(Path(__file__).with_name("interrupted_braket_v1.sql").read_text())
        query = "SELECT job_id FROM entries WHERE state = 'submitted' AND backend = ?"
        arns = database.execute(query, [service.device_name]).fetchone()[0].split(";")
    rows = np.array([[0.3], [2.9], [1.2], [2.0]])
    for arn, angles in zip(arns, np.split(rows[2:, 0], len(arns)), strict=True):
        # That release sent virtual qubits.
        sent = [schema("ir.openqasm.program", source="")] * len(angles)
        request = {"kind": PROGRAM if arns[1:] else PROGRAM_SET, "programs": sent, "shots": 200}
        job = service.accept(request, [Program([(turn(Y, one), [0])], [0]) for one in angles], 200)
        del service.jobs[job.id]
        job.id = arn.rpartition("/")[2]
        service.jobs[job.id] = job

    options = plain(max_circuits=2, store=tmp_path)
    executor = Executor(service.backend, 200, options=options)
    np.testing.assert_allclose(executor.expectations(turned_qubit(), rows), np.cos(rows), atol=0.3)
    assert len(service.jobs) == len(arns)
    assert executor.usage == executor.plan(turned_qubit(), 4)
