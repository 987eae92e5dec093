import json
import socket
from contextlib import contextmanager

import pytest

from qxor_nmr.instrument import InstrumentError, TaskLost
from qxor_nmr.spinq.backend import SpinQBackend
from qxor_nmr.spinq.emulator import Emulator
from qxor_nmr.spinq.tasks import gate_task
from qxor_nmr.spinq.wire import HEADER, MAGIC, Link, Message, MessageKind

TASK = gate_task([]).request("mine") | {"deviceId": "qxor"}


def await_body(link, kind):
    while (message := link.receive(10)).kind != kind:
        pass
    return message.body


def ask(link, kind, body, reply):
    link.send(Message(kind, body))
    return await_body(link, reply)


def add(link, task=TASK):
    return ask(link, MessageKind.ADD_TASK, task, MessageKind.ADD_TASK_REPLY)


@contextmanager
def linked(emulator, account=None):
    with socket.create_connection(("127.0.0.1", emulator.port)) as connection:
        link = Link(connection)
        if account:
            ask(
                link,
                MessageKind.LOGIN,
                {"account": account, "password": ""},
                MessageKind.LOGIN_REPLY,
            )
        yield link


def test_it_listens_on_loopback_alone_by_default(emulator):
    assert emulator._server.server_address[0] == "127.0.0.1"
    with pytest.raises(OSError, match=f"cannot listen on 127.0.0.1, port {emulator.port}"):
        Emulator(port=emulator.port)


def test_a_task_needs_a_login_and_an_account_logs_in_once(emulator):
    with linked(emulator) as stranger, linked(emulator, "ada"):
        assert add(stranger)["message"] == "log in first"
        with pytest.raises(InstrumentError, match="already logged in"):
            SpinQBackend("127.0.0.1", emulator.port, account="ada").log_in()


def params(**fields):
    return {"params": json.dumps({"samplePath": -1} | fields)}


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"type": "EXP_GROVER"}, "`type` must be one of"),
        ({"params": None}, "params"),
        ({"params": "{"}, "Invalid JSON"),
        (params(circuit=[{"type": "X", "qubitIndex": 2}]), "qubitIndex"),
        (params(circuit=[{"type": "CNOT", "qubitIndex": 1}]), "control"),
        (params(circuit=[{"type": "I", "qubitIndex": 0, "customType": "mine"}]), "customType"),
        (params(pulse={"hPulse": [{"width": 1, "am": 101}]}), "amplitude"),
        (params(gradient=[{"path": 1}]), "does not model `gradient`"),
        (params(compute_type=1), "compute_type"),
        (params(custom_freq=1e999), "custom_freq"),
        ({"type": "EXP_RABI"}, "samplePath"),
    ],
)
def test_a_task_it_cannot_play_is_refused_and_the_next_one_runs(emulator, change, complaint):
    with linked(emulator, "ada") as link:
        refusal = add(link, TASK | change)
        assert refusal["code"] != 0
        assert complaint in refusal["message"]
        assert add(link)["taskId"] == await_body(link, MessageKind.FINISHED)["taskId"]


@pytest.mark.parametrize("junk", [b"GET / HTTP/1.1\r\n\r\n", HEADER.pack(MAGIC, 2**31)])
def test_a_bad_frame_ends_that_connection_alone(emulator, junk):
    with linked(emulator, "ada") as good, linked(emulator) as bad:
        bad.socket.sendall(junk)
        with pytest.raises(ConnectionError):
            bad.receive(10)
        assert add(good)["code"] == 0


def test_a_client_that_gives_up_leaves_the_queue_and_a_running_task_can_be_stopped():
    with Emulator(acquisition_s=15) as emulator, linked(emulator, "ada") as link:
        running = add(link)["taskId"]
        impatient = SpinQBackend("127.0.0.1", emulator.port, task_timeout=0.2)
        with pytest.raises(TaskLost, match="task_timeout"):
            impatient.first_contact()
        while len(await_body(link, MessageKind.QUEUE)["queue"]) < 2:
            pass
        assert [task["id"] for task in await_body(link, MessageKind.QUEUE)["queue"]] == [running]
        assert ask(link, MessageKind.CANCEL, {"taskId": running}, MessageKind.FINISHED)["data"][
            "isTerminated"
        ]
