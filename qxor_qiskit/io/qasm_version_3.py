"""From the syntax tree of an OpenQASM 3 program to a circuit.

Qiskit's importer knows no other tool's gates and no functions, and passes a defined gate its
arguments in alphabetical order.
"""

import math
import operator
import re
from ast import literal_eval
from collections.abc import Callable, Iterable, Mapping
from math import pi
from numbers import Real

import numpy as np
from openqasm3 import ast
from qiskit.circuit import (
    AnnotatedOperation,
    Bit,
    Clbit,
    ControlModifier,
    Gate,
    InverseModifier,
    Operation,
    Parameter,
    PowerModifier,
    QuantumCircuit,
    Qubit,
)
from qiskit.circuit.library import GlobalPhaseGate, IGate, RGate, UGate, UnitaryGate, XXPlusYYGate

from qxor_common.expressions import Angle
from qxor_qiskit.circuits.transforms.normal_form import STANDARD_GATES

_CONSTANTS = {"pi": math.pi, "π": math.pi, "tau": math.tau, "τ": math.tau, "euler": math.e}
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_OPERATORS["**"] = operator.pow
_FUNCTIONS = ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log")

# What a name stands for: an angle, or a register.
_Names = Mapping[str, Angle | list[Bit]]


class _OnLine(ValueError):
    """An error that already names its line."""


def build_circuit(program: ast.Program, n_physical: int, n_indexed: int) -> QuantumCircuit:
    """The circuit, with `n_physical` qubits $0, $1, ... and no register below `n_indexed`."""
    circuit = QuantumCircuit([Qubit() for _ in range(n_physical)])
    names: dict[str, Angle | list[Bit]] = {f"${k}": [bit] for k, bit in enumerate(circuit.qubits)}
    _Builder(names, n_indexed).add(program.statements, circuit, names)
    for unused in {one for one in names.values() if isinstance(one, Parameter)}:
        if not circuit.has_parameter(unused):
            circuit.global_phase += 0 * unused
    return circuit


