"""A circuit that is given as an input, written down as a row of numbers.

Models shuffle, batch and store rows, so a row says all about its circuit:

    mark, number of qubits, number of codes, number of angles, codes..., angles..., zeros...

The codes list the gates and their qubits. Rows that differ only in their angles have one *shape*,
and run as one parameterised circuit. Kernels keep such rows in model files, so this is a stored
format.
"""

import zlib
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.circuit.library import get_standard_gate_name_mapping

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.transforms.normal_form import STANDARD_GATES

# No angle or share has this value.
_MARK = -(2.0**100)
_HEADER = 4
_CODES = {name: zlib.crc32(name.encode()) for name in (*STANDARD_GATES, "barrier", "unitary")}
_NAMES = {code: name for name, code in _CODES.items()}


class Shape(NamedTuple):
    """A circuit apart from its angles."""

    n_qubits: int
    codes: tuple[float, ...]
    n_angles: int


def can_write(normal: QuantumCircuit) -> bool:
    """Whether a circuit in normal form has only gates, and no reset, noise, delay or pulse."""
    return normal.count_ops().keys() <= _CODES.keys()


def circuit_row(normal: QuantumCircuit) -> FloatArray:
    """The row of a circuit in normal form, with no free parameters."""
    codes: list[float] = []
    angles: list[float] = []
    index = {qubit: at for at, qubit in enumerate(normal.qubits)}
    for step in normal.data:
        codes += [_CODES[step.name], len(step.qubits), *map(index.__getitem__, step.qubits)]
        if step.name == "unitary":
            codes += step.operation.to_matrix().ravel().view(np.float64).tolist()
        else:
            angles += map(float, step.params)
    return write_row(normal.num_qubits, codes, angles)


def write_row(n_qubits: int, codes: ArrayLike, angles: ArrayLike) -> FloatArray:
    return np.hstack([_MARK, n_qubits, np.size(codes), np.size(angles), codes, angles])


def read_row(row: FloatArray) -> tuple[Shape, FloatArray]:
    """A row's shape and its angles."""
    n_qubits, n_codes, n_angles = map(int, row[1:_HEADER])
    codes, angles = row[_HEADER:][:n_codes], row[_HEADER + n_codes :][:n_angles]
    return Shape(n_qubits, tuple(codes.tolist()), n_angles), angles


def shaped_circuit(shape: Shape) -> QuantumCircuit:
    """The circuit of this shape, with the parameters x[0], x[1], ... as its angles."""
    circuit, gates = QuantumCircuit(shape.n_qubits), get_standard_gate_name_mapping()
    codes, angles = iter(shape.codes), iter(ParameterVector("x", shape.n_angles))
    for code in codes:
        name = _NAMES[int(code)]
        qubits = [int(qubit) for qubit in islice(codes, int(next(codes)))]
        if name == "barrier":
            circuit.barrier(qubits)
        elif name == "unitary":
            size = 2 ** len(qubits)
            entries = np.fromiter(codes, np.float64, count=2 * size**2).view(complex)
            circuit.unitary(entries.reshape(size, size), qubits)
        else:
            own = islice(angles, len(gates[name].params))
            circuit.append(STANDARD_GATES[name](*own), qubits, copy=False)
    return circuit


def one_after_another(first: FloatArray, second: FloatArray) -> FloatArray:
    """The row of two circuits in turn."""
    (shape, angles), (later, more) = read_row(first), read_row(second)
    return write_row(shape.n_qubits, shape.codes + later.codes, np.append(angles, more))


def is_written(rows: FloatArray) -> bool:
    return bool(rows.size and rows.flat[0] == _MARK)


def stack_written(rows: Iterable[FloatArray]) -> FloatArray:
    """One table of written rows. A row of plain angles becomes one with no qubits and no codes."""
    listed = [row if is_written(row) else write_row(0, [], row) for row in rows]
    table = np.zeros((len(listed), max(map(len, listed))))
    for place, row in zip(table, listed, strict=True):
        place[: len(row)] = row
    return table
