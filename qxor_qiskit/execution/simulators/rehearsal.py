"""Devices simulated under their noise: rehearsals, and the snapshots that IBM ships."""

import pickle
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import TYPE_CHECKING

import numpy as np
from qiskit.circuit import Measure, Parameter, QuantumCircuit
from qiskit.circuit.library import RGate, RZGate, RZZGate
from qiskit.providers import BackendV2, JobV1, Options
from qiskit.transpiler import InstructionProperties, Target

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.exceptions import BackendTooSmall
from qxor_qiskit.execution.adapter import BackendAdapter, CircuitsDone, Outcome, RunJob, Simulator
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit, Parts, RowSpan, Work
from qxor_qiskit.execution.cost import NOTHING, TOO_LARGE, Plan
from qxor_qiskit.execution.device import (
    AER_SIMULATOR,
    FAKE_DEVICE,
    Device,
    Terms,
    is_a,
    is_ibm,
    nmr_device,
)
from qxor_qiskit.execution.noisy.means import Route
from qxor_qiskit.execution.noisy.sharing import alike
from qxor_qiskit.execution.noisy.simulation import NoisySimulation
from qxor_qiskit.execution.raw.outcomes import Arrays, Counts, Outcomes
from qxor_qiskit.execution.raw.records import CallRecord, Setting
from qxor_qiskit.execution.simulators import aer_private
from qxor_qiskit.execution.simulators.aer import AerAdapter, noisy_cost
from qxor_qiskit.execution.simulators.device_noise import ModelNoise, StatedNoise
from qxor_qiskit.execution.transpilation.targets import with_channels

if TYPE_CHECKING:
    from qxor_qiskit.execution.simulators.learning import LearnedNoise

DeviceNoise = StatedNoise | ModelNoise
TOLERANCE = 1e-3
# Where the noisy engine has no route, Aer takes a circuit that it can do in this time.
MAX_AER_SECONDS = 600
_MAX_AER_QUBITS = 24
_USUAL_SHOTS = 1024
# No method takes so many two-qubit gates among qubits that each have so many partners.
_HOPELESS_GATES, _HOPELESS_PARTNERS = 5_000, _MAX_AER_QUBITS


# Of `fake:all-to-all`: round figures of the order that trapped ions reach, of no real machine.
ROTATION = InstructionProperties(duration=20e-6, error=3e-4)
ENTANGLER = InstructionProperties(duration=250e-6, error=5e-3)
READOUT = InstructionProperties(duration=300e-6, error=3e-3)


class Rehearsal(BackendV2):
    """A device's gates and noise, as they were when `rehearsal` was called.

    It holds no connection and no credentials. Its `run` takes any transpiled circuit, on Aer.

    Parameters
    ----------
    facts : Device
        Its name, what circuits are compiled for, and its limits and prices.
    noise : StatedNoise or ModelNoise
        Its errors.
    tolerance : float
        The most by which an expectation value may be off, where the simulation truncates.

    Attributes
    ----------
    learned : LearnedNoise or None
        What it took from a record, and how well that fits. It prints as a summary.
    """

    learned: "LearnedNoise | None" = None

    def __init__(self, facts: Device, noise: DeviceNoise, tolerance: float = TOLERANCE) -> None:
        super().__init__(name=facts.name)
        self.noise, self.tolerance = noise, tolerance
        # Angles are simulated as they are, not wrapped into the device's limits.
        self.facts = replace(
            facts,
            target=with_channels(facts.target),
            noisy_gates=noise.noisy_gates,
            binds_first=False,
            final_target=None,
        )

    def __deepcopy__(self, memo: dict[int, object]) -> "Rehearsal":
        # Nothing in it changes, and clones of a model then share what has been worked out.
        return self

    def __repr__(self) -> str:
        return f"<{self.name}>"

    @property
    def target(self) -> Target:
        """The device's gates, couplers and stated errors."""
        return self.facts.target

    @property
    def max_circuits(self) -> int | None:
        """The most circuits that the device takes in one job."""
        return self.facts.terms.max_circuits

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
        noisy = list(map(self.noise.aer_circuit, circuits))
        return _on_aer(self.noise, used).run(noisy, **dict(self.options) | options)

    @classmethod
    def _default_options(cls) -> Options:
        return Options(shots=1024, memory=False, seed_simulator=None)


