"""IBM's runtime, through its Sampler: in job mode, or in the user's Batch or Session."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING

from qiskit.primitives import BasePrimitiveJob, BaseSamplerV2, PrimitiveResult, SamplerPubLike

from qxor_qiskit.execution.adapter import Parts
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.device import RUNTIME, Device, describe, ibm_terms, is_a, runs_locally
from qxor_qiskit.execution.services.base import Submit, Ticket
from qxor_qiskit.execution.services.sampler import SamplerService, make_pubs, with_own_options

if TYPE_CHECKING:
    from qiskit_ibm_runtime import Session

_LONGEST_JOB_SECONDS = 3 * 3600
_OPTIONS_THAT_DECIDE = ("dynamical_decoupling", "twirling", "execution", "experimental")


class IBMSamplerService(SamplerService):
    """The runtime's Sampler on any backend. On one that is not IBM's, it simulates locally."""

    def __init__(self, sampler: BaseSamplerV2) -> None:
        super().__init__(sampler)
        self.is_remote = not runs_locally(self.backend)

    def describe(self) -> Device:
        delay = self.sampler.options.execution.rep_delay
        terms = ibm_terms(self.backend, float(delay) if isinstance(delay, Real) else None)
        return replace(describe(self.backend, self.backend.target, terms), binds_first=False)

    @property
    def default_seed(self) -> int | None:
        seed = self.sampler.options.simulator.seed_simulator
        return seed if isinstance(seed, int) else None

    def identity(self) -> list[object]:
        # Only what the user has changed, since another release may have other defaults.
        options, usual = self.sampler.options, type(self.sampler.options)()
        changed = (n for n in _OPTIONS_THAT_DECIDE if getattr(options, n) != getattr(usual, n))
        noise = getattr(options.simulator, "noise_model", None) or None
        return [*super().identity(), noise, *(repr(getattr(options, name)) for name in changed)]

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        sampler = with_own_options(self.sampler)
        sampler.options.simulator.seed_simulator = seed
        pubs = make_pubs(parts)
        return lambda ticket: sampler.run(pubs, shots=shots)


class IBMService(IBMSamplerService):
    """The runtime's Sampler on one of IBM's devices."""

    can_retrieve = True
    # The service takes five jobs a minute.
    throttled_pause_factor = 30

    def __init__(self, sampler: BaseSamplerV2) -> None:
        super().__init__(sampler)
        mode = sampler.mode
        is_session = is_a(mode, f"{RUNTIME}:Session") and not is_a(mode, f"{RUNTIME}:Batch")
        self._session = SessionClock(mode) if is_session else None

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        if self._session:
            self._session.start()
        return partial(self._run, make_pubs(parts))

    def retrieve(self, job_id: str, ticket: Ticket) -> BasePrimitiveJob:
        return self.backend.service.job(job_id)

    def find(self, ticket: Ticket) -> BasePrimitiveJob | None:
        if not (jobs := self._tagged(ticket)):
            return None
        self._cancel_copies(jobs[-1], jobs)
        return jobs[-1]

    def wait(self, job: BasePrimitiveJob) -> PrimitiveResult:
        from qiskit_ibm_runtime.exceptions import RuntimeJobMaxTimeoutError

        try:
            return job.result()
        except RuntimeJobMaxTimeoutError as error:
            error.add_note(
                "IBM stopped the job at its limit on device time. A `Budget` sets that limit: "
                "leave it some room above the plan."
            )
            raise

    def charged(self, job: BasePrimitiveJob, planned: Plan) -> Plan:
        # The service says 0 until it has worked the charge out.
        seconds = job.usage()
        if not (isinstance(seconds, float | int) and seconds):
            seconds = planned.device_seconds
        return replace(
            planned, device_seconds=self._session.lap(seconds) if self._session else seconds
        )

    def _run(self, pubs: list[SamplerPubLike], ticket: Ticket) -> BasePrimitiveJob:
        sampler = with_own_options(self.sampler)
        options = sampler.options
        options.environment.job_tags = [*(options.environment.job_tags or ()), ticket.tag]
        if ticket.max_seconds is not None:
            # Whole seconds, and never so few that the planned job is stopped and paid for in vain.
            allowed = max(int(ticket.max_seconds), math.ceil(ticket.cost.device_seconds or 1))
            own = options.max_execution_time or _LONGEST_JOB_SECONDS
            options.max_execution_time = min(allowed, own)
        job = sampler.run(pubs, shots=ticket.shots)
        with suppress(Exception):
            self._cancel_copies(job, self._tagged(ticket))
        return job

    def _tagged(self, ticket: Ticket) -> list[BasePrimitiveJob]:
        return list(self.backend.service.jobs(job_tags=[ticket.tag]))

    def _cancel_copies(self, kept: BasePrimitiveJob, jobs: list[BasePrimitiveJob]) -> None:
        # After a server's error the client repeats its request, even one that was accepted.
        for job in jobs:
            if job.job_id() != kept.job_id():
                with suppress(Exception):
                    job.cancel()


@dataclass
class SessionClock:
    """A session is billed by the clock, also between jobs."""

    session: "Session"
    # How long it had been active when it was last asked.
    counted: float | None = None
    last_end: float | None = None

    def start(self) -> None:
        if self.counted is None:
            self.counted = self.session.usage() or 0.0

    def lap(self, job_seconds: float | None) -> float:
        """What has been billed since the last job ended, now that another has."""
        now, before = time.monotonic(), self.counted or 0.0
        # Where the service does not say yet, our own clock does. The first queue is free.
        by_our_clock = max(job_seconds or 0.0, now - (self.last_end or now))
        self.counted, self.last_end = self.session.usage() or before + by_our_clock, now
        return self.counted - before
