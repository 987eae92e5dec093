"""Probabilities of bit strings, as what a query reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from qiskit.quantum_info import PauliList

from qxor_common.checks import invalid
from qxor_qiskit._typing import BoolArray, FloatArray

MAX_EXPANDED_QUBITS = 12


@dataclass(frozen=True, eq=False)
class BitStrings:
    """The probability of each of some outcomes, when qubits are measured along Z.

    One such probability on k qubits is a sum of 2^k Pauli strings, but takes one circuit to count.
    `z`, `x` and `phase` say what is measured, as they do in a `PauliList`.

    Parameters
    ----------
    z : ndarray of bool, shape (n_strings, n_qubits)
        The qubits that each string is about.
    ones : ndarray of bool, shape (n_strings, n_qubits)
        Those of them that must read 1. The others must read 0.

    Examples
    --------
    >>> from qiskit import QuantumCircuit
    >>> from qxor_qiskit import Executor, Query
    >>> circuit = QuantumCircuit(2)
    >>> _ = circuit.h(0)
    >>> query = Query(circuit, BitStrings.from_labels(["00", "01", "10", "0*"]))
    >>> Executor().expectations(query, [[]]).round(3)
    array([[0.5, 0.5, 0. , 1. ]])
    """

    z: BoolArray
    ones: BoolArray

    def __post_init__(self) -> None:
        if self.z.ndim != 2 or self.z.shape != self.ones.shape or (self.ones & ~self.z).any():
            raise ValueError("`ones` must be a table like `z`, and true only where `z` is")

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, chosen: slice | list[int] | np.ndarray) -> Self:
        return type(self)(self.z[chosen], self.ones[chosen])

    @classmethod
    def from_labels(cls, labels: Sequence[str]) -> Self:
        """The outcomes `labels`, with qubit 0 rightmost and "*" for a qubit that is not read."""
        if len(set(map(len, labels))) != 1 or set("".join(labels)) - set("01*"):
            raise invalid("labels", "equally long strings of 0, 1 and *", labels)
        letters = np.array([list(label[::-1]) for label in labels])
        return cls(letters != "*", letters == "1")

    @classmethod
    def every(cls, qubits: Sequence[int], n_qubits: int) -> Self:
        """All outcomes of `qubits` among `n_qubits`, counting up with the first as lowest bit."""
        z, ones = np.zeros((2, 2 ** len(qubits), n_qubits), dtype=bool)
        z[:, qubits], ones[:, qubits] = True, all_outcomes(len(qubits))
        return cls(z, ones)

    @property
    def num_qubits(self) -> int:
        """The width of the circuit that is read."""
        return self.z.shape[1]

    @property
    def x(self) -> BoolArray:
        """All false, since no qubit is measured along X or Y."""
        return np.zeros_like(self.z)

    @property
    def phase(self) -> NDArray[np.int64]:
        """All zero, since a probability has no sign."""
        return np.zeros(len(self), dtype=np.int64)

    def to_labels(self) -> list[str]:
        """The inverse of `from_labels`."""
        letters = np.array(["*", "0", "1"])[self.z.astype(int) + self.ones]
        return ["".join(row[::-1]) for row in letters]

    def on(self, qubits: Sequence[int]) -> Self:
        """The same strings with only these `qubits`, numbered from 0."""
        return type(self)(self.z[:, qubits], self.ones[:, qubits])

    def matches(self, outcomes: np.ndarray) -> BoolArray:
        """Which strings each row of bits in `outcomes` fits: (outcomes, strings)."""
        z, ones = self.z.astype(np.float32), self.ones.astype(np.float32)
        return outcomes @ (2 * ones - z).T == ones.sum(axis=1)

    def as_paulis(self) -> tuple[PauliList, FloatArray]:
        """Products of Z, and the matrix that takes a row of their values to the probabilities."""
        qubits = np.flatnonzero(self.z.any(axis=0)).tolist()
        if len(qubits) > MAX_EXPANDED_QUBITS:
            raise ValueError(
                f"Here probabilities are sums of Pauli strings, on at most {MAX_EXPANDED_QUBITS}"
                f" qubits, but these are on {len(qubits)}"
            )
        subsets = self.every(qubits, self.num_qubits).ones
        table = subsets.astype(np.float32)
        is_within = table @ ~self.z.T == 0
        signs = 1.0 - 2 * (table @ self.ones.T % 2)
        weights = is_within * signs / 2.0 ** self.z.sum(axis=1)
        return PauliList.from_symplectic(subsets, np.zeros_like(subsets)), weights


# What a query reads.
Readable: TypeAlias = PauliList | BitStrings


def all_outcomes(n_bits: int) -> NDArray[np.uint8]:
    """The bits of each number below 2^`n_bits`, lowest first."""
    octets = np.arange(2**n_bits, dtype="<u4").view(np.uint8).reshape(-1, 4)
    return np.unpackbits(octets, axis=1, count=n_bits, bitorder="little")
