"""Where a study's circuits run: on a simulation of the device, unless hardware is asked for."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, cast

from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator

from qxor_common.checks import invalid
from qxor_common.progress import Progress, no_progress
from qxor_nmr.device import NMRDevice
from qxor_qiskit._typing import BackendLike, FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.by_name import get_backend, rehearsal
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.fourier import measure_series, plan_series
from qxor_qiskit.execution.jobs.resuming import resumable
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.providers.rehearsal import ideal_device

Confirm = Callable[[Plan], None]
Backends: TypeAlias = "BackendLike | Sequence[BackendLike] | Mapping[str, BackendLike]"


@dataclass(frozen=True, eq=False)
class Workload:
    """A query and the values at which a study measures it."""

    query: Query
    rows: FloatArray
    weights: FloatArray
    measure_once: bool = False

    def plan(self, executor: Executor) -> Plan:
        if self.measure_once:
            return plan_series(executor, self.query)
        return executor.plan(self.query, len(self.query.plain_rows(self.rows)))

    def measure(self, executor: Executor) -> FloatArray:
        if self.measure_once:
            return measure_series(executor, self.query, self.rows).evaluate(self.rows)
        return executor.expectations(self.query, self.rows, self.weights)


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
    return {
        str(label): get_backend(backend) if isinstance(backend, str) else backend
        for label, backend in backends.items()
    }


def _name(backend: BackendLike) -> str:
    return "exact" if backend is None else str(getattr(backend, "name", type(backend).__name__))


def nmr_device(backend: BackendLike) -> NMRDevice | None:
    device = getattr(backend, "device", None)
    return device if isinstance(device, NMRDevice) else None


def compile_only_executor(
    backend: BackendLike, options: ExecutionOptions | None = None
) -> Executor:
    """An executor that is only asked for circuits, never to run them."""
    # Without shots, a noisy simulator would refuse a circuit too wide for a density matrix.
    return Executor(backend, None if backend is None or nmr_device(backend) else 1, None, options)


def simulate(
    work: Workload,
    backend: BackendLike,
    shots: int | None,
    seed: int,
    options: ExecutionOptions | None,
) -> FloatArray:
    """The expectation values under the backend's noise, computed on this machine."""
    options = replace(options or ExecutionOptions(), budget=None, store=False, progress=False)
    return work.measure(Executor(_simulator(Executor(backend)), shots, seed, options))


def without_noise(
    work: Workload, progress: Progress = no_progress, stage: str = "Ideal features"
) -> FloatArray:
    """The ideal values to 0.001, also on chains whose light cones are too wide to hold."""

    def report(_: str, done: int, total: int) -> None:
        progress(stage, done, total)

    options = ExecutionOptions(optimization_level=1, progress=report)
    executor = Executor(ideal_device(work.query.circuit.num_qubits), options=options)
    return executor.expectations(work.query, work.rows, work.weights)


def measure_on_hardware(
    tasks: Sequence[tuple[Executor, Workload]], confirm: Confirm | None, progress: Progress
) -> list[FloatArray]:
    """Run all tasks as one call: one budget, one question, and no job repeated after a failure."""
    total = sum((work.plan(executor) for executor, work in tasks), Plan())
    for executor, _ in tasks:
        if executor.options.budget:
            executor.options.budget.check(total)
    if confirm and tasks:
        confirm(total)
    results = []
    with resumable():
        for executor, work in tasks:
            results.append(work.measure(executor))
            progress("Hardware", len(results), len(tasks))
    return results


def _simulator(executor: Executor) -> BackendLike:
    """The quickest local route to what the executor's backend would give."""
    backend = executor.backend
    model = (
        cast(AerSimulator, backend).options.noise_model if type(backend) is AerSimulator else None
    )
    is_noisy = isinstance(backend, GenericBackendV2) or (model and not model.is_ideal())
    return rehearsal(backend) if is_noisy or executor.is_remote or nmr_device(backend) else backend
