"""Fusing a stage's layers into passes through the state, and packing them for the kernels."""

import operator
from collections.abc import Iterator, Set
from functools import reduce
from itertools import accumulate

import numpy as np

from qxor_qiskit._typing import ComplexArray
from qxor_qiskit.circuits.transforms.light_cone import bits
from qxor_qiskit.execution.exact.cones import Observable
from qxor_qiskit.execution.exact.kernels import bytecode as code
from qxor_qiskit.execution.exact.kernels.bytecode import CONSTANT
from qxor_qiskit.execution.exact.lowering import GateKind, is_negligible
from qxor_qiskit.execution.exact.scheduling import (
    Frame,
    Layer,
    Mixer,
    PhaseTerm,
    Span,
    Stage,
    anchor,
    schedule,
)

# A pass's phases are looked up in a table of 2**rank entries. A fixed table is computed here,
# once. A varying one is computed for every block, so it has to stay far smaller than the state.
_FIXED_RANK = 12
_VARYING_RANK = 7
_ROTATIONS_PER_PASS = 3

_Reading = tuple[int, int, complex, float, float]
_Phases = list[tuple[PhaseTerm, float]]


def assemble(stage: Stage, trained: Set[int], *, is_first: bool, is_last: bool) -> code.Code:
    qubits = sorted(stage.inner + stage.outer)
    layers, frame = schedule(stage)
    address = {qubit: 1 << bit for bit, qubit in enumerate(qubits)}
    assembler = _Assembler(trained, len(stage.inner))
    before = [address[qubit] for qubit in stage.inner]
    assembler.add_walk(before)
    assembler.add_walk(_columns([frame.z.get(qubit, 0) for qubit in qubits], len(before)))
    position = {qubit: index for index, qubit in enumerate(stage.inner + stage.outer)}
    for gate in stage.preparation:
        is_rotation = gate.kind is GateKind.ROTATION
        assembler.add_term(is_rotation, position[gate.qubits[0]], gate.source, gate.scale)
    for layer in layers:
        assembler.add_layer(layer)
    assembler.add_readings(stage.observables, qubits, frame)
    numbers = np.concatenate([np.empty(0, complex), *(a.ravel() for a in assembler.arrays)])
    inverses = [a.conj().T.ravel() for a in assembler.arrays if trained]
    return code.Code(
        n_inner=len(stage.inner),
        n_outer=len(stage.outer),
        is_first=is_first,
        is_last=is_last,
        n_preparing=len(stage.preparation),
        first_trained=min(assembler.trained_passes, default=len(assembler.passes)) * is_first,
        passes=np.array(assembler.passes, code.PASS),
        terms=np.array(assembler.terms, code.TERM),
        angles=np.array(list(assembler.angles), code.ANGLE),
        readings=np.array(assembler.readings, code.READING),
        walks=np.array(assembler.walks, np.int64),
        outer_qubits=np.array([address[qubit] for qubit in stage.outer], np.int64),
        numbers=numbers,
        inverses=np.concatenate([numbers[:0], *inverses]),
    )


