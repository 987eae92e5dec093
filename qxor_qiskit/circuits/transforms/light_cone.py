"""Which gates can change an observable: its backward light cone.

Carried back through a circuit, an observable acts on each qubit as the identity, diagonally, or in
a general way. A gate that commutes with it there has no effect. Knowing that diagonal gates commute
with each other is what keeps the cone of k layered Ising steps to 2k + 1 qubits, not 4k.
"""

from collections.abc import Iterable, Iterator, Sequence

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
        for qubit in changes:
            flipped[qubit] |= mask
        for qubit in (*changes, *reads):
            touched[qubit] |= mask
        masks.append(mask)
    return masks[::-1]


def prune(circuit: QuantumCircuit, qubits: Iterable[int]) -> QuantumCircuit:
    """The unmeasured `circuit` without the gates that cannot change the state of `qubits`.

    The width stays the same, and so do barriers. Parameters leave with their last gate.
    """
    wanted = set(qubits)
    if not wanted <= set(range(circuit.num_qubits)):
        raise invalid("qubits", f"indices below {circuit.num_qubits}", sorted(wanted))
    observed = [int(qubit in wanted) for qubit in range(circuit.num_qubits)]
    footprints = [_footprint(circuit, instruction) for instruction in circuit.data]
    masks = reach(footprints, observed, observed.copy())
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
