"""Aer, and the fake devices that run on it: parameters are bound in bulk."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression, QuantumCircuit
from qiskit.quantum_info import Pauli
from qiskit.transpiler import Target

from qxor_nmr.expressions import evaluate
from qxor_qiskit.execution.query import FloatArray
from qxor_qiskit.execution.rewriting import name_angles
from qxor_qiskit.execution.runners.aer_noise import measurement_channels
from qxor_qiskit.execution.runners.base import Parts, Runner
from qxor_qiskit.execution.setting import Setting
from qxor_qiskit.execution.targets import BackendTooSmall, relaxed_target

MAX_DENSITY_QUBITS = 13


class Template(NamedTuple):
    """A circuit whose every angle is a parameter, since Aer binds expressions one by one."""

    circuit: QuantumCircuit
    angles: dict[Parameter, ParameterExpression | float]

    def binds(self, setting: Setting, values: FloatArray) -> dict[Parameter, list[float]]:
        table = evaluate(list(self.angles.values()), setting.parameters, values)
        return dict(zip(self.angles, table.T.tolist(), strict=True))


@lru_cache(maxsize=256)
def _template(runner: "AerRunner", setting: Setting) -> Template:
    simulated = runner.simulated_circuit(setting)
    circuit, angles = name_angles(simulated, set(setting.parameters), "Aer's angle")
    # Aer needs something to bind, or it would run a constant circuit once for all rows.
    circuit.global_phase = phase = Parameter("Aer's phase")
    return Template(circuit, {**angles, phase: 0.0})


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

    def simulated_circuit(self, setting: Setting) -> QuantumCircuit:
        return setting.circuit

    def prepare(self, parts: Parts, shots: int, seed: int) -> Callable[[], Any]:
        templates = [_template(self, setting) for setting, _ in parts]
        binds = [one.binds(*part) for one, part in zip(templates, parts, strict=True)]
        circuits = [template.circuit for template in templates]
        options = self._job_options(shots, seed)
        return lambda: self.backend.run(circuits, parameter_binds=binds, **options)

    def read(self, result: Any) -> list[Any]:
        return [one.data.counts for one in _experiments(result)]

    def _job_options(self, shots: int, seed: int) -> dict[str, Any]:
        return {**self.run_options, "shots": shots, "seed_simulator": seed}

    def _option(self, name: str) -> Any:
        return self.run_options.get(name, getattr(self.backend.options, name, None))


class AerExpectationRunner(AerRunner):
    """The limit of infinitely many shots, with the noise model and its readout error."""

    def __init__(self, backend: Any, shots: None) -> None:
        super().__init__(backend, shots)
        self.shots = None
        self.is_remote = False

    def check(self, setting: Setting) -> None:
        width = len({qubit for step in setting.circuit.data for qubit in step.qubits})
        if self._is_noisy and width > MAX_DENSITY_QUBITS:
            raise BackendTooSmall(
                f"noise without shots takes a density matrix, of at most {MAX_DENSITY_QUBITS} "
                f"qubits, but this circuit uses {width}: set `shots`"
            )

    def simulated_circuit(self, setting: Setting) -> QuantumCircuit:
        from qiskit_aer.library import SaveExpectationValue

        circuit = setting.circuit.copy_empty_like()
        for step in setting.circuit.data:
            if step.name != "measure":
                circuit.append(step)
        qubits = np.array(setting.measured_qubits)
        if self._is_noisy:
            for qubit in setting.measured_qubits:
                for channel in measurement_channels(self._option("noise_model"), qubit):
                    circuit.append(channel, [qubit])
        for index, mask in enumerate(setting.observables.z):
            save = SaveExpectationValue(Pauli("Z" * mask.sum()), label=str(index))
            circuit.append(save, qubits[mask].tolist())
        return circuit

    def read(self, result: Any) -> list[Any]:
        return [vars(one.data) for one in _experiments(result)]

    def reduce(self, setting: Setting, records: Sequence[Any]) -> FloatArray:
        labels = list(map(str, range(len(setting.observables))))
        return np.array([[record[label] for label in labels] for record in records])

    def _job_options(self, shots: int, seed: int) -> dict[str, Any]:
        # Any other method would sample the noise.
        return {"shots": 1, "method": "density_matrix"} if self._is_noisy else {"shots": 1}

    @property
    def _is_noisy(self) -> bool:
        noise = self._option("noise_model")
        return noise is not None and not noise.is_ideal()


def _experiments(result: Any) -> list[Any]:
    if not result.success:
        raise RuntimeError(f"the simulation failed: {result.status}")
    return result.results
