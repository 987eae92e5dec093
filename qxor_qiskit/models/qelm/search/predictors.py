"""The QELM classifier and regressor that choose their own settings, and how each is scored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import MultiOutputMixin
from sklearn.preprocessing import StandardScaler

from qxor_common.checks import check_positive, invalid
from qxor_qiskit._docstrings import shares_parameters
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.models.base import all_or_nothing
from qxor_qiskit.models.linear.logistic import fit_logistic, logistic_path
from qxor_qiskit.models.linear.ridge import decorrelate, fit_ridge, ridge_path
from qxor_qiskit.models.qelm.predictors import (
    QELMClassifier,
    ReadoutClassifierMixin,
    ReadoutRegressorMixin,
    Trainer,
    TrainingSet,
)
from qxor_qiskit.models.qelm.search.candidates import FeatureChoice
from qxor_qiskit.models.qelm.search.estimator import QELMSearch, SearchData
from qxor_qiskit.models.qelm.search.selection import Disturbance, HeldOut, ScoredChoice
from qxor_qiskit.models.validation import ClassWeight

# Each class takes fits of its own, so of more than this many, a sample stands for them all.
JUDGED_CLASSES = 12


@shares_parameters(QELMClassifier)
@dataclass(repr=False, eq=False, kw_only=True)
class QELMClassifierCV(ReadoutClassifierMixin, QELMSearch):
    """A `QELMClassifier` whose settings are chosen by their Brier score on held-out training rows.

    Of two circuits that score alike, it takes the cheaper.

    Parameters
    ----------
    n_qubits : int or None
        None tries up to 10 qubits, and up to 20 for many columns without evolution.
    alpha, time, C : float or sequence
        One value, or a sequence to choose from. By default, evolution is tried only after the
        three encodings and alphas that did best without it.
    observables : str or sequence
        One choice or several. "auto" tries "same-axis-pairs" and "weight-two" and, for up to 8
        columns and unless `time` is given, "same-axis" with no evolution.
    encoding : str, QuantumCircuit or sequence
        One choice or several. "auto" tries "angle" and "mixed", or for many columns "angle" and
        "dense".
    scale : bool or "whiten"
        True learns a map to angles, and also tries "whiten" where columns are strongly correlated.
        False takes the columns as radians.
    cv : int, splitter, iterable of splits or None
        None is approximate leave-one-out on up to 1,000 rows, for the candidates that a quick
        ridge regression favours. Anything else scores every candidate on all rows.
    target_backend : backend, str or None
        The device that the model is meant for. Held-out rows are scored on its `rehearsal`, with
        the correction that `adapt` would make, and no circuit is wider. Nothing is sent to it.
    target_shots : int
        Candidates are scored under the noise of this many shots, with or without a device.
    class_weight : dict, "balanced" or None
        Weighs each class's rows, in the readout and in the scores.

    Attributes
    ----------
    best_params_ : dict
        The chosen settings, as arguments for `QELMClassifier`.
    best_score_ : float
        Their held-out accuracy, on any `target_backend`. Being chosen makes it optimistic.
    cv_results_ : dict of lists
        The settings, "brier" and "accuracy" of each model that was scored. "cost" is the circuits
        that a row takes, times one more than the two-qubit gates of each. With over 12 classes,
        "brier" is estimated from 12 of them, and "accuracy" is NaN except for the chosen model.
    best_index_ : int
        The place of the chosen model in those lists.
    readout_, features_, classes_
        As in `QELMClassifier`.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(200, noise=0.1, random_state=0)
    >>> search = QELMClassifierCV(4).fit(X[:100], y[:100])
    >>> search.score(X[100:], y[100:]) > 0.95
    True
    """

    C: ArrayLike = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0)
    class_weight: ClassWeight = None

    @all_or_nothing
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the settings, and fit the chosen model to all the rows.

        Parameters
        ----------
        X : array of shape (rows, columns)
            The training rows.
        y : array of shape (rows,)
            Their labels.
        sample_weight : array or None
            A weight of k counts as k copies of the row.
        groups : array or None
            The group of each row, for a `cv` such as `GroupKFold()`.

        Returns
        -------
        self
        """
        self._begin_fit()
        data = self._training_set(X, y, sample_weight)
        labels = np.searchsorted(self.classes_, data.targets)
        Cs = sorted(check_positive("C", C) for C in np.atleast_1d(self.C).tolist())
        if not Cs:
            raise invalid("C", "a positive number or a sequence of them", self.C)
        present = np.flatnonzero(np.bincount(labels, data.shares))
        targets = labels[:, None] == (present[1:] if len(present) == 2 else present)
        searched = SearchData(data, targets, labels, groups)
        with self._searching(searched, partial(_climb, Cs, JUDGED_CLASSES)) as found:
            best, C = found.trial, found.trial.results["C"]
            if len(present) > JUDGED_CLASSES:
                scored = best.candidate, found.searched_features, found.held_out, found.disturbance
                [whole] = _climb([C], len(present), *scored)
                best.results["accuracy"] = whole.results["accuracy"]
            self.best_params_["C"], self.best_score_ = C, best.results["accuracy"]
            self.readout_ = self._trainer(data)(found.features)
        return self

    def _trainer(self, data: TrainingSet) -> Trainer:
        C = cast(float, self.best_params_["C"])
        return partial(fit_logistic, labels=data.targets, weights=data.shares, C=C)


