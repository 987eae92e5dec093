"""The pulse-level model of an NMR machine."""

from collections.abc import Set
from dataclasses import replace

from qiskit.providers import BackendV2

from qxor_qiskit.execution.adapter import BackendAdapter, CircuitsDone, Outcome, Simulator
from qxor_qiskit.execution.compiled_circuit import Parts
from qxor_qiskit.execution.device import Device
from qxor_qiskit.execution.simulators.aer_private import draw_counts


class SpinAdapter(BackendAdapter):
    """What the NMR model and an instrument share. A circuit is one acquisition of the spins."""

    # Even without relaxation, J acts during the pulses.
    is_noisy = True

    def describe(self) -> Device:
        device = super().describe()
        folding = "folding gates does not scale the noise of continuous spin dynamics"
        return replace(
            device,
            # The recovery between acquisitions dwarfs the pulses.
            terms=replace(device.terms, circuit_seconds=self.backend.device.recovery_s),
            has_fixed_layout=True,
            has_own_stages=True,
            binds_first=False,
            unsupported={"zero_noise_factors": folding},
        )

    def identity(self) -> list[object]:
        machine = self.backend.device.model_dump(exclude={"name", "provenance"})
        return [*super().identity(), machine, self.backend.get_scheduling_stage_plugin()]

    def calibration(self, qubits: Set[int]) -> dict[str, object]:
        machine = self.backend.device.model_dump(mode="json", exclude={"provenance"})
        return super().calibration(qubits) | {"molecule": machine}


class NMRAdapter(SpinAdapter, Simulator):
    """`NMRBackend` computes the populations of all rows at once, and Aer draws any shots."""

    def __init__(self, backend: BackendV2, has_shots: bool, **run_options: object) -> None:
        super().__init__(backend, **run_options)
        self.job_size = Simulator.job_size if has_shots else 20_000

    def simulate(self, parts: Parts, shots: int, seed: int, report: CircuitsDone) -> list[Outcome]:
        backend = self.backend
        # Only `run` can seed a random drift, or refuse options that do not apply.
        needs_run = backend.device.random_drift_hz or self.run_options or self.option("noise_model")
        if shots and needs_run:
            return self._run(parts, shots, seed)
        populations = [
            row
            for one, values in parts
            for row in backend.probabilities(
                one.circuit, list(one.circuit.parameters), one.select(values)
            )
        ]
        return draw_counts(populations, shots, seed) if shots else populations

    def _run(self, parts: Parts, shots: int, seed: int) -> list[Outcome]:
        circuits, binds = [], []
        for compiled, values in parts:
            columns = compiled.select(values).T.tolist()
            table = dict(zip(compiled.circuit.parameters, columns, strict=True))
            copies = 1 if table else len(values)
            circuits += [compiled.circuit] * copies
            binds += [table] * copies
        options = {**self.run_options, "shots": shots, "seed_simulator": seed}
        result = self.backend.run(circuits, parameter_binds=binds, **options).result()
        return [dict(result.get_counts(index)) for index in range(len(result.results))]
