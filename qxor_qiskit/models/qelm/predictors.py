"""Quantum extreme learning machines: fixed quantum features under a trained classical readout."""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    RegressorMixin,
    clone,
    is_classifier,
    is_regressor,
)
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter, validate_data

from qxor_common.checks import check_positive, invalid
from qxor_qiskit._docstrings import shares_parameters
from qxor_qiskit._typing import BackendLike, FloatArray
from qxor_qiskit.circuits.encoding import ROTATIONS
from qxor_qiskit.circuits.observables import Observables
from qxor_qiskit.circuits.query import CombinedQuery, Query
from qxor_qiskit.circuits.reservoir.settings import reservoir_inputs
from qxor_qiskit.execution.by_name import record_in
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.models.base import all_or_nothing
from qxor_qiskit.models.linear.logistic import class_scores, fit_logistic, labels_of
from qxor_qiskit.models.linear.ridge import DOWN_TO_NONE, RidgeSums, fit_ridge
from qxor_qiskit.models.measuring.correction import Training
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.qelm.base import QELMBase
from qxor_qiskit.models.qelm.features import QELMFeatures, fitted_features
from qxor_qiskit.models.qelm.spec import QELMSpec
from qxor_qiskit.models.reduction import target_columns
from qxor_qiskit.models.scaling import LINEAR_RANGE
from qxor_qiskit.models.validation import ClassWeight, check_labels, check_weights, weigh_classes
from qxor_qiskit.models.width import FittedInputs

# Rows need only a shallow circuit. A state must first spread over all the qubits that are read.
_TIME_FOR_ROWS, _TIME_FOR_STATES = 0.25, 4.0
# Beyond the first number of features in all, a regressor takes them in batches of the second.
_MOST_VALUES, _VALUES_PER_BATCH = 2**23, 2**21
# From the training rows' features to a fitted readout.
Trainer = Callable[[FloatArray], BaseEstimator]


class TrainingSet(NamedTuple):
    """Checked training data. `weights` are the user's, and `shares` include those of classes."""

    rows: FloatArray
    targets: np.ndarray
    weights: FloatArray | None
    shares: FloatArray | None


