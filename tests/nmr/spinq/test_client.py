import signal
import socket
import threading
import time
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from qxor_nmr.instrument import InstrumentError, LoginRefused, TaskLost
from qxor_nmr.spinq.gemini_lab import Endpoint, connect
from qxor_nmr.spinq.tasks import gate_task
from qxor_nmr.spinq.wire import HEADER, MAGIC, Message, MessageKind, encode
from tests.nmr.spinq.scripted import ACCEPTED, STATE, TASK_ID, finished, frame, scripted

PASSWORD = "correct horse"


def measure(server, timeout=5, task_timeout=5):
    endpoint = Endpoint("127.0.0.1", server.port, timeout, task_timeout)
    with connect(endpoint, "ada", SecretStr(PASSWORD)) as client:
        return client.run(gate_task([])).matrix()


def framed(payload):
    return HEADER.pack(MAGIC, len(payload)) + payload


@given(st.lists(st.integers(0, 400), max_size=8))
def test_frames_split_and_merged_anywhere_give_the_result(cuts):
    stream = ACCEPTED + frame(MessageKind.STARTED, taskId=TASK_ID) + finished()

    def send_in_pieces(connection):
        edges = [0, *sorted(cuts), len(stream)]
        for start, end in pairwise(edges):
            connection.sendall(stream[start:end])
            time.sleep(0.001)

    with scripted({MessageKind.ADD_TASK: send_in_pieces}) as server:
        np.testing.assert_allclose(measure(server), STATE)


def test_other_users_events_are_passed_over():
    theirs = (
        encode(Message(MessageKind.ADD_TASK_REPLY, {"code": 0, "taskId": "other"}, 7, "grace"))
        + frame(MessageKind.REMOVED, taskId="other")
        + finished("other", np.diag([1.0, 0, 0, 0]))
        + finished("other", terminated=True)
        + frame("s_post_something_new", value=1)
    )
    with scripted({MessageKind.ADD_TASK: theirs + ACCEPTED + theirs + finished()}) as server:
        np.testing.assert_allclose(measure(server), STATE)


def test_a_result_that_overtakes_the_acknowledgement_is_kept():
    with scripted({MessageKind.ADD_TASK: finished() + ACCEPTED}) as server:
        np.testing.assert_allclose(measure(server), STATE)


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (HEADER.pack(MAGIC, 2**31), "oversized"),
        (b"HTTP/1.1 400 Bad Request\r\n", "not the Gemini Lab protocol"),
        (framed(b"\xff\xff\xff"), "malformed"),
        (framed(b""), "malformed"),
        (encode(Message(MessageKind.FINISHED, [1])), "malformed"),
        (finished()[:-1] + b"!", "malformed"),
        (lambda connection: connection.shutdown(socket.SHUT_RDWR), "connection was closed"),
        (finished()[:20], "silent for 0.3 s"),
        (frame(MessageKind.STARTED, taskId=TASK_ID), "silent for 0.3 s"),
    ],
)
def test_a_task_whose_fate_is_unknown_is_named_and_sent_only_once(reply, complaint):
    def accept_then_fail(connection):
        connection.sendall(ACCEPTED)
        reply(connection) if callable(reply) else connection.sendall(reply)

    with (
        scripted({MessageKind.ADD_TASK: accept_then_fail}) as server,
        pytest.raises(TaskLost, match=f"{TASK_ID}.*{complaint}.*not sent again"),
    ):
        measure(server, timeout=0.3 if "silent" in complaint else 5)
    assert len(server.bodies(MessageKind.ADD_TASK)) == 1


def test_a_silent_queue_is_waited_for():
    def answer_late(connection):
        connection.sendall(ACCEPTED)
        time.sleep(0.7)
        connection.sendall(frame(MessageKind.STARTED, taskId=TASK_ID) + finished())

    with scripted({MessageKind.ADD_TASK: answer_late}) as server:
        measure(server, timeout=0.3)
    assert not server.bodies(MessageKind.CANCEL)


def test_an_unacknowledged_task_is_lost():
    with scripted({}) as server, pytest.raises(TaskLost, match="not acknowledged"):
        measure(server, timeout=0.3)


