"""The classical models that `compare` tunes and fits in each fold."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.utils import get_tags

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.execution.exact.threads import parallel_map
from qxor_qiskit.models.linear.logistic import one_blas_thread, whitened_fit

# The rivals choose their settings on at most about this many rows of each fold.
TUNING_ROWS = 1_000
INNER_FOLDS = 3
_C_VALUES = (0.1, 1.0, 10.0, 100.0, 1000.0)
_GAMMA_TIMES_COLUMNS = np.array([0.03, 0.1, 0.3, 1.0, 3.0, 10.0])

# Makes a model, given its inverse regularisation strength C.
_Maker = Callable[..., BaseEstimator]


class _Option(NamedTuple):
    """A `mapping` of the standardised columns, and the maker of the model that follows it."""

    mapping: BaseEstimator
    make: _Maker
    # Of an RBF machine. Its trials at every C and in every fold share one Gram matrix.
    gamma: float | None = None


def fit_rivals(
    X: FloatArray,
    y: np.ndarray,
    weights: FloatArray,
    n_features: int,
    seed: int,
    regress: bool,
    choose: Callable[[FloatArray], FloatArray] | None = None,
) -> dict[str, BaseEstimator]:
    """A linear model, an SVM, and a linear model of `n_features` random Fourier features.

    The last two see only the columns that `choose` gives.
    """
    rows, tuning = _Tuning.of(y, weights, seed, regress)
    chosen, rivals = choose(X) if choose else X, {}
    with one_blas_thread():
        for name, options in _options(chosen.shape[1], n_features, seed, regress).items():
            is_raw = name == "raw inputs"
            trial = partial(tuning.best_of, _standardised(X if is_raw else chosen)[rows])
            # libsvm releases the GIL, and the linear models mostly do not.
            tried = parallel_map(trial, options) if options[0].gamma else list(map(trial, options))
            (_, C), best = min(zip(tried, options, strict=True), key=lambda one: one[0][0])
            rivals[name] = steps = make_pipeline(
                FunctionTransformer(None if is_raw else choose),
                StandardScaler(),
                best.mapping,
                tuning.in_units(best.make(C=C)),
            )
            steps[-1].fit(steps[:-1].fit_transform(X), y, sample_weight=weights)
    return rivals


def fit_on_kernel(
    gram: FloatArray, y: np.ndarray, weights: FloatArray, seed: int, regress: bool
) -> BaseEstimator:
    """A support vector machine on this Gram matrix, with C chosen as for the rivals."""
    rows, tuning = _Tuning.of(y, weights, seed, regress)
    make = partial(SVR if regress else SVC, kernel="precomputed")
    _, C = tuning.best_C(gram[np.ix_(rows, rows)], make)
    return tuning.in_units(make(C=C)).fit(gram, y, sample_weight=weights)


class _Logistic(ClassifierMixin, BaseEstimator):
    """Logistic regression along whitened axes, since Fourier features are strongly correlated."""

    def __init__(self, C: float) -> None:
        self.C = C

    def fit(self, X: FloatArray, y: np.ndarray, sample_weight: FloatArray) -> Self:
        self.classes_ = np.unique(y)
        self.coef_, self.intercept_ = whitened_fit(X, y, sample_weight, self.C)
        return self

    def predict(self, X: FloatArray) -> np.ndarray:
        logits = X @ self.coef_.T + self.intercept_
        return self.classes_[
            logits.argmax(axis=1) if len(self.coef_) > 1 else 1 * (logits[:, 0] > 0)
        ]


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

    def best_of(self, sample: FloatArray, option: _Option) -> tuple[float, float]:
        if option.gamma is None:
            return self.best_C(option.mapping.fit_transform(sample), option.make)
        gram = rbf_kernel(sample, gamma=option.gamma)
        return self.best_C(gram, partial(option.make, kernel="precomputed"))

    def best_C(self, X: FloatArray, make: _Maker) -> tuple[float, float]:
        """The least error and its C. GridSearchCV would spend longer on checks than on the fits."""
        errors = [np.inf]
        with config_context(assume_finite=True, skip_parameter_validation=True):
            for C in _C_VALUES:
                errors.append(sum(self._error(make(C=C), X, *fold) for fold in self.folds))
                # An SVR that has stopped gaining only gets worse at a larger C, and very slow.
                if self.regress and C > 1 and errors[-1] > 0.99 * errors[-2]:
                    break
        return min(zip(errors[1:], _C_VALUES, strict=False))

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
    linear: _Maker = _ridge if regress else _Logistic
    machine = SVR if regress else SVC
    return {
        "raw inputs": [_Option(FunctionTransformer(), linear)],
        f"RBF {machine.__name__}": [
            _Option(FunctionTransformer(), partial(machine, gamma=one), one) for one in gammas
        ],
        "random Fourier features": [_Option(fourier(gamma=one), linear) for one in gammas],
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
