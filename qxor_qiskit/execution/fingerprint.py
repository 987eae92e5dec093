"""Hashes of content, which are the same in every process.

Job keys, study checkpoints and kept measurements all use them. Nothing is described by a name or
a printed form that two different things could share. What cannot be read in full is refused.
"""

import hashlib
import pickle
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum
from itertools import repeat
from types import BuiltinFunctionType, FunctionType
from typing import Any
from uuid import UUID

import numpy as np
from qiskit.circuit import (
    CircuitInstruction,
    Gate,
    Instruction,
    Parameter,
    ParameterExpression,
    QuantumCircuit,
)
from qiskit.quantum_info import PauliList
from qiskit.transpiler import Target

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import CombinedQuery, Query
from qxor_qiskit.execution.device import is_a, is_exactly

_MAX_DEPTH = 1000


class UnknownContent(ValueError):
    """A value holds something in which a change could not be seen."""


def fingerprint(value: object) -> str:
    """A hash of everything in `value`. Raises `UnknownContent` if some of it cannot be read."""
    return _hashed(_pieces(value))


def outline(value: object) -> tuple[str, FloatArray]:
    """A hash of all but the real and complex numbers in `value`, and those numbers in order.

    Numbers in sets, in mappings and in operations that are no gates, such as delays, are hashed.
    """
    numbers: list[Any] = [np.empty(0)]
    structure, flat = _hashed(_pieces(value, numbers)), np.concatenate(numbers, axis=None)
    return structure, np.concatenate([flat.real, flat.imag], dtype=float)


def sketch_weights(random: np.random.RandomState, size: int) -> FloatArray:
    """Weights for four sums of numbers. None is below 1 in size, so each sum shows any change."""
    # RandomState's stream is frozen, so the weights are the same in every NumPy release.
    weights = random.uniform(-1, 1, (4, size))
    return weights + np.copysign(1, weights)


def _hashed(pieces: Iterator[bytes]) -> str:
    digest = hashlib.sha256()
    try:
        for piece in pieces:
            digest.update(len(piece).to_bytes(8, "little"))
            digest.update(piece)
    except (pickle.PicklingError, TypeError, RecursionError) as error:
        raise UnknownContent(f"cannot tell one such value from another: {error}") from error
    return digest.hexdigest()


def _pieces(whole: object, numbers: list[Any] | None = None) -> Iterator[bytes]:
    """The value's parts, depth first. Given a list for its `numbers`, they go there instead."""
    waiting = [(whole, 0)]
    while waiting:
        value, depth = waiting.pop()
        if depth > _MAX_DEPTH:
            raise TypeError("it contains itself")
        match value:
            case np.generic():
                waiting.append((value.item(), depth + 1))
            case float() | complex() | np.ndarray() if numbers is not None and _is_rounded(value):
                numbers.append(value)
                yield f"#{np.shape(value)}".encode()
            case Query() if numbers is not None:
                waiting.append(([_query_content(part) for part in value.parts], depth + 1))
            case ParameterExpression() if numbers is not None:
                names = sorted(one.name for one in value.parameters)
                waiting.append(([names, complex(_probe(value, 17) or 0)], depth + 1))
            case None | bool() | int() | float() | complex() | str() if not isinstance(value, Enum):
                yield repr(value).encode()
            case bytes():
                yield b"b" + value
            case np.ndarray() if value.dtype != object:
                yield f"{value.dtype.str}{value.shape}".encode()
                yield value.tobytes()
            case list() | tuple():
                yield b"[%d" % len(value)
                waiting += zip(reversed(value), repeat(depth + 1))
            case _:
                yield b"{"
                waiting.append((_content(value), depth + 1))