def test_heartbeats_keep_a_slow_task_alive_until_its_own_limit():
    replies = {
        MessageKind.ADD_TASK: ACCEPTED + frame(MessageKind.STARTED, taskId=TASK_ID),
        MessageKind.HEARTBEAT: frame(MessageKind.HEARTBEAT_REPLY),
    }
    with scripted(replies) as server, pytest.raises(TaskLost, match="task_timeout"):
        measure(server, timeout=0.9, task_timeout=1.2)
    assert server.bodies(MessageKind.HEARTBEAT)
    assert server.bodies(MessageKind.CANCEL) == [{"taskId": TASK_ID}]
    assert {message.session_id for message in server.received[1:]} == {"session-1"}


def test_ctrl_c_cancels_the_task_on_the_instrument():
    def interrupt(connection):
        signal.pthread_kill(main_thread, signal.SIGINT)

    main_thread = threading.get_ident()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with (
            scripted({MessageKind.ADD_TASK: ACCEPTED, MessageKind.HEARTBEAT: interrupt}) as server,
            pytest.raises(KeyboardInterrupt),
        ):
            measure(server, timeout=1.5)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert server.bodies(MessageKind.CANCEL) == [{"taskId": TASK_ID}]


@pytest.mark.parametrize(
    ("reply", "error", "complaint"),
    [
        (
            frame(MessageKind.LOGIN_REPLY, code=999, message=PASSWORD),
            LoginRefused,
            "SPINQ_PASSWORD",
        ),
        (frame(MessageKind.LOGIN_REPLY, code=0), LoginRefused, "refused the login"),
        (frame(MessageKind.LOGIN_REPLY, code=998), InstrumentError, "already logged in"),
        (b"SSH-2.0-OpenSSH\r\n", InstrumentError, "not the Gemini Lab protocol"),
        (b"", InstrumentError, "no answer came within 0.3 s"),
    ],
)
def test_a_failed_login_sends_no_task_and_shows_no_password(reply, error, complaint):
    with (
        scripted({MessageKind.LOGIN: reply}) as server,
        pytest.raises(error, match=complaint) as caught,
    ):
        measure(server, timeout=5 if reply else 0.3)
    assert PASSWORD not in f"{caught.value} {server.received}"
    assert server.bodies(MessageKind.ADD_TASK) == []


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (
            frame(MessageKind.ADD_TASK_REPLY, code=5, message="no sample"),
            "refused the task.*no sample",
        ),
        (ACCEPTED + frame(MessageKind.REMOVED, taskId=TASK_ID), "was stopped"),
        (ACCEPTED + frame(MessageKind.CANCEL_REPLY, taskId=TASK_ID), "was stopped"),
        (ACCEPTED + finished(terminated=True), "was stopped"),
        (ACCEPTED + frame(MessageKind.FINISHED, taskId=TASK_ID), "no 4 x 4 matrix"),
        (ACCEPTED + finished(matrix=np.eye(2) / 2), "no 4 x 4 matrix"),
        (ACCEPTED + finished(matrix=0 * STATE), "not a density matrix"),
        (ACCEPTED + finished(matrix=np.nan * STATE), "not a density matrix"),
    ],
)
def test_a_refused_stopped_or_unusable_task_says_so(reply, complaint):
    with (
        scripted({MessageKind.ADD_TASK: reply}) as server,
        pytest.raises(InstrumentError, match=complaint) as caught,
    ):
        measure(server)
    assert not isinstance(caught.value, TaskLost)


def test_an_unlocked_field_is_reported():
    unlocked = frame(MessageKind.DEVICE_INFO, connected=True, lockState=False)
    with (
        scripted({MessageKind.ADD_TASK: ACCEPTED + unlocked + finished()}) as server,
        pytest.warns(UserWarning, match="not locked"),
    ):
        measure(server)


def test_a_closed_port_is_named():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        endpoint = Endpoint("127.0.0.1", unlistening.getsockname()[1], 1, 1)
        with (
            pytest.raises(InstrumentError, match=f"cannot reach the instrument at {endpoint}"),
            connect(endpoint, "ada", SecretStr("")),
        ):
            pass
