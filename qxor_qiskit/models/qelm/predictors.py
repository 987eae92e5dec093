"""Quantum extreme learning machines: fixed quantum features under a trained classical readout."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter, validate_data

from qxor_common.checks import check_positive, invalid
from qxor_qiskit._docstrings import shares_parameters
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.encoding import ROTATIONS
from qxor_qiskit.circuits.query import CombinedQuery, Query
from qxor_qiskit.circuits.reservoir.settings import reservoir_inputs
from qxor_qiskit.exceptions import WeakSignalWarning
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.models.adaptation.adapter import Adapter
from qxor_qiskit.models.linear.logistic import class_scores, fit_logistic, labels_of
from qxor_qiskit.models.linear.ridge import DOWN_TO_NONE, fit_ridge
from qxor_qiskit.models.meter import Meter
from qxor_qiskit.models.predictor import QuantumPredictor
from qxor_qiskit.models.qelm.base import QELMBase
from qxor_qiskit.models.qelm.features import QELMFeatures, fitted_features
from qxor_qiskit.models.qelm.spec import Observables, QELMSpec
from qxor_qiskit.models.scaling import LINEAR_RANGE
from qxor_qiskit.models.shot_noise import with_shot_noise
from qxor_qiskit.models.validation import ClassWeight, check_labels, check_weights, weigh_classes

# Rows need only a shallow circuit. A state must first spread over all the qubits that are read.
_TIME_FOR_ROWS, _TIME_FOR_STATES = 0.25, 4.0
_TYPICAL_STATES = 32


@dataclass(repr=False, eq=False, kw_only=True)
class QELMPredictor(QuantumPredictor, QELMBase):
    """The defaults of a QELM that predicts: a shallow circuit, and more features from it."""

    alpha: float | str = "auto"  # type: ignore[assignment]
    time: float | str = "auto"  # type: ignore[assignment]
    trotter_steps: int | str = "auto"
    observables: Observables = "same-axis-pairs"

    readout: BaseEstimator | None = None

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

    def _fit_readout(
        self,
        X: FloatArray,
        weights: FloatArray | None,
        train: Callable[..., BaseEstimator],
        *targets_and_weights: np.ndarray | None,
    ) -> Self:
        with self._fitting(X, weights, measures=True) as meter:
            if self.scaling_ and isinstance(self.alpha, str) and (alpha := self.spec().alpha) > 1:
                # Far values are eased in sooner, so that the wider angles still never wrap.
                self.scaling_ = replace(self.scaling_, linear_range=LINEAR_RANGE / alpha)
            angles = self._to_angles(X)
            features = meter.measure(angles)
            self.note_training(meter, angles, features)
            if self.readout is None and (units := _units(meter.query)) is not None:
                # One penalty serves all the features, so an operator's units must not count.
                self.readout_ = train(features / units, *targets_and_weights)
                self.readout_.coef_ /= units
            else:
                self.readout_ = train(features, *targets_and_weights)
        return self


def _units(query: Query) -> FloatArray | None:
    """The size of each value's operator, or None where every value is that of one Pauli."""
    if not isinstance(query, CombinedQuery) or query.sums is None:
        return None
    varies = (query.observables.x | query.observables.z).any(axis=1)
    sizes = np.linalg.norm(query.sums[varies], axis=0)
    return np.tile(np.where(sizes > 0, sizes, 1), len(query.parts))


def _readout_has(method: str) -> Callable[[object], bool]:
    def check(model: object) -> bool:
        readout = getattr(model, "readout", None)
        return readout is None or hasattr(readout, method)

    return check


class ReadoutClassifierMixin(ClassifierMixin, QuantumPredictor):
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
        self.check_fitted()
        labels = partial(labels_of, self.readout_, self.classes_)
        return self._map_values(X, labels, labels_only=True)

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

    def _scores(self, values: FloatArray) -> FloatArray:
        return class_scores(self.readout_, self.classes_, values)


