"""From a transpiled circuit and its noise to a schedule of fixed channels and z rotations."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from qiskit.circuit import (
    CircuitInstruction,
    Gate,
    Instruction,
    Parameter,
    ParameterExpression,
    QuantumCircuit,
)
from qiskit.circuit.library import SXGate
from qiskit.quantum_info import Operator

from qxor_common.expressions import Formula, is_unbound
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.transforms.light_cone import in_light_cone, qubit_cones
from qxor_qiskit.execution.noisy import channels
from qxor_qiskit.execution.noisy.channels import FACTORS, IDENTITY, ZERO_STATE, Noise, Product

_MAX_CHANNEL_QUBITS = 4
_SX = channels.unitary_channel(SXGate().to_matrix())


class NoisyStep(NamedTuple):
    """A fixed channel or, if `channel` is None, a z rotation by the angle with that index."""

    qubits: tuple[int, ...]
    channel: FloatArray | None
    angle: int = -1

    @property
    def fixed(self) -> FloatArray:
        """`channel`, of a step that is known to have one."""
        assert self.channel is not None
        return self.channel


@dataclass(frozen=True, eq=False)
class NoisyCircuit:
    """A circuit on qubits that are numbered along the line, or as nearly as can be.

    Attributes:
        starts: For each qubit, its steps before its first two-qubit gate.
        body: All other steps in the light cone of the measurements.
        readouts: For each bit, its qubit and the chances of reading 0 and 1. They include the
            qubit's last fixed channels, so a circuit's bases differ only here.
        formulas: The angles of the z rotations.
    """

    starts: list[list[NoisyStep]]
    body: list[NoisyStep]
    readouts: list[tuple[int, FloatArray]]
    formulas: list[Formula]

    def angles(self, values: FloatArray, is_example: bool = False) -> FloatArray:
        """Shaped (angles, rows), from rows of parameter values. An example row may be invalid."""
        table, columns = np.empty((len(self.formulas), len(values))), list(values.T)
        for row, formula in zip(table, self.formulas, strict=True):
            try:
                row[:] = formula.value(columns)
            except ValueError:
                if not is_example:
                    raise
                row[:] = 1.0
        return table

    def factors(self, product: Product) -> dict[int, FloatArray]:
        """For each qubit of a product, its factor as a function of that qubit's state."""
        return {self.readouts[bit][0]: self._factors[bit, kind] for bit, kind in product}

    def start_states(self, qubit: int, angles: FloatArray) -> list[FloatArray]:
        """The qubit's state at first, and after each of its first steps, shaped (4, rows)."""
        states = [np.repeat(ZERO_STATE[:, None], angles.shape[1], axis=1)]
        for step in self.starts[qubit]:
            if step.channel is None:
                states.append(state := states[-1].copy())
                turn(state[1], state[2], angles[step.angle])
            else:
                states.append(step.channel @ states[-1])
        return states

    @cached_property
    def key(self) -> Hashable:
        """Circuits with equal keys differ only in their `readouts`."""
        digest = hashlib.sha256(repr(list(map(len, self.starts))).encode())
        for qubits, channel, angle in chain(*self.starts, self.body):
            digest.update(f"{qubits}{angle}".encode())
            digest.update(b"" if channel is None else channel.tobytes())
        return digest.digest(), *(formula.key for formula in self.formulas)

    @cached_property
    def _factors(self) -> FloatArray:
        return FACTORS @ np.array([chances for _, chances in self.readouts])

    @cached_property
    def body_angles(self) -> list[int]:
        return [step.angle for step in self.body if step.channel is None]

    @cached_property
    def cones(self) -> list[int]:
        """For each qubit, the mask of the qubits in its light cone."""
        return qubit_cones([step.qubits for step in self.body], len(self.starts))


def turn(x: FloatArray, y: FloatArray, angles: FloatArray) -> None:
    """Rotate the X and Y parts of a state about z, in place."""
    cos, sin = np.cos(angles).astype(x.dtype), np.sin(angles).astype(x.dtype)
    to_y = sin * x
    x *= cos
    x -= sin * y
    y *= cos
    y += to_y


