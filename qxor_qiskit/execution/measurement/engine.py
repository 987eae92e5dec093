"""Engines for a backend: compile a query once, run its circuits, and combine the results."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from qiskit.circuit import QuantumCircuit

from qxor_common.progress import Progress, start_stage
from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.query import Pullback, Query
from qxor_qiskit.execution.adapter import BackendAdapter, Simulator
from qxor_qiskit.execution.compiled_circuit import Readings, RowSource, Work
from qxor_qiskit.execution.cost import NOTHING, Plan
from qxor_qiskit.execution.device import Device
from qxor_qiskit.execution.engine import Call, CopyableLock, Estimate
from qxor_qiskit.execution.measurement.batching import Batcher, JobContents, OutcomeTally
from qxor_qiskit.execution.measurement.program import (
    BitStringsFromCounts,
    BitStringsFromStates,
    CountsProgram,
    Program,
    WholeStateProgram,
)
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.transpilation.transpiler import Layout, Transpiler

_CORRECTIONS = ("readout_mitigation", "zero_noise_factors")
# A time series is replayed by one query for each length of window and readout time.
_CACHED_PROGRAMS = 256


class Request(NamedTuple):
    """A query at some rows. `values` are the arrays from which those rows are made."""

    query: Query
    n_rows: int
    rows: RowSource
    values: Sequence[object]


class BackendEngine:
    """What the engines for a simulator and for a service share. A subclass has `_measure`.

    With a `simulator`, plans say how long simulating takes, and gradients may skip the shifts.
    """

    def __init__(
        self, adapter: BackendAdapter, options: ExecutionOptions, simulator: Simulator | None
    ) -> None:
        self.adapter, self.options, self._simulator = adapter, options, simulator
        # Qiskit's pass managers cannot run in two threads at once.
        self._lock = CopyableLock()
        self._transpiler: Transpiler | None = None
        self._programs: dict[Query, Program] = {}
        if set(options.changed()) & {*_CORRECTIONS, "rows_per_circuit"}:
            _check_options(adapter.device, options)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_transpiler": None, "_programs": {}}

    def circuits(self, query: Query) -> Sequence[QuantumCircuit]:
        return [compiled.circuit for compiled in self._program(query).compiled_circuits]

    def plan(self, query: Query, n_rows: int, shots: int, gradient: bool) -> Plan:
        if n_rows == 0:
            return NOTHING
        program, examples = self._program(query), partial(_example_rows, query)
        work, shifts = program.work(n_rows, examples), []
        if gradient and (rule := program.shift_rule).n_shifts:
            count = n_rows * rule.n_shifts
            shifts = self._program(rule.query).work(count, rule.shifted_rows(examples))
        plan = self._batcher(work + shifts, shots).plan()
        if simulator := self._simulator:
            if shifts and self._has_adjoint(program, shots):
                seconds = (one.count * simulator.gradient_seconds(one.compiled) for one in work)
                plan, shifts = plan + Plan(simulation_seconds=sum(seconds)), []
            for item in work + shifts:
                plan += simulator.cost(item, shots)
        return plan

    def estimate(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> Estimate:
        query.check_angles(rows, weights)
        if not len(rows):
            return Estimate(*np.zeros((2, 0, query.n_values)))
        return self._measure([plain_request(query, rows, weights)], shots, call)[0]

    def differentiate(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> tuple[FloatArray, Pullback]:
        program, plain = self._program(query), plain_request(query, rows, weights)
        rule, table = program.shift_rule, plain.rows(np.arange(len(rows)))
        if not (count := len(rows) * rule.n_shifts):
            values = self.estimate(query, rows, weights, shots, call).values
            return values, partial(rule.gradient, table, np.empty(0))
        if self._simulator and self._has_adjoint(program, shots):
            values = self.estimate(query, rows, weights, shots, call).values
            # Usage stays that of the device, which would run the shifted circuits.
            whole, done = (self.plan(query, len(rows), shots, each) for each in (True, False))
            call.spend(replace(whole - done, simulation=(), simulation_seconds=0.0))
            return values, partial(cast(CountsProgram, program).gradient, self._simulator, table)
        shifts = Request(
            rule.query, count, rule.shifted_rows(plain.rows), ["shifts", rows, weights]
        )
        found, shifted = self._measure([plain, shifts], shots, call)
        return found.values, partial(rule.gradient, table, shifted.values)

    def _measure(self, requests: Sequence[Request], shots: int, call: Call) -> list[Estimate]:
        """An estimate for each request. They share jobs, and each has at least one row."""
        raise NotImplementedError

    def _batcher(self, work: Sequence[Work], shots: int) -> Batcher:
        for item in work:
            self.adapter.check(item.compiled, shots)
        return Batcher(self.adapter, self.options, work, shots)

    def _has_adjoint(self, program: Program, shots: int) -> bool:
        simulator = self._simulator
        if shots or not (simulator and isinstance(program, CountsProgram)):
            return False
        times = map(simulator.gradient_seconds, program.compiled_circuits)
        return program.is_differentiable and all(seconds < np.inf for seconds in times)

    def _program(self, query: Query, layout: Layout = None) -> Program:
        """The compiled query. A `layout` moves it to those qubits, for later calls too."""
        with self._lock:
            device = self.adapter.device
            if self._transpiler is None or self._transpiler.device is not device:
                self._transpiler = Transpiler(device, self.adapter.backend, self.options)
                self._programs = {}
            known = self._programs.get(query)
            if known is None or (layout and list(layout) != list(known.layout or ())):
                kind = WholeStateProgram if device.reads_states else CountsProgram
                if isinstance(query.observables, BitStrings):
                    kind = BitStringsFromStates if device.reads_states else BitStringsFromCounts
                if len(self._programs) >= _CACHED_PROGRAMS:
                    del self._programs[next(iter(self._programs))]
                self._programs[query] = kind(query, self._transpiler, layout)
            return self._programs[query]


class SimulatedEngine(BackendEngine):
    """The `Engine` for a simulator. It books the jobs that the device would run, and runs none."""

    adapter: Simulator

    def _measure(self, requests: Sequence[Request], shots: int, call: Call) -> list[Estimate]:
        programs = [self._program(request.query) for request in requests]
        batcher = self._batcher(work_of(programs, requests), shots)
        if call.budget:
            call.check(batcher.plan())
        batches, tally = list(batcher.batches(batcher.cut)), OutcomeTally(batcher)
        counter = CircuitCounter(call.progress, batches)
        for batch in batches:
            call.spend(batcher.cost(batch))
            parts, seed = batcher.parts(batch), call.ledger.next_seed()
            outcomes = self.adapter.simulate(parts, batch.shots, seed, counter.advance)
            tally.add(batch, outcomes, np.full(batch.size, batch.shots or 1.0))
            counter.finish(batch)
        return combined(programs, requests, tally.readings(), shots)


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


def work_of(programs: Sequence[Program], requests: Sequence[Request]) -> list[Work]:
    """The work of each request in turn."""
    pairs = zip(programs, requests, strict=True)
    return [item for program, one in pairs for item in program.work(one.n_rows, one.rows)]


def combined(
    programs: Sequence[Program], requests: Sequence[Request], readings: list[Readings], shots: int
) -> list[Estimate]:
    """Each request's estimate, from the readings of `work_of`."""
    estimates, remaining = [], iter(readings)
    for program, request in zip(programs, requests, strict=True):
        own = [next(remaining) for _ in program.work(request.n_rows, request.rows)]
        estimates.append(program.combine(request.n_rows, own, bool(shots)))
    return estimates


def _example_rows(query: Query, indices: IndexArray) -> FloatArray:
    """Values to plan with. As in a call, the rows differ and the weights do not."""
    rows = np.cos(np.outer(indices + 1, np.arange(1, len(query.inputs) + 1)))
    return np.hstack([rows, np.tile(1 + np.cos(np.arange(len(query.weights))), (len(rows), 1))])


def _check_options(device: Device, options: ExecutionOptions) -> None:
    if device.reads_states:
        reason = f"{device.name} measures one whole state at a time"
        options.refuse((*_CORRECTIONS, "rows_per_circuit"), reason)
    for name, reason in device.unsupported.items():
        options.refuse((name,), reason)
    if options.pass_manager is not None and device.binds_first:
        reason = f"on {device.name} `pass_manager` places each bound circuit anew"
        options.refuse(_CORRECTIONS, reason)
