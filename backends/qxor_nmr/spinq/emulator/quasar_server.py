"""A Gemini Mini's or a Triangulum's side of the protocol, and its spins."""

import hmac
import socket
import threading
import uuid
from contextlib import suppress
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field
from qiskit import transpile
from qiskit.exceptions import QiskitError
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import ServerConnection, serve

from qxor_common.checks import invalid
from qxor_nmr.backend import NMRBackend
from qxor_nmr.device import NMRDevice
from qxor_nmr.instrument import ProtocolError
from qxor_nmr.spinq import quasar
from qxor_nmr.spinq.contact import Convention
from qxor_nmr.spinq.emulator.spectrometer import PlainGates, pauli_noise, validated
from qxor_nmr.spinq.gates import from_gates
from qxor_nmr.spinq.quasar import Body, QuasarMessage


class _TaskGates(BaseModel):
    gates: PlainGates
    # A flag for each qubit, which is 1 if it is read. Without them all are.
    measures: list[Literal[0, 1]] | None = None


class _PushedTask(BaseModel):
    task_id: Annotated[str, Field(max_length=100)]
    task_qubits: Annotated[int, Field(ge=1)]
    task_gates: _TaskGates

    def unread_qubits(self) -> list[int]:
        flags = self.task_gates.measures
        if flags is not None and (len(flags) != self.task_qubits or not any(flags)):
            raise invalid("measures", f"{self.task_qubits} flags, and not all 0", flags)
        return [qubit for qubit, flag in enumerate(flags or ()) if not flag]


class QuasarServer:
    """Serves any number of clients, whose tasks take turns on the one sample."""

    def __init__(
        self,
        address: tuple[str, int],
        device: NMRDevice,
        convention: Convention,
        password: str | None,
        task_s: float,
        seed: int | None,
    ) -> None:
        self.tasks: list[Body] = []
        self._backend, self._random = NMRBackend(device, seed=seed), np.random.default_rng(seed)
        self._convention, self._password, self._task_s = convention, password, task_s
        self._sample, self._closed = threading.Lock(), threading.Event()
        self._connections: set[ServerConnection] = set()
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        listener = socket.create_server(address, family=family)
        self.server_address = listener.getsockname()
        self._server = serve(
            self._serve,
            sock=listener,
            ping_interval=None,
            close_timeout=1,
            **quasar.socket_options(),
        )

    def start(self) -> None:
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def stop(self) -> None:
        self._closed.set()
        self.hang_up()
        self._server.shutdown()

    def hang_up(self) -> None:
        for connection in list(self._connections):
            with suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)

    def _serve(self, connection: ServerConnection) -> None:
        self._connections.add(connection)
        session_id = None
        with suppress(ConnectionClosed, ProtocolError):
            for message in map(quasar.decode, connection):
                if message["msg_id"] == QuasarMessage.LOGIN:
                    session_id = self._log_in(connection, message)
                elif message["msg_id"] == QuasarMessage.PUSH:
                    self._push(connection, message, session_id)
        self._connections.discard(connection)

    def _log_in(self, connection: ServerConnection, message: Body) -> str | None:
        given = str(message.get("password")).encode(errors="replace")
        if self._password is not None and not hmac.compare_digest(given, self._password.encode()):
            _reply(connection, QuasarMessage.LOGIN_REPLY, "Wrong password", session_id="")
            return None
        _reply(connection, QuasarMessage.LOGIN_REPLY, session_id=(session_id := uuid.uuid4().hex))
        return session_id

    def _push(self, connection: ServerConnection, message: Body, session_id: str | None) -> None:
        task_id, device = str(message.get("task_id"))[:100], self._backend.device
        try:
            if session_id is None or message.get("session_id") != session_id:
                raise ValueError("log in first")
            task = validated(_PushedTask, message, "task")
            device.check_width(task.task_qubits, "the task has {} qubits")
            circuit = from_gates(task.task_gates.gates, task.task_qubits)
            unread = task.unread_qubits()
        except ValueError as error:
            return _reply(connection, QuasarMessage.PUSH_REPLY, str(error), task_id=task_id)
        _reply(connection, QuasarMessage.PUSH_REPLY, task_id=task_id)
        report: Body = {"task_state": "F"}
        with self._sample, suppress(ValueError, QiskitError):
            self.tasks.append(message)
            circuit.measure_all()
            # Spins on one channel need selective pulses, which level 0 does not give.
            level, layout = int(device.shares_channels), list(range(task.task_qubits))
            native = transpile(
                circuit, self._backend, initial_layout=layout, optimization_level=level
            )
            chances = self._backend.probabilities(native, [], [[]])[0]
            noise = pauli_noise(device, task.task_qubits, self._random).diagonal().real
            by_qubit = np.maximum(chances + noise, 0).reshape([2] * task.task_qubits)
            chances = by_qubit.sum(axis=tuple(-1 - qubit for qubit in unread)).ravel()
            values = self._convention.reorder(chances / chances.sum()).tolist()
            report = {"task_state": "S", "task_result": {"execution": values}}
            self._closed.wait(self._task_s)
        return connection.send(quasar.encode(QuasarMessage.FINISHED, task_id=task_id, **report))


def _reply(
    connection: ServerConnection, kind: QuasarMessage, refusal: str = "", **body: str
) -> None:
    code = int(bool(refusal))
    connection.send(quasar.encode(kind, return_code=code, return_message=refusal or "OK", **body))