def lower(
    circuit: QuantumCircuit, parameters: Sequence[Parameter], measured: Sequence[int], noise: Noise
) -> NoisyCircuit:
    """Bit k is read from the qubit `measured[k]`. A row has a value for each of `parameters`."""
    angles: list[ParameterExpression] = []
    # By a standard gate's name, label and qubits: its error, with the gate itself if that is fixed.
    known: dict[tuple[object, ...], list[NoisyStep]] = {}
    steps: list[NoisyStep] = []
    for step, qubits in noise.inserted(circuit):
        if isinstance(step, channels.Wait):
            steps += [_z_turn(angle, qubits, angles) for angle in step.angles]
            steps.append(NoisyStep(qubits, step.decay))
        elif step.is_standard_gate():
            name, own = step.name, step.params
            if (key := (name, step.label, qubits)) not in known:
                known[key] = _errors(step, qubits, noise, is_with_gate=not own)
            if name == "rz":
                steps.append(_z_turn(own[0], qubits, angles))
            elif own:
                steps += _ideal_steps(step.operation, qubits, angles)
            steps += known[key]
        elif step.name != "measure" and not step.is_directive():
            steps += _ideal_steps(step.operation, qubits, angles)
            steps += _errors(step, qubits, noise, is_with_gate=False)
    steps, ends = _without_ends(steps, measured)
    steps = fuse(steps)
    footprints = [(one.qubits, ()) for one in steps]
    steps = list(compress(steps, in_light_cone(footprints, measured, circuit.num_qubits)))
    place = _places(steps, measured)
    starts: list[list[NoisyStep]] = [[] for _ in place]
    body: list[NoisyStep] = []
    met: set[int] = set()
    for one in (placed(one, [place[qubit] for qubit in one.qubits]) for one in steps):
        if len(one.qubits) > 1:
            met.update(one.qubits)
        (body if one.qubits[0] in met else starts[one.qubits[0]]).append(one)
    column = {parameter: index for index, parameter in enumerate(parameters)}
    readouts = [(place[qubit], noise.readout(qubit) @ ends[qubit]) for qubit in measured]
    return NoisyCircuit(starts, body, readouts, [Formula(angle, column) for angle in angles])


def fuse(steps: Iterable[NoisyStep]) -> list[NoisyStep]:
    """Multiply out runs of fixed channels on the same qubits, with the one-qubit ones around."""
    fused: list[NoisyStep] = []
    last: dict[int, int] = {}
    waiting: dict[int, FloatArray] = {}

    def flush(qubit: int) -> None:
        if (channel := waiting.pop(qubit, None)) is None:
            return
        if qubit in last and (before := fused[last[qubit]]).channel is not None:
            parts = [channel if other == qubit else IDENTITY for other in before.qubits]
            product = channels.side_by_side(parts) @ before.channel
            fused[last[qubit]] = NoisyStep(before.qubits, product)
        else:
            fused.append(NoisyStep((qubit,), channel))

    for step in steps:
        qubits, channel = step.qubits, step.channel
        if channel is None:
            flush(qubits[0])
        elif len(qubits) == 1:
            waiting[qubits[0]] = channel @ waiting[qubits[0]] if qubits[0] in waiting else channel
            continue
        else:
            if not waiting.keys().isdisjoint(qubits):
                channel = channel @ channels.side_by_side(
                    [waiting.pop(q, IDENTITY) for q in qubits]
                )
            step, index = placed(NoisyStep(qubits, channel), qubits), last.get(qubits[0], -1)
            is_run = all(last.get(qubit) == index for qubit in qubits)
            if is_run and fused[index].qubits == step.qubits:
                fused[index] = NoisyStep(step.qubits, step.fixed @ fused[index].fixed)
                continue
        last.update(dict.fromkeys(qubits, len(fused)))
        fused.append(step)
    for qubit in list(waiting):
        flush(qubit)
    return fused


def placed(step: NoisyStep, qubits: Sequence[int]) -> NoisyStep:
    """The step on these qubits in place of its own, with them sorted."""
    ordered = sorted(qubits)
    if step.channel is None or ordered == list(qubits):
        return NoisyStep(tuple(qubits), step.channel, step.angle)
    order = list(map(qubits.index, ordered))
    return NoisyStep(tuple(ordered), channels.reordered(step.channel, order))


class Entering(NamedTuple):
    qubit: int


class Leaving(NamedTuple):
    qubit: int
    is_read: bool


Event = Entering | NoisyStep | Leaving


