"""The Gemini Lab's tasks, pulses and results, in its own fields and units."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import accumulate, repeat
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from qxor_common.checks import check_finite, invalid
from qxor_nmr._util import Record
from qxor_nmr.device import NMRDevice
from qxor_nmr.instrument import InstrumentError
from qxor_nmr.pulse.sequence import Pulse, PulseSequence
from qxor_nmr.spinq.wire import now_ms

# In seconds, although the vendor's client calls the field microseconds and leaves it at 0.
RECOVERY_S = 15.0
ACQUISITIONS_PER_MATRIX = 6
BOTH_SPINS = -1
DECAY_ONLY, FULL_TOMOGRAPHY = 0, 2
MAX_POINTS = 16_000
BANDWIDTHS_HZ = range(10_000, 100_001, 10_000)
MAX_WIDTH_US = 20e6
MAX_OFFSET_HZ = 10e3
# From when a slice with a detuning counts its phase: the start of the whole sequence, or its own.
PhaseOrigin = Literal["sequence", "pulse"]
NUCLEI = ("1H", "31P")
_DECIMALS = 9  # drops the rounding noise of the change of units


class TaskType(StrEnum):
    GATES = "EXP_LAYER_CIRCUIT_CIRCUIT"
    CIRCUIT_PULSES = "EXP_LAYER_CIRCUIT_PULSE"
    PULSES = "EXP_LAYER_PHYSICAL"
    DECAY = "EXP_PULSE"
    RABI = "EXP_RABI"
    T1 = "EXP_T1"
    T2 = "EXP_T2"


# Where a task of one acquisition reports its number.
SIGNAL_FIELDS = {
    TaskType.RABI: ("exp_rabi", "amplitude"),
    TaskType.T1: ("exp_t1", "real"),
    TaskType.T2: ("exp_t2", "mod"),
}


class Slice(Record):
    """A stretch of one channel: microseconds, percent (0 is a delay), degrees and hertz."""

    width: Annotated[float, Field(ge=0, le=MAX_WIDTH_US)]
    amplitude: Annotated[float, Field(ge=0, le=100)]
    phase: float = 0.0
    detuning: Annotated[float, Field(ge=-MAX_OFFSET_HZ, le=MAX_OFFSET_HZ)] = 0.0


# A task spells the fields of a slice differently from a pulse file.
SLICE_FIELDS = {"width": "width", "amplitude": "am", "phase": "phase", "detuning": "freshift"}
Channels = tuple[Sequence[Slice], Sequence[Slice]]


class BuiltInGate(BaseModel):
    """One of the instrument's built-in gates; the angle is in degrees."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    type: Literal[
        "H", "I", "X", "Y", "Z", "X90", "Y90", "Z90", "Rx", "Ry", "Rz",
        "T", "Td", "S", "Sd", "CNOT", "CZ", "YCON", "ZCON", "CCX",
    ]  # fmt: skip
    qubitIndex: Annotated[int, Field(ge=0, le=2)]
    controlQubit: Annotated[int, Field(ge=-1, le=2)] = -1
    controlQubit2: Annotated[int, Field(ge=-1, le=2)] = -1
    angle: float = 0.0
    delay: float = 0.0
    timeslot: int = 0


class Task(NamedTuple):
    type: TaskType
    params: dict[str, object]

    def request(self, task_id: str) -> dict[str, object]:
        """The body of the message that queues this task."""
        body = {
            "id": task_id,
            "name": f"{self.type}-{task_id[:8]}",
            "createTime": now_ms(),
            "startTime": 0,
            "endTime": 0,
            "state": "PENDING",
            "type": self.type,
            "params": json.dumps(self.params),
        }
        if self.type != TaskType.PULSES:
            body["extra"] = "{}" if self.type == TaskType.GATES else ""
        return body


_READ_MATRIX = {
    "relaxation_time": RECOVERY_S,
    "samplePath": BOTH_SPINS,
    "sampleFre": 10_000,
    "sampleCount": MAX_POINTS,
    "sampleDelay": 0,
    "h_freShift": 0,
    "p_freShift": 0,
    "h_freDemo": 0,
    "p_freDemo": 0,
    "gradient": [],
}


def _pulse_field(channels: Channels) -> dict[str, object]:
    hydrogen, phosphorus = (
        [{SLICE_FIELDS[key]: value for key, value in piece} for piece in channel]
        for channel in channels
    )
    return {"hPulse": hydrogen, "pPulse": phosphorus}


def gate_task(gates: Sequence[BuiltInGate]) -> Task:
    """Prepare 00, run `gates`, and measure the density matrix."""
    return Task(TaskType.GATES, _READ_MATRIX | {"circuit": [gate.model_dump() for gate in gates]})


def pulse_task(channels: Channels) -> Task:
    """Prepare 00, play `channels`, and measure the density matrix."""
    tomography = {"compute_type": FULL_TOMOGRAPHY, "makePps": True, "stepList": []}
    return Task(TaskType.PULSES, _READ_MATRIX | tomography | {"pulse": _pulse_field(channels)})


def decay_task(
    channels: Channels, spin: int, points: int, bandwidth_hz: int, thermal: bool
) -> Task:
    """Play `channels` on the thermal sample or on 00, and record the decay of one spin."""
    sampling = {"samplePath": spin, "sampleCount": points, "sampleFre": bandwidth_hz}
    decay = {"compute_type": DECAY_ONLY, "makePps": not thermal}
    return Task(TaskType.PULSES, pulse_task(channels).params | sampling | decay)


