"""Where a study's circuits run: on a simulation of the device, unless hardware is asked for."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias, TypeVar, cast

from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error

from qxor_common.checks import invalid
from qxor_common.progress import Progress, no_progress
from qxor_qiskit._typing import BackendLike, FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.by_name import get_backend, record_in, rehearsal
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.device import nmr_device
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.jobs.resuming import resumable
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.simulators.rehearsal import ideal_device
from qxor_qiskit.models.measuring.meter import Meter

T = TypeVar("T")
Confirm = Callable[[Plan], None]
Backends: TypeAlias = "BackendLike | Sequence[BackendLike] | Mapping[str, BackendLike]"


class Workload(NamedTuple):
    """What a cell measures. Unlike a model, it can go to another process and into a hash."""

    query: Query
    rows: FloatArray
    weights: FloatArray
    measure_once: bool = False

    def meter(self, executor: Executor) -> Meter:
        return Meter(executor, self.query, self.weights, self.measure_once)

    def exact_values(self) -> FloatArray:
        return self.meter(Executor()).exact_values(self.rows)


def open_backends(backends: Backends) -> dict[str, BackendLike]:
    """Backends by label, from one, a list or a mapping of names or objects."""
    if not isinstance(backends, Mapping):
        listed = backends if isinstance(backends, list | tuple) else [backends]
        seen: Counter[str] = Counter()
        backends = {}
        for backend in listed:
            label = backend if isinstance(backend, str) else _name(backend)
            seen[label] += 1
            backends[label if seen[label] == 1 else f"{label} ({seen[label]})"] = backend
    if not backends:
        raise invalid("backends", "one or more backends", backends)
    if any(map(record_in, backends.values())):
        raise ValueError("A study runs circuits of its own, so its backend cannot be a record")
    return {
        str(label): get_backend(backend) if isinstance(backend, str) else backend
        for label, backend in backends.items()
    }


def _name(backend: BackendLike) -> str:
    return "exact" if backend is None else str(getattr(backend, "name", type(backend).__name__))


def compile_only_executor(
    backend: BackendLike, options: ExecutionOptions | None = None
) -> Executor:
    """An executor that is only asked for circuits, never to run them."""
    # Options such as `max_shots` are refused without shots.
    return Executor(backend, None if backend is None or nmr_device(backend) else 1, None, options)


def simulated(
    backend: BackendLike, shots: int | None, options: ExecutionOptions | None
) -> tuple[BackendLike, ExecutionOptions]:
    """The quickest local stand-in for a backend, and the options without a budget or a store."""
    options = replace(options or ExecutionOptions(), budget=None, store=False, progress=False)
    is_aer = type(backend) is AerSimulator
    noise = cast(AerSimulator, backend).options.noise_model if is_aer else None
    is_noisy = isinstance(backend, GenericBackendV2) or (noise and not noise.is_ideal())
    is_rehearsed = is_noisy or nmr_device(backend) or Executor(backend, shots).is_remote
    return rehearsal(backend) if is_rehearsed else backend, options


def gate_noise(strength: float) -> AerSimulator:
    noise = NoiseModel(basis_gates=["u", "cx"])
    noise.add_all_qubit_quantum_error(depolarizing_error(strength / 10, 1), "u")
    noise.add_all_qubit_quantum_error(depolarizing_error(strength, 2), "cx")
    return AerSimulator(noise_model=noise)


def without_noise(
    work: Workload, progress: Progress = no_progress, stage: str = "Ideal features"
) -> FloatArray:
    """The ideal values to 0.001, also on chains whose light cones are too wide to hold."""

    def report(_: str, done: int, total: int) -> None:
        progress(stage, done, total)

    options = ExecutionOptions(optimization_level=1, progress=report)
    executor = Executor(ideal_device(work.query.circuit.num_qubits), options=options)
    return Meter(executor, work.query, work.weights).measure(work.rows)


def on_hardware(
    tasks: Sequence[tuple[Plan, Callable[[], T]]],
    options: ExecutionOptions | None,
    confirm: Confirm | None,
    progress: Progress,
) -> list[T]:
    """Run planned tasks as one call: one budget, one question, and no job repeated on resuming."""
    total = sum((plan for plan, _ in tasks), Plan())
    if options and options.budget:
        options.budget.check(total)
    if confirm and tasks:
        confirm(total)
    results = []
    with resumable():
        for _, task in tasks:
            results.append(task())
            progress("Hardware", len(results), len(tasks))
    return results