def schedule(circuit: NoisyCircuit) -> list[Event]:
    """An order of steps that keeps few qubits in memory: each enters late and leaves early.

    It greedily finishes the qubit whose light cone brings in the fewest others. A shallow circuit
    on a line then needs about as many qubits at once as it has layers, whatever its width.
    """
    width = len(circuit.starts)
    # Each qubit's last step, and for each step those just before it on its qubits.
    cones, last = circuit.cones, [-1] * width
    earlier = []
    for index, step in enumerate(circuit.body):
        earlier.append([last[qubit] for qubit in step.qubits])
        for qubit in step.qubits:
            last[qubit] = index
    read = {qubit for qubit, _ in circuit.readouts}
    events: list[Event] = []
    entered, done, left = 0, {-1}, set(range(width))

    def run(step: NoisyStep | None, qubits: tuple[int, ...], index: int) -> None:
        nonlocal entered
        for qubit in qubits:
            if not entered >> qubit & 1:
                events.append(Entering(qubit))
                entered |= 1 << qubit
        if step:
            events.append(step)
        for qubit in qubits:
            if last[qubit] == index:
                events.append(Leaving(qubit, qubit in read))
                left.remove(qubit)

    while left:
        chosen = min(left, key=lambda qubit: ((cones[qubit] & ~entered).bit_count(), qubit))
        if last[chosen] < 0:
            run(None, (chosen,), -1)
        stack = [last[chosen]]
        while stack:
            if stack[-1] in done:
                stack.pop()
            elif waiting := [index for index in earlier[stack[-1]] if index not in done]:
                stack += waiting[::-1]
            else:
                done.add(index := stack.pop())
                run(circuit.body[index], circuit.body[index].qubits, index)
    return events


def _without_ends(
    steps: Sequence[NoisyStep], measured: Sequence[int]
) -> tuple[list[NoisyStep], dict[int, FloatArray]]:
    """The steps but for each measured qubit's last fixed one-qubit channels, and their products."""
    ends, unmet, kept = dict.fromkeys(measured, IDENTITY), set(measured), []
    for step in reversed(steps):
        qubit, *others = step.qubits
        if qubit in unmet and not others and step.channel is not None:
            ends[qubit] = ends[qubit] @ step.channel
        else:
            unmet.difference_update(step.qubits)
            kept.append(step)
    return kept[::-1], ends


def _errors(
    step: CircuitInstruction, qubits: tuple[int, ...], noise: Noise, is_with_gate: bool
) -> list[NoisyStep]:
    channel = noise.after(step.operation, qubits)
    if is_with_gate:
        gate = channels.unitary_channel(step.matrix)
        channel = gate if channel is None else channel @ gate
    return [] if channel is None else [NoisyStep(qubits, channel)]


def _z_turn(
    angle: ParameterExpression | float, qubits: tuple[int, ...], angles: list[ParameterExpression]
) -> NoisyStep:
    """An unbound angle joins `angles`."""
    if not is_unbound(angle):
        return NoisyStep(qubits, channels.z_turn(float(angle)))
    angles.append(angle)
    return NoisyStep(qubits, None, len(angles) - 1)


def _ideal_steps(
    operation: Instruction, qubits: tuple[int, ...], angles: list[ParameterExpression]
) -> Iterator[NoisyStep]:
    z_turn = partial(_z_turn, qubits=qubits, angles=angles)
    # `is_parameterized` overlooks the angle of a controlled gate.
    is_free = any(isinstance(one, ParameterExpression) for one in operation.params)
    if operation.name in ("rz", "p", "u1"):
        yield z_turn(operation.params[0])
    elif operation.name in ("u", "u3"):
        theta, phi, lam = operation.params
        yield from (z_turn(lam), NoisyStep(qubits, _SX), z_turn(theta))
        yield from (NoisyStep(qubits, _SX.T), z_turn(phi))
    elif operation.name in ("delay", "global_phase"):
        return
    elif isinstance(operation, Gate) and (is_free or len(qubits) > 2):
        inner = operation.definition
        for step in inner.data:
            own = tuple(qubits[inner.find_bit(qubit).index] for qubit in step.qubits)
            yield from _ideal_steps(step.operation, own, angles)
    elif isinstance(operation, Gate):
        yield NoisyStep(qubits, channels.unitary_channel(Operator(operation).data))
    elif len(qubits) <= _MAX_CHANNEL_QUBITS:
        yield NoisyStep(qubits, channels.general_channel(operation))
    else:
        raise ValueError(
            f"a rehearsal takes channels on at most {_MAX_CHANNEL_QUBITS} qubits, "
            f"but `{operation.name}` acts on {len(qubits)}"
        )


def _places(steps: Sequence[NoisyStep], measured: Sequence[int]) -> dict[int, int]:
    """Number the qubits in use so that coupled ones are close, as Cuthill-McKee does."""
    neighbours: dict[int, set[int]] = {qubit: set() for qubit in measured}
    for step in steps:
        for qubit in step.qubits:
            neighbours.setdefault(qubit, set()).update(step.qubits)

    def outwards(start: int) -> list[int]:
        order = [start]
        for qubit in order:
            new = neighbours[qubit].difference(order)
            order += sorted(new, key=lambda other: (len(neighbours[other]), other))
        return order

    places: dict[int, int] = {}
    for qubit in sorted(neighbours):
        if qubit not in places:
            # The farthest qubit from any other is an end of the line.
            for one in outwards(outwards(qubit)[-1]):
                places[one] = len(places)
    return places
