"""An observable in the Pauli basis: a truncated matrix product, or a table of every term."""

import copy
from collections.abc import Sequence

import numpy as np

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.noisy.lowering import NoisyStep
from qxor_qiskit.execution.noisy.sweep import apply, precision

MAX_BOND = 160
MAX_TABLE_QUBITS = 12
# A rough chain is truncated to this bond dimension, whatever it loses.
_ROUGH_BOND = 32
_ROWS_AT_ONCE = 500
_IDENTITY_SITE = np.eye(4)[0].reshape(1, 4, 1)


class BondTooLarge(Exception):
    """The observable has spread too far to be kept as a chain."""


class PauliChain:
    """A matrix product: a tensor (left, 4, right) for each qubit from `first` on, and elsewhere I.

    It is in mixed canonical form around the qubit `_centre`, so each truncation is optimal.

    Attributes:
        lost: The discarded weight, as a share of the observable's squared norm.
        n_steps, n_operations: The truncations so far, and the arithmetic that they took.
    """

    def __init__(self, factors: dict[int, FloatArray], cutoff: float, is_rough: bool) -> None:
        self._is_rough = is_rough
        self.first = self._centre = min(factors)
        qubits = range(self.first, max(factors) + 1)
        self.sites = [factors.get(qubit, _IDENTITY_SITE).reshape(1, 4, 1) for qubit in qubits]
        self._centre = self.last
        self._move_centre(self.first)
        # A projector on many qubits has a tiny norm, and yet its value can be 1.
        self._scale = float(np.linalg.norm(self.sites[0]))
        self.sites[0] = self.sites[0] / (self._scale or 1)
        self._cutoff = cutoff
        self.lost, self.n_steps, self.n_operations = 0.0, 0, 0

    @property
    def last(self) -> int:
        return self.first + len(self.sites) - 1

    @property
    def n_bytes(self) -> int:
        return sum(site.nbytes for site in self.sites)

    def carry_back(self, layer: dict[int, FloatArray]) -> None:
        """Apply a layer of transposed channels, each keyed by the lower of its two qubits."""
        qubits = [qubit for qubit in range(self.first - 1, self.last + 1) if qubit in layer]
        goes_up = 2 * self._centre <= self.first + self.last
        for qubit in qubits if goes_up else qubits[::-1]:
            if qubit < self.first:
                self.sites.insert(0, _IDENTITY_SITE)
                self.first = qubit
            elif qubit == self.last:
                self.sites.append(_IDENTITY_SITE)
            self._move_centre(min(max(self._centre, qubit), qubit + 1))
            index = qubit - self.first
            lower, upper = self.sites[index : index + 2]
            left, bond, right = len(lower), len(upper), upper.shape[2]
            pair = (lower.reshape(-1, bond) @ upper.reshape(bond, -1)).reshape(left, 16, right)
            matrix = (layer[qubit] @ pair).reshape(4 * left, 4 * right)
            if goes_up:
                basis = self._main_columns(matrix)
                lower, upper, self._centre = basis, basis.T @ matrix, qubit + 1
            else:
                basis = self._main_columns(matrix.T)
                lower, upper, self._centre = matrix @ basis, basis.T, qubit
            self.sites[index : index + 2] = lower.reshape(left, 4, -1), upper.reshape(-1, 4, right)
        self._trim()

    def values(self, starts: FloatArray) -> FloatArray:
        """Its value in each row, given the qubits' states shaped (qubits, 4, rows)."""
        left = np.full((1, starts.shape[2]), self._scale)
        for site, start in zip(self.sites, starts[self.first :], strict=False):
            left = site.reshape(-1, site.shape[2]).T @ (left[:, None] * start).reshape(
                -1, starts.shape[2]
            )
        return left[0]

    def activity(self, width: int) -> FloatArray:
        """For each qubit, the norm of the terms that act on it."""
        # Other threads may be reading this chain.
        norms, chain = np.zeros(width), copy.deepcopy(self)
        for qubit in range(self.first, self.last + 1):
            chain._move_centre(qubit)
            norms[qubit] = np.linalg.norm(chain.sites[qubit - self.first][:, 1:])
        return norms

    def _main_columns(self, matrix: FloatArray) -> FloatArray:
        """An orthonormal basis of the columns, to within `cutoff`. It is quicker than an SVD."""
        is_tall = len(matrix) > 2 * matrix.shape[1]
        squares, vectors = np.linalg.eigh(matrix.T @ matrix if is_tall else matrix @ matrix.T)
        losses = np.cumsum(np.maximum(squares, 0))
        cut = min(int(np.searchsorted(losses, self._cutoff**2)), len(squares) - 1)
        if self._is_rough:
            cut = max(cut, len(squares) - _ROUGH_BOND)
        elif len(squares) - cut > MAX_BOND:
            raise BondTooLarge
        self.lost += losses[cut - 1] if cut else 0.0
        self.n_steps += 1
        self.n_operations += len(squares) ** 2 * max(matrix.shape)
        if is_tall:
            return matrix @ (vectors[:, cut:] / np.sqrt(np.maximum(squares[cut:], 1e-300)))
        return vectors[:, cut:]

    def _move_centre(self, qubit: int) -> None:
        sites = self.sites
        for index in range(self._centre - self.first, qubit - self.first):
            site, after = sites[index : index + 2]
            basis, rest = np.linalg.qr(site.reshape(-1, site.shape[2]))
            sites[index] = basis.reshape(len(site), 4, -1)
            sites[index + 1] = (rest @ after.reshape(len(after), -1)).reshape(len(rest), 4, -1)
        for index in range(self._centre - self.first, qubit - self.first, -1):
            basis, rest = np.linalg.qr(sites[index].reshape(len(sites[index]), -1).T)
            sites[index] = basis.T.reshape(basis.shape[1], 4, -1)
            sites[index - 1] = sites[index - 1] @ rest.T
        self._centre = qubit

    def _trim(self) -> None:
        """Drop an end on which the observable is nearly the identity."""
        for end in (0, -1):
            while len(self.sites) > 1:
                site = self.sites[end]
                rest = np.vdot(site[:, 1:], site[:, 1:])
                if site.size > 4 or rest > (self._cutoff / 4) ** 2:
                    break
                self.lost += rest
                scale = self.sites.pop(end)[0, 0, 0]
                self.first += end == 0
                index = min(max(self._centre - self.first, 0), len(self.sites) - 1)
                self._centre = self.first + index
                self.sites[index] = self.sites[index] * scale


