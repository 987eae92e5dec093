"""The Gemini Lab's client: native circuits in, and measured density matrices or decays out."""

import itertools
import socket
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

import numpy as np
from pydantic import SecretStr
from qiskit import QuantumCircuit

from qxor_nmr.instrument import InstrumentError, ProtocolError, TaskLost
from qxor_nmr.pulse.sequence import PulseSequence
from qxor_nmr.pulse.sequencer import pulse_sequence
from qxor_nmr.spectra import FreeInductionDecay
from qxor_nmr.spinq.contact import Contact, Convention, Measure, contact_by_matrices
from qxor_nmr.spinq.driver import Driver
from qxor_nmr.spinq.gates import to_gates
from qxor_nmr.spinq.login import LOGIN_S, WRONG_MODEL, Endpoint, login_refused
from qxor_nmr.spinq.tasks import (
    Channels,
    Task,
    TaskReport,
    decay_task,
    gate_task,
    pulse_task,
    to_channels,
)
from qxor_nmr.spinq.wire import Link, Message, MessageKind, now_ms

DEVICE_ID = "qxor"
ALREADY_LOGGED_IN = 998

_HEARTBEAT_S = 10.0
_GOODBYE_S = 1.0
_PROGRESS = (MessageKind.STARTED, MessageKind.CHART, MessageKind.DATA)
_TASK_EVENTS = (*_PROGRESS, MessageKind.REMOVED, MessageKind.CANCEL_REPLY, MessageKind.FINISHED)


@contextmanager
def connect(endpoint: Endpoint, account: str, password: SecretStr) -> Iterator["Client"]:
    """Log in, and log out on leaving."""
    patience = min(endpoint.timeout, LOGIN_S)
    try:
        connection = socket.create_connection((endpoint.host, endpoint.port), patience)
    except OSError as error:
        raise InstrumentError(f"cannot reach the instrument at {endpoint}: {error}") from error
    with connection:
        client = Client(Link(connection), endpoint, account)
        client.log_in(password, patience)
        try:
            yield client
        finally:
            client.log_out()


class Client:
    """Runs one task at a time, so that other users of the instrument get their turns.

    It has no thread: heartbeats go out while it waits, and Ctrl-C interrupts the wait.
    """

    def __init__(self, link: Link, endpoint: Endpoint, account: str) -> None:
        self._link = link
        self._endpoint = endpoint
        self._account = account
        self._session_id = ""
        self._sequence_ids = itertools.count(now_ms())
        self._heartbeat_s = min(_HEARTBEAT_S, endpoint.timeout / 3)
        self._next_heartbeat = time.monotonic() + self._heartbeat_s
        self._task_id = ""
        self._is_queued = False

    def log_in(self, password: SecretStr, patience: float) -> None:
        try:
            self._send(
                MessageKind.LOGIN,
                {"account": self._account, "password": password.get_secret_value()},
            )
            replies = self._messages(patience, f"no answer came within {patience:g} s")
            reply = next(m.body for m in replies if m.kind == MessageKind.LOGIN_REPLY)
        except (OSError, ProtocolError) as error:
            hint = WRONG_MODEL.format("Gemini Lab")
            raise InstrumentError(f"cannot log in at {self._endpoint}: {error}. {hint}") from error
        code = reply.get("code")
        if code == ALREADY_LOGGED_IN:
            raise InstrumentError(
                f"{self._endpoint} refused the login: the account is already logged in elsewhere"
            )
        if code != 0 or not reply.get("sessionId"):
            raise login_refused(self._endpoint)
        self._session_id = str(reply["sessionId"])

    def log_out(self) -> None:
        """Wait briefly for the server to let go, or it may take the next login for a repeat."""
        with suppress(OSError, ProtocolError):
            self._send(MessageKind.LOGOUT, {})
            self._link.socket.shutdown(socket.SHUT_WR)
            next(m for m in self._messages(_GOODBYE_S, "") if m.kind == MessageKind.LOGOUT_REPLY)

    def run(self, task: Task) -> TaskReport:
        """Send `task` once and wait for it. If the wait ends early, ask for it to be cancelled."""
        self._task_id = str(uuid.uuid4())
        try:
            return self._await_outcome(self._submit(task))
        except KeyboardInterrupt:
            self._cancel()
            raise
        except (OSError, ProtocolError) as error:
            self._cancel()
            raise TaskLost.of(self._task_id, str(self._endpoint), error) from error
        finally:
            self._is_queued = False

    def _submit(self, task: Task) -> list[Message]:
        """Queue `task`, and return the task events that overtook the server's answer."""
        request = task.request(self._task_id) | {"deviceId": DEVICE_ID, "account": self._account}
        sequence_id = self._send(MessageKind.ADD_TASK, request)
        timeout = self._endpoint.timeout
        early = []
        for message in self._messages(timeout, f"it was not acknowledged within {timeout:g} s"):
            ours = message.sequence_id == sequence_id or message.account in ("", self._account)
            if message.kind == MessageKind.ADD_TASK_REPLY and ours:
                break
            if message.kind in _TASK_EVENTS:
                early.append(message)
        reply = message.body
        if reply.get("code") != 0:
            raise InstrumentError(
                f"{self._endpoint} refused the task "
                f"(code {reply.get('code')!r:.20}): {reply.get('message')!r:.300}"
            )
        self._task_id = str(reply.get("taskId") or self._task_id)
        return early

    def _await_outcome(self, early: list[Message]) -> TaskReport:
        limit = self._endpoint.task_timeout
        later = self._messages(limit, f"it did not finish within `task_timeout`, {limit:g} s")
        events = (
            message
            for message in itertools.chain(early, later)
            if message.kind in _TASK_EVENTS and message.body.get("taskId") == self._task_id
        )
        update, charts, self._is_queued = None, {}, True
        while (event := next(events)).kind in _PROGRESS:
            self._is_queued = False
            if event.kind == MessageKind.DATA:
                update = event.body.get("data")
            elif event.kind == MessageKind.CHART:
                charts[event.body.get("chart_name")] = event.body.get("points")
        report = event.body.get("data")
        terminated = isinstance(report, dict) and report.get("isTerminated")
        if terminated or event.kind != MessageKind.FINISHED:
            raise InstrumentError(
                f"task {self._task_id} was stopped on {self._endpoint} before it finished"
            )
        return TaskReport(self._task_id, report, update, charts)

    def _cancel(self) -> None:
        with suppress(OSError):
            self._send(MessageKind.CANCEL, {"taskId": self._task_id})

    def _send(self, kind: MessageKind, body: dict[str, object]) -> int:
        sequence_id = next(self._sequence_ids)
        self._link.socket.settimeout(self._endpoint.timeout)
        self._link.send(Message(kind, body, sequence_id, self._account, self._session_id))
        return sequence_id

    def _messages(self, limit: float, complaint: str) -> Iterator[Message]:
        """Yield what arrives, until `limit` seconds or the server's silence end it in an error."""
        heard = time.monotonic()
        deadline = heard + limit
        while (now := time.monotonic()) < deadline:
            # The vendor's client also lets the instrument be silent while a task waits its turn.
            is_patient = self._is_queued and not self._link.is_in_mid_frame
            timeout = limit if is_patient else self._endpoint.timeout
            if now >= heard + timeout:
                raise TimeoutError(f"the instrument has been silent for {timeout:g} s")
            if now >= self._next_heartbeat:
                self._next_heartbeat = now + self._heartbeat_s
                if self._session_id:
                    self._send(MessageKind.HEARTBEAT, {})
            message = self._link.receive(min(deadline, heard + timeout, self._next_heartbeat) - now)
            if message is None:
                continue
            heard = time.monotonic()
            if message.kind == MessageKind.DEVICE_INFO and message.body.get("lockState") is False:
                warnings.warn(
                    f"the field of {self._endpoint} is not locked, so results may be far off",
                    stacklevel=1,
                )
            yield message
        raise TimeoutError(complaint)


