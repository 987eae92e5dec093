"""What the emulator answers to a task, from the physics of `NMRBackend`."""

import json
from typing import Annotated, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, ValidationError
from qiskit import QuantumCircuit
from qiskit.quantum_info import DensityMatrix, Pauli, Statevector, partial_trace, pauli_basis

from qxor_common.checks import check_choice
from qxor_nmr.backend import NMRBackend
from qxor_nmr.device import NMRDevice
from qxor_nmr.dynamics import propagate
from qxor_nmr.pulse.sequence import Pulse, PulseSequence
from qxor_nmr.spinq.contact import Convention
from qxor_nmr.spinq.gates import from_gates
from qxor_nmr.spinq.tasks import (
    ACQUISITIONS_PER_MATRIX,
    BANDWIDTHS_HZ,
    BOTH_SPINS,
    DECAY_ONLY,
    FULL_TOMOGRAPHY,
    MAX_POINTS,
    SIGNAL_FIELDS,
    SLICE_FIELDS,
    BuiltInGate,
    Slice,
    TaskType,
    from_channels,
)
from qxor_nmr.spinq.wire import MessageKind

Events = list[tuple[MessageKind, dict[str, object]]]
_Model = TypeVar("_Model", bound=BaseModel)

_MAX_STEPS = 10_000
_RECEIVER_GAIN = 100.0
_FILE_FIELDS = {sent: name for name, sent in SLICE_FIELDS.items()}
_NOT_MODELLED = (
    "gradient",
    "h_freShift",
    "p_freShift",
    "h_freDemo",
    "p_freDemo",
    "ppsFile",
    "sampleDelay",
)
# The vendor's client fails on a circuit-layer result that lacks any of these.
_UNMEASURED = ("hFre_offset", "pFre_offset", "pureTime", "relaxtion", "sampleTime", "smt")


def _renamed(sent: object) -> object:
    return {_FILE_FIELDS.get(k, k): v for k, v in sent.items()} if isinstance(sent, dict) else sent


class _PlainGate(BuiltInGate):
    delay: Annotated[float, Field(ge=0, le=0)] = 0.0
    customType: Literal[""] = ""


_Channel = Annotated[
    list[Annotated[Slice, BeforeValidator(_renamed)]], Field(max_length=_MAX_STEPS)
]


PlainGates = Annotated[list[_PlainGate], Field(max_length=_MAX_STEPS)]


class _Pulses(BaseModel):
    hPulse: _Channel = []
    pPulse: _Channel = []


class _Params(BaseModel, extra="allow", allow_inf_nan=False):
    circuit: PlainGates = []
    pulse: _Pulses = _Pulses()
    samplePath: Literal[-1, 0, 1]
    compute_type: int = FULL_TOMOGRAPHY
    makePps: bool = True
    sampleFre: Annotated[int, Field(ge=BANDWIDTHS_HZ[0], le=BANDWIDTHS_HZ[-1])] = BANDWIDTHS_HZ[0]
    sampleCount: Annotated[int, Field(ge=2, le=MAX_POINTS)] = MAX_POINTS
    custom_freq: bool = False
    freq_h: float = 0.0
    freq_p: float = 0.0


