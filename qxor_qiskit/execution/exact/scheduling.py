"""Ordering a cone's gates: into stages that fit in the processor's cache, and those into layers.

A stage changes only its *inner* qubits. For each value of the others, the *outer* qubits, those
amplitudes are then a small state of their own, and the kernels treat it as they treat another row.
A narrow cone is one stage with no outer qubits.

The gates of a layer commute. A CNOT only permutes amplitudes, so it is never run. Instead a `Frame`
tracks where each qubit's value lies in an amplitude's index, and later gates are written in those
terms.
"""

from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from qxor_qiskit.circuits.transforms.light_cone import bits, to_mask
from qxor_qiskit.execution.exact.cones import Cone, Observable
from qxor_qiskit.execution.exact.lowering import BasicGate, GateKind

INNER_QUBITS = 12  # Eight such states take 512 KiB.
UNCUT_QUBITS = 14  # Up to here, a slower cache costs less than copying states in and out.


class Stage(NamedTuple):
    inner: list[int]
    outer: list[int]
    preparation: list[BasicGate]  # The one-qubit gates that make the product state it starts from.
    gates: list[BasicGate]
    observables: list[Observable]


def anchor(observable: Observable, qubits: list[int]) -> int:
    """The qubit of the cone by whose value the amplitudes are paired to read `observable`."""
    return next(bits(observable.x or observable.z), qubits[0])


def cut_into_stages(cone: Cone, trained: Set[int], from_states: bool = False) -> list[Stage]:
    preparation: list[BasicGate] = []
    gates = cone.gates
    if not from_states:
        preparation, gates = _split_preparation(gates, trained)
    if len(cone.qubits) <= UNCUT_QUBITS:
        return [Stage(cone.qubits, [], preparation, gates, cone.observables)]
    stages: list[Stage] = []
    observables = cone.observables
    while observables or gates or not stages:
        choice = _Choice(cone.qubits)
        now, gates = choice.take_gates(gates)
        read, observables = choice.take_observables(observables)
        spare = [qubit for qubit in cone.qubits if not choice.inner >> qubit & 1]
        n_filling = INNER_QUBITS - choice.inner.bit_count()
        inner = sorted([*bits(choice.inner), *spare[:n_filling]])
        stages.append(Stage(inner, spare[n_filling:], preparation, now, read))
        preparation = []
    return stages


class _Choice:
    """Chooses one stage's inner qubits, first come first served, and what can run with them."""

    def __init__(self, qubits: list[int]) -> None:
        self.inner = 0
        self._qubits = qubits
        self._changed_later = 0
        self._read_later = 0

    def take_gates(self, gates: list[BasicGate]) -> tuple[list[BasicGate], list[BasicGate]]:
        now: list[BasicGate] = []
        later: list[BasicGate] = []
        for index, gate in enumerate(gates):
            if self._changed_later.bit_count() == len(self._qubits):
                return now, later + gates[index:]
            changes, reads = map(to_mask, gate.footprint)
            # A phase may read outer qubits: they only set the sign of its angle.
            if self._admit(changes, reads, 0 if gate.kind is GateKind.PHASE else changes | reads):
                now.append(gate)
            else:
                later.append(gate)
                self._changed_later |= changes
                self._read_later |= reads
        return now, later

    def take_observables(
        self, observables: list[Observable]
    ) -> tuple[list[Observable], list[Observable]]:
        now: list[Observable] = []
        later: list[Observable] = []
        for observable in observables:
            needs = observable.x | 1 << anchor(observable, self._qubits)
            (now if self._admit(observable.x, observable.z, needs) else later).append(observable)
        return now, later

    def _admit(self, changes: int, reads: int, needs: int) -> bool:
        must_wait = (changes | reads) & self._changed_later or changes & self._read_later
        if must_wait or (self.inner | needs).bit_count() > INNER_QUBITS:
            return False
        self.inner |= needs
        return True


