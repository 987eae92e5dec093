"""Reading an OpenQASM 2 or 3 file as a circuit to study.

A few lines of OpenQASM can declare a billion qubits, or nest gates that expand to as many, and
the parsers build whatever they read. So the text is sized first.
"""

import math
import os
import re
from pathlib import Path

import openqasm3
from qiskit import qasm2
from qiskit.circuit import QuantumCircuit
from qiskit.circuit.library import GlobalPhaseGate
from qiskit.exceptions import QiskitError

from qxor_common.expressions import parse_angle
from qxor_qiskit.circuits.transforms.normal_form import normalise
from qxor_qiskit.circuits.transforms.rewriting import without_opening_resets
from qxor_qiskit.io.qasm_version_3 import build_circuit

MAX_BYTES = 1_000_000
# The parser of OpenQASM 3 is written in Python, and takes kilobytes for each character.
MAX_QASM3_CHARACTERS = 200_000
MAX_BITS = 5_000
MAX_GATES = 100_000
_MAX_ARGUMENT_LENGTH = 1_000
_MAX_NESTING = 50
# About the most gates that one more control turns a gate into.
_GATES_PER_CONTROL = 30

_STRING_OR_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|//[^\n]*|/\*.*?(?:\*/|\Z)""", re.DOTALL)
_INCLUDE = re.compile(r"""\binclude\s*(["'])(?:qelib1|stdgates)\.inc\1\s*;""")
_UNSUPPORTED = re.compile(
    r"""\b(?:include|if|for|while|switch|def|defcal|cal|let|extern
    |opaque)\b|["']""",
    re.VERBOSE,
)
_PRAGMA = re.compile(r"^[ \t]*#?pragma\b.*", re.MULTILINE)
# PennyLane writes this in OpenQASM 2, with or without qubits, for the phase exp(-i angle).
_PENNYLANE_PHASE = re.compile(r"(\bgphase\s*\([^;]*\))[^;]*;")
_OPERAND = re.compile(r"\$\d+|\w\[\d+\]")
_POWER = re.compile(r"\bpow\s*\(([^@]*)\)\s*@")
_INDEX_SET = re.compile(r"\[\s*\{[^{};]*\}\s*\]")
_DECLARATION = re.compile(r"\b(?:qubit\b|bit\b|[qc]reg\s+\w+)\s*(?:\[([^\]]{0,40}))?")
_ONE_QUBIT = re.compile(r"\$|\[\s*\d+\s*\]")
_CONTROL = re.compile(r"ctrl\s*(?:\(([^)]{0,40})\)?)?")
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")


def read_qasm(path: str | os.PathLike[str]) -> QuantumCircuit:
    """The circuit in a file of gates, inputs and measurements, in normal form.

    The plain exports of Qiskit, Braket, Cirq, PennyLane and tket are read. Resets of qubits that
    are still in 0 are dropped. No other file is opened.
    """
    with Path(path).open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
        # The parsers get the very text that was sized, with its line numbers kept.
        text = _STRING_OR_COMMENT.sub(
            lambda found: found[1] or " " + "\n" * found[0].count("\n"),
            "\n".join(content.decode("utf-8-sig").splitlines()),
        )
        circuit = _parse(text, _check_size(_check_features(text)))
        return without_opening_resets(normalise(circuit, keep_phase=True))
    except UnicodeDecodeError:
        raise ValueError(f"Cannot read {path} as OpenQASM: it is not UTF-8 text") from None
    except (ValueError, ArithmeticError, LookupError, QiskitError, RecursionError) as error:
        raise ValueError(f"Cannot read {path} as OpenQASM: {error}") from None


def _parse(text: str, defined: set[str]) -> QuantumCircuit:
    if re.match(r"\s*OPENQASM\s+2(\.0)?\s*;", text):
        # Qiskit writes these gates without defining them. A file's own definition comes first.
        known = [
            gate for gate in qasm2.LEGACY_CUSTOM_INSTRUCTIONS if gate.name not in {*defined, "u0"}
        ]
        if "gphase" not in defined:
            text = _PENNYLANE_PHASE.sub(r"\1;", text)
            phase = qasm2.CustomInstruction(
                "gphase", 1, 0, lambda t: GlobalPhaseGate(-t), builtin=True
            )
            known.append(phase)
        return qasm2.loads(text, include_path=(), custom_instructions=known)
    if not text.strip():
        raise ValueError("it is empty")
    if len(text) > MAX_QASM3_CHARACTERS:
        raise ValueError(f"above {MAX_QASM3_CHARACTERS:,} characters, it must be OpenQASM 2")
    try:
        program = openqasm3.parse(text)
    except openqasm3.parser.QASM3ParsingError as error:
        cause = error.__cause__.args[0] if error.__cause__ and error.__cause__.args else None
        token = getattr(cause, "offendingToken", None)
        raise ValueError(
            f"line {token.line} has an unexpected {token.text!r}" if token else str(error)
        ) from None
    # Braket includes no file, and declares as many qubits as it uses, whatever their numbers.
    is_braket = not _INCLUDE.search(text) and re.findall(r"\bqubit\b[^;]*?(\w+)\s*;", text) == ["q"]
    n_indexed = _count_used(r"\bq\[(\d+)\]", text) if is_braket else 0
    return build_circuit(program, _count_used(r"\$(\d+)", text), n_indexed)


