"""Making a user's circuit part of a model: an encoding, a reservoir or an ansatz."""

import re
from collections.abc import Iterable
from uuid import uuid4

import numpy as np
from qiskit.circuit import (
    CircuitInstruction,
    ControlledGate,
    Gate,
    Instruction,
    Parameter,
    ParameterExpression,
    ParameterVector,
    ParameterVectorElement,
    QuantumCircuit,
)
from qiskit.quantum_info import Operator
from qiskit.synthesis import synth_permutation_basic
from qiskit.transpiler import TranspileLayout

from qxor_qiskit._typing import ComplexArray
from qxor_qiskit.circuits.transforms.evolutions import EVOLUTIONS
from qxor_qiskit.circuits.transforms.normal_form import is_known, normalise

# The most entanglement that rounding in a transpiler's two-qubit synthesis leaves.
_ROUNDING = 1e-7


def circuit_width(value: object) -> int | None:
    """The number of qubits that a circuit was written for, or None for anything else."""
    if not isinstance(value, QuantumCircuit):
        return None
    return len(value.layout.final_index_layout()) if value.layout else value.num_qubits


def as_written(circuit: QuantumCircuit, name: str = "circuit") -> QuantumCircuit:
    """The normal form on the qubits that `circuit` was written for, with all its parameters.

    Evolutions stay whole. `name` is the argument that an error blames.
    """
    normal = normalise(circuit, keep_evolutions=True, keep_phase=True)
    if normal.num_clbits:
        raise ValueError(f"`{name}` must hold unitary gates or noise, but has a 'measure'")
    if circuit.layout:
        normal = _without_layout(normal, circuit.layout)
    # An unused parameter still takes its input column. Qiskit 2.1 lists loop counters too.
    if not circuit.has_control_flow_op():
        normal.global_phase += sum(set(circuit.parameters).difference(normal.parameters))
    return normal


def count_parameters(circuit: QuantumCircuit) -> int:
    """How many values a circuit takes. The counter of a loop is not one of them."""
    return (as_written(circuit) if circuit.has_control_flow_op() else circuit).num_parameters


def model_part(circuit: QuantumCircuit, name: str) -> QuantumCircuit:
    """`circuit` on plain qubits, in a form that keeps its meaning when it is copied and bound."""
    normal = as_written(circuit, name)
    is_flat = normal.count_ops() == circuit.count_ops()
    if is_flat or circuit.layout or not _survives_copying(circuit):
        return normal
    # The user's own blocks make a model's drawing easier to read.
    plain = QuantumCircuit(circuit.num_qubits, global_phase=circuit.global_phase)
    for step in circuit.data:
        plain.append(step.operation, [circuit.find_bit(qubit).index for qubit in step.qubits])
    return plain


def ordered_parameters(circuit: QuantumCircuit) -> list[Parameter]:
    """The parameters by name, with numbers in names by value: x2 comes before x10."""

    def key(parameter: Parameter) -> tuple[list[str | int], int]:
        name, index = parameter.name, -1
        if isinstance(parameter, ParameterVectorElement):
            name, index = parameter.vector.name, parameter.index
        parts = re.split(r"(\d+)", name)
        return [int(part) if place % 2 else part for place, part in enumerate(parts)], index

    return sorted(circuit.parameters, key=key)


def with_angles(circuit: QuantumCircuit, angles: Iterable[ParameterExpression]) -> QuantumCircuit:
    """`circuit` with `angles` in place of its `ordered_parameters`, whatever their names."""
    # Qiskit changes a global phase one parameter at a time, so old and new names must not meet.
    between = ParameterVector(f"p{uuid4().hex}", circuit.num_parameters)
    renamed = circuit.assign_parameters(
        dict(zip(ordered_parameters(circuit), between, strict=True))
    )
    renamed.assign_parameters(list(angles), inplace=True)
    return renamed


