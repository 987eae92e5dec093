"""How a variational model turns expectation values into class probabilities, or into numbers.

All readouts use only Z observables, so a row costs one measured circuit. A readout's own
trainable parameters, its `head`, are a flat vector.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from qiskit.quantum_info import PauliList
from scipy.linalg import hadamard

from qxor_qiskit._typing import FloatArray

# From d(loss)/d(outputs) to d(loss)/d(expectations) and d(loss)/d(head).
Backward = Callable[[FloatArray], tuple[FloatArray, FloatArray]]

NO_HEAD = np.empty(0)


class Readout(Protocol):
    head_shape: tuple[int, int]

    def forward(
        self, expectations: FloatArray, head: FloatArray
    ) -> tuple[FloatArray, Backward]: ...

    def table(self, head: FloatArray) -> FloatArray:
        """A row for each output: the coefficient of each observable, and then the intercept."""


def born_observables(n_qubits: int, n_read: int) -> PauliList:
    """Every product of Z on the last `n_read` qubits, which a `BornReadout` takes."""
    subsets = np.arange(1, 2**n_read)
    z = np.zeros((len(subsets), n_qubits), dtype=bool)
    z[:, -n_read:] = (subsets[:, None] >> np.arange(n_read)) & 1
    return PauliList.from_symplectic(z, np.zeros_like(z))


def affine_observables(n_qubits: int, pairs: list[tuple[int, int]]) -> PauliList:
    """Z on each qubit, and then ZZ on each of `pairs`."""
    singles = np.eye(n_qubits, dtype=bool)
    z = np.vstack([singles, *(singles[first] | singles[second] for first, second in pairs)])
    return PauliList.from_symplectic(z, np.zeros_like(z))


class BornReadout:
    """The last qubits are measured, and outcome b counts for class b mod the number of classes."""

    def __init__(self, n_values: int, n_classes: int) -> None:
        self.head_shape = (n_classes, 0)
        outcomes = np.arange(n_values + 1)
        # p(b) is the mean of (-1)^(s.b) <Z^s> over all subsets s of the qubits read.
        matrix = hadamard(len(outcomes)) @ np.eye(n_classes)[outcomes % n_classes] / len(outcomes)
        self._offset, self._matrix = matrix[0], matrix[1:]

    @staticmethod
    def qubits_needed(n_classes: int) -> int:
        return (n_classes - 1).bit_length()

    def forward(self, expectations: FloatArray, head: FloatArray) -> tuple[FloatArray, Backward]:
        return expectations.dot(self._matrix) + self._offset, self._backward

    def table(self, head: FloatArray) -> FloatArray:
        return np.column_stack([self._matrix.T, self._offset])

    def _backward(self, slope: FloatArray) -> tuple[FloatArray, FloatArray]:
        return slope.dot(self._matrix.T), NO_HEAD


class AffineReadout:
    """A trained affine function of the values, for each output."""

    def __init__(self, n_values: int, n_outputs: int) -> None:
        self.head_shape = (n_outputs, n_values + 1)

    def forward(self, expectations: FloatArray, head: FloatArray) -> tuple[FloatArray, Backward]:
        table = self.table(head)
        coef, intercept = table[:, :-1], table[:, -1:]

        def backward(slope: FloatArray) -> tuple[FloatArray, FloatArray]:
            by_table = np.column_stack([slope.T @ expectations, slope.sum(axis=0)])
            return slope @ coef, by_table.ravel()

        # Outputs lie along the first axis in memory: NumPy is slow to reduce a short last axis.
        return (coef @ expectations.T + intercept).T, backward

    def table(self, head: FloatArray) -> FloatArray:
        return head.reshape(self.head_shape)


class SoftmaxReadout(AffineReadout):
    """Class probabilities: the softmax of an `AffineReadout` with an output for each class."""

    def forward(self, expectations: FloatArray, head: FloatArray) -> tuple[FloatArray, Backward]:
        scores, from_scores = super().forward(expectations, head)
        probabilities = np.exp(scores.T - scores.T.max(axis=0))
        probabilities /= probabilities.sum(axis=0)

        def backward(slope: FloatArray) -> tuple[FloatArray, FloatArray]:
            by_score = probabilities * slope.T
            by_score -= probabilities * by_score.sum(axis=0)
            return from_scores(by_score.T)

        return probabilities.T, backward


class CorrectedReadout:
    """A readout behind an affine correction of the expectation values."""

    def __init__(
        self, readout: Readout, correct: Callable[[FloatArray], FloatArray], size: int
    ) -> None:
        self._readout, self.head_shape, self.table = readout, readout.head_shape, readout.table
        self._offset = correct(np.zeros((1, size)))
        self._matrix = correct(np.eye(size)) - self._offset

    def forward(self, expectations: FloatArray, head: FloatArray) -> tuple[FloatArray, Backward]:
        outputs, from_outputs = self._readout.forward(
            expectations @ self._matrix + self._offset, head
        )

        def backward(slope: FloatArray) -> tuple[FloatArray, FloatArray]:
            by_corrected, by_head = from_outputs(slope)
            return by_corrected @ self._matrix.T, by_head

        return outputs, backward


READOUTS: dict[str, Callable[[int, int], Readout]] = {"linear": SoftmaxReadout, "born": BornReadout}