class PauliTable:
    """The product of `factors`, carried back through fixed channels. Nothing is truncated."""

    def __init__(
        self, factors: dict[int, FloatArray], steps: Sequence[NoisyStep], width: int
    ) -> None:
        self._qubits = qubits = sorted(factors)
        table = _together(np.array([factors[q] for q in qubits], precision(width))[..., None])
        for step in reversed(steps):
            if set(step.qubits).isdisjoint(qubits):
                continue
            for qubit in set(step.qubits).difference(qubits):
                qubits[:] = sorted([*qubits, qubit])
                narrow = table.reshape(4 ** qubits.index(qubit), -1)
                table = np.zeros((len(narrow), 4, narrow.shape[1]), table.dtype)
                table[:, 0] = narrow
            table = apply(step.fixed.T, table, [qubits.index(one) for one in step.qubits])
        self._table = table.reshape(4 ** (len(qubits) // 2), -1)
        self.n_bytes = table.nbytes

    def values(self, starts: FloatArray) -> FloatArray:
        """Its value in each row, given the qubits' states shaped (qubits, 4, rows)."""
        half, found = len(self._qubits) // 2, []
        for first in range(0, starts.shape[2], _ROWS_AT_ONCE):
            own = starts[self._qubits, :, first : first + _ROWS_AT_ONCE].astype(self._table.dtype)
            found.append(
                (_together(own[:half]) * (self._table @ _together(own[half:]))).sum(axis=0)
            )
        return np.concatenate(found, dtype=float)


def _together(states: np.ndarray) -> np.ndarray:
    """The Kronecker product in each row, from (qubits, 4, rows) to (4^qubits, rows)."""
    product = np.ones((1, states.shape[2]), states.dtype)
    for state in states:
        product = (product[:, None] * state).reshape(-1, states.shape[2])
    return product
