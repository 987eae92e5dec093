"""Engines for a backend: compile a query once, run its circuits, and combine the results."""

import threading
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from qiskit.circuit import QuantumCircuit

from qxor_common.progress import Progress, start_stage
from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.query import Pullback, Query
from qxor_qiskit.exceptions import BackendTooSmall
from qxor_qiskit.execution.adapter import BackendAdapter, Simulator
from qxor_qiskit.execution.compiled_circuit import RowSource, RowSpan, Work
from qxor_qiskit.execution.cost import NOTHING, TOO_LARGE, Plan
from qxor_qiskit.execution.device import Device
from qxor_qiskit.execution.engine import Call, Estimate
from qxor_qiskit.execution.fingerprint import fingerprint
from qxor_qiskit.execution.measurement.batching import (
    Batcher,
    JobContents,
    OutcomeTally,
    bundles,
    joined_spans,
)
from qxor_qiskit.execution.measurement.parameter_shift import ShiftRule
from qxor_qiskit.execution.measurement.program import (
    CountsProgram,
    Program,
)
from qxor_qiskit.execution.measurement.programs import Programs, example_rows
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.raw.records import (
    CallLog,
    CallRecord,
    JobRecord,
    QueryRecord,
    now,
    versions,
)

T = TypeVar("T")
_CORRECTIONS = ("readout_mitigation", "zero_noise_factors")
_BY_COUNTS = ("rows_per_circuit", "random_bases")
_IBM_OPTIONS = ("twirling.enable_gates", "twirling.enable_measure", "dynamical_decoupling.enable")


class Request(NamedTuple):
    """A query at some rows. `values` are the arrays from which those rows are made."""

    query: Query
    n_rows: int
    rows: RowSource
    values: Sequence[object]


