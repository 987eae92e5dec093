"""A QELM regressor that chooses its own settings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import validate_data

from qxor_qiskit._docstrings import shares_parameters
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.models.linear.ridge import decorrelate, fit_ridge, ridge_path
from qxor_qiskit.models.qelm.predictors import ReadoutRegressorMixin
from qxor_qiskit.models.qelm.search.candidates import FeatureChoice
from qxor_qiskit.models.qelm.search.classifier_cv import QELMClassifierCV
from qxor_qiskit.models.qelm.search.disturbance import Disturbance
from qxor_qiskit.models.qelm.search.estimator import QELMSearch, SearchData
from qxor_qiskit.models.qelm.search.selection import HeldOut, ScoredChoice
from qxor_qiskit.models.validation import check_weights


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
        rows, given = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        targets, weights = np.asarray(given, dtype=np.float64), check_weights(sample_weight, rows)
        columns = targets.reshape(len(rows), -1)
        scaler = StandardScaler().set_output(transform="default")
        scaled = scaler.fit_transform(columns, sample_weight=weights)
        data = SearchData(
            rows, scaled, np.zeros(len(rows), dtype=np.intp), weights, weights, groups
        )
        with self._searching(data, _score) as found:
            self.best_score_ = found.trial.results["r2"]
            self.readout_ = fit_ridge(found.features, targets, weights, rows)
        return self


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
