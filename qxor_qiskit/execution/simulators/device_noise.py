"""A device's noise in both forms: as channels for the noisy engine, and as a model for Aer."""

import copy
import hashlib
import math
from collections.abc import Iterator, Set
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from qiskit.circuit import CircuitInstruction, Gate, Instruction, Parameter, QuantumCircuit
from qiskit.providers import BackendV2, QubitProperties
from qiskit.quantum_info import PTM, Kraus
from qiskit.transpiler import InstructionProperties, Target

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.device import NO_SUPPRESSION, Suppression, properties_of
from qxor_qiskit.execution.noisy.channels import (
    IDEAL_READOUT,
    Numbered,
    Wait,
    general_channel,
    numbered,
    relaxation,
    reordered,
    stated_channel,
    twirled,
    z_turn,
)
from qxor_qiskit.execution.simulators import aer_private
from qxor_qiskit.execution.simulators.waiting import TWIRLED_GATES, Gap, with_gaps

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel, QuantumError
    from qiskit_ibm_runtime.models import BackendProperties


class StatedNoise:
    """What Aer makes of the errors, durations and lifetimes that a device states, and idle decay.

    It is worked out gate by gate as needed. Aer's model of a whole device takes seconds to build.

    Attributes:
        confusions: For each qubit, the chances of reading 0 and 1 (rows) in the states 0 and 1.
        scale: The factor on the target's gate errors and rates of decay.
        precession: For some qubits, the frequency in Hz at which they turn while they wait.
        by_service: What the provider does to each circuit, in the limit of many twirls.
    """

    noisy_gates: frozenset[str] = frozenset()

    def __init__(self, target: Target, backend: BackendV2 | None = None) -> None:
        self.target, self.scale, self.by_service = target, 1.0, NO_SUPPRESSION
        self.precession: dict[int, float | Parameter] = {}
        self._channels: dict[tuple[str, tuple[int, ...]], FloatArray | None] = {}
        self.confusions: dict[int, FloatArray] = {}
        for on, cost in target.get("measure", {}).items():
            if on and cost and cost.error:
                self.confusions[on[0]] = confusion(cost.error, cost.error)
        if calibration := properties_of(backend):
            self._read_calibration(calibration)

    def __getstate__(self) -> dict[str, object]:
        return {name: one for name, one in vars(self).items() if name[0] != "_"} | {"_channels": {}}

    def replaced(self, **attributes: object) -> Self:
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def scaled(self, factor: float) -> Self:
        """With every error and rate multiplied, until a readout tells nothing."""
        confusions = {}
        for qubit, one in self.confusions.items():
            flips = np.array([one[1, 0], one[0, 1]])
            confusions[qubit] = confusion(*flips * min(factor, 1 / np.clip(flips.sum(), 1e-9, 1)))
        precession = {qubit: factor * rate for qubit, rate in self.precession.items()}
        return self.replaced(
            scale=self.scale * factor, confusions=confusions, precession=precession
        )

    def under(self, by_service: Suppression) -> Self:
        return self if by_service == self.by_service else self.replaced(by_service=by_service)

    def identity(self) -> object:
        return self._figures

    @cached_property
    def _figures(self) -> str:
        target = self.target
        gates = [
            (
                name,
                [(on, cost and (cost.error, cost.duration)) for on, cost in sorted(costs.items())],
            )
            for name, costs in sorted(target.items())
        ]
        lifetimes = [one and (one.t1, one.t2) for one in target.qubit_properties or ()]
        confusions = [(qubit, one.tolist()) for qubit, one in sorted(self.confusions.items())]
        changes = [self.scale, self.precession] if self.scale != 1 or self.precession else []
        return repr([target.dt, gates, lifetimes, confusions, *changes])

    def after(self, operation: Instruction, qubits: tuple[int, ...]) -> FloatArray | None:
        if (key := (operation.name, qubits)) not in self._channels:
            cost, channel = self._cost(*key), None
            if cost.error or cost.duration:
                error = cost.error if isinstance(operation, Gate) else None
                channel = stated_channel(error, cost.duration, list(map(self._lifetimes, qubits)))
                channel = twirled(channel) if self._twirls(operation.name) else channel
            self._channels[key] = channel
        return self._channels[key]

    def readout(self, qubit: int) -> FloatArray:
        return self._confusion(qubit) @ IDEAL_READOUT

    def inserted(self, circuit: QuantumCircuit) -> Iterator[Numbered]:
        """The circuit as the device runs it, with a `Wait` wherever a qubit is idle."""
        if not (self.target.qubit_properties or self.precession):
            yield from numbered(circuit)
            return
        echoes, waits = self.by_service.decoupling and "x" in self.target, {}
        for step, qubits in with_gaps(numbered(circuit), self.target, echoes):
            if isinstance(step, Gap):
                if (step, qubits) not in waits:
                    waits[step, qubits] = self._wait(step, qubits[0], echoes)
                step = waits[step, qubits]
            yield step, qubits

    def aer_circuit(self, circuit: QuantumCircuit) -> QuantumCircuit:
        """The circuit with the noise that `aer_model` lacks."""
        noisy = circuit.copy_empty_like()
        for step, qubits in self.inserted(circuit):
            if isinstance(step, Wait):
                noisy.append(_aer_error(step.decay @ z_turn(sum(step.angles))), qubits)
            else:
                noisy.append(step.operation, qubits, step.clbits, copy=False)
        return noisy

    def aer_model(self, qubits: Set[int]) -> "NoiseModel":
        from qiskit_aer import AerSimulator
        from qiskit_aer.noise import NoiseModel

        whole, twirls = self.target, []
        part = Target(num_qubits=whole.num_qubits, dt=whole.dt)
        part.qubit_properties = list(map(self._lifetimes, range(whole.num_qubits)))
        for name, costs in whole.items():
            kept = {on: self._cost(name, on) for on in costs if on and qubits >= set(on)}
            if self._twirls(name):
                twirls += [(whole.operation_from_name(name), on) for on in kept]
                kept = dict.fromkeys(kept, InstructionProperties())
            if kept:
                part.add_instruction(whole.operation_from_name(name), kept, name=name)
        model = NoiseModel.from_backend(AerSimulator(target=part), readout_error=False)
        for gate, on in twirls:
            if (channel := self.after(gate, on)) is not None:
                model.add_quantum_error(_aer_error(reordered(channel, [1, 0])), gate.name, on)
        for qubit in sorted(self.confusions.keys() & qubits):
            model.add_readout_error(self._confusion(qubit).T, [qubit])
        return model

    def _wait(self, gap: Gap, qubit: int, is_echoed: bool) -> Wait:
        decay, rate = relaxation(self._lifetimes(qubit), gap.seconds), self.precession.get(qubit)
        angles = [math.tau * gap.seconds * rate] if rate else []
        if not (gap.layers and self.by_service.gates):
            return Wait(decay, angles)
        # Each layer has its own frame, so the turns add up as a random walk. An echo within the
        # frame leaves none, and a fit of the rates leaves out this effect of second order.
        if angles and not (is_echoed or isinstance(rate, Parameter)):
            decay = decay @ twirled(z_turn(angles[0] / gap.layers)) ** gap.layers
        return Wait(twirled(decay), [])

    def _twirls(self, name: str) -> bool:
        return self.by_service.gates and name in TWIRLED_GATES

    def _confusion(self, qubit: int) -> FloatArray:
        own = self.confusions.get(qubit, np.eye(2))
        return (own + own[::-1, ::-1]) / 2 if self.by_service.readout else own

    def _cost(self, name: str, qubits: tuple[int, ...]) -> InstructionProperties:
        cost = self.target.get(name, {}).get(qubits) or InstructionProperties()
        return InstructionProperties(cost.duration, cost.error and min(self.scale * cost.error, 1))

    def _lifetimes(self, qubit: int) -> QubitProperties:
        stated = self.target.qubit_properties
        own = (stated and stated[qubit]) or QubitProperties()
        return QubitProperties(own.t1 and own.t1 / self.scale, own.t2 and own.t2 / self.scale)

    def _read_calibration(self, calibration: "BackendProperties") -> None:
        """IBM's calibration tells the two directions of readout error apart. A target does not."""
        for qubit, entries in enumerate(calibration.qubits):
            stated = {entry.name: entry.value for entry in entries}
            if {"prob_meas1_prep0", "prob_meas0_prep1"} <= stated.keys():
                flips = stated["prob_meas1_prep0"], stated["prob_meas0_prep1"]
                self.confusions[qubit] = confusion(*flips)


