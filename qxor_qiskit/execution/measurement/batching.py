"""Cut work into jobs within the limits on circuits and shots, price them, and add up results."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from qxor_common.checks import invalid
from qxor_qiskit._typing import IndexArray
from qxor_qiskit.execution.adapter import BackendAdapter, Outcome
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit, Readings, RowSpan, Work
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.device import least
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.raw.outcomes import Outcomes, flipped
from qxor_qiskit.execution.raw.records import CallLog, CircuitRecord, JobRecord
from qxor_qiskit.execution.transpilation.targets import circuit_seconds

# Outcomes that one job may return, which bounds its memory.
_OUTCOMES_PER_JOB = 10_000_000


class JobContents(NamedTuple):
    """What one job holds. `shots` is 0 where none are drawn."""

    spans: list[RowSpan]
    shots: int

    @property
    def size(self) -> int:
        return sum(span.stop - span.start for span in self.spans)


class Cut(NamedTuple):
    """How work becomes jobs: those `kept` from an interrupted run, and the rest within limits.

    The job store keeps it as nested lists.
    """

    circuits: int
    shots: int
    kept: list[JobContents]

    @classmethod
    def from_lists(
        cls, circuits: int, shots: int, kept: Iterable[tuple[list[list[int]], int]]
    ) -> Self:
        jobs = [JobContents([RowSpan(*span) for span in spans], own) for spans, own in kept]
        return cls(circuits, shots, jobs)


class Batcher:
    """Splits too many circuits over several jobs, and too many shots over repeats of a job."""

    def __init__(
        self, adapter: BackendAdapter, options: ExecutionOptions, work: Sequence[Work], shots: int
    ) -> None:
        self.adapter, self.options, self.work, self.shots = adapter, options, work, shots
        device = adapter.device
        self.terms, self._target = device.terms, device.target
        limit = self._shot_limit()
        self._repeats = max(1, -(-shots // limit))
        if 0 < shots // self._repeats < (fewest := self.terms.min_shots):
            name = "shots" if shots < fewest else "max_shots"
            raise invalid(name, f"enough for {fewest} a job on {device.name}", min(shots, limit))
        cut = self.cut_within(self.terms.circuits_per_job(-(-shots // self._repeats)))
        self.cut = cut._replace(circuits=self._within_gate_limit(cut.circuits))
        # A rehearsal without shots is not what the device's prices are for.
        self._prices = options.prices or (adapter.prices(work, cut.shots) if shots else None)

    def cut_within(self, max_circuits: int | None) -> Cut:
        """The cut for a device that takes this many circuits a job."""
        shots = -(-self.shots // self._repeats)
        weight = max((one.compiled.observables.z.sum(axis=1).max() for one in self.work), default=0)
        roomy = max(1, _OUTCOMES_PER_JOB // (shots or 2 ** int(weight)))
        stated = least(max_circuits, self.options.max_circuits)
        return Cut(min(stated or self.adapter.job_size, roomy), shots, [])

    def batches(self, cut: Cut) -> Iterator[JobContents]:
        yield from cut.kept
        for shots, rows in self._owed(cut.kept).items():
            repeats = -(-shots // cut.shots) if shots else 1
            fewest = self.terms.min_shots if shots else 0
            for spans in _packed(rows, cut.circuits):
                for repeat in range(repeats):
                    yield JobContents(spans, max(fewest, (shots + repeat) // repeats))

    def plan(self) -> Plan:
        """The sum of the batches' costs, without listing them."""
        jobs = -(-sum(item.count for item in self.work) // self.cut.circuits) * self._repeats
        total = self._job_overhead * jobs
        if (setup := self.adapter.setup_cost()).circuits:
            total += replace(setup, once=setup)
        each, longer = divmod(self.shots, self._repeats)
        run = self.terms.shots_run
        shots = (self._repeats - longer) * run(each) + longer * run(each + 1)
        for item in self.work:
            total += self._circuit_cost(item.compiled, self._repeats, shots) * item.count
        return self.priced(total)

    def cost(self, batch: JobContents) -> Plan:
        jobs = batch.size if self.terms.max_circuits == 1 else 1
        total = self._job_overhead * jobs + self.adapter.setup_cost()
        shots = self.terms.shots_run(batch.shots)
        for item, start, stop in batch.spans:
            total += self._circuit_cost(self.work[item].compiled, 1, shots) * (stop - start)
        return self.priced(total)

    def priced(self, plan: Plan) -> Plan:
        return self._prices.apply(plan) if self._prices else plan

    def _shot_limit(self) -> int:
        """The most shots to ask of one job."""
        width = max((len(item.compiled.active_qubits) for item in self.work), default=0)
        most = least(self.terms.max_shots, self.adapter.shot_limit(width), self.options.max_shots)
        if most and self.terms.twirls:
            run = self.terms.shots_run
            if most < run(1):
                raise invalid("max_shots", f"at least the {run(1)} that twirling takes", most)
            most = bisect_right(range(1, most + 1), most, key=run)
        return least(most, self.shots) or 1

    def _within_gate_limit(self, circuits: int) -> int:
        """Up to this many circuits a job: as many as fit if all are as long as the longest."""
        if not (most := self.terms.max_gates):
            return circuits
        longest = max((item.compiled.gates for item in self.work), default=0)
        if longest > most:
            raise ValueError(
                f"the circuit has {longest:,} gates, but a job on {self.adapter.name} has room "
                f"for {most:,}"
            )
        return min(circuits, most // max(1, longest))

    def _circuit_cost(self, compiled: CompiledCircuit, runs: int, shots: int) -> Plan:
        """Of running one circuit `runs` times, with `shots` in all."""
        seconds = None
        if self.terms.circuit_seconds is not None:
            seconds = runs * self.terms.circuit_seconds
        elif shots:
            duration = compiled.derived(
                "duration", partial(circuit_seconds, compiled.example, self._target)
            )
            seconds = (
                None if duration is None else shots * (duration + self.terms.repetition_seconds)
            )
        return Plan(runs, shots, 0, runs * compiled.two_qubit_gates, seconds)

    @property
    def _job_overhead(self) -> Plan:
        return Plan(jobs=1, device_seconds=self.terms.job_seconds)

    def _owed(self, kept: Sequence[JobContents]) -> dict[int, list[RowSpan]]:
        """The rows that these jobs leave unfinished, by the shots that they lack."""
        if not kept:
            return {self.shots: [RowSpan(i, 0, one.count) for i, one in enumerate(self.work)]}
        lacking = [np.full(item.count, self.shots or 1) for item in self.work]
        for spans, shots in kept:
            for item, start, stop in spans:
                lacking[item][start:stop] -= shots or 1
        owed: dict[int, list[RowSpan]] = {}
        for item, rows in enumerate(lacking):
            stop = 0
            for shots, alike in groupby(rows.tolist()):
                start, stop = stop, stop + len(list(alike))
                if shots > 0:
                    owed.setdefault(self.shots and shots, []).append(RowSpan(item, start, stop))
        return owed


class OutcomeTally:
    """Adds up the outcomes of jobs, which may each hold only some of a circuit's shots.

    Attributes:
        circuits: For each item of work, what goes into the call's record.
    """

    def __init__(self, batcher: Batcher, log: CallLog) -> None:
        self._adapter, self._work, self._log = batcher.adapter, batcher.work, log
        self.circuits: list[list[CircuitRecord]] = [[] for _ in self._work]
        # The twirls of a circuit follow each other, and are added up as one.
        self._firsts = [one for one in self._work if not one.setting.twirl]
        self._pool = np.cumsum([not one.setting.twirl for one in self._work]) - 1
        self._sums = [np.zeros((one.count, len(one.compiled.observables))) for one in self._firsts]
        self._shots = [np.zeros(one.count) for one in self._firsts]

    def add(self, batch: JobContents, outcomes: Sequence[Outcome], job: JobRecord) -> None:
        """An outcome is None for a circuit that gave none."""
        remaining = iter(outcomes)
        self._log.jobs.append(job)
        for item, start, stop in batch.spans:
            own = list(islice(remaining, stop - start))
            if present := [one for one in own if one is not None]:
                rows = start + np.flatnonzero([one is not None for one in own])
                compiled, flips = self._work[item].compiled, self._work[item].setting.flips
                gathered, pool = (
                    self._adapter.gather(compiled, present, batch.shots),
                    self._pool[item],
                )
                read = flipped(compiled.observables, flips)
                self._sums[pool][rows] += gathered.flipped(flips).sums(read)
                self._shots[pool][rows] += gathered.shots
                if self._log.fits(gathered.nbytes):
                    self._keep(item, rows, gathered)

    def expect(self, batch: JobContents, job: JobRecord) -> None:
        """Note a job whose outcomes are still to come."""
        self._log.jobs.append(job)
        self._log.has_open_jobs = True
        for item, start, stop in batch.spans:
            self._keep(item, np.arange(start, stop), None)

    @property
    def fewest_shots(self) -> float:
        """Of any circuit, as the mean over its twirls."""
        pairs = zip(self._shots, np.bincount(self._pool), strict=True)
        return min((shots.min() / count for shots, count in pairs), default=np.inf)

    def readings(self) -> list[Readings]:
        """For each item of work that is no further twirl, the means over all its shots."""
        items = zip(self._sums, self._shots, self._firsts, strict=True)
        return [Readings(sums / n[:, None], n, one.setting.qubits) for sums, n, one in items]

    def _keep(self, item: int, rows: IndexArray, outcomes: Outcomes | None) -> None:
        work, job = self._work[item], len(self._log.jobs) - 1
        values = work.compiled.select(work.rows(rows))
        record = CircuitRecord(work.compiled.circuit, work.setting, rows, values, job, outcomes)
        if self._log.fits(values.nbytes):
            self.circuits[item].append(record)


def bundles(jobs: Iterable[JobContents], size: int) -> Iterator[list[JobContents]]:
    """Runs of jobs with equal shots, of up to `size` circuits in all unless one job has more."""
    for shots, same in groupby(jobs, attrgetter("shots")):
        bundle: list[JobContents] = []
        room = most = min(size, _OUTCOMES_PER_JOB // max(shots, 1))
        for job in same:
            if bundle and job.size > room:
                yield bundle
                bundle, room = [], most
            bundle.append(job)
            room -= job.size
        yield bundle


def joined_spans(jobs: Iterable[JobContents]) -> list[RowSpan]:
    """The rows of these jobs in order, in as few spans as can be."""
    spans: list[RowSpan] = []
    for span in (span for job in jobs for span in job.spans):
        continues = spans and (spans[-1].item, spans[-1].stop) == (span.item, span.start)
        spans.append(spans.pop()._replace(stop=span.stop) if continues else span)
    return spans


def _packed(rows: Iterable[RowSpan], size: int) -> Iterator[list[RowSpan]]:
    """The same rows, `size` at a time."""
    spans: list[RowSpan] = []
    room = size
    for item, start, end in rows:
        while start < end:
            stop = min(end, start + room)
            spans.append(RowSpan(item, start, stop))
            room, start = room - (stop - start), stop
            if room == 0:
                yield spans
                spans, room = [], size
    if spans:
        yield spans
