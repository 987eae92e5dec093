"""The variational quantum regressor."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from qxor_qiskit._docstrings import shares_parameters
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.models.validation import check_weights
from qxor_qiskit.models.vqc.classifier import VQCClassifier
from qxor_qiskit.models.vqc.estimator import Examples, VQCEstimator
from qxor_qiskit.models.vqc.objective import mean_squared_error
from qxor_qiskit.models.vqc.readout import AffineReadout, Readout


@shares_parameters(VQCClassifier)
@dataclass(repr=False, eq=False, kw_only=True)
class VQCRegressor(MultiOutputMixin, RegressorMixin, VQCEstimator):
    """A regressor that encodes a row, applies trained layers, and weighs <Z> on each qubit.

    It lowers the mean squared error of the standardised targets, so their units do not matter.
    `y` may have several columns.

    Parameters
    ----------
    n_qubits : int or None
        None chooses as `VQCClassifier` does, but takes at least 4.
    C : float
        Inverse L2 penalty on the readout.

    Attributes
    ----------
    weights_ : array
        The trained angles.
    head_ : array
        For each standardised target, the coefficients and then the intercept.
    target_center_, target_scale_ : array
        The targets' means and standard deviations, shaped like one row of `y`.
    loss_curve_ : list of float
        The loss of one batch, with the penalty, before the first step and after each.
    n_iter_ : int
        The steps taken.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(-2, 2, (200, 2))
    >>> y = 100 * np.sin(X[:, 0]) * X[:, 1]
    >>> model = VQCRegressor(random_state=0).fit(X[:100], y[:100])
    >>> model.score(X[100:], y[100:]) > 0.9
    True
    """

    rotation: str = "both"

    # Few columns are repeated on several qubits, which gives them higher harmonics.
    _narrowest = 4

    def predict_from_expectations(self, expectations: FloatArray) -> FloatArray:
        """What `predict` gives for measured values of `query_.observables`, one row each."""
        return self._scores(expectations).reshape(-1, *self.target_center_.shape)

    def _table(self) -> FloatArray:
        table = super()._table() * self.target_scale_.reshape(-1, 1)
        table[:, -1] += self.target_center_.ravel()
        return table

    def _readout(self, n_qubits: int) -> Readout:
        return AffineReadout(n_qubits, self.target_center_.size)

    def _examples(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, reset: bool
    ) -> Examples:
        rows, given = validate_data(
            self, X, y, reset=reset, dtype=np.float64, multi_output=True, y_numeric=True
        )
        targets, weights = np.asarray(given, dtype=np.float64), check_weights(sample_weight, rows)
        if reset:
            center = np.asarray(np.average(targets, axis=0, weights=weights))
            spread = np.sqrt(np.average((targets - center) ** 2, axis=0, weights=weights))
            self.target_center_: FloatArray = center
            self.target_scale_ = np.where(spread > 1e-14 * abs(center), spread, 1.0)
        elif targets[0].size != self.target_center_.size:
            raise ValueError(
                f"With `warm_start`, `y` must keep its {self.target_center_.size} columns, but has"
                f" {targets[0].size}"
            )
        scores = (targets - self.target_center_) / self.target_scale_
        return Examples(rows, scores.reshape(len(rows), -1), weights, weights, mean_squared_error)
