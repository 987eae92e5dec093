"""The gates, directions and couplers that a simulator and its noise model describe.

Aer attaches noise to a gate by its name and its qubits in order. Its own target also offers gates
and directions that have no noise, and leaves out the coupling map.
"""

from itertools import permutations
from typing import NamedTuple

import numpy as np
import rustworkx as rx
from qiskit.circuit import Gate, Instruction, Parameter, QuantumCircuit, SessionEquivalenceLibrary
from qiskit.circuit.library import RXGate, get_standard_gate_name_mapping
from qiskit.providers import BackendV2
from qiskit.transpiler import InstructionProperties, Target

from qxor_qiskit.execution.noisy.channels import gate_error
from qxor_qiskit.execution.simulators import aer_private
from qxor_qiskit.execution.simulators.device_noise import ModelNoise
from qxor_qiskit.execution.transpilation.targets import (
    COMPLETE,
    COMPLETE_WITH_Z,
    Z_ROTATIONS,
    relaxed_target,
)

Qubits = tuple[int, ...]
# For each noisy operation, the qubits on which it is. None stands for all.
Places = dict[str, set[Qubits | None]]

_DIAGONAL = {"id", "rz", "p", "u1", "z", "s", "sdg", "t", "tdg"}


class SimulatorTarget(NamedTuple):
    """With `has_fixed_layout`, choosing qubits could move a circuit away from its noise."""

    target: Target
    has_fixed_layout: bool = False


def simulator_target(backend: BackendV2, noise: ModelNoise | None) -> SimulatorTarget:
    own, coupling = backend.target, backend.configuration().coupling_map
    if noise and (joint := aer_private.joint_readouts(noise.model)):
        raise ValueError(
            f"the noise model has a joint readout error on qubits {joint[0]}, which would have no "
            "effect, since Aer measures each qubit alone: give each qubit an error of its own"
        )
    places: Places = {}
    for name, qubits in aer_private.contents(noise.model)[0] if noise else ():
        places.setdefault(name, set()).add(qubits)
    gates = _gates(own, places)
    if gates.keys() & (COMPLETE | COMPLETE_WITH_Z) == {"ry"}:
        _teach_rx_as_ry()
    # A target that was given is kept. Aer builds any other anew each time.
    if own is backend.target:
        if len(gates) == len(own):
            return SimulatorTarget(own)
        return SimulatorTarget(relaxed_target(own, without=set(own) - set(gates)))
    entanglers = [name for name, gate in gates.items() if _width(gate) == 2]
    noisy = {on for name in entanglers for on in places.get(name, ()) if on}
    if not coupling and not noisy:
        # Aer declares 63 qubits for this method, which has no such limit.
        any_width = backend.options.method == "matrix_product_state"
        if not any_width and len(gates) == len(own):
            return SimulatorTarget(own)
        cut = relaxed_target(own, any_width=any_width, without=set(own) - set(gates))
        return SimulatorTarget(cut)
    pairs = set(map(tuple, coupling)) if coupling else _implied_pairs(noisy, own.num_qubits)
    target = Target(num_qubits=1 + max(map(max, pairs)))
    is_covered = bool(coupling) and all(on in noisy or on[::-1] in noisy for on in pairs)
    for name, gate in gates.items():
        if isinstance(gate, type):
            target.add_instruction(gate, name=name)
        elif gate.num_qubits in (1, 2):
            where: list[Qubits] = [(qubit,) for qubit in range(target.num_qubits)]
            if gate.num_qubits == 2:
                where = _directed(pairs, places.get(name, set()), noisy)
            costs = {on: _cost(noise, gate, on) if noise and is_covered else None for on in where}
            target.add_instruction(gate, costs, name=name)
    return SimulatorTarget(target, not is_covered and any(map(any, places.values())))


def _gates(target: Target, places: Places) -> dict[str, Instruction | type]:
    """The target's operations, without the ideal gates that noisy ones can stand in for."""
    gates = {name: target.operation_from_name(name) for name in sorted(target)}
    noisy = places.keys() & gates.keys()
    standard = get_standard_gate_name_mapping()
    named = [standard[name] for name in places if isinstance(standard.get(name), Gate)]
    for width in (1, 2):
        lost = {gate.name for gate in named if gate.num_qubits == width}
        if lost and not lost & noisy:
            raise ValueError(
                f"the noise model has errors on {', '.join(sorted(lost))}, but the simulator has "
                "no such gate, so they would have no effect: add one to its `basis_gates`"
            )
    entangles = any(_width(gates[name]) == 2 and name != "swap" for name in noisy)
    turns = noisy & COMPLETE or (noisy & COMPLETE_WITH_Z and gates.keys() & Z_ROTATIONS)

    def is_needless(name: str, gate: Instruction | type) -> bool:
        if name in noisy or not issubclass(gate if isinstance(gate, type) else type(gate), Gate):
            return False
        return bool(turns and name not in _DIAGONAL if _width(gate) == 1 else entangles)

    return {name: gate for name, gate in gates.items() if not is_needless(name, gate)}


def _teach_rx_as_ry() -> None:
    """Qiskit has no rule that makes a Hadamard, or any turn about x, from Ry and Rz alone."""
    angle, rule = Parameter("angle"), QuantumCircuit(1)
    rule.rz(np.pi / 2, 0)
    rule.ry(angle, 0)
    rule.rz(-np.pi / 2, 0)
    if rule not in SessionEquivalenceLibrary.get_entry(RXGate(angle)):
        SessionEquivalenceLibrary.add_equivalence(RXGate(angle), rule)


def _implied_pairs(noisy: set[Qubits], width: int) -> set[Qubits]:
    """The couplers of a simulator that has no coupling map: all, unless the noise is a device's."""
    size, graph = 1 + max(map(max, noisy)), rx.PyGraph()
    graph.extend_from_edge_list([(a, b) for a, b in noisy])
    if size < 3 or not rx.is_connected(graph):
        return set(permutations(range(max(width, size)), 2))
    # Further qubits hang on the last one, so that no route through them avoids the noise.
    return noisy | set(permutations(range(size - 1, width), 2))


def _directed(pairs: set[Qubits], own: set[Qubits | None], noisy: set[Qubits]) -> list[Qubits]:
    """Where a gate may act: on a noisy coupler, only in a direction in which it has noise."""
    both = pairs | {on[::-1] for on in pairs}
    ideal = {on for on in pairs if None in own or not (on in noisy or on[::-1] in noisy)}
    return sorted(ideal | (both & own))


def _cost(noise: ModelNoise, gate: Instruction, qubits: Qubits) -> InstructionProperties:
    if gate.name == "measure":
        zero, one = noise.readout(qubits[0])[1] @ np.array([[1, 1], [0, 0], [0, 0], [1, -1]])
        return InstructionProperties(error=(zero + 1 - one) / 2)
    channel = noise.after(gate, qubits) if isinstance(gate, Gate) else None
    return InstructionProperties(error=0.0 if channel is None else gate_error(channel))


def _width(operation: Instruction | type) -> int | None:
    return None if isinstance(operation, type) else operation.num_qubits
