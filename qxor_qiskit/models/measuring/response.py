"""How a backend distorts the observables, and how to invert that.

On one qubit, measured = slope * exact + offset. Where readout is lopsided, a measured product is
like (a Z0 + b)(c Z1 + d), so Z0 and Z1 leak into Z0 Z1. With those leaks taken out, a product
follows a line of its own too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Self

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

# Prior deviations of a slope from the mean slope of the observables on as many qubits, and of an
# offset from zero. The posterior is averaged over all pairs of these.
_SLOPE_SPREADS, _OFFSET_SPREADS = np.geomspace(0.01, 0.6, 10), np.geomspace(0.003, 0.3, 5)
# Before any data, that mean slope is 1 with this deviation.
_COMMON_SPREAD = 0.5
# Prior deviations from the lines of the backend that the model was trained on.
_HOME_SPREADS = (1e-3, 0.01, 0.03)
# An observable's noise is averaged with that of all others, which counts as this many rows.
_POOLED_ROWS = 8
# Rounding error, squared, with room to spare.
_LEAST_VARIANCE = 1e-14


class Distortion(NamedTuple):
    """Each observable's line, and the variance about it that shot noise does not explain.

    `leaks` has the offset by which an observable on one qubit enters products.
    """

    slopes: FloatArray
    offsets: FloatArray
    leaks: FloatArray
    misfit: FloatArray

    @classmethod
    def none(cls, size: int) -> Self:
        return cls(np.ones(size), *np.zeros((3, size)))

    def apply(self, query: Query, exact: FloatArray) -> FloatArray:
        """The values that the backend would give on average."""
        return _leak(query, self.slopes * exact + self.offsets, self.leaks)


@dataclass(frozen=True, eq=False)
class Response:
    """A backend's distortion and shot noise, and the `gains` that invert its slopes.

    The gains act on deviations from `exact_mean`, so a dead observable is replaced by that mean.
    `changed` is the probability that its misfit is not the one that the model was trained with.
    """

    query: Query
    distortion: Distortion
    shot_noise: FloatArray
    gains: FloatArray
    exact_mean: FloatArray
    changed: float = 1.0

    def undo(self, measured: FloatArray) -> FloatArray:
        """The exact values that these measured ones point to."""
        slopes, offsets, leaks, _ = self.distortion
        values = _leak(self.query, measured, -leaks)
        values -= slopes * self.exact_mean + offsets
        return self.exact_mean + self.gains * values


class _Lines(NamedTuple):
    slopes: FloatArray
    offsets: FloatArray
    slope_variances: FloatArray
    misfit: FloatArray
    changed: float


def ideal_response(query: Query, shot_noise: FloatArray) -> Response:
    """That of a backend which adds only this variance to each value."""
    size = len(shot_noise)
    return Response(query, Distortion.none(size), shot_noise, np.ones(size), np.zeros(size))


def fit_response(
    query: Query,
    exact: FloatArray,
    measured: Estimate,
    home: Distortion | None = None,
    typical: FloatArray | None = None,
) -> Response:
    """Fit the distortion to values shaped (rows, observables).

    `home` is the distortion that the model was trained under, which the backend may still have.
    `typical` has the exact values of more rows, which show their mean and spread more surely.
    """
    sizes = value_sizes(query)
    mean, spreads = _moments(exact) if typical is None else (typical.mean(0), typical.var(0))
    home = home or Distortion.none(len(sizes))
    # An ensemble instrument states no errors. Its noise then shows in the misfit.
    shot_noise = np.mean(np.nan_to_num(measured.standard_errors) ** 2, axis=0)
    leaks, one = np.zeros(len(sizes)), sizes == 1
    if query.derived(find_factors):
        singles = exact[:, one], measured.values[:, one], shot_noise[one], sizes[one]
        leaks[one] = _fit_lines(*singles, home.slopes[one], home.offsets[one]).offsets
    values = _leak(query, measured.values, -leaks)
    lines = _fit_lines(exact, values, shot_noise, sizes, home.slopes, home.offsets)
    slopes, spreads = lines.slopes, spreads + _LEAST_VARIANCE**2
    # 1 / slope would magnify the noise of a dead observable without bound. This falls to zero.
    damping = lines.slope_variances + shot_noise / max(spreads.max(), _LEAST_VARIANCE)
    # Misfit does not average out as shot noise does, so it gets each observable's Wiener gain.
    changed = lines.changed if home.misfit.any() else 1.0
    gains = slopes * (1 + damping) / (slopes**2 + damping + changed * lines.misfit / spreads)
    distortion = Distortion(slopes, lines.offsets, leaks, lines.misfit)
    return Response(query, distortion, shot_noise, gains, mean, changed)


def _moments(exact: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each column's mean, and a new row's variance about that, pooled since rows may be few."""
    count, mean, own = len(exact), exact.mean(axis=0), exact.var(axis=0)
    spreads = (count * own + _POOLED_ROWS * own.mean()) / (count + _POOLED_ROWS)
    return mean, spreads * (count + 1) / max(count - 1, 1)


