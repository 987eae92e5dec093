"""One job's life: found in the store or submitted, awaited, checked, retried and recorded."""

import logging
import signal
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from types import FrameType
from typing import Any

from qxor_qiskit.exceptions import JobFateUnknown, ResubmissionWarning
from qxor_qiskit.execution.adapter import Outcome
from qxor_qiskit.execution.cost import NOTHING, Plan
from qxor_qiskit.execution.engine import Call
from qxor_qiskit.execution.jobs.store import Entry, JobState
from qxor_qiskit.execution.measurement.batching import Batcher
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.raw.records import JobRecord, now
from qxor_qiskit.execution.services.base import (
    JobHandle,
    Service,
    Submit,
    Ticket,
    has_failed,
    http_status,
    is_missing,
    status_of,
    tag_time,
)

FIRST_PAUSE_SECONDS = 0.5
MAX_PAUSE_SECONDS = 60.0
# After this long without a failure the count starts again, or a long queue would use up `retries`.
CALM_SECONDS = 300.0
# What providers call the states after "queued".
_STATUSES = {
    **dict.fromkeys(("RUNNING", "STARTED", "CANCELLING"), "running"),
    **dict.fromkeys(("DONE", "COMPLETED"), "done"),
    **dict.fromkeys(("ERROR", "FAILED"), "failed"),
    **dict.fromkeys(("CANCELLED", "CANCELED"), "cancelled"),
}

logger = logging.getLogger(__name__)