class BackendEngine:
    """What the engines for a simulator and for a service share. A subclass has `_run`.

    With a `simulator`, plans say how long simulating takes, and gradients may skip the shifts.
    """

    def __init__(
        self, adapter: BackendAdapter, options: ExecutionOptions, simulator: Simulator | None
    ) -> None:
        self.adapter, self._simulator = adapter, simulator
        self.programs = Programs(adapter, options)
        if set(options.asked()) & {*_CORRECTIONS, *_BY_COUNTS}:
            _check_options(adapter.device, options)

    @property
    def options(self) -> ExecutionOptions:
        return self.programs.options

    def circuits(self, query: Query) -> Sequence[QuantumCircuit]:
        return [compiled.circuit for compiled in self.programs.plain(query).compiled_circuits]

    def plan(self, query: Query, n_rows: int, shots: int, gradient: bool) -> Plan:
        if n_rows == 0:
            return NOTHING
        requests = [Request(query, n_rows, partial(example_rows, query), ())]
        if gradient and (rule := query.derived(ShiftRule)).n_shifts:
            requests.append(shift_request(rule, requests[0]))
        programs, batcher = self._prepared(requests, shots)
        plan, work = batcher.plan(), batcher.work
        if shots and self.adapter.device.is_hardware:
            plan = replace(
                plan, remarks=(_arranged(programs[0]),), allowance=batcher.terms.free_seconds
            )
        if self.adapter.obstacle(query.normal_circuit):
            return plan + TOO_LARGE
        if simulator := self._simulator:
            if len(requests) > 1 and self._has_adjoint(programs[0], shots):
                work = work_of(programs[:1], requests[:1])
                seconds = (one.count * simulator.gradient_seconds(one.compiled) for one in work)
                plan += Plan(simulation_seconds=sum(seconds))
            plan += simulator.cost(work, batcher.shots)
        return plan

    def estimate(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> Estimate:
        query.check_angles(rows, weights)
        if not len(rows):
            return Estimate(*np.zeros((2, 0, query.n_values)))
        requests = [plain_request(query, rows, weights)]
        return self._combined(requests, *self._run(requests, shots, call), shots, call)[0]

    def differentiate(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> tuple[FloatArray, Pullback]:
        program, plain = self.programs.arranged(query, shots), plain_request(query, rows, weights)
        rule, table = query.derived(ShiftRule), plain.rows(np.arange(len(rows)))
        if not len(rows) * rule.n_shifts:
            values = self.estimate(query, rows, weights, shots, call).values
            return values, partial(rule.gradient, table, np.empty(0))
        if self._simulator and self._has_adjoint(program, shots):
            values = self.estimate(query, rows, weights, shots, call).values
            # Usage stays that of the device, which would run the shifted circuits.
            whole, done = (self.plan(query, len(rows), shots, each) for each in (True, False))
            call.spend(replace(whole - done, simulation=(), simulation_seconds=0.0))
            return values, partial(cast(CountsProgram, program).gradient, self._simulator, table)
        shifts = shift_request(rule, plain)
        found, shifted = self._measure([plain, shifts], shots, call)
        return found.values, partial(rule.gradient, table, shifted.values)

    def submit(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> None:
        """Put these rows into the call's record, as its `mode` says, and compute nothing."""
        query.check_angles(rows, weights)
        requests = [plain_request(query, rows, weights)]
        if call.mode != "prepare":
            return self._log(requests, *self._run(requests, shots, call), shots, call)
        programs, batcher = self._prepared(requests, shots)
        tally = OutcomeTally(batcher, call.log)
        spans = [RowSpan(item, 0, work.count) for item, work in enumerate(batcher.work)]
        tally.expect(JobContents(spans, batcher.shots), JobRecord(batcher.shots, NOTHING))
        return self._log(requests, programs, tally, shots, call)

    def record(self, log: CallLog, **facts: Any) -> CallRecord:
        """What is kept of a call. The executor knows the other `facts`."""
        adapter, device, prices = self.adapter, self.adapter.device, self.options.prices
        error, tags = device.error_without_shots, [job.tag for job in log.jobs if job.tag]
        return CallRecord(
            # A call that takes over the jobs of another is the same measurement.
            id=fingerprint(tags)[:32] if tags else uuid.uuid4().hex,
            device=adapter.name,
            time=log.jobs[0].submitted or now(),
            queries=log.queries,
            jobs=log.jobs,
            versions=versions(type(adapter.backend).__module__),
            address=adapter.address,
            is_remote=adapter.is_remote,
            min_shots=device.terms.min_shots,
            error_without_shots=None if np.isnan(error) else error,
            options=self.options.described()
            | {
                "adaptive_shots": self.options.adaptive_shots,
                "has_rounds": log.has_rounds,
                "prices": prices and asdict(prices),
            },
            service_options=adapter.stated_options() | log.by_service,
            calibration=self.programs.calibration(),
            service=adapter if log.has_open_jobs else None,
            store=log.store,
            **facts,
        )

    def _run(
        self, requests: Sequence[Request], shots: int, call: Call
    ) -> tuple[list[Program], OutcomeTally]:
        """Each request's program, and their outcomes. They share jobs, and each has a row."""
        raise NotImplementedError

    def _measure(self, requests: Sequence[Request], shots: int, call: Call) -> list[Estimate]:
        return self._combined(requests, *self._run(requests, shots, call), shots, call)

    def _combined(
        self,
        requests: Sequence[Request],
        programs: Sequence[Program],
        tally: OutcomeTally,
        shots: int,
        call: Call,
    ) -> list[Estimate]:
        self._log(requests, programs, tally, shots, call)
        shares = _by_request(programs, requests, tally.readings(), is_pooled=True)
        return [program.combine(one.n_rows, own, bool(shots)) for program, one, own in shares]

    def _log(
        self,
        requests: Sequence[Request],
        programs: Sequence[Program],
        tally: OutcomeTally,
        shots: int,
        call: Call,
    ) -> None:
        for program, (query, n_rows, source, _), own in _by_request(
            programs, requests, tally.circuits
        ):
            columns = [one.name for one in (*query.inputs, *query.weights)]
            if call.log.fits(8 * n_rows * len(columns)):
                rows, circuits = source(np.arange(n_rows)), list(chain.from_iterable(own))
                call.log.queries.append(
                    QueryRecord(query, columns, rows, shots, program.packing, circuits)
                )
            if self.adapter.device.service_choices:
                call.log.by_service = dict(zip(_IBM_OPTIONS, program.suppression, strict=True))

    def _prepared(self, requests: Sequence[Request], shots: int) -> tuple[list[Program], Batcher]:
        """Each request's program, and all their work."""
        known, programs = self.programs, []
        plain = known.plain(requests[0].query)
        layout, packing, each = known.arrangement(plain, int(requests[0].n_rows), shots)
        programs.append(known.compiled(plain.query, layout, packing))
        for later in requests[1:]:
            # It shares their jobs, and so needs as many places and twirls.
            is_apart = packing == plain.packing
            programs.append(
                known.arranged(later.query, shots)
                if is_apart
                else known.compiled(later.query, layout, packing)
            )
        work = work_of(programs, requests)
        for item in work:
            self.adapter.check(item.compiled, each)
        return programs, Batcher(self.adapter, self.options, work, each)

    def _has_adjoint(self, program: Program, shots: int) -> bool:
        simulator = self._simulator
        if shots or not (simulator and isinstance(program, CountsProgram)):
            return False
        times = map(simulator.gradient_seconds, program.compiled_circuits)
        return program.is_differentiable and all(seconds < np.inf for seconds in times)


class SimulatedEngine(BackendEngine):
    """The `Engine` for a simulator. It books the jobs that the device would run, and runs none."""

    adapter: Simulator

    def _run(
        self, requests: Sequence[Request], shots: int, call: Call
    ) -> tuple[list[Program], OutcomeTally]:
        if obstacle := self.adapter.obstacle(requests[0].query.normal_circuit):
            raise BackendTooSmall(obstacle)
        programs, batcher = self._prepared(requests, shots)
        if call.budget:
            call.check(batcher.plan())
        batches, tally = list(batcher.batches(batcher.cut)), OutcomeTally(batcher, call.log)
        counter = CircuitCounter(call.progress, batches)
        run = self.adapter.runner(batcher.work, batcher.shots, counter.advance, bool(call.mode))
        for bundle in bundles(batches, self.adapter.job_size * self.adapter.joins_jobs):
            jobs = [JobRecord(batch.shots, batcher.cost(batch)) for batch in bundle]
            for job in jobs:
                call.spend(job.usage)
            outcomes = iter(run(joined_spans(bundle), bundle[0].shots, call.ledger.next_seed()))
            for batch, job in zip(bundle, jobs, strict=True):
                tally.add(batch, list(islice(outcomes, batch.size)), job)
                counter.finish(batch)
        return programs, tally


class CircuitCounter:
    """Reports how many circuits of some jobs are done."""

    def __init__(self, progress: Progress, batches: Sequence[JobContents]) -> None:
        self._progress, self._total = progress, sum(batch.size for batch in batches)
        self._done, self._in_job, self._lock = 0, 0, threading.Lock()
        start_stage(progress, "circuits")

    def advance(self, circuits: int) -> None:
        """From any thread: this many more circuits of the running jobs are done."""
        with self._lock:
            self._in_job += circuits
            if self._done + self._in_job < self._total:
                self._progress("circuits", self._done + self._in_job, self._total)

    def finish(self, batch: JobContents) -> None:
        self._done, self._in_job = self._done + batch.size, max(0, self._in_job - batch.size)
        if not self._in_job:
            self._progress("circuits", self._done, self._total)


def plain_request(query: Query, rows: FloatArray, weights: FloatArray) -> Request:
    def source(indices: IndexArray) -> FloatArray:
        return np.hstack([rows[indices], np.tile(weights, (len(indices), 1))])

    return Request(query, len(rows), source, [rows, weights])


def shift_request(rule: ShiftRule, plain: Request) -> Request:
    """The shifted rows that the gradient at the `plain` ones takes."""
    count = plain.n_rows * rule.n_shifts
    return Request(rule.query, count, rule.shifted_rows(plain.rows), ["shifts", *plain.values])


def work_of(programs: Sequence[Program], requests: Sequence[Request]) -> list[Work]:
    """The work of each request in turn."""
    pairs = zip(programs, requests, strict=True)
    return [item for program, one in pairs for item in program.work(one.n_rows, one.rows)]


def _by_request(
    programs: Sequence[Program],
    requests: Sequence[Request],
    results: Sequence[T],
    is_pooled: bool = False,
) -> Iterator[tuple[Program, Request, list[T]]]:
    """Each request's share of the results of `work_of`, in which twirls may be pooled."""
    remaining = iter(results)
    for program, one in zip(programs, requests, strict=True):
        count = sum(
            not (is_pooled and item.setting.twirl) for item in program.work(one.n_rows, one.rows)
        )
        yield program, one, list(islice(remaining, count))


def _arranged(program: Program) -> str:
    copies, visits, twirls = program.packing
    parts = [
        f"Each row runs on {visits} places of the chip"
        if visits > 1
        else "Each row runs on one place"
    ]
    parts += [f"{copies // visits} rows side by side"] * (copies > visits)
    if twirls > 1 or (program.transpiler.device.service_choices and any(program.suppression[:2])):
        parts.append(f"in {twirls} twirls" if twirls > 1 else "twirled by the service")
    return ", ".join(parts) + "."


def _check_options(device: Device, options: ExecutionOptions) -> None:
    if device.reads_states:
        reason = f"{device.name} measures one whole state at a time"
        options.refuse((*_CORRECTIONS, *_BY_COUNTS), reason)
    for name, reason in device.unsupported.items():
        options.refuse((name,), reason)
    if options.pass_manager is not None and device.binds_first:
        reason = f"on {device.name} `pass_manager` places each bound circuit anew"
        options.refuse(_CORRECTIONS, reason)