class ModelNoise:
    """The errors in one of Aer's noise models, as written: nothing is scheduled or twirled."""

    def __init__(self, model: "NoiseModel") -> None:
        self.model = model
        # Both by the error's id.
        self._channels: dict[str, FloatArray] = {}
        self._digests: dict[str, bytes] = {}
        self._steps: dict[bytes, FloatArray] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return ModelNoise, (self.model,)

    @property
    def noisy_gates(self) -> frozenset[str]:
        return frozenset(name for name, _ in aer_private.contents(self.model)[0])

    def under(self, by_service: Suppression) -> Self:
        return self

    def identity(self) -> object:
        """The model's content, in a form that is quick to hash."""
        errors, rest = aer_private.contents(self.model)
        for error in errors.values():
            if error.id not in self._digests:
                self._digests[error.id] = _digest(error)
        digests = sorted(f"{place}{self._digests[one.id].hex()}" for place, one in errors.items())
        return ["".join(digests), rest]

    def after(self, operation: Instruction, qubits: tuple[int, ...]) -> FloatArray | None:
        name = operation.label or operation.name
        if (error := aer_private.error_after(self.model, name, qubits)) is None:
            return None
        if error.id not in self._channels:
            self._channels[error.id] = np.sum(
                [chance * self._circuit_channel(circuit) for circuit, chance in _branches(error)],
                axis=0,
            )
        return self._channels[error.id]

    def _circuit_channel(self, circuit: QuantumCircuit) -> FloatArray:
        """An error's branches share most of their steps, which Aer would convert each time."""
        width = circuit.num_qubits
        channel = np.eye(4**width)
        for step in circuit.data:
            if (key := _describe(circuit, step)) not in self._steps:
                own = [circuit.find_bit(qubit).index for qubit in step.qubits]
                order = own + [qubit for qubit in range(width) if qubit not in own]
                padded = np.kron(general_channel(step.operation), np.eye(4 ** (width - len(own))))
                self._steps[key] = reordered(padded.astype(float), np.argsort(order).tolist())
            channel = self._steps[key] @ channel
        return channel

    def readout(self, qubit: int) -> FloatArray:
        chances = IDEAL_READOUT
        for channel in reversed(aer_private.measurement_channels(self.model, qubit)):
            chances = chances @ general_channel(channel)
        return chances

    def inserted(self, circuit: QuantumCircuit) -> list[Numbered]:
        return numbered(aer_private.with_delay_noise(self.model, circuit))

    def aer_circuit(self, circuit: QuantumCircuit) -> QuantumCircuit:
        return circuit

    def aer_model(self, qubits: Set[int]) -> "NoiseModel":
        return aer_private.noise_on(self.model, qubits)


