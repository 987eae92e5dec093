"""The client of the Gemini Mini and the Triangulum, which run SpinQuasar software.

Its messages are JSON over a WebSocket, as the vendor's `spinqit` exchanges them.
"""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from enum import StrEnum
from typing import Any

import numpy as np
from pydantic import SecretStr
from qiskit import QuantumCircuit
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync import client as websocket

from qxor_nmr.instrument import InstrumentError, ProtocolError, TaskLost
from qxor_nmr.spinq.contact import Contact, Convention, Measure, contact_by_probabilities
from qxor_nmr.spinq.driver import Driver
from qxor_nmr.spinq.gates import to_gates
from qxor_nmr.spinq.login import LOGIN_S, WRONG_MODEL, Endpoint, login_refused
from qxor_nmr.spinq.tasks import BuiltInGate

Body = dict[str, object]

_HEARTBEAT_S = 5.0
_BROKEN = (OSError, ProtocolError, WebSocketException)


class QuasarMessage(StrEnum):
    LOGIN = "user_login_request"
    LOGIN_REPLY = "user_login_response"
    HEARTBEAT = "heartbeat"
    PUSH = "push_task_request"
    PUSH_REPLY = "push_task_response"
    FINISHED = "task_finished_post"


def socket_options() -> dict[str, Any]:
    """WebSocket options for client and server. The log is off, as it would show passwords."""
    mute = logging.Logger(__name__, logging.CRITICAL + 1)
    return {"compression": None, "max_size": 8 * 2**20, "logger": mute}


def encode(kind: QuasarMessage, **fields: object) -> str:
    return json.dumps({"msg_id": kind, **fields})


def decode(frame: str | bytes) -> Body:
    try:
        message = json.loads(frame)
    except (ValueError, RecursionError):
        raise ProtocolError("a frame is malformed: it is not JSON") from None
    if not isinstance(message, dict) or not isinstance(message.get("msg_id"), str):
        raise ProtocolError("a frame is malformed: it is not a JSON object with a `msg_id`")
    return message


def gate_list(native: QuantumCircuit) -> list[Body]:
    """A bound circuit's gates by timeslot, with angles from 0 to 720 degrees in six digits."""
    if unknown := native.count_ops().keys() & {"delay", "play", "detect", "designed"}:
        raise ValueError(f"`{min(unknown)}` cannot run here: this instrument takes only gates")
    gates = to_gates(native, lambda degrees: float(f"{degrees % 720:.6g}"))
    gates = gates or [BuiltInGate(type="I", qubitIndex=0)]
    return [gate.model_dump() for gate in sorted(gates, key=lambda gate: gate.timeslot)]


def task_fields(task_id: str, gates: list[Body], n_spins: int) -> Body:
    return {
        "task_id": task_id,
        "task_name": f"qxor-{task_id}",
        "task_description": "Sent by qxor",
        "task_qubits": n_spins,
        "task_gates": {"gates": gates},
    }


def probabilities(report: Body, n_spins: int) -> np.ndarray:
    """The probabilities in the report of a finished task, in the order received, summing to 1."""
    task, result = f"task {report['task_id']}", report.get("task_result")
    if report.get("task_state") != "S":
        raise InstrumentError(f"{task} failed on the instrument ({report.get('task_state')!r:.20})")
    values = result.get("execution") if isinstance(result, dict) else None
    # Wide enough for noise and rounding, so only numbers that mean something else fail.
    if not (
        isinstance(values, list)
        and len(values) == 2**n_spins
        and all(type(value) in (int, float) and -0.2 < value < 1.2 for value in values)
        and abs(sum(values) - 1) < 0.2
    ):
        raise InstrumentError(
            f"the result of {task} is unusable: it is not {2**n_spins} probabilities. Check `model`"
        )
    return np.array(values) / sum(values)


@contextmanager
def connect(endpoint: Endpoint, account: str, password: SecretStr) -> Iterator["QuasarClient"]:
    """Log in, and hang up on leaving."""
    patience = min(endpoint.timeout, LOGIN_S)
    with ExitStack() as stack:
        try:
            connection = websocket.connect(
                f"ws://{endpoint}/",
                proxy=None,
                open_timeout=patience,
                close_timeout=1,
                # The instrument may say nothing for a whole task, so only pings show that it lives.
                ping_interval=endpoint.timeout / 3,
                ping_timeout=endpoint.timeout,
                **socket_options(),
            )
            client = QuasarClient(stack.enter_context(connection), endpoint)
        except _BROKEN as error:
            hint = WRONG_MODEL.format("Gemini Mini or a Triangulum")
            raise InstrumentError(
                f"cannot reach the instrument at {endpoint}: {error}. {hint}"
            ) from error
        client.log_in(account, password, patience)
        yield client


