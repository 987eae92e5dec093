"""An observable in the Pauli basis: a truncated matrix product, or a table of every term."""

import copy
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.noisy.lowering import NoisyStep
from qxor_qiskit.execution.noisy.sweep import apply

MAX_BOND = 160
MAX_TABLE_QUBITS = 12
# Singular values come from their squares, so below this share of the norm they are rounding.
FINEST_CUT = 3e-8
_ROWS_AT_ONCE = 500
_IDENTITY_SITE = np.eye(4)[0].reshape(1, 4, 1)


class PauliChain:
    """A matrix product: a tensor (left, 4, right) for each qubit from `first` on, and elsewhere I.

    It is in mixed canonical form around the qubit `_centre`, so each truncation is optimal.

    Attributes:
        lost: The sum of the norms of all that was cut, as a share of the observable's norm. Under
            unital noise it bounds the norm of the error, however the cuts add up.
        is_capped: Whether the largest of `bonds` forced a cut above the cutoff.
        n_steps, n_operations: The truncations so far, and the arithmetic that they took.
    """

    def __init__(self, factors: dict[int, FloatArray], cutoff: float, bonds: range) -> None:
        self.first = self._centre = min(factors)
        qubits = range(self.first, max(factors) + 1)
        self.sites = [factors.get(qubit, _IDENTITY_SITE).reshape(1, 4, 1) for qubit in qubits]
        self._centre = self.last
        self._move_centre(self.first)
        # A projector on many qubits has a tiny norm, and yet its value can be 1.
        self._scale = float(np.linalg.norm(self.sites[0]))
        self.sites[0] = self.sites[0] / (self._scale or 1)
        self.cutoff, self._bonds, self._weight = cutoff, bonds, 1.0
        self.lost, self.is_capped, self.n_steps, self.n_operations = 0.0, False, 0, 0
        # For each qubit, the weight that the noise of its gates has absorbed.
        self._absorbed: defaultdict[int, float] = defaultdict(float)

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
            weight = self._weight
            if goes_up:
                (lower, upper), self._centre = self._split(matrix), qubit + 1
            else:
                basis, rest = self._split(matrix.T)
                lower, upper, self._centre = rest.T, basis.T, qubit
            self._absorbed[qubit] += (absorbed := max(weight - self._weight, 0))
            self._absorbed[qubit + 1] += absorbed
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
        """For each qubit, the norm of the terms that act on it or that its noise has absorbed.

        Noise that two observables meet can correlate them, even if it leaves nothing of either.
        """
        # Other threads may be reading this chain.
        weights, chain = np.zeros(width), copy.deepcopy(self)
        weights[list(self._absorbed)] = list(self._absorbed.values())
        for qubit in range(self.first, self.last + 1):
            chain._move_centre(qubit)
            weights[qubit] += np.sum(chain.sites[qubit - self.first][:, 1:] ** 2)
        return np.sqrt(weights)

    def _split(self, matrix: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Orthonormal columns and a factor, to within the cutoff. It is quicker than an SVD."""
        is_tall = len(matrix) > 2 * matrix.shape[1]
        wide = matrix.T if is_tall else matrix
        squares, vectors = np.linalg.eigh(wide @ wide.T)
        losses, size = np.maximum(squares, 0).cumsum(), len(squares)
        rounding, cut = losses.searchsorted([FINEST_CUT**2 * losses[-1], self.cutoff**2], "right")
        cut = min(max(min(cut, size - self._bonds[0]), rounding), size - 1)
        if size - cut > self._bonds[-1]:
            cut, self.is_capped = size - self._bonds[-1], True
        parts, basis = vectors.T @ wide, vectors[:, cut:]
        self.lost += math.sqrt(np.vdot(parts[:cut], parts[:cut]))
        self._weight = losses[-1]
        self.n_steps += 1
        self.n_operations += size**2 * max(matrix.shape)
        if is_tall:
            norms = np.sqrt(np.maximum(squares[cut:, None], 1e-300))
            return (parts[cut:] / norms).T, norms * basis.T
        return basis, parts[cut:]

    def _move_centre(self, qubit: int) -> None:
        sites = self.sites
        for index in range(self._centre - self.first, qubit - self.first):
            site, after = sites[index : index + 2]
            basis, rest = _qr(site.reshape(-1, site.shape[2]))
            sites[index] = basis.reshape(len(site), 4, -1)
            sites[index + 1] = (rest @ after.reshape(len(after), -1)).reshape(len(rest), 4, -1)
        for index in range(self._centre - self.first, qubit - self.first, -1):
            basis, rest = _qr(sites[index].reshape(len(sites[index]), -1).T)
            sites[index] = basis.T.reshape(basis.shape[1], 4, -1)
            sites[index - 1] = sites[index - 1] @ rest.T
        self._centre = qubit

    def _trim(self) -> None:
        """Drop an end on which the observable is nearly the identity."""
        least = FINEST_CUT if self._bonds[0] > 1 else self.cutoff / 4
        for end in (0, -1):
            while len(self.sites) > 1:
                site = self.sites[end]
                if site.size > 4 or (rest := np.linalg.norm(site[:, 1:])) > least:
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
        self, factors: dict[int, FloatArray], steps: Sequence[NoisyStep], dtype: type[np.floating]
    ) -> None:
        self._qubits = qubits = sorted(factors)
        table = _together(np.array([factors[q] for q in qubits], dtype)[..., None])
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


def _qr(matrix: FloatArray) -> tuple[FloatArray, FloatArray]:
    """`np.linalg.qr`, whose overhead is several times the work on such small matrices."""
    reflectors, scales, *_ = lapack.dgeqrf(matrix)
    basis = lapack.dorgqr(reflectors[:, : len(scales)], scales)[0]
    return basis, basis.T @ matrix


def _together(states: np.ndarray) -> np.ndarray:
    """The Kronecker product in each row, from (qubits, 4, rows) to (4^qubits, rows)."""
    product = np.ones((1, states.shape[2]), states.dtype)
    for state in states:
        product = (product[:, None] * state).reshape(-1, states.shape[2])
    return product
