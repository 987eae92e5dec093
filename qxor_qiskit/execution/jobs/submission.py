"""One list of work, run as jobs: all submitted before any wait, and what is missing asked again."""

import logging
import warnings
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.adapter import Outcome
from qxor_qiskit.execution.compiled_circuit import RowSpan, parts_of
from qxor_qiskit.execution.engine import Call
from qxor_qiskit.execution.fingerprint import fingerprint
from qxor_qiskit.execution.jobs import version_1
from qxor_qiskit.execution.jobs.job import Job
from qxor_qiskit.execution.jobs.store import Entry, JobState, Journal, Key
from qxor_qiskit.execution.measurement.batching import Batcher, Cut, JobContents, OutcomeTally
from qxor_qiskit.execution.measurement.engine import CircuitCounter
from qxor_qiskit.execution.services.base import Service, Submit, Ticket

# Some providers round counts from probabilities. A job for those few shots would be wasted.
_ENOUGH = 0.95
# A kill loses the jobs in flight that cannot be retrieved. Two keep the device busy.
_JOBS_AT_RISK = 2
_UNRECORDED = Key("")

logger = logging.getLogger(__name__)


class _Started(NamedTuple):
    contents: JobContents
    seed: int
    job: Job


@dataclass
class Submission:
    """The work of `batcher`. A `journal` knows each job by a hash of `key` and its contents."""

    service: Service
    batcher: Batcher
    call: Call
    journal: Journal | None = None
    key: Key = _UNRECORDED

    def __post_init__(self) -> None:
        self._headroom: float | None = None
        self._waiting: deque[_Started] = deque()
        self._tally = OutcomeTally(self.batcher, self.call.log)

    def run(self) -> OutcomeTally:
        if budget := self.call.budget:
            self.call.check(plan := self.batcher.plan())
            self._headroom = budget.headroom(self.call.spent, plan)
        try:
            jobs = list(self.batcher.batches(self._cut()))
            self._counter = CircuitCounter(self.call.progress, jobs)
            for started in self._due(jobs):
                self._collect(started)
                self._counter.finish(started.contents)
        except BaseException as error:
            if self.journal:
                self._rescue(wait=isinstance(error, Exception))
                folder = self.journal.folder
                note = f"Finished jobs are kept in {folder}: the same call resumes from them."
                # A command or a notebook shows nothing of a KeyboardInterrupt.
                (error.add_note if isinstance(error, Exception) else logger.warning)(note)
            raise
        for contents, _, job in self._waiting:
            self._tally.expect(contents, job.record())
        wanted = self.batcher.shots or 1
        if not self._waiting and (fewest := self._tally.fewest_shots) < _ENOUGH * wanted:
            warnings.warn(
                f"{self.service.name} returned only {fewest:,.0f} of {wanted:,} shots for some "
                "circuits. Standard errors and usage count the shots returned.",
                stacklevel=2,
            )
        return self._tally

    def _rescue(self, wait: bool) -> None:
        """Save what the other jobs of a failed call have cost."""
        if self._waiting and wait and not self.service.can_retrieve:
            logger.warning("A job failed; first collecting the others in flight")
        for started in self._waiting:
            # A job that fails as well stays recorded as it is, for the next call to deal with.
            with suppress(Exception):
                started.job.rescue(wait)

    def _due(self, jobs: Sequence[JobContents]) -> Iterator[_Started]:
        """Start the jobs, and give each when it is time to wait for it."""
        waiting, in_flight = self._waiting, 0
        most_jobs = np.inf if self.service.can_retrieve else _JOBS_AT_RISK
        for contents in jobs:
            # Drawn even for a job that the store holds, so that a resumed run equals a whole one.
            waiting.append(self._start(contents, self.call.ledger.next_seed(), contents))
            in_flight += contents.size
            while waiting and (
                in_flight >= self.service.circuits_in_flight(self.batcher.shots)
                or len(waiting) >= most_jobs
                or waiting[0].job.is_at_risk()
            ):
                in_flight -= waiting[0].contents.size
                yield waiting[0]
        is_left_queued = self.call.mode == "queue" and self.service.is_remote
        while waiting and not is_left_queued:
            yield waiting[0]

    def _cut(self) -> Cut:
        """The cut for today's limits, around the jobs that an interrupted run made under others."""
        cut = self.batcher.cut
        if not self.journal:
            return cut
        note = self.journal.claim(self._key_of(["cut"]))
        is_new = note.state is JobState.NEW
        earlier = version_1.earlier_cut(self.batcher) if is_new else Cut.from_lists(*note.records())
        if earlier != cut:
            # The repeats of a job share a key.
            kept, taken = [], Counter[Key]()
            for job in self.batcher.batches(earlier):
                if taken[key := self._key_of(job)] < self.journal.count_abandoned(key):
                    taken[key] += 1
                    kept.append(job)
            cut = cut._replace(kept=kept)
        note.update(JobState.NOTE, records=list(cut))
        return cut

    def _start(self, contents: JobContents, seed: int, identity: Sequence[object]) -> _Started:
        service, work = self.service, self.batcher.work
        if contents.size > 1 and self.batcher.terms.max_circuits == 1:
            service = version_1.BatchOfJobs(service)

        def prepare() -> Submit:
            parts = parts_of(self.batcher.work, contents.spans)
            return service.prepare(parts, contents.shots, seed)

        circuits = [
            work[i].compiled for i, start, stop in contents.spans for _ in range(start, stop)
        ]
        entry = self.journal.claim(self._key_of(identity)) if self.journal else Entry()
        cost = self.batcher.cost(contents)
        # All jobs are in flight together, so each gets its share of what the budget leaves.
        share = self._headroom and cost.device_seconds and self._headroom * cost.device_seconds
        tag, advance = entry.tag or "", self._counter.advance
        ticket = Ticket(
            tag, circuits, contents.shots, cost, share or None, advance, bool(self.call.mode)
        )
        job = Job(service, self.batcher, self.call, entry, ticket, prepare)
        job.start()
        return _Started(contents, seed, job)

    def _key_of(self, contents: Sequence[object]) -> Key:
        current, old = self.key
        return Key(fingerprint([current, *contents]), old and version_1.hashed([old, *contents]))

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
                raise RuntimeError(f"{self.service.name} returned no result for a circuit{reason}")
            if not short.any() and again <= retries:
                short = shots < _ENOUGH * wanted
            if not short.any():
                return
            rows = [
                (i, row) for i, start, stop in first.contents.spans for row in range(start, stop)
            ]
            spans = [RowSpan(i, row, row + 1) for i, row in np.array(rows)[short].tolist()]
            missing = max(self.batcher.terms.min_shots, wanted - int(shots[short].min()))
            rest = JobContents(spans, first.contents.shots and missing)
            started = self._start(
                rest, first.seed + again * 2**32 + again, [*first.contents, again]
            )
            self._waiting.appendleft(started)
            shots[short] += self._take()
            latest = started.job
            tries += latest.was_submitted

    def _take(self) -> FloatArray:
        """Add the oldest job's outcomes to the tally, and return the shots of each."""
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
        present = [one if count else None for one, count in zip(outcomes, shots, strict=True)]
        self._tally.add(contents, present, job.record())
        return shots

    def _shots_in(self, outcome: Outcome, asked: int) -> int:
        if outcome is None:
            return 0
        if asked and self.service.is_remote:
            return sum(outcome.values())
        return self.batcher.terms.shots_run(asked) or 1