@dataclass
class Job:
    """One submission, which `prepare` builds. Each step is recorded in `entry`."""

    service: Service
    batcher: Batcher
    call: Call
    entry: Entry
    ticket: Ticket
    prepare: Callable[[], Submit]

    def __post_init__(self) -> None:
        self.was_submitted = False
        # Why some circuits have no outcome, if the provider said.
        self.reason: str | None = None
        self._failures = 0
        self._failed_at = time.monotonic()
        # Providers' jobs share no base class, and not all can give their id or status.
        self._handle: Any = None
        self._usage = self.ticket.cost

    @property
    def retries(self) -> int:
        return self.batcher.options.retries if self.service.may_retry else 0

    def start(self) -> None:
        """Take over what an interrupted run left of this job, or else submit it."""
        was_unusable = self.entry.state is JobState.UNUSABLE
        if was_unusable or self.entry.state in (JobState.SUBMITTING, JobState.SUBMITTED):
            self._look_for_it()
        if was_unusable and self._handle is not None:
            # The fault may have been in the reply, and asking again is free.
            with suppress(Exception):
                self.outcomes()
        is_open = self._handle is not None and self.entry.state is JobState.SUBMITTED
        if is_open or self.entry.state is JobState.DONE:
            self.call.spend(self.ticket.cost, self._item("cost"))
        else:
            self._submit()

    def outcomes(self) -> list[Outcome]:
        """Wait for one outcome for each circuit. It is None where the provider gave none."""
        while self.entry.state is not JobState.DONE:
            try:
                self._fetch()
            except Exception as error:
                self._pause_or_raise(error)
            if self.entry.state is JobState.FAILED:
                self._submit()
        return self.entry.records()

    def count_shots(self, returned: int) -> None:
        """Book the shots that came back. A circuit that is said to have failed is free."""
        planned = self.batcher.terms.shots_run(self.ticket.shots)
        extra = returned - planned * len(self.ticket.circuits)
        if extra:
            # A provider may bill the shots that it lost, so the budget keeps them.
            is_billed = extra > 0 or self.reason is not None
            change = self.batcher.priced(Plan(shots=extra))
            self.call.book(change, self._item("shots"), is_billed=is_billed)
            self._usage += change

    def record(self) -> JobRecord:
        """What a record keeps of the job as it stands."""
        job_id, tag = self.entry.job_id, self.entry.tag
        submitted = datetime.fromtimestamp(tag_time(tag), UTC).isoformat() if tag else None
        collected = now() if self.entry.state is JobState.DONE else None
        return JobRecord(self.ticket.shots, self._usage, job_id, tag, submitted, collected)

    def status(self) -> str:
        """Ask the provider how far a job is that was submitted earlier."""
        self._look_for_it(is_failure_kept=True)
        if self._handle is None:
            return "missing"
        ask = getattr(self._handle, "progress", None)
        found = ask() if ask else status_of(self._handle)
        return _STATUSES.get(str(found).upper(), "queued" if found else "unknown")

    def collect(self) -> list[Outcome] | None:
        """`outcomes` for a job that was submitted earlier, or None. It is never sent again."""
        self._look_for_it()
        while self._handle is not None:
            try:
                self._fetch()
            except Exception as error:
                if self.entry.state is JobState.FAILED:
                    return None
                self._pause_or_raise(error)
        return self.entry.records() if self.entry.state is JobState.DONE else None

    def cancel(self) -> bool:
        """Cancel the job unless it has ended, and say whether that was done."""
        if self.status() not in ("queued", "running", "unknown"):
            return False
        self._handle.cancel()
        return True

    def is_at_risk(self) -> bool:
        """Whether it has a result that would die with this process."""
        return (
            self._handle is not None
            and not self.service.can_retrieve
            and status_of(self._handle) == "DONE"
        )

    def rescue(self, wait: bool) -> None:
        """Before an error ends the call: record the result, unless it can be found again later."""
        if self.entry.state is not JobState.SUBMITTED or self.service.can_retrieve:
            return
        if wait or status_of(self._handle) == "DONE":
            self._fetch()
        else:
            # Nobody could ever collect it.
            self._handle.cancel()
            self._has_failed()

    def _submit(self) -> None:
        prepared = self.prepare()
        self._handle = None
        while self._handle is None:
            if self.entry.state not in (JobState.NEW, JobState.FAILED):
                ask_to_pay_again(
                    self.service.name, self._fate(), self.ticket.cost, self.batcher.options
                )
            self.ticket = self.ticket._replace(tag=f"qxor-{time.time():.0f}-{uuid.uuid4().hex}")
            self.call.spend(self.ticket.cost, self._item("cost"))
            try:
                with _interrupt_deferred() if self.service.can_retrieve else nullcontext():
                    self._send(prepared)
            except Exception as error:
                self._recover(error)

    def _send(self, prepared: Submit) -> None:
        self.entry.tag, self.entry.job_id = self.ticket.tag, None
        self.entry.update(JobState.SUBMITTING)
        self.was_submitted = True
        handle: JobHandle | None
        try:
            handle = prepared(self.ticket)
        except Exception as error:
            if not self.service.is_refusal(error):
                raise
            if (handle := self._find_refused()) is None:
                self.call.book(NOTHING - self.ticket.cost)
                self.entry.update(JobState.FAILED)
                raise
        self._accept(handle)

    def _find_refused(self) -> JobHandle | None:
        # Clients repeat requests themselves, so the one that was refused may not be the first.
        with suppress(Exception):
            return self.service.find(self.ticket)
        return None

    def _accept(self, handle: JobHandle) -> None:
        # The id that found a job will find it again, whatever the retrieved object calls itself.
        job_id = self.entry.job_id or (handle.job_id() if hasattr(handle, "job_id") else None)
        self._handle = handle
        self.entry.update(JobState.SUBMITTED, job_id=job_id and str(job_id))

    def _recover(self, error: Exception) -> None:
        """After an error in submitting: find the job, get ready to try again, or raise."""
        self._pause_or_raise(error)
        if self.entry.state is JobState.SUBMITTING:
            self._look_for_it()

    def _fetch(self) -> None:
        try:
            result = self.service.wait(self._handle)
        except Exception:
            if self._has_failed():
                self._settle()
            raise
        try:
            outcomes = self._checked(self.service.read(result))
        except Exception:
            if not self._has_failed():
                self.entry.update(JobState.UNUSABLE)
            raise
        self.entry.update(JobState.DONE, records=outcomes)
        if failures := getattr(self._handle, "failures", None):
            self.reason = "; ".join(dict.fromkeys(failures))
            logger.warning("A circuit failed on %s: %s", self.service.name, self.reason)
        self._settle()
        self._handle = None

    def _settle(self) -> None:
        # The result is worth more than an exact bill.
        with suppress(Exception):
            charged = self.service.charged(self._handle, self.ticket.cost)
            if charged != self.ticket.cost:
                change = self.batcher.priced(charged) - self.ticket.cost
                self.call.book(change, self._item("charge"))
                self._usage += change

    def _item(self, kind: str) -> str | None:
        """A name for one part of this job's bill, so that a resumed call counts it once."""
        return f"{self.ticket.tag or self.entry.row} {kind}" if self.entry.journal else None

    def _checked(self, read: list[Outcome] | Mapping[int, Outcome]) -> list[Outcome]:
        size = len(self.ticket.circuits)
        if isinstance(read, Mapping) and set(read) <= set(range(size)):
            read = [read.get(index) for index in range(size)]
        if isinstance(read, Mapping) or len(read) != size:
            raise RuntimeError(
                f"{self.service.name} returned {len(read)} results that cannot be matched to "
                f"the {size} circuits sent"
            )
        for circuit, outcome in zip(self.ticket.circuits, read, strict=True):
            if self.service.is_remote and outcome is not None:
                self.service.check_outcome(circuit, outcome)
        return read

    def _look_for_it(self, is_failure_kept: bool = False) -> None:
        """Take over the provider's job, by its id or else by its tag, unless it has failed."""
        look: Callable[[], JobHandle | None]
        if has_id := bool(self.entry.job_id and self.service.can_retrieve):
            look = partial(self.service.retrieve, str(self.entry.job_id), self.ticket)
        elif self.entry.tag:
            look = partial(self.service.find, self.ticket)
        else:
            return
        while True:
            try:
                found = look()
                break
            except Exception as error:
                # An account may run jobs without being allowed to list them.
                if is_missing(error) or not (has_id or self.service.is_transient(error)):
                    return
                self._pause_or_raise(error)
        if found is not None:
            self._accept(found)
            if not is_failure_kept and self._has_failed():
                self._handle = None

    def _has_failed(self) -> bool:
        """Whether the provider says that the job ended without a result. If so, record that."""
        if failed := has_failed(self._handle):
            self.entry.update(JobState.FAILED)
        return failed

    def _pause_or_raise(self, error: Exception) -> None:
        if time.monotonic() - self._failed_at > CALM_SECONDS:
            self._failures = 0
        self._failed_at = time.monotonic()
        if self._failures >= self.retries or not self.service.is_transient(error):
            raise error
        factor = self.service.throttled_pause_factor if http_status(error) == 429 else 1
        pause = min(factor * FIRST_PAUSE_SECONDS * 4**self._failures, MAX_PAUSE_SECONDS)
        self._failures += 1
        # Only the type is logged: a provider's message may quote the request and its token.
        logger.warning("%s from %s; waiting %g s", type(error).__name__, self.service.name, pause)
        time.sleep(pause)

    def _fate(self) -> str:
        if self.entry.state is JobState.SUBMITTING:
            return "a submission broke off before the provider answered. It may have run"
        job = f"job {self.entry.job_id}" if self.entry.job_id else "a job"
        if self.entry.state is JobState.UNUSABLE:
            return f"{job} ran, but its result cannot be used"
        return f"{job} was accepted, but its result cannot be retrieved. It may have run"


def ask_to_pay_again(backend_name: str, fate: str, cost: Plan, options: ExecutionOptions) -> None:
    """Return only if the user allows work that may have been paid for to run again."""
    question = f"{backend_name}: {fate}. Running it again costs {cost}."
    if not (options.resubmit(question) if callable(options.resubmit) else options.resubmit):
        raise JobFateUnknown(
            f"{question} To allow that, repeat the call with `ExecutionOptions(resubmit=True)`, "
            "or the command with --resubmit."
        )
    if options.resubmit is True:
        warnings.warn(f"{question} It is submitted again.", ResubmissionWarning, stacklevel=2)


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Let a first Ctrl-C wait for the end of the block. A second one acts at once.

    In the middle of a submission it would leave a job of unknown fate.
    """
    usual = signal.getsignal(signal.SIGINT)
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield
        return
    held = []

    def hold(number: int, frame: FrameType | None) -> None:
        held.append(frame)
        signal.signal(number, usual)
        logger.warning("Stopping once this job is recorded. Press Ctrl-C again to stop now.")

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if held:
            usual(signal.SIGINT, held[0])