class RehearsalAdapter(Simulator):
    """For a `Rehearsal` or a snapshot.

    An outcome is the `bits` and `counts` that were drawn, or else the circuit's observables.
    """

    is_noisy = True
    joins_jobs = True
    # A snapshot's rehearsal, with the noise model that the snapshot had when that was made.
    _twin: tuple[object, Rehearsal] | None = None

    @property
    def device(self) -> Device:
        return self._rehearsal.facts

    def identity(self) -> list[object]:
        return [self._rehearsal.noise.identity(), self._rehearsal.tolerance]

    def obstacle(self, circuit: QuantumCircuit) -> str | None:
        if circuit.num_qubits <= _HOPELESS_PARTNERS or len(circuit) < _HOPELESS_GATES:
            return None
        pairs = [frozenset(step.qubits) for step in circuit.data if len(step.qubits) == 2]
        if (
            len(pairs) < _HOPELESS_GATES
            or 2 * len(set(pairs)) < _HOPELESS_PARTNERS * circuit.num_qubits
        ):
            return None
        return (
            f"this circuit is too large to simulate with noise: {len(pairs):,} gates join "
            f"{len(set(pairs)):,} pairs of qubits. A plan still gives its price"
        )

    def simulate(
        self, parts: Parts, shots: int, seed: int, report: CircuitsDone, draws: bool = False
    ) -> list[Outcome]:
        # Circuits at equal rows get the same source, by which `alike` knows them.
        sources = {(rows.shape, rows.tobytes()): rows.__getitem__ for _, rows in parts}
        work = [
            Work(one, len(rows), sources[rows.shape, rows.tobytes()], Setting((), ()))
            for one, rows in parts
        ]
        spans = [RowSpan(at, 0, item.count) for at, item in enumerate(work)]
        return self.runner(work, shots, report, draws)(spans, shots, seed)

    def count(self, parts: Parts, shots: int, seed: int, report: CircuitsDone) -> list[Outcome]:
        return self.simulate(parts, shots, seed, report, draws=True)

    def runner(self, work: Sequence[Work], shots: int, report: CircuitsDone, draws: bool) -> RunJob:
        tables: dict[int, FloatArray] = {}
        # Twirls are prepared in turn, so that a refusal does not wait for them all.
        unprepared = set() if draws else {item.setting.twirl for item in work}

        def run(spans: Sequence[RowSpan], own_shots: int, seed: int) -> list[Outcome]:
            rng, outcomes = np.random.default_rng(seed), list[Outcome]()
            for at, start, stop in spans:
                item = work[at]
                if (twirl := item.setting.twirl) in unprepared:
                    unprepared.remove(twirl)
                    for bases in alike(work, dict(self._simulations(work, twirl)), shots):
                        tables.update(bases.tables(report))
                simulation = self._simulation(item.compiled)
                values = item.rows(np.arange(start, stop))
                found: FloatArray | Counts | None = None
                if at in tables:
                    found = simulation.observed(tables[at][start:stop], own_shots, rng)
                while found is None:
                    route = simulation.route(values, len(values), own_shots, draws=draws)
                    if route.seconds < np.inf:
                        found = simulation.run(route, values, own_shots, rng, report)
                    else:
                        found = self._simulate_on_aer(item, values, own_shots, rng, report)
                outcomes += found.to_outcomes() if isinstance(found, Counts) else list(found)
            return outcomes

        return run

    def gather(
        self, compiled: CompiledCircuit, outcomes: Sequence[Outcome], shots: int
    ) -> Outcomes:
        if not isinstance(outcomes[0], dict):
            return Arrays.of("means", outcomes, shots, compiled.observables)
        return Counts.from_outcomes(outcomes)

    def cost(self, work: Sequence[Work], shots: int) -> Plan:
        plan, latest, shared = NOTHING, NOTHING, set[CompiledCircuit]()
        for bases in alike(work, dict(self._simulations(work, 0)), shots):
            if route := bases.planned_route():
                plan += _plan_of(route)
                shared.update(work[at].compiled for at in bases.simulations)
        # Each later twirl of a circuit costs what its first does.
        for item in work:
            if not item.setting.twirl:
                latest = NOTHING if item.compiled in shared else self._cost_alone(item, shots)
            plan += latest
        return plan

    def gradient_seconds(self, compiled: CompiledCircuit) -> float:
        return self._simulation(compiled).adjoint_seconds

    def gradient(
        self, compiled: CompiledCircuit, values: FloatArray, cotangent: FloatArray
    ) -> FloatArray:
        return self._simulation(compiled).gradient(values, cotangent)

    @property
    def _rehearsal(self) -> Rehearsal:
        if isinstance(self.backend, Rehearsal):
            return self.backend
        model = self.option("noise_model")
        if self._twin is None or self._twin[0] is not model:
            self._twin = model, Rehearsal(self.describe(), _noise_of(self, self.backend.target))
        return self._twin[1]

    def _simulation(self, compiled: CompiledCircuit) -> NoisySimulation:
        twin = self._rehearsal
        noise = twin.noise.under(compiled.by_service)
        make = partial(NoisySimulation, compiled, noise, twin.tolerance)
        return compiled.derived(NoisySimulation, make)

    def _simulations(
        self, work: Sequence[Work], twirl: int
    ) -> Iterator[tuple[int, NoisySimulation]]:
        """Those of one twirl, each with the index of its work."""
        own = {at: item.compiled for at, item in enumerate(work) if item.setting.twirl == twirl}
        # Lazy, so that they are built in the caller: a prediction has a limit on its call depth.
        return zip(own, map(self._simulation, own.values()), strict=True)

    def _cost_alone(self, work: Work, shots: int) -> Plan:
        sample = work.rows(np.arange(min(work.count, self.job_size)))
        route = self._simulation(work.compiled).route(sample, work.count, shots, is_example=True)
        if route.seconds < np.inf:
            return _plan_of(route)
        return TOO_LARGE if self._refusal(work, shots) else noisy_cost(work, shots)

    def _simulate_on_aer(
        self,
        work: Work,
        values: FloatArray,
        shots: int,
        rng: np.random.Generator,
        report: CircuitsDone,
    ) -> Counts:
        if refusal := self._refusal(work, shots):
            raise BackendTooSmall(refusal)
        compiled = work.compiled
        noise = self._rehearsal.noise.under(compiled.by_service)
        aer = AerAdapter(_on_aer(noise, compiled.active_qubits))
        noisy = replace(compiled, circuit=noise.aer_circuit(compiled.circuit))
        limit = aer.shot_limit(len(compiled.active_qubits)) or shots
        tables = [Counter[str]() for _ in values]
        for row, table in zip(values, tables, strict=True):
            for share in np.diff([*range(0, shots, limit), shots]).tolist():
                seed = int(rng.integers(2**53))
                table.update(aer.simulate([(noisy, row[None])], share, seed, report)[0])
            report(1)
        return Counts.from_dicts(tables, compiled.circuit.num_clbits)

    def _refusal(self, work: Work, shots: int) -> str | None:
        """Where the noisy engine has no route: why Aer cannot take over, unless it can."""
        compiled, width, advice = work.compiled, len(work.compiled.active_qubits), ""
        if width <= _MAX_AER_QUBITS:
            seconds = noisy_cost(replace(work, count=1), shots or _USUAL_SHOTS).simulation_seconds
            if seconds > MAX_AER_SECONDS:
                advice = f". Aer would take about {seconds / 60:,.0f} minutes for each circuit"
            elif shots:
                return None
            else:
                advice = ", or set `shots` for a slow run on Aer"
        return (
            f"{self.name} cannot simulate this circuit: its {compiled.two_qubit_gates:,} "
            f"two-qubit gates entangle {width} qubits too strongly. Use fewer qubits, fewer "
            f"layers, a shorter time or observables on fewer qubits{advice}"
        )


