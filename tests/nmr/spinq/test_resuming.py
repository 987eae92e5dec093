"""An instrument's own tasks are kept in the job store, like any paid run's."""

import pytest

from qxor_nmr import CalibrationError, InstrumentError, NMRDevice, SpinQBackend, TaskLost, calibrate
from qxor_nmr.spinq.emulator import Emulator
from qxor_nmr.spinq.gemini_lab import Client
from qxor_qiskit import recorded_tasks

# Without a spread of field, the emulator's long waits are quick to simulate.
LAB = NMRDevice.load("gemini-lab").replace_spins(t2_star_s=None)


def test_a_calibration_that_stopped_at_task_20_goes_on_from_there(qxor, tmp_path):
    def stop(stage, done, total):
        if done == 20:
            raise KeyboardInterrupt

    with Emulator(LAB) as emulator:
        backend, path = SpinQBackend("127.0.0.1", emulator.port), tmp_path / "mine.toml"
        with pytest.raises(KeyboardInterrupt), recorded_tasks(backend):
            calibrate(backend, progress=stop)
        assert "interrupted" in qxor("jobs").out
        result = qxor("calibrate", "--backend", backend.name, "--output", path, "--yes")
    assert result.code == 0, result.err
    assert len(emulator.tasks) == 78
    assert [spin.t1_s for spin in NMRDevice.load(path).spins] == pytest.approx([4, 7.2], rel=0.03)
    assert "interrupted" not in qxor("jobs").out


def test_contact_resumes_and_sends_a_lost_task_again_only_if_allowed(qxor, emulator, monkeypatch):
    real = Client.run

    def lose_the_second(client, task):
        report = real(client, task)
        if len(emulator.tasks) == 2:
            raise TaskLost.of(report.task_id, "the emulator", "the connection was closed")
        return report

    monkeypatch.setattr(Client, "run", lose_the_second)
    command = ("contact", "--backend", f"spinq:127.0.0.1:{emulator.port}", "--yes")
    assert "lost task" in qxor(*command).err
    assert "--resubmit" in qxor(*command).err
    assert len(emulator.tasks) == 2
    assert "Matrix: row by row" in qxor(*command, "--resubmit").out
    assert len(emulator.tasks) == 3
    assert qxor(*command).code == 0
    assert len(emulator.tasks) == 5


@pytest.mark.parametrize("method", ["first_contact", "calibrate"])
def test_results_that_failed_their_check_are_measured_afresh(method):
    empty = LAB.replace(preparation_error=1.0, receiver_noise=float(method == "calibrate"))
    with Emulator(empty, seed=0) as emulator:
        backend, counts = SpinQBackend("127.0.0.1", emulator.port), []
        for _ in range(2):
            with pytest.raises((CalibrationError, InstrumentError)), recorded_tasks(backend):
                getattr(backend, method)()
            counts.append(len(emulator.tasks))
    assert counts[1] >= 2 * min(counts[0], 17) > 0
