"""From a circuit in normal form to the engine's four kinds of gate, with numbered angles."""

import cmath
import math
from collections.abc import Hashable
from enum import IntEnum, auto
from functools import cache
from typing import NamedTuple

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression, QuantumCircuit

from qxor_common.expressions import Angle, Formula, is_unbound
from qxor_qiskit._typing import ComplexArray, FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.circuits.transforms.evolutions import check_matrix_width
from qxor_qiskit.circuits.transforms.light_cone import Footprint
from qxor_qiskit.circuits.transforms.normal_form import NOT_UNITARY, normalise
from qxor_qiskit.execution.exact.kernels.bytecode import CONSTANT

Matrix2 = tuple[complex, complex, complex, complex]  # Row by row.

# Smaller angles are what rounding leaves of gates that cancel.
_NEGLIGIBLE = 1e-14

_IDLE = frozenset({"barrier", "delay"})
_MATRICES = frozenset({"unitary", "ising"})
_PAULI_ROTATIONS = {"p": "Z", "u1": "Z"} | {
    f"r{axes.lower()}": axes for axes in ("X", "Y", "Z", "XX", "YY", "ZZ", "ZX")
}
_FIXED = frozenset({"id", "x", "y", "z", "h", "s", "sdg", "t", "tdg", "sx", "sxdg"})
_DIRECT = frozenset({"u", "u3", "cx", "cz", *_FIXED, *_PAULI_ROTATIONS, *_MATRICES, *_IDLE})
_HALF = math.sqrt(0.5)
_HADAMARD = (_HALF, _HALF, _HALF, -_HALF)
# The change of basis that takes the first Pauli to the second, and its inverse.
_BASIS_CHANGES: dict[str, tuple[Matrix2, Matrix2]] = {
    "XY": ((1, 0, 0, 1j), (1, 0, 0, -1j)),
    "XZ": (_HADAMARD, _HADAMARD),
    "YZ": ((_HALF, -1j * _HALF, _HALF, 1j * _HALF), (_HALF, _HALF, 1j * _HALF, -1j * _HALF)),
}


class GateKind(IntEnum):
    ROTATION = auto()  # exp(-i angle Y / 2), a real matrix.
    PHASE = auto()  # exp(-i angle Z...Z / 2), a diagonal one.
    CNOT = auto()
    MATRIX = auto()


class BasicGate(NamedTuple):
    """A gate whose angle, if it has one, is `scale` times the value of `source`."""

    kind: GateKind
    qubits: tuple[int, ...]
    scale: float = 0.0
    source: int = CONSTANT
    matrix: ComplexArray | None = None

    @property
    def footprint(self) -> Footprint:
        n_read = (
            len(self.qubits) if self.kind is GateKind.PHASE else int(self.kind is GateKind.CNOT)
        )
        return self.qubits[n_read:], self.qubits[:n_read]


def is_negligible(angle: float) -> bool:
    return abs(math.remainder(angle, math.tau)) < _NEGLIGIBLE


