"""The Gemini Mini and the Triangulum, over a real WebSocket."""

import json
import logging
import os
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from pydantic import SecretStr
from qiskit import QuantumCircuit, transpile
from qiskit.quantum_info import DensityMatrix, Statevector
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from qxor_nmr import InstrumentError, NMRDevice, SpinQBackend, TaskLost
from qxor_nmr.instrument import LoginRefused
from qxor_nmr.spinq import quasar
from qxor_nmr.spinq.contact import Convention
from qxor_nmr.spinq.emulator import Emulator
from qxor_nmr.spinq.login import Endpoint
from qxor_nmr.spinq.quasar import connect
from qxor_qiskit import ExecutionOptions, JobFateUnknown, QELMFeatures, tomography
from qxor_qiskit.exceptions import ResubmissionWarning

PASSWORD = "correct horse"
ROWS = np.random.default_rng(0).uniform(-2, 2, (3, 2))
FLUORINES = NMRDevice.load("triangulum").nominal()
GATES = [("Rx", [0], [1.0]), ("Rz", [1], [7.0]), ("CX", [0, 1], []), ("Ry", [1], [-0.5])]
needs_vendor = pytest.mark.skipif(
    "SPINQIT_PYTHON" not in os.environ, reason="SPINQIT_PYTHON names no Python that has spinqit"
)


def as_circuit(gates, width):
    circuit = QuantumCircuit(width)
    for name, spins, angles in gates:
        getattr(circuit, name.lower().replace("td", "tdg"))(*angles, *spins)
    return circuit


def address(emulator):
    return f"spinq:127.0.0.1:{emulator.port}?model=mini"


def finished(task_id, values=(0.1, 0.2, 0.3, 0.4), state="S"):
    body = {"task_id": task_id, "task_state": state, "task_result": {"execution": values}}
    return json.dumps({"msg_id": "task_finished_post", **body})


def accepted(task_id, code=0):
    body = {"task_id": task_id, "return_code": code, "return_message": "no sample"}
    return json.dumps({"msg_id": "push_task_response", **body})


@contextmanager
def scripted(answer):
    """A server that sends each frame of `answer(connection, task_id)`, and lists what it gets."""
    received = []

    def handle(connection):
        with suppress(ConnectionClosed):
            for message in map(json.loads, connection):
                received.append(message)
                if message["msg_id"] == "user_login_request":
                    body = {"return_code": 0, "return_message": "", "session_id": "s1"}
                    connection.send(json.dumps({"msg_id": "user_login_response", **body}))
                elif message["msg_id"] == "push_task_request":
                    for frame in answer(connection, message["task_id"]):
                        connection.send(frame)

    with serve(handle, "127.0.0.1", 0, close_timeout=0.2) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.socket.getsockname()[1], received


def measure(port, timeout=5, task_timeout=5):
    endpoint = Endpoint("127.0.0.1", port, timeout, task_timeout)
    with connect(endpoint, "ada", SecretStr(PASSWORD)) as client:
        return client.run([], 2)


def run_vendor(port, width, gates, *measured):
    script, job = (
        Path(__file__).with_name("spinqit_job.py"),
        json.dumps([port, width, gates, *measured]),
    )
    command = [os.environ["SPINQIT_PYTHON"], "-I", script, job]
    output = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    found = json.loads(output.split("RESULT")[1].splitlines()[0])
    width = len(measured) or width
    return [found.get(f"{index:0{width}b}"[::-1], 0) for index in range(2**width)]


@needs_vendor
@pytest.mark.parametrize(
    ("device", "more"),
    [
        ("ideal", [("H", [0], []), ("CY", [1, 0], []), ("Td", [0], []), ("H", [0], [])]),
        (FLUORINES, [("H", [2], []), ("CZ", [2, 0], []), ("H", [2], []), ("CCX", [0, 2, 1], [])]),
    ],
)
def test_the_vendors_client_completes_jobs_on_the_emulator(device, more):
    width = NMRDevice.load(device).n_spins
    with Emulator(device, model={2: "mini", 3: "triangulum"}[width], password=PASSWORD) as emulator:
        found = run_vendor(emulator.port, width, GATES + more)
    expected = Statevector(as_circuit(GATES + more, width)).probabilities()
    assert found == pytest.approx(expected, abs=1e-3 if width == 2 else 0.05)


@needs_vendor
def test_the_vendors_client_measures_some_qubits():
    with Emulator("ideal", model="mini") as emulator:
        found = run_vendor(emulator.port, 2, [("X", [0], [])], 0)
    assert found == pytest.approx([0, 1], abs=1e-3)


