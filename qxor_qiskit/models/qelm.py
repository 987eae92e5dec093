"""Quantum extreme learning machines: fixed quantum features under a trained classical readout."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin, clone, is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, has_fit_parameter, validate_data

from qxor_nmr.checks import check_positive, invalid
from qxor_qiskit.execution.query import FloatArray
from qxor_qiskit.models.qelm_base import QELMBase
from qxor_qiskit.models.qelm_features import QELMFeatures
from qxor_qiskit.models.qelm_readout import fit_ridge


@dataclass(repr=False, eq=False, kw_only=True)
class _QELMPredictor(QELMBase):
    readout: Any = None

    @property
    def features_(self) -> QELMFeatures:
        """The fitted feature map. It runs where this model runs, and counts towards `usage_`."""
        executor = self._executor()
        names = QELMFeatures._get_param_names()
        features = QELMFeatures(**{name: self._chosen(name) for name in names})
        for name in ("n_features_in_", "feature_names_in_", "scaling_"):
            if hasattr(self, name):
                setattr(features, name, getattr(self, name))
        features._end_fit(self.query_, executor)
        features._runtime.measured = self._runtime.measured
        return features

    def _chosen(self, name: str) -> Any:
        """The value of a parameter in the fitted model."""
        return getattr(self, name)

    def _check_weights(self, sample_weight: ArrayLike | None, X: FloatArray) -> FloatArray | None:
        if sample_weight is None:
            return None
        if self.readout is not None and not has_fit_parameter(self.readout, "sample_weight"):
            raise invalid("readout", "an estimator that takes `sample_weight`", self.readout)
        weights = _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
        if not weights.any():
            raise ValueError("`sample_weight` must contain at least one non-zero weight")
        return weights

    def _copy_readout(self, kind: str, is_kind: Callable[[Any], bool]) -> Any:
        if not (hasattr(self.readout, "__sklearn_tags__") and is_kind(self.readout)):
            raise invalid("readout", f"a scikit-learn {kind} or None", self.readout)
        return clone(self.readout)


def _fit(readout: Any, features: FloatArray, y: np.ndarray, weights: FloatArray | None) -> Any:
    return readout.fit(features, y, **({} if weights is None else {"sample_weight": weights}))


def _readout_has(method: str) -> Callable[[_QELMPredictor], bool]:
    return lambda model: model.readout is None or hasattr(model.readout, method)


@dataclass(repr=False, eq=False, kw_only=True)
class QELMClassifier(ClassifierMixin, _QELMPredictor):
    """`QELMFeatures`, whose parameters it shares, under a classical classifier.

    Parameters
    ----------
    C : float
        Inverse penalty of the default readout, a logistic regression. It sees the expectation
        values as measured: standardising them would magnify shot noise in the faint ones.
    readout : scikit-learn classifier or None
        Replaces the default readout.
    """

    C: float = 10.0

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        rows, labels, weights = self._begin_classifier_fit(X, y, sample_weight)
        if self.readout is None:
            readout = LogisticRegression(C=check_positive("C", self.C), max_iter=5000)
        elif self.C != QELMClassifier.C:
            raise ValueError("`C` has no effect with your own `readout`: leave it at its default")
        else:
            readout = self._copy_readout("classifier", is_classifier)
        with self._fitting(rows, weights) as features:
            self.readout_ = _fit(readout, features, labels, weights)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        indices = self._map_features(X, lambda features: self.readout_.predict(features))
        return self.classes_[indices]

    @available_if(_readout_has("predict_proba"))
    def predict_proba(self, X: ArrayLike) -> FloatArray:
        return self._map_features(X, lambda features: self.readout_.predict_proba(features))

    @available_if(_readout_has("decision_function"))
    def decision_function(self, X: ArrayLike) -> FloatArray:
        return self._map_features(X, lambda features: self.readout_.decision_function(features))

    def _begin_classifier_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[FloatArray, np.ndarray, FloatArray | None]:
        """Set `classes_`, and return the rows, their class indices and their weights."""
        self._begin_fit()
        rows, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        weights = self._check_weights(sample_weight, rows)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if np.count_nonzero(np.bincount(labels, weights)) < 2:
            raise ValueError("`y` must have at least two classes, but has one class")
        return rows, labels, weights


@dataclass(repr=False, eq=False, kw_only=True)
class QELMRegressor(RegressorMixin, _QELMPredictor):
    """`QELMFeatures`, whose parameters it shares, under a regression to one or more targets.

    Parameters
    ----------
    readout : scikit-learn regressor or None
        None is ridge regression, with the penalty chosen by leave-one-out error.
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        self._begin_fit()
        rows, y = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        targets = np.asarray(y, dtype=np.float64)
        weights = self._check_weights(sample_weight, rows)
        readout = None if self.readout is None else self._copy_readout("regressor", is_regressor)
        with self._fitting(rows, weights) as features:
            if readout is None:
                self.readout_ = fit_ridge(rows, features, targets, weights)
            else:
                self.readout_ = _fit(readout, features, targets, weights)
        return self

    def predict(self, X: ArrayLike) -> FloatArray:
        return self._map_features(X, lambda features: self.readout_.predict(features))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        own = self.readout is None
        tags.target_tags.multi_output = own or get_tags(self.readout).target_tags.multi_output
        return tags