@dataclass(repr=False, eq=False, kw_only=True)
class QELMPredictor(QELMBase):
    """The defaults of a QELM that predicts: a shallow circuit, and more features from it."""

    alpha: float | str = "auto"  # type: ignore[assignment]
    time: float | str = "auto"  # type: ignore[assignment]
    trotter_steps: int | str = "auto"
    observables: Observables = "same-axis-pairs"

    readout: BaseEstimator | None = None
    adapt: bool = True

    _scaled_alpha: ClassVar[float]

    def spec(self) -> QELMSpec:
        """The parameters that decide the circuit, as a value."""
        spec = super().spec()
        if isinstance(time := spec.dynamics.time, str) and time == "auto":
            spec = spec.replace(time=_TIME_FOR_STATES if spec.takes_states else _TIME_FOR_ROWS)
        if not (isinstance(self.alpha, str) and self.alpha == "auto"):
            return spec
        # A user's own angles, or own circuit, are taken as they are.
        is_ours = isinstance(self.encoding, str) and self.encoding in ROTATIONS and bool(self.scale)
        is_ours = is_ours and not reservoir_inputs(self.reservoir)
        return spec.replace(alpha=self._scaled_alpha if is_ours else 1.0)

    def plan_fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Plan:
        """What `fit(X, y)` would cost. Nothing is submitted.

        Parameters
        ----------
        X : array, shaped (rows, columns)
        y : array or None
            The targets decide any automatic shots, and may save qubits on a wide table. Without
            them, 1,024 shots and all the qubits are planned.

        Returns
        -------
        Plan
        """
        if y is None:
            plan = super().plan_fit(X)
            if not self._new_executor().is_auto:
                return plan
            return replace(plan, remarks=(*plan.remarks, "`fit` may take more shots: pass `y`."))
        trial = copy(self)
        data = trial._training_set(X, y, None)
        judge = partial(trial._judge, trial._trainer(data))
        return trial._plan_fit(data.rows, judge, target_columns(data.targets, is_classifier(self)))

    def _judge(self, train: Trainer, query: Query, angles: FloatArray) -> Training | None:
        trial, exact = copy(self), Meter(Executor(), query)
        trial.note_training(exact, angles)
        trial.readout_ = deepcopy(_fit_readout(trial, train, query, exact.measure(angles)))
        return trial._training(exact)

    def _fit_inputs(
        self,
        X: FloatArray,
        weights: FloatArray | None,
        backend: BackendLike = None,
        targets: FloatArray | None = None,
    ) -> FittedInputs:
        inputs = super()._fit_inputs(X, weights, backend, targets)
        record = record_in(backend)
        is_own = isinstance(self.alpha, str) and not (record and record.calls[0].scalings)
        if inputs.scaling and is_own and (alpha := self.spec().alpha) > 1:
            # Far values are eased in sooner, so that the wider angles still never wrap.
            return inputs._replace(
                scaling=replace(inputs.scaling, linear_range=LINEAR_RANGE / alpha)
            )
        return inputs

    def _fit(self, data: TrainingSet, train: Trainer) -> Self:
        judge, targets = (
            partial(self._judge, train),
            target_columns(data.targets, is_classifier(self)),
        )
        with self._fitting(data.rows, data.weights, True, judge, targets) as meter:
            angles = self._to_angles(data.rows)
            if sums := self._sums(data, meter):
                step = max(1, _VALUES_PER_BATCH // meter.query.n_values)
                meter.read(np.split(angles, range(step, len(angles), step)), len(angles), sums.add)
                self.note_training(meter, angles)
                self.readout_ = sums.fit()
            else:
                features = meter.measure(angles)
                self.note_training(meter, angles, features)
                self.readout_ = _fit_readout(self, train, meter.query, features)
        return self

    def _sums(self, data: TrainingSet, meter: Meter) -> RidgeSums | None:
        """What fits the default regression without holding all features, where those are many."""
        query, n_rows = meter.query, len(data.rows)
        is_large = n_rows * query.n_values > _MOST_VALUES and n_rows > 20 * query.n_values
        is_plain = self.readout is None and type(query) is Query and meter.origin is None
        streams = is_large and is_plain and is_regressor(self)
        return RidgeSums(data.targets, data.weights) if streams else None


def _readout_has(method: str) -> Callable[[object], bool]:
    def check(model: object) -> bool:
        readout = getattr(model, "readout", None)
        return readout is None or hasattr(readout, method)

    return check


class ReadoutClassifierMixin(ClassifierMixin):
    """A QELM whose `readout_` is a scikit-learn classifier."""

    classes_: np.ndarray
    readout_: BaseEstimator
    features_ = property(fitted_features)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class of each row. With `adaptive_shots`, a row is measured only until it is clear.

        Parameters
        ----------
        X : array, shaped (rows, columns)

        Returns
        -------
        array
            A label from `classes_` for each row.
        """
        return self._map_values(X, self.predict_from_expectations, labels_only=True)

    def predict_from_expectations(self, expectations: FloatArray) -> np.ndarray:
        """What `predict` gives for values of `query_.observables`, one row each."""
        return labels_of(self.readout_, self.classes_, expectations)

    @available_if(_readout_has("predict_proba"))
    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """The probability of each class.

        Parameters
        ----------
        X : array, shaped (rows, columns)

        Returns
        -------
        array, shaped (rows, classes)
            In the order of `classes_`.
        """
        return self._map_values(X, lambda features: self.readout_.predict_proba(features))

    @available_if(_readout_has("decision_function"))
    def decision_function(self, X: ArrayLike) -> FloatArray:
        """The readout's score for each class.

        Parameters
        ----------
        X : array, shaped (rows, columns)

        Returns
        -------
        array, shaped (rows, classes)
            For two classes, one score a row, which is positive for the second.
        """
        return self._map_values(X, lambda features: self.readout_.decision_function(features))

    def _training_set(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> TrainingSet:
        rows, self.classes_, labels, weights = check_labels(
            self, self._as_rows(X), y, sample_weight
        )
        shares = weigh_classes(self.class_weight, self.classes_, labels, weights)
        return TrainingSet(rows, self.classes_[labels], weights, shares)

    def _scores(self, values: FloatArray) -> FloatArray:
        return class_scores(self.readout_, self.classes_, values)


class ReadoutRegressorMixin(RegressorMixin):
    """A QELM whose `readout_` is a scikit-learn regressor."""

    readout_: BaseEstimator
    features_ = property(fitted_features)

    def predict(self, X: ArrayLike) -> FloatArray:
        """The prediction for each row.

        Parameters
        ----------
        X : array, shaped (rows, columns)

        Returns
        -------
        array, shaped (rows,) or (rows, targets)
        """
        return self._map_values(X, self.predict_from_expectations)

    def predict_from_expectations(self, expectations: FloatArray) -> FloatArray:
        """What `predict` gives for values of `query_.observables`, one row each."""
        return self.readout_.predict(expectations)

    def _training_set(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> TrainingSet:
        rows, given = validate_data(
            self, self._as_rows(X), y, dtype=np.float64, multi_output=True, y_numeric=True
        )
        weights = check_weights(sample_weight, rows)
        return TrainingSet(rows, np.asarray(given, dtype=np.float64), weights, weights)

    def _scores(self, values: FloatArray) -> FloatArray:
        return self.readout_.predict(values).reshape(len(values), -1)


@shares_parameters(QELMFeatures)
@dataclass(repr=False, eq=False, kw_only=True)
class QELMClassifier(ReadoutClassifierMixin, QELMPredictor):
    """A quantum extreme learning machine: `QELMFeatures` under a classical classifier.

    Parameters
    ----------
    C : float
        Inverse penalty of the default readout, a logistic regression.
    class_weight : dict, "balanced" or None
        A weight for the rows of each label. "balanced" gives every class the same total.
    readout : scikit-learn classifier or None
        Replaces the default readout.
    adapt : bool
        Wherever the model runs, correct the values to be like those that it was fitted to. On a
        noisy backend that takes a few reference rows. It may change on a fitted model.
    alpha : float or "auto"
        Multiplies every angle. "auto" is 1.4, and also compresses outliers sooner, so that no angle
        wraps round. It is a plain 1 with `scale=False` or anything but angles.
    time : float, sequence or "auto"
        How long the reservoir acts. "auto" is 0.25, or 4 with `encoding="state"`.

    Attributes
    ----------
    classes_ : array
        The labels, sorted.
    readout_ : scikit-learn classifier
        The fitted readout, which maps features to labels.
    features_ : QELMFeatures
        The fitted feature map. It returns values as they were measured.
    adaptation_ : Adaptation or None
        What the model found out about the backend that it was moved to.
    circuit_, reduction_, usage_
        As in `QELMFeatures`.

    Examples
    --------
    >>> from qxor_qiskit import make_xor
    >>> X, y = make_xor(noise=0.2, random_state=0)
    >>> QELMClassifier().fit(X, y).predict([[1, 1], [1, -1]])
    array([1, 0])
    """

    C: float = 30.0
    class_weight: ClassWeight = None

    # Wide angles bend a boundary more finely, and lift the features further above shot noise.
    _scaled_alpha = 1.4

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Measure the features of the rows, and train the readout on them.

        Parameters
        ----------
        X : array, shaped (rows, columns)
        y : array
            A label for each row.
        sample_weight : array or None
            A weight of k counts as k copies of the row.

        Returns
        -------
        self
        """
        self._begin_fit()
        data = self._training_set(X, y, sample_weight)
        return self._fit(data, self._trainer(data))

    def _trainer(self, data: TrainingSet) -> Trainer:
        if self.readout is not None:
            if self.C != QELMClassifier.C:
                raise ValueError(
                    "`C` has no effect with your own `readout`: leave it at its default"
                )
            return _own_trainer(self.readout, "classifier", data)
        C = check_positive("C", self.C)
        # Probabilities are small. They get the penalty of the products of Z that they stand for.
        reads_strings = isinstance(self.observables, str) and self.observables == "probabilities"

        def train(features: FloatArray) -> BaseEstimator:
            scale = features.shape[1] / len(self.spec().times()) if reads_strings else 1
            return fit_logistic(features, data.targets, data.shares, C * scale)

        return train


@shares_parameters(QELMClassifier)
@dataclass(repr=False, eq=False, kw_only=True)
class QELMRegressor(ReadoutRegressorMixin, QELMPredictor):
    """A quantum extreme learning machine: `QELMFeatures` under a regression.

    Parameters
    ----------
    readout : scikit-learn regressor or None
        None is ridge regression, with each target's penalty chosen by leave-one-out error.
    alpha : float or "auto"
        Multiplies every angle. "auto" is 0.75, or 1 with `scale=False` or anything but angles.
    time : float, sequence or "auto"
        How long the reservoir acts. "auto" is 0.25, or 4 with `encoding="state"`.

    Attributes
    ----------
    readout_ : scikit-learn regressor
        The fitted readout, which maps features to targets.
    features_ : QELMFeatures
        The fitted feature map. It returns values as they were measured.
    adaptation_ : Adaptation or None
        What the model found out about the backend that it was moved to.
    circuit_, reduction_, usage_
        As in `QELMFeatures`.

    Examples
    --------
    >>> X = np.linspace(-1, 1, 50)[:, None]
    >>> QELMRegressor().fit(X, X[:, 0] ** 2).predict([[0.7]]).round(1)
    array([0.5])
    """

    # Narrow angles keep the features near to linear, as many targets are.
    _scaled_alpha = 0.75

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Measure the features of the rows, and train the readout on them.

        Parameters
        ----------
        X : array, shaped (rows, columns)
        y : array, shaped (rows,) or (rows, targets)
        sample_weight : array or None
            A weight of k counts as k copies of the row.

        Returns
        -------
        self
        """
        self._begin_fit()
        data = self._training_set(X, y, sample_weight)
        return self._fit(data, self._trainer(data))

    def _trainer(self, data: TrainingSet) -> Trainer:
        if self.readout is not None:
            return _own_trainer(self.readout, "regressor", data)
        train = partial(fit_ridge, y=data.targets, weights=data.weights, rows=data.rows)
        # A property of a state is often exactly linear in its features.
        return partial(train, penalties=DOWN_TO_NONE) if self._has_encoding("state") else train

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        own = self.readout is None
        tags.target_tags.multi_output = own or get_tags(self.readout).target_tags.multi_output
        return tags


def refit_readout(
    model: QELMBase, X: ArrayLike, y: ArrayLike | None, query: Query, features: FloatArray
) -> QELMBase:
    """A copy of a fitted QELM whose readout is trained on `features`, as its own `fit` trains it.

    They are the values of `query` for `X`, on the model's backend. The scaling stays.
    """
    twin = copy(model)
    data = twin._training_set(X, y, None)
    # For states that is the number of amplitudes, and not of the columns that hold them.
    twin.n_features_in_ = model.n_features_in_
    twin.readout_ = _fit_readout(twin, twin._trainer(data), query, features)
    twin.mark_fitted(query)
    return twin


def refit_circuit(model: QELMBase, X: ArrayLike, y: ArrayLike, query: Query) -> QELMBase:
    """A copy of a fitted QELM with another circuit, trained again on its backend."""
    meter, angles = model._meter_on(model._new_executor(), query), model.angles(X)
    features = meter.measure(angles)
    twin = refit_readout(model, X, y, query, features)
    twin.note_training(meter, angles, features)
    return twin


def _fit_readout(
    model: QELMBase, train: Trainer, query: Query, features: FloatArray
) -> BaseEstimator:
    sums = query.sums if isinstance(query, CombinedQuery) else None
    if sums is None or model.readout is not None:
        return train(features)
    # One penalty serves all the features, so an operator's units must not count.
    sizes = np.linalg.norm(sums[(query.observables.x | query.observables.z).any(axis=1)], axis=0)
    units = np.tile(np.where(sizes > 0, sizes, 1), len(query.parts))
    readout = train(features / units)
    readout.coef_ /= units
    return readout


def _own_trainer(readout: object, kind: str, data: TrainingSet) -> Trainer:
    """For a user's readout, which is checked before any circuit is paid for."""
    if not isinstance(readout, BaseEstimator) or get_tags(readout).estimator_type != kind:
        raise invalid("readout", f"a scikit-learn {kind} or None", readout)
    if data.shares is not None and not has_fit_parameter(readout, "sample_weight"):
        raise invalid("readout", "an estimator that takes `sample_weight`", readout)
    weighted = {} if data.shares is None else {"sample_weight": data.shares}
    unfitted = clone(readout)
    return lambda features: unfitted.fit(features, data.targets, **weighted)