class GeminiLab(Driver[Client]):
    """Sends gates or pulses, and reads density matrices or free induction decays."""

    returns_density_matrix = True

    def session(self) -> AbstractContextManager[Client]:
        return self.login.session(self.endpoint, connect)

    def probe(self, measure: Measure) -> Contact:
        return contact_by_matrices(measure, self.device, pulses=self.pulses)

    def prepare(
        self, circuit: QuantumCircuit, convention: Convention
    ) -> Callable[[Client], np.ndarray]:
        if self.pulses:
            sequence = pulse_sequence(circuit, self.device)
            task, frames = pulse_task(self._channels(sequence, convention)), sequence.frames_rad
        else:
            task, frames = gate_task(to_gates(circuit)), (0.0, 0.0)
        # The state is turned by the z rotations that only shifted the phases of pulses.
        hydrogen, phosphorus = (np.exp([0, 1j * angle]) for angle in frames)
        phases = np.kron(phosphorus, hydrogen)
        turn = np.outer(phases, phases.conj())
        return lambda client: turn * convention.reorder(client.run(task).matrix())

    def listen(
        self, sequence: PulseSequence, spin: int, points: int, bandwidth_hz: int, thermal: bool
    ) -> FreeInductionDecay:
        """One acquisition. Only a pulse with an offset needs first contact before it."""
        channels, needs_contact = self._channels(sequence, Convention()), _has_offsets(sequence)
        if needs_contact and not self.pulses:
            raise ValueError('a pulse with `offset_hz` needs a backend with send="pulses"')
        with self.session() as client:
            if needs_contact:
                convention = (self.contact or self.make_contact(client)).convention
                channels = self._channels(sequence, convention)
            signal = client.run(decay_task(channels, spin, points, bandwidth_hz, thermal)).decay()
        times = self.device.dead_time_s + np.arange(len(signal)) / bandwidth_hz
        signal = signal * np.exp(1j * sequence.frames_rad[spin])
        return FreeInductionDecay(times, signal, self.device.spins[spin].nucleus)

    def _channels(self, sequence: PulseSequence, convention: Convention) -> Channels:
        if not convention.offset_sign and _has_offsets(sequence):
            raise InstrumentError(
                f"off-resonance pulses on {self.endpoint} did not follow the model in the "
                "first-contact check, so this circuit is not sent"
            )
        return to_channels(sequence, self.device, convention.offset_sign, convention.phase_origin)


def _has_offsets(sequence: PulseSequence) -> bool:
    return any(pulse.offset_hz for channel in sequence.channels for pulse in channel)
