"""The vendor's own client, unmodified, against the emulator on loopback."""

import json
import time
from contextlib import contextmanager

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import DensityMatrix, Operator

from qxor_nmr import NMRDevice, unitary
from qxor_nmr.spinq import tasks
from qxor_nmr.spinq.backend import SpinQBackend
from qxor_nmr.spinq.emulator import Emulator
from qxor_nmr.spinq.gates import from_gates
from qxor_nmr.spinq.pulse_file import read_spinq
from qxor_nmr.spinq.wire import HEADER, MAGIC, Message, MessageKind, encode
from tests.nmr.spinq.scripted import ACCEPTED, finished, scripted
from tests.nmr.spinq.test_client import measure

# It loads Qt, which a machine without libGL cannot.
pytest.importorskip("spinqlablink", exc_type=ImportError)
from spinqlablink import Circuit, ExperimentType, Gate, Pulse, SpinQLabLink, WaveformGenerator
from spinqlablink.connection import message_pb2
from spinqlablink.connection.protocol import Protocol

pytestmark = pytest.mark.filterwarnings(
    "ignore::pydantic.PydanticDeprecatedSince20", "ignore:The 'warn' method:DeprecationWarning"
)

# Real pulse widths, and a coupling too weak to matter during them.
UNCOUPLED = (
    NMRDevice.load("gemini-lab").nominal().replace(couplings=[{"spins": (0, 1), "j_hz": 0.01}])
)


