"""The variational quantum classifier and regressor."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_X_y, validate_data

from qxor_common.checks import check_choice
from qxor_qiskit._docstrings import shares_parameters
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.models.qelm.predictors import QELMClassifier
from qxor_qiskit.models.validation import ClassWeight, check_labels, check_weights, weigh_classes
from qxor_qiskit.models.vqc.estimator import Examples, VQCEstimator
from qxor_qiskit.models.vqc.objective import LOSSES, RowLoss, choose_loss
from qxor_qiskit.models.vqc.readout import READOUTS, AffineReadout, BornReadout, Readout


@shares_parameters(QELMClassifier)
@dataclass(repr=False, eq=False, kw_only=True)
class VQCClassifier(ClassifierMixin, VQCEstimator):
    """A classifier that encodes a row, applies trained layers, and measures Z.

    Parameters
    ----------
    n_qubits : int or None
        None gives each column a qubit. Scaling reduces the columns to fit 16 qubits, or 8 with a
        chain, more than three layers, or several columns a qubit.
    encoding : "angle", "dense", "reuploading", "basis", "amplitude", "state" or QuantumCircuit
        Ry(x); Ry and Rx, for two columns a qubit; Ry(x) before every layer; Rx(pi x) for bits,
        which are never scaled; the normalised row as amplitudes; `X` as a list of states or
        circuits; or a circuit whose parameters take the columns. Re-uploading on fewer `n_qubits`
        than columns takes them all, each as a rotation by theta + w x with both trained.
    n_layers : int
        Layers of two-qubit gates. A layer of rotations lies before the first and after each.
    rotation : "ry", "rx" or "both"
        The trained rotations of each qubit in each layer.
    ansatz : "chain", "brickwork", QuantumCircuit or None
        A chain's CNOTs run one after another along the qubits. Brickwork's CZs run in two rounds,
        so it stays shallow, and quick to simulate, at any width. None is a chain on up to 8 qubits
        or with readout="born", and brickwork otherwise. A circuit replaces the layers, and
        `weights_` follows the order of its `parameters`.
    readout : "linear" or "born"
        The softmax of a trained affine function of <Z> on each qubit, or the probabilities of
        the outcomes on the last qubits, with nothing classical to train. After brickwork, the
        linear one also takes <ZZ> of up to four pairs whose columns interact in the training data.
    C : float
        Inverse L2 penalty on the linear readout, as in logistic regression.
    loss : "cross_entropy", "mse" or callable
        Cross-entropy follows its tangent below p = 0.001, since shots can measure zero. Your own
        `loss(probabilities, targets)` takes two arrays shaped (rows, classes), of which the second
        is one-hot, and gives a number for each row.
    class_weight : dict, "balanced" or None
        Multiplies the loss of each class's rows. "balanced" makes all classes count equally.
    optimizer : "adam", "gd", "lbfgs", "spsa", a method of SciPy's `minimize`, or callable
        "gd" is plain gradient descent. "spsa" runs two circuits a row and step, however many
        weights there are. "lbfgs", and SciPy's methods that take gradients, need values without
        shot noise. Your own is called as `optimizer(fun=..., x0=..., jac=...)`, or has such a
        method `minimize`. It gives the best parameters, or a result that has them as `x`.
    learning_rate : float
        Constant for "gd". For "adam" and "spsa" it falls to zero over `max_iter` steps.
        The others find their own step lengths.
    batch_size : int, "auto" or None
        Rows a step. None is all; "auto" is at most 1024 for "adam", "gd" and "spsa", or else all.
    max_iter : int
        Optimiser steps. For a SciPy method or your own optimiser, evaluations of the loss or its
        gradient, of which those that lower the loss count as steps.
    tol : float or None
        Stop once the loss has kept within this fraction of itself for 10 steps, or a built-in
        loss is below `tol`.
    initial_weights : "small", "uniform" or array
        Normal with a deviation of 0.4, uniform over [0, 2 pi), or the angles themselves.
    warm_start : bool
        Let `fit` go on from the fitted model, and keep its scaling and classes.
    callback : callable or None
        Called as `callback(step, loss, weights)` from step 0. Returning True stops training.
    early_stopping : bool
        Hold some rows out, measure their loss at each step, and keep the step where it was lowest.
    validation_fraction : float
        The share of the rows that is held out, evenly over the classes or targets.
    n_iter_no_change : int
        Stop after this many steps without a lower loss on those rows.

    Attributes
    ----------
    weights_ : array
        The trained angles.
    head_ : array
        For each class, the linear readout's coefficients and then its intercept. Empty for "born".
    loss_curve_ : list of float
        The loss of one batch, with the penalty, before the first step and after each.
    validation_curve_ : list of float or None
        With `early_stopping`, the loss of the held-out rows at the same steps, without the penalty.
    n_iter_ : int
        The steps taken.
    classes_ : array
        The labels, sorted.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = VQCClassifier(random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.93
    True
    """

    readout: str = "linear"
    loss: str | RowLoss = "cross_entropy"
    class_weight: ClassWeight = None

    _adjustable = (*VQCEstimator._adjustable, "class_weight")

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Measure the rows, and give the probability of each class.

        Parameters
        ----------
        X : array of shape (rows, columns)
            Rows with the columns that `fit` saw.

        Returns
        -------
        array of shape (rows, classes)
            The columns follow `classes_`.
        """
        return self._map_values(X, self.proba_from_expectations)

    def proba_from_expectations(self, expectations: FloatArray) -> FloatArray:
        """What `predict_proba` gives for measured values of `query_.observables`, one row each."""
        self.check_fitted()
        readout = self._readout(self.query_.n_values)
        # Mitigated values can lie outside the physical range.
        probabilities = readout.forward(expectations, self.head_)[0].clip(min=0)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict_from_expectations(self, expectations: FloatArray) -> np.ndarray:
        """What `predict` gives for measured values of `query_.observables`, one row each."""
        return self.classes_[self.proba_from_expectations(expectations).argmax(axis=1)]

    def _readout(self, n_values: int) -> Readout:
        return READOUTS[self.readout](n_values, len(self.classes_))

    def _qubits_read(self) -> int | None:
        return BornReadout.qubits_needed(len(self.classes_)) if self.readout == "born" else None

    def _examples(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, reset: bool
    ) -> Examples:
        check_choice("readout", self.readout, READOUTS)
        loss = choose_loss(self.loss, LOSSES, of_probabilities=True)
        if self.C != VQCClassifier.C and self.readout == "born":
            raise ValueError("`C` has no effect with readout='born': leave it at its default")
        if reset:
            rows, self.classes_, labels, weights = check_labels(
                self, self._as_rows(X), y, sample_weight
            )
        else:
            rows, labels, weights = self._check_more_data(X, y, sample_weight)
        shares = weigh_classes(self.class_weight, self.classes_, labels, weights)
        targets = np.eye(len(self.classes_))[labels]
        return Examples(rows, targets, weights, shares, loss)

    def _check_more_data(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[FloatArray, np.ndarray, FloatArray | None]:
        """The rows, class indices and weights for a warm start, which may lack some classes."""
        rows, labels = check_X_y(self._check_rows(X), y)
        if unknown := labels[~np.isin(labels, self.classes_)].tolist():
            raise ValueError(
                f"With `warm_start`, `y` must keep to `classes_`, but has {unknown[0]!r}"
            )
        return rows, np.searchsorted(self.classes_, labels), check_weights(sample_weight, rows)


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
    loss : "mse" or callable
        Your own `loss(predictions, targets)` takes two arrays shaped (rows, targets), both
        standardised, and gives a number for each row.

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
    validation_curve_ : list of float or None
        With `early_stopping`, the loss of the held-out rows at the same steps, without the penalty.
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
    loss: str | RowLoss = "mse"

    # Few columns are repeated on several qubits, which gives them higher harmonics.
    _narrowest = 4

    def predict_from_expectations(self, expectations: FloatArray) -> FloatArray:
        """What `predict` gives for measured values of `query_.observables`, one row each."""
        return self._scores(expectations).reshape(-1, *self.target_center_.shape)

    def _table(self) -> FloatArray:
        table = super()._table() * self.target_scale_.reshape(-1, 1)
        table[:, -1] += self.target_center_.ravel()
        return table

    def _readout(self, n_values: int) -> Readout:
        return AffineReadout(n_values, self.target_center_.size)

    def _examples(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, reset: bool
    ) -> Examples:
        loss = choose_loss(self.loss, ["mse"], of_probabilities=False)
        how = {"dtype": np.float64, "multi_output": True, "y_numeric": True}
        if reset:
            rows, given = validate_data(self, self._as_rows(X), y, **how)
        else:
            rows, given = check_X_y(self._check_rows(X), y, **how)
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
        return Examples(rows, scores.reshape(len(rows), -1), weights, weights, loss)
