"""Aer's simulator: parameters are bound in bulk."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
from qiskit.circuit import ControlledGate, Parameter, ParameterExpression, QuantumCircuit
from qiskit.providers import BackendV2
from qiskit.quantum_info import PauliList
from qiskit.result import Result
from qiskit.result.models import ExperimentResult
from qiskit.transpiler import Target

from qxor_common.expressions import evaluate
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.transforms.rewriting import name_angles
from qxor_qiskit.exceptions import BackendTooSmall
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit, Work
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.providers.aer.noise import ModelNoise
from qxor_qiskit.execution.providers.aer.private_api import compiled_in, draw_counts, noise_on
from qxor_qiskit.execution.providers.aer.probabilities import saving_probabilities
from qxor_qiskit.execution.providers.aer.target import simulator_target
from qxor_qiskit.execution.providers.base import Computed, Outcome, Parts, Provider, Submit
from qxor_qiskit.execution.providers.counts import exact_means

MAX_DENSITY_QUBITS = 13
MAX_UNSAMPLED_WEIGHT = 20
# Up to here a circuit is too small to share among cores, so each core takes circuits of its own.
_SMALL_QUBITS = 10
# Up to here a density matrix is the quickest way to simulate any noise.
_SMALL_NOISY_QUBITS = 6
# Without a density matrix, one run of these gives one random branch.
_BRANCHING = frozenset({"reset", "initialize", "kraus", "quantum_channel"})
# Where Aer samples noise shot by shot, shot k of a job's circuit i has the seed s + 2113 i + k.
# With more shots than that, neighbouring rows would share their noise.
_UNSHARED_SHOTS = 2048
_DENSE_METHODS = ("automatic", "statevector", "density_matrix")
# Roughly what a noisy gate takes on one core, for each number in the state.
_ENTRY_SECONDS, _AMPLITUDE_SECONDS = 1.5e-9, 6e-9


class Template(NamedTuple):
    """A circuit whose every angle is a parameter, since Aer binds expressions one by one.

    Without `angles`, it is the compiled circuit itself, bound for each row before it is sent.
    """

    circuit: QuantumCircuit
    angles: dict[Parameter, ParameterExpression]

    def experiments(
        self, compiled: CompiledCircuit, values: FloatArray
    ) -> list[tuple[QuantumCircuit, dict[Parameter, list[float]]]]:
        """Circuits, each with its entry of `parameter_binds`."""
        if not self.angles:
            rows = compiled.select(values)
            return [(self.circuit.assign_parameters(row), {}) for row in rows]
        table = evaluate(list(self.angles.values()), compiled.parameters, values)
        return [(self.circuit, dict(zip(self.angles, table.T.tolist(), strict=True)))]


def _make_template(simulated: QuantumCircuit) -> Template:
    unbound = (step.operation for step in simulated.data if step.is_parameterized())
    if any(isinstance(gate, ControlledGate) for gate in unbound):
        # Aer's bulk binding passes over controlled rotations, and runs them with wrong angles.
        return Template(simulated, {})
    if not simulated.parameters:
        return Template(simulated, {})
    circuit, angles = name_angles(simulated, set(simulated.parameters), "Aer's angle")
    return Template(circuit, angles)


class AerProvider(Provider):
    """Aer draws the shots: for small circuits, from the probabilities that it first computes."""

    job_size = 2000
    binds_first = False
    _compiled_for: list[object] | None = None
    _noise: ModelNoise | None = None

    @cached_property
    def target(self) -> Target:
        described = simulator_target(self.backend, noise := self._model_noise)
        self.has_fixed_layout = described.has_fixed_layout
        self.noisy_gates = noise.noisy_gates if noise else frozenset()
        return described.target

    @property
    def _model_noise(self) -> ModelNoise | None:
        if (model := self._option("noise_model")) is None:
            return None
        if self._noise is None or self._noise.model is not model:
            self._noise = ModelNoise(model)
        return self._noise

    def refresh(self) -> bool:
        # Gates compiled before `set_options(noise_model=...)` could escape the new noise.
        noise = self._option("noise_model")
        stated = self.backend.configuration()
        current = [self._option("method"), stated.coupling_map, stated.basis_gates]
        current.append(noise and compiled_in(noise))
        if current == self._compiled_for:
            return False
        self._compiled_for = current
        vars(self).pop("target", None)
        return True

    def identity(self) -> list[object]:
        settings = [one for one in super().identity() if cast(tuple, one)[0] != "noise_model"]
        return [*settings, noise.identity()] if (noise := self._model_noise) else settings

    def max_shots(self, width: int) -> int | None:
        declared = super().max_shots(width)
        if self._samples_noise(width):
            return min(declared or _UNSHARED_SHOTS, _UNSHARED_SHOTS)
        return declared

    def check(self, compiled: CompiledCircuit) -> None:
        from qiskit_aer.backends.backend_utils import MAX_QUBITS_STATEVECTOR

        width, method = len(compiled.active_qubits), self._option("method")
        widest = MAX_QUBITS_STATEVECTOR // (2 if method == "density_matrix" else 1)
        # Without parameters it may be a Clifford circuit, which Aer can run at any width.
        is_dense = method in _DENSE_METHODS and compiled.circuit.parameters
        if is_dense and width > widest and not self.is_remote:
            raise BackendTooSmall(
                f"{self.name} has memory for {widest} qubits, but this circuit uses {width}: use "
                + ("`rehearsal(backend)`" if self._is_noisy else 'method="matrix_product_state"')
            )

    def simulation_cost(self, work: Work, is_adjoint: bool = False) -> Plan:
        if self.is_remote or not self._is_noisy or self._option("method") not in _DENSE_METHODS:
            return Plan()
        how, seconds = self.circuit_cost(work.compiled)
        return Plan(simulation=(how,), simulation_seconds=work.count * seconds)

    def circuit_cost(self, compiled: CompiledCircuit) -> tuple[str, float]:
        """How Aer simulates one noisy circuit, and in about how many seconds."""
        width = len(compiled.active_qubits)
        how, seconds = "Aer's density matrix", 4**width * _ENTRY_SECONDS
        if self.shots and self._samples_noise(width):
            how, seconds = "Aer, shot by shot", self.shots * (2**width + 200) * _AMPLITUDE_SECONDS
        return how, len(compiled.circuit) * (seconds + 3e-6)

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        if self.is_remote:
            # An overridden `run` need not know Aer's own arguments.
            return super().prepare(parts, shots, seed)
        if not all(self._has_cheap_probabilities(compiled) for compiled, _ in parts):
            return self._simulation(parts, False, shots=shots, seed_simulator=seed)
        simulate = self._probabilities(parts)

        def draw() -> Computed:
            saved = [vars(one.data)["0"] for one in _experiments(simulate().result())]
            return Computed(draw_counts(saved, shots, seed))

        return draw

    def read(self, result: Result) -> list[Outcome] | dict[int, Outcome]:
        if self.is_remote or isinstance(result, Computed):
            return super().read(result)
        return [one.data.counts for one in _experiments(result)]

    def _has_cheap_probabilities(self, compiled: CompiledCircuit) -> bool:
        from qiskit_aer.backends.backend_utils import BASIS_GATES

        width, gates = len(compiled.active_qubits), compiled.circuit.count_ops().keys()
        if self._samples_noise(width):
            return False
        if self._is_noisy:
            known = {"measure", "barrier", *_BRANCHING, *BASIS_GATES["density_matrix"]}
            widest = _SMALL_QUBITS if gates & _BRANCHING else _SMALL_NOISY_QUBITS
            return width <= widest and gates <= known
        pure_or_mixed = "density_matrix" if gates & _BRANCHING else "statevector"
        return width <= _SMALL_QUBITS and self._option("method") in ("automatic", pure_or_mixed)

    def _is_mixed(self, compiled: CompiledCircuit) -> bool:
        return self._is_noisy or not _BRANCHING.isdisjoint(compiled.circuit.count_ops())

    def _probabilities(self, parts: Parts) -> Submit:
        # Any other method would sample the noise.
        is_mixed = any(self._is_mixed(compiled) for compiled, _ in parts)
        method = {"method": "density_matrix"} if is_mixed else {}
        return self._simulation(parts, True, shots=1, **method)

    def _simulation(self, parts: Parts, saves: bool, **options: object) -> Submit:
        qubits = frozenset().union(*(compiled.active_qubits for compiled, _ in parts))
        backend, options = self.backend, {**self.run_options, **options}
        if noise := options.get("noise_model", backend.options.noise_model):
            options["noise_model"] = noise_on(noise, qubits)
        pairs = []
        for compiled, values in parts:
            templates = self._templates.setdefault(compiled, {})
            if saves not in templates:
                templates[saves] = _make_template(
                    saving_probabilities(compiled, noise, _saved_bits(compiled))
                    if saves
                    else compiled.circuit
                )
            pairs += templates[saves].experiments(compiled, values)
        circuits, binds = map(list, zip(*pairs, strict=True))
        width = max(len(compiled.active_qubits) for compiled, _ in parts)
        if width <= _SMALL_QUBITS:
            options["max_parallel_experiments"] = self._option("max_parallel_experiments") or 0
            if self.shots and all(binds) and not self._samples_noise(width):
                options["runtime_parameter_bind_enable"] = True
        return lambda: backend.run(circuits, parameter_binds=binds, **options)

    @cached_property
    def _templates(self) -> WeakKeyDictionary[CompiledCircuit, dict[bool, Template]]:
        """By circuit, and by whether it saves probabilities."""
        return WeakKeyDictionary()

    def _samples_noise(self, width: int) -> bool:
        """Whether Aer may run each shot by itself. Its automatic method does on wide circuits."""
        method = self._option("method")
        is_wide = method == "automatic" and 2**width >= _UNSHARED_SHOTS
        return self._is_noisy and (is_wide or method not in ("automatic", "density_matrix"))

    @property
    def _is_noisy(self) -> bool:
        noise = self._option("noise_model")
        return noise is not None and not noise.is_ideal()


class AerExpectationProvider(AerProvider):
    """The limit of infinitely many shots, with the noise model and its readout error."""

    def __init__(self, backend: BackendV2, shots: int | None) -> None:
        super().__init__(backend, shots)
        self.shots = None
        self.is_remote = False

    def check(self, compiled: CompiledCircuit) -> None:
        super().check(compiled)
        width = len(compiled.active_qubits)
        if self._is_mixed(compiled) and width > MAX_DENSITY_QUBITS:
            raise BackendTooSmall(
                f"noise without shots takes a density matrix, of at most {MAX_DENSITY_QUBITS} "
                f"qubits, but this circuit uses {width}: set `shots`, or use `rehearsal`"
            )
        if (weight := compiled.observables.z.sum(axis=1).max()) > MAX_UNSAMPLED_WEIGHT:
            raise ValueError(
                f"without shots, Aer reads observables on at most {MAX_UNSAMPLED_WEIGHT} qubits, "
                f"but one acts on {weight}: set `shots`"
            )

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        return self._probabilities(parts)

    def read(self, result: Result) -> list[Outcome]:
        return [vars(one.data) for one in _experiments(result)]

    def reduce(self, compiled: CompiledCircuit, records: Sequence[Outcome]) -> FloatArray:
        observables, groups = compiled.observables, _saved_bits(compiled)
        if len(groups) == 1 and len(groups[0]) == observables.num_qubits:
            return exact_means([record["0"] for record in records], observables)
        columns = []
        for index, bits in enumerate(groups):
            own = (
                observables[[index]].on(bits)
                if isinstance(observables, BitStrings)
                else PauliList("Z" * len(bits))
            )
            columns.append(exact_means([record[str(index)] for record in records], own))
        return np.hstack(columns)


def _saved_bits(compiled: CompiledCircuit) -> list[list[int]]:
    """All bits together where they are few, or else those of each observable."""
    if compiled.circuit.num_clbits <= _SMALL_QUBITS or compiled.observables.z.all():
        return [list(range(compiled.circuit.num_clbits))]
    return [np.flatnonzero(mask).tolist() for mask in compiled.observables.z]


def _experiments(result: Result) -> list[ExperimentResult]:
    if not result.success:
        # The status repeats the cause for every circuit.
        raise RuntimeError(f"the simulation failed: {result.status.split(' [Experiment 1]')[0]}")
    return result.results