class ReadoutRegressorMixin(RegressorMixin, QuantumPredictor):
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
        return self._map_values(X, lambda features: self.readout_.predict(features))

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
        On a noisy backend other than the one that it was fitted on, measure a few reference rows
        and correct for that backend. It may change on a fitted model.
    alpha : float or "auto"
        Multiplies every angle. "auto" is 1.4, or 1 with `scale=False` or anything but angles.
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
        rows, self.classes_, labels, weights = check_labels(
            self, self._as_rows(X), y, sample_weight
        )
        shares = weigh_classes(self.class_weight, self.classes_, labels, weights)
        if self.readout is None:
            train = partial(self._fit_logistic, C=check_positive("C", self.C))
        elif self.C != QELMClassifier.C:
            raise ValueError("`C` has no effect with your own `readout`: leave it at its default")
        else:
            train = partial(_fit, _copy_readout(self.readout, "classifier", shares))
        return self._fit_readout(rows, weights, train, self.classes_[labels], shares)

    def _fit_logistic(
        self, features: FloatArray, y: np.ndarray, weights: FloatArray | None, C: float
    ) -> BaseEstimator:
        if isinstance(self.observables, str) and self.observables == "probabilities":
            # Probabilities are small. This is the penalty on the products of Z that they stand for.
            C *= features.shape[1] / len(self.spec().times())
        return fit_logistic(features, y, weights, C)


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
        rows, y = validate_data(
            self, self._as_rows(X), y, dtype=np.float64, multi_output=True, y_numeric=True
        )
        targets = np.asarray(y, dtype=np.float64)
        weights = check_weights(sample_weight, rows)
        train: Callable[..., BaseEstimator] = partial(fit_ridge, rows=rows)
        if self._has_encoding("state"):
            # A property of a state is often exactly linear in its features.
            train = partial(train, penalties=DOWN_TO_NONE)
        if self.readout is not None:
            train = partial(_fit, _copy_readout(self.readout, "regressor", weights))
        return self._fit_readout(rows, weights, train, targets, weights)

    def _measure(
        self, meter: Meter, adapter: Adapter | None, angles: FloatArray, in_rounds: bool
    ) -> FloatArray:
        if adapter or not (meter.executor.shots and self._has_encoding("state")):
            return super()._measure(meter, adapter, angles, in_rounds)
        # A readout of states may have no penalty, and then magnifies shot noise without bound.
        measured = meter.estimate(angles)
        shaken = with_shot_noise(meter.query, measured, np.random.default_rng(0))
        noise = np.mean((self._scores(shaken) - self._scores(measured.values)) ** 2, axis=0)
        typical = Executor().expectations(meter.query, self._typical_rows(_TYPICAL_STATES))
        if np.any(noise > self._scores(typical).var(axis=0) + 1e-12):
            warnings.warn(
                "Shot noise moves these predictions by more than the states do. Take more shots,"
                " fit with `shots`, or spread the states further, as `reservoir='random'` does.",
                WeakSignalWarning,
                stacklevel=4,
            )
        return measured.values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        own = self.readout is None
        tags.target_tags.multi_output = own or get_tags(self.readout).target_tags.multi_output
        return tags


def _copy_readout(readout: object, kind: str, weights: FloatArray | None) -> BaseEstimator:
    """Check a user's readout before any circuit is paid for."""
    if not isinstance(readout, BaseEstimator) or get_tags(readout).estimator_type != kind:
        raise invalid("readout", f"a scikit-learn {kind} or None", readout)
    if weights is not None and not has_fit_parameter(readout, "sample_weight"):
        raise invalid("readout", "an estimator that takes `sample_weight`", readout)
    return clone(readout)


def _fit(
    readout: BaseEstimator, features: FloatArray, y: np.ndarray, weights: FloatArray | None
) -> BaseEstimator:
    return readout.fit(features, y, **({} if weights is None else {"sample_weight": weights}))
