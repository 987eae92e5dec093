"""Models and commands against the emulator, over a real socket."""

import json
import re
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import DensityMatrix

from qxor_nmr import NMRBackend, NMRDevice, Pulse, PulseSequence
from qxor_nmr.instrument import TaskLost
from qxor_nmr.spinq.backend import SpinQBackend
from qxor_nmr.spinq.contact import Convention
from qxor_nmr.spinq.emulator import Emulator
from qxor_nmr.spinq.pulse_file import read_spinq, write_spinq
from qxor_qiskit import ExecutionOptions
from qxor_qiskit.analysis.tomography import tomography
from qxor_qiskit.exceptions import ResubmissionWarning
from qxor_qiskit.io.model_file.document import save_model
from qxor_qiskit.models.presets import make_xor, xor_vqc
from qxor_qiskit.models.qelm.features import QELMFeatures
from qxor_qiskit.studies.instrument import InstrumentProcedure
from qxor_qiskit.studies.published import XOR_INPUTS, XOR_TARGETS

PASSWORD = "correct horse"
ROWS = np.random.default_rng(0).uniform(-2, 2, (5, 2))


class Unplugged(Emulator):
    """Drops every connection when task number `at` arrives."""

    def __init__(self, *args, at, **options):
        super().__init__(*args, **options)
        accept = self._server.accept

        def accept_and_drop(task):
            work = accept(task)
            if len(self.tasks) == at:
                for session in self._server.sessions:
                    session.hang_up()
            return work

        self._server.accept = accept_and_drop


def address(emulator):
    return f"spinq:127.0.0.1:{emulator.port}"


def two_spin_features(**options):
    return QELMFeatures(n_qubits=2, scale=False, observables="weight-two", **options).fit(ROWS)


@pytest.mark.parametrize("send", ["gates", "pulses"])
def test_every_pauli_of_a_row_comes_from_one_task_and_the_plan_says_so(send):
    with Emulator("ideal", convention=Convention(False, True)) as emulator:
        model = two_spin_features(backend=f"{address(emulator)}?send={send}&device=ideal")
        plan = model.plan_predict(ROWS)
        assert emulator.tasks == []
        features = model.transform(ROWS)
    np.testing.assert_allclose(features, two_spin_features().transform(ROWS), atol=1e-3)
    assert plan.circuits == len(emulator.tasks) == len(ROWS) + {"gates": 2, "pulses": 3}[send]
    assert plan.device_seconds == plan.circuits * 6 * 15
    assert model.usage_ == plan


def test_tomography_takes_one_task():
    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.cx(0, 1)
    circuit.rx(0.6, 1)
    with Emulator("ideal") as emulator:
        state = tomography(circuit, address(emulator))
    np.testing.assert_allclose(state.density_matrix, DensityMatrix(circuit), atol=1e-4)
    assert len(emulator.tasks) == 2 + 1


def test_training_on_the_instrument_spends_what_it_planned(emulator):
    model = xor_vqc(backend=SpinQBackend("127.0.0.1", emulator.port), max_iter=2)
    plan = model.plan_fit(XOR_INPUTS, XOR_TARGETS)
    model.fit(XOR_INPUTS, XOR_TARGETS)
    assert plan.circuits == len(emulator.tasks)
    assert model.loss_curve_[-1] < model.loss_curve_[0]


