"""Readout mitigation and zero-noise extrapolation. Both are linear in the measured values."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from qiskit.circuit import Gate, QuantumCircuit
from scipy.sparse import coo_array

from qxor_qiskit._typing import FloatArray

MAX_MITIGATED_WEIGHT = 8
# Below this difference between reading 0 and reading 1, a qubit tells next to nothing.
MIN_CONTRAST = 0.05

Support = tuple[int, ...]


def check_weight(weight: int) -> None:
    if weight > MAX_MITIGATED_WEIGHT:
        raise ValueError(
            f"`readout_mitigation` corrects observables on at most {MAX_MITIGATED_WEIGHT} qubits, "
            f"but one acts on {weight}"
        )


def check_contrast(qubits: Sequence[int], readings: FloatArray) -> None:
    for qubit, zero, one in zip(qubits, *readings, strict=True):
        if abs(zero - one) / 2 < MIN_CONTRAST:
            raise RuntimeError(
                f"qubit {qubit} reads 0 and 1 alike, so its readout cannot be mitigated: "
                "avoid it with `initial_layout`"
            )


def with_subsets(supports: Sequence[Support]) -> list[Support]:
    """The supports, followed by their other non-empty subsets, which correcting them takes."""
    check_weight(max(map(len, supports)))
    subsets = (subset for support in supports for subset in _subsets(support) if subset)
    return list(dict.fromkeys([*supports, *subsets]))


class ReadoutCorrection:
    """Undoes independent readout errors, given what each bit reads after preparing 0 and 1.

    A bit with true value z reads a z + b on average, so the product of (z - b) / a over a
    support is unbiased. It expands into the parities of the support's subsets.
    """

    def __init__(self, supports: Sequence[Support], readings: FloatArray) -> None:
        self._supports = [(), *supports]
        self._column = {support: column for column, support in enumerate(self._supports)}
        self._readings = readings
        zero, one = readings
        self._contrast, self._offset = (zero - one) / 2, (zero + one) / 2
        self._contrast[abs(self._contrast) < MIN_CONTRAST] = MIN_CONTRAST

    def correct(self, parities: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The corrected parities, and the variance of each in one shot."""
        a, b = self._contrast, self._offset
        means = self._products(parities, -b / a, 1 / a)
        squares = self._products(parities, (1 + b**2) / a**2, -2 * b / a**2)
        return means, squares - means**2

    def calibration_variance(self, corrected: FloatArray) -> FloatArray:
        """What one shot's uncertainty in the calibration adds, to first order."""
        values = _with_identity(corrected)
        variance = np.zeros_like(values)
        spread_zero, spread_one = 1 - self._readings**2
        for column, support in enumerate(self._supports):
            for bit in support:
                whole = values[:, column]
                rest = values[:, self._column[tuple(other for other in support if other != bit)]]
                variance[:, column] += (
                    spread_zero[bit] * (whole + rest) ** 2 + spread_one[bit] * (whole - rest) ** 2
                ) / (2 * self._contrast[bit]) ** 2
        return variance[:, 1:]

    def _products(
        self, parities: FloatArray, constant: FloatArray, slope: FloatArray
    ) -> FloatArray:
        """The mean, for each support, of the product of (constant + slope z) over its bits."""
        terms = [
            (
                math.prod(slope[bit] if bit in subset else constant[bit] for bit in support),
                self._column[subset],
                column,
            )
            for column, support in enumerate(self._supports)
            for subset in _subsets(support)
        ]
        factors, sources, columns = zip(*terms, strict=True)
        return (_with_identity(parities) @ coo_array((factors, (sources, columns))))[:, 1:]


def calibration_circuits(qubits: Sequence[int]) -> list[QuantumCircuit]:
    """All of these physical qubits in 0, and all in 1."""
    zeros, ones = (QuantumCircuit(max(qubits) + 1, len(qubits)) for _ in range(2))
    ones.x(list(qubits))
    for circuit in (zeros, ones):
        circuit.measure(list(qubits), circuit.clbits)
    return [zeros, ones]


def fold(circuit: QuantumCircuit, factor: int) -> QuantumCircuit:
    """Each two-qubit gate G as G (G^-1 G)^k, which is `factor` gates with the effect of one."""
    folded = circuit.copy_empty_like()
    for step in circuit.data:
        folded.append(step)
        if len(step.qubits) == 2 and isinstance(step.operation, Gate):
            for gate in [step.operation.inverse(), step.operation] * (factor // 2):
                folded.barrier(step.qubits)
                folded.append(gate, step.qubits)
    return folded


def extrapolation_weights(factors: Sequence[int]) -> NDArray[np.float64]:
    """Richardson's weights: the polynomial through the values at `factors`, evaluated at zero."""
    return np.array(
        [math.prod(other / (other - one) for other in factors if other != one) for one in factors],
        dtype=float,
    )


def _subsets(support: Support) -> list[Support]:
    return [subset for size in range(len(support) + 1) for subset in combinations(support, size)]


def _with_identity(values: FloatArray) -> FloatArray:
    return np.column_stack([np.ones(len(values)), values])
