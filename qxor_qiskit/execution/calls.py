"""The half of an `Executor` that knows its backend, and opens, books and records each call."""

import math
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from copy import copy
from numbers import Integral
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from qiskit.transpiler import Target

from qxor_common.checks import check_positive_int, invalid
from qxor_common.progress import Progress, as_progress
from qxor_qiskit._typing import BackendLike, FloatArray, RandomState, Shots
from qxor_qiskit.circuits.query import Query, checked_array
from qxor_qiskit.execution.by_name import get_backend, record_in
from qxor_qiskit.execution.cost import NOTHING, Plan
from qxor_qiskit.execution.device import APPROXIMATION, is_a
from qxor_qiskit.execution.engine import (
    Call,
    CopyableLock,
    Engine,
    Ledger,
    Mode,
)
from qxor_qiskit.execution.exact.engine import ExactEngine
from qxor_qiskit.execution.fingerprint import UnknownContent, fingerprint
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.raw.outcomes import MAX_SHOTS
from qxor_qiskit.execution.raw.paid import report_paid
from qxor_qiskit.execution.raw.records import SIMULATED_BYTES, CallHistory, CallLog, CallRecord

if TYPE_CHECKING:
    from qxor_qiskit.execution.adapter import BackendAdapter
    from qxor_qiskit.execution.jobs.engine import JobEngine
    from qxor_qiskit.execution.jobs.resuming import Seed
    from qxor_qiskit.execution.measurement.engine import BackendEngine
    from qxor_qiskit.execution.measurement.programs import Outlook
    from qxor_qiskit.execution.records.measurements import Measurements
    from qxor_qiskit.execution.records.replay import ReplayEngine

_DEFAULT_OPTIONS = ExecutionOptions()
_PRECISION = 1 / 32
_BACKEND_OPTIONS = (
    *("optimization_level", "initial_layout", "pass_manager", "seed_transpiler"),
    *("max_circuits", "max_shots", "readout_mitigation", "zero_noise_factors", "rows_per_circuit"),
    *("adaptive_shots", "precision", "random_bases"),
)
# These also apply to shots that are drawn around means.
_SHOT_OPTIONS = ("adaptive_shots", "precision", "random_bases")
# The call that each executor has open in this thread.
_OPEN_CALLS: ContextVar[Mapping["BackendCalls", Call]] = ContextVar(
    "calls", default=MappingProxyType({})
)


