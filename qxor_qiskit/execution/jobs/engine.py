"""The engine for a service. It knows each call by a key, under which the job store records it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.engine import Call, Estimate
from qxor_qiskit.execution.fingerprint import UnknownContent, fingerprint
from qxor_qiskit.execution.jobs.job import ask_to_pay_again
from qxor_qiskit.execution.jobs.resuming import begin_call, end_call
from qxor_qiskit.execution.jobs.store import Journal, Key, default_folder
from qxor_qiskit.execution.jobs.submission import Submission
from qxor_qiskit.execution.jobs.version_1 import Version1Keys
from qxor_qiskit.execution.measurement.batching import Batcher
from qxor_qiskit.execution.measurement.engine import (
    BackendEngine,
    Request,
    combined,
    plain_request,
    work_of,
)
from qxor_qiskit.execution.measurement.program import Program
from qxor_qiskit.execution.services.base import Service


@dataclass(kw_only=True)
class RecordedCall(Call):
    """A call whose jobs are kept in the job store."""

    journal: Journal


class JobEngine(BackendEngine):
    """The `Engine` for a `Service`."""

    adapter: Service

    @contextmanager
    def recording(self, call: Call, seeds: Mapping[str, int]) -> Iterator[Call]:
        """The call, with a journal if it is to be recorded. `seeds` are those of its model."""
        folder = self.options.store
        if folder is None and self.adapter.is_remote:
            folder = default_folder()
        if not folder:
            yield call
            return
        with closing(begin_call(folder, self.adapter.name)) as journal:
            for key, seed in seeds.items():
                _note_seed(journal, key, seed)
            yield RecordedCall(**vars(call), journal=journal)
            end_call(journal)

    def keep_seed(
        self, key: str, seed: int, arrays: Sequence[object], shots: int, call: Call
    ) -> int:
        """Note a model's seed in the call's record. Return it, or an interrupted run's own."""
        if not isinstance(call, RecordedCall):
            return seed
        if old := self._version_1(shots, call.journal).seed(arrays):
            seed = call.journal.recall(self._key(["seed", key], shots, old), seed)
        _note_seed(call.journal, key, seed)
        return seed

    def has_begun(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> bool:
        """Whether an interrupted run asked for exactly these rows."""
        if not isinstance(call, RecordedCall):
            return False
        request = plain_request(query, rows, weights)
        return call.journal.holds(self._layout_key(request, shots, call.journal))

    def _measure(self, requests: Sequence[Request], shots: int, call: Call) -> list[Estimate]:
        if not isinstance(call, RecordedCall):
            programs = [self._program(request.query) for request in requests]
            batcher = self._batcher(work_of(programs, requests), shots)
            return combined(
                programs, requests, Submission(self.adapter, batcher, call).run(), shots
            )
        journal, earlier = call.journal, self._version_1(shots, call.journal)
        if earlier.ran_apart(requests):
            return [self._measure([request], shots, call)[0] for request in requests]
        programs = [self._placed(request, shots, journal) for request in requests]
        batcher = self._batcher(work_of(programs, requests), shots)
        identities = [self._identity("jobs", request) for request in requests]
        asked: list[object] = [identities, [program.layout for program in programs]]
        if self.options.pass_manager is not None:
            asked += [self._pass_manager_output(asked, programs[0], batcher, journal)]
        key = self._key(asked, shots, earlier.jobs(requests, programs[0].layout))
        readings = Submission(self.adapter, batcher, call, journal, key).run()
        return combined(programs, requests, readings, shots)

    def _placed(self, request: Request, shots: int, journal: Journal) -> Program:
        """The compiled query. A resumed call stays on the qubits where it began."""
        layout = self._program(request.query).layout
        layout = journal.recall(self._layout_key(request, shots, journal), layout)
        return self._program(request.query, layout)

    def _pass_manager_output(
        self, asked: Sequence[object], program: Program, batcher: Batcher, journal: Journal
    ) -> str:
        """A hash of the circuits that a user's pass manager gives, by which it is known."""
        output = fingerprint([item.compiled.example for item in batcher.work])
        if journal.recall(self._key(["passes", *asked], batcher.shots), output) != output:
            with self._lock:
                trials = [type(program)(program.query, program.transpiler) for _ in range(4)]
            outputs = ([one.example for one in trial.compiled_circuits] for trial in trials)
            if len(set(map(fingerprint, outputs))) > 1:
                fate = "`pass_manager` has no seed, and gave an interrupted run other circuits"
                ask_to_pay_again(self.adapter.name, fate, batcher.plan(), self.options)
        return output

    def _identity(self, subject: str, request: Request) -> list[object]:
        # What was asked, and not the circuits: a daily calibration may change how they compile.
        return [subject, request.query, self.options.compilation(), *request.values]

    def _layout_key(self, request: Request, shots: int, journal: Journal) -> Key:
        old = self._version_1(shots, journal).layout(request)
        return self._key(self._identity("layout", request), shots, old)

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
        return Version1Keys(journal, self, self._where(shots))


def _note_seed(journal: Journal, key: str, seed: int) -> None:
    journal.recall(Key(key), seed, label=str(seed))
