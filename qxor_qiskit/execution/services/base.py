"""Any `BackendV2`, through `run` and counts, and what its errors mean. Other services refine it."""

import re
import time
from collections.abc import Callable, Container, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from json import JSONDecodeError
from typing import Any, NamedTuple, Protocol

from qiskit.circuit import QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.providers import BackendV2
from qiskit.result import Result
from qiskit.result.models import ExperimentResult

from qxor_qiskit.execution.adapter import BackendAdapter, Outcome, Simulator
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit, Parts
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.device import (
    Device,
    runs_locally,
    states_errors,
)
from qxor_qiskit.execution.raw.outcomes import Outcomes, check_counts

# Each circuit is named by its place in the job, which results may carry back.
_NAME = "qxor_"
# By name, since requests, httpx and botocore each have classes of their own.
_NEVER_CONNECTED = {
    *("ConnectionRefusedError", "gaierror", "NewConnectionError"),
    *("ConnectError", "ConnectTimeout", "ConnectTimeoutError"),
}
_BROKEN_CONNECTION = _NEVER_CONNECTED | {
    *("ConnectionError", "TimeoutError", "Timeout"),
    *("HTTPClientError", "RetryError", "TransportError"),
}

# The pauses between polls of a queued job.
_FIRST_SECONDS, _LONGEST_SECONDS = 0.2, 10.0


class JobHandle(Protocol):
    """What submitting returns. It may also have `job_id`, `status` and `cancel`.

    Ours may also have `failures`, the reasons why some of their circuits have no outcome, and then
    `progress`, a status that may be an error although some have one.
    """

    def result(self) -> Result: ...


class Ticket(NamedTuple):
    """What is known of one submission, besides the job itself."""

    # Unique, and stored before the provider is called. It is "qxor-TIME-RANDOM".
    tag: str
    circuits: Sequence[CompiledCircuit]
    shots: int
    cost: Plan
    # Its share of the device time that the budget allows.
    max_seconds: float | None = None
    # A simulator tells it how many more circuits are done.
    advance: Callable[[int], None] = lambda _: None
    wants_counts: bool = False

    @property
    def earliest_time(self) -> int:
        """A Unix time before the submission, even if our clock is a day ahead."""
        return tag_time(self.tag) - 24 * 3600


# Sends one job. A service that can `find` jobs labels it with the ticket's tag.
Submit = Callable[[Ticket], JobHandle]


class Computed(NamedTuple):
    """Stands in for a job, and for its result, where the outcomes are already there."""

    outcomes: list[Outcome]

    def result(self) -> "Computed":
        return self


