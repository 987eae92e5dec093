"""Channels as Pauli transfer matrices, and the noise that a device's stated errors imply.

A state is the real vector of its Paulis' expectation values, in the order I, X, Y, Z. In a matrix
on several qubits, the first qubit is the leftmost factor of the Kronecker product.
"""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np
from qiskit.circuit import CircuitInstruction, Instruction, ParameterExpression, QuantumCircuit
from qiskit.providers import QubitProperties
from qiskit.quantum_info import PTM

from qxor_qiskit._typing import ComplexArray, FloatArray

ZERO_STATE = np.array([1.0, 0.0, 0.0, 1.0])
IDENTITY = np.eye(4)
SWAP = np.eye(16).reshape(4, 4, 16).swapaxes(0, 1).reshape(16, 16)
# The chances of reading 0 and 1, as functions of a qubit's state.
IDEAL_READOUT = np.array([[0.5, 0.0, 0.0, 0.5], [0.5, 0.0, 0.0, -0.5]])
# What an observable takes from a bit that reads 0 or 1: nothing, its sign, "is 0" and "is 1".
FACTORS = np.array([[1.0, 1.0], [1.0, -1.0], [1.0, 0.0], [0.0, 1.0]])
SIGN, IS_ZERO = 1, 2
# A product of factors, as (bit, index in FACTORS), sorted by bit.
Product = tuple[tuple[int, int], ...]
# For each qubit that an observable acts on, its factor as a function of that qubit's state.
Factors = dict[int, FloatArray]

_PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


class Wait(NamedTuple):
    """An idle qubit turns about z by any angle that is given, and then goes through `decay`."""

    decay: FloatArray
    angles: list[float | ParameterExpression]


# A step of a circuit, with the numbers of its qubits.
Numbered = tuple[CircuitInstruction, tuple[int, ...]]


class Noise(Protocol):
    """A device's errors. Qubits are physical ones."""

    def after(self, operation: Instruction, qubits: tuple[int, ...]) -> FloatArray | None:
        """The channel that follows an operation, if any does."""

    def readout(self, qubit: int) -> FloatArray:
        """The qubit's noisy counterpart of `IDEAL_READOUT`."""

    def inserted(self, circuit: QuantumCircuit) -> Iterable[Numbered]:
        """The circuit's steps, among which a `Wait` is any noise that `after` does not give."""


class NoNoise:
    """Its readout gives a qubit's whole state, and not only the chances of 0 and 1."""

    def after(self, operation: Instruction, qubits: tuple[int, ...]) -> None:
        return None

    def readout(self, qubit: int) -> FloatArray:
        return IDENTITY

    def inserted(self, circuit: QuantumCircuit) -> list[Numbered]:
        return numbered(circuit)


def numbered(circuit: QuantumCircuit) -> list[Numbered]:
    index = {qubit: at for at, qubit in enumerate(circuit.qubits)}.__getitem__
    return [(step, tuple(map(index, step.qubits))) for step in circuit.data]


def unitary_channel(matrix: ComplexArray) -> FloatArray:
    """For a matrix in Qiskit's order, where the first qubit is the rightmost factor."""
    width = len(matrix).bit_length() - 1
    paulis = reduce(np.kron, [_PAULIS] * width)
    images = (matrix @ paulis @ matrix.conj().T).reshape(len(paulis), -1)
    channel = (paulis.reshape(len(paulis), -1).conj() @ images.T).real / len(matrix)
    return reordered(channel, range(width)[::-1])


def general_channel(source: object) -> FloatArray:
    """For anything that Qiskit can take as a channel: an instruction, an error or Kraus's form."""
    channel = PTM(source)
    return reordered(channel.data.real, range(channel.num_qubits)[::-1])


def z_turn(angle: float) -> FloatArray:
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([[1, 0, 0, 0], [0, cos, -sin, 0], [0, sin, cos, 0], [0, 0, 0, 1]])


def twirled(channel: FloatArray) -> FloatArray:
    """Its mean over all Pauli frames, which keeps only the diagonal."""
    return np.diag(channel.diagonal())


def reordered(channel: FloatArray, order: Sequence[int]) -> FloatArray:
    """The channel whose k-th qubit is this one's `order[k]`."""
    axes = list(order)
    for axis in order:
        axes.append(len(order) + axis)
    return channel.reshape([4] * len(axes)).transpose(axes).reshape(channel.shape)


def side_by_side(channels: Sequence[FloatArray]) -> FloatArray:
    """`np.kron` of square matrices, without its overhead."""
    product = channels[0]
    for channel in channels[1:]:
        size = len(product) * len(channel)
        product = (product[:, None, :, None] * channel[:, None]).reshape(size, size)
    return product


def stated_channel(
    error: float | None, seconds: float | None, qubits: Sequence[QubitProperties | None]
) -> FloatArray:
    """Aer's model of a gate: relaxation, after as much depolarising as makes up its error."""
    channel = side_by_side([relaxation(qubit, seconds or 0.0) for qubit in qubits])
    size = 2 ** len(qubits)
    fidelity = 1 - gate_error(channel)
    if error and error > 1 - fidelity and size * fidelity > 1:
        excess = min(error, size / (size + 1)) - (1 - fidelity)
        chance = min(size * excess / (size * fidelity - 1), size**2 / (size**2 - 1))
        channel[:, 1:] *= 1 - chance
    return channel


def gate_error(channel: FloatArray) -> float:
    """One minus the average fidelity, which is what devices state."""
    size = math.isqrt(len(channel))
    return max(0.0, float(1 - (np.trace(channel) / size + 1) / (size + 1)))


def relaxation(qubit: QubitProperties | None, seconds: float) -> FloatArray:
    t1 = getattr(qubit, "t1", None) or math.inf
    t2 = min(getattr(qubit, "t2", None) or math.inf, 2 * t1)
    kept, coherent = math.exp(-seconds / t1), math.exp(-seconds / t2)
    return np.array(
        [[1, 0, 0, 0], [0, coherent, 0, 0], [0, 0, coherent, 0], [1 - kept, 0, 0, kept]]
    )
