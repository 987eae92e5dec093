import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
import pytest
from distributed import Nanny, Scheduler, SpecCluster
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error

from qxor_nmr.backend import NMRBackend
from qxor_nmr.device import NMRDevice
from qxor_qiskit.execution.by_name import get_backend
from qxor_qiskit.models.presets import make_xor, xor_qelm
from qxor_qiskit.studies.accuracy import accuracy_study
from qxor_qiskit.studies.sweep.run import Cell, CellKeys, run_sweep
from qxor_qiskit.studies.transpile.study import transpile_study
from tests.studies.cells import device_key, square


def squares(values, log=None):
    return [Cell({"value": value}, partial(square, value, log)) for value in values]


def small_study(**sweep):
    model = xor_qelm(n_qubits=2, time=1)
    backends = ["fake:all-to-all:2", "nmr"]
    options = {"steps": [1, 2], "levels": [2], "noise": True, "shots": 64, "max_rows": 4}
    return transpile_study(model, backends, **options, **sweep).table


@pytest.fixture(scope="module")
def serial_table():
    table = small_study()
    assert (table["status"] == "ok").all()
    assert table["feature_error"].notna().all()
    return table


def test_a_failed_cell_is_recorded_and_the_rest_go_on():
    seen = []
    rows = run_sweep(squares([2, "text", 3]), progress=lambda *call: seen.append(call[1:]))
    assert [row["status"] for row in rows] == ["ok", "failed", "ok"]
    assert rows[1]["note"].startswith("TypeError")
    assert rows[2]["square"] == 9
    assert seen == [(0, 3), (1, 3), (2, 3), (3, 3)]


def test_an_interrupted_sweep_repeats_only_what_did_not_finish(tmp_path):
    log, folder = tmp_path / "log", tmp_path / "cells"
    cells = squares([1, "text", 2, 3, 4], str(log))

    def interrupt(stage, done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_sweep(cells, checkpoint=folder, progress=interrupt)
    log.unlink()
    rows = run_sweep(cells, checkpoint=folder)
    assert log.read_text().split() == ["text", "3", "4"]
    assert [row.get("square") for row in rows] == [1, None, 4, 9, 16]


def test_a_damaged_checkpoint_is_computed_again(tmp_path):
    run_sweep(squares([5]), checkpoint=tmp_path)
    next(tmp_path.glob("*.json")).write_text('{"status": "ok", "squ')
    assert run_sweep(squares([5]), checkpoint=tmp_path)[0]["square"] == 25


def test_cells_that_cannot_be_told_apart_are_not_kept(tmp_path):
    for answer in (1, 2):
        cell = Cell({}, partial(lambda answer=answer: {"answer": answer}))
        with pytest.warns(UserWarning, match="will not be kept"):
            assert run_sweep([cell], checkpoint=tmp_path)[0]["answer"] == answer


def test_a_checkpoint_never_answers_for_other_inputs(tmp_path):
    X, y = make_xor(10, random_state=0)
    moved = X.copy()
    moved[:, 0] *= 1.5
    calls = [(xor_qelm(), X, y), (xor_qelm(), moved, y), (xor_qelm(), X, y[::-1])]
    calls += [(xor_qelm(hx=0.1), X, y), (xor_qelm(shots=1), X, y)]
    for number, call in enumerate(calls, 1):
        for _ in range(2):
            accuracy_study({"time": [1]}, *call, repeats=1, checkpoint=tmp_path)
        assert len(list(tmp_path.glob("*.json"))) == number


def noisy_aer(error):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(error, 2), "cx")
    return AerSimulator(noise_model=noise)


def test_backends_of_the_same_name_have_keys_of_their_own():
    device = NMRDevice.load("gemini-lab")
    recalibrated = get_backend("fake:manila")
    recalibrated.target["cx"][0, 1].error = 0.5
    backends = [noisy_aer(0.1), noisy_aer(0.2), get_backend("fake:manila"), recalibrated]
    backends += [NMRBackend(device), NMRBackend(device.replace_spins(detuning_hz=3.0))]
    backends += [NMRBackend(device, robust=True)]
    keys = {CellKeys()(partial(square, backend)) for backend in backends}
    assert len(keys - {None}) == len(backends)


def test_a_kept_study_gives_the_same_table(tmp_path, serial_table):
    small_study(checkpoint=tmp_path)
    kept = {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()}
    pd.testing.assert_frame_equal(small_study(checkpoint=tmp_path), serial_table, check_exact=True)
    assert len(kept) == len(serial_table)
    assert {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()} == kept


def test_keys_are_the_same_in_another_process():
    script = "from tests.studies.cells import device_key; print(device_key())"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2])
    assert output.decode().strip() == device_key()


def test_two_processes_give_the_same_table(serial_table):
    pd.testing.assert_frame_equal(small_study(n_jobs=2), serial_table, check_exact=True)


def test_a_cell_that_kills_its_process_fails_alone():
    rows = run_sweep(squares([1, "crash", 3]), n_jobs=2)
    assert [row.get("square") for row in rows] == [1, None, 9]
    assert "died" in rows[1]["note"]


def test_dask_gives_the_same_table_when_a_worker_is_killed(serial_table):
    # A LocalCluster's workers serve HTTP on every interface, whatever its `host`.
    private = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    workers = {name: {"cls": Nanny, "options": private | {"nthreads": 1}} for name in range(2)}
    with SpecCluster(workers, {"cls": Scheduler, "options": private}, silence_logs=50) as cluster:
        processes = [psutil.Process(), *(psutil.Process(w.pid) for w in cluster.workers.values())]
        sockets = [one for process in processes for one in process.net_connections()]
        assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
        victim = cluster.workers[0].pid

        def kill_a_worker(stage, done, total):
            if (stage, done) == ("Study", 3):
                os.kill(victim, signal.SIGKILL)

        table = small_study(scheduler=cluster.scheduler_address, progress=kill_a_worker)
        assert cluster.workers[0].pid != victim
    pd.testing.assert_frame_equal(table, serial_table, check_exact=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"n_jobs": 0}, "n_jobs"), ({"n_jobs": 2, "scheduler": "127.0.0.1:0"}, "no effect")],
)
def test_bad_sweep_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        run_sweep(squares([1]), **options)