class Frame:
    """Inner qubit q has the value parity(index & z[q]), and index ^ x[q] flips it alone."""

    def __init__(self, stage: Stage) -> None:
        self.x = {qubit: 1 << bit for bit, qubit in enumerate(stage.inner)}
        self.z = self.x.copy()
        self._outer = {qubit: 1 << bit for bit, qubit in enumerate(stage.outer)}

    def apply_cnot(self, control: int, target: int) -> None:
        self.x[control] ^= self.x[target]
        self.z[target] ^= self.z[control]

    def parity_masks(self, qubits: Iterable[int]) -> tuple[int, int]:
        """The masks of the index and of the outer qubits whose joint parity is that of `qubits`."""
        inner = outer = 0
        for qubit in qubits:
            if qubit in self.z:
                inner ^= self.z[qubit]
            else:
                outer ^= self._outer[qubit]
        return inner, outer


class Mixer(NamedTuple):
    """A rotation or a matrix, with its qubits' masks in the frame of its time."""

    gate: BasicGate
    x: list[int]
    z: list[int]
    spectators: list[int]  # For a matrix, the x masks of the other qubits.


class PhaseTerm(NamedTuple):
    z: int
    outer: int
    source: int


@dataclass
class Layer:
    """Phases, with their summed scales, and then mixers that act on separate qubits."""

    phases: defaultdict[PhaseTerm, float] = field(default_factory=lambda: defaultdict(float))
    mixers: list[Mixer] = field(default_factory=list)
    x: list[int] = field(default_factory=list)  # The mixers' masks.
    z: list[int] = field(default_factory=list)


def schedule(stage: Stage) -> tuple[list[Layer], Frame]:
    """Put each gate in the earliest layer that it can commute back to."""
    frame = Frame(stage)
    layers = [Layer()]
    for gate in stage.gates:
        if gate.kind is GateKind.CNOT:
            frame.apply_cnot(*gate.qubits)
            continue
        # The last layer is kept free of mixers, so that every gate finds a place.
        index = len(layers) - 1
        if gate.kind is GateKind.PHASE:
            inner, outer = frame.parity_masks(gate.qubits)
            while index and not _clash([inner], layers[index - 1].x):
                index -= 1
            layers[index].phases[PhaseTerm(inner, outer, gate.source)] += gate.scale
            continue
        x = [frame.x[qubit] for qubit in gate.qubits]
        z = [frame.z[qubit] for qubit in gate.qubits]
        while index and not (
            _clash(z, layers[index - 1].x)
            or _clash(x, layers[index - 1].z)
            or _clash(x, [term.z for term in layers[index].phases])
        ):
            index -= 1
        others = stage.inner if gate.kind is GateKind.MATRIX else []
        spectators = [frame.x[qubit] for qubit in others if qubit not in gate.qubits]
        layers[index].mixers.append(Mixer(gate, x, z, spectators))
        layers[index].x += x
        layers[index].z += z
        if layers[-1].mixers:
            layers.append(Layer())
    return layers, frame


class Span:
    """A growing set of independent masks, with XOR as addition."""

    def __init__(self, masks: Iterable[int] = ()) -> None:
        self.basis: list[int] = []
        self.pivots = 0
        self._reduced: list[tuple[int, int, int]] = []
        for mask in masks:
            self.include(mask, len(self.basis) + 1)

    def include(self, mask: int, max_rank: int) -> int | None:
        """Which basis masks sum to `mask`, after adding it if need be; None if there is no room."""
        rest, coordinates = mask, 0
        for pivot, row, row_coordinates in self._reduced:
            if rest & pivot:
                rest ^= row
                coordinates ^= row_coordinates
        if not rest:
            return coordinates
        if len(self.basis) == max_rank:
            return None
        new = 1 << len(self.basis)
        self.basis.append(mask)
        self.pivots |= rest & -rest
        self._reduced.append((rest & -rest, rest, coordinates ^ new))
        return new


def _split_preparation(
    gates: list[BasicGate], trained: Set[int]
) -> tuple[list[BasicGate], list[BasicGate]]:
    """The gates that act on each qubit while it is alone and untrained, and the others."""
    preparation, others = [], []
    started: set[int] = set()
    for gate in gates:
        if len(gate.qubits) > 1 or gate.qubits[0] in started or gate.source in trained:
            started.update(gate.qubits)
            others.append(gate)
        else:
            preparation.append(gate)
    return preparation, others


def _clash(masks: list[int], others: list[int]) -> bool:
    """Whether any X string among one list anticommutes with a Z string in the other."""
    for mask in masks:
        for other in others:
            if (mask & other).bit_count() & 1:
                return True
    return False
