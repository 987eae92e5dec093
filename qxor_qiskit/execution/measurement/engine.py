"""Answers queries with a backend: compile once, run the jobs, combine the results."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.transpiler import Target

from qxor_qiskit._typing import BackendLike, FloatArray, IndexArray, RandomState
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.query import Pullback, Query
from qxor_qiskit.execution.compiled_circuit import RowSource, Work
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.estimate import Estimate
from qxor_qiskit.execution.fingerprint import fingerprint
from qxor_qiskit.execution.jobs.dispatcher import Dispatcher, Identity
from qxor_qiskit.execution.jobs.job import ask_to_pay_again
from qxor_qiskit.execution.jobs.version_1 import had_sound_key
from qxor_qiskit.execution.measurement.bit_strings import BitStringsFromCounts, BitStringsFromStates
from qxor_qiskit.execution.measurement.program import (
    CountsMeasurement,
    Measurement,
    StateMeasurement,
)
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.providers.registry import choose_provider
from qxor_qiskit.execution.transpilation.transpiler import Layout, Transpiler

T = TypeVar("T")

_CORRECTIONS = ("readout_mitigation", "zero_noise_factors")
# A time series is replayed by one query for each length of window and readout time.
_CACHED_PROGRAMS = 256


class _Request(NamedTuple):
    """A query at some rows. `values` are the arrays that decide those rows."""

    query: Query
    n_rows: int
    rows: RowSource
    values: Sequence[object]


class MeasurementEngine:
    """The `Engine` for a backend."""

    def __init__(
        self,
        backend: BackendLike,
        shots: int | None,
        random_state: RandomState,
        options: ExecutionOptions,
        seeds: Mapping[str, int],
    ) -> None:
        self.provider = provider = choose_provider(backend, shots)
        self.options = options
        self.seeds = seeds
        self.dispatcher = Dispatcher(provider, options, random_state)
        if provider.reads_states:
            reason = f"{provider.name} measures one whole state at a time"
            options.refuse((*_CORRECTIONS, "rows_per_circuit"), reason)
        elif not provider.folding_scales_noise:
            reason = "folding gates does not scale the noise of continuous spin dynamics"
            options.refuse(("zero_noise_factors",), reason)
        provider.check_options(options)
        if provider.shots is None:
            options.refuse(("max_shots", "adaptive_shots"), f"{provider.name} draws no shots here")
        if options.pass_manager is not None and provider.binds_first:
            reason = f"on {provider.name} `pass_manager` places each bound circuit anew"
            options.refuse(_CORRECTIONS, reason)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @property
    def is_remote(self) -> bool:
        return self.provider.is_remote

    @property
    def is_noisy(self) -> bool:
        return self.provider.is_noisy

    @property
    def store_folder(self) -> Path | None:
        return self.dispatcher.store_folder

    @property
    def shots(self) -> int | None:
        return self.provider.shots

    @property
    def min_shots(self) -> int:
        return self.provider.terms.min_shots

    @property
    def target(self) -> Target:
        self._refresh()
        return self.provider.target

    @property
    def usage(self) -> Plan:
        return self.dispatcher.ledger.usage

    def call_scope(self, plan: Plan) -> AbstractContextManager[None]:
        return self.dispatcher.call_scope(plan, self.seeds)

    def recall(self, identity: Sequence[object], value: T) -> T:
        return self.dispatcher.recall(Identity(identity), value)

    def keep_seed(self, key: str, seed: int, arrays: Sequence[object]) -> int:
        if self.dispatcher.may_resume_version_1:
            seed = self.dispatcher.recall(Identity(["seed", key], ["seed", *arrays]), seed)
        self.dispatcher.note_seed(key, seed)
        return seed

    @contextmanager
    def with_shots(self, shots: int) -> Iterator[None]:
        with self.dispatcher.lock:
            usual, self.provider.shots = self.provider.shots, shots
            try:
                yield
            finally:
                self.provider.shots = usual

    def conditions(self) -> str:
        provider = self.provider
        where = [type(provider.backend).__qualname__, provider.name, provider.identity()]
        return fingerprint([*where, self._compilation])

    def circuits(self, query: Query) -> Sequence[QuantumCircuit]:
        return [compiled.circuit for compiled in self.program(query).compiled_circuits]

    def program(self, query: Query) -> Measurement:
        self._refresh()
        if query not in self._programs:
            self._compile(query, None)
        return self._programs[query]

    def plan(self, query: Query, count: int, gradient: bool) -> Plan:
        if count == 0:
            return Plan()
        program, width = self.program(query), len(query.inputs)
        # As in a call, the rows differ and the weights do not.
        weights = 1 + np.cos(np.arange(len(query.weights)))

        def examples(indices: IndexArray) -> FloatArray:
            rows = np.cos(np.outer(indices + 1, np.arange(1, width + 1)))
            return _source(rows, weights)(np.arange(len(indices)))

        work, simulation_cost = program.work(count, examples), self.provider.simulation_cost
        costs = [simulation_cost(item) for item in work]
        if gradient and (rule := program.shift_rule).n_shifts:
            shifts = self.program(rule.query).work(
                count * rule.n_shifts, rule.shifted_rows(examples)
            )
            is_adjoint = program.is_differentiable
            costs += [
                simulation_cost(item, is_adjoint) for item in (work if is_adjoint else shifts)
            ]
            work += shifts
        return sum(costs, self.dispatcher.plan(work))

    def expectations(self, query: Query, rows: FloatArray, weights: FloatArray) -> FloatArray:
        return self.estimate(query, rows, weights).values

    def estimate(self, query: Query, rows: FloatArray, weights: FloatArray) -> Estimate:
        query.check_angles(rows, weights)
        return self._measure(_Request(query, len(rows), _source(rows, weights), [rows, weights]))[0]

    def differentiate(
        self, query: Query, rows: FloatArray, weights: FloatArray
    ) -> tuple[FloatArray, Pullback]:
        program, source = self.program(query), _source(rows, weights)
        if len(rows) and program.is_differentiable:
            with self.call_scope(Plan()):
                found = self.expectations(query, rows, weights)
                # Usage stays that of the device, which would run the shifted circuits.
                spared = self.plan(query, len(rows), True) - self.plan(query, len(rows), False)
                self.dispatcher.ledger.spend(replace(spared, simulation=(), simulation_seconds=0.0))
            return found, partial(program.gradient, source(np.arange(len(rows))))
        rule = program.shift_rule
        plain = _Request(query, len(rows), source, [rows, weights])
        count = len(rows) * rule.n_shifts
        shifts = _Request(rule.query, count, rule.shifted_rows(source), ["shifts", rows, weights])
        with self.call_scope(Plan()):
            # The shifts go in the same job as the values, which format 1 kept apart.
            if self.dispatcher.was_begun_by_version_1(self._identity("layout", plain)):
                values, shifted = self._measure(plain) + self._measure(shifts)
            else:
                values, shifted = self._measure(plain, shifts)
        return values.values, partial(rule.gradient, source(np.arange(len(rows))), shifted.values)

    def _measure(self, *requests: _Request) -> list[Estimate]:
        """Run the requests as one submission."""
        asked = [request for request in requests if request.n_rows]
        estimates = []
        with self.call_scope(Plan()):
            programs = [self._placed(request) for request in asked]
            works = [p.work(r.n_rows, r.rows) for p, r in zip(programs, asked, strict=True)]
            work = [item for one in works for item in one]
            readings = iter(
                self.dispatcher.execute(work, self._job_identity(asked, programs, work))
            )
            for program, request, own in zip(programs, asked, works, strict=True):
                estimates.append(program.combine(request.n_rows, [next(readings) for _ in own]))
        return [
            estimates.pop(0) if r.n_rows else Estimate(*np.zeros((2, 0, len(r.query.observables))))
            for r in requests
        ]

    def _placed(self, request: _Request) -> Measurement:
        """The compiled query. A resumed call stays on the qubits where it began."""
        program = self.program(request.query)
        layout = self.dispatcher.recall(self._identity("layout", request), program.layout)
        if layout and list(layout) != list(program.layout or ()):
            return self._compile(request.query, layout)
        return program

    def _identity(self, subject: str, request: _Request) -> Identity:
        """By what was asked, since a device's daily calibration may change how it compiles."""
        parts = [subject, request.query, self._compilation, *request.values]
        is_sound = (
            self.dispatcher.may_resume_version_1
            and self.options.pass_manager is None
            and had_sound_key(request.query.circuit)
        )
        return Identity(parts, parts if is_sound else None)

    def _job_identity(
        self, requests: Sequence[_Request], programs: Sequence[Measurement], work: Sequence[Work]
    ) -> Identity:
        if not self.dispatcher.is_recording:
            return Identity([])
        asked = [self._identity("jobs", request) for request in requests]
        current = [[one.current for one in asked], [program.layout for program in programs]]
        if self.options.pass_manager is not None:
            return Identity([*current, self._pass_manager_output(current, requests[0].query, work)])
        old = asked[0].version_1 if len(asked) == 1 else None
        return Identity(current, old and [*old[1:], programs[0].layout])

    def _pass_manager_output(
        self, asked: Sequence[object], query: Query, work: Sequence[Work]
    ) -> str:
        """A pass manager is known by the circuits that it gives."""
        output = fingerprint([item.compiled.example for item in work])
        if self.dispatcher.recall(Identity(["passes", *asked]), output) != output:
            kind = type(self.program(query))
            trials = (kind(query, self._transpiler).compiled_circuits for _ in range(4))
            if len({fingerprint([one.example for one in trial]) for trial in trials}) > 1:
                fate = "`pass_manager` has no seed, and gave an interrupted run other circuits"
                ask_to_pay_again(self.provider.name, fate, self.dispatcher.plan(work), self.options)
        return output

    def _refresh(self) -> None:
        if self.provider.refresh():
            self._programs.clear()
            vars(self).pop("_transpiler", None)

    def _compile(self, query: Query, layout: Layout) -> Measurement:
        kind = StateMeasurement if self.provider.reads_states else CountsMeasurement
        if isinstance(query.observables, BitStrings):
            kind = BitStringsFromStates if self.provider.reads_states else BitStringsFromCounts
        if len(self._programs) >= _CACHED_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        self._programs[query] = program = kind(query, self._transpiler, layout)
        return program

    @cached_property
    def _programs(self) -> dict[Query, Measurement]:
        return {}

    @cached_property
    def _transpiler(self) -> Transpiler:
        return Transpiler(self.provider, self.options)

    @cached_property
    def _compilation(self) -> list[object]:
        """The options that decide which circuits run."""
        names = ("optimization_level", "initial_layout", "seed_transpiler", "rows_per_circuit")
        chosen = [getattr(self.options, name) for name in (*names, *_CORRECTIONS)]
        return [*chosen, self.options.pass_manager is None]


def _source(rows: FloatArray, weights: FloatArray) -> RowSource:
    return lambda indices: np.hstack([rows[indices], np.tile(weights, (len(indices), 1))])