def rehearse(
    adapter: BackendAdapter,
    tolerance: float = TOLERANCE,
    noise_scale: float = 1.0,
    measured: Sequence[CallRecord] | None = None,
) -> BackendV2:
    """A simulation of the adapter's device, fitted to any `measured` calls and then scaled."""
    backend = adapter.backend
    _refuse_kept_qubits(getattr(getattr(adapter, "sampler", None), "options", None))
    argument = "`measured`" if measured is not None else "`noise_scale`" * (noise_scale != 1)
    if machine := nmr_device(backend):
        from qxor_nmr.backend import NMRBackend

        if argument:
            raise ValueError(f"{argument} does not apply to an NMR machine: edit its device file")
        # The field drifts with every acquisition, and a deep copy would share its clock.
        is_model = not adapter.is_remote
        return pickle.loads(pickle.dumps(backend)) if is_model else NMRBackend(machine, seed=0)
    if isinstance(backend, Rehearsal):
        facts, noise, learned = backend.facts, backend.noise, backend.learned
    else:
        # A Sampler on a snapshot runs here, but its rehearsal stands for the device.
        is_hardware = adapter.device.is_hardware or is_ibm(backend)
        name = f"rehearsal of {adapter.name}"
        facts = replace(adapter.device, name=name, is_hardware=is_hardware)
        if is_a(backend, AER_SIMULATOR):
            facts = replace(facts, terms=Terms())
        noise, learned = _noise_of(adapter, facts.target), None
    if argument:
        if isinstance(noise, ModelNoise):
            raise ValueError(
                f"{argument} needs a device that states its errors, but {adapter.name} has an Aer "
                "noise model, which is simulated as written"
            )
        if measured is not None:
            from qxor_qiskit.execution.simulators.learning import learn

            noise, learned = learn(noise, measured)
        noise = noise.scaled(noise_scale) if noise_scale != 1 else noise
    twin = Rehearsal(facts, noise, tolerance)
    twin.learned = learned
    return twin