class Spectrometer:
    def __init__(self, device: NMRDevice, convention: Convention, seed: int | None) -> None:
        self._device = device
        self._convention = convention
        self._backend = NMRBackend(device, seed=seed)
        self._random = np.random.default_rng(seed)
        # Compiling the kernels now keeps the first client from waiting for that.
        propagate(PulseSequence([[Pulse(1e-6)], []]), device)

    def perform(self, kind: object, text: object) -> tuple[int, Events]:
        """The acquisitions that a task takes, and its events. Raises ValueError to refuse it."""
        check_choice("type", kind, [str(known) for known in TaskType])
        task_type, params = TaskType(str(kind)), _read(str(text))
        if task_type == TaskType.GATES:
            played = from_gates(params.circuit)
            state = self._state(played, params)
            sequence = self._backend.pulse_sequence(played)
        else:
            channels = (params.pulse.hPulse, params.pulse.pPulse)
            meaning = self._convention.offset_sign, self._convention.phase_origin
            sequence = from_channels(channels, self._device, *meaning)
            if task_type == TaskType.DECAY:
                return 1, self._decay(sequence, params, "exp_pulse")
            if task_type == TaskType.PULSES and params.compute_type == DECAY_ONLY:
                return 1, self._decay(sequence, params, "exp_layer_physical")
            state = self._state(sequence, params)
        noise = pauli_noise(self._device, 2, self._random)
        result = self._describe(DensityMatrix(state.data + noise), params.samplePath)

        if task_type in SIGNAL_FIELDS:
            check_choice("samplePath", params.samplePath, (0, 1))
            group, name = SIGNAL_FIELDS[task_type]
            signal = self._signal(state, params.samplePath)
            reading = {name: abs(signal) if task_type == TaskType.T2 else signal.real}
            reading |= {"path": params.samplePath, "width": sequence.duration_s * 1e6}
            return 1, [
                (MessageKind.DATA, {"data": {group: reading}}),
                _finished(result | {"coordinate": {}}),
            ]
        if task_type != TaskType.PULSES:
            ideal = Statevector(from_gates(params.circuit))
            scores = {
                "fidelity": state.expectation_value(ideal.to_operator()).real
                if task_type == TaskType.GATES
                else None,
                "purity": state.purity().real,
                "gateNums": len(params.circuit),
                "pulseControlTime": sequence.duration_s * 1e6,
            }
            result = {"exeResult": result, "evapara": dict.fromkeys(_UNMEASURED) | scores}
        return ACQUISITIONS_PER_MATRIX, [_finished(result)]

    def _tuned(self, params: _Params) -> NMRBackend:
        if not params.custom_freq:
            return self._backend
        carriers = zip(self._device.spins, (params.freq_h, params.freq_p), strict=True)
        detuning = [spin.larmor_hz + spin.detuning_hz - hz for spin, hz in carriers]
        return NMRBackend(self._device.replace_spins(detuning_hz=detuning))

    def _decay(self, sequence: PulseSequence, params: _Params, group: str) -> Events:
        """Charts of the decay against milliseconds, and of its spectrum against hertz."""
        check_choice("samplePath", params.samplePath, (0, 1))
        fid = self._tuned(params).free_induction_decay(
            sequence,
            params.samplePath,
            duration_s=(params.sampleCount + 0.5) / params.sampleFre,
            bandwidth_hz=params.sampleFre,
            initial=None if params.makePps else "thermal",
        )
        spectrum, about = fid.spectrum(), {"group": group, "path": str(params.samplePath)}
        every = len(spectrum.signal) // len(fid.signal)
        events: Events = [(MessageKind.CHARTS_STARTED, {**about})]
        for name, x, y in (
            ("fid", 1e3 * fid.times_s, fid.signal),
            ("fft", spectrum.frequencies_hz[::every], spectrum.signal[::every]),
        ):
            for part, values in (("Re", y.real), ("Im", y.imag), ("Mod", np.abs(y))):
                points = np.column_stack([x, _RECEIVER_GAIN * values])
                events.append(
                    (MessageKind.CHART, {**about, "chart_name": name + part, "points": points})
                )
        return [*events, (MessageKind.CHARTS_FINISHED, {**about}), _finished({})]

    def _state(self, played: QuantumCircuit | PulseSequence, params: _Params) -> DensityMatrix:
        """The state as the receiver reports it: a readout error shrinks its spin's Paulis."""
        state = DensityMatrix(self._tuned(params).density_matrix(played))
        for index, spin in enumerate(self._device.spins):
            if spin.readout_error:
                x, y, z = (state.evolve(Pauli(axis), [index]).data for axis in "XYZ")
                mixed = (state.data + x + y + z) / 4
                state = DensityMatrix(state.data + 2 * spin.readout_error * (mixed - state.data))
        return state

    def _describe(self, state: DensityMatrix, path: int) -> dict[str, object]:
        if path == BOTH_SPINS:
            matrix = self._convention.reorder(state.data)
        else:
            matrix = partial_trace(state, [1 - path]).data
            matrix = matrix.T if self._convention.transposed else matrix
        return {
            "real": matrix.real.ravel().tolist(),
            "imag": matrix.imag.ravel().tolist(),
            "module": matrix.diagonal().real.tolist(),
        }

    def _signal(self, state: DensityMatrix, spin: int) -> complex:
        transverse = [state.expectation_value(Pauli(axis), [spin]).real for axis in "XY"]
        return _RECEIVER_GAIN * complex(
            *self._random.normal(transverse, self._device.receiver_noise)
        )


def pauli_noise(device: NMRDevice, n_spins: int, random: np.random.Generator) -> np.ndarray:
    """What the receiver's noise adds to a measured matrix.

    Each Pauli comes from the lines of one spin, whose fit averages the points of its decay.
    """
    lasting = np.array([spin.t2_star_s or spin.coherence_time_s for spin in device.spins])
    points = np.clip(lasting * BANDWIDTHS_HZ[0] / 2, 1, MAX_POINTS)
    paulis = pauli_basis(n_spins)[1:]
    sizes = device.receiver_noise / np.sqrt(points[np.argmax(paulis.x | paulis.z, axis=1)])
    return np.tensordot(random.normal(0, sizes), paulis.to_matrix(array=True), 1) / 2**n_spins


def validated(kind: type[_Model], content: object, name: str) -> _Model:
    """JSON text or its value as a `kind`, or a ValueError that names the first bad field."""
    try:
        return kind.model_validate_json(
            content if isinstance(content, str) else json.dumps(content)
        )
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, (name, *first['loc'])))}: {first['msg']}") from None


def _read(text: str) -> _Params:
    params = validated(_Params, text, "params")
    for name in _NOT_MODELLED:
        if getattr(params, name, None):
            raise ValueError(f"the emulator does not model `{name}`")
    check_choice("compute_type", params.compute_type, [DECAY_ONLY, FULL_TOMOGRAPHY])
    return params


def _finished(result: dict[str, object]) -> tuple[MessageKind, dict[str, object]]:
    data = {"isTerminated": False, "parameters": {"result": json.dumps(result)}}
    return MessageKind.FINISHED, {"data": data}