class QuasarClient:
    """Runs one task at a time, and takes only the result that carries that task's id."""

    def __init__(self, connection: websocket.ClientConnection, endpoint: Endpoint) -> None:
        self._connection, self._endpoint = connection, endpoint
        self._session_id = ""
        self._next_heartbeat = time.monotonic() + _HEARTBEAT_S

    def log_in(self, account: str, password: SecretStr, patience: float) -> None:
        try:
            self._send(QuasarMessage.LOGIN, account=account, password=password.get_secret_value())
            replies = self._messages(patience, f"no answer came within {patience:g} s")
            reply = next(one for one in replies if one["msg_id"] == QuasarMessage.LOGIN_REPLY)
        except _BROKEN as error:
            raise InstrumentError(f"cannot log in at {self._endpoint}: {_why(error)}") from None
        if reply.get("return_code") != 0 or not reply.get("session_id"):
            raise login_refused(self._endpoint)
        self._session_id = str(reply["session_id"])

    def run(self, gates: list[Body], n_spins: int) -> np.ndarray:
        """Send the gates once, and wait for their probabilities, in the instrument's order."""
        # The vendor's client counts seconds, so that two of its tasks can share an id.
        task_id, endpoint = str(time.time_ns() // 1000), self._endpoint
        try:
            task = task_fields(task_id, gates, n_spins)
            self._send(QuasarMessage.PUSH, session_id=self._session_id, **task)
            report = self._await(task_id, endpoint.timeout, "was not acknowledged within")
            while report["msg_id"] != QuasarMessage.FINISHED:
                if report.get("return_code") != 0:
                    raise InstrumentError(
                        f"{endpoint} refused the task (code {report.get('return_code')!r:.20}): "
                        f"{report.get('return_message')!r:.300}"
                    )
                late = "did not finish within `task_timeout`,"
                report = self._await(task_id, endpoint.task_timeout, late, QuasarMessage.FINISHED)
        except _BROKEN as error:
            raise TaskLost.of(task_id, str(endpoint), _why(error)) from error
        return probabilities(report, n_spins)

    def _await(self, task_id: str, limit: float, complaint: str, *kinds: QuasarMessage) -> Body:
        kinds = kinds or (QuasarMessage.PUSH_REPLY, QuasarMessage.FINISHED)
        for message in self._messages(limit, f"it {complaint} {limit:g} s"):
            if message["msg_id"] not in kinds:
                continue
            if message["msg_id"] == QuasarMessage.FINISHED and "task_id" not in message:
                raise ProtocolError("a result does not say which task it belongs to")
            if str(message.get("task_id", task_id)) == task_id:
                break
        return message

    def _send(self, kind: QuasarMessage, **fields: object) -> None:
        self._connection.send(encode(kind, **fields))

    def _messages(self, limit: float, complaint: str) -> Iterator[Body]:
        deadline = time.monotonic() + limit
        while (now := time.monotonic()) < deadline:
            if now >= self._next_heartbeat:
                self._next_heartbeat = now + _HEARTBEAT_S
                if self._session_id:
                    self._send(QuasarMessage.HEARTBEAT, session_id=self._session_id)
            try:
                frame = self._connection.recv(min(deadline, self._next_heartbeat) - now)
            except TimeoutError:
                continue
            yield decode(frame)
        raise TimeoutError(complaint)


class QuasarMachine(Driver[QuasarClient]):
    """Sends gates, and reads probabilities."""

    returns_density_matrix = False

    def session(self) -> AbstractContextManager[QuasarClient]:
        return self.login.session(self.endpoint, connect)

    def probe(self, measure: Measure) -> Contact:
        return contact_by_probabilities(measure, self.device)

    def prepare(
        self, circuit: QuantumCircuit, convention: Convention
    ) -> Callable[[QuasarClient], np.ndarray]:
        gates = gate_list(circuit)
        return lambda client: convention.reorder(client.run(gates, self.device.n_spins))


def _why(error: Exception) -> str:
    # The other side's reason for closing is left out, as it could repeat the password.
    if isinstance(error, ConnectionClosed):
        ours = error.sent.reason if error.sent and not error.rcvd_then_sent else ""
        return "the connection was closed" + f" ({ours})" * bool(ours)
    return str(error)
