"""One list of work, run as jobs: all submitted before any wait, and what is missing asked again."""

import logging
import threading
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from qxor_common.progress import ProgressLine, as_progress
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.compiled_circuit import Readings, Work
from qxor_qiskit.execution.jobs.batching import Batcher, Cut, JobContents, RowSpan
from qxor_qiskit.execution.jobs.job import Job
from qxor_qiskit.execution.jobs.ledger import Ledger
from qxor_qiskit.execution.jobs.store import Entry, JobState, Journal, Key
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.providers.base import Outcome, Provider, Submit, Ticket

# Some providers round counts from probabilities. A job for those few shots would be wasted.
_ENOUGH = 0.95
# A kill loses the jobs in flight that cannot be retrieved. Two keep the device busy.
_JOBS_AT_RISK = 2

logger = logging.getLogger(__name__)


class _Started(NamedTuple):
    contents: JobContents
    seed: int
    job: Job


@dataclass
class Submission:
    """`key` gives the journal's key for some contents, and `seeds` a seed for each job."""

    provider: Provider
    options: ExecutionOptions
    ledger: Ledger
    work: Sequence[Work]
    journal: Journal | None
    key: Callable[[Sequence[object]], Key]
    seeds: np.random.Generator

    def __post_init__(self) -> None:
        self._batcher = Batcher(self.provider, self.options, self.work)
        self._headroom: float | None = None
        self._waiting: deque[_Started] = deque()
        self._readings = [
            Readings(np.zeros((one.count, len(one.compiled.observables))), np.zeros(one.count))
            for one in self.work
        ]

    def run(self) -> list[Readings]:
        if self.options.budget:
            self.ledger.check(plan := self._batcher.plan())
            self._headroom = self.ledger.headroom(plan)
        report = as_progress(True if self.options.progress is None else self.options.progress)
        jobs = list(self._batcher.batches(self._cut()))
        total, done = sum(job.size for job in jobs), 0
        under_way, lock = 0, threading.Lock()

        def advance(circuits: int) -> None:
            nonlocal under_way
            with lock:
                under_way += circuits
                if done + under_way < total:
                    report("circuits", done + under_way, total)

        if isinstance(report, ProgressLine):
            report.start("circuits")
        with self.provider.reporting(advance):
            for started in self._due(jobs):
                self._collect(started)
                done, under_way = done + started.contents.size, 0
                report("circuits", done, total)
        wanted = self.provider.shots or 1
        for values, shots in self._readings:
            values *= (wanted / shots)[:, None]
        fewest = min((one.shots.min(initial=wanted) for one in self._readings), default=wanted)
        if fewest < _ENOUGH * wanted:
            warnings.warn(
                f"{self.provider.name} returned only {fewest:,.0f} of {wanted:,} shots for some "
                "circuits. Standard errors and usage count the shots returned.",
                stacklevel=2,
            )
        return self._readings

    def rescue(self, wait: bool) -> None:
        """Save what the other jobs of a failed call have cost."""
        if self._waiting and wait and not self.provider.can_retrieve:
            logger.warning("A job failed; first collecting the others in flight")
        for started in self._waiting:
            # A job that fails as well stays recorded as it is, for the next call to deal with.
            with suppress(Exception):
                started.job.rescue(wait)

    def _due(self, jobs: Sequence[JobContents]) -> Iterator[_Started]:
        """Start the jobs, and give each when it is time to wait for it."""
        waiting, in_flight = self._waiting, 0
        most_jobs = np.inf if self.provider.can_retrieve else _JOBS_AT_RISK
        for contents in jobs:
            # Drawn even for a job that the store holds, so that a resumed run equals a whole one.
            waiting.append(self._start(contents, int(self.seeds.integers(2**53)), contents))
            in_flight += contents.size
            while waiting and (
                in_flight >= self.provider.circuits_in_flight
                or len(waiting) >= most_jobs
                or waiting[0].job.is_at_risk()
            ):
                in_flight -= waiting[0].contents.size
                yield waiting[0]
        while waiting:
            yield waiting[0]

    def _cut(self) -> Cut:
        """The cut for today's limits, around the jobs that an interrupted run made under others."""
        cut = self._batcher.cut
        if not self.journal:
            return cut
        note = self.journal.claim(self.key(["cut"]))
        is_new = note.state is JobState.NEW
        earlier = self._batcher.format_1_cut if is_new else Cut.from_lists(*note.records())
        if earlier != cut:
            # The repeats of a job share a key.
            kept, taken = [], Counter[Key]()
            for job in self._batcher.batches(earlier):
                if taken[key := self.key(job)] < self.journal.count_abandoned(key):
                    taken[key] += 1
                    kept.append(job)
            cut = cut._replace(kept=kept)
        note.update(JobState.NOTE, records=list(cut))
        return cut

    def _start(self, contents: JobContents, seed: int, identity: Sequence[object]) -> _Started:
        spans = [(self.work[item], np.arange(start, stop)) for item, start, stop in contents.spans]

        def prepare() -> Submit:
            parts = [(item.compiled, item.rows(rows)) for item, rows in spans]
            return self.provider.prepare(parts, contents.shots, seed)

        circuits = [one for item, rows in spans for one in [item.compiled] * len(rows)]
        entry = self.journal.claim(self.key(identity)) if self.journal else Entry()
        cost = self._batcher.cost(contents)
        # All jobs are in flight together, so each gets its share of what the budget leaves.
        share = self._headroom and cost.device_seconds and self._headroom * cost.device_seconds
        ticket = Ticket(entry.tag or "", circuits, contents.shots, cost, share or None)
        job = Job(self.provider, self.options, self.ledger, entry, ticket, prepare)
        job.start()
        return _Started(contents, seed, job)

    def _collect(self, first: _Started) -> None:
        """Take the oldest job's outcomes, and run again the circuits that came back short."""
        wanted, retries = first.contents.shots or 1, first.job.retries
        shots, latest = self._take(), first.job
        tries = int(first.job.was_submitted)
        for again in count(1):
            # A circuit without any result gets new tries in each call. Short ones do not, or a
            # resumed run would get other values, and so ask for other circuits from there on.
            short = shots == 0
            if short.any() and tries > retries:
                reason = f": {latest.reason}" if latest.reason else ""
                raise RuntimeError(f"{self.provider.name} returned no result for a circuit{reason}")
            if not short.any() and again <= retries:
                short = shots < _ENOUGH * wanted
            if not short.any():
                return
            rows = [
                (i, row) for i, start, stop in first.contents.spans for row in range(start, stop)
            ]
            spans = [RowSpan(i, row, row + 1) for i, row in np.array(rows)[short].tolist()]
            missing = max(self.provider.terms.min_shots, wanted - int(shots[short].min()))
            rest = JobContents(spans, first.contents.shots and missing)
            started = self._start(
                rest, first.seed + again * 2**32 + again, [*first.contents, again]
            )
            self._waiting.appendleft(started)
            shots[short] += self._take()
            latest = started.job
            tries += latest.was_submitted

    def _take(self) -> FloatArray:
        """Add the oldest job's outcomes to the readings, and return the shots of each."""
        contents, _, job = self._waiting[0]
        try:
            outcomes = job.outcomes()
        except Exception:
            self._waiting.popleft()
            raise
        self._waiting.popleft()
        shots = np.array([self._shots_in(outcome, contents.shots) for outcome in outcomes], float)
        if contents.shots:
            job.count_shots(int(shots.sum()))
        offset = 0
        for item, start, stop in contents.spans:
            own = shots[offset : offset + stop - start]
            if len(rows := np.flatnonzero(own)):
                present = [outcomes[offset + row] for row in rows.tolist()]
                values = self.provider.reduce(self.work[item].compiled, present)
                share = own[rows, None] / (self.provider.shots or 1)
                self._readings[item].values[start + rows] += share * values
            self._readings[item].shots[start:stop] += own
            offset += stop - start
        return shots

    def _shots_in(self, outcome: Outcome, asked: int) -> int:
        if outcome is None:
            return 0
        return sum(outcome.values()) if asked and self.provider.is_remote else asked or 1