class Service(BackendAdapter):
    """Sends jobs to a backend, finds them again, and reads one outcome for each circuit."""

    # Whether a transient failure may be tried again without the user's say.
    may_retry = True
    # How many times longer than usual to wait after "too many requests".
    throttled_pause_factor = 1
    # No settings are this, so the device is described at the first need.
    _described_with: object = "nothing"

    def __init__(self, backend: BackendV2, **run_options: object) -> None:
        super().__init__(backend, **run_options)
        self.is_remote = not runs_locally(backend)

    @property
    def device(self) -> Device:
        if (settings := self.settings()) != self._described_with:
            self._described_with, self._device = settings, self._facts()
        return self._device

    @property
    def is_hardware(self) -> bool:
        """Whether jobs may run on a gate-based device, and not on someone's simulator.

        Of an unknown backend, only its stated errors can tell.
        """
        return self.is_remote and self.backend is not None and states_errors(self.backend.target)

    @property
    def can_retrieve(self) -> bool:
        """Whether a job can be found again by its id."""
        return hasattr(self.backend, "retrieve_job")

    def settings(self) -> object:
        """The options that `describe` reads, which a user may change between calls."""
        return None

    def choices(self) -> tuple[bool | None, ...] | None:
        """The device's `service_choices`."""
        return None

    def circuits_in_flight(self, shots: int) -> int:
        """How many circuits may be submitted before waiting for the first."""
        return 100_000 if self.is_remote else 1

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        """Build one job. Calling the result submits it, and does nothing else that could fail."""
        circuits, options = bound_circuits(parts), {**self.run_options, "shots": shots}
        # AQT's simulator takes a seed without declaring the option.
        if hasattr(self.backend.options, "seed_simulator") or hasattr(self.backend, "simulator"):
            options["seed_simulator"] = seed % 2**31
        return lambda ticket: self.backend.run(circuits, **options)

    def retrieve(self, job_id: str, ticket: Ticket) -> JobHandle:
        """The job with this id, if the service `can_retrieve`."""
        return self.backend.retrieve_job(job_id)

    def find(self, ticket: Ticket) -> JobHandle | None:
        """The job submitted with the ticket's tag, if the provider can list jobs and has it."""
        return None

    def wait(self, job: JobHandle) -> Result:
        """The job's result. If the job has failed, an error with the provider's reason."""
        result = job.result()
        if getattr(result, "success", True) is False and not result.results:
            raise RuntimeError(f"a job on {self.name} failed: {result.status}")
        return result

    def charged(self, job: JobHandle, planned: Plan) -> Plan:
        """What a job that has ended really cost, where the provider tells."""
        return planned

    def read(self, result: Result) -> list[Outcome] | dict[int, Outcome]:
        """Each circuit's outcome, or None: in order, or by place where results name theirs."""
        if isinstance(result, Computed):
            return result.outcomes
        outcomes = [_counts(result, index) for index in range(len(result.results))]
        names = [_header(one).get("name") for one in result.results]
        if not all(re.fullmatch(rf"{_NAME}\d+", str(name)) for name in names):
            return outcomes
        if len(set(names)) < len(names):
            raise RuntimeError(f"{self.name} returned two results for one circuit")
        return {int(str(k).removeprefix(_NAME)): v for k, v in zip(names, outcomes, strict=True)}

    def check_outcome(self, compiled: CompiledCircuit, outcome: Outcome) -> None:
        """Refuse an outcome that this circuit cannot have given."""
        check_counts(outcome, compiled.circuit.num_clbits, f"{self.name} returned")

    def is_refusal(self, error: Exception) -> bool:
        """Whether an error in submitting shows that no job was accepted."""
        return is_refusal(error)

    def is_transient(self, error: Exception) -> bool:
        """Whether the same request may succeed later."""
        return is_transient(error)

    def _facts(self) -> Device:
        return replace(
            self.describe(), is_hardware=self.is_hardware, service_choices=self.choices()
        )


class SimulatorService(Service):
    """A simulator whose work goes through jobs.

    That is so where the user asks for a job store, or where the backend `is_remote` because a
    subclass overrides `run`. Such a `run` need not know the simulator's own arguments.
    """

    def __init__(self, simulator: Simulator, is_remote: bool) -> None:
        super().__init__(simulator.backend, **simulator.run_options)
        self._simulator, self.is_remote, self.job_size = simulator, is_remote, simulator.job_size

    @property
    def device(self) -> Device:
        return super().device if self.is_remote else self._simulator.device

    @property
    def is_hardware(self) -> bool:
        device = self._simulator.device
        return self.is_remote and states_errors(device.target) and not device.has_own_stages

    def settings(self) -> object:
        return self._simulator.device

    def describe(self) -> Device:
        return self._simulator.device

    def identity(self) -> list[object]:
        return self._simulator.identity()

    def shot_limit(self, width: int) -> int | None:
        return self._simulator.shot_limit(width)

    def check(self, compiled: CompiledCircuit, shots: int) -> None:
        if not self.is_remote:
            self._simulator.check(compiled, shots)

    def calibration(self, qubits: Set[int]) -> dict[str, object]:
        return self._simulator.calibration(qubits)

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        if self.is_remote:
            return super().prepare(parts, shots, seed)

        def submit(ticket: Ticket) -> Computed:
            run = self._simulator.count if ticket.wants_counts else self._simulator.simulate
            return Computed(run(parts, shots, seed, ticket.advance))

        return submit

    def is_refusal(self, error: Exception) -> bool:
        return not self.is_remote or super().is_refusal(error)

    def gather(
        self, compiled: CompiledCircuit, outcomes: Sequence[Outcome], shots: int
    ) -> Outcomes:
        return self._simulator.gather(compiled, outcomes, shots)