def signal_task(
    task_type: TaskType, spin: int, slices: Sequence[Slice], larmor_hz: Sequence[float]
) -> Task:
    """Play `slices` on one spin at thermal equilibrium, and measure its signal."""
    return Task(
        task_type,
        {
            # The instrument follows its own lock, and the frequencies only fill their fields.
            "custom_freq": False,
            "freq_h": larmor_hz[0],
            "freq_p": larmor_hz[1],
            "makePps": False,
            "pulse": _pulse_field((slices, []) if spin == 0 else ([], slices)),
            "samplePath": spin,
            "sampleQubit": 0,
            "repeat": 0,
            "usingAwgFile": False,
        },
    )


@dataclass(frozen=True)
class TaskReport:
    """What came back for a task: the report of its end, its last data update, and its charts."""

    task_id: str
    report: Any
    update: Any
    charts: Mapping[object, Any]

    def matrix(self) -> NDArray[np.complex128]:
        """The 4 x 4 matrix, its numbers in the order received, made Hermitian with trace 1."""
        try:
            result = json.loads(self.report["parameters"]["result"])
            state = result.get("exeResult", result)
            real, imag = (np.array(state[part], float).reshape(4, 4) for part in ("real", "imag"))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise self._unusable("it holds no 4 x 4 matrix") from error
        matrix = real + 1j * imag
        # Wide enough for noise and rounding, so only numbers that mean something else fail.
        plausible = (
            np.abs(matrix).max() < 2
            and abs(matrix.trace() - 1) < 0.2
            and np.abs(matrix - matrix.conj().T).max() < 0.2
        )
        if not plausible:
            raise self._unusable("its matrix is not a density matrix")
        return (matrix + matrix.conj().T) / (2 * real.trace())

    def decay(self) -> NDArray[np.complex128]:
        """The free induction decay, in the receiver's own units."""
        try:
            real, imag = np.array([self.charts["fidRe"], self.charts["fidIm"]], float)[:, :, 1]
        except (IndexError, KeyError, ValueError) as error:
            raise self._unusable("it holds no charts fidRe and fidIm of one length") from error
        if len(real) < 2 or not np.isfinite([real, imag]).all():
            raise self._unusable("its decay is not two or more finite numbers")
        return real + 1j * imag

    def signal(self, task_type: TaskType) -> float:
        """The number that a Rabi, T1 or T2 task measured, in the receiver's own units."""
        group, name = SIGNAL_FIELDS[task_type]
        try:
            return check_finite(name, self.update[group][name])
        except (KeyError, TypeError, ValueError) as error:
            raise self._unusable(f"it holds no number at {group}.{name}") from error

    def _unusable(self, reason: str) -> InstrumentError:
        return InstrumentError(f"the result of task {self.task_id} is unusable: {reason}")


def check_two_spins(device: NMRDevice) -> NMRDevice:
    if device.n_spins != len(NUCLEI):
        raise invalid("device", "a two-spin device, as the Gemini Lab is", device.name)
    return device


def to_channels(
    sequence: PulseSequence,
    device: NMRDevice,
    offset_sign: int = 1,
    origin: PhaseOrigin = "sequence",
) -> Channels:
    """The slices that play `sequence`, with the device's phase corrections, less its frames.

    Raises ValueError for a pulse beyond the instrument's limits.
    """
    if len(sequence.channels) != len(NUCLEI):
        raise invalid("sequence", "a sequence of 2 channels", len(sequence.channels))
    channels: tuple[list[Slice], list[Slice]] = ([], [])
    for spin, pulses in enumerate(sequence.channels):
        correction = device.spins[spin].phase_correction_rad
        starts = _starts([pulse.width_s for pulse in pulses], origin)
        for number, (pulse, start) in enumerate(zip(pulses, starts, strict=False), 1):
            phase = math.degrees(pulse.phase_rad + correction) - 360 * pulse.offset_hz * start
            phase *= bool(pulse.amplitude)
            try:
                piece = Slice(
                    width=round(pulse.width_s * 1e6, _DECIMALS),
                    amplitude=round(pulse.amplitude * 100, _DECIMALS),
                    phase=round(phase, _DECIMALS) % 360,
                    detuning=round(offset_sign * pulse.offset_hz, _DECIMALS) + 0.0,
                )
            except ValueError as error:
                raise ValueError(
                    f"pulse {number} on {NUCLEI[spin]} is beyond the instrument's limits "
                    f"(widths in microseconds, detunings in hertz): {error}"
                ) from None
            channels[spin].append(piece)
    return channels


def from_channels(
    channels: Channels, device: NMRDevice, offset_sign: int = 1, origin: PhaseOrigin = "sequence"
) -> PulseSequence:
    """The inverse of `to_channels`."""
    lists: list[list[Pulse]] = []
    for channel, spin in zip(channels, device.spins, strict=True):
        lists.append([])
        starts = _starts([piece.width * 1e-6 for piece in channel], origin)
        for piece, start in zip(channel, starts, strict=False):
            offset = offset_sign * piece.detuning
            phase = math.radians(piece.phase + 360 * offset * start) - spin.phase_correction_rad
            lists[-1].append(Pulse(piece.width * 1e-6, piece.amplitude / 100, phase, offset))
    return PulseSequence(lists)


def _starts(widths_s: list[float], origin: PhaseOrigin) -> Iterator[float]:
    """How long each slice's phase has been running when it begins."""
    return accumulate(widths_s, initial=0.0) if origin == "sequence" else repeat(0.0)