class _Builder:
    def __init__(self, names: dict[str, Angle | list[Bit]], n_indexed: int) -> None:
        self._globals, self._n_indexed = names, n_indexed
        self._definitions: dict[str, tuple[int, ast.QuantumGateDefinition]] = {}
        self._constants: dict[str, Angle | list[Bit]] = {}
        # A gate's body sees only the gates that were defined before it.
        self._n_visible = math.inf

    def add(self, nodes: Iterable[ast.QASMNode], circuit: QuantumCircuit, names: _Names) -> None:
        for node in nodes:
            try:
                self._add_one(node, circuit, names)
            except _OnLine:
                raise
            except (ValueError, TypeError, ArithmeticError, SyntaxError) as error:
                raise _OnLine(f"line {node.span and node.span.start_line}: {error}") from None

    def _add_one(self, node: ast.QASMNode, circuit: QuantumCircuit, names: _Names) -> None:
        match node:
            case ast.QuantumGate() | ast.QuantumPhase():
                gate, operands = self._gate(node, names), [_bits(q, names) for q in node.qubits]
                if isinstance(node, ast.QuantumPhase):
                    operands = operands[: gate.num_qubits]
                for qubits in _broadcast(operands):
                    circuit.append(gate, qubits, copy=False)
            case ast.QuantumGateDefinition():
                self._definitions[node.name.name] = (len(self._definitions), node)
            case ast.QubitDeclaration():
                size = max(_size(node.size), self._n_indexed)
                self._declare(node.qubit, [Qubit() for _ in range(size)], circuit)
            case ast.ClassicalDeclaration(type=ast.BitType(size=bits), init_expression=value):
                self._declare(node.identifier, [Clbit() for _ in range(_size(bits))], circuit)
                if isinstance(value, ast.QuantumMeasurement):
                    circuit.measure(_bits(value.qubit, names), _bits(node.identifier, names))
            case ast.IODeclaration(ast.IOKeyword.input, ast.FloatType() | ast.AngleType()):
                self._declare(node.identifier, Parameter(node.identifier.name), circuit)
            case ast.IODeclaration(ast.IOKeyword.output, ast.BitType(size=bits)):
                self._declare(node.identifier, [Clbit() for _ in range(_size(bits))], circuit)
            case ast.ConstantDeclaration(kind, name, expression):
                number = float(_angle(expression, self._constants))
                is_whole = isinstance(kind, ast.IntType | ast.UintType)
                self._constants[name.name] = float(int(number)) if is_whole else number
                self._declare(name, self._constants[name.name], circuit)
            case ast.QuantumMeasurementStatement(ast.QuantumMeasurement(operand), None):
                measured = _bits(operand, names)
                circuit.add_bits(results := [Clbit() for _ in measured])
                circuit.measure(measured, results)
            case ast.QuantumMeasurementStatement(ast.QuantumMeasurement(operand), target) if target:
                circuit.measure(_bits(operand, names), _bits(target, names))
            case ast.QuantumReset():
                circuit.reset(_bits(node.qubits, names))
            case ast.QuantumBarrier():
                circuit.barrier(*(_bits(operand, names) for operand in node.qubits))
            case ast.DelayInstruction(ast.DurationLiteral(length, unit)):
                for operand in node.qubits:
                    circuit.delay(length, _bits(operand, names), unit.name)
            case ast.Box(None):
                self.add(node.body, circuit, names)
            case ast.Pragma():
                _add_pragma(node.command.strip(), circuit, names)
            case ast.Include():
                pass
            case _:
                what = re.sub(r"\B(?=[A-Z][a-z])", " ", type(node).__name__).lower()
                raise ValueError(f"only gates, resets and measurements are read, and no {what}")

    def _declare(self, name: ast.Identifier, value: Angle | list[Bit], to: QuantumCircuit) -> None:
        if name.name in self._globals:
            raise ValueError(f"{name.name!r} is declared twice")
        self._globals[name.name] = value
        if isinstance(value, list):
            to.add_bits(value)

    def _gate(self, node: ast.QuantumGate | ast.QuantumPhase, names: _Names) -> Operation:
        if isinstance(node, ast.QuantumPhase):
            gate = GlobalPhaseGate(_angle(node.argument, names))
        else:
            gate = self._called(node.name.name, [_angle(one, names) for one in node.arguments])
        for modifier in reversed(node.modifiers):
            kind = modifier.modifier.name
            if kind == "inv":
                change = InverseModifier()
            elif kind == "pow":
                change = PowerModifier(float(_angle(modifier.argument, names)))
            else:
                change = ControlModifier(_size(modifier.argument), None if kind == "ctrl" else 0)
            gate = AnnotatedOperation(gate, change)
        return gate

    def _called(self, name: str, angles: list[Angle]) -> Gate:
        place, definition = self._definitions.get(name, (math.inf, None))
        if definition and place < self._n_visible:
            if len(angles) != len(definition.arguments):
                raise ValueError(f"gate {name!r} takes {len(definition.arguments)} angles")
            made = QuantumCircuit(len(definition.qubits))
            names = [one.name for one in (*definition.arguments, *definition.qubits)]
            values = [*angles, *([qubit] for qubit in made.qubits)]
            outer, self._n_visible = self._n_visible, place
            self.add(definition.body, made, self._constants | dict(zip(names, values, strict=True)))
            self._n_visible = outer
        elif name in _KNOWN_GATES:
            made = _KNOWN_GATES[name](*angles)
        else:
            raise ValueError(f"gate {name!r} is not defined")
        if isinstance(made, Gate):
            return made
        gate = Gate(name, made.num_qubits, list(made.parameters))
        gate.definition = made
        return gate


def _add_pragma(command: str, circuit: QuantumCircuit, names: _Names) -> None:
    """Braket writes a matrix as a pragma. Those that only ask for results change no gate."""
    if found := re.fullmatch(r"braket\s+unitary\s*\((.*)\)(.*)", command):
        places = re.findall(r"(\$?\w+)\s*(?:\[\s*(\d+)\s*\])?", found[2])
        qubits = [
            _at(_bits(ast.Identifier(name), names), int(index or 0)) for name, index in places
        ]
        matrix = np.array(literal_eval(found[1].replace("im", "j")), complex)
        circuit.append(UnitaryGate(matrix), qubits[::-1])
    elif not re.match(r"braket\s+(result|verbatim)\b", command):
        raise ValueError(f"the pragma {command[:40]!r} is not understood")


def _angle(node: ast.QASMNode | None, names: _Names) -> Angle:
    match node:
        case ast.IntegerLiteral(number) | ast.FloatLiteral(number):
            return float(number)
        case ast.Identifier(name):
            value = names.get(name, _CONSTANTS.get(name))
            if value is None or isinstance(value, list):
                raise ValueError(f"{name!r} is not an angle")
            return value
        case ast.UnaryExpression(sign, inner) if sign.name == "-":
            return -_angle(inner, names)
        case ast.BinaryExpression(sign, left, right) if sign.name in _OPERATORS:
            return _OPERATORS[sign.name](_angle(left, names), _angle(right, names))
        case ast.FunctionCall(ast.Identifier("sqrt"), [inner]):
            return _angle(inner, names) ** 0.5
        case ast.FunctionCall(ast.Identifier(name), [inner]) if name in _FUNCTIONS:
            value = _angle(inner, names)
            if isinstance(value, Real):
                return getattr(math, name.replace("arc", "a"))(value)
            return getattr(value, name)()
    raise ValueError("an angle must be arithmetic on numbers and inputs")


