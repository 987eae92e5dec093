"""The engine for a service. It knows each call by a key, under which the job store records it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.engine import Call, Estimate
from qxor_qiskit.execution.fingerprint import UnknownContent, fingerprint
from qxor_qiskit.execution.jobs.job import ask_to_pay_again
from qxor_qiskit.execution.jobs.recognition import (
    OTHER_ROUNDING,
    Summary,
    other_settings,
    sketched,
    summarise,
)
from qxor_qiskit.execution.jobs.resuming import Seed, begin_call, end_call
from qxor_qiskit.execution.jobs.store import Journal, Key, Subject, default_folder
from qxor_qiskit.execution.jobs.submission import Submission
from qxor_qiskit.execution.jobs.version_1 import Version1Keys
from qxor_qiskit.execution.measurement.batching import Batcher, OutcomeTally
from qxor_qiskit.execution.measurement.engine import (
    BackendEngine,
    Request,
    plain_request,
)
from qxor_qiskit.execution.measurement.program import Program
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.services.base import Service

# The defaults of release 0.2.0, whose jobs have no summary to name them. A new option that decides
# which circuits run belongs here too, with the value that does what that release did.
_SHOTS_0_2 = 4096
_DEFAULTS_0_2: dict[str, Any] = {
    "optimization_level": None,
    "initial_layout": None,
    "pass_manager": None,
    "seed_transpiler": None,
    "rows_per_circuit": 1,
    "readout_mitigation": False,
    "zero_noise_factors": None,
    "suppress_errors": False,
}


@dataclass(kw_only=True)
class RecordedCall(Call):
    """A call whose jobs are kept in the job store."""

    journal: Journal
    # The executor's, of which a request may take only some.
    shots: int | None
    may_pay_again: bool = False


class JobEngine(BackendEngine):
    """The `Engine` for a `Service`."""

    adapter: Service

    @contextmanager
    def recording(self, call: Call, seeds: Iterable[Seed], shots: int | None) -> Iterator[Call]:
        """The call, with a journal if it is to be recorded. `seeds` are those of its model."""
        folder = self.programs.given.store
        if folder is None and self.adapter.is_remote:
            folder = default_folder()
        if not folder or call.mode == "prepare":
            yield call
            return
        with closing(begin_call(folder, self.adapter.name)) as journal:
            call.log.store = journal.folder
            for seed in seeds:
                seed.note(journal)
            try:
                yield RecordedCall(**vars(call), journal=journal, shots=shots)
            except BaseException:
                journal.forget_if_unpaid()
                raise
            # Queued jobs stay in the store as an unfinished run, which the same call resumes.
            if not call.log.has_open_jobs:
                end_call(journal)

    def keep_seed(self, seed: Seed, arrays: Sequence[object], shots: int, call: Call) -> Seed:
        """Note a model's seed in the call's record. Return it, or an interrupted run's own."""
        if not isinstance(call, RecordedCall):
            return seed
        if old := self._version_1(shots, call.journal).seed(arrays):
            key = self._key(["seed", seed.key], shots, old)
            seed = seed._replace(value=call.journal.recall(key, seed.value))
        seed.note(call.journal)
        return seed

    def recall(self, query: Query, n_rows: int, choice: Any, call: Call) -> Any:
        """The choice may rest on a calibration, which a resumed call no longer has."""
        if not isinstance(call, RecordedCall):
            return choice
        key = self._key(["choice", query.derived(sketched)[0], n_rows], 0)
        return call.journal.recall(key, choice)

    def has_begun(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> bool:
        """Whether an interrupted run asked for just these rows."""
        if not isinstance(call, RecordedCall):
            return False
        request, journal = plain_request(query, rows, weights), call.journal
        if journal.holds(self._layout_key(request, shots, journal)):
            return True
        if self._earlier_defaults(request, shots, journal):
            return True
        ours = self._summary([request], shots, call)
        return any(
            ours.runs_like(theirs) and ours.agrees_with(theirs, run in journal.drifted_from)
            for run, theirs in self._abandoned(request, journal)
        )

    def _measure(self, requests: Sequence[Request], shots: int, call: Call) -> list[Estimate]:
        if isinstance(call, RecordedCall) and self._version_1(shots, call.journal).ran_apart(
            requests
        ):
            return [self._measure([request], shots, call)[0] for request in requests]
        return super()._measure(requests, shots, call)

    def _run(
        self, requests: Sequence[Request], shots: int, call: Call
    ) -> tuple[list[Program], OutcomeTally]:
        if not isinstance(call, RecordedCall):
            programs, batcher = self._prepared(requests, shots)
            return programs, Submission(self.adapter, batcher, call).run()
        journal = call.journal
        summary = self._resumed_or_new(requests, shots, call)
        journal.subject = Subject(self._kind(requests[0]), json.dumps(summary._asdict()))
        for request, note in zip(requests, summary.layouts, strict=True):
            self.programs.resume(request.query, request.n_rows, shots, note)
        programs, batcher = self._prepared(requests, shots)
        return programs, Submission(self.adapter, batcher, call, journal, Key(*summary.key)).run()

    def _resumed_or_new(
        self, requests: Sequence[Request], shots: int, call: RecordedCall
    ) -> Summary:
        """The summary of these requests in an interrupted run, with its keys, or else a new one."""
        first, journal, doubt = requests[0], call.journal, None
        ours, own_key = (
            self._summary(requests, shots, call),
            self._layout_key(first, shots, journal),
        )
        for run, theirs in self._abandoned(first, journal):
            has_drifted, has_moved = run in journal.drifted_from, ours.rounding != theirs.rounding
            agrees = ours.agrees_with(theirs, has_drifted)
            if agrees and ours.runs_like(theirs):
                if has_moved or own_key.current != theirs.notes[0]:
                    journal.drifted_from.add(run)
                for note in theirs.notes:
                    journal.claim(Key(note))
                return theirs
            if ours.is_queued and theirs.is_queued:
                continue
            if agrees and ours.conditions != theirs.conditions:
                doubt = other_settings(theirs.settings, ours.settings)
            elif has_drifted or (has_moved and ours.sizes == theirs.sizes):
                doubt = doubt or OTHER_ROUNDING
        if settings := self._earlier_defaults(first, shots, journal):
            doubt = other_settings(settings, ours.settings)
        if doubt and not (call.may_pay_again or journal.has_paid_after(own_key)):
            plan = self._prepared(requests, shots)[1].plan()
            ask_to_pay_again(self.adapter.name, doubt, plan, self.options)
            call.may_pay_again = True
        return self._keyed(ours, requests, shots, journal)

    def _keyed(
        self, summary: Summary, requests: Sequence[Request], shots: int, journal: Journal
    ) -> Summary:
        """With the exact keys, which also find jobs that have no summary."""
        notes = [self._layout_key(request, shots, journal) for request in requests]
        # A resumed call stays on the qubits where it began, in the same twirls.
        layouts = [
            journal.recall(note, self.programs.note(one.query, one.n_rows, shots))
            for one, note in zip(requests, notes, strict=True)
        ]
        asked: list[object] = [[_identity("jobs", one, self.options) for one in requests], layouts]
        if self.options.pass_manager is not None:
            notes.append(self._key(["passes", *asked], shots))
            programs, batcher = self._prepared(requests, shots)
            asked += [self._pass_manager_output(notes[-1], programs[0], batcher, journal)]
        key = self._key(asked, shots, self._version_1(shots, journal).jobs(requests, layouts[0]))
        return summary._replace(key=key, notes=[one.current for one in notes], layouts=layouts)

    def _summary(self, requests: Sequence[Request], shots: int, call: RecordedCall) -> Summary:
        options, compiled = self.options, []
        if options.pass_manager is not None:
            compiled = [
                one.example for one in self.programs.plain(requests[0].query).compiled_circuits
            ]
        settings = _settings(call.shots if options.adaptive_shots else shots, options)
        summary = summarise(
            requests, compiled, fingerprint([shots, options.compilation()]), settings
        )
        return summary._replace(is_queued=call.mode == "queue")

    def _abandoned(self, request: Request, journal: Journal) -> Iterator[tuple[str, Summary]]:
        jobs = journal.abandoned_jobs(self._kind(request))
        return ((run, Summary(**stored)) for run, stored in jobs)

    def _kind(self, request: Request) -> str:
        """A hash of what neither rounding nor a default can change."""
        query = request.query
        return self._key(["kind", query.observables, len(query.inputs)], 0).current

    def _earlier_defaults(
        self, request: Request, shots: int, journal: Journal
    ) -> dict[str, object] | None:
        """The settings of a run without summaries that paid for this request at its defaults."""
        if journal.oldest_format > 2:
            return None
        own = self.options
        unset = {name: value for name, value in _DEFAULTS_0_2.items() if name not in own.changed()}
        choices = own, replace(own, **unset), replace(own, **_DEFAULTS_0_2)
        for old_shots, options in product({shots, _SHOTS_0_2}, choices):
            key = self._layout_key(request, old_shots, journal, options)
            if journal.has_paid_after(key):
                return _settings(old_shots, options)
        return None

    def _pass_manager_output(
        self, note: Key, program: Program, batcher: Batcher, journal: Journal
    ) -> str:
        """A hash of the circuits that a user's pass manager gives, by which it is known."""
        output = fingerprint([item.compiled.example for item in batcher.work])
        if journal.recall(note, output) != output:
            with self.programs.lock:
                parts = program.query, program.transpiler, None, program.packing
                trials = [type(program)(*parts) for _ in range(4)]
            outputs = ([one.example for one in trial.compiled_circuits] for trial in trials)
            if len(set(map(fingerprint, outputs))) > 1:
                fate = "`pass_manager` has no seed, and gave an interrupted run other circuits"
                ask_to_pay_again(self.adapter.name, fate, batcher.plan(), self.options)
        return output

    def _layout_key(
        self,
        request: Request,
        shots: int,
        journal: Journal,
        options: ExecutionOptions | None = None,
    ) -> Key:
        options = options or self.options
        old = self._version_1(shots, journal)._replace(options=options).layout(request)
        return self._key(_identity("layout", request, options), shots, old)

    def _key(self, identity: Sequence[object], shots: int, version_1: str | None = None) -> Key:
        try:
            current = fingerprint([*self._where(shots), self.adapter.identity(), *identity])
        except UnknownContent as error:
            raise ValueError(
                f"this call on {self.adapter.name} cannot be recorded in the job store, which "
                f"{error}. Pass `ExecutionOptions(store=False)` to run without resuming"
            ) from error
        return Key(current, version_1)

    def _where(self, shots: int) -> list[object]:
        return [*self.adapter.label, shots or None]

    def _version_1(self, shots: int, journal: Journal) -> Version1Keys:
        return Version1Keys(journal, self.adapter.is_remote, self.options, self._where(shots))


def _identity(subject: str, request: Request, options: ExecutionOptions) -> list[object]:
    # What was asked, and not the circuits: a daily calibration may change how they compile.
    return [subject, request.query, options.compilation(), *request.values]


def _settings(shots: int | None, options: ExecutionOptions) -> dict[str, object]:
    return options.described() | {"adaptive_shots": options.adaptive_shots, "shots": shots or None}
