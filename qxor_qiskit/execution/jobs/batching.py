"""Cut work into jobs within the limits on circuits and shots."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np

from qxor_common.checks import invalid
from qxor_qiskit.execution.compiled_circuit import Work
from qxor_qiskit.execution.cost import Plan, Prices
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.providers.base import Provider
from qxor_qiskit.execution.providers.cloud.terms import least

# Outcomes that one job may return, which bounds its memory.
_OUTCOMES_PER_JOB = 10_000_000


class RowSpan(NamedTuple):
    """Some rows of one item of work."""

    item: int
    start: int
    stop: int


class JobContents(NamedTuple):
    """What one job holds. `shots` is 0 where none are drawn."""

    spans: list[RowSpan]
    shots: int

    @property
    def size(self) -> int:
        return sum(span.stop - span.start for span in self.spans)


class Cut(NamedTuple):
    """How work becomes jobs: the `kept` ones, and the rest within these limits.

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


def prices_on(provider: Provider, options: ExecutionOptions) -> Prices | None:
    # A rehearsal without shots is not what the device's prices are for.
    return options.prices or (provider.terms.prices if provider.shots else None)


class Batcher:
    """Splits too many circuits over several jobs, and too many shots over repeats of a job."""

    def __init__(self, provider: Provider, options: ExecutionOptions, work: Sequence[Work]) -> None:
        self._provider = provider
        self._work = work
        self._prices = prices_on(provider, options)
        width = max((len(item.compiled.active_qubits) for item in work), default=0)
        shots = provider.shots or 0
        limit = least(provider.max_shots(width), options.max_shots, shots) or 1
        self._repeats = max(1, -(-shots // limit))
        self._shots = shots
        if 0 < shots // self._repeats < (fewest := provider.terms.min_shots):
            name = "shots" if shots < fewest else "max_shots"
            raise invalid(name, f"enough for {fewest} a job on {provider.name}", min(shots, limit))
        per_job = -(-shots // self._repeats)
        stated = least(provider.max_circuits(per_job), options.max_circuits)
        weight = max((item.compiled.observables.z.sum(axis=1).max() for item in work), default=0)
        roomy = max(1, _OUTCOMES_PER_JOB // (per_job or 2 ** int(weight)))
        self.cut = self.format_1_cut = Cut(min(stated or provider.job_size, roomy), per_job, [])
        if provider.terms.max_circuits == 1:
            # Format 1 of the store kept many of a service's one-circuit jobs as one.
            stated = least(provider.backend.max_circuits, options.max_circuits)
            self.format_1_cut = Cut(min(stated or provider.job_size, roomy), per_job, [])

    def batches(self, cut: Cut) -> Iterator[JobContents]:
        yield from cut.kept
        for shots, rows in self._owed(cut.kept).items():
            repeats = -(-shots // cut.shots) if shots else 1
            fewest = self._provider.terms.min_shots if shots else 0
            for spans in _packed(rows, cut.circuits):
                for repeat in range(repeats):
                    yield JobContents(spans, max(fewest, (shots + repeat) // repeats))

    def plan(self) -> Plan:
        """The sum of the batches' costs, without listing them."""
        jobs = -(-sum(item.count for item in self._work) // self.cut.circuits) * self._repeats
        total = self._job_overhead * jobs
        if (setup := self._provider.setup_cost()).circuits:
            total += replace(setup, once=setup)
        for item in self._work:
            total += self._provider.cost(item.compiled, self._repeats, self._shots) * item.count
        return self._priced(total)

    def cost(self, batch: JobContents) -> Plan:
        jobs = batch.size if self._provider.terms.max_circuits == 1 else 1
        total = self._job_overhead * jobs + self._provider.setup_cost()
        for item, start, stop in batch.spans:
            total += self._provider.cost(self._work[item].compiled, 1, batch.shots) * (stop - start)
        return self._priced(total)

    @property
    def _job_overhead(self) -> Plan:
        return Plan(jobs=1, device_seconds=self._provider.terms.job_seconds)

    def _priced(self, plan: Plan) -> Plan:
        return self._prices.apply(plan) if self._prices else plan

    def _owed(self, kept: Sequence[JobContents]) -> dict[int, list[RowSpan]]:
        """The rows that these jobs leave unfinished, by the shots that they lack."""
        if not kept:
            return {self._shots: [RowSpan(i, 0, one.count) for i, one in enumerate(self._work)]}
        lacking = [np.full(item.count, self._shots or 1) for item in self._work]
        for spans, shots in kept:
            for item, start, stop in spans:
                lacking[item][start:stop] -= shots or 1
        owed: dict[int, list[RowSpan]] = {}
        for item, rows in enumerate(lacking):
            stop = 0
            for shots, alike in groupby(rows.tolist()):
                start, stop = stop, stop + len(list(alike))
                if shots > 0:
                    owed.setdefault(self._shots and shots, []).append(RowSpan(item, start, stop))
        return owed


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
