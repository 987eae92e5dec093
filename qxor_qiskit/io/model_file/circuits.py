"""Circuits as JSON: a list of named gates, whose angles are numbers or arithmetic on parameters.

QPY would tie a file to the Qiskit that wrote it, and its loaders have been able to run code.
"""

import base64
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from qiskit.circuit import (
    Barrier,
    CircuitInstruction,
    Delay,
    Operation,
    Parameter,
    ParameterExpression,
    ParameterVector,
    ParameterVectorElement,
    QuantumCircuit,
    Reset,
)
from qiskit.circuit.library import HamiltonianGate, PauliEvolutionGate, UnitaryGate
from qiskit.quantum_info import Kraus, SparsePauliOp

from qxor_common.expressions import is_unbound, parse_angle, printed
from qxor_nmr.gates import IsingGate
from qxor_qiskit.circuits.transforms.evolutions import hamiltonian_of
from qxor_qiskit.circuits.transforms.normal_form import STANDARD_GATES, normalise
from qxor_qiskit.circuits.user_circuits import as_written

# Far above any model's width or number of inputs; it stops a number in a file from filling memory.
MAX_SIZE = 1_000_000

_GATES: dict[str, Callable[..., Operation]] = {**STANDARD_GATES, "ising": IsingGate, "reset": Reset}

StoredParameter: TypeAlias = str | list
StoredAngle: TypeAlias = float | dict


def write_circuit(circuit: QuantumCircuit) -> dict[str, object]:
    plain = normalise(as_written(circuit), _has_no_entry, keep_evolutions=True, keep_phase=True)
    index = {qubit: place for place, qubit in enumerate(plain.qubits)}
    return {
        "name": plain.name,
        "n_qubits": plain.num_qubits,
        "phase": _write_angle(plain.global_phase),
        "gates": [
            [*_write_gate(item.operation), [index[qubit] for qubit in item.qubits]]
            for item in plain.data
        ],
    }


def write_parameter(parameter: Parameter) -> StoredParameter:
    """A vector's element stays one, or x[10] would sort before x[2]."""
    if isinstance(parameter, ParameterVectorElement):
        return [parameter.vector.name, parameter.index]
    return parameter.name


def _has_no_entry(step: CircuitInstruction) -> bool:
    return step.name not in _GATES and step.name not in ("unitary", "kraus", "barrier", "delay")


def _write_gate(operation: Operation) -> tuple[str, list]:
    if isinstance(operation, UnitaryGate):
        return "unitary", [_write_matrix(operation.to_matrix())]
    if isinstance(operation, HamiltonianGate):
        matrix, time = operation.params
        return "hamiltonian", [_write_matrix(matrix), _write_angle(time)]
    if isinstance(operation, PauliEvolutionGate):
        terms = [[label, value.real] for label, value in hamiltonian_of(operation).to_list()]
        return "pauli_evolution", [terms, _write_angle(operation.time)]
    if operation.name == "kraus":
        return "kraus", [_write_matrix(matrix) for matrix in operation.params]
    if isinstance(operation, Delay):
        return "delay", [_write_angle(operation.params[0]), operation.unit]
    return operation.name, [_write_angle(angle) for angle in operation.params]


def _write_matrix(matrix: np.ndarray) -> str:
    return base64.b64encode(matrix.astype("<c16").tobytes()).decode()


def _read_matrix(data: str) -> np.ndarray:
    flat = np.frombuffer(base64.b64decode(data), "<c16")
    return flat.reshape(math.isqrt(len(flat)), -1).copy()


def _write_angle(angle: ParameterExpression) -> StoredAngle:
    if not is_unbound(angle):
        return float(angle)
    # Parameters may be called anything, so the formula refers to them by position.
    parameters = sorted(angle.parameters, key=lambda parameter: parameter.name)
    return {"formula": printed(angle, parameters), "of": list(map(write_parameter, parameters))}


class CircuitReader:
    """Reads circuits and parameters. Within one reader, equal names give the same parameter."""

    def __init__(self) -> None:
        self._singles: dict[str, Parameter] = {}
        self._vectors: dict[str, ParameterVector] = {}

    def circuit(self, stored: dict) -> QuantumCircuit:
        circuit = QuantumCircuit(check_size(stored["n_qubits"]), name=stored["name"])
        circuit.global_phase = self._angle(stored["phase"])
        for name, values, qubits in stored["gates"]:
            circuit.append(self._gate(name, values, len(qubits)), qubits, copy=False)
        return circuit

    def parameter(self, stored: StoredParameter) -> Parameter:
        if isinstance(stored, str):
            return self._singles.setdefault(stored, Parameter(stored))
        name, index = stored
        vector = self._vectors.setdefault(name, ParameterVector(name))
        if check_size(index) >= len(vector):
            vector.resize(index + 1)
        return vector[index]

    def _gate(self, name: str, values: list, n_qubits: int) -> Operation:
        if name == "barrier":
            return Barrier(n_qubits)
        if name == "delay":
            return Delay(self._angle(values[0]), values[1])
        if name == "unitary":
            return UnitaryGate(_read_matrix(values[0]))
        if name == "kraus":
            return Kraus([_read_matrix(value) for value in values]).to_instruction()
        if name == "hamiltonian":
            return HamiltonianGate(_read_matrix(values[0]), self._angle(values[1]))
        if name == "pauli_evolution":
            return PauliEvolutionGate(SparsePauliOp.from_list(values[0]), self._angle(values[1]))
        return _GATES[name](*map(self._angle, values))

    def _angle(self, stored: StoredAngle) -> float | ParameterExpression:
        if not isinstance(stored, dict):
            return float(stored)
        return parse_angle(stored["formula"], [self.parameter(item) for item in stored["of"]])


def check_size(value: int) -> int:
    if not 0 <= value <= MAX_SIZE:
        raise ValueError(f"a size of {value} is outside 0 to {MAX_SIZE:,}")
    return value
