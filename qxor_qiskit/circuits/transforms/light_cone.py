"""Which gates can change an observable: its backward light cone.

Carried back through a circuit, an observable acts on each qubit as the identity, diagonally, or in
a general way. A gate that commutes with it there has no effect. Knowing that diagonal gates commute
with each other is what keeps the cone of k layered Ising steps to 2k + 1 qubits, not 4k.

A *mask* is a set of qubits, gates or observables, held as the bits of a Python integer.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from qiskit.circuit import CircuitInstruction, ControlledGate, QuantumCircuit

from qxor_common.checks import invalid
from qxor_qiskit._typing import BoolArray

# The qubits whose computational-basis value a gate can change, and those that it only reads.
Footprint = tuple[Sequence[int], Sequence[int]]

_DIAGONAL = frozenset({"id", "z", "s", "sdg", "t", "tdg", "p", "u1", "rz", "rzz"})


def reach(footprints: Sequence[Footprint], flipped: list[int], touched: list[int]) -> list[int]:
    """For each gate, the observables that it can change, as a bit mask.

    `touched[q]` is the mask of the observables that act on qubit q, and `flipped[q]` of those that
    do so with X or Y. Both lists are carried back, in place, to the start of the circuit.
    """
    masks = []
    for changes, reads in reversed(footprints):
        mask = 0
        for qubit in changes:
            mask |= touched[qubit]
        for qubit in reads:
            mask |= flipped[qubit]
        if mask:
            for qubit in changes:
                flipped[qubit] |= mask
                touched[qubit] |= mask
            for qubit in reads:
                touched[qubit] |= mask
        masks.append(mask)
    return masks[::-1]


def in_light_cone(footprints: Sequence[Footprint], qubits: Iterable[int], width: int) -> list[int]:
    """For each gate on `width` qubits, 1 if it can change the state of `qubits`, and else 0."""
    wanted = set(qubits)
    observed = [int(qubit in wanted) for qubit in range(width)]
    return reach(footprints, observed, observed.copy())


def qubit_cones(gates: Sequence[Sequence[int]], width: int) -> list[int]:
    """For each qubit, the mask of the qubits in its light cone, given only each gate's qubits."""
    cones = [1 << qubit for qubit in range(width)]
    # Carrying each qubit back through the reversed circuit carries it forwards through this one.
    reach([(qubits, ()) for qubits in reversed(gates) if len(qubits) > 1], cones.copy(), cones)
    return cones


def independent_groups(x: int, z: int, x_cones: Sequence[int], z_cones: Sequence[int]) -> list[int]:
    """The qubits of the Pauli with masks `x` and `z`, as masks of groups whose cones do not meet.

    `x_cones[q]` is the light cone of X or Y on qubit q, and `z_cones[q]` that of Z.
    """
    groups: dict[int, int] = {}
    for qubit in bits(x | z):
        group, cone = 1 << qubit, (x_cones if x >> qubit & 1 else z_cones)[qubit]
        for other in list(groups):
            if groups[other] & cone:
                group, cone = group | other, cone | groups.pop(other)
        groups[group] = cone
    return list(groups)


def prune(circuit: QuantumCircuit, qubits: Iterable[int]) -> QuantumCircuit:
    """The unmeasured `circuit` without the gates that cannot change the state of `qubits`.

    The width stays the same, and so do barriers. Parameters leave with their last gate.
    """
    wanted = set(qubits)
    if not wanted <= set(range(circuit.num_qubits)):
        raise invalid("qubits", f"indices below {circuit.num_qubits}", sorted(wanted))
    footprints = list(map(partial(_footprint, circuit), circuit.data))
    masks = in_light_cone(footprints, wanted, circuit.num_qubits)
    pruned = circuit.copy_empty_like()
    for instruction, mask in zip(circuit.data, masks, strict=True):
        if mask or instruction.is_directive():
            pruned.append(instruction, copy=False)
    return pruned


def bits(mask: int) -> Iterator[int]:
    """The positions of the set bits, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def to_mask(positions: Iterable[int]) -> int:
    mask = 0
    for position in positions:
        mask |= 1 << position
    return mask


def row_masks(table: BoolArray) -> list[int]:
    packed = np.packbits(table, axis=1, bitorder="little")
    data, size = packed.tobytes(), packed.shape[1]
    return [int.from_bytes(data[k * size : (k + 1) * size], "little") for k in range(len(table))]


def unpack(masks: list[int], width: int) -> BoolArray:
    """The inverse of `row_masks`."""
    size = (width + 7) // 8
    packed = np.frombuffer(b"".join([mask.to_bytes(size, "little") for mask in masks]), np.uint8)
    table = np.unpackbits(packed.reshape(len(masks), size), axis=1, count=width, bitorder="little")
    return table.view(np.bool_)


def transpose(masks: list[int], width: int) -> list[int]:
    return row_masks(unpack(masks, width).T)


def _footprint(circuit: QuantumCircuit, instruction: CircuitInstruction) -> Footprint:
    if instruction.clbits:
        raise ValueError(f"`circuit` must be unmeasured, but has a {instruction.name!r}")
    if instruction.is_directive():
        return (), ()
    qubits = [circuit.find_bit(qubit).index for qubit in instruction.qubits]
    if not instruction.is_standard_gate():
        return qubits, ()
    gate, n_controls = instruction.operation, 0
    if isinstance(gate, ControlledGate):
        gate, n_controls = gate.base_gate, gate.num_ctrl_qubits
    return ((), qubits) if gate.name in _DIAGONAL else (qubits[n_controls:], qubits[:n_controls])
