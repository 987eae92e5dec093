"""What simulators and services share, and what an engine asks of a `Simulator`."""

import math
import re
from collections.abc import Callable, Sequence, Set
from functools import cached_property
from typing import Any, TypeAlias

from qiskit.circuit import QuantumCircuit
from qiskit.providers import BackendV2

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit, Parts, RowSpan, Work, parts_of
from qxor_qiskit.execution.cost import NOTHING, Plan, Prices
from qxor_qiskit.execution.device import Device, describe, is_ideal
from qxor_qiskit.execution.raw.outcomes import Arrays, Counts, Outcomes

# Backend options that do not decide a result's distribution.
_INCIDENTAL = re.compile("^shots$|seed|^memory$|timeout|progress|^max_parallel|^executor$")
# What is kept of one circuit's result: counts, a distribution or a state, in a form for JSON.
Outcome: TypeAlias = Any
# Told how many more circuits are done, during a long simulation.
CircuitsDone = Callable[[int], None]
# Gives the outcomes of one job, from its spans of work, its shots and its seed.
RunJob = Callable[[Sequence[RowSpan], int, int], list[Outcome]]


class BackendAdapter:
    """A user's backend, and the options that its `run` is to get.

    Wherever a method takes `shots`, 0 stands for the limit of infinitely many.
    """

    # Whether jobs may leave this machine, and so cost time or money.
    is_remote = False
    # Circuits per job where nothing states a limit. It bounds memory, and what a failure costs.
    job_size = 300

    def __init__(self, backend: BackendV2, **run_options: object) -> None:
        self.backend = backend
        self.run_options = run_options

    @property
    def name(self) -> str:
        return str(self.backend.name)

    @property
    def address(self) -> str | None:
        """A name by which `get_backend` opens a provider's device again."""
        return None

    @property
    def label(self) -> tuple[str, str]:
        """The backend's class and name, with which every stored key begins."""
        return type(self.backend).__qualname__, self.name

    @property
    def device(self) -> Device:
        """The same object for as long as circuits that were compiled for it stay valid."""
        return self._device

    @cached_property
    def _device(self) -> Device:
        return self.describe()

    def describe(self) -> Device:
        """Read the backend's facts, which may take a request to its provider."""
        return describe(self.backend, self.backend.target)

    @property
    def is_noisy(self) -> bool:
        """Whether results may differ from the exact ones by more than shot noise."""
        return self.is_remote or not is_ideal(self.backend) or self.has_noise_model

    @property
    def has_noise_model(self) -> bool:
        noise = self.option("noise_model")
        return noise is not None and not noise.is_ideal()

    @property
    def default_seed(self) -> int | None:
        """The seed that the user gave the backend itself."""
        return self.option("seed_simulator")

    def identity(self) -> list[object]:
        """What decides results besides `label`: the backend's settings, and its noise."""
        settings = {**dict(getattr(self.backend, "options", {})), **self.run_options}
        return [
            (name, value)
            for name, value in sorted(settings.items())
            if not (value is None or callable(value) or _INCIDENTAL.search(name))
        ]

    def option(self, name: str) -> Any:
        return self.run_options.get(name, getattr(self.backend.options, name, None))

    def shot_limit(self, width: int) -> int | None:
        """A limit per job, beyond the device's own, on a circuit of `width` active qubits."""
        return None

    def setup_cost(self) -> Plan:
        """What the backend will spend by itself before the next job."""
        return Plan()

    def prices(self, work: Sequence[Work], shots: int) -> Prices | None:
        """What the provider charges for this work, in jobs of these shots."""
        return self.device.terms.prices

    def obstacle(self, circuit: QuantumCircuit) -> str | None:
        """Why a logical circuit can be planned but not run, if that shows without compiling it."""
        return None

    def check(self, compiled: CompiledCircuit, shots: int) -> None:
        """Refuse, before anything is spent, a circuit that cannot run."""

    def gather(
        self, compiled: CompiledCircuit, outcomes: Sequence[Outcome], shots: int
    ) -> Outcomes:
        """The outcomes of one circuit at several rows, as arrays."""
        if shots:
            return Counts.from_dicts(outcomes, compiled.circuit.num_clbits)
        return Arrays.of("probabilities", outcomes)

    def stated_options(self) -> dict[str, object]:
        """The backend's own options, for a record. Text is left out, since it could be a secret."""
        settings = {**dict(getattr(self.backend, "options", {})), **self.run_options}
        numbers = ((name, one) for name, one in settings.items() if type(one) in (bool, int, float))
        return {name: one for name, one in numbers if not _INCIDENTAL.search(name)}

    def calibration(self, qubits: Set[int]) -> dict[str, object]:
        """What the device states of these qubits, for a record."""
        target = self.device.target
        stated = enumerate(target.qubit_properties or ())
        return {
            "gates": [
                [name, list(on), cost.error, cost.duration]
                for name, costs in target.items()
                for on, cost in costs.items()
                if on and cost and qubits >= set(on)
            ],
            "qubits": [[at, one.t1, one.t2] for at, one in stated if one and at in qubits],
        }


class Simulator(BackendAdapter):
    """Computes outcomes on this machine: nothing is queued, lost or paid for."""

    job_size = 2000
    # Whether jobs that a device's limits keep small are simulated together.
    joins_jobs = False

    def simulate(self, parts: Parts, shots: int, seed: int, report: CircuitsDone) -> list[Outcome]:
        """One outcome for each circuit and row, in order."""
        raise NotImplementedError

    def count(self, parts: Parts, shots: int, seed: int, report: CircuitsDone) -> list[Outcome]:
        """`simulate`, but with counts even where the values alone would be quicker."""
        return self.simulate(parts, shots, seed, report)

    def runner(self, work: Sequence[Work], shots: int, report: CircuitsDone, draws: bool) -> RunJob:
        """For all the jobs of some work, which may share a simulation. `draws` asks for counts."""
        run = self.count if draws else self.simulate
        return lambda spans, own_shots, seed: run(parts_of(work, spans), own_shots, seed, report)

    def cost(self, work: Sequence[Work], shots: int) -> Plan:
        """How the work will be simulated, and about how long that takes, where that is known."""
        return NOTHING

    def gradient_seconds(self, compiled: CompiledCircuit) -> float:
        """About how long `gradient` takes for a row, or infinity if there is none."""
        return math.inf

    def gradient(
        self, compiled: CompiledCircuit, values: FloatArray, cotangent: FloatArray
    ) -> FloatArray:
        """The derivative by each of `values`, of the observables weighted by `cotangent`."""
        raise NotImplementedError
