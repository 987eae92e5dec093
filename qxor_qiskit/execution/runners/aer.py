"""Aer, and the fake devices that run on it: parameters are bound in bulk."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from qiskit.circuit import ControlledGate, Parameter, ParameterExpression, QuantumCircuit
from qiskit.transpiler import Target

from qxor_nmr.expressions import evaluate
from qxor_qiskit.execution.query import FloatArray
from qxor_qiskit.execution.rewriting import name_angles
from qxor_qiskit.execution.runners.aer_noise import fake_device_on, measurement_channels, noise_on
from qxor_qiskit.execution.runners.base import Parts, Runner
from qxor_qiskit.execution.setting import Setting
from qxor_qiskit.execution.targets import BackendTooSmall, relaxed_target

MAX_DENSITY_QUBITS = 13
MAX_UNSAMPLED_WEIGHT = 20
# Up to here a circuit is too small to share among cores, so each core takes circuits of its own.
_SMALL_QUBITS = 10
# Where Aer samples noise shot by shot, shot k of a job's circuit i has the seed s + 2113 i + k.
# With more shots than that, neighbouring rows would share their noise.
_UNSHARED_SHOTS = 2048


class Template(NamedTuple):
    """A circuit whose every angle is a parameter, since Aer binds expressions one by one.

    Without `angles`, the circuit is the setting's own, and is bound for each row before it is sent.
    """

    circuit: QuantumCircuit
    angles: dict[Parameter, ParameterExpression]

    def experiments(
        self, setting: Setting, values: FloatArray
    ) -> list[tuple[QuantumCircuit, dict[Parameter, list[float]]]]:
        """Circuits, each with its entry of `parameter_binds`."""
        if not self.angles:
            rows = setting.select(values)
            return [(self.circuit.assign_parameters(row), {}) for row in rows]
        table = evaluate(list(self.angles.values()), setting.parameters, values)
        return [(self.circuit, dict(zip(self.angles, table.T.tolist(), strict=True)))]


_TEMPLATES: WeakKeyDictionary[Setting, Template] = WeakKeyDictionary()


def _make_template(simulated: QuantumCircuit) -> Template:
    unbound = (step.operation for step in simulated.data if step.is_parameterized())
    if any(isinstance(gate, ControlledGate) for gate in unbound):
        # Aer's bulk binding passes over controlled rotations, and runs them with wrong angles.
        return Template(simulated, {})
    circuit, angles = name_angles(simulated, set(simulated.parameters), "Aer's angle")
    return Template(circuit, angles)


class AerRunner(Runner):
    """Aer draws the shots."""

    job_size = 2000
    binds_first = False

    @cached_property
    def target(self) -> Target:
        target = self.backend.target
        # Aer declares 63 qubits for this method, which has no such limit.
        if self._option("method") == "matrix_product_state" and not self.backend.coupling_map:
            return relaxed_target(target, any_width=True)
        return target

    def max_shots(self, width: int) -> int | None:
        declared = super().max_shots(width)
        if self._samples_noise(width):
            return min(declared or _UNSHARED_SHOTS, _UNSHARED_SHOTS)
        return declared

    def simulated_circuit(self, setting: Setting) -> QuantumCircuit:
        return setting.circuit

    def prepare(self, parts: Parts, shots: int, seed: int) -> Callable[[], Any]:
        if self.is_remote:
            # An overridden `run` need not know Aer's own arguments.
            return super().prepare(parts, shots, seed)
        pairs = [one for part in parts for one in self._template(part[0]).experiments(*part)]
        circuits, binds = map(list, zip(*pairs, strict=True))
        width = max(len(setting.active_qubits) for setting, _ in parts)
        options = self._job_options(shots, seed)
        if width <= _SMALL_QUBITS:
            options["max_parallel_experiments"] = self._option("max_parallel_experiments") or 0
            if self.shots and all(binds) and not self._samples_noise(width):
                options["runtime_parameter_bind_enable"] = True
        qubits = frozenset().union(*(setting.active_qubits for setting, _ in parts))
        backend = self.backend
        if getattr(backend, "sim", True) is None:
            if qubits not in self._fake_devices:
                self._fake_devices[qubits] = fake_device_on(backend, qubits)
            backend = self._fake_devices[qubits]
        elif noise := self._option("noise_model"):
            options["noise_model"] = noise_on(noise, qubits)
        return lambda: backend.run(circuits, parameter_binds=binds, **options)

    def read(self, result: Any) -> list[Any]:
        if self.is_remote:
            return super().read(result)
        return [one.data.counts for one in _experiments(result)]

    def _template(self, setting: Setting) -> Template:
        if setting not in _TEMPLATES:
            _TEMPLATES[setting] = _make_template(self.simulated_circuit(setting))
        return _TEMPLATES[setting]

    @cached_property
    def _fake_devices(self) -> dict[frozenset[int], Any]:
        return {}

    def _job_options(self, shots: int, seed: int) -> dict[str, Any]:
        return {**self.run_options, "shots": shots, "seed_simulator": seed}

    def _samples_noise(self, width: int) -> bool:
        """Whether Aer may run each shot by itself. Its automatic method does on wide circuits."""
        method = self._option("method")
        is_wide = method == "automatic" and 2**width >= _UNSHARED_SHOTS
        return self._is_noisy and (is_wide or method not in ("automatic", "density_matrix"))

    @property
    def _is_noisy(self) -> bool:
        noise = self._option("noise_model")
        is_fake_device = hasattr(self.backend, "sim")
        return is_fake_device or (noise is not None and not noise.is_ideal())

    def _option(self, name: str) -> Any:
        return self.run_options.get(name, getattr(self.backend.options, name, None))


class AerExpectationRunner(AerRunner):
    """The limit of infinitely many shots, with the noise model and its readout error."""

    def __init__(self, backend: Any, shots: int | None) -> None:
        super().__init__(backend, shots)
        self.shots = None
        self.is_remote = False

    def check(self, setting: Setting) -> None:
        width = len(setting.active_qubits)
        if self._is_noisy and width > MAX_DENSITY_QUBITS:
            raise BackendTooSmall(
                f"noise without shots takes a density matrix, of at most {MAX_DENSITY_QUBITS} "
                f"qubits, but this circuit uses {width}: set `shots`"
            )
        if (weight := setting.observables.z.sum(axis=1).max()) > MAX_UNSAMPLED_WEIGHT:
            raise ValueError(
                f"without shots, Aer reads observables on at most {MAX_UNSAMPLED_WEIGHT} qubits, "
                f"but one acts on {weight}: set `shots`"
            )

    def simulated_circuit(self, setting: Setting) -> QuantumCircuit:
        from qiskit_aer.library import SaveProbabilities

        circuit = setting.circuit.copy_empty_like()
        for step in setting.circuit.data:
            if step.name != "measure":
                circuit.append(step)
        qubits = np.array(setting.measured_qubits)
        if self._is_noisy:
            for qubit in setting.measured_qubits:
                for channel in measurement_channels(self._option("noise_model"), qubit):
                    circuit.append(channel, [qubit])
        # Not SaveExpectationValue: where a circuit has idle qubits, Aer applies it to wrong ones.
        for index, mask in enumerate(setting.observables.z):
            save = SaveProbabilities(int(mask.sum()), label=str(index))
            circuit.append(save, qubits[mask].tolist())
        return circuit

    def read(self, result: Any) -> list[Any]:
        return [vars(one.data) for one in _experiments(result)]

    def reduce(self, setting: Setting, records: Sequence[Any]) -> FloatArray:
        columns = []
        for index in range(len(setting.observables)):
            probabilities = np.array([record[str(index)] for record in records])
            is_odd = np.bitwise_count(np.arange(probabilities.shape[1])) % 2
            columns.append(probabilities @ (1.0 - 2.0 * is_odd))
        return np.column_stack(columns)

    def _job_options(self, shots: int, seed: int) -> dict[str, Any]:
        # Any other method would sample the noise.
        return {"shots": 1, "method": "density_matrix"} if self._is_noisy else {"shots": 1}


def _experiments(result: Any) -> list[Any]:
    if not result.success:
        raise RuntimeError(f"the simulation failed: {result.status}")
    return result.results