def test_the_emulator_reads_only_the_flagged_qubits(monkeypatch):
    def ask(flags, n_read):
        gates = {"gates": [{"type": "X", "qubitIndex": 0}], "measures": flags}
        fields = {"task_qubits": 3, "task_gates": gates}
        monkeypatch.setattr(quasar, "task_fields", lambda name, *_: {"task_id": name, **fields})
        with connect(Endpoint("127.0.0.1", emulator.port, 5, 5), "ada", SecretStr("")) as client:
            return client.run([], n_read)

    with Emulator("hypothetical-3", model="triangulum") as emulator:
        assert ask([1, 0, 0], 1) == pytest.approx([0, 1], abs=1e-3)
        assert ask([1, 0, 1], 2) == pytest.approx([0, 0, 1, 0], abs=1e-3)
        with pytest.raises(InstrumentError, match="`measures` must be 3 flags"):
            ask([1], 1)


@needs_vendor
def test_our_messages_are_the_vendors_field_by_field(monkeypatch):
    def answer(_, task_id):
        yield accepted(task_id)
        time.sleep(1.2)
        yield finished(task_id)

    monkeypatch.setattr("qxor_nmr.spinq.quasar._HEARTBEAT_S", 1.0)
    with scripted(answer) as (port, theirs):
        run_vendor(port, 2, GATES)
    with scripted(answer) as (port, ours):
        driver = SpinQBackend(
            "127.0.0.1", port, model="mini", account="ada", password=PASSWORD
        )._driver
        with driver.session() as client:
            driver.prepare(as_circuit(GATES, 2), Convention())(client)

    def by_kind(messages):
        own = ("task_id", "task_name", "task_description")
        return {
            m["msg_id"]: {k: type(v) if k in own else v for k, v in m.items()} for m in messages
        }

    assert len(by_kind(ours)) == 3
    assert by_kind(ours) == by_kind(theirs)


@pytest.mark.parametrize("first", [True, False])
def test_a_model_gets_its_features_in_either_bit_order_and_spends_its_plan(first):
    with Emulator("ideal", model="mini", convention=Convention(first)) as emulator:
        model = QELMFeatures(2, scale=False, backend=address(emulator)).fit(ROWS)
        plan = model.plan_predict(ROWS)
        features = model.transform(ROWS)
    np.testing.assert_allclose(features, model.set_params(backend=None).transform(ROWS), atol=1e-3)
    assert plan.circuits == len(emulator.tasks) == 2 + 3 * len(ROWS)
    assert len({task["task_id"] for task in emulator.tasks}) == len(emulator.tasks)


def test_tomography_and_counts_on_a_triangulum():
    circuit = as_circuit([("Ry", [2], [1.0]), ("CX", [2, 1], []), ("Rx", [1], [0.7])], 3)
    with Emulator(FLUORINES) as emulator:
        backend = SpinQBackend("127.0.0.1", emulator.port, model="triangulum")
        state = tomography(circuit, backend, qubits=[1, 2])
        assert len(emulator.tasks) == 2 + 9
        measured = transpile(circuit.measure_all(inplace=False), backend)
        data = backend.run(measured).result().data()
    assert state.fidelity > 0.99
    assert np.isnan(state.fidelity_error)
    assert data["probabilities"] == pytest.approx(DensityMatrix(circuit).probabilities(), abs=0.03)
    assert "density_matrix" not in data
    assert "not counted" in data["counts_source"]


