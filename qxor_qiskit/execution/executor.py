"""The one interface between models and whatever runs their circuits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from numbers import Integral
from types import MappingProxyType
from typing import TYPE_CHECKING, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit
from qiskit.transpiler import Target

from qxor_common.checks import check_positive_int, invalid
from qxor_common.progress import Progress, as_progress
from qxor_qiskit._typing import BackendLike, FloatArray, RandomState
from qxor_qiskit.circuits.query import CombinedQuery, Pullback, Query, checked_array
from qxor_qiskit.execution.by_name import get_backend
from qxor_qiskit.execution.cost import NOTHING, Plan
from qxor_qiskit.execution.engine import (
    Call,
    CombiningEngine,
    CopyableLock,
    Engine,
    Estimate,
    Ledger,
)
from qxor_qiskit.execution.exact.engine import ExactEngine
from qxor_qiskit.execution.fingerprint import fingerprint
from qxor_qiskit.execution.options import ExecutionOptions

if TYPE_CHECKING:
    from qxor_qiskit.execution.adapter import BackendAdapter
    from qxor_qiskit.execution.jobs.engine import JobEngine
    from qxor_qiskit.execution.jobs.resuming import Seed

MAX_SHOTS = 10**9

_DEFAULT_OPTIONS = ExecutionOptions()
_BACKEND_OPTIONS = (
    *("optimization_level", "initial_layout", "pass_manager", "seed_transpiler"),
    *("max_circuits", "max_shots", "readout_mitigation", "zero_noise_factors", "rows_per_circuit"),
    "adaptive_shots",
)
# The call that each executor has open in this thread.
_OPEN_CALLS: ContextVar[Mapping["Executor", Call]] = ContextVar(
    "calls", default=MappingProxyType({})
)


class Executor:
    """Answers queries on one backend.

    Parameters
    ----------
    backend : BackendV2, V2 sampler, IBM Batch or Session, str or None
        None is the exact engine, or Aer once `shots` is set. Text is a name for `get_backend`.
    shots : int or None
        For each measured circuit. None means no sampling noise on a simulator, such as Aer, a
        rehearsal or the NMR model, and 4096 on anything else.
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
        self.backend, self.options = backend, options or _DEFAULT_OPTIONS
        # The seeds that `resumable_seed` has given out, by the hash of each model.
        self.seeds: dict[str, Seed] = {}
        self._shots: int | None = None
        self._engine: Engine = ExactEngine()
        self._adapter: BackendAdapter | None = None
        self._jobs: JobEngine | None = None
        if backend is None:
            if options:
                options.refuse(_BACKEND_OPTIONS, "the exact engine runs no jobs; name a `backend`")
        else:
            from qxor_qiskit.execution.measurement.engine import SimulatedEngine
            from qxor_qiskit.execution.registry import open_engine

            engine, self._shots = open_engine(backend, shots, self.options)
            self._engine, self._adapter = engine, engine.adapter
            self._jobs = None if isinstance(engine, SimulatedEngine) else engine
            _check_random_state(random_state)
            random_state = engine.adapter.default_seed if random_state is None else random_state
        self._ledger, self._lock = Ledger(random_state), CopyableLock()

    def __copy__(self) -> Self:
        # The copy shares what has been compiled, but has its own usage and its own shot noise.
        copied = object.__new__(type(self))
        vars(copied).update(vars(self), _ledger=self._ledger.branch(), seeds=dict(self.seeds))
        return copied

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
        return bool(self._adapter and self._adapter.is_remote)

    @property
    def is_noisy(self) -> bool:
        """Whether results may differ from the exact ones by more than shot noise."""
        return bool(self._adapter and self._adapter.is_noisy)

    @property
    def is_in_call(self) -> bool:
        """Whether this thread is within one of this executor's calls on a backend."""
        return self in _OPEN_CALLS.get()

    @property
    def shots(self) -> int | None:
        """Shots per measured circuit, or None where nothing is sampled."""
        return self._shots

    @property
    def min_shots(self) -> int:
        """The fewest shots that the backend takes for a circuit."""
        return self._adapter.device.terms.min_shots if self._adapter else 1

    @property
    def target(self) -> Target | None:
        """What circuits are compiled for, or None on the exact engine."""
        return self._adapter.device.target if self._adapter else None

    @property
    def usage(self) -> Plan:
        """What this executor has submitted. A job taken from the job store counts too, once."""
        return self._ledger.usage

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
        return self.estimate(query, rows, weights).values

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
        checked, engine = _check_values(query, rows, weights), self._engine_for(query)
        with self.call_scope(NOTHING) as call:
            return engine.estimate(query, *checked, self._taken(shots), call)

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
        checked = _check_values(query, np.array(rows), np.array(weights))
        values, pullback = self.differentiator(query)(*checked)
        return values, lambda slopes: pullback(checked_array("slopes", slopes, values.shape))

    def differentiator(
        self, query: Query
    ) -> Callable[[FloatArray, FloatArray], tuple[FloatArray, Pullback]]:
        """`differentiate` of rows and weights for a training loop, without its checks and copies.

        The arrays must be finite and rightly shaped, and stay unchanged until the pullback.
        """
        differentiate, shots = self._engine_for(query).differentiate, self._shots or 0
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

    @contextmanager
    def call_scope(self, plan: Plan) -> Iterator[Call]:
        """The scope of one user-level call, such as a whole fit. Inner scopes join the outer one.

        Entering checks `plan` against the budget. If the scope ends in an error, or the process
        dies, the same calls later take their finished jobs from the job store. On a backend, the
        calls of several threads take turns.
        """
        if self.is_exact:
            yield Call(self._ledger)
        elif call := _OPEN_CALLS.get().get(self):
            call.check(plan)
            yield call
        else:
            call = Call(self._ledger, self.options.budget, self.progress)
            call.check(plan)
            jobs, seeds = self._jobs, self.seeds.values()
            recording = jobs.recording(call, seeds, self._shots) if jobs else nullcontext(call)
            with self._lock, recording as call:
                token = _OPEN_CALLS.set({**_OPEN_CALLS.get(), self: call})
                try:
                    yield call
                finally:
                    _OPEN_CALLS.reset(token)

    def resumable_seed(self, *arrays: ArrayLike, about: object = "") -> int:
        """A fresh seed for an unseeded model, or the one that its interrupted run had.

        `arrays` and `about` tell the model from others: its data, and its settings. The seed joins
        `seeds`, which every recorded call notes in the job store.
        """
        from qxor_qiskit.execution.jobs.resuming import draw_seed

        values = list(map(np.asarray, arrays))
        key = fingerprint(["seed", about if isinstance(about, str) else fingerprint(about), values])
        if key not in self.seeds:
            settings = list(about.items()) if isinstance(about, Mapping) else about
            seed = draw_seed(key, [settings, values], self.options.store)
            if self._jobs and (call := _OPEN_CALLS.get().get(self)):
                seed = self._jobs.keep_seed(seed, values, self._shots or 0, call)
            self.seeds[key] = seed
        return self.seeds[key].value

    def has_begun(self, query: Query, rows: FloatArray, weights: ArrayLike) -> bool:
        """In a call's scope: whether an interrupted run asked for just these rows."""
        if not (self._jobs and (call := _OPEN_CALLS.get().get(self))):
            return False
        rows, weights = _check_values(query, rows, weights)
        first = query.parts[0]
        return self._jobs.has_begun(first, query.plain_rows(rows), weights, self._shots or 0, call)

    def conditions(self) -> str:
        """A hash of what decides the expectation values: the backend, its noise and the options.

        What was measured stays valid while this is the same. It is the same in every process.
        """
        if self._adapter is None:
            return "exact"
        compilation = self.options.compilation()
        return fingerprint([*self._adapter.label, self._adapter.identity(), compilation])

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

    def _engine_for(self, query: Query) -> Engine:
        is_combined = isinstance(query, CombinedQuery)
        return cast(Engine, CombiningEngine(self._engine)) if is_combined else self._engine

    def _taken(self, shots: int | None) -> int:
        """The shots to hand to the engine, for which 0 is none."""
        if shots is None:
            return self._shots or 0
        if self._shots is None:
            raise ValueError("`shots` cannot apply: this executor was made without `shots`")
        return check_positive_int("shots", shots, at_most=MAX_SHOTS)


def _check_values(
    query: Query, rows: ArrayLike, weights: ArrayLike
) -> tuple[FloatArray, FloatArray]:
    if not isinstance(query, Query):
        raise invalid("query", "a Query", type(query).__name__)
    return query.checked_rows(rows), checked_array("weights", weights, (len(query.weights),))


def _check_random_state(state: RandomState) -> None:
    is_generator = isinstance(state, np.random.Generator | np.random.RandomState)
    if not (state is None or is_generator or (isinstance(state, Integral) and int(state) >= 0)):
        raise invalid("random_state", "None, a non-negative integer or a generator", state)