def wait_until(condition):
    """The vendor's own waits have no limit, and poll once a second."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Vendor:
    def __init__(self, emulator):
        self.emulator = emulator
        self.link = SpinQLabLink("127.0.0.1", emulator.port, "ada", "any word")

    def run(self, experiment_type, **parameters):
        experiment, settings = self.link.register_experiment(experiment_type)
        for name, value in parameters.items():
            setattr(settings, name, value)
        self.link.run_experiment()
        wait_until(lambda: experiment.get_status() in ("COMPLETED", "FAILED"))
        assert self.link.wait_for_experiment_completion()
        report = self.link.get_experiment_result()
        self.link.deregister_experiment()
        assert report["state"] == "COMPLETED"
        return report["result"]

    def last_task(self):
        task = self.emulator.tasks[-1]
        assert task["name"] == f"{task['name'].split('-')[0]}-{task['id'][:8]}"
        particular = dict.fromkeys(("id", "name", "createTime", "deviceId"))
        assert particular.keys() <= task.keys()
        return task | particular | {"params": json.loads(task["params"])}


@contextmanager
def logged_in(device):
    with Emulator(device) as emulator:
        vendor = Vendor(emulator)
        vendor.link.connect()
        wait_until(lambda: vendor.link.is_logged_in)
        yield vendor
    vendor.link.disconnect()


@pytest.fixture(scope="module")
def vendor():
    with logged_in(UNCOUPLED) as running:
        yield running


def matrix(result):
    real, imag = (np.array(result["matrix"][part]) for part in ("real", "imag"))
    size = int(np.sqrt(real.size))
    return (real + 1j * imag).reshape(size, size)


def vendor_circuit(*gates):
    circuit = Circuit(2)
    for gate in gates:
        circuit << gate
    return circuit


def run_ours(vendor, circuit, send):
    backend = SpinQBackend("127.0.0.1", vendor.emulator.port, send=send, account="grace")
    backend.run(circuit)
    return vendor.last_task() | {"account": "ada"}


def test_a_gate_task_gives_the_right_state_and_ours_differs_only_in_the_traps():
    gates = vendor_circuit(
        Gate("Rx", qubitIndex=0, angle=60),
        Gate("CNOT", qubitIndex=1, controlQubit=0),
        Gate("Ry", qubitIndex=1, angle=-45),
    )
    circuit = QuantumCircuit(2)
    circuit.rx(np.pi / 3, 0)
    circuit.cx(0, 1)
    circuit.ry(-np.pi / 4, 1)
    with logged_in("ideal") as vendor:
        one_spin = vendor.run(ExperimentType.CIRCUIT_LAYER_EXPERIMENT, circuit=gates)
        theirs = vendor.last_task()
        result = vendor.run(ExperimentType.CIRCUIT_LAYER_EXPERIMENT, circuit=gates, samplePath=-1)
        ours = run_ours(vendor, circuit, "gates")

    # The vendor's client has moved Ry ahead of the CNOT. Hydrogen is the first bit.
    ry = np.array([np.cos(np.pi / 8), -np.sin(np.pi / 8)])
    vector = np.concatenate([np.sqrt(3) / 2 * ry, -0.5j * ry[::-1]])
    np.testing.assert_allclose(matrix(result), np.outer(vector, vector.conj()), atol=1e-4)
    np.testing.assert_allclose(result["probability"], np.abs(vector) ** 2, atol=1e-4)
    np.testing.assert_allclose(one_spin["probability"], [0.75, 0.25], atol=1e-4)
    assert result["fidelity"] == pytest.approx(1, abs=1e-4)

    params = theirs["params"]
    assert (params["relaxation_time"], params["samplePath"]) == (0, 0)
    assert [gate["timeslot"] for gate in params["circuit"]] == [0, 1, 0]
    params.update(relaxation_time=15, samplePath=-1)
    params["circuit"][2]["timeslot"] = 2
    assert ours == theirs


PULSES = [
    Pulse(path=0, width=40, amplitude=100, phase=90),
    Pulse(path=1, width=20, amplitude=100, phase=0),
    Pulse(path=1, width=20, amplitude=0),
]


@pytest.mark.parametrize(
    ("experiment_type", "parameters"),
    [
        (ExperimentType.CIRCUIT_LAYER_EXPERIMENT, {"using_pulse": True}),
        (ExperimentType.PHYSICAL_LAYER_EXPERIMENT, {"type_setting": 2}),
    ],
)
def test_a_pulse_task_gives_the_right_state(vendor, experiment_type, parameters):
    result = vendor.run(experiment_type, pulses=PULSES, samplePath=-1, **parameters)
    vector = np.kron([1, 1], [np.cos(np.pi / 8), -1j * np.sin(np.pi / 8)]) / np.sqrt(2)
    np.testing.assert_allclose(matrix(result), np.outer(vector, vector.conj()), atol=1e-4)


def test_our_pulse_task_has_the_vendors_fields(emulator, vendor):
    vendor.run(
        ExperimentType.PHYSICAL_LAYER_EXPERIMENT,
        pulses=PULSES,
        type_setting=2,
        samplePath=-1,
        relaxation_delay=15,
    )
    circuit = QuantumCircuit(2)
    circuit.ry(np.pi / 2, 0)
    circuit.rx(np.pi / 4, 1)
    assert run_ours(Vendor(emulator), circuit, "pulses") == vendor.last_task()


@pytest.mark.parametrize(
    ("task_type", "field"), [("EXP_RABI", "real"), ("EXP_T1", "real"), ("EXP_T2", "mod")]
)
def test_signal_tasks_answer_the_vendor_and_ours_have_its_fields(vendor, task_type, field):
    pulse = {"width": 20, "amplitude": 100, "phase": 90}
    result = vendor.run(task_type, pulses=[Pulse(path=1, **pulse)], samplePath=1, custom_freq=False)
    assert result[field] == pytest.approx(100 * np.sin(np.pi / 4), abs=0.01)
    ours = tasks.signal_task(tasks.TaskType(task_type), 1, [tasks.Slice(**pulse)], [27e6, 11e6])
    theirs = vendor.last_task()
    assert ours.params == theirs["params"]
    assert ours.request("id").keys() == theirs.keys() - {"account", "deviceId"}


def test_the_vendors_default_rabi_frequency_misses_the_resonance(vendor):
    assert abs(vendor.run("EXP_RABI", pulses=PULSES[:1])["real"]) < 11
    assert vendor.link.get_device_frequencies()["H"] == 27.12e6


@pytest.mark.parametrize("name", Gate.allowed_types)
def test_the_emulator_knows_every_vendor_gate(name):
    spelt = {
        "I": "id",
        "X90": "sx",
        "Y90": "ry",
        "Z90": "s",
        "Td": "tdg",
        "Sd": "sdg",
        "CNOT": "cx",
    }
    standard = get_standard_gate_name_mapping()[spelt.get(name, name.lower())]
    expected = QuantumCircuit(2)
    operation = standard.base_class(*[np.pi / 2] * len(standard.params))
    expected.append(operation, [0, 1][-standard.num_qubits :])
    sent = Gate(name, qubitIndex=1, angle=90, controlQubit=standard.num_qubits - 2).to_dict()
    assert Operator(from_gates([tasks.BuiltInGate(**sent)])).equiv(Operator(expected))


def test_the_vendor_decodes_our_frame_to_the_fields_of_its_own():
    body = {"account": "ada", "password": "π"}
    _, ours = Protocol().deserialize_message(
        encode(Message(MessageKind.LOGIN, body, 5, "ada", "s"))
    )
    metadata = ours["metadata"] | {"sequence_id": 5, "account": "ada", "session_id": "s"}
    frame = Protocol().serialize_message("c_user_login_req", metadata, body)
    assert Protocol().deserialize_message(frame) == (True, ours)
    assert abs(metadata["timestamp"] / 1000 - time.time()) < 600


def test_our_client_passes_over_a_full_size_chart():
    chart = {"task_id": "task-1", "points": [{"x": i, "y": 1.5} for i in range(16_384)]}
    payload = message_pb2.BaseMessage(
        msg_id="s_post_exp_chart_updated", chart_data=chart
    ).SerializeToString()
    reply = ACCEPTED + HEADER.pack(MAGIC, len(payload)) + payload + finished()
    with scripted({MessageKind.ADD_TASK: reply}) as server:
        assert DensityMatrix(measure(server)).is_valid()


def test_the_vendors_gaussian_flips_its_line_when_sent_and_when_read(tmp_path):
    lab = NMRDevice.load("gemini-lab").nominal()
    pulses = WaveformGenerator.generate(0, "Gaussian", 64, 10000, 0, 1.338, 349)
    with logged_in(lab) as vendor:
        result = vendor.run(
            ExperimentType.PHYSICAL_LAYER_EXPERIMENT, pulses=pulses, type_setting=2, samplePath=-1
        )
    assert result["probability"][2] == pytest.approx(1, abs=1e-3)
    keys = ("detuning", "phase", "amplitude", "width")
    slices = [{key: getattr(pulse, key) for key in keys} for pulse in pulses]
    path = tmp_path / "gaussian.spinq"
    path.write_text(json.dumps({"pulse": {"channel1_pulse": slices, "channel2_pulse": []}}))
    assert abs(unitary(read_spinq(path), lab)[1, 0]) ** 2 == pytest.approx(1, abs=1e-3)


def test_the_vendor_receives_a_decay_and_our_task_has_its_fields(vendor):
    result = vendor.run(
        ExperimentType.PHYSICAL_LAYER_EXPERIMENT,
        pulses=[PULSES[0], Pulse(path=1, width=40, amplitude=0)],
        state_initialization=False,
        sampleCount=100,
        relaxation_delay=15,
    )
    theirs, [charts] = vendor.last_task(), result["graph"]
    assert charts.keys() == {a + b for a in ("fid", "fft") for b in ("Re", "Im", "Mod")}
    circuit = QuantumCircuit(2)
    circuit.ry(np.pi / 2, 0)
    backend = SpinQBackend("127.0.0.1", vendor.emulator.port, account="grace")
    fid = backend.free_induction_decay(circuit, duration_s=0.01, initial="thermal")
    assert vendor.last_task() | {"account": "ada"} == theirs
    np.testing.assert_allclose(
        charts["fidRe"], np.c_[1e3 * fid.times_s, fid.signal.real], atol=1e-4
    )
    assert fid.signal[0] == pytest.approx(100, abs=0.01)
