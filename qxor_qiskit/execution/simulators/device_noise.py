"""A device's noise in both forms: as channels for the noisy engine, and as a model for Aer."""

import hashlib
from collections.abc import Set
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from qiskit.circuit import CircuitInstruction, Delay, Gate, Instruction, QuantumCircuit
from qiskit.providers import BackendV2, QubitProperties
from qiskit.transpiler import Target
from qiskit.utils import apply_prefix

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.noisy.channels import (
    IDEAL_READOUT,
    general_channel,
    reordered,
    stated_channel,
)
from qxor_qiskit.execution.simulators import aer_private

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel, QuantumError
    from qiskit_ibm_runtime.models import BackendProperties


class StatedNoise:
    """What Aer makes of the errors, durations and lifetimes that a device states.

    It is worked out gate by gate as needed. Aer's model of a whole device takes seconds to build.
    """

    noisy_gates: frozenset[str] = frozenset()

    def __init__(self, target: Target, backend: BackendV2 | None = None) -> None:
        self.target = target
        self._channels: dict[tuple[str, tuple[int, ...]], FloatArray | None] = {}
        # For each qubit, the chances of reading 0 and 1 (rows) in the states 0 and 1 (columns).
        self.confusions: dict[int, FloatArray] = {}
        for on, cost in target.get("measure", {}).items():
            if on and cost and cost.error:
                self.confusions[on[0]] = _confusion(cost.error, cost.error)
        if calibration := getattr(backend, "properties", lambda: None)():
            self._read_calibration(calibration)

    def __getstate__(self) -> dict[str, object]:
        return {"target": self.target, "confusions": self.confusions, "_channels": {}}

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
        return repr([target.dt, gates, lifetimes, confusions])

    def after(self, operation: Instruction, qubits: tuple[int, ...]) -> FloatArray | None:
        if isinstance(operation, Delay):
            length, unit = operation.duration, operation.unit
            seconds = length * (self.target.dt or 0) if unit == "dt" else apply_prefix(length, unit)
            return stated_channel(None, seconds, self._lifetimes(qubits))
        if (key := (operation.name, qubits)) not in self._channels:
            cost = self.target.get(operation.name, {}).get(qubits)
            self._channels[key] = None
            if cost and (cost.error or cost.duration):
                error = cost.error if isinstance(operation, Gate) else None
                self._channels[key] = stated_channel(error, cost.duration, self._lifetimes(qubits))
        return self._channels[key]

    def readout(self, qubit: int) -> FloatArray:
        return self.confusions.get(qubit, np.eye(2)) @ IDEAL_READOUT

    def inserted(self, circuit: QuantumCircuit) -> QuantumCircuit:
        return circuit

    def aer_model(self, qubits: Set[int]) -> "NoiseModel":
        from qiskit_aer import AerSimulator
        from qiskit_aer.noise import NoiseModel

        whole = self.target
        part = Target(num_qubits=whole.num_qubits, dt=whole.dt)
        part.qubit_properties = whole.qubit_properties or [QubitProperties()] * whole.num_qubits
        for name, costs in whole.items():
            if kept := {on: cost for on, cost in costs.items() if on and qubits >= set(on)}:
                part.add_instruction(whole.operation_from_name(name), kept, name=name)
        model = NoiseModel.from_backend(AerSimulator(target=part), readout_error=False)
        for qubit in sorted(self.confusions.keys() & qubits):
            model.add_readout_error(self.confusions[qubit].T, [qubit])
        return model

    def _lifetimes(self, qubits: tuple[int, ...]) -> list[QubitProperties | None]:
        stated = self.target.qubit_properties
        return [stated[qubit] if stated else None for qubit in qubits]

    def _read_calibration(self, calibration: "BackendProperties") -> None:
        """IBM's calibration tells the two directions of readout error apart. A target does not."""
        for qubit, entries in enumerate(calibration.qubits):
            stated = {entry.name: entry.value for entry in entries}
            if {"prob_meas1_prep0", "prob_meas0_prep1"} <= stated.keys():
                flips = stated["prob_meas1_prep0"], stated["prob_meas0_prep1"]
                self.confusions[qubit] = _confusion(*flips)


class ModelNoise:
    """The errors in one of Aer's noise models."""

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

    def inserted(self, circuit: QuantumCircuit) -> QuantumCircuit:
        return aer_private.with_delay_noise(self.model, circuit)

    def aer_model(self, qubits: Set[int]) -> "NoiseModel":
        return aer_private.noise_on(self.model, qubits)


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


def _confusion(zero_flips: float, one_flips: float) -> FloatArray:
    return np.array([[1 - zero_flips, one_flips], [zero_flips, 1 - one_flips]])
