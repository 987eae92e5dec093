"""From a circuit in normal form to the engine's gates."""

import math

from qiskit.circuit import CircuitInstruction, QuantumCircuit

from qxor_common.expressions import Angle, is_unbound
from qxor_qiskit._typing import ComplexArray
from qxor_qiskit.circuits.transforms.evolutions import check_matrix_width
from qxor_qiskit.circuits.transforms.normal_form import normalise
from qxor_qiskit.execution.exact.compiler.angles import Sources
from qxor_qiskit.execution.exact.compiler.gates import (
    BasicGate,
    GateKind,
    GateList,
    Matrix2,
)
from qxor_qiskit.execution.exact.kernels.bytecode import CONSTANT

_IDLE = frozenset({"barrier", "delay"})
_MATRICES = frozenset({"unitary", "ising"})
_NOT_UNITARY = frozenset({"reset", "kraus", "play", "detect"})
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


def lower(circuit: QuantumCircuit, sources: Sources) -> list[BasicGate]:
    """Gates that equal `circuit` up to a global phase. Its angles get numbers in `sources`."""
    names = circuit.count_ops().keys()
    if refused := names & _NOT_UNITARY:
        raise ValueError(
            f"The exact engine runs unitary gates only, but the circuit has {min(refused)!r}:"
            " name a `backend` that can run it"
        )
    if names - _DIRECT:
        circuit = normalise(circuit, lambda step: step.name not in _DIRECT)
    lowering = _Lowering(circuit.num_qubits, sources)
    index = {qubit: place for place, qubit in enumerate(circuit.qubits)}
    for step in circuit.data:
        lowering.add(step, tuple([index[qubit] for qubit in step.qubits]))
    return lowering.gates.finish()


class _Lowering:
    def __init__(self, n_qubits: int, sources: Sources) -> None:
        self.gates = GateList(n_qubits)
        self._sources = sources

    def add(self, instruction: CircuitInstruction, qubits: tuple[int, ...]) -> None:
        name = instruction.name
        if name in _IDLE:
            return
        if name in _MATRICES:
            check_matrix_width(name, len(qubits))
            self._add_matrix(instruction.operation.to_matrix(), qubits)
        elif len(qubits) == 1 and not instruction.is_parameterized():
            self._add_matrix(instruction.matrix, qubits)
        elif name in _PAULI_ROTATIONS:
            self._add_rotation(_PAULI_ROTATIONS[name], qubits, instruction.params[0])
        elif name == "cx":
            self.gates.add(BasicGate(GateKind.CNOT, qubits))
        elif name == "cz":
            for targets, sign in ((qubits[:1], 1), (qubits[1:], 1), (qubits, -1)):
                self.gates.add(BasicGate(GateKind.PHASE, targets, sign * math.pi / 2))
        else:
            theta, phi, lam = instruction.params
            for axis, angle in (("Z", lam), ("Y", theta), ("Z", phi)):
                self._add_rotation(axis, qubits, angle)

    def _add_matrix(self, matrix: ComplexArray, qubits: tuple[int, ...]) -> None:
        if len(qubits) == 1:
            a, b, c, d = matrix.ravel().tolist()
            _check_finite(abs(a + b + c + d))
            self.gates.add_fixed(qubits[0], (a, b, c, d))
        else:
            self.gates.add(BasicGate(GateKind.MATRIX, qubits, matrix=matrix))

    def _add_rotation(self, axes: str, qubits: tuple[int, ...], angle: Angle) -> None:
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
            self.gates.add_fixed(qubit, there)
        self.gates.add(BasicGate(kind, qubits, scale, source))
        for qubit, (_, back) in changes:
            self.gates.add_fixed(qubit, back)


def _check_finite(angle: float) -> None:
    if not math.isfinite(angle):
        raise ValueError(f"Gate angles must be finite, but the circuit has one that is {angle}")