def _size(node: ast.Expression | None, names: _Names | None = None) -> int:
    return 1 if node is None else int(_angle(node, names or {}))


def _bits(node: ast.QASMNode, names: _Names) -> list[Bit]:
    match node:
        case ast.Identifier(name) if isinstance(register := names.get(name), list):
            return register
        case ast.IndexedIdentifier(whole, [[ast.RangeDefinition(start, end, step)]]):
            register, stride = _bits(whole, names), _size(step, names)
            first, last = (
                default if given is None else register.index(_at(register, _size(given, names)))
                for given, default in zip((start, end), (0, len(register) - 1), strict=True)
            )
            return [register[k] for k in range(first, last + (1 if stride > 0 else -1), stride)]
        case ast.IndexedIdentifier(whole, [[ast.Expression() as index]]):
            return [_at(_bits(whole, names), _size(index, names))]
        case ast.IndexedIdentifier(whole, [ast.DiscreteSet(indices)]):
            return [_at(_bits(whole, names), _size(index, names)) for index in indices]
    raise ValueError("an operand must be a declared register, or a part of one")


def _at(register: list[Bit], index: int) -> Bit:
    if not -len(register) <= index < len(register):
        raise ValueError(f"the index {index} is beyond a register of {len(register)}")
    return register[index]


def _broadcast(operands: list[list[Bit]]) -> Iterable[tuple[Bit, ...]]:
    """A gate on whole registers acts on their first qubits, then on their second, and so on."""
    count = max(map(len, operands), default=0)
    columns = [bits * count if len(bits) == 1 else bits for bits in operands]
    return zip(*columns, strict=True) if operands else [()]


def _gpi(phi: Angle) -> QuantumCircuit:
    circuit = QuantumCircuit(1, global_phase=pi / 2)
    circuit.r(pi, phi, 0)
    return circuit


def _molmer_sorensen(first: Angle, second: Angle, theta: Angle = pi / 2) -> QuantumCircuit:
    circuit = QuantumCircuit(2)
    circuit.rz(-first, 0)
    circuit.rz(-second, 1)
    circuit.rxx(theta, 0, 1)
    circuit.rz(first, 0)
    circuit.rz(second, 1)
    return circuit


def _phased_swap(phi: Angle) -> QuantumCircuit:
    circuit = QuantumCircuit(2, global_phase=phi / 2)
    circuit.swap(0, 1)
    circuit.rzz(phi, 0, 1)
    return circuit


def _phase_on(zeros: list[int]) -> Callable[[Angle], QuantumCircuit]:
    """A phase on the one state of two qubits in which those in `zeros` are 0."""

    def build(phi: Angle) -> QuantumCircuit:
        circuit = QuantumCircuit(2)
        circuit.x(zeros)
        circuit.cp(phi, 0, 1)
        circuit.x(zeros)
        return circuit

    return build


_OTHER_NAMES = {"CX": "cx", "phase": "p", "cphase": "cp"}
_BRAKET_NAMES = {"cnot": "cx", "ccnot": "ccx", "si": "sdg", "ti": "tdg", "prx": "r"}
_BRAKET_NAMES |= {"v": "sx", "vi": "sxdg", "cv": "csx", "xx": "rxx", "yy": "ryy", "zz": "rzz"}
_BRAKET_NAMES |= {"phaseshift": "p", "cphaseshift": "cp"}

# The gates that tools use without defining them. Each is made from its angles.
_KNOWN_GATES: dict[str, Callable[..., Gate | QuantumCircuit]] = {
    **STANDARD_GATES,
    **{name: STANDARD_GATES[ours] for name, ours in (_OTHER_NAMES | _BRAKET_NAMES).items()},
    "U": UGate,
    "i": IGate,
    "xy": lambda theta: XXPlusYYGate(-theta),
    "gpi": _gpi,
    "gpi2": lambda phi: RGate(pi / 2, phi),
    "ms": _molmer_sorensen,
    "pswap": _phased_swap,
    "cphaseshift00": _phase_on([0, 1]),
    "cphaseshift01": _phase_on([0]),
    "cphaseshift10": _phase_on([1]),
}
