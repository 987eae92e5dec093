"""The one interface between models and whatever runs their circuits."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit

from qxor_common.checks import check_positive_int, invalid
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import CombinedQuery, Pullback, Query, checked_array
from qxor_qiskit.execution.calls import BackendCalls, check_values
from qxor_qiskit.execution.cost import NOTHING, Plan
from qxor_qiskit.execution.engine import (
    Call,
    CombiningEngine,
    Engine,
    Estimate,
)
from qxor_qiskit.execution.raw.outcomes import MAX_SHOTS

if TYPE_CHECKING:
    from qxor_qiskit.execution.records.measurements import Measurements


class Executor(BackendCalls):
    """Answers queries on one backend.

    Parameters
    ----------
    backend : BackendV2, V2 sampler, IBM Batch or Session, Measurements, str or None
        None is the exact engine, with any `shots` drawn ideally. Text is a name for `get_backend`.
    shots : int, "auto" or None
        For each row and basis. "auto" is as many as the options' `precision` takes. None is "auto"
        on hardware, and no sampling noise on Aer, a rehearsal or the NMR model.
    random_state : int, generator or None
        Successive calls draw fresh shot noise. A new executor with the same `random_state` repeats
        them, where the backend takes a seed.
    options : ExecutionOptions or None
        How circuits are compiled, submitted and corrected.

    Examples
    --------
    >>> from qiskit.circuit import Parameter, QuantumCircuit
    >>> from qiskit.quantum_info import PauliList
    >>> from qxor_qiskit import Query
    >>> circuit = QuantumCircuit(1)
    >>> _ = circuit.ry(x := Parameter("x"), 0)
    >>> Executor().expectations(Query(circuit, PauliList(["Z"]), inputs=(x,)), [[0], [np.pi]])
    array([[ 1.],
           [-1.]])
    """

    def expectations(self, query: Query, rows: ArrayLike, weights: ArrayLike = ()) -> FloatArray:
        """The expectation values.

        Parameters
        ----------
        query : Query
        rows : array, shaped (rows, inputs)
        weights : array
            A value for each of the query's weights.

        Returns
        -------
        array, shaped (rows, observables)
        """
        return self._estimate(query, rows, weights, None, wants_errors=False).values

    def estimate(
        self, query: Query, rows: ArrayLike, weights: ArrayLike = (), *, shots: int | None = None
    ) -> Estimate:
        """The expectation values with their standard errors.

        Parameters
        ----------
        query : Query
        rows : array, shaped (rows, inputs)
        weights : array
            A value for each of the query's weights.
        shots : int or None
            For this call, in place of those that the executor was made with.

        Returns
        -------
        Estimate
        """
        return self._estimate(query, rows, weights, shots, wants_errors=True)

    def measure(
        self, query: Query, rows: ArrayLike, weights: ArrayLike = (), *, wait: bool = True
    ) -> "Measurements":
        """Run the circuits, and return what the backend gave.

        Parameters
        ----------
        query : Query
        rows : array, shaped (rows, inputs)
        weights : array
            A value for each of the query's weights.
        wait : bool
            False returns once the jobs are queued. The record's `collect` then waits for them.

        Returns
        -------
        Measurements
        """
        ask = partial(self.submit, query, rows, weights)
        return self.record(ask, NOTHING, "measure" if wait else "queue")

    def differentiate(
        self, query: Query, rows: ArrayLike, weights: ArrayLike
    ) -> tuple[FloatArray, Pullback]:
        """The expectation values, and their derivatives in the weights.

        On a backend the parameter-shift circuits run in the same job as the values.

        Parameters
        ----------
        query : Query
        rows : array, shaped (rows, inputs)
        weights : array
            A value for each of the query's weights.

        Returns
        -------
        values : array, shaped (rows, observables)
        pullback : callable
            Maps a loss's gradient in `values` to its gradient in `weights`.
        """
        # Copies, since optimisers update their arrays in place, perhaps before the pullback.
        checked = check_values(query, np.array(rows), np.array(weights))
        values, pullback = self.differentiator(query)(*checked)
        return values, lambda slopes: pullback(checked_array("slopes", slopes, values.shape))

    def differentiator(
        self, query: Query
    ) -> Callable[[FloatArray, FloatArray], tuple[FloatArray, Pullback]]:
        """`differentiate` of rows and weights for a training loop, without its checks and copies.

        The arrays must be finite and rightly shaped, and stay unchanged until the pullback.
        """
        differentiate, shots = self._engine_for(query).differentiate, self.default_shots or 0
        if self.is_exact:
            return partial(differentiate, query, shots=shots, call=Call(self._ledger))

        def in_scope(rows: FloatArray, weights: FloatArray) -> tuple[FloatArray, Pullback]:
            with self.call_scope(NOTHING) as call:
                return differentiate(query, rows, weights, shots, call)

        return in_scope

    def plan(
        self, query: Query, n_rows: int, *, gradient: bool = False, shots: int | None = None
    ) -> Plan:
        """What `estimate` would cost. Nothing is submitted.

        Parameters
        ----------
        query : Query
        n_rows : int
        gradient : bool
            Plan `differentiate` instead.
        shots : int or None
            For this plan, in place of the executor's.

        Returns
        -------
        Plan
        """
        if not (isinstance(n_rows, Integral) and n_rows >= 0):
            raise invalid("n_rows", "a number of rows", n_rows)
        return self._engine_for(query).plan(query, n_rows, self._taken(shots), gradient)

    def circuits(self, query: Query) -> Sequence[QuantumCircuit]:
        """The circuits that run for each row, still unbound.

        Parameters
        ----------
        query : Query

        Returns
        -------
        list of QuantumCircuit
            One for each basis and noise factor.
        """
        return self._engine_for(query).circuits(query)

    def transpile(self, query: Query) -> QuantumCircuit:
        """The first of `circuits(query)`.

        Parameters
        ----------
        query : Query

        Returns
        -------
        QuantumCircuit
        """
        return self.circuits(query)[0]

    def _estimate(
        self,
        query: Query,
        rows: ArrayLike,
        weights: ArrayLike,
        shots: int | None,
        wants_errors: bool,
    ) -> Estimate:
        checked, engine = check_values(query, rows, weights), self._engine_for(query)
        with self.call_scope(NOTHING) as call:
            call.wants_errors = wants_errors
            return engine.estimate(query, *checked, self._taken(shots), call)

    def _engine_for(self, query: Query) -> Engine:
        engine = self._plain_engine(query)
        return cast(Engine, CombiningEngine(engine)) if isinstance(query, CombinedQuery) else engine

    def _taken(self, shots: int | None) -> int:
        """The shots to hand to the engine, for which 0 is none."""
        if shots is None:
            return self.shots or 0
        if self.shots is None:
            raise ValueError("`shots` cannot apply: this executor was made without `shots`")
        return check_positive_int("shots", shots, at_most=MAX_SHOTS)
