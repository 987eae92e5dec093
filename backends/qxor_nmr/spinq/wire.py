"""Frames of the Gemini Lab protocol: 0xCAFEBABE, a big-endian length, a protobuf message."""

import json
import socket
import struct
import time
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from google.protobuf.message import Message as ProtobufMessage

from qxor_nmr.instrument import ProtocolError

MAGIC = 0xCAFEBABE
HEADER = struct.Struct(">II")
# The largest real frame, a spectrum of 16,384 points, is about 200 kB.
MAX_FRAME_BYTES = 8 * 2**20
_CHART_TEXTS = ("taskId", "group", "chart_name", "path")


class MessageKind(StrEnum):
    """The messages that the client or the emulator acts on."""

    LOGIN = "c_user_login_req"
    LOGIN_REPLY = "s_user_login_res"
    LOGOUT = "c_user_logout_req"
    LOGOUT_REPLY = "s_user_logout_res"
    HEARTBEAT = "heartbeat_req"
    HEARTBEAT_REPLY = "heartbeat_res"
    ADD_TASK = "c_add_exp_task_req"
    ADD_TASK_REPLY = "s_add_exp_task_res"
    CANCEL = "c_terminate_exp_task_req"
    CANCEL_REPLY = "s_terminate_exp_task_res"
    DEVICE_INFO = "s_post_device_info"
    LOCK_DATA = "s_post_lock_data"
    QUEUE = "s_post_exp_queue_update"
    STARTED = "s_post_exp_started"
    DATA = "s_post_exp_data_updated"
    CHARTS_STARTED = "s_post_exp_chart_updated_started"
    CHART = "s_post_exp_chart_updated"
    CHARTS_FINISHED = "s_post_exp_chart_updated_finished"
    REMOVED = "s_post_exp_removed"
    FINISHED = "s_post_exp_finished"


@dataclass(frozen=True)
class Message:
    """One message. A chart's body has "taskId", "group", "chart_name", "path" and "points"."""

    kind: str
    body: dict[str, object] = field(default_factory=dict, repr=False)  # a login holds the password
    sequence_id: int = 0
    account: str = field(default="", repr=False)
    session_id: str = field(default="", repr=False)


def _envelope_class() -> type[ProtobufMessage]:
    """The protobuf class, described in code so that it suits every protobuf release."""
    types = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="lablink.proto", syntax="proto3")
    metadata = file.message_type.add(name="Metadata").field
    metadata.add(name="sequence_id", number=1, type=types.TYPE_INT64)
    metadata.add(name="timestamp", number=2, type=types.TYPE_INT64)
    metadata.add(name="account", number=4, type=types.TYPE_STRING)
    metadata.add(name="session_id", number=5, type=types.TYPE_STRING)
    point = file.message_type.add(name="Point").field
    point.add(name="x", number=1, type=types.TYPE_FLOAT)
    point.add(name="y", number=2, type=types.TYPE_FLOAT)
    chart = file.message_type.add(name="Chart").field
    for number, name in enumerate(_CHART_TEXTS, 1):
        chart.add(name=name, number=number, type=types.TYPE_STRING)
    repeated = {"type": types.TYPE_MESSAGE, "label": types.LABEL_REPEATED}
    chart.add(name="points", number=7, type_name=".Point", **repeated)
    envelope = file.message_type.add(name="Envelope").field
    envelope.add(name="metadata", number=1, type=types.TYPE_MESSAGE, type_name=".Metadata")
    envelope.add(name="msg_id", number=2, type=types.TYPE_STRING)
    envelope.add(name="chart", number=33, type=types.TYPE_MESSAGE, type_name=".Chart")
    envelope.add(name="json_data", number=44, type=types.TYPE_STRING)
    # A pool of our own, since the vendor's client puts the same names in the default one.
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Envelope"))


_Envelope = _envelope_class()


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def encode(message: Message) -> bytes:
    """The frame that carries `message`."""
    content: dict[str, object] = {}
    if message.kind == MessageKind.CHART:
        points = [{"x": x, "y": y} for x, y in np.asarray(message.body["points"]).tolist()]
        content["chart"] = message.body | {"points": points}
    else:
        content["json_data"] = json.dumps(message.body)
    payload = _Envelope(
        metadata={
            "sequence_id": message.sequence_id,
            "timestamp": now_ms(),
            "account": message.account,
            "session_id": message.session_id,
        },
        msg_id=str(message.kind),
        **content,
    ).SerializeToString()
    return HEADER.pack(MAGIC, len(payload)) + payload


def _decode(payload: bytes) -> Message:
    try:
        envelope = _Envelope.FromString(payload)
        body = json.loads(envelope.json_data or "{}")
    except (DecodeError, ValueError, RecursionError):
        raise ProtocolError("a frame is malformed: it is not protobuf holding JSON") from None
    if not envelope.msg_id or not isinstance(body, dict):
        raise ProtocolError("a frame is malformed: it lacks a message name or a JSON object")
    if envelope.HasField("chart"):
        body = {name: getattr(envelope.chart, name) for name in _CHART_TEXTS}
        body["points"] = [(point.x, point.y) for point in envelope.chart.points]
    metadata = envelope.metadata
    return Message(
        envelope.msg_id, body, metadata.sequence_id, metadata.account, metadata.session_id
    )


class Link:
    """Messages over a socket, however the network splits or merges their frames."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self._buffer = bytearray()

    @property
    def is_in_mid_frame(self) -> bool:
        return bool(self._buffer)

    def send(self, message: Message) -> None:
        self.socket.sendall(encode(message))

    def receive(self, timeout: float) -> Message | None:
        """The next message, or None if `timeout` seconds pass before it is whole."""
        deadline = time.monotonic() + timeout
        while (message := self._take_frame()) is None:
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                return None
            self.socket.settimeout(remaining)
            try:
                data = self.socket.recv(2**16)
            except TimeoutError:
                return None
            if not data:
                raise ConnectionError("the connection was closed")
            self._buffer += data
        return message

    def _take_frame(self) -> Message | None:
        if len(self._buffer) < HEADER.size:
            return None
        magic, length = HEADER.unpack_from(self._buffer)
        if magic != MAGIC:
            raise ProtocolError(
                f"a frame starts with {magic:#010x}, not {MAGIC:#x}: "
                "this is not the Gemini Lab protocol"
            )
        if length > MAX_FRAME_BYTES:
            raise ProtocolError(
                f"a frame is oversized: {length:,} bytes, where the limit is {MAX_FRAME_BYTES:,}"
            )
        end = HEADER.size + length
        if len(self._buffer) < end:
            return None
        payload = bytes(self._buffer[HEADER.size : end])
        del self._buffer[:end]
        return _decode(payload)
