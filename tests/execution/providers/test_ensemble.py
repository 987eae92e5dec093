"""An instrument that returns density matrices, served by the emulator on loopback."""

from dataclasses import replace

import numpy as np
import pytest

from qxor_nmr.instrument import TaskLost
from qxor_nmr.spinq.emulator import Emulator
from qxor_qiskit import ExecutionOptions, JobFateUnknown, get_backend, tomography
from qxor_qiskit.exceptions import ResubmissionWarning
from qxor_qiskit.execution.executor import Executor
from tests.execution.queries import chain, random_rows, statevector_answer, turned_qubit

QUERY = chain(2, observables="weight-two")


@pytest.fixture(scope="module")
def emulator():
    with Emulator(device="ideal", port=0) as running:
        yield running


@pytest.fixture
def instrument(emulator):
    emulator.tasks.clear()
    return get_backend(f"spinq:127.0.0.1:{emulator.port}")


@pytest.mark.parametrize("query", [QUERY, turned_qubit(["X", "-Z", "I"])])
def test_one_task_gives_every_pauli_of_a_row(emulator, instrument, query):
    executor, rows = Executor(instrument), random_rows(query, 3)
    plan, setup = executor.plan(query, 3), instrument.setup_tasks
    values, errors = executor.estimate(query, rows)
    np.testing.assert_allclose(values, statevector_answer(query, rows), atol=1e-3)
    assert np.isnan(errors).all()
    assert len(emulator.tasks) == plan.circuits == 3 + setup
    assert executor.usage == plan


def test_a_record_of_states_replays_exactly_and_gives_any_pauli(emulator, instrument, tmp_path):
    few, rows = chain(2), random_rows(QUERY, 3)
    live = Executor(instrument)
    values, tasks = live.expectations(few, rows), len(emulator.tasks)
    live.measurements.save(tmp_path / "run.qxm")
    replay = Executor(tmp_path / "run.qxm")
    np.testing.assert_array_equal(replay.expectations(few, rows[::-1]), values[::-1])
    more = replace(few, observables=QUERY.observables)
    np.testing.assert_allclose(
        replay.expectations(more, rows), statevector_answer(more, rows), atol=1e-3
    )
    assert np.shape(replay.backend.arrays()) == (3, 4, 4)
    assert len(emulator.tasks) == tasks
    with pytest.raises(ValueError, match="cannot find its jobs again"):
        live.measure(few, rows, wait=False)


def test_tomography_takes_one_task(emulator, instrument):
    setup = instrument.setup_tasks
    result = tomography(QUERY.circuit.assign_parameters([0.4, 2.0]), instrument)
    assert result.fidelity > 0.999
    assert np.isnan(result.fidelity_error)
    assert len(emulator.tasks) == 1 + setup


def test_finished_rows_survive_and_a_lost_task_is_not_retried(instrument, monkeypatch):
    run, sent = instrument.run, []

    def lose_the_third(circuits):
        sent.append(circuits)
        if len(sent) == 3:
            raise TaskLost("the connection closed") from ConnectionResetError()
        return run(circuits)

    monkeypatch.setattr(instrument, "run", lose_the_third)
    rows = random_rows(QUERY, 4)
    with pytest.raises(TaskLost):
        Executor(instrument).expectations(QUERY, rows)
    with pytest.raises(JobFateUnknown):
        Executor(instrument).expectations(QUERY, rows)
    with pytest.warns(ResubmissionWarning):
        values = Executor(instrument, options=ExecutionOptions(resubmit=True)).expectations(
            QUERY, rows
        )
    assert len(sent) == 5
    np.testing.assert_allclose(values, statevector_answer(QUERY, rows), atol=1e-3)


def test_what_an_ensemble_cannot_do_is_said(instrument):
    with pytest.raises(ValueError, match="`readout_mitigation` cannot apply"):
        Executor(instrument, options=ExecutionOptions(readout_mitigation=True))
    with pytest.warns(UserWarning, match="has no shots"):
        assert Executor(instrument, 4096).shots is None
