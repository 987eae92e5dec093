"""A loopback server that answers from a script, for behaviour that the emulator never shows."""

import json
import socket
import threading
from contextlib import contextmanager, suppress

import numpy as np

from qxor_nmr.spinq.wire import Link, Message, MessageKind, encode

TASK_ID = "task-1"
STATE = np.diag([0.1, 0.2, 0.3, 0.4])


def frame(kind, **body):
    return encode(Message(kind, body))


def finished(task_id=TASK_ID, matrix=STATE, terminated=False):
    result = {"real": matrix.real.ravel().tolist(), "imag": matrix.imag.ravel().tolist()}
    data = {"isTerminated": terminated, "parameters": {"result": json.dumps(result)}}
    return frame(MessageKind.FINISHED, taskId=task_id, data=data)


WELCOME = frame(MessageKind.LOGIN_REPLY, code=0, sessionId="session-1")
ACCEPTED = frame(MessageKind.ADD_TASK_REPLY, code=0, taskId=TASK_ID)


class Scripted:
    """`replies` maps a message kind to bytes to send, or to a function of the socket."""

    def __init__(self, replies):
        self.replies = {MessageKind.LOGIN: WELCOME} | replies
        self.received = []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(10)
        self.port = self.listener.getsockname()[1]

    def serve(self):
        with suppress(OSError), self.listener, self.listener.accept()[0] as connection:
            link = Link(connection)
            while message := link.receive(10):
                self.received.append(message)
                reply = self.replies.get(message.kind, b"")
                if callable(reply):
                    reply(connection)
                else:
                    connection.sendall(reply)

    def bodies(self, kind):
        return [message.body for message in self.received if message.kind == kind]


@contextmanager
def scripted(replies):
    server = Scripted(replies)
    thread = threading.Thread(target=server.serve, daemon=True)
    thread.start()
    yield server
    thread.join()
