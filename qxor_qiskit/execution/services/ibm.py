"""IBM's runtime, through its Sampler: in job mode, or in the user's Batch or Session."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from qiskit.primitives import BasePrimitiveJob, BaseSamplerV2, PrimitiveResult, SamplerPubLike

from qxor_qiskit.execution.adapter import Outcome
from qxor_qiskit.execution.compiled_circuit import Parts
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.device import (
    RUNTIME,
    Device,
    Suppression,
    describe,
    ibm_terms,
    is_a,
    randomisations,
    runs_locally,
)
from qxor_qiskit.execution.services.base import Submit, Ticket
from qxor_qiskit.execution.services.sampler import (
    SamplerService,
    in_mode,
    make_pubs,
    with_own_options,
)

if TYPE_CHECKING:
    from qiskit_ibm_runtime import Session

_LONGEST_JOB_SECONDS = 3 * 3600
_OPTIONS_THAT_DECIDE = ("dynamical_decoupling", "twirling", "execution", "experimental")
# Models that share a session share its clock, so that each second is counted once.
_CLOCKS: "WeakKeyDictionary[Session, SessionClock]" = WeakKeyDictionary()


class IBMSamplerService(SamplerService):
    """The runtime's Sampler on any backend. On one that is not IBM's, it simulates locally."""

    def __init__(self, sampler: BaseSamplerV2) -> None:
        super().__init__(sampler)
        self.is_remote = not runs_locally(self.backend)

    def settings(self) -> object:
        return self._timing(), self.choices()

    def choices(self) -> tuple[bool | None, ...]:
        options = self.sampler.options
        twirling, decoupling = options.twirling, options.dynamical_decoupling
        found = [twirling.enable_gates, twirling.enable_measure, decoupling.enable]
        # Newer releases have False in place of a value that is not set.
        if not found[2] and "enable" not in getattr(decoupling, "model_fields_set", ["enable"]):
            found[2] = None
        return tuple(one if isinstance(one, bool) else None for one in found)

    def _timing(self) -> tuple[float | None, tuple[int | None, int | None] | None]:
        delay, twirling = self.sampler.options.execution.rep_delay, self.sampler.options.twirling
        count, each = (
            value if isinstance(value, int) else None
            for value in (twirling.num_randomizations, twirling.shots_per_randomization)
        )
        is_twirled = twirling.enable_gates or twirling.enable_measure or count or each
        return (
            float(delay) if isinstance(delay, Real) else None,
            (count, each) if is_twirled else None,
        )

    def describe(self) -> Device:
        delay, twirls = self._timing()
        terms = replace(ibm_terms(self.backend, delay), twirls=twirls)
        if twirls and all(twirls):
            # Each job then runs their product, whatever shots it is asked for.
            terms = replace(terms, max_shots=terms.shots_run(1))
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

    def stated_options(self) -> dict[str, object]:
        groups = {name: getattr(self.sampler.options, name) for name in _OPTIONS_THAT_DECIDE[:3]}
        return {
            f"{group}.{name}": value
            for group, options in groups.items()
            for name, value in vars(options).items()
            if type(value) in (bool, int, float, str)
        }

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        sampler = with_own_options(self.sampler)
        sampler.options.simulator.seed_simulator = seed
        pubs = make_pubs(parts)
        return lambda ticket: sampler.run(pubs, shots=shots)


class IBMService(IBMSamplerService):
    """The runtime's Sampler on one of IBM's devices."""

    can_retrieve = is_hardware = True
    # The service takes five jobs a minute.
    throttled_pause_factor = 30

    @property
    def address(self) -> str:
        return f"ibm:{self.name}"

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        mode = self._mode()
        if mode and not mode._active:
            raise ValueError(
                f"this {type(mode).__name__} on {self.name} is closed, so nothing was sent: set "
                "`backend` to an open one, or to the device, which runs in whichever is open"
            )
        if mode and mode.backend() != self.name:
            raise ValueError(
                f"the open {type(mode).__name__} is on {mode.backend()}, but `backend` is "
                f"{self.name}: make this call outside its `with` block"
            )
        if mode and not is_a(mode, f"{RUNTIME}:Batch") and mode not in _CLOCKS:
            _CLOCKS[mode] = SessionClock(mode.usage() or 0.0)
        return partial(self._run, mode, make_pubs(parts), parts[0][0].by_service)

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

    def read(self, result: PrimitiveResult) -> list[Outcome] | dict[int, Outcome]:
        # The client gives None for an empty reply. This error has it asked for again.
        if not isinstance(result, PrimitiveResult):
            raise ConnectionError(f"{self.name} finished a job, but its reply held no result")
        return super().read(result)

    def charged(self, job: BasePrimitiveJob, planned: Plan) -> Plan:
        # The service says 0 until it has worked the charge out.
        seconds = job.usage()
        if not (isinstance(seconds, float | int) and seconds):
            seconds = planned.device_seconds
        # A resumed job may be from an earlier session.
        if (mode := self._mode()) and mode in _CLOCKS and job.session_id == mode.session_id:
            seconds = _CLOCKS[mode].lap(mode.usage(), seconds)
        return replace(planned, device_seconds=seconds)

    def _mode(self) -> "Session | None":
        """The Batch or Session that the user passed, or else that of an open `with` block."""
        from qiskit_ibm_runtime.utils.default_session import get_cm_session

        return self.sampler.mode or get_cm_session()

    def _run(
        self, mode: "Session | None", pubs: list[SamplerPubLike], asked: Suppression, ticket: Ticket
    ) -> BasePrimitiveJob:
        sampler = in_mode(self.sampler, mode)
        options = sampler.options
        options.twirling.enable_gates, options.twirling.enable_measure = asked[:2]
        options.dynamical_decoupling.enable = asked.decoupling
        if any(asked[:2]) and not self.device.terms.twirls:
            # IBM's own choice would round the shots up to a multiple of 64.
            options.twirling.num_randomizations = count = randomisations(ticket.shots)
            options.twirling.shots_per_randomization = ticket.shots // count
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

    # How long it had been active when it was last asked.
    counted: float
    last_end: float | None = None

    def lap(self, reported: float | None, job_seconds: float | None) -> float:
        """What has been billed since the last job ended, now that another has."""
        now, before = time.monotonic(), self.counted
        # Where the service does not say yet, our own clock does. The first queue is free.
        by_our_clock = max(job_seconds or 0.0, now - (self.last_end or now))
        self.counted, self.last_end = reported or before + by_our_clock, now
        return self.counted - before
