"""When the qubits of a circuit wait, if every gate runs as late as possible."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qiskit.circuit import CircuitInstruction
from qiskit.circuit.library import XGate
from qiskit.transpiler import Target

from qxor_qiskit.execution.noisy.channels import Numbered
from qxor_qiskit.execution.transpilation.targets import step_seconds

# Times are counted in whole picoseconds, so that equal waits are known as such.
_TICK = 1e-12
_NO_ACTION = ("delay", "barrier")
_PULSE = CircuitInstruction(XGate())
# IBM twirls two-qubit gates only if they are Clifford gates.
TWIRLED_GATES = ("cx", "cz", "ecr", "iswap")


class Gap(NamedTuple):
    """A qubit waits, through so many twirled `layers` of two-qubit gates."""

    seconds: float
    layers: int


def with_gaps(steps: Sequence[Numbered], target: Target, echoes: bool) -> Iterator[Numbered]:
    """The steps, with a `Gap` for each delay and for each other wait in their schedule.

    Waits before a qubit's first operation or after its last have no effect, and are left out.
    With `echoes`, a wait that has room gets X pulses at a quarter and at three quarters of it.
    Layers are counted as by IBM's "active-accum" twirling: from the qubit's first two-qubit gate
    to the circuit's last, and here all of one length.
    """
    waits, last, layer = _waits(steps, target)
    # The name of each qubit's latest operation.
    latest: dict[int, str] = {}
    entangled: set[int] = set()

    def gaps(qubit: int, until: float, since: float) -> Iterator[Numbered]:
        cut = min(max(until, last), since) if qubit in entangled else since
        if since > cut:
            yield Gap(_TICK * (since - cut), max(1, round((since - cut) / layer))), (qubit,)
        if cut > until:
            yield Gap(_TICK * (cut - until), 0), (qubit,)

    for (step, qubits), own in zip(steps, waits, strict=True):
        if (name := step.name) != "delay":
            yield step, qubits
        if name not in _NO_ACTION:
            latest.update(dict.fromkeys(qubits, name))
        if name in TWIRLED_GATES:
            entangled.update(qubits)
        for qubit, until, since in own:
            if qubit not in latest:
                continue
            pulse = _ticks(_PULSE, (qubit,), target) if echoes else 0
            quarter = (since - until - 2 * pulse) // 4
            # A qubit that has just been reset has no phase to keep.
            if pulse and quarter > 0 and latest[qubit] != "reset":
                for share in (quarter, 2 * quarter):
                    yield from gaps(qubit, since - share, since)
                    yield _PULSE, (qubit,)
                    since -= share + pulse
            yield from gaps(qubit, until, since)


def _waits(
    steps: Sequence[Numbered], target: Target
) -> tuple[list[list[tuple[int, int, int]]], float, float]:
    """The waits after each step, when the last twirled gate ends, and the length of a layer.

    Time runs backwards from the end. A wait is a qubit, and when it stops and starts to wait.
    """
    clock: defaultdict[object, int] = defaultdict(int)
    depth: defaultdict[int, int] = defaultdict(int)
    lengths: dict[tuple[str, tuple[int, ...]], int] = {}
    waits, awaited, first, last = [], set[int](), 0, float("inf")
    for step, qubits in reversed(steps):
        name, wires = step.name, qubits + step.clbits
        if name == "delay" or (name, qubits) not in lengths:
            lengths[name, qubits] = _ticks(step, qubits, target)
        end = max(map(clock.__getitem__, wires), default=0)
        start = end + lengths[name, qubits]
        since = start if name == "delay" else end
        waits.append([(q, clock[q], since) for q in qubits if since > clock[q] and q in awaited])
        clock.update(dict.fromkeys(wires, start))
        if name not in _NO_ACTION:
            awaited.update(qubits)
        if name in TWIRLED_GATES:
            depth.update(dict.fromkeys(qubits, 1 + max(map(depth.__getitem__, qubits))))
            first, last = max(first, start), min(last, end)
    layer = (first - last) / max(depth.values()) if first > last else float("inf")
    return waits[::-1], last, layer


def _ticks(step: CircuitInstruction, qubits: tuple[int, ...], target: Target) -> int:
    return round((step_seconds(step, qubits, target) or 0.0) / _TICK)
