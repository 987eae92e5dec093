"""Measure once, predict anywhere.

An input x that turns Pauli rotations by a_k x + b_k gives expectation values whose frequencies in
x are the sums of -a_k, 0 or a_k. If each a_k is a whole multiple of w, that is a trigonometric
polynomial in w x of degree D = sum |a_k| / w, which 2 D + 1 evenly spaced values determine.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import Parameter, ParameterExpression

from qxor_common.checks import invalid
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.circuits.transforms.light_cone import prune
from qxor_qiskit.circuits.transforms.rewriting import as_pauli_rotations, depends_on
from qxor_qiskit.execution.cost import NOTHING, Plan
from qxor_qiskit.execution.engine import Estimate
from qxor_qiskit.execution.executor import Executor

N_CHECKS = 8
MAX_GRID_POINTS = 20_000
# A series that misses its check points by more than this, beyond shot noise, draws a warning.
CHECK_TOLERANCE = 0.05
_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class FourierSeries:
    """A query's expectation values for every input, from those measured on a grid.

    Attributes
    ----------
    frequencies : array
        Each input's base frequency w. Its grid is one period, centred on zero.
    values, standard_errors : array
        The measured grid, with an axis for each input and a last one for the observables.
    check_error : float
        The largest difference from values measured at points off the grid. Noise that depends on
        the angle, as NMR's does, shows here.
    check_noise : float
        The largest standard error of those differences, to judge `check_error` by.
    """

    frequencies: FloatArray
    values: FloatArray
    standard_errors: FloatArray
    check_error: float = math.nan
    check_noise: float = math.nan

    def evaluate(self, rows: ArrayLike) -> FloatArray:
        """The expectation values.

        Parameters
        ----------
        rows : array, shaped (rows, inputs)

        Returns
        -------
        array, shaped (rows, observables)
        """
        return self._interpolate(rows, self.values, power=1)

    def estimate(self, rows: ArrayLike) -> Estimate:
        """The values with the grid's shot noise carried over. Nearby rows share that noise.

        Parameters
        ----------
        rows : array, shaped (rows, inputs)

        Returns
        -------
        Estimate
        """
        variances = self._interpolate(rows, self.standard_errors**2, power=2)
        return Estimate(self.evaluate(rows), np.sqrt(variances))

    def _interpolate(self, rows: ArrayLike, grid: FloatArray, power: int) -> FloatArray:
        rows = np.asarray(rows, dtype=float)
        if rows.ndim != 2 or rows.shape[1] != len(self.frequencies):
            raise invalid("rows", f"shaped (n, {len(self.frequencies)})", rows.shape)
        table = grid.reshape(-1, grid.shape[-1])
        result = np.empty((len(rows), table.shape[1]))
        step = max(1, _CELLS_AT_ONCE // len(table))
        for start in range(0, len(rows), step):
            phases = rows[start : start + step] * self.frequencies
            weights = np.ones((1, len(phases)))
            for phase, size in zip(phases.T, grid.shape, strict=False):
                kernel = _harmonics(_nodes(size), size).T @ _harmonics(phase, size) / size
                weights = (weights[:, None] * kernel**power).reshape(-1, len(phases))
            result[start : start + step] = weights.T @ table
        return result


def measure_series(
    executor: Executor, query: Query, rows: ArrayLike | None = None, weights: ArrayLike = ()
) -> FourierSeries:
    """Measure the grid, and `N_CHECKS` more points on which the series is checked.

    The check points lie within the range of `rows`, or else of the grid.
    """
    (frequencies, sizes), (grid, checks) = (
        spectrum(query),
        series_rows(executor, query, rows, weights),
    )
    with executor.call_scope(NOTHING) as call:
        values, errors = executor.estimate(query, np.vstack([grid, checks]), weights)
        call.log.mark_references(len(checks), len(query.parts))
    on_grid = [part[: len(grid)].reshape(*sizes, -1) for part in (values, errors)]
    series = FourierSeries(frequencies, on_grid[0], on_grid[1])
    predicted = series.estimate(checks)
    error = float(np.abs(predicted.values - values[len(grid) :]).max())
    noise = float(np.hypot(predicted.standard_errors, errors[len(grid) :]).max())
    if error > CHECK_TOLERANCE + 4 * np.nan_to_num(noise):
        warnings.warn(
            f"the series measured once misses its check points by up to {error:.3f}: this "
            "backend's noise depends on the angles or drifts, so measure each row instead",
            stacklevel=2,
        )
    return replace(series, check_error=error, check_noise=noise)


def series_rows(
    executor: Executor, query: Query, rows: ArrayLike | None, weights: ArrayLike
) -> tuple[FloatArray, FloatArray]:
    """The grid and the check points. On a record, those are the ones that it has."""
    frequencies, sizes = spectrum(query)
    axes = [_nodes(size) / frequency for size, frequency in zip(sizes, frequencies, strict=True)]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(sizes))
    if executor.replay and len(checks := executor.replay.references(query, weights)):
        return grid, checks
    typical = grid if rows is None else np.asarray(rows, dtype=float)
    # Fixed points, so that an interrupted call resumes.
    spread = np.random.default_rng(0).random((N_CHECKS, len(sizes)))
    return grid, typical.min(axis=0) + spread * np.ptp(typical, axis=0)


def plan_series(executor: Executor, query: Query) -> Plan:
    """What `measure_series` would spend."""
    return executor.plan(query, math.prod(spectrum(query)[1]) + N_CHECKS)


def spectrum(query: Query) -> tuple[FloatArray, list[int]]:
    """Each input's base frequency, and the number of grid points along it."""
    if not query.inputs:
        raise ValueError("measuring once takes a circuit with inputs, but this one has none")
    circuit = as_pauli_rotations(prune(query.normal_circuit, query.read_qubits), query.inputs)
    frequencies, sizes = [], []
    for parameter in query.inputs:
        angles = [step.params[0] for step in circuit.data if depends_on(step, {parameter})]
        frequency, degree = _common_frequency([_slope(one, parameter) for one in angles], parameter)
        frequencies.append(frequency)
        sizes.append(2 * degree + 1)
    if math.prod(sizes) > MAX_GRID_POINTS:
        raise ValueError(
            f"measuring once takes a grid of {math.prod(sizes):,} points for these {len(sizes)} "
            f"inputs, but the limit is {MAX_GRID_POINTS:,}: measure each row instead"
        )
    return np.array(frequencies), sizes