def _content(value: object) -> object:
    """`value` in simpler terms, without what differs between runs: identifiers, and set order."""
    match value:
        case CombinedQuery():
            return ["combined", value.parts, value.sums]
        case Query():
            return ["query", value.derived(_query_fingerprint)]
        case QuantumCircuit():
            return ["circuit", value.num_qubits, [step_content(value, step) for step in value.data]]
        case Parameter():
            return ["parameter", value.name]
        case ParameterExpression():
            return ["expression", str(value), _probe(value)]
        case PauliList():
            return ["paulis", value.x, value.z, value.phase.astype(np.int64)]
        case Target():
            return _target(value)
        case np.ndarray():
            return ["objects", value.shape, value.ravel().tolist()]
        case Set():
            return ["set", sorted(map(fingerprint, value))]
        case Mapping():
            return ["mapping", sorted(map(fingerprint, value.items()))]
        case UUID():
            return "uuid"
        case type() | FunctionType() | BuiltinFunctionType():
            name = f"{value.__module__}:{value.__qualname__}"
            if name.startswith("__main__:") or "<" in name:
                raise TypeError(f"the name {name} says nothing of its code")
            return name
    return _state(value)


def _state(value: object) -> object:
    """All that pickle would save, so that no state is overlooked. Nothing is ever unpickled."""
    if is_a(value, "qiskit_aer.noise:QuantumError"):
        return ["error", value.circuits, value.probabilities]  # type: ignore[attr-defined]
    if is_a(value, "qiskit_aer.noise:RelaxationNoisePass"):
        # It holds a method of its own, which makes a cycle.
        return {name: item for name, item in vars(value).items() if name not in ("_func", "_hash")}
    if is_exactly(value, "qiskit_aer:AerSimulator"):
        return [getattr(value, name) for name in ("name", "target", "options")]
    if isinstance(value, np.ufunc):
        return ["ufunc", value.__name__]
    recipe = value.__reduce_ex__(4)
    if isinstance(recipe, str):
        return recipe
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]


def _is_rounded(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "fc" and bool(np.isfinite(value).all())


def _query_fingerprint(query: Query) -> str:
    return fingerprint(_query_content(query))


def _query_content(query: Query) -> list[object]:
    return [query.normal_circuit, query.observables, query.inputs, query.weights]


def step_content(circuit: QuantumCircuit, step: CircuitInstruction) -> list[object]:
    """One instruction in simpler terms."""
    bits = [circuit.find_bit(bit).index for bit in (*step.qubits, *step.clbits)]
    if step.is_standard_gate():
        return [step.name, bits, step.params, step.label]
    operation = step.operation
    if not isinstance(operation, Instruction):
        return [bits, operation]
    kind = operation.base_class
    if (
        isinstance(operation, Gate)
        and hasattr(operation, "__array__")
        and not step.is_parameterized()
    ):
        return ["matrix", kind.__qualname__, bits, np.asarray(operation, dtype=complex)]
    if (definition := operation.definition) is not None and not hasattr(operation, "operator"):
        # The name of a wrapped circuit holds a counter, so its content stands for it.
        return [kind.__qualname__, bits, operation.params, definition, definition.global_phase]
    own = {k: v for k, v in vars(operation).items() if k not in ("_definition", "_label")}
    return [kind, bits, own]


def _probe(expression: ParameterExpression, digits: int = 9) -> str:
    """Its value at one point, since Qiskit prints some different formulas alike."""
    names = sorted(expression.parameters, key=str)
    with suppress(ArithmeticError, RuntimeError):
        point = {name: 1 / (np.e + place) for place, name in enumerate(names)}
        return f"{complex(expression.bind(point)):.{digits}g}"
    return ""


def _target(target: Target) -> list[object]:
    gates = [
        (name, qubits, cost and (cost.error, cost.duration))
        for name in sorted(target)
        for qubits, cost in sorted(target[name].items())
    ]
    qubits = [(q.t1, q.t2, q.frequency) for q in target.qubit_properties or () if q]
    operations = map(target.operation_from_name, sorted(target))
    angles = [one.params for one in operations if isinstance(one, Instruction)]
    return [target.num_qubits, target.dt, gates, angles, qubits, getattr(target, "device", None)]