class _QubitTracker:
    """Each place on the device holds a wire of `circuit`, a spare state, or half of a swap."""

    def __init__(self, starts: list[int], width: int) -> None:
        self.circuit = QuantumCircuit(len(starts))
        self.wires = {place: wire for wire, place in enumerate(starts)}
        zero = np.array([1, 0], complex)
        self._spares = {place: zero for place in range(width) if place not in self.wires}
        # The other place, the wire, and the map [this place, the other, the wire's old value].
        self._swaps: dict[int, tuple[int, int, ComplexArray]] = {}

    def add(self, step: CircuitInstruction, places: list[int]) -> None:
        wires = [self.wires[place] for place in places if place in self.wires]
        if len(wires) == len(places):
            self.circuit.append(step.operation, wires, copy=False)
        elif step.name == "barrier" and wires:
            self.circuit.barrier(wires)
        elif step.name not in ("barrier", "delay"):
            if len(places) > 2 or step.is_parameterized() or not isinstance(step.operation, Gate):
                raise _needs_spares()
            self._follow(step.operation.to_matrix(), places)

    def _follow(self, matrix: ComplexArray, places: list[int]) -> None:
        if len(places) == 1 and places[0] in self._spares:
            self._spares[places[0]] = matrix @ self._spares[places[0]]
            return
        if places[0] not in self._swaps:
            self._begin_swap(places)
        other, wire, mapping = self._swaps[places[0]]
        if places[1:] not in ([], [other]):
            raise _needs_spares()
        full = matrix if places[1:] else np.kron(np.eye(2), matrix)
        self._store(
            places[0], other, wire, np.einsum("baji,ijw->abw", full.reshape([2] * 4), mapping)
        )
        for place in places:
            if self._end_swap(place):
                break

    def _begin_swap(self, places: list[int]) -> None:
        held, spare = sorted(places, key=self._spares.__contains__)
        if held not in self.wires or spare not in self._spares:
            raise _needs_spares()
        mapping = np.einsum("aw,b->abw", np.eye(2), self._spares.pop(spare))
        self._store(held, spare, self.wires.pop(held), mapping)

    def _store(self, first: int, second: int, wire: int, mapping: ComplexArray) -> None:
        self._swaps[first] = (second, wire, mapping)
        self._swaps[second] = (first, wire, mapping.swapaxes(0, 1))

    def _end_swap(self, spare: int) -> bool:
        """Set `spare` free, if its state no longer depends on the wire's."""
        held, wire, mapping = self._swaps[spare]
        states, sizes, turns = np.linalg.svd(mapping.reshape(2, 4))
        if sizes[1] > _ROUNDING:
            return False
        del self._swaps[spare], self._swaps[held]
        self._spares[spare], self.wires[held] = states[:, 0], wire
        left, _, right = np.linalg.svd(turns[0].reshape(2, 2))
        if not (turn := Operator(left @ right)).equiv(np.eye(2), rtol=0, atol=1e-12):
            self.circuit.unitary(turn, wire)
        return True


def _survives_copying(circuit: QuantumCircuit) -> bool:
    """Qiskit copies a subclass of a standard gate as that gate, and never binds a base gate."""
    for step in circuit.data:
        gate = step.operation
        if is_known(gate) or isinstance(gate, EVOLUTIONS):
            continue
        if step.is_standard_gate() or step.is_control_flow() or step.clbits:
            return False
        if type(gate) is ControlledGate and not is_known(gate.base_gate):
            return False
        if not isinstance(gate, Instruction):
            return False
        if gate.definition is not None and not _survives_copying(gate.definition):
            return False
    return True


def _without_layout(normal: QuantumCircuit, layout: TranspileLayout) -> QuantumCircuit:
    """A circuit in normal form on its original qubits, each of which ends where it began.

    Routing may have swapped a qubit through spare ones, and those swaps have become native gates,
    merged with their neighbours. A spare qubit starts in 0, so it can be tracked and removed.
    """
    starts = layout.initial_index_layout(filter_ancillas=True)
    used = {qubit for step in normal.data if not step.is_directive() for qubit in step.qubits}
    if len(used) < len(starts) == normal.num_qubits:
        # Qiskit then keeps no trace of the first layout, so nothing tells the two cases apart.
        raise ValueError(
            f"The transpiled circuit was written for all {len(starts)} qubits of its device but"
            f" uses {len(used)}, as happens when a circuit is transpiled twice and forgets its"
            " qubits: pass the circuit as it was before transpiling"
        )
    tracker = _QubitTracker(starts, normal.num_qubits)
    for step in normal.data:
        tracker.add(step, [normal.find_bit(qubit).index for qubit in step.qubits])
    ends = layout.final_index_layout()
    if not tracker.wires.keys() >= set(ends):
        raise _needs_spares()
    circuit = tracker.circuit
    circuit.compose(synth_permutation_basic([tracker.wires[end] for end in ends]), inplace=True)
    circuit.name, circuit.global_phase = normal.name, normal.global_phase
    return circuit


def _needs_spares() -> ValueError:
    return ValueError(
        "The transpiled circuit computes on qubits beyond those that it was written for: pass the"
        " circuit as it was before transpiling"
    )
