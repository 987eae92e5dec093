"""When the qubits of a circuit wait, if every gate runs as late as possible."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from qiskit.circuit import CircuitInstruction, QuantumCircuit, Qubit
from qiskit.transpiler import Target
from qiskit.utils import apply_prefix

# Shorter waits are rounding errors.
_PICOSECOND = 1e-12
_NO_ACTION = ("delay", "barrier")
# IBM twirls two-qubit gates only if they are Clifford gates.
TWIRLED_GATES = ("cx", "cz", "ecr", "iswap")


class Gap(NamedTuple):
    """A qubit waits, through so many twirled `layers` of two-qubit gates."""

    qubit: int
    seconds: float
    layers: int


def with_gaps(circuit: QuantumCircuit, target: Target) -> Iterator[CircuitInstruction | Gap]:
    """The circuit's steps, with a gap for each delay and for each other wait in its schedule.

    Waits before a qubit's first operation or after its last have no effect, and are left out.
    Layers are counted as by IBM's "active-accum" twirling: from the qubit's first two-qubit gate
    to the circuit's last, and here all of one length.
    """
    steps, index = list(circuit.data), {qubit: at for at, qubit in enumerate(circuit.qubits)}
    # Time runs backwards from the end. A gap is a qubit, and when it stops and starts to wait.
    clock: defaultdict[object, float] = defaultdict(float)
    depth: defaultdict[Qubit, int] = defaultdict(int)
    gaps, awaited, first, last = [], set[Qubit](), 0.0, float("inf")
    for step in reversed(steps):
        qubits, wires = step.qubits, step.qubits + step.clbits
        end = max(map(clock.__getitem__, wires), default=0.0)
        start = end + _seconds(step, tuple(map(index.__getitem__, qubits)), target)
        since = start if step.name == "delay" else end
        gaps.append([(q, clock[q], since) for q in qubits if q in awaited])
        clock.update(dict.fromkeys(wires, start))
        if step.name not in _NO_ACTION:
            awaited.update(qubits)
        if step.name in TWIRLED_GATES:
            depth.update(dict.fromkeys(qubits, 1 + max(map(depth.__getitem__, qubits))))
            first, last = max(first, start), min(last, end)
    layer = (first - last) / max(depth.values()) if first > last else float("inf")

    started, entangled = set[Qubit](), set[Qubit]()
    for step, own in zip(steps, reversed(gaps), strict=True):
        if step.name != "delay":
            yield step
        if step.name not in _NO_ACTION:
            started.update(step.qubits)
        if step.name in TWIRLED_GATES:
            entangled.update(step.qubits)
        for qubit, until, since in own:
            cut = min(max(until, last), since) if qubit in entangled else since
            if since - cut > _PICOSECOND:
                yield Gap(index[qubit], since - cut, max(1, round((since - cut) / layer)))
            if cut - until > _PICOSECOND and qubit in started:
                yield Gap(index[qubit], cut - until, 0)


def _seconds(step: CircuitInstruction, qubits: tuple[int, ...], target: Target) -> float:
    if step.name == "delay":
        length, unit = step.operation.duration, step.operation.unit
        return length * (target.dt or 0) if unit == "dt" else apply_prefix(length, unit)
    cost = target[step.name].get(qubits) if step.name in target else None
    return (cost and cost.duration) or 0.0
