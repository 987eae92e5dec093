"""How a variational estimator is fitted, whatever it predicts."""

import copy
import zlib
from dataclasses import dataclass, replace
from numbers import Integral
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.states import warn_of_unlike_circuits
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.models.base import all_or_nothing
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.validation import check_flag
from qxor_qiskit.models.vqc.circuit import VQCBase
from qxor_qiskit.models.vqc.objective import Gradients, Loss, MiniBatch, SimultaneousPerturbation
from qxor_qiskit.models.vqc.readout import CorrectedReadout
from qxor_qiskit.models.vqc.training import (
    Trained,
    TrainingSettings,
    TrainingTask,
    better_of,
    check_settings,
    choose_gradients,
    plan_training,
    rows_compared,
    train,
)


class Examples(NamedTuple):
    """Checked training data. `weights` count in the scaling, and `shares` in the `loss`."""

    rows: FloatArray
    targets: FloatArray
    weights: FloatArray | None
    shares: FloatArray | None
    loss: Loss


@dataclass(repr=False, eq=False, kw_only=True)
class VQCEstimator(TrainingSettings, VQCBase):
    """What `VQCClassifier` and `VQCRegressor` share."""

    warm_start: bool = False
    adapt: bool = True

    _adjustable = (*VQCBase._adjustable, *TrainingSettings.__annotations__, "warm_start", "loss")

    @property
    def circuit_weights_(self) -> FloatArray:
        """The values of `query_.weights`."""
        return self.weights_

    @property
    def coef_(self) -> FloatArray:
        """The slopes of each class's score, or of each target, by `query_.observables`."""
        return self._table()[:, :-1]

    @property
    def intercept_(self) -> FloatArray:
        """Those scores or targets where every observable is zero."""
        return self._table()[:, -1]

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the circuit and its readout.

        Parameters
        ----------
        X : array of shape (rows, columns)
            The training rows.
        y : array
            Their labels or targets.
        sample_weight : array or None
            A weight of k counts as k copies of the row.

        Returns
        -------
        self
        """
        return self.fit_task(self.training_task(X, y, sample_weight))

    def fit_task(self, task: TrainingTask) -> Self:
        """End a fit that `training_task` began, perhaps with another circuit."""
        executor = self._training_executor()
        gradients = choose_gradients(self, self._meter_on(executor, task.query))
        plan, moved, references, n_compared = self._prepare(task, gradients)
        warm = (self.weights_, self.head_.ravel()) if self._goes_on() else None
        with executor.call_scope(plan):
            seed = self.random_state
            if seed is None:
                # A run that was cut short must draw the same numbers again, or none is reused.
                seed = executor.resumable_seed(*task.data, about=self._settings(task))
            if moved:
                correct = moved.calibrate(references).apply
                readout = CorrectedReadout(task.readout, correct, task.query.n_values)
                task = task._replace(readout=readout)
            trained = train(self, task, gradients, seed, warm, executor.progress)
            if n_compared:
                before = Trained(self.weights_, self.head_, [], None)
                trained = better_of(before, trained, task, gradients, n_compared)
        self.adopt(task, trained, executor, was_corrected=bool(moved))
        return self

    def plan_fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Plan:
        """The most that `fit` could cost. Nothing is submitted.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        Plan
            The cost of all `max_iter` steps. Stopping early only lowers it.
        """
        task = copy.copy(self).training_task(X, y, sample_weight)
        gradients = choose_gradients(self, self._meter_on(self._new_executor(), task.query))
        return self._prepare(task, gradients)[0]

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Measure the rows, and predict from them.

        Parameters
        ----------
        X : array of shape (rows, columns)
            Rows with the columns that `fit` saw.

        Returns
        -------
        array
            A label for each row or, from a regressor, its targets.
        """
        return self._map_values(X, self.predict_from_expectations, labels_only=True)

    def predict_from_expectations(self, expectations: FloatArray) -> np.ndarray:
        """What `predict` gives for measured values of `query_.observables`, one row each."""
        raise NotImplementedError

    def training_task(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> TrainingTask:
        """Begin a fit: check the arguments of `fit`, and return what `train` is to learn."""
        check_settings(self)
        check_flag("warm_start", self.warm_start)
        goes_on = self._goes_on()
        try:
            self.check_fitted() if goes_on else self._begin_fit()
        except NotFittedError as error:
            raise NotFittedError(f"{error}, with `warm_start=False`") from None
        rows, targets, weights, shares, loss = self._examples(X, y, sample_weight, not goes_on)
        if shares is None:
            shares = np.ones(len(rows))
        query = self.query_ if goes_on else self._fit_query(rows, targets, weights, shares)
        counts, total = shares > 0, float(shares.sum())
        angles = self._to_angles(rows[counts])
        data = MiniBatch(angles, targets[counts], shares[counts, None] / total)
        return TrainingTask(query, self._readout(query.n_values), loss, data, total)

    def adopt(
        self, task: TrainingTask, trained: Trained, executor: Executor, was_corrected: bool = False
    ) -> None:
        """End a fit: take what `train` made of `task` on `executor` as the fitted model.

        If the values were corrected, the model goes on expecting those of its earlier backend.
        """
        self.weights_: FloatArray = trained.weights
        self.head_: FloatArray = trained.head
        self.loss_curve_, self.n_iter_ = trained.loss_curve, len(trained.loss_curve) - 1
        self.validation_curve_ = trained.validation_curve
        meter = Meter(executor, task.query, trained.weights)
        if not was_corrected:
            self.note_training(meter, task.data.rows)
            if executor.is_noisy and trained.last_batch:
                self._note_backend(meter, *trained.last_batch)
        self.mark_fitted(task.query, meter)

    def _prepare(
        self, task: TrainingTask, gradients: Gradients
    ) -> tuple[Plan, Meter | None, FloatArray, int]:
        """A fit's plan, and what a warm start adds to it.

        That is the meter that corrects its values, with its reference rows, and the number of rows
        on which its result is compared with its start.
        """
        meter, rows, n_rows = gradients.meter, task.data.rows, len(task.data.rows)
        plan, references = plan_training(self, gradients, rows), np.empty((0, 0))
        if not self._goes_on():
            return plan, None, references, 0
        is_perturbed = isinstance(gradients, SimultaneousPerturbation)
        is_random = meter.executor.shots or (meter.executor.is_noisy and is_perturbed)
        n_compared = rows_compared(self, n_rows) if is_random else 0
        plan += 2 * meter.plan_some(rows, n_compared)
        moved = replace(meter, weights=self.weights_, training=self._training(meter))
        if not moved.needs_correction():
            return plan, None, references, n_compared
        if meter.executor.is_noisy:
            warn_of_unlike_circuits(task.query, rows)
            references = moved.reference_rows(n_rows)
        return plan + meter.plan(len(references)), moved, references, n_compared

    def _scores(self, values: FloatArray) -> FloatArray:
        return values @ self.coef_.T + self.intercept_

    def _settings(self, task: TrainingTask) -> list[object]:
        """What tells this fit from another in a job store. Code has no stable content."""
        names = TrainingSettings.__annotations__.keys() - {"callback"}
        if not isinstance(self.optimizer, str):
            names.remove("optimizer")
        if not self.early_stopping:
            names -= {"early_stopping", "validation_fraction", "n_iter_no_change"}
        return [task.query, {name: getattr(self, name) for name in sorted(names)}]

    def _examples(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, reset: bool
    ) -> Examples:
        """Check the data. With `reset`, learn what the targets are; otherwise keep to that."""
        raise NotImplementedError

    def _table(self) -> FloatArray:
        self.check_fitted()
        return self._readout(self.query_.n_values).table(self.head_)

    def _goes_on(self) -> bool:
        return bool(self.warm_start) and self.__sklearn_is_fitted__()

    def _training_executor(self) -> Executor:
        seed = self.random_state
        if self._goes_on() and isinstance(seed, Integral):
            # Otherwise every warm start would draw the shot noise of the first fit again.
            seed = zlib.crc32(np.append(self.weights_, self.loss_curve_).tobytes(), int(seed))
        return Executor(self.backend, self.shots, seed, self.execution)
