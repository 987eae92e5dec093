"""The QELM's feature map as a scikit-learn transformer."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils.validation import validate_data

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.engine import Estimate
from qxor_qiskit.models.base import all_or_nothing
from qxor_qiskit.models.qelm.base import QELMBase
from qxor_qiskit.models.validation import check_feature_names_in


@dataclass(repr=False, eq=False, kw_only=True)
class QELMFeatures(TransformerMixin, QELMBase):
    """Pauli expectation values after an encoding and a fixed reservoir.

    Feature P of a row x is `<x| U^dagger P U |x>`, where `|x>` is the encoded row and by default
    U = exp(-iHt), with H = J sum Z_i Z_(i+1) + hx sum X_i + hz sum Z_i.

    Parameters
    ----------
    n_qubits : int or None
        None chooses from the data, never from the backend.
    scale : bool or "whiten"
        True learns a map to angles that do not wrap, and "whiten" also decorrelates the columns.
        False takes the columns as radians.
    encoding : "angle", "dense", "mixed", "amplitude", "state", QuantumCircuit or None
        Ry on each qubit; Ry and Rx, for two inputs a qubit; Ry by a fixed combination of all the
        inputs; the normalised row as amplitudes; states, or circuits that run as written, in place
        of rows; a circuit whose parameters take the inputs; or none, if `reservoir` takes them.
    n_uploads : int
        How often the encoding and the reservoir are applied. More than 1 is data re-uploading.
    alpha : float
        Multiplies every input.
    reservoir : "chain", "ring", "random", CouplingMap, pairs, SparsePauliOp, QuantumCircuit, None
        The bonds of the Ising model, a Haar-random unitary on up to 12 qubits, any Hamiltonian,
        any circuit, or none, which leaves the encoding alone. Any parameters take the inputs.
    time, coupling, hx, hz : float
        t, J and the two fields. With a sequence of times, the features of each follow in turn.
    disorder : float
        Each term of H is multiplied by a random factor within this of 1.
    trotter_steps : int, "auto", "exact" or "analog"
        "auto" takes four steps for each unit of `time` times the largest coefficient of H.
        "exact" is exp(-iHt) as one gate. "analog" is the same for two qubits, and plays as a
        single pulse on NMR.
    trotter_order : 1, 2 or 4
        The order of the product formula.
    trotter_fitted : bool
        Fit the angles of the Trotter layers to exp(-iHt).
    trotter_tolerance : float or None
        When set, use the cheapest circuit found whose features are within this of exact evolution.
    observables : str or list
        "weight-one" is X, Y and Z on each qubit, and "weight-two" adds the nine Paulis on each
        pair. "same-axis" is all products of X alone, Y alone or Z alone, and "same-axis-pairs" is
        those of them on one or two qubits. "disjoint-pairs" is all Paulis on (0, 1), on (2, 3) and
        so on. "probabilities" has one for each bit string. A list may hold `SparsePauliOp` objects,
        names such as "Z0 Z1", and Qiskit's labels.
    measure_once : bool
        Measure a small grid of inputs once, and take every row from their Fourier series.
    backend : BackendV2, V2 sampler, str or None
        Where circuits run. None is the exact engine, with any `shots` drawn ideally.
    shots : int, "auto" or None
        For each row and basis. "auto" takes as few as keep a model's accuracy, and 1,024 for bare
        features. None is "auto" on hardware, and no sampling noise where a simulator allows that.
    execution : ExecutionOptions or None
        How circuits are compiled, submitted and corrected.
    random_state : int or None
        Seeds all that is random in the model, and its shots. This, `backend`, `shots`, `execution`
        and any `measure_once` may change on a fitted model.

    Attributes
    ----------
    circuit_ : QuantumCircuit
        The unmeasured circuit, with a parameter for each angle.
    reduction_ : str
        What scaling did to the columns.
    usage_ : Plan
        What the model has spent on its present backend.

    Examples
    --------
    >>> features = QELMFeatures(1, scale=False, reservoir=None, observables=["X0", "Z0"])
    >>> features.fit_transform([[0.5]]).round(3)  # sin and cos
    array([[0.479, 0.878]])
    """

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the scaling and build the circuit. No circuit is run.

        Parameters
        ----------
        X : array, shaped (rows, columns)
        y : ignored

        Returns
        -------
        self
        """
        self._begin_fit()
        rows = validate_data(self, self._as_rows(X), dtype=np.float64)
        with self._fitting(rows, None, measures=False):
            return self

    def transform(self, X: ArrayLike) -> FloatArray:
        """The features of `X` as measured, with no correction for the backend.

        Parameters
        ----------
        X : array, shaped (rows, columns)

        Returns
        -------
        array, shaped (rows, observables)
        """
        angles = self.angles(X)
        return self.meter_.measure(angles)

    def estimate(self, X: ArrayLike) -> Estimate:
        """The features, each with its standard error from shot noise and any approximation.

        Parameters
        ----------
        X : array, shaped (rows, columns)

        Returns
        -------
        Estimate
            `values` and `standard_errors`, both shaped (rows, observables).
        """
        angles, meter = self.angles(X), self.meter_
        with meter.executor.call_scope(meter.plan(self._count(meter.query, angles), angles)):
            return meter.estimate(angles)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The observables' names: X0, Y0, Z0, X1 and so on.

        Parameters
        ----------
        input_features : array of str or None
            Only checked against the columns that the model was fitted to.

        Returns
        -------
        array of str
        """
        self.check_fitted()
        check_feature_names_in(self, input_features, generate_names=False)
        return np.array(self.query_.names, dtype=object)


def fitted_features(model: QELMBase) -> QELMFeatures:
    """The fitted feature map. It runs where this model runs, and counts towards `usage_`."""
    meter, parameters = model.meter_, vars(model) | model.spec().parameters()
    parameters |= getattr(model, "best_params_", {})
    names = [field.name for field in fields(QELMFeatures)]
    features = QELMFeatures().set_params(**{name: parameters[name] for name in names})
    for name in {"n_features_in_", "feature_names_in_", "scaling_"} & parameters.keys():
        setattr(features, name, parameters[name])
    features.mark_fitted(model.query_, replace(meter, training=None, judge=None))
    return features
