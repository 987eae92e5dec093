"""Any `BackendV2`, through `run` and counts. The other providers refine this one."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, TypeAlias
from weakref import WeakKeyDictionary

from qiskit.circuit import QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.providers import BackendV2
from qiskit.result import Result
from qiskit.result.models import ExperimentResult
from qiskit.transpiler import Target

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit, Work
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.known import is_ibm, is_ideal, runs_locally
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.providers.cloud.terms import Terms, ibm_terms, least
from qxor_qiskit.execution.providers.counts import check_counts, counted_means
from qxor_qiskit.execution.providers.failures import is_refusal, is_transient
from qxor_qiskit.execution.providers.targets import bounded_gates

DEFAULT_SHOTS = 4096
# Each circuit is named by its place in the job, which results may carry back.
_NAME = "qxor_"
# Backend options that do not decide a result's distribution.
_INCIDENTAL = re.compile("^shots$|seed|^memory$|timeout|progress|^max_parallel|^executor$")

# The circuits of one job: each one at each of its rows of values.
Parts = Sequence[tuple[CompiledCircuit, FloatArray]]

# What is kept of one circuit's result: counts, a distribution or a state, in a form for JSON.
Outcome: TypeAlias = Any


class JobHandle(Protocol):
    """What submitting returns. It may also have `job_id`, `status` and `cancel`.

    One of ours may also have `failures`, the reasons why some of its circuits have no outcome.
    """

    def result(self) -> Result: ...


# It may take the provider's own options as keywords.
Submit = Callable[..., JobHandle]


class Ticket(NamedTuple):
    """What is known of one submission, besides the job itself."""

    # Unique, and stored before the provider is called. It is "qxor-TIME-RANDOM".
    tag: str
    circuits: Sequence[CompiledCircuit]
    shots: int
    cost: Plan
    # Its share of the device time that the budget allows.
    max_seconds: float | None = None

    @property
    def earliest_time(self) -> int:
        """A Unix time before the submission, even if our clock is a day ahead."""
        return int(self.tag.split("-")[1]) - 24 * 3600


class Computed(NamedTuple):
    """Stands in for a job whose records are already there."""

    records: list[Outcome]

    def result(self) -> "Computed":
        return self


class Provider:
    """Submits circuits to a backend, and reads one outcome for each.

    Its attributes declare what the backend can do, so that execution need not ask its kind.
    """

    # Circuits per job where nothing states a limit. It bounds memory, and what a failure costs.
    job_size = 300
    # Whether qubit k belongs on physical qubit k, as it does on a molecule's spins.
    has_fixed_layout = False
    # The names and labels of the gates to which a user's noise model gives errors.
    noisy_gates: frozenset[str] = frozenset()
    # Whether the backend's own transpiler stages compile the whole circuit, angles unbound.
    has_own_stages = False
    # Whether repeating a gate multiplies its noise, as zero-noise extrapolation assumes.
    folding_scales_noise = True
    # Whether a record is a whole state, from which every Pauli is read.
    reads_states = False
    # The standard error of a value that is read without shots.
    error_without_shots = 0.0
    # Whether a transient failure may be tried again without the user's say.
    may_retry = True
    run_options: Mapping[str, object] = MappingProxyType({})
    # How many times longer than usual to wait after "too many requests".
    throttled_pause_factor = 1

    def __init__(self, backend: BackendV2, shots: int | None, **run_options: object) -> None:
        self.backend = backend
        self.shots: int | None = shots or DEFAULT_SHOTS
        self.run_options = run_options
        self.is_remote = not runs_locally(backend)

    def __getstate__(self) -> dict[str, object]:
        return {k: v for k, v in vars(self).items() if not isinstance(v, WeakKeyDictionary)}

    @property
    def name(self) -> str:
        return str(self.backend.name)

    @cached_property
    def target(self) -> Target:
        return self.backend.target

    @property
    def is_noisy(self) -> bool:
        """Whether results may differ from the exact ones by more than shot noise."""
        if self.is_remote or self.backend is None:
            return self.is_remote
        noise = self._option("noise_model")
        return not is_ideal(self.backend) or not (noise is None or noise.is_ideal())

    @property
    def final_target(self) -> Target:
        """What a circuit must keep to once all stages have run."""
        if hasattr(self.backend, "has_resonators") and self.backend.has_resonators():
            # IQM's last stage routes through these, which its ordinary target leaves out.
            return self.backend.target_with_resonators
        return self.target

    @property
    def limits_zz_angle(self) -> bool:
        return "rzz" in self.target and (
            "rzz" in bounded_gates(self.target) or is_ibm(self.backend)
        )

    @property
    def binds_first(self) -> bool:
        """Whether the provider's own transpiler stages, or its angle limits, need bound angles."""
        hooks = ("get_scheduling_stage_plugin", "get_translation_stage_plugin")
        has_stages = any(hasattr(self.backend, hook) for hook in hooks)
        return has_stages or bool(bounded_gates(self.target) - {"rzz"})

    @property
    def default_seed(self) -> int | None:
        """The seed that the user gave the backend itself."""
        return self._option("seed_simulator")

    @property
    def can_retrieve(self) -> bool:
        """Whether a job can be found again by its id."""
        return hasattr(self.backend, "retrieve_job")

    @cached_property
    def terms(self) -> Terms:
        """The service's limits and charges. A simulation of a device has that device's."""
        if is_ibm(self.backend):
            return ibm_terms(self.backend)
        shared = getattr(self.backend, "terms", None)
        return shared if isinstance(shared, Terms) else Terms()

    @property
    def circuits_in_flight(self) -> int:
        """How many circuits may be submitted before waiting for the first."""
        return 100_000 if self.is_remote else 1

    def max_circuits(self, shots: int) -> int | None:
        """The declared limit per job."""
        return least(self.backend.max_circuits, self.terms.circuits_per_job(shots))

    def max_shots(self, width: int) -> int | None:
        """The limit per job on a circuit that acts on `width` qubits."""
        return least(self._declared_shots, self.terms.max_shots)

    @cached_property
    def _declared_shots(self) -> int | None:
        # Providers agree on no one place for it.
        backend = self.backend
        limits = [getattr(backend, name, None) for name in ("max_shots", "MAX_SHOTS")]
        if hasattr(backend, "configuration"):
            limits.append(getattr(backend.configuration(), "max_shots", None))
        bounds = getattr(backend.options, "validator", {}).get("shots")
        if isinstance(bounds, tuple):
            limits.append(bounds[1])
        return min((limit for limit in limits if isinstance(limit, int) and limit), default=None)

    def device_seconds(self, circuit: QuantumCircuit) -> tuple[float, float] | None:
        """The time that a bound circuit takes, once and per shot, if the target can tell."""
        if self.shots is None:
            return None
        try:
            return 0.0, circuit.estimate_duration(self.target) + self.terms.repetition_seconds
        except QiskitError:
            return None

    def cost(self, compiled: CompiledCircuit, circuits: int, shots: int) -> Plan:
        """The cost of running it `circuits` times, with `shots` in all."""
        if compiled not in self._durations:
            self._durations[compiled] = self.device_seconds(compiled.example)
        times = self._durations[compiled]
        seconds = None if times is None else circuits * times[0] + shots * times[1]
        return Plan(circuits, shots, 0, circuits * compiled.two_qubit_gates, seconds)

    @cached_property
    def _durations(self) -> WeakKeyDictionary[CompiledCircuit, tuple[float, float] | None]:
        return WeakKeyDictionary()

    def simulation_cost(self, work: Work, is_adjoint: bool = False) -> Plan:
        """How a simulator will do the work, or its `gradient`, and about how long that takes."""
        return Plan()

    def can_differentiate(self, compiled: CompiledCircuit) -> bool:
        """Whether `gradient` gives what shifted circuits would."""
        return False

    def gradient(
        self, compiled: CompiledCircuit, values: FloatArray, cotangent: FloatArray
    ) -> FloatArray:
        """Of the observables weighted by `cotangent`, by each value. Shaped like `values`."""
        raise NotImplementedError

    def reporting(self, report: Callable[[int], None]) -> AbstractContextManager[None]:
        """Within this scope a simulator may tell `report` of further circuits done, mid-job."""
        return nullcontext()

    def setup_cost(self) -> Plan:
        """What the backend will spend by itself before the next job."""
        return Plan()

    def is_refusal(self, error: Exception) -> bool:
        """Whether an error in submitting shows that no job was accepted."""
        return is_refusal(error)

    def is_transient(self, error: Exception) -> bool:
        """Whether the same request may succeed later."""
        return is_transient(error)

    def identity(self) -> list[object]:
        """What decides results besides the backend's class and name: its settings, and noise."""
        settings = {**dict(getattr(self.backend, "options", {})), **self.run_options}
        return [
            (name, value)
            for name, value in sorted(settings.items())
            if not (value is None or callable(value) or _INCIDENTAL.search(name))
        ]

    def refresh(self) -> bool:
        """Take note of changes to the backend, and say whether circuits must be compiled anew."""
        return False

    def check_options(self, options: ExecutionOptions) -> None:
        """Refuse options that would not act on this backend."""

    def check(self, compiled: CompiledCircuit) -> None:
        """Refuse, before anything is submitted, a circuit that cannot run."""

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        """Build one job. Calling the result submits it, and does nothing else that could fail."""
        circuits = [compiled.bind(row) for compiled, values in parts for row in values]
        for index, circuit in enumerate(circuits):
            circuit.name = f"{_NAME}{index}"
        options = {**self.run_options, "shots": shots}
        # AQT's simulator takes a seed without declaring the option.
        if hasattr(self.backend.options, "seed_simulator") or hasattr(self.backend, "simulator"):
            options["seed_simulator"] = seed % 2**31
        return partial(self.backend.run, circuits, **options)

    def submit(self, prepared: Submit, ticket: Ticket) -> JobHandle:
        """Send the job. A provider that can `find` jobs labels it with the ticket's tag."""
        return prepared()

    def retrieve(self, job_id: str, ticket: Ticket) -> JobHandle:
        """The job with this id, if the provider `can_retrieve`."""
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
            return result.records
        outcomes = [_counts(result, index) for index in range(len(result.results))]
        names = [_header(one).get("name") for one in result.results]
        if not all(re.fullmatch(rf"{_NAME}\d+", str(name)) for name in names):
            return outcomes
        if len(set(names)) < len(names):
            raise RuntimeError(f"{self.name} returned two results for one circuit")
        return {int(str(k).removeprefix(_NAME)): v for k, v in zip(names, outcomes, strict=True)}

    def check_outcome(self, compiled: CompiledCircuit, outcome: Outcome) -> None:
        """Refuse an outcome that this circuit cannot have given."""
        if self.shots:
            check_counts(outcome, compiled.circuit.num_clbits, self.name)

    def reduce(self, compiled: CompiledCircuit, records: Sequence[Outcome]) -> FloatArray:
        """The circuit's observables, shaped (records, observables)."""
        return counted_means(records, compiled.observables)

    def _option(self, name: str) -> Any:
        return self.run_options.get(name, getattr(self.backend.options, name, None))


def _header(experiment: ExperimentResult) -> dict[str, object]:
    header = getattr(experiment, "header", None) or {}
    return header if isinstance(header, dict) else vars(header)


def _counts(result: Result, index: int) -> Outcome:
    # Only counts are alike across providers: memory may be missing, in hex or in bits.
    try:
        return dict(result.get_counts(index)) or None
    except QiskitError:
        return None