class Sources:
    """Indexes the *sources* of a query's angles: its weights, then its inputs, then expressions."""

    def __init__(self, query: Query) -> None:
        parameters = (*query.weights, *query.inputs)
        self._index = {parameter: index for index, parameter in enumerate(parameters)}
        self.n_weights = len(query.weights)
        self.n_inputs = len(query.inputs)
        self.n_trained = len(query.trained)
        # For each source, the trained parameters that it depends on.
        self.weights_of = [[i] if i < self.n_trained else [] for i in range(len(parameters))]
        self._formulas: list[Formula] = []
        self._by_key: dict[Hashable, int] = {}

    def __len__(self) -> int:
        return len(self.weights_of)

    @property
    def n_formulas(self) -> int:
        return len(self._formulas)

    def trained(self) -> set[int]:
        """The sources, of those numbered so far, that depend on a trained parameter."""
        return {source for source, weights in enumerate(self.weights_of) if weights}

    def number(self, angle: ParameterExpression) -> tuple[int, float]:
        """The source, and the factor on it, that give the value of `angle`."""
        if isinstance(angle, Parameter):
            return self._index[angle], 1.0
        formula = Formula(angle, self._index)
        if len(formula.slopes) == 1 and not formula.intercept:
            return next(iter(formula.slopes.items()))
        source = self._by_key.setdefault(formula.key, len(self))
        if source == len(self):
            self._formulas.append(formula)
            self.weights_of.append([i for i in formula.indices if i < self.n_trained])
        return source, 1.0

    def columns(self, rows: FloatArray, weights: FloatArray) -> FloatArray:
        """The value in each row of every source after the weights."""
        if not self._formulas:
            return rows
        columns = np.empty((len(rows), len(self) - self.n_weights))
        columns[:, : self.n_inputs] = rows
        values = [*weights, *np.ascontiguousarray(rows.T)]
        for column, formula in enumerate(self._formulas, self.n_inputs):
            columns[:, column] = formula.value(values)
        return columns

    def gradient(self, slopes: FloatArray, rows: FloatArray, weights: FloatArray) -> FloatArray:
        """The chain rule, from derivatives by each source in each row to a pullback's result."""
        values = [*weights, *rows.T] if self._formulas else []
        for source, formula in enumerate(self._formulas, self.n_weights + self.n_inputs):
            for trained in self.weights_of[source]:
                slopes[:, trained] += slopes[:, source] * formula.derivative(values, trained)
        gradient = np.add.reduce(slopes)[: self.n_weights]
        if self.n_trained == self.n_weights:
            return gradient
        return np.concatenate([gradient, slopes[:, self.n_weights : self.n_trained].ravel()])


def lower(circuit: QuantumCircuit, sources: Sources) -> list[BasicGate]:
    """Gates that equal `circuit` up to a global phase. Its angles get numbers in `sources`."""
    names = circuit.count_ops().keys()
    if refused := names & NOT_UNITARY:
        raise ValueError(
            f"The exact engine runs unitary gates only, but the circuit has {min(refused)!r}:"
            " name a `backend` that can run it"
        )
    if names - _DIRECT:
        circuit = normalise(circuit, lambda step: step.name not in _DIRECT)
    gates = _GateList(circuit.num_qubits, sources)
    index = {qubit: place for place, qubit in enumerate(circuit.qubits)}
    for step in circuit.data:
        name, qubits = step.name, tuple([index[qubit] for qubit in step.qubits])
        if name in _IDLE:
            continue
        if name in _MATRICES:
            check_matrix_width(name, len(qubits))
            gates.add_matrix(step.operation.to_matrix(), qubits)
        elif len(qubits) == 1 and not step.is_parameterized():
            gates.add_matrix(step.matrix, qubits)
        elif name in _PAULI_ROTATIONS:
            gates.add_rotation(_PAULI_ROTATIONS[name], qubits, step.params[0])
        elif name == "cx":
            gates.add(BasicGate(GateKind.CNOT, qubits))
        elif name == "cz":
            for targets, sign in ((qubits[:1], 1), (qubits[1:], 1), (qubits, -1)):
                gates.add(BasicGate(GateKind.PHASE, targets, sign * math.pi / 2))
        else:
            theta, phi, lam = step.params
            for axis, angle in (("Z", lam), ("Y", theta), ("Z", phi)):
                gates.add_rotation(axis, qubits, angle)
    return gates.finish()


