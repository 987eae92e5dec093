"""The one interface between models and whatever runs their circuits."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit
from qiskit.transpiler import Target

from qxor_common.checks import check_positive_int, invalid
from qxor_common.progress import Progress, as_progress
from qxor_qiskit._typing import BackendLike, FloatArray, RandomState
from qxor_qiskit.circuits.query import CombinedQuery, Pullback, Query, checked_array
from qxor_qiskit.execution.by_name import get_backend
from qxor_qiskit.execution.combining import combine
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.engine import Engine
from qxor_qiskit.execution.estimate import Estimate
from qxor_qiskit.execution.exact.engine import ExactEngine
from qxor_qiskit.execution.options import ExecutionOptions

T = TypeVar("T")

MAX_SHOTS = 10**9

_DEFAULT_OPTIONS = ExecutionOptions()
_BACKEND_OPTIONS = (
    *("optimization_level", "initial_layout", "pass_manager", "seed_transpiler"),
    *("max_circuits", "max_shots", "readout_mitigation", "zero_noise_factors", "rows_per_circuit"),
    "adaptive_shots",
)


class Executor:
    """Answers queries on one backend.

    Parameters
    ----------
    backend : BackendV2, V2 sampler, IBM Batch or Session, str or None
        None is the exact engine, or Aer once `shots` is set. Text is a name for `get_backend`.
    shots : int or None
        For each measured circuit. None means no sampling noise on the exact engine, Aer and the
        NMR model, and 4096 on anything else.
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

    def __init__(
        self,
        backend: BackendLike = None,
        shots: int | None = None,
        random_state: RandomState = None,
        options: ExecutionOptions | None = None,
    ) -> None:
        if not isinstance(options, ExecutionOptions | None):
            raise invalid("execution", "an ExecutionOptions or None", options)
        if shots is not None:
            shots = check_positive_int("shots", shots, at_most=MAX_SHOTS)
        if isinstance(backend, str):
            backend = get_backend(backend)
            if backend is None and shots is not None:
                raise invalid("shots", "None on the backend 'exact'", shots)
        elif backend is None and shots is not None:
            backend = get_backend("aer")
        self.backend = backend
        self.options = options or _DEFAULT_OPTIONS
        self.seeds: dict[str, int] = {}
        self._engine: Engine = ExactEngine()
        if backend is not None:
            from qxor_qiskit.execution.measurement.engine import MeasurementEngine

            self._engine = MeasurementEngine(backend, shots, random_state, self.options, self.seeds)
        elif options is not None:
            options.refuse(_BACKEND_OPTIONS, "the exact engine runs no jobs; name a `backend`")

    @property
    def is_exact(self) -> bool:
        """Whether the exact engine answers. A backend without shots may still be noisy."""
        return self.backend is None

    @property
    def progress(self) -> Progress:
        """Where a long call reports its steps, as the options choose."""
        choice = self.options.progress
        return as_progress(not self.is_exact if choice is None else choice)

    @property
    def is_remote(self) -> bool:
        """Whether jobs may leave this machine, and so cost time or money."""
        return self._engine.is_remote

    @property
    def is_noisy(self) -> bool:
        """Whether results may differ from the exact ones by more than shot noise."""
        return self._engine.is_noisy

    @property
    def store_folder(self) -> Path | None:
        """The folder of the job store in which calls are recorded, or None if they are not."""
        return self._engine.store_folder

    @property
    def shots(self) -> int | None:
        """Shots per measured circuit, or None where nothing is sampled."""
        return self._engine.shots

    @property
    def min_shots(self) -> int:
        """The fewest shots that the backend takes for a circuit."""
        return self._engine.min_shots

    @property
    def target(self) -> Target | None:
        """What circuits are compiled for, or None on the exact engine."""
        return self._engine.target

    @property
    def usage(self) -> Plan:
        """What this executor has submitted. A job taken from the job store counts too, once."""
        return self._engine.usage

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
        if isinstance(query, CombinedQuery):
            return self.estimate(query, rows, weights).values
        return self._engine.expectations(query, *_check_values(query, rows, weights))

    def estimate(self, query: Query, rows: ArrayLike, weights: ArrayLike = ()) -> Estimate:
        """The expectation values with their standard errors.

        Parameters
        ----------
        query : Query
        rows : array, shaped (rows, inputs)
        weights : array
            A value for each of the query's weights.

        Returns
        -------
        Estimate
        """
        if isinstance(query, CombinedQuery):
            with self.call_scope(Plan()):
                return combine(
                    query, np.asarray(rows, float), partial(self.estimate, weights=weights)
                )
        return self._engine.estimate(query, *_check_values(query, rows, weights))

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
        values = _check_values(query, np.array(rows), np.array(weights))
        return self.differentiator(query)(*values)

    def differentiator(
        self, query: Query
    ) -> Callable[[FloatArray, FloatArray], tuple[FloatArray, Pullback]]:
        """`differentiate` of rows and weights for a training loop, without its checks and copies.

        The arrays must be finite and rightly shaped, and stay unchanged until the pullback.
        """
        if isinstance(query, CombinedQuery):
            raise ValueError("A combined query has no gradient: differentiate its `parts`")
        return partial(self._engine.differentiate, query)

    def plan(self, query: Query, n_rows: int, *, gradient: bool = False) -> Plan:
        """What `estimate` would cost. Nothing is submitted.

        Parameters
        ----------
        query : Query
        n_rows : int
        gradient : bool
            Plan `differentiate` instead.

        Returns
        -------
        Plan
        """
        if isinstance(query, CombinedQuery):
            return sum((self.plan(part, n_rows, gradient=gradient) for part in query.parts), Plan())
        return self._engine.plan(query, n_rows, gradient)

    def call_scope(self, plan: Plan) -> AbstractContextManager[None]:
        """The scope of one user-level call, such as a whole fit. Inner scopes join the outer one.

        Entering checks `plan` against the budget. If the scope ends in an error, or the process
        dies, the same calls later take their finished jobs from the job store.
        """
        return self._engine.call_scope(plan)

    def resumable_seed(self, *arrays: ArrayLike, about: str = "") -> int:
        """A fresh seed for an unseeded model, or the one that its interrupted run had.

        `arrays` and `about` tell the model from others: its data, and its settings as text. The
        seed joins `seeds`, which every recorded call notes in the job store.
        """
        from qxor_qiskit.execution.fingerprint import fingerprint
        from qxor_qiskit.execution.jobs.seeds import draw_seed

        values = list(map(np.asarray, arrays))
        key = fingerprint(["seed", about, values])
        if key not in self.seeds:
            self.seeds[key] = draw_seed(key, self.options.store)
            self.seeds[key] = self._engine.keep_seed(key, self.seeds[key], values)
        return self.seeds[key]

    def recall(self, identity: Sequence[object], value: T) -> T:
        """In a call's scope: `value`, or what an interrupted run recalled under this `identity`."""
        return self._engine.recall(identity, value)

    def calibration(self) -> str:
        """A hash of the errors and durations that the backend states now."""
        from qxor_qiskit.execution.fingerprint import fingerprint

        return fingerprint(self.target)

    def with_shots(self, shots: int) -> AbstractContextManager[None]:
        """A block in which plans and measurements take this many shots in place of `shots`."""
        if self.shots is None:
            raise ValueError("`shots` cannot apply: this backend draws none")
        return self._engine.with_shots(check_positive_int("shots", shots, at_most=MAX_SHOTS))

    def conditions(self) -> str:
        """A hash of what decides the expectation values: the backend, its noise and the options.

        What was measured stays valid while this is the same. It is the same in every process.
        """
        return self._engine.conditions()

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
        if isinstance(query, CombinedQuery):
            return [circuit for part in query.parts for circuit in self.circuits(part)]
        return self._engine.circuits(query)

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


def _check_values(
    query: Query, rows: ArrayLike, weights: ArrayLike
) -> tuple[FloatArray, FloatArray]:
    return (
        checked_array("rows", rows, (*np.shape(rows)[:1], len(query.inputs))),
        checked_array("weights", weights, (len(query.weights),)),
    )
