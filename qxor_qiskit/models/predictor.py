"""What every classifier and regressor shares: how measured values reach its readout."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier

from qxor_common.checks import invalid
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.models.adaptation.adapter import Adapter
from qxor_qiskit.models.adaptation.correction import distortion_of
from qxor_qiskit.models.adaptation.report import Adaptation
from qxor_qiskit.models.adaptation.response import Distortion
from qxor_qiskit.models.adaptation.typical_rows import evenly, summarise, typical_rows
from qxor_qiskit.models.adaptive_shots import TYPICAL_SAVING, measure_until_settled, shots_by_round
from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.models.meter import Meter
from qxor_qiskit.models.width import widest_cone

# A fit on a noisy backend simulates this many of its rows, if no light cone is wider than this.
_SIMULATED_ROWS, _SIMULATED_QUBITS = 64, 20


@dataclass(repr=False, eq=False, kw_only=True)
class QuantumPredictor(QuantumEstimator):
    """An estimator with a readout, which adapts to a backend that it is moved to.

    A subclass calls `note_training` in `fit`, predicts through `_map_values`, and has `_scores`.
    """

    adapt: bool = True

    @property
    def adaptation_(self) -> Adaptation | None:
        """What the model found on its present backend. None until it has had to adapt there."""
        adapter = self._adapter()
        return adapter.correction.report if adapter and adapter.correction else None

    def plan_predict(self, X: ArrayLike) -> Plan:
        """The most that predicting for `X` could cost. Nothing is submitted.

        Parameters
        ----------
        X : array, shaped (rows, columns)

        Returns
        -------
        Plan
            With any reference rows that adapting needs, and every round of adaptive shots.
        """
        rows = self._check_rows(X)
        return self._plan_predict(
            self._count(self.query_, rows), self._adapter(), self._takes_rounds()
        )

    def note_training(
        self, meter: Meter, angles: FloatArray, values: FloatArray | None = None
    ) -> None:
        """In a fit: record what the model needs to adapt to another backend later.

        Parameters
        ----------
        meter : Meter
            Where the fit ran, with the fitted query and weights.
        angles : array
            The training rows, as angles. Only their percentiles and correlations are kept.
        values : array or None
            What `meter` gave for `angles`. Without them, a fit under noise cannot adapt.
        """
        self.angle_percentiles_, self.angle_mixing_ = summarise(meter.query.plain_rows(angles))
        self.fitted_distortion_ = None
        if meter.origin and values is not None and widest_cone(meter.query) <= _SIMULATED_QUBITS:
            some = slice(None, None, 1 + len(angles) // _SIMULATED_ROWS)
            exact = Executor().expectations(meter.query, angles[some], meter.weights)
            self.fitted_distortion_ = np.array(distortion_of(meter.query, exact, values[some]))

    def adapter_for(self, meter: Meter, subject: object = None) -> Adapter:
        """What corrects the values of `meter`, which runs this model's circuit or one like it."""
        home = getattr(self, "fitted_distortion_", None)
        home = None if home is None else Distortion(*home)
        # A filter blurs a boundary between classes, and needs to know where the rows lie.
        filters = not is_classifier(self) and hasattr(self, "angle_percentiles_")
        return Adapter(meter, self._typical_rows, home, self._scores, filters, subject)

    def mark_fitted(self, query: Query, meter: Meter | None = None) -> None:
        """Count as fitted with `query`. On the backend of `meter`, the model will not adapt."""
        super().mark_fitted(query, meter)
        if meter:
            self.fitted_on_ = meter.origin

    def _begin_fit(self) -> None:
        super()._begin_fit()
        self._check_adapt()

    def _scores(self, values: FloatArray) -> FloatArray:
        """The outputs, shaped (rows, outputs). A classifier's largest marks its class."""
        raise NotImplementedError

    def _map_values(
        self, X: ArrayLike, readout: Callable[[FloatArray], np.ndarray], labels_only: bool = False
    ) -> np.ndarray:
        """Apply `readout` to the corrected values of `X`, without holding them all at once.

        With `labels_only`, adaptive shots may stop as soon as a row's class is settled.
        """
        rows, meter, adapter = self._check_rows(X), self.meter_, self._adapter()
        count, in_rounds = self._count(meter.query, rows), labels_only and self._takes_rounds()
        results: list[np.ndarray] = []
        with meter.executor.call_scope(self._plan_predict(count, adapter, in_rounds)):
            for angles in self._batches(rows):
                if adapter and not results:
                    adapter.prepare(_full_rows(count, in_rounds), angles)
                results.append(readout(self._measure(meter, adapter, angles, in_rounds)))
        return np.concatenate(results)

    def _measure(
        self, meter: Meter, adapter: Adapter | None, angles: FloatArray, in_rounds: bool
    ) -> FloatArray:
        correct = adapter.correct if adapter else np.asarray
        if in_rounds and (shots := meter.executor.shots):
            measured = measure_until_settled(
                meter, angles, shots, lambda raw: self._scores(correct(raw))
            )
        elif adapter:
            measured = meter.estimate(angles)
        else:
            return correct(meter.measure(angles))
        if adapter:
            adapter.watch(angles, measured, is_classifier(self))
        return correct(measured.values)

    def _takes_rounds(self) -> bool:
        meter = self.meter_
        return meter.executor.options.adaptive_shots and is_classifier(self) and not meter.once

    def _plan_predict(self, n_rows: int, adapter: Adapter | None, in_rounds: bool) -> Plan:
        meter = self.meter_
        shots, fewest = meter.executor.shots, meter.executor.min_shots
        rounds = shots_by_round(shots, fewest) if in_rounds and shots else [None]
        plan = sum((meter.plan(n_rows, each) for each in rounds), Plan())
        return plan + adapter.plan(_full_rows(n_rows, in_rounds)) if adapter else plan

    def _adapter(self) -> Adapter | None:
        meter, runtime = self.meter_, self._runtime
        origin = meter.origin if self._check_adapt() else None
        if origin is None or origin == getattr(self, "fitted_on_", None):
            return None
        if getattr(self, "fitted_on_", None) and getattr(self, "fitted_distortion_", None) is None:
            warnings.warn(
                "The model cannot adapt to this backend, so it reads values as measured. It was"
                " fitted on another noisy backend, and could not be simulated to learn how that"
                " one distorts them. Fit it here, or set `adapt=False`.",
                stacklevel=4,
            )
            return None
        subject = meter, origin, meter.once, self.circuit_weights_.tobytes()
        if runtime.adapter is None or runtime.adapter.subject != subject:
            runtime.adapter = self.adapter_for(meter, subject)
        return runtime.adapter

    def _check_adapt(self) -> bool:
        if not isinstance(self.adapt, bool | np.bool_):
            raise invalid("adapt", "True or False", self.adapt)
        return bool(self.adapt)

    def _typical_rows(self, count: int) -> FloatArray:
        if hasattr(self, "angle_percentiles_"):
            return typical_rows(self.angle_percentiles_, self.angle_mixing_, count)
        # An early model file has no summary. Scaled rows have a known range, and bits suit others.
        return typical_rows(
            evenly(-1 if self.scaling_ else 0, 1, len(self.query_.inputs)), None, count
        )


def _full_rows(n_rows: int, in_rounds: bool) -> float:
    """How many rows at full shots would cost as much as this call."""
    return n_rows / TYPICAL_SAVING if in_rounds else n_rows