def _aer_error(channel: FloatArray) -> "QuantumError":
    """For a channel in Qiskit's order of qubits. Aer tries Kraus operators from the first."""
    from qiskit_aer.noise import QuantumError

    return QuantumError(Kraus(sorted(Kraus(PTM(channel)).data, key=np.linalg.norm, reverse=True)))


def _branches(error: "QuantumError") -> list[tuple[QuantumCircuit, float]]:
    """What an error may do, with each chance. Aer's Pauli errors hold no circuits of their own."""
    general = error.to_quantum_error() if hasattr(error, "to_quantum_error") else error
    return list(zip(general.circuits, general.probabilities, strict=True))


def _digest(error: "QuantumError") -> bytes:
    circuits, chances = zip(*_branches(error), strict=True)
    digest = hashlib.sha256(np.array(chances).tobytes())
    for circuit in circuits:
        digest.update(b"".join(_describe(circuit, step) for step in circuit.data) + b";")
    return digest.digest()


def _describe(circuit: QuantumCircuit, step: CircuitInstruction) -> bytes:
    qubits = [circuit.find_bit(qubit).index for qubit in step.qubits]
    arguments = (np.asarray(one).tobytes() for one in step.operation.params)
    return b"".join([f"{step.name}{qubits}/{circuit.num_qubits}".encode(), *arguments])


def confusion(zero_flips: float, one_flips: float) -> FloatArray:
    return np.array([[1 - zero_flips, one_flips], [zero_flips, 1 - one_flips]])
