"""An NMR instrument, which reads a whole ensemble and so has no shots."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from qiskit.result import Result

from qxor_nmr.instrument import InstrumentError, TaskLost
from qxor_qiskit.execution.adapter import Outcome
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit, Parts
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.device import Device
from qxor_qiskit.execution.raw.outcomes import Arrays, Outcomes
from qxor_qiskit.execution.services.base import Service, Submit, bound_circuits
from qxor_qiskit.execution.simulators.nmr import SpinAdapter


class EnsembleService(SpinAdapter, Service):
    """An outcome is populations, or a density matrix that gives all Paulis of a row."""

    may_retry = False
    is_hardware = False

    def describe(self) -> Device:
        device, backend = super().describe(), self.backend
        return replace(
            device,
            terms=replace(device.terms, max_circuits=1, circuit_seconds=backend.seconds_per_task),
            reads_states=backend.returns_density_matrix,
            # It does not report its noise.
            error_without_shots=np.nan,
        )

    def circuits_in_flight(self, shots: int) -> int:
        # It does one task at a time, so a longer queue would only leave more to lose.
        return 1

    def setup_cost(self) -> Plan:
        return Plan(1, 0, 1, 0, self.backend.seconds_per_task) * self.backend.setup_tasks

    def is_refusal(self, error: Exception) -> bool:
        is_answer = isinstance(error, InstrumentError) and not isinstance(error, TaskLost)
        return is_answer or super().is_refusal(error)

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        circuits = bound_circuits(parts)
        return lambda ticket: self.backend.run(circuits)

    def read(self, result: Result) -> list[Outcome]:
        if not self.device.reads_states:
            return [result.data(0)["probabilities"].tolist()]
        state = np.asarray(result.data(0)["density_matrix"])
        return [[state.real, state.imag]]

    def check_outcome(self, compiled: CompiledCircuit, outcome: Outcome) -> None:
        size = 2**self.backend.device.n_spins
        shape = (2, size, size) if self.device.reads_states else (2**compiled.circuit.num_clbits,)
        if np.shape(outcome) != shape or not np.isfinite(outcome).all():
            raise RuntimeError(f"{self.name} returned a result that is not finite, or not {shape}")

    def gather(
        self, compiled: CompiledCircuit, outcomes: Sequence[Outcome], shots: int
    ) -> Outcomes:
        if not self.device.reads_states:
            return super().gather(compiled, outcomes, shots)
        real, imaginary = np.array(outcomes).swapaxes(0, 1)
        return Arrays.of("states", real + 1j * imaginary)
