"""A Gemini Lab's side of the protocol: logins, one queue of tasks, and their events."""

import hmac
import queue
import socket
import socketserver
import threading
import uuid
from contextlib import suppress
from dataclasses import dataclass, field

from qxor_nmr.device import NMRDevice
from qxor_nmr.instrument import ProtocolError
from qxor_nmr.spinq.contact import Convention
from qxor_nmr.spinq.emulator.spectrometer import Events, Spectrometer
from qxor_nmr.spinq.gemini_lab import ALREADY_LOGGED_IN, DEVICE_ID
from qxor_nmr.spinq.wire import Link, Message, MessageKind, now_ms

_REFUSED = 999
_MAX_QUEUED = 1000
# Twelve missed heartbeats, after which a client's account is free again.
_IDLE_S = 120.0
# The vendor's client reads one frame at a time, and falls behind if two arrive together.
_FRAME_GAP_S = 0.05


@dataclass(eq=False)
class _QueuedTask:
    owner: "_Session"
    summary: dict[str, str | int]
    seconds: float
    events: Events  # what to send when it ends
    cancelled: threading.Event = field(default_factory=threading.Event)


class TaskServer(socketserver.ThreadingTCPServer):
    """Serves any number of clients, whose tasks wait in one queue."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self,
        address: tuple[str, int],
        device: NMRDevice,
        convention: Convention,
        password: str | None,
        acquisition_s: float,
        seed: int | None,
    ) -> None:
        self.tasks: list[dict[str, object]] = []
        self.device, self.password = device, password
        self._spectrometer = Spectrometer(device, convention, seed)
        self._acquisition_s = acquisition_s
        self.sessions: set[_Session] = set()
        self.entries: list[_QueuedTask] = []
        self.changed = threading.Condition()
        self._open = True
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, _Session)
        threading.Thread(target=self._work_through_queue, daemon=True).start()

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def server_close(self) -> None:
        super().server_close()
        with self.changed:
            self._open = False
            for entry in self.entries:
                entry.cancelled.set()
            for session in self.sessions:
                session.hang_up()
            self.changed.notify_all()

    def accept(self, task: dict[str, object]) -> tuple[float, Events]:
        """The seconds that `task` takes, and its final events. Raises ValueError to refuse it."""
        acquisitions, events = self._spectrometer.perform(task.get("type"), task.get("params"))
        self.tasks.append(task)
        return acquisitions * self._acquisition_s, events

    def announce_queue(self) -> None:
        """Send the queue to its tasks' owners only: it makes an idle vendor client disconnect."""
        summaries = [dict(entry.summary) for entry in self.entries]
        for owner in {entry.owner for entry in self.entries}:
            owner.post(MessageKind.QUEUE, {"currentTaskId": summaries[0]["id"], "queue": summaries})
        self.changed.notify_all()

    def _work_through_queue(self) -> None:
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.entries or not self._open)
                if not self._open:
                    return
                entry = self.entries[0]
                entry.summary.update(state="RUNNING", startTime=now_ms())
            task_id = entry.summary["id"]
            entry.owner.post(MessageKind.STARTED, {"taskId": task_id, "queue": [entry.summary]})
            events = entry.events
            if entry.cancelled.wait(entry.seconds):
                stopped = {"isTerminated": True, "parameters": {"result": ""}}
                events = [(MessageKind.FINISHED, {"data": stopped})]
            with self.changed:
                self.entries.remove(entry)
                for kind, body in events:
                    entry.owner.post(kind, {"taskId": task_id, **body})
                self.announce_queue()


class _Session(socketserver.BaseRequestHandler):
    """One client's connection. Its tasks outlive it, as on the instrument."""

    server: TaskServer

    def setup(self) -> None:
        self.account: str | None = None
        self._link = Link(self.request)
        self._outbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._unpaced = threading.Event()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()
        with self.server.changed:
            self.server.sessions.add(self)

    def handle(self) -> None:
        with suppress(OSError, ProtocolError):
            while message := self._link.receive(_IDLE_S):
                with self.server.changed:
                    self._answer(message)

    def finish(self) -> None:
        with self.server.changed:
            self.server.sessions.discard(self)
        self._unpaced.set()
        self._outbox.put(None)
        self._writer.join()

    def hang_up(self) -> None:
        with suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)

    def post(self, kind: MessageKind, body: dict[str, object], sequence_id: int = 0) -> None:
        self._outbox.put(Message(kind, body, sequence_id))

    def _write(self) -> None:
        with suppress(OSError):
            while message := self._outbox.get():
                self._link.send(message)
                self._unpaced.wait(_FRAME_GAP_S)

    def _answer(self, message: Message) -> None:
        match message.kind:
            case MessageKind.HEARTBEAT:
                self.post(MessageKind.HEARTBEAT_REPLY, {}, message.sequence_id)
            case MessageKind.LOGIN:
                reply = self._log_in(message.body)
                self.post(MessageKind.LOGIN_REPLY, reply, message.sequence_id)
                if reply["code"] == 0:
                    self._greet()
            case MessageKind.LOGOUT:
                self.account = None
                self.post(MessageKind.LOGOUT_REPLY, {"code": 0}, message.sequence_id)
            case MessageKind.ADD_TASK:
                self.post(MessageKind.ADD_TASK_REPLY, self._add(message.body), message.sequence_id)
                self.server.announce_queue()
            case MessageKind.CANCEL:
                self._cancel(message.body.get("taskId"))

    def _log_in(self, body: dict[str, object]) -> dict[str, object]:
        account, expected = str(body.get("account")), self.server.password
        given = str(body.get("password")).encode(errors="replace")
        if expected is not None and not hmac.compare_digest(given, expected.encode()):
            return {"code": _REFUSED, "message": "Wrong password"}
        if any(session.account == account for session in self.server.sessions):
            return {"code": ALREADY_LOGGED_IN, "message": "Already logged in"}
        self.account = account
        return {"code": 0, "message": "Success", "sessionId": uuid.uuid4().hex}

    def _greet(self) -> None:
        hydrogen, phosphorus = (spin.larmor_hz for spin in self.server.device.spins)
        lock = {"frequency0": hydrogen, "frequency1": phosphorus, "hasPeak": True}
        self.post(MessageKind.DEVICE_INFO, {"connected": True, "lockState": True})
        self.post(MessageKind.LOCK_DATA, {"locking": lock})

    def _add(self, task: dict[str, object]) -> dict[str, object]:
        if task.get("deviceId") == DEVICE_ID:
            self._unpaced.set()
        try:
            if self.account is None:
                raise ValueError("log in first")
            if len(self.server.entries) >= _MAX_QUEUED:
                raise ValueError(f"the queue is full, with {_MAX_QUEUED} tasks")
            seconds, events = self.server.accept(task)
        except ValueError as error:
            return {"code": _REFUSED, "message": str(error), "taskId": ""}
        summary: dict[str, str | int] = {key: str(task.get(key))[:100] for key in ("name", "type")}
        summary |= {"id": str(uuid.uuid4()), "state": "PENDING"}
        self.server.entries.append(_QueuedTask(self, summary, seconds, events))
        return {"code": 0, "message": "", "taskId": summary["id"]}

    def _cancel(self, task_id: object) -> None:
        for entry in self.server.entries:
            if entry.summary["id"] == task_id and entry.owner is self:
                entry.cancelled.set()
                if entry.summary["state"] == "PENDING":
                    self.server.entries.remove(entry)
                    self.post(MessageKind.REMOVED, {"taskId": task_id})
                    self.server.announce_queue()
                return
