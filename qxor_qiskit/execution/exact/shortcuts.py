"""Two quicker ways to simulate the light cones of a long chain.

Cones that differ only in their inputs, as all along a uniform chain, run as one `RepeatedCone`.

A wide cone is cut in two. Each half runs alone up to the first gates that depend on the other half.
The gates that remain, the *junction*, act near the cut. If they are fixed, an observable can be
carried back through them once for all rows, and then needs only the two halves' reduced states.
Eight Trotter steps thus take states of 8 and 9 qubits, in place of one of 17.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Set
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from qxor_qiskit._typing import ComplexArray, FloatArray
from qxor_qiskit.circuits.transforms.light_cone import bits, to_mask
from qxor_qiskit.execution.exact.cone_simulator import ConeSimulator
from qxor_qiskit.execution.exact.cones import Cone, Observable, relabelled
from qxor_qiskit.execution.exact.kernels.bytecode import CONSTANT
from qxor_qiskit.execution.exact.lowering import BasicGate, GateKind
from qxor_qiskit.execution.exact.scheduling import UNCUT_QUBITS
from qxor_qiskit.execution.exact.threads import split

_NO_WEIGHTS = np.empty(0)
# In gates times amplitudes. A smaller cone takes less time to run than to gather inputs for.
_LEAST_COPIED_WORK = 512

_MAX_TABLE_VALUES = 3 * 4**11  # 100 MB.
_VALUES_AT_ONCE = 2**18
# In the units of `row_work`: compiling the three circuits, and NumPy's share of a row.
_SETUP_WORK = 5e7
_ROW_WORK = 5e4
_LEAST_HALVED_WORK = 2e8  # For less work, searching for a cut costs more than it saves.
# The junction's table is kept for later calls if one call saved this many times its set-up.
_KEEPING_RETURN = 4


class RepeatedCone:
    """Each copy becomes further rows, so the cone is compiled once and fills the vector lanes."""

    def __init__(self, copies: list[Cone], simulator: ConeSimulator, n_weights: int) -> None:
        sources = [list(_numbered_sources(cone))[1:] for cone in copies]
        self._columns = np.array(sources, np.intp) - n_weights
        self._outputs = np.array([one.column for cone in copies for one in cone.observables])
        self._simulator, self.is_wide = simulator, simulator.is_wide
        self.row_work = len(copies) * simulator.row_work

    def add_readings(self, weights: FloatArray, columns: FloatArray, values: FloatArray) -> None:
        n_copies, n_sources = self._columns.shape
        rows = columns.take(self._columns, axis=1).reshape(len(columns) * n_copies, n_sources)
        found = np.zeros((len(rows), len(self._outputs) // n_copies))
        self._simulator.add_readings(_NO_WEIGHTS, rows, found)
        values[:, self._outputs] += found.reshape(len(values), len(self._outputs))


def simulators_for(
    cones: list[Cone], trained: Set[int], n_weights: int
) -> list[ConeSimulator | RepeatedCone]:
    """A simulator for each cone, or for each group of copies."""
    simulators: list[ConeSimulator | RepeatedCone] = []
    for copies in _group_copies(cones, trained, n_weights):
        kind = _HalvingSimulator if len(copies[0].qubits) > UNCUT_QUBITS else ConeSimulator
        if len(copies) == 1:
            simulators.append(kind(copies[0], trained))
        else:
            simulators.append(RepeatedCone(copies, kind(_pattern(copies[0]), set()), n_weights))
    return simulators


class _Cut(NamedTuple):
    """Each half lists last its `n_shared` qubits that the junction acts on."""

    halves: list[Cone]
    n_shared: list[int]
    junction: Cone

    @property
    def table_size(self) -> int:
        return len(self.junction.observables) * 4 ** len(self.junction.qubits)

    @property
    def row_work(self) -> float:
        pairs = zip(self.halves, self.n_shared, strict=True)
        halves = sum(2 ** len(half.qubits) * (len(half.gates) / 3 + 2**n) for half, n in pairs)
        return _ROW_WORK + halves + self.table_size / 5

    @property
    def setup_work(self) -> float:
        return _SETUP_WORK + self.table_size * (100 + 2 ** len(self.junction.qubits))


class _HalvingSimulator(ConeSimulator):
    """Reads a wide cone by halves wherever there are enough rows to repay that."""

    def __init__(self, cone: Cone, trained: Set[int]) -> None:
        super().__init__(cone, trained)
        self._cone = cone
        self._kept: _Halves | None = None

    def add_readings(self, weights: FloatArray, columns: FloatArray, values: FloatArray) -> None:
        if halves := self._halves_for(len(columns)):
            halves.add_readings(weights, columns, values)
        else:
            super().add_readings(weights, columns, values)

    def _halves_for(self, n_rows: int) -> "_Halves | None":
        if self._kept or n_rows * self.row_work < _LEAST_HALVED_WORK or self._cut is None:
            return self._kept
        gain = n_rows * (self.row_work - self._cut.row_work) / self._cut.setup_work
        halves = _Halves(self._cut) if gain > 1 else None
        if gain > _KEEPING_RETURN:
            self._kept = halves
        return halves

    @cached_property
    def _cut(self) -> _Cut | None:
        read = reduce(or_, (one.x | one.z for one in self._cone.observables), 0)
        if 4 ** read.bit_count() > _MAX_TABLE_VALUES:
            return None
        middle = self.width // 2
        cuts = filter(None, (_cut_at(self._cone, size) for size in range(middle - 2, middle + 4)))
        return min(cuts, key=lambda cut: cut.row_work, default=None)


class _Halves:
    """Reads a cut cone. A Hermitian matrix is held as Re + Im, which preserves dot products."""

    def __init__(self, cut: _Cut) -> None:
        self._simulators = [ConeSimulator(half, frozenset()) for half in cut.halves]
        self._sides = low, high = [2**n for n in cut.n_shared]
        self._outputs = [observable.column for observable in cut.junction.observables]
        unitary = _unitary(cut.junction)
        table = np.empty((high, high, len(self._outputs), low, low))
        for place, observable in enumerate(cut.junction.observables):
            matrix = unitary.conj().T @ _applied(observable, unitary)
            blocks = matrix.reshape(high, low, high, low).transpose(0, 2, 1, 3)
            table[:, :, place] = blocks.imag + blocks.real.swapaxes(0, 1)
        self._table = table.reshape(high**2, -1)

    def add_readings(self, weights: FloatArray, columns: FloatArray, values: FloatArray) -> None:
        row_size = max(*self._table.shape, *(2**half.width for half in self._simulators))
        for part in split(len(columns), -(-len(columns) * row_size // _VALUES_AT_ONCE)):
            low, high = (self._reduced(half, weights, columns[part]) for half in range(2))
            partial = (high @ self._table).reshape(len(low), len(self._outputs), -1)
            values[part, self._outputs] += np.einsum("rok,rk->ro", partial, low)

    def _reduced(self, half: int, weights: FloatArray, columns: FloatArray) -> FloatArray:
        states = self._simulators[half].states(weights, columns)
        states = states.reshape(len(columns), self._sides[half], -1)
        reduced = states @ states.conj().swapaxes(1, 2)
        return (reduced.real + reduced.imag).reshape(len(columns), -1)


def _group_copies(cones: list[Cone], trained: Set[int], n_weights: int) -> list[list[Cone]]:
    """`cones` in groups of copies. One with weights or trained inputs stays alone."""
    # A cheap summary rules out most cones, which spares working out their `_content`.
    alike = defaultdict(list)
    for cone in cones:
        total = sum([gate.scale for gate in cone.gates])
        alike[len(cone.qubits), len(cone.observables), total].append(cone)
    groups: dict[Hashable, list[Cone]] = defaultdict(list)
    for candidates in alike.values():
        for cone in candidates:
            is_alone = (
                len(candidates) == 1
                or len(cone.gates) << len(cone.qubits) < _LEAST_COPIED_WORK
                or any(one in trained or 0 <= one < n_weights for one in _numbered_sources(cone))
            )
            groups[id(cone) if is_alone else _content(cone)].append(cone)
    return list(groups.values())


def _numbered_sources(cone: Cone) -> dict[int, int]:
    met = dict.fromkeys([CONSTANT, *[gate.source for gate in cone.gates]])
    return {source: number for number, source in enumerate(met, CONSTANT)}


def _pattern(cone: Cone) -> Cone:
    """The cone with its qubits, sources and columns each numbered from 0."""
    numbers, local = _numbered_sources(cone), relabelled(cone, cone.qubits)
    gates = [gate._replace(source=numbers[gate.source]) for gate in local.gates]
    return Cone(
        local.qubits, gates, [o._replace(column=k) for k, o in enumerate(local.observables)]
    )


def _content(cone: Cone) -> Hashable:
    """Equal for cones with the same `_pattern`, and quicker to make."""
    numbers, place = _numbered_sources(cone), {q: k for k, q in enumerate(cone.qubits)}
    kinds, qubits, scales, sources, matrices = (
        zip(*cone.gates, strict=True) if cone.gates else [()] * 5
    )
    read = relabelled(cone._replace(gates=[]), cone.qubits).observables
    return (
        *(kinds, scales, tuple(map(len, qubits)), tuple(map(numbers.get, sources))),
        tuple([place[qubit] for group in qubits for qubit in group]),
        tuple([matrix.tobytes() for matrix in matrices if matrix is not None]),
        tuple([observable[1:] for observable in read]),
    )


def _cut_at(cone: Cone, size: int) -> _Cut | None:
    """The cut after `size` qubits, unless its junction has a parameter or is too wide."""
    sides = [to_mask(cone.qubits[:size]), to_mask(cone.qubits[size:])]
    early: list[list[BasicGate]] = [[], []]
    late: list[BasicGate] = []
    changed = read = 0
    for gate in cone.gates:
        changes, reads = map(to_mask, gate.footprint)
        acts = changes | reads
        if not (acts & changed or changes & read or (acts & sides[0] and acts & sides[1])):
            early[bool(acts & sides[1])].append(gate)
        elif gate.source != CONSTANT:
            return None
        else:
            late.append(gate)
            changed, read = changed | changes, read | reads
    shared = changed | read
    for observable in cone.observables:
        shared |= observable.x | observable.z
    halves = [
        relabelled(Cone([], gates, []), [*bits(side & ~shared), *bits(side & shared)])
        for side, gates in zip(sides, early, strict=True)
    ]
    junction = relabelled(Cone([], late, cone.observables), list(bits(shared)))
    cut = _Cut(halves, [(side & shared).bit_count() for side in sides], junction)
    return cut if junction.qubits and cut.table_size <= _MAX_TABLE_VALUES else None


def _unitary(cone: Cone) -> ComplexArray:
    """The matrix of fixed gates, up to a phase: their effect on one side of Bell pairs."""
    n = len(cone.qubits)
    gates = [BasicGate(GateKind.ROTATION, (qubit,), math.pi / 2) for qubit in range(n)]
    gates += [BasicGate(GateKind.CNOT, (qubit, qubit + n)) for qubit in range(n)]
    simulator = ConeSimulator(Cone(list(range(2 * n)), gates + cone.gates, []), frozenset())
    return simulator.states(np.empty(0), np.empty((1, 0))).reshape(2**n, 2**n).T * 2 ** (n / 2)


def _applied(observable: Observable, matrix: ComplexArray) -> ComplexArray:
    """The Pauli times `matrix`."""
    _, x, z, sign = observable
    sources = np.arange(len(matrix)) ^ x
    signs = sign * 1j ** (x & z).bit_count() * (-1.0) ** np.bitwise_count(sources & z)
    return signs[:, None] * matrix[sources]
