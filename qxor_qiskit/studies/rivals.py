"""The classical models that `compare` tunes and fits in each fold."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.utils import get_tags

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.models.linear.logistic import logistic_regression, one_blas_thread

# The rivals choose their settings on at most about this many rows of each fold.
TUNING_ROWS = 1_000
INNER_FOLDS = 3
_C_VALUES = (0.1, 1.0, 10.0, 100.0, 1000.0)
_GAMMA_TIMES_COLUMNS = np.array([0.03, 0.1, 0.3, 1.0, 3.0, 10.0])

# Makes a model, given its inverse regularisation strength C.
_Maker = Callable[..., BaseEstimator]
# A transformer of the standardised columns, and the maker of the model that follows it.
_Option = tuple[BaseEstimator, _Maker]


def fit_rivals(
    X: FloatArray, y: np.ndarray, weights: FloatArray, n_features: int, seed: int, regress: bool
) -> dict[str, BaseEstimator]:
    """A linear model, an SVM, and a linear model of `n_features` random Fourier features."""
    rows, tuning = _Tuning.of(y, weights, seed, regress)
    sample, rivals = _standardised(X)[rows], {}
    with one_blas_thread(), config_context(assume_finite=True, skip_parameter_validation=True):
        for name, options in _options(X.shape[1], n_features, seed, regress).items():
            tried = (
                (error, mapping, model)
                for mapping, make in options
                for error, model in tuning.trials(mapping.fit_transform(sample), make)
            )
            _, mapping, best = min(tried, key=itemgetter(0))
            rivals[name] = steps = make_pipeline(StandardScaler(), mapping, tuning.in_units(best))
            steps[-1].fit(steps[:-1].fit_transform(X), y, sample_weight=weights)
    return rivals


def fit_on_kernel(
    gram: FloatArray, y: np.ndarray, weights: FloatArray, seed: int, regress: bool
) -> BaseEstimator:
    """A support vector machine on this Gram matrix, with C chosen as for the rivals."""
    rows, tuning = _Tuning.of(y, weights, seed, regress)
    make = partial(SVR if regress else SVC, kernel="precomputed")
    _, best = min(tuning.trials(gram[np.ix_(rows, rows)], make), key=itemgetter(0))
    return tuning.in_units(best).fit(gram, y, sample_weight=weights)


class _Tuning(NamedTuple):
    """The targets, standardised if numbers, and the folds on which settings are chosen."""

    targets: np.ndarray
    weights: FloatArray
    folds: list[tuple[IndexArray, IndexArray]]
    regress: bool

    @classmethod
    def of(
        cls, y: np.ndarray, weights: FloatArray, seed: int, regress: bool
    ) -> tuple[IndexArray, Self]:
        rows = _sample_by_class(np.zeros(len(y)) if regress else y, seed)
        kind, targets = (KFold, _standardised(y)[rows]) if regress else (StratifiedKFold, y[rows])
        folds = kind(INNER_FOLDS, shuffle=True, random_state=seed).split(rows, targets)
        return rows, cls(targets, weights[rows], list(folds), regress)

    def trials(self, X: FloatArray, make: _Maker) -> Iterator[tuple[float, BaseEstimator]]:
        """Each C's error. GridSearchCV would spend longer on checks than on these small fits."""
        previous = np.inf
        for C in _C_VALUES:
            error = sum(self._error(make(C=C), X, *fold) for fold in self.folds)
            yield error, make(C=C)
            # An SVR that has stopped gaining only gets worse at a larger C, and very slow.
            if self.regress and C > 1 and error > 0.99 * previous:
                return
            previous = error

    def in_units(self, model: BaseEstimator) -> BaseEstimator:
        """`model`, wrapped so that it fits and predicts targets in their original units."""
        if not self.regress:
            return model
        return TransformedTargetRegressor(model, transformer=StandardScaler(), check_inverse=False)

    def _error(
        self, model: BaseEstimator, X: FloatArray, train: IndexArray, test: IndexArray
    ) -> float:
        X = X[:, train] if get_tags(model).input_tags.pairwise else X
        model.fit(X[train], self.targets[train], sample_weight=self.weights[train])
        predicted, truth = model.predict(X[test]), self.targets[test]
        return self.weights[test] @ (
            (predicted - truth) ** 2 if self.regress else predicted != truth
        )


def _options(n_columns: int, n_features: int, seed: int, regress: bool) -> dict[str, list[_Option]]:
    gammas = _GAMMA_TIMES_COLUMNS / n_columns
    fourier = partial(RBFSampler, n_components=n_features, random_state=seed)
    linear: _Maker = _ridge if regress else logistic_regression
    machine = SVR if regress else SVC
    return {
        "raw inputs": [(FunctionTransformer(), linear)],
        f"RBF {machine.__name__}": [
            (FunctionTransformer(), partial(machine, gamma=gamma)) for gamma in gammas
        ],
        "random Fourier features": [(fourier(gamma=gamma), linear) for gamma in gammas],
    }


def _ridge(C: float) -> Ridge:
    return Ridge(1 / C)


def _sample_by_class(y: np.ndarray, seed: int) -> IndexArray:
    rng = np.random.default_rng(seed)
    members = [rng.permutation(np.flatnonzero(y == label)) for label in np.unique(y)]
    kept = [rows[: max(INNER_FOLDS, len(rows) * TUNING_ROWS // len(y))] for rows in members]
    return np.concatenate(kept)


def _standardised(values: np.ndarray) -> np.ndarray:
    """As scikit-learn's `scale`, which warns of rounding where the mean is large."""
    scaler = StandardScaler().set_output(transform="default")
    return scaler.fit_transform(values.reshape(len(values), -1)).reshape(values.shape)
