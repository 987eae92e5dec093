"""A quantum reservoir with memory as a scikit-learn transformer."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin

from qxor_common.checks import check_choice
from qxor_qiskit._docstrings import shares_parameters
from qxor_qiskit.circuits.derived_queries import feature_names
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.models.base import all_or_nothing
from qxor_qiskit.models.qelm.features import QELMFeatures
from qxor_qiskit.models.series.base import QRCBase
from qxor_qiskit.models.series.sequences import PerSeries, Series, check_series, like
from qxor_qiskit.models.validation import check_feature_names_in


@shares_parameters(QELMFeatures)
@dataclass(repr=False, eq=False, kw_only=True)
class QRCFeatures(TransformerMixin, QRCBase):
    """The features of a time series in a quantum reservoir (Fujii and Nakajima, 2017).

    At each step the input qubits are reset and take that step's row, while the others keep their
    state. Then all evolve under H = J sum Z_i Z_(i+1) + hx sum X_i + hz sum Z_i, and are read at
    several times. `X` is shaped (steps, inputs), in time order, or is a list of such series.
    A flat array or a pandas Series in that list has one input. Several series may also share one
    long table, whose MultiIndex has their names and then the time.

    Each series starts from rest: from 0 on every qubit, followed by `settle` steps whose angles are
    all zero.

    Parameters
    ----------
    n_qubits : int or None
        None is five more than the input qubits, up to 8. That is 7 for one input or two.
    input_qubits : list of int or None
        None is one qubit for each input, evenly spread, and at most half of the qubits. On five
        qubits or more, a single input takes qubits 0 and 1.
    encoding : str or QuantumCircuit
        How a row turns the input qubits: "angle" is Ry, "dense" is Ry and Rx, and "mixed" is Ry by
        a fixed combination of all the inputs.
    alpha : float or None
        Multiplies every input. A larger one gives higher powers of the inputs and more signal
        beside noise, but a shorter memory. None is 0.5, or 0.05 on an NMR model without noise.
    reservoir : "chain", "ring", "random", CouplingMap, pairs, SparsePauliOp or QuantumCircuit
        The bonds of the Ising model, a random unitary, any Hamiltonian or any circuit. A circuit,
        which may hold noise, acts once before each readout. Any parameters take the step's inputs.
    coupling, hx, hz : float
        J and the two fields.
    time : float or None
        How long one step evolves. None is 1.25, or 2 with a single input qubit. On the NMR model it
        is the wait before each pulse, in seconds, and None follows from T1 and T2.
    trotter_steps : int, "auto" or "exact"
        The Trotter steps from one readout to the next. "auto" makes four in a step of the default
        `time`, which is a kicked chain more than exp(-iHt). It follows a `SparsePauliOp` closely.
    n_readouts : int or None
        How often a step is read, at even intervals. On the NMR model, the points of each FID.
        None is 4, or up to 32 on a molecule of more than two spins.
    observables : str or list
        The Paulis of each readout, as in `QELMFeatures`.
    settle : int
        The steps that lead to rest. With 0, a series starts from 0 on every qubit.
    window : int or None
        How many of the latest steps a backend replays for each reading. None is the fewest that
        leave a typical feature within 0.01. It may change on a fitted model. The exact engine
        replays nothing, and there it serves only `window_error`.
    summary : "mean", "last" or None
        One row of features for each series, for a model that gives each one label: the mean over
        its steps, or its last step. None is a row for each step.
    backend : BackendV2, V2 sampler, str or None
        Where circuits run. With None, any `shots` are drawn from the exact state, and nothing is
        replayed. A model that is fitted on the NMR model has the molecule as its reservoir.

    Attributes
    ----------
    circuit_ : QuantumCircuit
        One step. Its inputs take the columns of `angles(X)`, and each barrier is a readout.
    angle_range_ : ndarray of shape (2, inputs)
        The lowest and the highest angles of the fitted series.
    is_molecule_ : bool
        Whether the reservoir is the molecule of an NMR model.
    window_ : int
        The `window` in use. `window_error` says what it costs.

    Examples
    --------
    One input is still felt ten steps later:

    >>> quiet, kicked = np.zeros((2, 11, 1))
    >>> kicked[0] = 1
    >>> reservoir = QRCFeatures(scale=False).fit(quiet)
    >>> change = reservoir.transform(kicked) - reservoir.transform(quiet)
    >>> change.shape, bool(abs(change[10]).max() > 0.01)
    ((11, 336), True)
    """

    summary: str | None = None

    @all_or_nothing
    def fit(self, X: Series, y: ArrayLike | None = None) -> Self:
        """Learn the scaling from `X`, and build the circuit. No circuit is run.

        Parameters
        ----------
        X : array shaped (steps, inputs), or a list of them
            In time order, without gaps.
        y : ignored

        Returns
        -------
        self
        """
        self._begin_fit()
        check_choice("summary", self.summary, ("mean", "last", None))
        with self._fitting(check_series(self, X, reset=True)):
            return self

    def transform(self, X: Series, *, after: Series | None = None) -> PerSeries:
        """The features of each step: all observables at the first readout, then at the next.

        Parameters
        ----------
        X : array shaped (steps, inputs), or a list of them
        after : the same, or None
            The steps that came just before `X`. They cost nothing on a backend. None is rest.

        Returns
        -------
        array shaped (steps, features), or a list of them
            With a `summary`, one array shaped (series, features).
        """
        features = self._map_features(X, after, np.asarray)
        if self.summary is None:
            return like(X, features)
        return np.array([one[-1] if self.summary == "last" else one.mean(0) for one in features])

    def plan_fit(self, X: Series, y: ArrayLike | None = None) -> Plan:
        """What `fit_transform(X)` would cost. Nothing is submitted.

        Parameters
        ----------
        X : array shaped (steps, inputs), or a list of them
        y : ignored

        Returns
        -------
        Plan
        """
        reader, series = self._plan_fit(X)
        return self._plan(reader, [(rows, 0) for rows in series])

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Each observable's name and the number of its readout, such as "Z0 Z1 @2".

        Parameters
        ----------
        input_features : array of str or None
            Only checked against the fitted names.

        Returns
        -------
        array of str
        """
        self.check_fitted()
        check_feature_names_in(self, input_features)
        return np.array(feature_names(self.query_), dtype=object)