class _GateList:
    """Collects gates up to a global phase.

    A run of fixed one-qubit gates becomes one real rotation between two phases, which later fuse
    with their neighbours. A pair of CNOTs around phases cancels, leaving phases on parities.
    """

    def __init__(self, n_qubits: int, sources: Sources) -> None:
        self._sources = sources
        self._gates: list[BasicGate | None] = []
        self._waiting: dict[int, Matrix2] = {}
        self._euler_factors = cache(_euler_factors)
        # For each qubit, the positions of the gates on it other than phases.
        self._history: list[list[int]] = [[] for _ in range(n_qubits)]

    def add_matrix(self, matrix: ComplexArray, qubits: tuple[int, ...]) -> None:
        if len(qubits) == 1:
            a, b, c, d = matrix.ravel().tolist()
            _check_finite(abs(a + b + c + d))
            self._add_fixed(qubits[0], (a, b, c, d))
        else:
            self.add(BasicGate(GateKind.MATRIX, qubits, matrix=matrix))

    def add_rotation(self, axes: str, qubits: tuple[int, ...], angle: Angle) -> None:
        """Add exp(-i angle P / 2), where P has Pauli `axes[k]` on `qubits[k]`."""
        source, scale = (
            self._sources.number(angle) if is_unbound(angle) else (CONSTANT, float(angle))
        )
        _check_finite(scale)
        kind, basis = (GateKind.ROTATION, "Y") if axes in ("X", "Y") else (GateKind.PHASE, "Z")
        changes = [
            (qubit, _BASIS_CHANGES[axis + basis])
            for axis, qubit in zip(axes, qubits, strict=True)
            if axis != basis
        ]
        for qubit, (there, _) in changes:
            self._add_fixed(qubit, there)
        self.add(BasicGate(kind, qubits, scale, source))
        for qubit, (_, back) in changes:
            self._add_fixed(qubit, back)

    def add(self, gate: BasicGate) -> None:
        for qubit in gate.qubits:
            self._flush(qubit)
        if gate.kind is not GateKind.CNOT or not self._cancel(gate):
            self._append(gate)

    def finish(self) -> list[BasicGate]:
        for qubit in list(self._waiting):
            self._flush(qubit)
        return [gate for gate in self._gates if gate is not None]

    def _add_fixed(self, qubit: int, matrix: Matrix2) -> None:
        if qubit in self._waiting:
            a, b, c, d = matrix
            e, f, g, h = self._waiting[qubit]
            matrix = (a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h)
        self._waiting[qubit] = matrix

    def _append(self, gate: BasicGate) -> None:
        if gate.kind is not GateKind.PHASE:
            for qubit in gate.qubits:
                self._history[qubit].append(len(self._gates))
        self._gates.append(gate)

    def _flush(self, qubit: int) -> None:
        if qubit in self._waiting:
            for kind, angle in self._euler_factors(self._waiting.pop(qubit)):
                self._append(BasicGate(kind, (qubit,), angle))

    def _cancel(self, cnot: BasicGate) -> bool:
        """Cancel `cnot` against an equal one, if only phases act on their qubits in between."""
        control, target = cnot.qubits
        last = self._history[control][-1:]
        if not last or last != self._history[target][-1:] or self._gates[last[0]] != cnot:
            return False
        self._history[control].pop()
        self._history[target].pop()
        self._gates[last[0]] = None
        for position in range(last[0] + 1, len(self._gates)):
            gate = self._gates[position]
            if gate is not None and target in gate.qubits:
                self._gates[position] = gate._replace(qubits=tuple({control} ^ {*gate.qubits}))
        return True


def _euler_factors(matrix: Matrix2) -> list[tuple[GateKind, float]]:
    """Rz, Ry and Rz angles in the order applied, with as few phases as there can be."""
    a, b, c, d = matrix
    root = cmath.sqrt(a * d - b * c)
    total, difference = cmath.phase(d / root), cmath.phase(c / root)
    turn = 2 * math.atan2(abs(c), abs(d))
    if abs(c) < _NEGLIGIBLE:
        difference = total
    elif abs(d) < _NEGLIGIBLE:
        total = difference
    before, after = total - difference, total + difference
    if math.cos(before) < 0:
        before, turn, after = before - math.pi, -turn, after + math.pi
    factors = [(GateKind.PHASE, before), (GateKind.ROTATION, turn), (GateKind.PHASE, after)]
    return [(kind, angle) for kind, angle in factors if not is_negligible(angle)]


def _check_finite(angle: float) -> None:
    if not math.isfinite(angle):
        raise ValueError(f"Gate angles must be finite, but the circuit has one that is {angle}")