def ideal_device(width: int, tolerance: float = TOLERANCE) -> Rehearsal:
    """A rehearsal without noise, for shallow circuits whose light cones are too wide to hold."""
    target = Target.from_configuration(["u", "cx", "rzz", "measure"], width)
    return Rehearsal(
        Device(name="the ideal simulation", target=target), StatedNoise(target), tolerance
    )


def all_to_all_device(n_qubits: int) -> Rehearsal:
    """A simulator with r, rz and rzz on every pair, depolarising noise and readout error."""
    theta, phi = Parameter("theta"), Parameter("phi")
    qubits = [(qubit,) for qubit in range(n_qubits)]
    target = Target(num_qubits=n_qubits)
    target.add_instruction(RZGate(theta), dict.fromkeys(qubits, InstructionProperties(0.0, 0.0)))
    target.add_instruction(RGate(theta, phi), dict.fromkeys(qubits, ROTATION))
    target.add_instruction(
        RZZGate(theta), dict.fromkeys(permutations(range(n_qubits), 2), ENTANGLER)
    )
    target.add_instruction(Measure(), dict.fromkeys(qubits, READOUT))

    source = "assumed round figures, of no real machine"
    facts = Device(name="fake_all_to_all", target=target, source=source)
    return Rehearsal(facts, StatedNoise(target))


def _plan_of(route: Route) -> Plan:
    return Plan(simulation=(route.description,), simulation_seconds=route.seconds)


def _refuse_kept_qubits(options: object) -> None:
    if getattr(getattr(options, "execution", None), "init_qubits", None) is False:
        raise ValueError(
            "a rehearsal cannot simulate the sampler's option `execution.init_qubits`: to do "
            "without it, rehearse the sampler's backend"
        )


def _noise_of(adapter: BackendAdapter, target: Target) -> DeviceNoise:
    backend = adapter.backend
    is_simulator = is_a(backend, AER_SIMULATOR) or is_a(backend, FAKE_DEVICE)
    if is_simulator and adapter.has_noise_model:
        model, own = adapter.option("noise_model"), getattr(backend, "sim", None)
        # The model that a snapshot builds when it first runs is not the user's. It has no idle
        # decay, and may have the readout error twice.
        if not (own and own.options.noise_model is model):
            return ModelNoise(aer_private.snapshot(model))
    costs = (cost for places in target.values() for cost in places.values())
    if is_a(backend, AER_SIMULATOR) or not any(cost and cost.error for cost in costs):
        raise ValueError(f"{adapter.name} states no error rates, so its noise cannot be simulated")
    return StatedNoise(target, backend)


def _on_aer(noise: DeviceNoise, qubits: set[int]) -> BackendV2:
    from qiskit_aer import AerSimulator

    return AerSimulator(noise_model=noise.aer_model(qubits))