def test_finished_rows_survive_a_disconnect_and_the_lost_one_is_resent_with_a_warning(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("SPINQ_ACCOUNT", "lovelace")
    monkeypatch.setenv("SPINQ_PASSWORD", PASSWORD)
    with Unplugged("ideal", at=2 + 4, password=PASSWORD) as emulator:
        with pytest.raises(TaskLost, match="not sent again"):
            two_spin_features(backend=address(emulator)).transform(ROWS)
        assert len(emulator.tasks) == 2 + 4
        model = two_spin_features(backend=address(emulator))
        save_model(model, tmp_path / "model.qxor")
        stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
        model.set_params(execution=ExecutionOptions(resubmit=True))
        with pytest.warns(ResubmissionWarning, match="may have run"):
            features = model.transform(ROWS)
    assert len(emulator.tasks) == 2 + 4 + 2 + 2
    np.testing.assert_allclose(features, two_spin_features().transform(ROWS), atol=1e-3)
    assert stored
    assert PASSWORD.encode() not in stored
    assert b"lovelace" not in stored


def test_a_failure_in_the_qelm_repeats_nothing_of_the_papers_part():
    with Unplugged(at=2 + 8 + 5) as emulator:
        procedure = InstrumentProcedure(SpinQBackend("127.0.0.1", emulator.port), resubmit=True)
        planned = procedure.plan().circuits
        with pytest.raises(TaskLost):
            procedure.run()
        with pytest.warns(ResubmissionWarning):
            procedure.run()
    assert len(emulator.tasks) == planned + 1


def test_one_command_runs_the_whole_procedure(qxor, tmp_path):
    with Emulator(convention=Convention(False, True)) as emulator:
        command = ("experiment", "--backend", address(emulator), "--json")
        refused = qxor(*command)
        assert (refused.code, emulator.tasks) == (1, [])
        assert "27 circuits" in refused.err
        result = qxor(*command, "--yes", "--report", tmp_path / "report")
    assert result.code == 0, result.err
    assert len(emulator.tasks) == 27
    tables = {name: pd.DataFrame(rows) for name, rows in json.loads(result.out).items()}
    truth = tables["truth_table"]
    assert list(truth.p1_measured.round()) == [0, 1, 1, 0] * 2
    assert truth.root_fidelity.min() > 0.98
    assert tables["qelm"].set_index("source").test_accuracy["measured"] >= 0.95
    assert "Two-spin QELM" in (tmp_path / "report/report.html").read_text()


def test_the_comparison_with_the_twin_shows_a_miscalibrated_machine():
    def distance(machine):
        with Emulator(machine) as emulator:
            backend = SpinQBackend("127.0.0.1", emulator.port, send="pulses")
            table = InstrumentProcedure(backend, qelm="none").run().truth_table()
        return table.distance_from_twin.mean()

    lab = NMRDevice.load("gemini-lab")
    assert distance(lab) < 1e-9 < 0.1 < distance(lab.replace_spins(amplitude_error=0.05))


def test_a_rehearsal_starts_its_own_emulator_and_says_that_it_is_simulated(qxor):
    result = qxor("experiment", "--emulate", "--send", "pulses")
    assert result.code == 0, result.err
    assert "simulated" in result.err
    assert float(re.search(r"measured +(0\.\d+)", result.out.split("QELM")[1])[1]) >= 0.95


@pytest.mark.parametrize("where", [(), ("--backend", "nmr"), ("--backend", "spinq:")])
def test_the_procedure_has_no_default_instrument(qxor, where):
    result = qxor("experiment", *where)
    assert result.code == 1
    assert "spinq:HOST" in result.err


def test_the_emulate_command_serves_until_ctrl_c_and_contact_finds_its_layout(qxor):
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from qxor_qiskit.cli.app import main; main()"
    )
    command = [sys.executable, "-c", script, "emulate", "--port", "0", "--swap-bits", "--transpose"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            name = re.search(r"spinq:127\.0\.0\.1:\d+", server.stdout.readline())[0]
            result = qxor("contact", "--backend", name, "--yes", "--json")
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
        finally:
            server.kill()
    found = json.loads(result.out)
    assert (found["first_bit"], found["matrix"]) == ("31P", "column by column")


def test_the_angle_table_is_the_papers_and_its_pulse_file_computes_xor(qxor, tmp_path):
    table, pulse_file = tmp_path / "angles.csv", tmp_path / "xor.spinq"
    assert qxor("angles", "--row", "1,0", "--output", table, "--pulse-file", pulse_file).code == 0
    rows = pd.read_csv(table)
    assert list(rows.gate) == ["Rx", "Ry", "Ry", "CNOT", "Ry", "Ry"]
    trained = rows[rows.gate == "Ry"].sort_values("degrees")
    degrees = np.sort([182.90, 351.31, 216.99, 180.03])
    np.testing.assert_allclose(trained.degrees, degrees, atol=0.006)
    np.testing.assert_allclose(trained["pulse_µs"], degrees / 180 * 80, atol=0.003)

    populations = NMRBackend().density_matrix(read_spinq(pulse_file)).diagonal().real
    listed = pd.DataFrame(json.loads(qxor("pulses", pulse_file, "--json").out)["populations"])
    assert listed.population[listed["31P"] == 1].sum() == pytest.approx(populations[2:].sum())
    assert populations[2:].sum() > 0.95


def test_the_angle_table_of_a_saved_model(qxor, tmp_path):
    path = tmp_path / "model.qxor"
    save_model(xor_vqc("rx", max_iter=1).fit(XOR_INPUTS, XOR_TARGETS), path)
    assert "--row" in qxor("angles", path).err
    gates = [row["gate"] for row in json.loads(qxor("angles", path, "--row", "0,0", "--json").out)]
    assert gates == ["Rx", "Rx", "CNOT", "Rx", "Rx"]


@pytest.mark.parametrize(
    ("machine", "is_good"),
    [({"receiver_noise": 0.045}, True), ({"drift_hz_per_s": 0.7}, False)],
)
def test_the_experiment_judges_its_grid_and_keeps_within_its_plan(machine, is_good, monkeypatch):
    module, (X, y) = "qxor_qiskit.studies.instrument", make_xor(random_state=0)
    monkeypatch.setattr(f"{module}.make_xor", lambda random_state: (X[:50], y[:50]))
    monkeypatch.setattr(f"{module}.TUTORIAL_TRAINING_ROWS", 30)
    with Emulator(NMRDevice.load("gemini-lab").replace(**machine), seed=0) as emulator:
        procedure = InstrumentProcedure(SpinQBackend("127.0.0.1", emulator.port), qelm="auto")
        assert procedure.plan().circuits == 27 + 50
        results = procedure.run()
    assert len(emulator.tasks) == (27 if is_good else 27 + 50)
    assert ("was good enough" in results.grid_verdict()) == is_good


def test_angles_and_pulses_do_not_share_a_file(qxor, tmp_path):
    both = tmp_path / "both"
    assert "its own file" in qxor("angles", "--output", both, "--pulse-file", both).err
    assert not both.exists()


def test_two_spins_of_one_nucleus_are_told_apart(qxor, tmp_path):
    device, pulse_file = tmp_path / "protons.toml", tmp_path / "flip.spinq"
    protons = NMRDevice.load("ideal").replace_spins(nucleus="1H", larmor_hz=[60e6, 60.001e6])
    protons.save(device)
    angles = qxor("angles", "--device", device, "--json")
    (cnot,) = [row for row in json.loads(angles.out) if row["gate"] == "CNOT"]
    assert (cnot["control"], cnot["spin"]) == ("spin 0", "spin 1")
    assert "turn both" in angles.err
    write_spinq(PulseSequence([[Pulse(1e-5)], []]), pulse_file)
    listed = json.loads(qxor("pulses", pulse_file, "--device", device, "--json").out)
    assert list(listed["populations"][0]) == ["spin 0", "spin 1", "population"]