class BackendCalls:
    """`Executor` describes the arguments, and adds the methods that answer queries."""

    def __init__(
        self,
        backend: BackendLike = None,
        shots: Shots = None,
        random_state: RandomState = None,
        options: ExecutionOptions | None = None,
    ) -> None:
        if not isinstance(options, ExecutionOptions | None):
            raise invalid("execution", "an ExecutionOptions or None", options)
        if isinstance(shots, str) and shots != "auto":
            raise invalid("shots", 'a positive integer, "auto" or None', shots)
        if not isinstance(shots, str | None):
            shots = check_positive_int("shots", shots, at_most=MAX_SHOTS)
        # Without a backend, shots are drawn from exact probabilities, or else around exact means.
        self._may_draw = backend is None and shots is not None
        if record := record_in(backend):
            backend = record
        elif isinstance(backend, str):
            backend = get_backend(backend)
            if backend is None and shots not in (None, "auto"):
                raise invalid("shots", "None on the backend 'exact'", shots)
        elif backend is None and shots is not None:
            backend = get_backend("aer")
        self.backend, self.options = backend, options or _DEFAULT_OPTIONS
        # The seeds that `resumable_seed` has given out, by the hash of each model.
        self.seeds: dict[str, Seed] = {}
        # For the records of calls: how the model turns its columns into angles.
        self.scalings: list[dict[str, Any]] = []
        self.history = CallHistory()
        # The engine, if `backend` is a record.
        self.replay: ReplayEngine | None = None
        # Whether each call may choose its shots. Those that do not take `default_shots`.
        self.is_auto = False
        self.default_shots: int | None = None
        self._engine: Engine = ExactEngine()
        self._adapter: BackendAdapter | None = None
        self._jobs: JobEngine | None = None
        if backend is None:
            if options:
                options.refuse(_BACKEND_OPTIONS, "the exact engine runs no jobs; name a `backend`")
        elif is_a(backend, APPROXIMATION):
            self._open_approximation(shots)
        elif record:
            from qxor_qiskit.execution.records import replay

            self._engine = self.replay = replay.ReplayEngine(
                record, None if shots == "auto" else shots, self.options, random_state
            )
            self.default_shots = self.replay.shots
        else:
            from qxor_qiskit.execution.measurement.engine import SimulatedEngine
            from qxor_qiskit.execution.registry import open_engine

            engine, shots = open_engine(backend, shots, self.options, self._may_draw)
            self.is_auto = shots == "auto" and self.options.precision is None
            self.default_shots = self._by_default(shots)
            self._engine, self._adapter = engine, engine.adapter
            self._jobs = None if isinstance(engine, SimulatedEngine) else engine
            random_state = engine.adapter.default_seed if random_state is None else random_state
        if backend is not None:
            _check_random_state(random_state)
        self._ledger, self._lock = Ledger(random_state), CopyableLock()

    def __copy__(self) -> Self:
        # The copy shares what has been compiled, but has its own usage and its own shot noise.
        copied = object.__new__(type(self))
        vars(copied).update(vars(self), _ledger=self._ledger.branch(), seeds=dict(self.seeds))
        copied.history = copy(self.history)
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
        if self.replay:
            return any(call.conditions for call in self.replay.record.calls)
        return bool(self._adapter and self._adapter.is_noisy)

    @property
    def is_in_call(self) -> bool:
        """Whether this thread is within one of this executor's calls on a backend."""
        return self in _OPEN_CALLS.get()

    @property
    def shots(self) -> int | None:
        """Shots for each row and basis, as the open call has chosen them, or None for none."""
        call = _OPEN_CALLS.get().get(self)
        return (call and call.chosen_shots) or self.default_shots

    @property
    def min_shots(self) -> int:
        """The fewest shots that the backend takes for a circuit."""
        if self.replay:
            return self.replay.record.calls[0].min_shots
        return self._adapter.device.terms.min_shots if self._adapter else 1

    @property
    def target(self) -> Target | None:
        """What circuits are compiled for, or None on the exact engine."""
        return self._adapter.device.target if self._adapter else None

    @property
    def usage(self) -> Plan:
        """What this executor has submitted. A job taken from the job store counts too, once."""
        return self._ledger.usage

    @property
    def avoided(self) -> frozenset[int]:
        """The device's qubits that earlier calls have found to be bad."""
        return (
            cast("BackendEngine", self._engine).programs.avoided if self._adapter else frozenset()
        )

    @property
    def measurements(self) -> "Measurements | None":
        """The record of the latest call, or None if there is none, or it was a large simulation."""
        return as_measurements(self.history.latest)

    @contextmanager
    def call_scope(self, plan: Plan, mode: Mode | None = None) -> Iterator[Call]:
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
            log = CallLog(math.inf if mode or self.is_remote else SIMULATED_BYTES)
            call = Call(self._ledger, self.options.budget, self.progress, log=log, mode=mode)
            call.check(plan)
            jobs, seeds = self._jobs, self.seeds.values()
            recording = (
                jobs.recording(call, seeds, self.default_shots) if jobs else nullcontext(call)
            )
            with self._lock, recording as call:
                token = _OPEN_CALLS.set({**_OPEN_CALLS.get(), self: call})
                try:
                    yield call
                finally:
                    _OPEN_CALLS.reset(token)
                self._keep(call)
                self.avoid(call.distrusted)

    def resumable_seed(self, *arrays: ArrayLike, about: object = "") -> int:
        """A fresh seed for an unseeded model, or the one that its interrupted run had.

        `arrays` and `about` tell the model from others: its data, and its settings. The seed joins
        `seeds`, which every recorded call notes in the job store.
        """
        from qxor_qiskit.execution.jobs.resuming import draw_seed

        for recorded in self.replay.record.calls if self.replay else ():
            if recorded.seeds:
                return recorded.seeds[0]
        values = list(map(np.asarray, arrays))
        key = fingerprint(["seed", about if isinstance(about, str) else fingerprint(about), values])
        if key not in self.seeds:
            settings = list(about.items()) if isinstance(about, Mapping) else about
            seed = draw_seed(key, [settings, values], self.options.store)
            if self._jobs and (call := _OPEN_CALLS.get().get(self)):
                seed = self._jobs.keep_seed(seed, values, self.shots or 0, call)
            self.seeds[key] = seed
        return self.seeds[key].value

    def has_begun(self, query: Query, rows: FloatArray, weights: ArrayLike) -> bool:
        """In a call's scope: whether an interrupted run asked for just these rows."""
        if not (self._jobs and (call := _OPEN_CALLS.get().get(self))):
            return False
        rows, weights = check_values(query, rows, weights)
        first = query.parts[0]
        return self._jobs.has_begun(first, query.plain_rows(rows), weights, self.shots or 0, call)

    def most_qubits(self, query: Query) -> int | None:
        """How wide the query may be, if there is a limit."""
        is_own = self._plain_engine(query) is self._engine
        return self.target.num_qubits if self.target and is_own else None

    def obstacle(self, query: Query) -> str | None:
        """Why the query cannot be simulated, if that shows before it is compiled."""
        return self._adapter.obstacle(query.parts[-1].normal_circuit) if self._adapter else None

    def recall(self, query: Query, n_rows: int, choice: Any) -> Any:
        """In a call's scope: a `choice` for these rows as JSON, or that of an interrupted run."""
        call = _OPEN_CALLS.get()[self]
        return self._jobs.recall(query.parts[0], n_rows, choice, call) if self._jobs else choice

    def outlook(self, query: Query) -> "Outlook":
        """How the query would run on a backend, with the default shots."""
        from qxor_qiskit.execution.measurement.programs import IDEAL_OUTLOOK

        if self._plain_engine(query) is not self._engine:
            return IDEAL_OUTLOOK
        programs = cast("BackendEngine", self._engine).programs
        return programs.outlook(query.parts[-1], self.default_shots or 0)

    def avoid(self, qubits: Set[int]) -> None:
        """Have later calls keep off these qubits of the device, where there is room elsewhere."""
        if self._adapter and qubits:
            cast("BackendEngine", self._engine).programs.avoided |= qubits

    def conditions(self) -> str:
        """A hash of what decides the expectation values: the backend, its noise and the options.

        What was measured stays valid while this is the same. It is the same in every process.
        """
        if self._adapter is None:
            return (
                self.replay.conditions() if self.replay else getattr(self.backend, "name", "exact")
            )
        compilation = cast("BackendEngine", self._engine).options.compilation()
        return fingerprint([*self._adapter.label, self._adapter.identity(), compilation])

    def record(self, ask: Callable[[], object], plan: Plan, mode: Mode) -> "Measurements":
        """The record of one call, in which `ask` uses `submit`."""
        if self.is_exact:
            raise ValueError("The exact engine measures nothing: name a `backend`, or set `shots`")
        if not (self._adapter or self.replay):
            raise ValueError("The approximate engine has no counts to keep: name another `backend`")
        if self.is_in_call:
            raise ValueError("A record is of a whole call, so it cannot be made within another")
        if (
            mode == "queue"
            and self._jobs
            and self.is_remote
            and not self._jobs.adapter.can_retrieve
        ):
            name = self._jobs.adapter.name
            raise ValueError(f"`wait=False` cannot apply: {name} cannot find its jobs again")
        with self._lock:
            before = copy(self.history)
            with self.call_scope(NOTHING if mode == "prepare" else plan, mode):
                ask()
            if self.history.latest is before.latest:
                raise ValueError("There is nothing to measure: no row needs a circuit")
            found = cast("Measurements", self.measurements)
            if mode == "prepare":
                vars(self.history).update(vars(before))
            return found

    def submit(
        self, query: Query, rows: ArrayLike, weights: ArrayLike = (), n_references: int = 0
    ) -> None:
        """Within `record`: have rows measured, of which the last are made-up references."""
        rows, weights = check_values(query, rows, weights)
        call, shots = _OPEN_CALLS.get()[self], self.shots or 0
        for own, table, places in query.groups(rows):
            plain = own.plain_rows(table)
            for part in own.parts if len(plain) else ():
                if self.replay:
                    self.replay.estimate(part, plain, weights, shots, call)
                else:
                    cast("BackendEngine", self._engine).submit(part, plain, weights, shots, call)
                    call.log.mark_references(n_references if len(rows) - 1 in places else 0, 1)

    def _by_default(self, shots: Shots) -> int | None:
        by_precision = math.ceil((self.options.precision or _PRECISION) ** -2 - 1e-9)
        return by_precision if shots == "auto" else shots

    def _open_approximation(self, shots: Shots) -> None:
        from qxor_qiskit.execution.ideal.approximate import ApproximateEngine, Approximation
        from qxor_qiskit.execution.ideal.drawing import DrawingEngine

        unusable = [one for one in _BACKEND_OPTIONS if not (shots and one in _SHOT_OPTIONS)]
        self.options.refuse(unusable, "the approximate engine runs no circuits")
        self._engine = ApproximateEngine(cast(Approximation, self.backend))
        if shots:
            self._engine = DrawingEngine(self._engine, self.options.random_bases)
            self.default_shots = self._by_default(shots)

    def _plain_engine(self, query: Query) -> Engine:
        """The engine for a query's parts."""
        if not self._may_draw:
            return self._engine
        from qxor_qiskit.execution.ideal.drawing import DrawingEngine
        from qxor_qiskit.execution.simulators.ideal import MAX_LISTED_QUBITS

        if query.circuit.num_qubits <= MAX_LISTED_QUBITS:
            return self._engine
        drawing = DrawingEngine(ExactEngine(), self.options.random_bases)
        for_jobs = [one for one in _BACKEND_OPTIONS if one not in _SHOT_OPTIONS]
        for_jobs += ["store"] * bool(self.options.store)
        if (width := query.circuit.num_qubits) > cast(Target, self.target).num_qubits:
            self.options.refuse(for_jobs, f"no circuits are run for ideal shots on {width} qubits")
            return drawing
        needs_aer = {*for_jobs} & {*self.options.asked()}
        return self._engine if needs_aer or not drawing.can_run(query.parts[-1]) else drawing

    def _keep(self, call: Call) -> None:
        """Put a call that has succeeded into the history, if it measured anything."""
        if self.replay:
            self.history.add(self.replay.record.calls)
        elif call.log.room < 0:
            self.history.add(())
        elif call.log.queries:
            try:
                conditions = self.conditions() if self.is_noisy else None
            except UnknownContent:
                conditions = uuid.uuid4().hex
            seeds = [seed.value for seed in self.seeds.values()]
            record = cast("BackendEngine", self._engine).record(
                call.log,
                shots=call.chosen_shots or self.default_shots,
                conditions=conditions,
                scalings=self.scalings,
                seeds=seeds,
            )
            self.history.add((record,))
            if self.is_remote and call.mode != "prepare":
                report_paid(record)


def as_measurements(calls: Sequence[CallRecord] | None) -> "Measurements | None":
    """The public form of some calls' records."""
    if not calls:
        return None
    from qxor_qiskit.execution.records.measurements import Measurements

    return Measurements(tuple(calls))


def check_values(
    query: Query, rows: ArrayLike, weights: ArrayLike
) -> tuple[FloatArray, FloatArray]:
    if not isinstance(query, Query):
        raise invalid("query", "a Query", type(query).__name__)
    return query.checked_rows(rows), checked_array("weights", weights, (len(query.weights),))


def _check_random_state(state: RandomState) -> None:
    is_generator = isinstance(state, np.random.Generator | np.random.RandomState)
    if not (state is None or is_generator or (isinstance(state, Integral) and int(state) >= 0)):
        raise invalid("random_state", "None, a non-negative integer or a generator", state)
