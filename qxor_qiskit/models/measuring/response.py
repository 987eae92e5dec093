"""How a backend distorts the observables, and how to invert that.

On one qubit, measured = slope * exact + offset. Where readout is lopsided, a measured product is
like (a Z0 + b)(c Z1 + d), so Z0 and Z1 leak into Z0 Z1. With those leaks taken out, a product
follows a line of its own too.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from qiskit.quantum_info import PauliList
from scipy.special import softmax

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.observables import value_names
from qxor_qiskit.circuits.preparation import walsh
from qxor_qiskit.circuits.query import CombinedQuery, Query
from qxor_qiskit.execution.engine import Estimate
from qxor_qiskit.execution.shots import (
    find_factors,
    multinomial_noise,
    value_sizes,
    with_shot_noise,
)

# The share of the noise that is taken as independent, which keeps its covariance of full rank.
_UNSHARED = 0.3

# Prior deviations of a slope from the mean slope of the observables on as many qubits. The
# posterior is averaged over these.
_SLOPE_SPREADS = np.geomspace(0.02, 0.6, 12)
# Before any data, that common slope is 1 with this deviation.
_COMMON_SPREAD = 0.5
# An observable's noise is averaged with that of all others, which counts as this many rows.
_POOLED_ROWS = 8
# Rounding error, squared, with room to spare.
_LEAST_VARIANCE = 1e-14


class Distortion(NamedTuple):
    """Each observable's line. `leaks` has the offset by which one on one qubit enters products."""

    slopes: FloatArray
    offsets: FloatArray
    leaks: FloatArray

    def apply(self, query: Query, exact: FloatArray) -> FloatArray:
        """The values that the backend would give on average."""
        return _leak(query, self.slopes * exact + self.offsets, self.leaks)


@dataclass(frozen=True, eq=False)
class Response:
    """A fitted distortion, with its residual variance, and the `gains` that invert its slopes.

    The gains act on deviations from `exact_mean`, so a dead observable is replaced by that mean.
    """

    query: Query
    distortion: Distortion
    noise: FloatArray
    gains: FloatArray
    exact_mean: FloatArray

    def undo(self, measured: FloatArray) -> FloatArray:
        """The exact values that these measured ones point to."""
        slopes, offsets, leaks = self.distortion
        values = _leak(self.query, measured, -leaks)
        values -= slopes * self.exact_mean + offsets
        return self.exact_mean + self.gains * values


def fit_response(query: Query, exact: FloatArray, measured: Estimate) -> Response:
    """Fit the distortion to values shaped (rows, observables)."""
    # An ensemble instrument states no errors. Its noise then shows in the scatter alone.
    shot_noise = np.mean(np.nan_to_num(measured.standard_errors) ** 2, axis=0)
    sizes = value_sizes(query)
    leaks, is_single = np.zeros(len(sizes)), sizes == 1
    if query.derived(find_factors):
        singles = exact[:, is_single], measured.values[:, is_single], shot_noise[is_single]
        leaks[is_single] = _fit_lines(*singles, sizes[is_single])[1]
    values = _leak(query, measured.values, -leaks)
    slopes, offsets, slope_variances, noise = _fit_lines(exact, values, shot_noise, sizes)
    # 1 / slope would magnify the noise of a dead observable without bound. This falls to zero.
    damping = slope_variances + noise / max(exact.var(axis=0).max(), _LEAST_VARIANCE)
    gains = slopes * (1 + damping) / (slopes**2 + damping)
    return Response(query, Distortion(slopes, offsets, leaks), noise, gains, exact.mean(axis=0))


def _leak(query: Query, values: FloatArray, leaks: FloatArray) -> FloatArray:
    columns = values.T.copy()
    for single, rests, products in query.derived(find_factors):
        columns[products] += leaks[single] * columns[rests]
    return columns.T


