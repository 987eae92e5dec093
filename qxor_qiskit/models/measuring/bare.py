"""The half of a `Meter` that gives values as they were measured."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from operator import add

from numpy.typing import ArrayLike

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Pullback, Query
from qxor_qiskit.execution.cost import NOTHING, Plan
from qxor_qiskit.execution.engine import Estimate
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.fourier import FourierSeries, measure_series, plan_series
from qxor_qiskit.models.measuring.correction import (
    distortion_of,
)
from qxor_qiskit.models.measuring.response import Distortion
from qxor_qiskit.models.width import ideal_executor, widest_cone

# A fit on a noisy backend simulates at most this many of its rows.
_SIMULATED_ROWS = 64


@dataclass
class MeasuredGrid:
    """A Fourier series, with the executor's `conditions` when it was measured.

    One that was read from a file has the `Meter.origin` of its values instead. `is_trained_on` says
    that the model's readout was fitted to this very series.
    """

    series: FourierSeries | None = None
    conditions: str | None = None
    origin: str | None = None
    is_trained_on: bool = False


@dataclass(eq=False)
class BareMeter:
    """Measures a query at fixed weights on an executor.

    With `once`, every row is taken from the Fourier series in `grid`, which is measured at the
    first need. `simulate` gives the exact values of rows in place of the exact engine. A fit under
    noise, or a choice of shots, finds them only if no light cone is wider than `simulated_qubits`.
    """

    executor: Executor
    query: Query
    weights: ArrayLike = ()
    once: bool = False
    grid: MeasuredGrid = field(default_factory=MeasuredGrid)
    simulate: Callable[[FloatArray], FloatArray] | None = None
    simulated_qubits: int = 20

    @property
    def origin(self) -> str | None:
        """A hash of the noisy backend and options that values come from, or None without noise."""
        if self.once and self.grid.origin:
            return self.grid.origin
        return self.executor.conditions() if self.executor.is_noisy else None

    @property
    def is_simulable(self) -> bool:
        return self.query.derived(widest_cone) <= self.simulated_qubits

    def estimate(self, angles: FloatArray, shots: int | None = None) -> Estimate:
        """The values as measured, with their standard errors. `shots` replaces the executor's."""
        if self.once:
            return self.fourier_series(angles).estimate(angles)
        return self.executor.estimate(self.query, angles, self.weights, shots=shots)

    def differentiate(self, angles: FloatArray, weights: FloatArray) -> tuple[FloatArray, Pullback]:
        """The values as measured at these weights, and their pullback."""
        return self.executor.differentiate(self.query, angles, weights)

    def differentiator(self) -> Callable[[FloatArray, FloatArray], tuple[FloatArray, Pullback]]:
        """`differentiate` for a training loop, without its checks and copies."""
        return self.executor.differentiator(self.query)

    def plan_some(
        self, angles: FloatArray, n_rows: int, *, gradient: bool = False, shots: int | None = None
    ) -> Plan:
        """The most that any `n_rows` of these rows could cost, as states may differ in that."""
        plans = []
        for query, rows, _ in self.query.groups(angles):
            most_in_mixture = max(1, rows.shape[1] // (len(query.inputs) + 1))
            count = min(len(query.plain_rows(rows)), n_rows * most_in_mixture)
            plans.append(self.executor.plan(query, count, gradient=gradient, shots=shots))
        return reduce(add, plans)

    def spend(self, cost: Plan) -> None:
        """Book the cost of values that were computed here in place of running circuits."""
        with self.executor.call_scope(NOTHING) as call:
            call.spend(cost)

    def exact_values(self, angles: FloatArray) -> FloatArray:
        """The values without any noise. Beyond the exact engine's reach, they are approximate."""
        if self.simulate:
            return self.simulate(angles)
        return ideal_executor(self.query).expectations(self.query, angles, self.weights)

    @property
    def is_approximate(self) -> bool:
        """Whether `exact_values` are from the approximate engine."""
        return not (self.simulate or ideal_executor(self.query).is_exact)

    def distortion(self, angles: FloatArray, values: FloatArray) -> Distortion | None:
        """How the backend distorted `values`. None without noise, or if simulating is too slow."""
        if self.origin is None or not self.is_simulable:
            return None
        some = slice(None, None, 1 + len(angles) // _SIMULATED_ROWS)
        exact = self.exact_values(angles[some])
        return distortion_of(self.query, exact, values[some], self.executor.shots)

    def valid_series(self) -> FourierSeries | None:
        """The grid's series, unless the backend's noise or options have changed since."""
        grid = self.grid
        is_valid = grid.series and grid.conditions in (None, self.executor.conditions())
        return grid.series if is_valid else None

    def fourier_series(self, typical: FloatArray | None = None) -> FourierSeries:
        """The grid's series, measured if need be, and checked in the range of `typical` rows."""
        if series := self.valid_series():
            return series
        with self.executor.call_scope(plan_series(self.executor, self.query)):
            # Another thread may have measured it, while this one waited for its turn.
            if not (series := self.valid_series()):
                series = measure_series(self.executor, self.query, typical, self.weights)
                grid, conditions = self.grid, self.executor.conditions()
                grid.series, grid.conditions, grid.is_trained_on = series, conditions, False
        return series

    @property
    def _is_noisy(self) -> bool:
        return self.executor.is_noisy or bool(self.once and self.grid.origin)

    @property
    def _is_grid_of_training(self) -> bool:
        return self.grid.is_trained_on and self.valid_series() is not None
