"""Circuits as the instrument's built-in gates, and back."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import cast

from qiskit.circuit import Gate, Instruction, QuantumCircuit
from qiskit.synthesis import OneQubitEulerDecomposer
from qiskit.transpiler import Target

from qxor_common.checks import check_finite
from qxor_nmr.spinq.tasks import BuiltInGate

_ROTATIONS = {"rx": "Rx", "ry": "Ry", "rz": "Rz"}
# Each fixed one-qubit gate as rotations in degrees, in the order played.
_FIXED = {
    "I": [],
    "H": [("rz", 180), ("ry", 90)],
    "X": [("rx", 180)],
    "Y": [("ry", 180)],
    "Z": [("rz", 180)],
    "X90": [("rx", 90)],
    "Y90": [("ry", 90)],
    "Z90": [("rz", 90)],
    "S": [("rz", 90)],
    "Sd": [("rz", -90)],
    "T": [("rz", 45)],
    "Td": [("rz", -45)],
}
# Each controlled gate is a controlled X, between these rotations of its target and their inverses.
_CONTROLLED: dict[str, list[tuple[str, float]]] = {
    "CNOT": [],
    "CCX": [],
    "CZ": [("ry", 90)],
    "ZCON": [("ry", 90)],
    "YCON": [("rz", -90)],
}
# Compiling to ZZ rotations, which the instrument lacks, would double the CNOTs. Delays and raw
# pulses stay in, so that they reach `to_gates`, whose refusal says what to do.
_IN_TARGET = ("rx", "ry", "rz", "cx", "id", "measure", "detect", "delay", "play")


def gate_target(target: Target) -> Target:
    """A device's target, less the gates that only the pulse compiler has."""
    reduced = Target(
        description=target.description,
        num_qubits=target.num_qubits,
        qubit_properties=target.qubit_properties,
    )
    for name in filter(target.__contains__, _IN_TARGET):
        reduced.add_instruction(target.operation_from_name(name), dict(target[name]))
    return reduced


def _within_a_turn(degrees: float) -> float:
    return degrees if abs(degrees) <= 360 else math.fmod(degrees, 360)


def to_gates(
    native: QuantumCircuit, wrap: Callable[[float], float] = _within_a_turn
) -> list[BuiltInGate]:
    """The gates of a bound native circuit, each in a later timeslot than all before it."""
    gates = []
    free_from = [0] * native.num_qubits
    for instruction in native.data:
        spins = [native.find_bit(qubit).index for qubit in instruction.qubits]
        if instruction.name == "barrier":
            free_from = [max(free_from)] * native.num_qubits
            continue
        for fields, used in _built_in(instruction.operation, spins):
            fields["angle"] = wrap(cast(float, fields.get("angle", 0.0)))
            slot = max(free_from[spin] for spin in used)
            gates.append(
                BuiltInGate.model_validate(fields | {"qubitIndex": used[-1], "timeslot": slot})
            )
            for spin in used:
                free_from[spin] = slot + 1
    return gates


def _built_in(
    operation: Instruction, spins: list[int]
) -> Iterator[tuple[dict[str, object], list[int]]]:
    if operation.name in _ROTATIONS:
        degrees = round(math.degrees(check_finite("angle", float(operation.params[0]))), 9)
        if degrees:
            yield {"type": _ROTATIONS[operation.name], "angle": degrees}, spins
    elif operation.name == "cx":
        yield {"type": "CNOT", "controlQubit": spins[0]}, spins
    elif isinstance(operation, Gate):
        parts = operation.definition
        if operation.name in ("r", "u", "id"):
            parts = OneQubitEulerDecomposer("ZYZ")(operation.to_matrix())
        for part in parts.data:
            inner = [spins[parts.find_bit(qubit).index] for qubit in part.qubits]
            yield from _built_in(part.operation, inner)
    elif operation.name not in ("measure", "detect"):
        raise ValueError(
            f'`{operation.name}` is not among the instrument\'s gates: use send="pulses"'
        )


def from_gates(gates: Sequence[BuiltInGate], n_spins: int = 2) -> QuantumCircuit:
    """The circuit that plays `gates` in the order of their timeslots, native but for a CCX."""
    native = QuantumCircuit(n_spins)

    def rotate(rotations: Sequence[tuple[str, float]], spin: int) -> None:
        for name, degrees in rotations:
            getattr(native, name)(math.radians(degrees), spin)

    for gate in sorted(gates, key=lambda gate: gate.timeslot):
        spin, is_controlled = gate.qubitIndex, gate.type in _CONTROLLED
        controls = [other for other in (gate.controlQubit, gate.controlQubit2) if other != -1]
        count = is_controlled + (gate.type == "CCX")
        if len(controls) != count or len({spin, *controls} & set(range(n_spins))) != count + 1:
            raise ValueError(
                f"the gate {gate.type} needs a qubitIndex and {count} controls, "
                f"all different and from 0 to {n_spins - 1}"
            )
        if is_controlled:
            rotate(_CONTROLLED[gate.type], spin)
            (native.ccx if count == 2 else native.cx)(*controls, spin)
            rotate([(name, -degrees) for name, degrees in _CONTROLLED[gate.type]], spin)
        else:
            rotate(_FIXED.get(gate.type, [(gate.type.lower(), gate.angle)]), spin)
    return native
