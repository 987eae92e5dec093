"""Aer's simulator: parameters are bound in bulk."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from qiskit.circuit import ControlledGate, Parameter, ParameterExpression, QuantumCircuit
from qiskit.quantum_info import PauliList
from qiskit.result.models import ExperimentResult

from qxor_common.expressions import evaluate
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.transforms.normal_form import STANDARD_GATES, normalise
from qxor_qiskit.circuits.transforms.rewriting import name_angles
from qxor_qiskit.exceptions import BackendTooSmall
from qxor_qiskit.execution.adapter import CircuitsDone, Outcome, Simulator
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit, Parts, Work
from qxor_qiskit.execution.cost import NOTHING, Plan
from qxor_qiskit.execution.device import Device, describe
from qxor_qiskit.execution.raw.outcomes import Arrays, Outcomes
from qxor_qiskit.execution.simulators.aer_private import (
    compiled_in,
    draw_counts,
    measurement_channels,
    noise_on,
)
from qxor_qiskit.execution.simulators.aer_target import simulator_target
from qxor_qiskit.execution.simulators.device_noise import ModelNoise

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel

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
# Roughly what a noisy gate takes on one core: in any case, and for each number in the state.
_GATE_SECONDS, _ENTRY_SECONDS, _AMPLITUDE_SECONDS = 3e-6, 1.5e-9, 6e-9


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


class AerAdapter(Simulator):
    """Without shots, Aer gives the probabilities, with its noise model and readout error.

    With shots it draws them: for small circuits, from the probabilities that it first computes.
    """

    _noise: ModelNoise | None = None
    _described: tuple[list[object], Device] | None = None

    @property
    def device(self) -> Device:
        # Gates compiled before `set_options(noise_model=...)` could escape the new noise.
        noise, stated = self.option("noise_model"), self.backend.configuration()
        settings = [self.option("method"), stated.coupling_map, stated.basis_gates]
        settings.append(noise and compiled_in(noise))
        if self._described is None or self._described[0] != settings:
            self._described = settings, self.describe()
        return self._described[1]

    def describe(self) -> Device:
        target, has_fixed_layout = simulator_target(self.backend, noise := self._model_noise)
        return replace(
            describe(self.backend, target),
            has_fixed_layout=has_fixed_layout,
            noisy_gates=noise.noisy_gates if noise else frozenset(),
            binds_first=False,
        )

    def identity(self) -> list[object]:
        settings = [one for one in super().identity() if cast(tuple, one)[0] != "noise_model"]
        return [*settings, noise.identity()] if (noise := self._model_noise) else settings

    def shot_limit(self, width: int) -> int | None:
        return _UNSHARED_SHOTS if self._samples_noise(width) else None

    def check(self, compiled: CompiledCircuit, shots: int) -> None:
        from qiskit_aer.backends.backend_utils import MAX_QUBITS_STATEVECTOR

        width, method = len(compiled.active_qubits), self.option("method")
        widest = MAX_QUBITS_STATEVECTOR // (2 if method == "density_matrix" else 1)
        # Without parameters it may be a Clifford circuit, which Aer can run at any width.
        if width > widest and method in _DENSE_METHODS and compiled.circuit.parameters:
            way_out = (
                "`rehearsal(backend)`" if self.has_noise_model else 'method="matrix_product_state"'
            )
            raise BackendTooSmall(
                f"{self.name} has memory for {widest} qubits, but this circuit uses {width}: use "
                + way_out
            )
        if shots:
            return
        if width > MAX_DENSITY_QUBITS and self._is_mixed(compiled):
            raise BackendTooSmall(
                f"noise without shots takes a density matrix, of at most {MAX_DENSITY_QUBITS} "
                f"qubits, but this circuit uses {width}: set `shots`, or use `rehearsal`"
            )
        if (weight := compiled.observables.z.sum(axis=1).max()) > MAX_UNSAMPLED_WEIGHT:
            raise ValueError(
                f"without shots, Aer reads observables on at most {MAX_UNSAMPLED_WEIGHT} qubits, "
                f"but one acts on {weight}: set `shots`"
            )

    def cost(self, work: Sequence[Work], shots: int) -> Plan:
        if not self.has_noise_model or self.option("method") not in _DENSE_METHODS:
            return NOTHING
        return sum((noisy_cost(item, shots, self.option("method")) for item in work), NOTHING)

    def simulate(self, parts: Parts, shots: int, seed: int, report: CircuitsDone) -> list[Outcome]:
        if shots and not all(self._has_cheap_probabilities(compiled) for compiled, _ in parts):
            results = self._run(parts, False, True, shots=shots, seed_simulator=seed)
            return [one.data.counts for one in results]
        # Any other method would sample the noise.
        is_mixed = any(self._is_mixed(compiled) for compiled, _ in parts)
        method = {"method": "density_matrix"} if is_mixed else {}
        saved = [vars(one.data) for one in self._run(parts, True, bool(shots), shots=1, **method)]
        return draw_counts([one["0"] for one in saved], shots, seed) if shots else saved

    def gather(
        self, compiled: CompiledCircuit, outcomes: Sequence[Outcome], shots: int
    ) -> Outcomes:
        if shots:
            return super().gather(compiled, outcomes, shots)
        observables, groups = compiled.observables, _saved_bits(compiled)
        saved = [
            Arrays.of("probabilities", [outcome[str(index)] for outcome in outcomes])
            for index in range(len(groups))
        ]
        if len(groups) == 1 and len(groups[0]) == observables.num_qubits:
            return saved[0]
        columns = []
        for index, bits in enumerate(groups):
            own = (
                observables[[index]].on(bits)
                if isinstance(observables, BitStrings)
                else PauliList("Z" * len(bits))
            )
            columns.append(saved[index].sums(own))
        return Arrays.of("means", np.hstack(columns), read=observables)

    def _run(
        self, parts: Parts, saves: bool, has_shots: bool, **options: object
    ) -> list[ExperimentResult]:
        """Run the measured circuits or, if it `saves`, ones that save their probabilities."""
        qubits = frozenset().union(*(compiled.active_qubits for compiled, _ in parts))
        options = {**self.run_options, **options}
        if noise := self.option("noise_model"):
            options["noise_model"] = noise_on(noise, qubits)
        pairs = []
        for compiled, values in parts:
            make = partial(_make_template, compiled, noise, saves)
            pairs += compiled.derived(("Aer", saves), make).experiments(compiled, values)
        circuits, binds = map(list, zip(*pairs, strict=True))
        width = max(len(compiled.active_qubits) for compiled, _ in parts)
        if width <= _SMALL_QUBITS:
            options["max_parallel_experiments"] = self.option("max_parallel_experiments") or 0
            if has_shots and all(binds) and not self._samples_noise(width):
                options["runtime_parameter_bind_enable"] = True
        result = self.backend.run(circuits, parameter_binds=binds, **options).result()
        if not result.success:
            # The status repeats the cause for every circuit.
            raise RuntimeError(
                f"the simulation failed: {result.status.split(' [Experiment 1]')[0]}"
            )
        return result.results

    @property
    def _model_noise(self) -> ModelNoise | None:
        if (model := self.option("noise_model")) is None:
            return None
        if self._noise is None or self._noise.model is not model:
            self._noise = ModelNoise(model)
        return self._noise

    def _has_cheap_probabilities(self, compiled: CompiledCircuit) -> bool:
        from qiskit_aer.backends.backend_utils import BASIS_GATES

        width, gates = len(compiled.active_qubits), compiled.circuit.count_ops().keys()
        if self._samples_noise(width):
            return False
        if self.has_noise_model:
            known = {"measure", "barrier", *_BRANCHING, *BASIS_GATES["density_matrix"]}
            widest = _SMALL_QUBITS if gates & _BRANCHING else _SMALL_NOISY_QUBITS
            return width <= widest and gates <= known
        pure_or_mixed = "density_matrix" if gates & _BRANCHING else "statevector"
        return width <= _SMALL_QUBITS and self.option("method") in ("automatic", pure_or_mixed)

    def _is_mixed(self, compiled: CompiledCircuit) -> bool:
        return self.has_noise_model or not _BRANCHING.isdisjoint(compiled.circuit.count_ops())

    def _samples_noise(self, width: int) -> bool:
        return self.has_noise_model and _runs_each_shot(width, self.option("method"))


def noisy_cost(work: Work, shots: int, method: str = "automatic") -> Plan:
    """How Aer simulates this work under noise, and in about how many seconds."""
    width = len(work.compiled.active_qubits)
    how, seconds = "Aer's density matrix", 4**width * _ENTRY_SECONDS
    if shots and _runs_each_shot(width, method):
        how, seconds = "Aer, shot by shot", shots * (2**width + 200) * _AMPLITUDE_SECONDS
    n_gates = work.count * len(work.compiled.circuit)
    return Plan(simulation=(how,), simulation_seconds=n_gates * (seconds + _GATE_SECONDS))


def _runs_each_shot(width: int, method: str) -> bool:
    """Whether Aer may run each noisy shot by itself. Its automatic method does on wide circuits."""
    return 2**width >= _UNSHARED_SHOTS if method == "automatic" else method != "density_matrix"


def _make_template(compiled: CompiledCircuit, noise: "NoiseModel | None", saves: bool) -> Template:
    simulated = _saving_probabilities(compiled, noise) if saves else compiled.circuit
    unbound = (step.operation for step in simulated.data if step.is_parameterized())
    # Aer's bulk binding passes over controlled rotations, and runs them with wrong angles.
    if not simulated.parameters or any(isinstance(gate, ControlledGate) for gate in unbound):
        return Template(simulated, {})
    return Template(*name_angles(simulated, set(simulated.parameters), "Aer's angle"))


def _saved_bits(compiled: CompiledCircuit) -> list[list[int]]:
    """All bits together where they are few, or else those of each observable."""
    if compiled.circuit.num_clbits <= _SMALL_QUBITS or compiled.observables.z.all():
        return [list(range(compiled.circuit.num_clbits))]
    return [np.flatnonzero(mask).tolist() for mask in compiled.observables.z]


def _saving_probabilities(compiled: CompiledCircuit, noise: "NoiseModel | None") -> QuantumCircuit:
    """The unmeasured circuit, which saves the distribution of the k-th of `_saved_bits` as "k"."""
    from qiskit_aer.backends.backend_utils import BASIS_GATES
    from qiskit_aer.library import SaveProbabilities

    circuit = compiled.circuit.copy()
    if noise is None and circuit.count_ops().keys() & {"reset", "kraus"}:
        # Aer's density matrix knows fewer gates than its state vector.
        unknown = set(BASIS_GATES["automatic"]) - set(BASIS_GATES["density_matrix"])
        circuit = normalise(circuit, lambda step: step.name in unknown & STANDARD_GATES.keys())
    for index in reversed(range(len(circuit.data))):
        if circuit.data[index].name == "measure":
            del circuit.data[index]
    qubits = compiled.measured_qubits
    for qubit in qubits if noise else ():
        for channel in measurement_channels(noise, qubit):
            circuit.append(channel, [qubit])
    # Not SaveExpectationValue: where a circuit has idle qubits, Aer applies it to wrong ones.
    for index, bits in enumerate(_saved_bits(compiled)):
        save = SaveProbabilities(len(bits), label=str(index))
        circuit.append(save, [qubits[bit] for bit in bits])
    return circuit
