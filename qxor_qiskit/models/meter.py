"""Reading one circuit's values on one executor."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from qxor_common.checks import invalid
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.estimate import Estimate
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.fourier import FourierSeries, measure_series, plan_series
from qxor_qiskit.models.validation import check_width


@dataclass(eq=False)
class Meter:
    """A query at fixed weights on an executor, with what was measured there and can be used again.

    With `once`, every row is taken from `series`, which is measured at the first need and again
    when the executor's conditions change. `series_origin` is the `origin` of one read from a file.
    """

    executor: Executor
    query: Query
    weights: ArrayLike = ()
    once: bool = False
    series: FourierSeries | None = None
    series_origin: str | None = None
    _series_conditions: str | None = None

    @property
    def origin(self) -> str | None:
        """A hash of the noisy backend and options that values come from, or None without noise."""
        if self.once and self.series_origin:
            return self.series_origin
        return self.executor.conditions() if self.executor.is_noisy else None

    def plan(self, n_rows: int, shots: int | None = None) -> Plan:
        """What measuring this many rows would spend, with `shots` in place of the executor's."""
        if not isinstance(self.once, bool | np.bool_):
            raise invalid("measure_once", "True or False", self.once)
        check_width(self.query, self.executor)
        if self.once:
            return Plan() if self.valid_series() else plan_series(self.executor, self.query)
        with self._taking(shots):
            return self.executor.plan(self.query, n_rows)

    def measure(self, angles: FloatArray) -> FloatArray:
        """The values of the observables, shaped (rows, observables)."""
        if self.once:
            return self.fourier_series(angles).evaluate(angles)
        return self.executor.expectations(self.query, angles, self.weights)

    def estimate(self, angles: FloatArray, shots: int | None = None) -> Estimate:
        """The values with their standard errors, with `shots` in place of the executor's."""
        if self.once:
            return self.fourier_series().estimate(angles)
        with self._taking(shots):
            return self.executor.estimate(self.query, angles, self.weights)

    def valid_series(self) -> FourierSeries | None:
        """`series`, unless the backend's noise or options have changed since it was measured."""
        if self.series and self._series_conditions not in (None, self.executor.conditions()):
            self.series = None
        return self.series

    def fourier_series(self, typical: FloatArray | None = None) -> FourierSeries:
        """`series`, measured if need be and then checked within the range of `typical` rows."""
        if series := self.valid_series():
            return series
        with self.executor.call_scope(plan_series(self.executor, self.query)):
            self.series = measure_series(self.executor, self.query, typical, self.weights)
        self._series_conditions = self.executor.conditions()
        return self.series

    def _taking(self, shots: int | None) -> AbstractContextManager[None]:
        return self.executor.with_shots(shots) if shots else nullcontext()