def _climb(
    Cs: Sequence[float],
    most_classes: int,
    candidate: FeatureChoice,
    features: FloatArray,
    held_out: HeldOut,
    disturbance: Disturbance,
) -> Iterator[ScoredChoice]:
    """Score rising values of C, one class against the rest, until the error has risen twice."""
    n_classes = held_out.targets.shape[1]
    judged = np.sort(np.random.default_rng(0).permutation(n_classes)[:most_classes])
    targets = held_out.targets[:, judged]
    truth = targets[held_out.tested].T
    previous, rises = np.inf, 0
    for C, logits in zip(
        Cs, held_out_logits(features, targets, held_out, disturbance, Cs), strict=True
    ):
        squares = (expit(logits) - truth[:, :, None]) ** 2
        errors = n_classes * squares.mean(axis=0) @ disturbance.chances
        brier, accuracy = held_out.mean(errors), np.nan
        if len(judged) == n_classes:
            accuracy = held_out.mean(_hits(disturbance.reported(logits), truth))
        yield ScoredChoice(candidate, errors, {"C": C, "brier": brier, "accuracy": accuracy})
        rises = rises + 1 if brier > previous else 0
        previous = brier
        if rises == 2:
            return


def _hits(logits: FloatArray, truth: FloatArray) -> FloatArray:
    """For each row, the share of the noise cases in which its own class is predicted."""
    if len(truth) == 1:
        return np.mean((logits[0] > 0) == truth[0, :, None], axis=1)
    return np.mean(logits.argmax(axis=0) == truth.argmax(axis=0)[:, None], axis=1)


def held_out_logits(
    features: FloatArray,
    targets: FloatArray,
    held_out: HeldOut,
    disturbance: Disturbance,
    Cs: Sequence[float],
) -> Iterator[FloatArray]:
    """For each rising C, one-against-the-rest logits shaped (classes, test rows, noise cases)."""

    def fold(weights: FloatArray, left_out: FloatArray, test: np.ndarray) -> Iterator[FloatArray]:
        scores = decorrelate(features, weights)
        moves = disturbance.moves(scores, weights)
        paths = [logistic_path(scores, y, weights, left_out, Cs) for y in targets.T]
        for fits in zip(*paths, strict=True):
            yield np.array([(logits[:, None] + moves(coef))[test] for logits, coef in fits])

    for parts in zip(*(fold(*each) for each in held_out.folds), strict=True):
        yield np.concatenate(parts, axis=1)


@shares_parameters(QELMClassifierCV)
@dataclass(repr=False, eq=False, kw_only=True)
class QELMRegressorCV(MultiOutputMixin, ReadoutRegressorMixin, QELMSearch):
    """A `QELMRegressor` whose settings are chosen by their R^2 on held-out training rows.

    `y` may have several columns, which then count equally. Of two circuits that score alike, it
    takes the cheaper.

    Parameters
    ----------
    cv : int, splitter, iterable of splits or None
        None is exact leave-one-out on up to 1,000 rows. Anything else scores every candidate on all
        rows.

    Attributes
    ----------
    best_params_ : dict
        The chosen settings, as arguments for `QELMRegressor`.
    best_score_ : float
        Their held-out R^2, under the noise of `target_shots` and of any `target_backend`.
    cv_results_ : dict of lists
        The settings, "r2" and "cost" of each model that was scored.
    best_index_ : int
        The place of the chosen model in those lists.
    readout_, features_
        As in `QELMRegressor`.

    Examples
    --------
    >>> X = np.linspace(-3, 3, 100)[:, None]
    >>> y = np.sin(2 * X[:, 0])
    >>> QELMRegressorCV(4).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.99
    True
    """

    @all_or_nothing
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the settings, and fit the chosen model to all the rows.

        Parameters
        ----------
        X : array of shape (rows, columns)
            The training rows.
        y : array of shape (rows,) or (rows, targets)
            The numbers to predict.
        sample_weight : array or None
            A weight of k counts as k copies of the row.
        groups : array or None
            The group of each row, for a `cv` such as `GroupKFold()`.

        Returns
        -------
        self
        """
        self._begin_fit()
        data = self._training_set(X, y, sample_weight)
        scaler, n_rows = StandardScaler().set_output(transform="default"), len(data.rows)
        scaled = scaler.fit_transform(data.targets.reshape(n_rows, -1), sample_weight=data.weights)
        with self._searching(
            SearchData(data, scaled, np.zeros(n_rows, np.intp), groups), _score
        ) as found:
            self.best_score_ = found.trial.results["r2"]
            self.readout_ = self._trainer(data)(found.features)
        return self

    def _trainer(self, data: TrainingSet) -> Trainer:
        return partial(fit_ridge, y=data.targets, weights=data.weights, rows=data.rows)


def _score(
    candidate: FeatureChoice, features: FloatArray, held_out: HeldOut, disturbance: Disturbance
) -> Iterator[ScoredChoice]:
    """Score a candidate by R^2, with the penalties that `fit_ridge` would take in each fold."""
    targets, parts = held_out.targets, []
    for weights, left_out, test in held_out.folds:
        scores = decorrelate(features, weights)
        _, coefficients, residuals = ridge_path(scores, targets, weights, left_out)
        moves = disturbance.moves(scores, weights)
        squares = [
            (residuals[best, :, column, None] - moves(coefficients[best, :, column])) ** 2
            for column, best in enumerate((weights @ residuals**2).argmin(axis=0))
        ]
        parts.append(np.mean(squares, axis=0)[test] @ disturbance.chances)
    errors = np.concatenate(parts)
    yield ScoredChoice(candidate, errors, {"r2": 1 - held_out.mean(errors)})