def _fit_lines(
    exact: FloatArray, values: FloatArray, shot_noise: FloatArray, sizes: IndexArray
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """The slopes, the offsets, the slopes' variances, and the variance about each line.

    A few noisy rows say little about an observable that barely varies. So each slope is shrunk
    towards that of the observables on as many qubits, the more the less its own rows tell.
    """
    x, y = exact - exact.mean(axis=0), values - values.mean(axis=0)
    spread, overlap = np.sum(x**2, axis=0) + _LEAST_VARIANCE**2, np.sum(x * y, axis=0)
    scatter, spare_rows = np.sum((y - overlap / spread * x) ** 2, axis=0), max(len(x) - 2, 0)
    misfit = max(scatter.mean() / max(spare_rows, 1) - shot_noise.mean(), _LEAST_VARIANCE)
    noise = (scatter + _POOLED_ROWS * (shot_noise + misfit)) / (spare_rows + _POOLED_ROWS)
    slopes, slope_variances = _pooled_slopes(overlap / spread, noise / spread, sizes)
    return slopes, np.mean(values - slopes * exact, axis=0), slope_variances, noise


def _pooled_slopes(
    slopes: FloatArray, variances: FloatArray, groups: IndexArray
) -> tuple[FloatArray, FloatArray]:
    """Posterior means and variances, if true slopes scatter normally about their group's."""
    fits = []
    for spread in _SLOPE_SPREADS:
        weights = 1 / (variances + spread**2)
        precisions = np.bincount(groups, weights) + _COMMON_SPREAD**-2
        shifts = np.bincount(groups, weights * (slopes - 1)) / precisions
        deviance = weights @ (slopes - 1) ** 2 - precisions @ shifts**2
        deviance += np.log(precisions).sum() - np.log(weights).sum()
        own = weights * spread**2
        means = own * slopes + (1 - own) * (1 + shifts[groups])
        fits.append((deviance, means, own * variances + (1 - own) ** 2 / precisions[groups]))
    # The likeliest spread alone is now and then far too wide, and lets faint slopes stray.
    deviances, means, slope_variances = map(np.array, zip(*fits, strict=True))
    chances = softmax(-deviances / 2) / _SLOPE_SPREADS
    chances /= chances.sum()
    return chances @ means, chances @ slope_variances


class PauliView:
    """`query` reads products of Z in place of a whole distribution, and anything else as it is.

    Readout error moves probability between bit strings, but only scales and shifts each Z.
    """

    def __init__(self, query: Query) -> None:
        self.query, self._size, strings = query, 1, query.observables
        qubits = query.read_qubits
        if not isinstance(strings, BitStrings) or len(strings) != 2 ** len(qubits):
            return
        every = BitStrings.every(qubits, strings.num_qubits)
        if np.array_equal(strings.ones, every.ones) and np.array_equal(strings.z, every.z):
            paulis, self._size = PauliList.from_symplectic(every.ones, every.x), len(strings)
            self.query = replace(query, observables=paulis)
            if isinstance(self.query, CombinedQuery):
                names = value_names(paulis) * len(self.query.parts)
                labels = [
                    name + old.partition(")")[2]
                    for name, old in zip(names, query.names, strict=True)
                ]
                self.query = replace(self.query, labels=tuple(labels))

    def enter(self, values: FloatArray) -> FloatArray:
        """From the values of the original query to those of `query`."""
        return walsh(values.reshape(-1, self._size)).reshape(values.shape)

    def leave(self, values: FloatArray) -> FloatArray:
        """The inverse of `enter`."""
        return self.enter(values) / self._size

    def enter_estimate(self, estimate: Estimate) -> Estimate:
        """`enter` for an estimate. Each product gets the mean variance of all of them."""
        values, errors = estimate
        variances = np.sum(errors.reshape(-1, self._size) ** 2, axis=1).repeat(self._size)
        return Estimate(self.enter(values), np.sqrt(variances).reshape(values.shape))

    def with_noise(self, estimate: Estimate, rng: np.random.Generator) -> FloatArray:
        """Values of `query`, each moved by noise of about its standard error."""
        if self._size == 1:
            return with_shot_noise(self.query, estimate, rng)
        # A whole distribution says exactly how the errors of its products go together.
        values, errors = estimate
        counts = multinomial_noise(self.leave(values).reshape(-1, self._size), rng)
        shared = self.enter(counts).reshape(values.shape)
        shared *= np.sqrt(np.mean(errors**2) / np.maximum(np.mean(shared**2), 1e-12))
        return values + shared + _UNSHARED * errors * rng.standard_normal(values.shape)
