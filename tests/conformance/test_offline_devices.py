"""Devices of other makers than IBM that need no account."""

import json

import numpy as np
import pytest
from qiskit.quantum_info import average_gate_fidelity

from qxor_qiskit import ExecutionOptions, Executor, get_backend, rehearsal
from tests.conformance.cloud.services import skip_unless_installed
from tests.execution.queries import chain, plain, random_rows, statevector_answer, turned_qubit


@pytest.mark.parametrize(
    ("name", "jobs", "price"), [("garnet", 2, 0.00145), ("forte", 2 * 30, 0.08)]
)
def test_a_plan_has_brakets_limits_and_prices(name, jobs, price):
    plan = Executor(f"fake:{name}", 10_000, options=plain()).plan(turned_qubit(), 30)
    assert (plan.jobs, plan.cost) == (jobs, pytest.approx(0.3 * jobs + 300_000 * price))


def test_garnet_misreads_a_one_more_often_than_a_zero():
    executor = Executor("fake:garnet", options=ExecutionOptions(initial_layout=[2]))
    values = executor.expectations(turned_qubit(), [[0], [np.pi]]).ravel()
    # Twirling the readout would even the two out, so this is what the device itself does.
    assert get_backend("fake:garnet").noise.readout(2)[0] @ [1, 0, 0, 1] == pytest.approx(0.9906)
    assert values[0] - values[1] == pytest.approx(2 * (1 - 0.0094 - 0.0374), abs=0.02)


def test_a_study_sets_three_makers_side_by_side_with_their_sources(qxor):
    command = ["study", "transpile", "--levels", 1, "--steps", 2, "--no-fitted"]
    for name in ("manila", "garnet", "forte"):
        command += ["--backend", f"fake:{name}"]
    rows = [row for row in json.loads(qxor(*command, "--json").out)["table"] if row["current"]]
    assert [row["two_qubit_gates"] for row in rows] == [48, 48, 24]
    assert rows[1]["duration_s"] < rows[0]["duration_s"] < 1e-3 < rows[2]["duration_s"]
    # Forte's 24 entanglers and 4 readouts, and a little for its rotations.
    assert 0.97 < rows[2]["success_probability"] / (0.9925**24 * 0.9955**4) < 1
    manila = get_backend("fake:manila").properties().last_update_date.date()
    shown = qxor(*command).out
    for row, date in zip(rows, (manila, "2026-05-05", "2026-05-03"), strict=True):
        assert f", {date}" in row["source"]
        assert row["source"] in shown


def test_iqms_own_garnet_has_the_same_couplers_and_gate_times():
    theirs = rehearsal(
        skip_unless_installed("iqm.qiskit_iqm.fake_backends.fake_garnet").IQMFakeGarnet()
    ).target
    ours = get_backend("fake:garnet").target
    for gate in ("r", "cz"):
        first, second = (
            {frozenset(on): cost.duration for on, cost in one[gate].items()}
            for one in (ours, theirs)
        )
        assert first == pytest.approx(second)


def test_iqms_profile_gives_the_errors_of_its_noise_model():
    backend = skip_unless_installed("iqm.qiskit_iqm").IQMFakeAdonis()
    target, errors = rehearsal(backend).target, backend.noise_model._local_quantum_errors
    for gate in ("r", "cz"):
        for on, cost in target[gate].items():
            assert cost.error == pytest.approx(1 - average_gate_fidelity(errors[gate][on]))


@pytest.mark.parametrize("name", ["IQMFakeAdonis", "IQMFakeDeneb"])
def test_iqms_fake_devices_are_rehearsed_as_they_run(name):
    backend, query = getattr(skip_unless_installed("iqm.qiskit_iqm"), name)(), chain(2, steps=3)
    rows = random_rows(query, 3)
    measured = Executor(backend, 20_000).expectations(query, rows)
    rehearsed = Executor(rehearsal(backend)).expectations(query, rows)
    exact = statevector_answer(query, rows)
    assert np.linalg.norm(rehearsed - measured) < np.linalg.norm(exact - measured) / 2