def test_a_run_resumes_after_a_disconnect_and_logs_no_password(monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("SPINQ_PASSWORD", PASSWORD)
    with Emulator("ideal", model="mini", password=PASSWORD) as emulator:
        server, play = emulator._server, emulator._server._backend.probabilities

        def unplug_at_the_sixth(*arguments):
            if len(emulator.tasks) == 6:
                server.hang_up()
            return play(*arguments)

        monkeypatch.setattr(server._backend, "probabilities", unplug_at_the_sixth)
        model = QELMFeatures(2, scale=False, backend=address(emulator)).fit(ROWS)
        for error in (TaskLost, JobFateUnknown):
            with pytest.raises(error):
                model.transform(ROWS)
        with pytest.warns(ResubmissionWarning):
            features = model.set_params(execution=ExecutionOptions(resubmit=True)).transform(ROWS)
        with pytest.raises(LoginRefused):
            SpinQBackend("127.0.0.1", emulator.port, model="mini", password="wrong").log_in()
    assert len(emulator.tasks) - 9 - 1 in (2, 4)  # first contact is made once for each backend
    exact = QELMFeatures(2, scale=False).fit_transform(ROWS)
    np.testing.assert_allclose(features, exact, atol=1e-3)
    assert PASSWORD not in caplog.text


def test_silence_and_other_tasks_results_are_waited_out():
    def answer(_, task_id):
        yield from (accepted("7", 1), finished("7", [1, 0, 0, 0]), accepted(task_id))
        yield json.dumps({"msg_id": "task_started_post", "task_id": task_id})
        yield from (finished("8", state="F"), finished(task_id))

    with scripted(answer) as (port, _):
        assert measure(port) == pytest.approx([0.1, 0.2, 0.3, 0.4])

    def answer_late(_, task_id):
        yield accepted(task_id)
        time.sleep(1.2)
        yield finished(task_id)

    with scripted(answer_late) as (port, _):
        assert measure(port, timeout=0.6)[3] == pytest.approx(0.4)


def hang_up(connection, _):
    connection.socket.shutdown(socket.SHUT_RDWR)
    return []


def send_garbage(connection, _):
    connection.socket.sendall(b"\xff" * 20)
    return []


@pytest.mark.parametrize(
    ("answer", "error", "complaint"),
    [
        (hang_up, TaskLost, "connection was closed"),
        (send_garbage, TaskLost, "connection was closed"),
        (lambda _, task: [], TaskLost, "not acknowledged within 0.5 s"),
        (lambda _, task: [accepted(task)], TaskLost, "did not finish within `task_timeout`"),
        (lambda _, task: ["{"], TaskLost, "not JSON"),
        (lambda _, task: [b"\xff"], TaskLost, "not JSON"),
        (lambda _, task: ["[1]"], TaskLost, "malformed"),
        (lambda _, task: ['{"msg_id": "task_finished_post"}'], TaskLost, "which task"),
        (lambda _, task: [accepted(task, 3)], InstrumentError, "refused the task.*no sample"),
        (lambda _, task: [finished(task, state="F")], InstrumentError, "failed on the instrument"),
        (lambda _, task: [finished(task, [0.125] * 8)], InstrumentError, "not 4 probabilities"),
        (lambda _, task: [finished(task, [np.nan, 1, 0, 0])], InstrumentError, "unusable"),
        (lambda _, task: [finished(task, ["1", 0, 0, 0])], InstrumentError, "unusable"),
    ],
)
def test_a_bad_answer_is_a_clear_error_and_the_task_is_sent_once(answer, error, complaint):
    with scripted(answer) as (port, received), pytest.raises(error, match=complaint) as caught:
        measure(port, *[0.5 if "within" in complaint else 5] * 2)
    assert type(caught.value) is error
    assert [message["msg_id"] for message in received].count("push_task_request") == 1


def test_the_wrong_model_or_a_broken_machine_gives_no_result(emulator):
    with pytest.raises(InstrumentError, match=r"cannot reach.*name its model"):
        SpinQBackend("127.0.0.1", emulator.port, model="mini", timeout=1).log_in()
    with Emulator(model="mini") as mini, pytest.raises(InstrumentError, match="not a Gemini Lab"):
        SpinQBackend("127.0.0.1", mini.port, timeout=1).log_in()
    weak = NMRDevice.load("gemini").replace_spins(amplitude_error=-0.7)
    with (
        Emulator(weak, model="mini") as mini,
        pytest.raises(InstrumentError, match="first-contact"),
    ):
        SpinQBackend("127.0.0.1", mini.port, model="mini").run(QuantumCircuit(2))


def test_what_needs_pulses_is_refused_before_connecting():
    backend, waiting = SpinQBackend("127.0.0.1", model="mini"), QuantumCircuit(2)
    waiting.delay(1, 0, "ms")
    for call in (backend.calibrate, lambda: backend.run(waiting)):
        with pytest.raises(ValueError, match="takes only gates"):
            call()
    with pytest.raises(ValueError, match="`send`"):
        SpinQBackend("127.0.0.1", model="mini", send="pulses")


def test_contact_and_experiment_work_on_a_mini(qxor, tmp_path):
    with Emulator(model="mini", convention=Convention(False)) as emulator:
        where = ("--backend", address(emulator), "--yes", "--json")
        assert json.loads(qxor("contact", *where).out)["first_bit"] == "31P"
        result = qxor("experiment", *where, "--report", tmp_path)
    assert result.code == 0, result.err
    assert f"{len(emulator.tasks) - 2} circuits" in result.err
    assert all(row["correct"] for row in json.loads(result.out)["truth_table"])