def tag_time(tag: str) -> int:
    """The Unix time at which a ticket's tag was made."""
    return int(tag.split("-")[1])


def bound_circuits(parts: Parts) -> list[QuantumCircuit]:
    """Each circuit at each of its rows, named by its place in the job."""
    circuits = [compiled.bind(row) for compiled, values in parts for row in values]
    for index, circuit in enumerate(circuits):
        circuit.name = f"{_NAME}{index}"
    return circuits


def final_state(state: Callable[[], str], final: Container[str]) -> str:
    """Ask for the state, less and less often, until it is a final one."""
    pause = _FIRST_SECONDS
    while (found := state()) not in final:
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_SECONDS)
    return found


def status_of(job: Any) -> str | None:
    """The name of the job's status, or None if it cannot be had."""
    with suppress(Exception):
        # IBM gives a string, and the others an enum.
        status = job.status()
        return getattr(status, "name", status)
    return None


def has_failed(job: JobHandle) -> bool:
    """Whether the provider says that the job ended without a result."""
    return status_of(job) in ("ERROR", "CANCELLED")


def _header(experiment: ExperimentResult) -> dict[str, object]:
    header = getattr(experiment, "header", None) or {}
    return header if isinstance(header, dict) else vars(header)


def _counts(result: Result, index: int) -> Outcome:
    """Bit strings as wide as the provider made them, or hex where it gave no width."""
    # Only counts are alike across providers: memory may be missing, in hex or in bits.
    try:
        counts = result.get_counts(index)
    except QiskitError:
        return None
    experiment = result.results[index]
    raw = getattr(experiment.data, "counts", None) or counts
    # Qiskit pads bit strings to the header's width, which would hide a missing bit.
    if isinstance(first := next(iter(raw), None), str) and re.fullmatch("[01 ]+", first):
        return dict(raw)
    if not _header(experiment).get("memory_slots"):
        counts = {hex(int(key, 2)): count for key, count in counts.items()}
    return dict(counts) or None


def is_transient(error: BaseException) -> bool:
    """Whether the error, or one behind it, is a broken connection or an overloaded server."""
    if status := http_status(error):
        return status in (408, 429) or status >= 500
    return bool(_names(error) & _BROKEN_CONNECTION)


def is_refusal(error: BaseException) -> bool:
    """Whether an error in submitting shows that no job was accepted."""
    if status := http_status(error):
        return 400 <= status < 500 and status != 408
    if _names(error) & _NEVER_CONNECTED:
        return True
    # An answer that could not be decoded may have been an acceptance.
    is_garbled = isinstance(error, JSONDecodeError | UnicodeError) or is_transient(error)
    return isinstance(error, ValueError | TypeError) and not is_garbled


def is_missing(error: BaseException) -> bool:
    """Whether an error in looking a job up shows that the provider does not have it."""
    is_named_so = isinstance(error, LookupError) or "NotFound" in type(error).__name__
    return is_named_so or http_status(error) == 404


def http_status(error: BaseException) -> int | None:
    for one in causes(error):
        response = getattr(one, "response", None)
        status = getattr(one, "status_code", None) or getattr(response, "status_code", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if isinstance(status, int) and status > 0:
            return status
    return None


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those behind it. IBM's runtime hides a cause, which leaves it as context."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _names(error: BaseException) -> set[str]:
    return {kind.__name__ for one in causes(error) for kind in type(one).__mro__}
