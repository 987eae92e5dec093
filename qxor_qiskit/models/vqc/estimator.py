"""How a variational estimator is fitted, whatever it predicts."""

import copy
import zlib
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.validation import check_flag
from qxor_qiskit.models.vqc.circuit import VQCBase
from qxor_qiskit.models.vqc.objective import Loss, MiniBatch
from qxor_qiskit.models.vqc.training import (
    Trained,
    TrainingSettings,
    TrainingTask,
    check_settings,
    choose_gradients,
    plan_training,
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

    _adjustable = (*VQCBase._adjustable, *TrainingSettings.__annotations__, "warm_start")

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
        task, executor = self.training_task(X, y, sample_weight), self._training_executor()
        gradients = choose_gradients(self, self._meter_on(executor, task.query))
        warm = (self.weights_, self.head_.ravel()) if self._goes_on() else None
        with executor.call_scope(plan_training(self, gradients, len(task.data.rows))):
            seed = self.random_state
            if seed is None:
                # A run that was cut short must draw the same numbers again, or none is reused.
                seed = executor.resumable_seed(*task.data, about=self._settings(task))
            trained = train(self, task, gradients, seed, warm, executor.progress)
        self.adopt(task, trained, executor)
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
        return plan_training(self, gradients, len(task.data.rows))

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
        query = self.query_ if goes_on else self._fit_query(rows, weights)
        if shares is None:
            shares = np.ones(len(rows))
        counts, total = shares > 0, float(shares.sum())
        angles = self._to_angles(rows[counts])
        data = MiniBatch(angles, targets[counts], shares[counts, None] / total)
        return TrainingTask(query, self._readout(query.circuit.num_qubits), loss, data, total)

    def adopt(self, task: TrainingTask, trained: Trained, executor: Executor) -> None:
        """End a fit: take what `train` made of `task` on `executor` as the fitted model."""
        self.weights_: FloatArray = trained.weights
        self.head_: FloatArray = trained.head
        self.loss_curve_, self.n_iter_ = trained.loss_curve, len(trained.loss_curve) - 1
        meter = Meter(executor, task.query, trained.weights)
        seen = trained.last_batch if executor.is_noisy else None
        self.note_training(meter, *seen or (task.data.rows,))
        self.mark_fitted(task.query, meter)

    def _scores(self, values: FloatArray) -> FloatArray:
        return values @ self.coef_.T + self.intercept_

    def _settings(self, task: TrainingTask) -> list[object]:
        names = TrainingSettings.__annotations__.keys() - {"callback"}
        return [task.query, {name: getattr(self, name) for name in sorted(names)}]

    def _examples(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, reset: bool
    ) -> Examples:
        """Check the data. With `reset`, learn what the targets are; otherwise keep to that."""
        raise NotImplementedError

    def _table(self) -> FloatArray:
        self.check_fitted()
        return self._readout(self.query_.circuit.num_qubits).table(self.head_)

    def _goes_on(self) -> bool:
        return bool(self.warm_start) and self.__sklearn_is_fitted__()

    def _training_executor(self) -> Executor:
        seed = self.random_state
        if self._goes_on() and isinstance(seed, Integral):
            # Otherwise every warm start would draw the shot noise of the first fit again.
            seed = zlib.crc32(self.weights_.tobytes(), int(seed))
        return Executor(self.backend, self.shots, seed, self.execution)
