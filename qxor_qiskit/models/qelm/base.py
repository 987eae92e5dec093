"""What the QELM estimators share: their parameters, and measuring the training rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from qxor_qiskit._typing import BackendLike, FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.circuits.reservoir.settings import Reservoir, ReservoirSettings, reservoir_inputs
from qxor_qiskit.exceptions import BackendTooSmall
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.fourier import FourierSeries
from qxor_qiskit.models.base import QuantumEstimator, same_value
from qxor_qiskit.models.measuring.correction import Training
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.qelm.spec import Observables, QELMSpec
from qxor_qiskit.models.validation import check_flag
from qxor_qiskit.models.width import FittedInputs

# From a query and its training rows to what a readout would be, if it were fitted exactly.
Judging = Callable[[Query, FloatArray], Training | None]


@dataclass(repr=False, eq=False, kw_only=True)
class QELMBase(QuantumEstimator):
    """The parameters of every QELM estimator. `QELMFeatures` describes them."""

    n_uploads: int = 1
    alpha: float = 1.0
    reservoir: Reservoir = "chain"
    time: float = 2.0
    coupling: float = 1.0
    hx: float = 0.9
    hz: float = 0.8
    disorder: float = 0.0
    trotter_steps: int | str = 8
    trotter_order: int = 2
    trotter_fitted: bool = False
    trotter_tolerance: float | None = None
    observables: Observables = "weight-one"
    measure_once: bool = False

    _adjustable = (*QuantumEstimator._adjustable, "measure_once")

    def spec(self) -> QELMSpec:
        """The parameters that decide the circuit, as a value."""
        spec = QELMSpec.of(vars(self))
        # A reservoir that is no Hamiltonian refuses a `time`, but must not refuse the default one.
        is_unset = not spec.is_timed and np.array_equal(self.time, type(self).time)
        return spec.replace(time=ReservoirSettings.time) if is_unset else spec

    def plan_fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Plan:
        """What fitting to `X` and measuring its features would cost. Nothing is submitted.

        Parameters
        ----------
        X : array, shaped (rows, columns)
        y : ignored

        Returns
        -------
        Plan
        """
        trial = copy(self)
        rows = check_array(trial._as_rows(X), dtype=np.float64, input_name="X", estimator=self)
        return trial._plan_fit(rows)

    def series(self) -> FourierSeries:
        """The features as a Fourier series in the angles, measured once for each backend.

        Returns
        -------
        FourierSeries
            Its values are those measured, with no correction for the backend.
        """
        return self.meter_.fourier_series()

    def _measures_once(self) -> bool:
        if not check_flag("measure_once", self.measure_once):
            return False
        # A Fourier series is in the angles of one circuit. A mixed state is several circuits, and a
        # reservoir's parameters bring frequencies that share no period.
        if self._has_encoding("state") or reservoir_inputs(self.reservoir):
            raise ValueError("`measure_once` takes neither states nor a reservoir with parameters")
        return True

    def _fit_inputs(
        self,
        X: FloatArray,
        weights: FloatArray | None,
        backend: BackendLike = None,
        targets: FloatArray | None = None,
    ) -> FittedInputs:
        self._measures_once()
        self._refuse_idle_settings()
        return self.spec().fit_inputs(self._fit_columns(X), weights, backend, targets)

    def _idle_reservoir(self) -> str | None:
        """Why the reservoir cannot change the result, as the end of a sentence, if it cannot."""
        return "with `reservoir=None`: leave it out" if self.reservoir is None else None

    def _refuse_idle_settings(self) -> None:
        for name in (one.name for one in fields(ReservoirSettings)):
            given, usual = getattr(self, name), (type(self), ReservoirSettings)
            if given is None or any(same_value(given, getattr(one, name)) for one in usual):
                continue
            if cause := self._idle_reservoir():
                raise ValueError(f"`{name}` has no effect {cause}")
            if name == "coupling" and self.n_qubits == 1:
                raise ValueError("`coupling` has no effect on one qubit: leave it out")

    def _for_measuring(self, X: ArrayLike) -> Self:
        twin = clone(self)
        rows = validate_data(twin, twin._as_rows(X), dtype=np.float64)
        with twin._fitting(rows, None, measures=False):
            # It then has no `Training`, like bare features, and reads values as measured.
            vars(twin).pop("adapt", None)
        return twin

    def _plan_fit(
        self, X: FloatArray, judge: Judging | None = None, targets: FloatArray | None = None
    ) -> Plan:
        self.scaling_, n_qubits, n_inputs = self._fit_inputs(X, None, None, targets)
        query = self._with_states(self.spec().build(n_qubits, n_inputs, seed=0), X)
        return self._plan_measuring(self._meter_on(self._new_executor(), query), X, judge)

    def _plan_measuring(self, meter: Meter, X: FloatArray, judge: Judging | None) -> Plan:
        count = self._count(meter.query, X)
        if not (judge and meter.executor.is_auto and meter.is_simulable):
            return meter.plan(count, X)
        meter.judge = judge(meter.query, angles := self._to_angles(X))
        return meter.plan_rows(angles, count)

    @contextmanager
    def _fitting(
        self,
        X: FloatArray,
        weights: FloatArray | None,
        measures: bool,
        judge: Judging | None = None,
        targets: FloatArray | None = None,
    ) -> Iterator[Meter]:
        """Build the circuit, and count as fitted after a block that `measures` the rows or not."""
        spec, executor = self.spec(), self._new_executor()
        self.scaling_, n_qubits, n_inputs = self._fit_inputs(X, weights, executor.backend, targets)
        query = self._with_states(spec.build(n_qubits, n_inputs, self.random_state), X)
        meter = self._meter_on(executor, query)
        if (obstacle := executor.obstacle(query)) and measures:
            raise BackendTooSmall(obstacle)
        # Planning refuses a circuit that the device cannot run, even if none is to run yet.
        plan = Plan() if obstacle else self._plan_measuring(meter, X, judge)
        with executor.call_scope(plan) if measures else nullcontext():
            if self.random_state is None and spec.is_random:
                # An interrupted script can resume only if it asks for the same circuits again.
                seed = executor.resumable_seed(X, about=spec.parameters())
                query = self._with_states(spec.build(n_qubits, n_inputs, seed), X)
                meter = self._meter_on(executor, query)
                self._plan_measuring(meter, X, judge)
            yield meter
        self.mark_fitted(meter.query, meter)
