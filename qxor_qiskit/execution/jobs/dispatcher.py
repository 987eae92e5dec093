"""The scope of a call: its budget, its seeds, and its record in the job store."""

import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from qxor_common.checks import invalid
from qxor_qiskit._typing import RandomState
from qxor_qiskit.execution.compiled_circuit import Readings, Work
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.fingerprint import UnknownContent, fingerprint
from qxor_qiskit.execution.jobs.batching import Batcher, prices_on
from qxor_qiskit.execution.jobs.ledger import Ledger
from qxor_qiskit.execution.jobs.resuming import begin_call, end_call
from qxor_qiskit.execution.jobs.store import Journal, Key, default_folder
from qxor_qiskit.execution.jobs.submission import Submission
from qxor_qiskit.execution.jobs.version_1 import version_1_key
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.providers.base import Provider

T = TypeVar("T")

logger = logging.getLogger(__name__)


class Identity(NamedTuple):
    """What decides a result, and what decided format 1's key, where that was sound."""

    current: Sequence[object]
    version_1: Sequence[object] | None = None


class Dispatcher:
    """Holds what outlasts a call: the stream of seeds, and the total spent."""

    def __init__(
        self, provider: Provider, options: ExecutionOptions, random_state: RandomState
    ) -> None:
        is_generator = isinstance(random_state, np.random.Generator | np.random.RandomState)
        is_seed = isinstance(random_state, Integral) and int(random_state) >= 0
        if not (random_state is None or is_generator or is_seed):
            raise invalid(
                "random_state", "None, a non-negative integer or a generator", random_state
            )
        self.provider = provider
        self.options = options
        self.ledger = Ledger(options.budget, prices_on(provider, options))
        self.lock = threading.RLock()
        self._random_state = provider.default_seed if random_state is None else random_state
        self._is_in_call = False
        self._journal: Journal | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "lock": None, "_is_in_call": False, "_journal": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, lock=threading.RLock())

    @property
    def store_folder(self) -> Path | None:
        if store := self.options.store:
            return Path(store).expanduser()
        return default_folder() if store is None and self.provider.is_remote else None

    @property
    def is_recording(self) -> bool:
        return self._journal is not None

    @property
    def may_resume_version_1(self) -> bool:
        # Its keys left out a simulator's noise.
        return bool(self._journal and self._journal.holds_version_1 and self.provider.is_remote)

    def plan(self, work: Sequence[Work]) -> Plan:
        return Batcher(self.provider, self.options, work).plan()

    @contextmanager
    def call_scope(self, plan: Plan, seeds: Mapping[str, int]) -> Iterator[None]:
        """`seeds` are those of the model, which `draw_seed` finds if the call is interrupted."""
        with self.lock:
            if self._is_in_call:
                self.ledger.check(plan)
                yield
                return
            self.ledger.spent = Plan()
            self.ledger.check(plan)
            if folder := self.store_folder:
                self._journal = begin_call(folder, self.provider.name)
            self._is_in_call = True
            try:
                for key, seed in seeds.items():
                    self.note_seed(key, seed)
                yield
                if self._journal:
                    end_call(self._journal)
            finally:
                if self._journal:
                    self._journal.close()
                self._is_in_call, self._journal = False, None

    def note_seed(self, key: str, seed: int) -> None:
        if self._journal:
            self._journal.recall(Key(key), seed, label=str(seed))

    def recall(self, identity: Identity, value: T) -> T:
        """`value`, unless an interrupted run recorded another under the same `identity`."""
        return self._journal.recall(self._key(identity), value) if self._journal else value

    def was_begun_by_version_1(self, identity: Identity) -> bool:
        key = self._key(identity).version_1
        return bool(key and self._journal and self._journal.holds(Key(key)))

    def execute(self, work: Sequence[Work], identity: Identity) -> list[Readings]:
        """Inside `call_scope`: run the work, or take it from an interrupted run."""
        journal = self._journal
        key = self._key(identity) if journal else Key("")

        def job_key(contents: Sequence[object]) -> Key:
            old = key.version_1 and version_1_key([key.version_1, *contents])
            return Key(fingerprint([key.current, *contents]), old)

        submission = Submission(
            self.provider, self.options, self.ledger, work, journal, job_key, self._seeds
        )
        try:
            return submission.run()
        except BaseException as error:
            if journal:
                submission.rescue(wait=isinstance(error, Exception))
                note = (
                    f"Finished jobs are kept in {journal.folder}: the same call resumes from them."
                )
                # A command or a notebook shows nothing of a KeyboardInterrupt.
                (error.add_note if isinstance(error, Exception) else logger.warning)(note)
            raise

    def _key(self, identity: Identity) -> Key:
        provider = self.provider
        where = [type(provider.backend).__qualname__, provider.name, provider.shots]
        old = identity.version_1 if self.may_resume_version_1 else None
        try:
            current = fingerprint([*where, provider.identity(), *identity.current])
        except UnknownContent as error:
            raise ValueError(
                f"this call on {provider.name} cannot be recorded in the job store, which {error}. "
                "Pass `ExecutionOptions(store=False)` to run without resuming"
            ) from error
        return Key(current, None if old is None else version_1_key([*where, *old]))

    @cached_property
    def _seeds(self) -> np.random.Generator:
        # Large seeds from a generator: Aer's stream for s + 1 can be that for s, one shot later.
        state = self._random_state
        if isinstance(state, np.random.RandomState):
            return np.random.default_rng(state.randint(2**31, size=4))
        return np.random.default_rng(state)