def _slope(angle: ParameterExpression, parameter: Parameter) -> float:
    slope = angle.gradient(parameter)
    if isinstance(slope, ParameterExpression) and slope.parameters:
        raise ValueError(f"measuring once takes angles linear in the inputs, but one is {angle}")
    return abs(complex(slope))


def _common_frequency(slopes: Sequence[float], parameter: Parameter) -> tuple[float, int]:
    """The largest w of which every slope is a whole multiple, and the sum of those multiples."""
    least = min(filter(None, slopes), default=1.0)
    ratios = [Fraction(slope / least).limit_denominator(100) for slope in slopes]
    if not np.allclose(np.array(ratios, dtype=float) * least, slopes, rtol=1e-12, atol=0):
        raise ValueError(
            f"measuring once takes angles with a common period, but {parameter} is scaled by "
            + ", ".join(f"{slope:g}" for slope in sorted(set(slopes)))
        )
    denominator = math.lcm(*(ratio.denominator for ratio in ratios))
    return least / denominator, int(sum(ratios) * denominator)


def _nodes(size: int) -> FloatArray:
    return 2 * np.pi * (np.arange(size) - size // 2) / size


def _harmonics(phases: FloatArray, size: int) -> FloatArray:
    """1, and sqrt(2) cos and sin of each multiple: orthonormal on the nodes. (size, phases)."""
    multiples = np.arange(1, size // 2 + 1)[:, None] * phases
    waves = np.sqrt(2) * np.vstack([np.cos(multiples), np.sin(multiples)])
    return np.vstack([np.ones_like(phases), waves])
