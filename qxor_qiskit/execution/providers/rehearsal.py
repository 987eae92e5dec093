"""Devices simulated under their noise: rehearsals, and the snapshots that IBM ships."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.providers import BackendV2, JobV1, Options
from qiskit.transpiler import Target

from qxor_nmr.device import NMRDevice
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.exceptions import BackendTooSmall
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit, Work
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.known import FAKE_DEVICE, is_a
from qxor_qiskit.execution.noisy.simulation import NoisySimulation
from qxor_qiskit.execution.providers.aer import private_api
from qxor_qiskit.execution.providers.aer.noise import ModelNoise, StatedNoise
from qxor_qiskit.execution.providers.aer.provider import AerProvider
from qxor_qiskit.execution.providers.base import Computed, Outcome, Parts, Provider, Submit
from qxor_qiskit.execution.providers.cloud.terms import Terms
from qxor_qiskit.execution.providers.targets import with_channels

AER_SIMULATOR = "qiskit_aer:AerSimulator"
DeviceNoise = StatedNoise | ModelNoise
TOLERANCE = 1e-3
# Where the noisy engine has no route, Aer takes a circuit that it can do in this time.
MAX_AER_SECONDS = 600
_MAX_AER_QUBITS = 24
_USUAL_SHOTS = 1024


class Rehearsal(BackendV2):
    """A device's gates and noise, as they were when `rehearsal` was called.

    It holds no connection and no credentials. Its `run` takes any transpiled circuit, on Aer.

    Parameters
    ----------
    name : str
        What plans and messages call it.
    target : Target
        What circuits are compiled for.
    noise : StatedNoise or ModelNoise
        Its errors.
    tolerance : float
        The most by which an expectation value may be off, where the simulation truncates.
    """

    limits_zz_angle = has_fixed_layout = False
    max_circuits: int | None = None
    max_shots: int | None = None
    terms = Terms()

    def __init__(
        self, name: str, target: Target, noise: DeviceNoise, tolerance: float = TOLERANCE
    ) -> None:
        super().__init__(name=name)
        # Angles are simulated as they are, not wrapped into the device's limits.
        self._target, self.noise, self.tolerance = with_channels(target), noise, tolerance

    def __deepcopy__(self, memo: dict[int, object]) -> "Rehearsal":
        # Nothing in it changes, and clones of a model then share what has been worked out.
        return self

    def __repr__(self) -> str:
        return f"<{self.name}>"

    @property
    def target(self) -> Target:
        """The device's gates, couplers and stated errors."""
        return self._target

    def run(self, run_input: QuantumCircuit | Sequence[QuantumCircuit], **options: object) -> JobV1:
        """Run circuits on Aer, under the device's noise.

        Parameters
        ----------
        run_input : QuantumCircuit or list of them
            Transpiled for this backend.
        **options
            As for `AerSimulator.run`.

        Returns
        -------
        AerJob
        """
        circuits = [run_input] if isinstance(run_input, QuantumCircuit) else list(run_input)
        steps = ((one, step) for one in circuits for step in one.data if not step.is_directive())
        used = {one.find_bit(qubit).index for one, step in steps for qubit in step.qubits}
        return _on_aer(self.noise, used).run(circuits, **dict(self.options) | options)

    @classmethod
    def _default_options(cls) -> Options:
        return Options(shots=1024, memory=False, seed_simulator=None)