class _Assembler:
    def __init__(self, trained: Set[int], n_inner: int) -> None:
        self.passes: list[tuple[int, ...]] = []
        self.trained_passes: list[int] = []
        self.terms: list[tuple[int, int, int]] = []
        self.angles: dict[tuple[int, float, int, bool], int] = {}
        self.readings: list[_Reading] = []
        self.walks: list[list[int]] = []
        self.arrays: list[ComplexArray] = []
        self._trained = trained
        self._n_inner = n_inner
        self._n_numbers = 0
        # Repeated layers, as in a Trotter circuit, share their tables.
        self._fixed_passes: dict[frozenset[tuple[PhaseTerm, float]], list[tuple[int, ...]]] = {}

    def add_walk(self, images: list[int]) -> int:
        """Store the linear map that takes bit k of an index to `images[k]`."""
        self.walks.append([*accumulate(images, operator.xor), 0])
        return len(self.walks) - 1

    def add_term(self, x: int, z: int, source: int, scale: float, outer: int = 0) -> None:
        trained = source in self._trained
        if trained:
            self.trained_passes.append(len(self.passes))
        angle = self.angles.setdefault((source, scale, outer, trained), len(self.angles))
        self.terms.append((x, z, angle))

    def add_layer(self, layer: Layer) -> None:
        fixed: _Phases = []
        varying: _Phases = []
        for term, scale in layer.phases.items():
            if term.source != CONSTANT or not is_negligible(scale):
                is_fixed = term.source == CONSTANT and not term.outer
                (fixed if is_fixed else varying).append((term, scale))
        self._add_varying_phases(varying)
        self._add_fixed_phases(fixed)
        rotations = [mixer for mixer in layer.mixers if mixer.gate.kind is GateKind.ROTATION]
        for start in range(0, len(rotations), _ROTATIONS_PER_PASS):
            self._add_rotations(rotations[start : start + _ROTATIONS_PER_PASS])
        for gate, x, _, spectators in layer.mixers:
            if gate.matrix is not None:
                walk, offset = self.add_walk(x + spectators), self._add_array(gate.matrix)
                self._add_pass(code.MULTIPLY, walk=walk, size=len(gate.matrix), offset=offset)

    def add_readings(self, observables: list[Observable], qubits: list[int], frame: Frame) -> None:
        """One pass reads X, Y and Z of a qubit, each times the same Pauli on other qubits."""
        sharing: dict[tuple[int, int, int], list[_Reading]] = {}
        for observable in observables:
            column, x, z, sign = observable
            qubit = anchor(observable, qubits)
            parity, outer = frame.parity_masks(bits(z & ~(1 << qubit)))
            if x:
                weights = (sign * 1j ** (x & z).bit_count(), 0, 0)
            else:
                weights = (0, sign, -sign if z else sign)
            flips = reduce(operator.xor, map(frame.x.__getitem__, bits(x | 1 << qubit)))
            key = (flips, frame.z[qubit], parity)
            sharing.setdefault(key, []).append((column, outer, *weights))
        for (x, z, parity), readings in sharing.items():
            first = len(self.readings)
            self.readings += readings
            self._add_pass(code.READ, first=first, stop=len(self.readings), x=x, z=z, parity=parity)

    def _add_rotations(self, rotations: list[Mixer]) -> None:
        first = len(self.terms)
        for gate, [x], [z], _ in rotations:
            self.add_term(x, z, gate.source, gate.scale)
        pivots = Span(mixer.x[0] for mixer in rotations).pivots
        self._add_pass(code.ROTATE, first=first, stop=len(self.terms), pivots=pivots)

    def _add_varying_phases(self, phases: _Phases) -> None:
        max_rank = min(_VARYING_RANK, max(4, (self._n_inner + 1) // 2))
        for basis, members in _by_table(phases, max_rank):
            first = len(self.terms)
            # In this order the kernel can fill the table by doubling it.
            for z, term, scale in sorted(members):
                self.add_term(0, z, term.source, scale, term.outer)
            self._add_pass(
                code.VARYING_PHASES,
                first=first,
                stop=len(self.terms),
                walk=self.add_walk(_columns(basis, self._n_inner)),
                size=2 ** len(basis),
            )

    def _add_fixed_phases(self, phases: _Phases) -> None:
        key = frozenset(phases)
        if key in self._fixed_passes:
            self.passes += self._fixed_passes[key]
            return
        start = len(self.passes)
        for basis, members in _by_table(phases, _FIXED_RANK):
            table = _phase_table(len(basis), [(z, scale) for z, _, scale in members])
            walk = self.add_walk(_columns(basis, self._n_inner))
            self._add_pass(code.FIXED_PHASES, walk=walk, offset=self._add_array(table))
        self._fixed_passes[key] = self.passes[start:]

    def _add_array(self, array: ComplexArray) -> int:
        self.arrays.append(array)
        self._n_numbers += array.size
        return self._n_numbers - array.size

    def _add_pass(self, kind: int, **fields: int) -> None:
        self.passes.append((kind, *[fields.get(name, 0) for name in _PASS_FIELDS]))


_PASS_FIELDS = list(code.PASS.names or ())[1:]


def _by_table(
    phases: _Phases, max_rank: int
) -> Iterator[tuple[list[int], list[tuple[int, PhaseTerm, float]]]]:
    """Groups of phases that depend on few parities: those masks, and each phase in their terms."""
    phases = sorted(phases)
    while phases:
        span, members, others = Span(), [], []
        for term, scale in phases:
            z = span.include(term.z, max_rank)
            if z is None:
                others.append((term, scale))
            else:
                members.append((z, term, scale))
        yield span.basis, members
        phases = others


def _phase_table(rank: int, terms: list[tuple[int, float]]) -> ComplexArray:
    masks, angles = zip(*terms, strict=True)
    odd = np.bitwise_count(np.arange(2**rank)[:, None] & np.array(masks)) & 1
    return np.exp(1j * (odd @ np.array(angles)))


def _columns(rows: list[int], width: int) -> list[int]:
    """The transpose of a matrix of bits. On a few masks this is quicker than NumPy."""
    columns = [0] * width
    for index, row in enumerate(rows):
        for bit in bits(row):
            columns[bit] |= 1 << index
    return columns
