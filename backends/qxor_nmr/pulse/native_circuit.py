"""A native circuit, checked against a device and split into its shape and its numbers."""

from dataclasses import dataclass
from typing import NamedTuple

from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction
from qiskit.circuit.parameterexpression import ParameterValueType
from qiskit.utils import apply_prefix

from qxor_common.checks import invalid
from qxor_nmr.device import NMRDevice

_NATIVE = (
    *("rx", "ry", "r", "rz", "cx", "rzz", "ising", "r_trim", "designed", "rzz_trim"),
    *("play", "delay", "barrier", "id", "detect", "measure"),
)


class Operation(NamedTuple):
    name: str
    spins: tuple[int, ...]
    arguments: range
    slices: tuple[tuple[float, ...], ...] = ()  # those of a `DesignedPulse`


@dataclass(frozen=True)
class CircuitShape:
    """What circuits that differ only in their numbers have in common."""

    operations: tuple[Operation, ...]
    measured: tuple[tuple[int, int], ...]  # (spin, clbit)


def read_circuit(
    circuit: QuantumCircuit, device: NMRDevice
) -> tuple[CircuitShape, list[ParameterValueType]]:
    """The circuit's shape, and the arguments that its operations index. Refuses the unplayable."""
    if not isinstance(circuit, QuantumCircuit):
        raise invalid("circuit", "a QuantumCircuit", circuit)
    device.check_width(circuit.num_qubits)
    spin_of = {qubit: index for index, qubit in enumerate(circuit.qubits)}
    operations = []
    arguments: list[ParameterValueType] = []
    spin_in_clbit = {}
    being_read: set[int] = set()
    for instruction in circuit.data:
        name, spins = instruction.name, tuple(spin_of[qubit] for qubit in instruction.qubits)
        _check_native(instruction, spins, device)
        if name not in ("measure", "barrier", "delay") and not being_read.isdisjoint(spins):
            raise ValueError(
                f"`{name}` acts on qubit {min(being_read.intersection(spins))} after its "
                "measurement, but an NMR machine reads its spins once, at the end"
            )
        if name == "delay" and spins[0] in being_read:
            continue  # padding by a scheduler, which must not put off the readout
        if name in ("measure", "detect"):
            being_read.update(spins)
        if name == "measure":
            spin_in_clbit[circuit.find_bit(instruction.clbits[0]).index] = spins[0]
            continue
        first = len(arguments)
        slices: tuple[tuple[float, ...], ...] = ()
        if name == "designed":
            slices = tuple(map(tuple, instruction.params[2].tolist()))
            arguments += instruction.params[3].tolist()
        else:
            arguments += [_seconds(instruction)] if name == "delay" else instruction.params
        operations.append(Operation(name, spins, range(first, len(arguments)), slices))
    measured = tuple((spin, clbit) for clbit, spin in sorted(spin_in_clbit.items()))
    return CircuitShape(tuple(operations), measured), arguments


def _check_native(
    instruction: CircuitInstruction, spins: tuple[int, ...], device: NMRDevice
) -> None:
    name = instruction.name
    if name == "reset" or instruction.is_control_flow():
        raise ValueError(
            f"`{name}` cannot run on an NMR machine, which prepares and reads a whole ensemble "
            "once for each circuit"
        )
    if name not in _NATIVE:
        raise ValueError(
            f"`{name}` is not native to device {device.name!r}: "
            "call transpile(circuit, backend) first"
        )
    if name == "designed":
        _, own, _, frames = instruction.params
        if (tuple(own), len(frames)) != (spins, device.n_spins):
            raise ValueError(
                f"pulses designed for spins {own.tolist()} of {len(frames)} cannot act on "
                f"{list(spins)} of device {device.name!r}: transpile the original circuit for it"
            )
    elif name != "barrier" and len(spins) == 2 and not device.j_hz(*spins):
        raise ValueError(
            f"`{name}` needs a J coupling between spins {spins[0]} and {spins[1]}, "
            f"but device {device.name!r} has none"
        )
    if name == "ising" and len(device.couplings) > 1:
        raise ValueError(
            f"`ising` is one pulse only where no other coupling acts, but device {device.name!r} "
            "has others: call transpile(circuit, backend) first"
        )


def _seconds(delay: CircuitInstruction) -> ParameterValueType:
    unit = delay.operation.unit
    if unit in ("dt", "expr"):
        raise invalid("unit", "a unit of time such as 's' or 'us' for a delay on NMR", unit)
    return delay.params[0] * apply_prefix(1.0, unit)