def _count_used(pattern: str, text: str) -> int:
    return max((1 + _count(index) for index in re.findall(pattern, text)), default=0)


def _check_features(text: str) -> str:
    """The text without its standard includes, if the rest is a plain circuit."""
    text = _INCLUDE.sub(lambda found: "\n" * found[0].count("\n"), text)
    text = _PRAGMA.sub(lambda found: " ".join(["pragma_", *_OPERAND.findall(found[0]), ";"]), text)
    if found := _UNSUPPORTED.search(text):
        line = 1 + text.count("\n", 0, found.start())
        if found[0] == "include":
            raise ValueError(f'line {line} may include only "qelib1.inc" or "stdgates.inc"')
        raise ValueError(
            f"line {line} has {found[0]!r}, but only gates, resets and measurements are read"
        )
    return text


def _check_size(text: str) -> set[str]:
    """Refuse a circuit that is too wide or too long. Returns the gates that the text defines."""
    declared = sum(_count(size or "1") for size in _DECLARATION.findall(text))
    physical = [1 + _count(index) for index in re.findall(r"\$(\d+)", text)]
    indices = [_count(index) for index in re.findall(r"\[\s*(\d+)", text)]
    if max([declared, *physical, *indices]) > MAX_BITS:
        raise ValueError(f"it uses more than {MAX_BITS:,} qubits and bits")

    # The expanded size and the nesting of each gate. The key "" is the circuit itself.
    gates = {"": (0, 0)}
    scope, width, total = "", max([1, declared, *physical]), 0
    # A set of qubits, as in q[{0, 2}], opens no scope, and is sized as a whole register.
    for statement, end in re.findall(r"([^;{}]*)([;{}]|\Z)", _INDEX_SET.sub("[:]", text)):
        if end == "{" and statement.strip() == "box" and not scope:
            continue
        if end == "{":
            header = re.match(r"\s*gate\s+(\w+)", statement)
            if scope or not header or header[1] in gates:
                raise ValueError(f"{statement.strip()[:40]!r} does not define a new gate")
            scope = header[1]
            gates[scope] = (1, 0)
        elif end == "}":
            scope = ""
        elif statement.strip() and not _DECLARATION.match(statement.strip()):
            size, nesting = _expanded(statement, gates, 1 if scope else width)
            gates[scope] = (gates[scope][0] + size, max(gates[scope][1], nesting + 1))
            total += size
            if total > MAX_GATES:
                raise ValueError(f"it may expand to more than {MAX_GATES:,} gates")
            if nesting > _MAX_NESTING:
                raise ValueError(f"it nests more than {_MAX_NESTING} gate definitions")
    return set(gates)


def _expanded(statement: str, gates: dict[str, tuple[int, int]], width: int) -> tuple[int, int]:
    """An upper estimate of a statement's number of gates, and how deeply they are nested."""
    modifiers, _, call = statement.rpartition("@")
    head, _, operands = call.strip().rpartition(")")
    if max(map(len, [modifiers + head, *operands.split(",")])) > _MAX_ARGUMENT_LENGTH:
        raise ValueError(f"a gate's arguments are longer than {_MAX_ARGUMENT_LENGTH:,} characters")
    callee = _NAME.search(call)
    size, nesting = gates.get(callee[0], (1, 0)) if callee else (1, 0)
    if nesting:
        # Arguments are copied into every gate of the definition.
        size *= max(1, len(_NAME.findall(head)) - 1)
    controls = sum(_count(count or "1") for count in _CONTROL.findall(modifiers))
    size *= _GATES_PER_CONTROL ** min(controls, 8) + modifiers.count("inv")
    for power in _POWER.findall(modifiers + "@"):
        size *= max(1, math.ceil(abs(_power(power))))
    registers = sum(not _ONE_QUBIT.search(operand) for operand in operands.split(","))
    return size * max(1, registers * width), nesting


def _power(text: str) -> float:
    try:
        return float(parse_angle(text.strip(), ()))
    except (ValueError, SyntaxError, TypeError, LookupError):
        raise ValueError(f"a power must be arithmetic on numbers, but is {text[:20]!r}") from None


def _count(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text):
        raise ValueError(f"a size must be a plain number up to {MAX_BITS:,}, but is {text[:20]!r}")
    return int(text)