def _leak(query: Query, values: FloatArray, leaks: FloatArray) -> FloatArray:
    columns = values.T.copy()
    for single, rests, products in query.derived(find_factors):
        columns[products] += leaks[single] * columns[rests]
    return columns.T


def _fit_lines(
    exact: FloatArray,
    values: FloatArray,
    shot_noise: FloatArray,
    sizes: IndexArray,
    home_slopes: FloatArray,
    home_offsets: FloatArray,
) -> _Lines:
    """Hierarchical Bayesian regression of each column of `values` on that of `exact`.

    A few noisy rows say little about an observable that barely varies. So each slope is shrunk
    towards that of the observables on as many qubits, and each offset towards zero. The rival
    hypothesis is that the lines are those of home, so rows that show no change bring none.
    """
    count, x_mean, y_mean = len(exact), exact.mean(axis=0), values.mean(axis=0)
    x, y = exact - x_mean, values - y_mean
    spread, overlap = np.sum(x**2, axis=0) + _LEAST_VARIANCE**2, np.sum(x * y, axis=0)
    scatter, spare_rows = np.sum((y - overlap / spread * x) ** 2, axis=0), max(count - 2, 0)
    pooled = max(scatter.mean() / max(spare_rows, 1) - shot_noise.mean(), _LEAST_VARIANCE)
    noise = (scatter + _POOLED_ROWS * (shot_noise + pooled)) / (spare_rows + _POOLED_ROWS)

    def posterior(
        slopes: FloatArray | float, offsets: FloatArray | float, deviations: Sequence[float]
    ) -> tuple[float, FloatArray, FloatArray, FloatArray]:
        """The deviance, slopes, offsets and slopes' variances, under one normal prior."""
        common, own, of_offsets = np.square(deviations)
        # With the offset integrated out, the mean row is one more observation of the slope.
        miss, miss_variance = y_mean - slopes * x_mean - offsets, of_offsets + noise / count
        tilt = overlap - slopes * spread
        precision = spread / noise + x_mean**2 / miss_variance
        found = (tilt / noise + x_mean * miss / miss_variance) / precision
        left = (tilt - found * spread) ** 2 / (spread * noise)
        left += (miss - found * x_mean) ** 2 / miss_variance
        weights = precision / (1 + own * precision)
        group_variances = 1 / (np.bincount(sizes, weights) + 1 / common)
        shifts = np.bincount(sizes, weights * found) * group_variances
        deviance = left.sum() + weights @ (found - shifts[sizes]) ** 2 + shifts @ shifts / common
        deviance += np.log(miss_variance * (1 + own * precision)).sum()
        deviance += np.log(common / group_variances).sum()
        share = weights * own
        change = share * found + (1 - share) * shifts[sizes]
        variances = own * (1 - share) + (1 - share) ** 2 * group_variances[sizes]
        offsets = offsets + of_offsets / miss_variance * (miss - change * x_mean)
        return deviance, slopes + change, offsets, variances

    priors = list(product([_COMMON_SPREAD], _SLOPE_SPREADS, _OFFSET_SPREADS))
    fits = [posterior(1.0, 0.0, prior) for prior in priors]
    # The lines of home are themselves fitted, so they are known only roughly.
    near = [(spread, spread, spread / 3) for spread in _HOME_SPREADS]
    fits += [posterior(home_slopes, home_offsets, prior) for prior in near]
    deviances, *parts = map(np.array, zip(*fits, strict=True))
    # A wide spread is now and then the likeliest by chance, and would let faint slopes stray.
    odds = np.array([1 / prior[1] for prior in priors])
    chances = softmax(np.log([*odds / odds.sum(), *[1 / len(near)] * len(near)]) - deviances / 2)
    slopes, offsets, variances = (chances @ part for part in parts)
    misfit = np.maximum(noise - shot_noise, 0)
    return _Lines(slopes, offsets, variances, misfit, float(chances[: len(priors)].sum()))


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

    def shot_noise(self, values: FloatArray, shots: int | None) -> FloatArray:
        """About the variance that `shots` add to each value of `query`, over these rows."""
        return np.mean(1 - values**2, axis=0).clip(min=0) / (shots or np.inf)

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