class RehearsalProvider(Provider):
    """For a `Rehearsal` or a snapshot. An outcome is the circuit's observables, shots included."""

    job_size = 2000
    binds_first = False
    is_noisy = True

    def __init__(self, backend: BackendV2, shots: int | None, **run_options: object) -> None:
        super().__init__(backend, shots, **run_options)
        self.shots, self.is_remote = shots, False
        self._listeners: list[Callable[[int], None]] = []
        self._model = self._option("noise_model")
        if isinstance(backend, Rehearsal):
            self.has_fixed_layout = backend.has_fixed_layout
            self.noisy_gates = backend.noise.noisy_gates

    @cached_property
    def target(self) -> Target:
        target = self.backend.target
        return target if isinstance(self.backend, Rehearsal) else with_channels(target)

    @cached_property
    def noise(self) -> DeviceNoise:
        return _noise_of(self)

    @property
    def limits_zz_angle(self) -> bool:
        if isinstance(self.backend, Rehearsal):
            return self.backend.limits_zz_angle
        return super().limits_zz_angle

    @property
    def tolerance(self) -> float:
        return self.backend.tolerance if isinstance(self.backend, Rehearsal) else TOLERANCE

    def identity(self) -> list[object]:
        return [self.noise.identity(), self.tolerance]

    def refresh(self) -> bool:
        model, self._model = self._model, self._option("noise_model")
        if model is not self._model:
            vars(self).pop("noise", None)
        return model is not self._model

    def simulation_cost(self, work: Work, is_adjoint: bool = False) -> Plan:
        simulation, compiled = self._simulation(work.compiled), work.compiled
        if is_adjoint:
            return Plan(simulation_seconds=work.count * simulation.adjoint_seconds)
        sample = work.rows(np.arange(min(work.count, self.job_size)))
        how, seconds, _ = simulation.route(sample, work.count, self.shots, is_example=True)
        if seconds == np.inf:
            return self._aer(compiled, self.shots).simulation_cost(work)
        return Plan(simulation=(how,), simulation_seconds=seconds)

    def can_differentiate(self, compiled: CompiledCircuit) -> bool:
        return self.shots is None and self._simulation(compiled).adjoint_seconds < np.inf

    def gradient(
        self, compiled: CompiledCircuit, values: FloatArray, cotangent: FloatArray
    ) -> FloatArray:
        return self._simulation(compiled).gradient(values, cotangent)

    @contextmanager
    def reporting(self, report: Callable[[int], None]) -> Iterator[None]:
        self._listeners.append(report)
        try:
            yield
        finally:
            self._listeners.remove(report)

    def _report(self, circuits: int) -> None:
        for listener in self._listeners:
            listener(circuits)

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        def simulate() -> Computed:
            rng = np.random.default_rng(seed)
            tables = [self._simulate(compiled, values, shots, rng) for compiled, values in parts]
            return Computed([row for table in tables for row in table.tolist()])

        return simulate

    def reduce(self, compiled: CompiledCircuit, records: Sequence[Outcome]) -> FloatArray:
        return np.array(records)

    def _simulate(
        self, compiled: CompiledCircuit, values: FloatArray, shots: int, rng: np.random.Generator
    ) -> FloatArray:
        simulation = self._simulation(compiled)
        while (route := simulation.route(values, len(values), shots)).seconds < np.inf:
            if (found := simulation.run(route, values, shots, rng, self._report)) is not None:
                return found
        aer = self._aer(compiled, shots)
        limit = aer.max_shots(len(compiled.active_qubits)) or shots
        total = np.zeros((len(values), len(compiled.observables)))
        for row in range(len(values)):
            for share in np.diff([*range(0, shots, limit), shots]).tolist():
                job = aer.prepare([(compiled, values[[row]])], share, int(rng.integers(2**53)))()
                total[row] += share * aer.reduce(compiled, list(aer.read(job.result())))[0]
            self._report(1)
        return total / shots

    def _aer(self, compiled: CompiledCircuit, shots: int | None) -> AerProvider:
        """The last resort, if even that can do it."""
        width, advice = len(compiled.active_qubits), ""
        if width <= _MAX_AER_QUBITS:
            aer = AerProvider(_on_aer(self.noise, compiled.active_qubits), shots or _USUAL_SHOTS)
            seconds = aer.circuit_cost(compiled)[1]
            if seconds > MAX_AER_SECONDS:
                advice = f". Aer would take about {seconds / 60:,.0f} minutes for each circuit"
            elif shots:
                return aer
            else:
                advice = ", or set `shots` for a slow run on Aer"
        raise BackendTooSmall(
            f"{self.name} cannot simulate this circuit: its {compiled.two_qubit_gates:,} "
            f"two-qubit gates entangle {width} qubits too strongly. Use fewer qubits, fewer "
            f"layers, a shorter time or observables on fewer qubits{advice}"
        )

    def _simulation(self, compiled: CompiledCircuit) -> NoisySimulation:
        if compiled not in self._simulations:
            self._simulations[compiled] = NoisySimulation(compiled, self.noise, self.tolerance)
        return self._simulations[compiled]

    @cached_property
    def _simulations(self) -> WeakKeyDictionary[CompiledCircuit, NoisySimulation]:
        return WeakKeyDictionary()


def rehearse(provider: Provider, tolerance: float = TOLERANCE) -> BackendV2:
    """A simulation of the provider's device."""
    backend = provider.backend
    if isinstance(device := getattr(backend, "device", None), NMRDevice):
        from qxor_nmr.backend import NMRBackend

        # The field drifts with every acquisition, and a deep copy would share its clock.
        is_model = not provider.is_remote
        return pickle.loads(pickle.dumps(backend)) if is_model else NMRBackend(device, seed=0)
    noise, target = _noise_of(provider), provider.target
    name = provider.name if isinstance(backend, Rehearsal) else f"rehearsal of {provider.name}"
    twin = Rehearsal(name, target, noise, tolerance)
    twin.limits_zz_angle = provider.limits_zz_angle
    twin.has_fixed_layout = provider.has_fixed_layout
    if not is_a(backend, AER_SIMULATOR):
        twin.max_circuits, twin.max_shots = backend.max_circuits, provider.max_shots(1)
        twin.terms = provider.terms
    return twin


def ideal_device(width: int, tolerance: float = TOLERANCE) -> Rehearsal:
    """One without noise, for shallow circuits whose light cones are too wide to hold."""
    target = Target.from_configuration(["u", "cx", "rzz", "measure"], width)
    return Rehearsal("the ideal simulation", target, StatedNoise(target), tolerance)


def _noise_of(provider: Provider) -> DeviceNoise:
    backend, target = provider.backend, provider.target
    if isinstance(backend, Rehearsal):
        return backend.noise
    is_simulator = is_a(backend, AER_SIMULATOR) or is_a(backend, FAKE_DEVICE)
    if is_simulator and (model := provider._option("noise_model")) and not model.is_ideal():
        return ModelNoise(private_api.snapshot(model))
    costs = (cost for places in target.values() for cost in places.values())
    if is_a(backend, AER_SIMULATOR) or not any(cost and cost.error for cost in costs):
        raise ValueError(f"{provider.name} states no error rates, so its noise cannot be simulated")
    return StatedNoise(target, backend)


def _on_aer(noise: DeviceNoise, qubits: set[int]) -> BackendV2:
    from qiskit_aer import AerSimulator

    return AerSimulator(noise_model=noise.aer_model(qubits))
