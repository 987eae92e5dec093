"""AQT's machines, through its cloud portal or by direct access."""

from contextlib import suppress
from typing import NamedTuple
from uuid import UUID

from qiskit.providers import JobV1

from qxor_qiskit.execution.compiled_circuit import CompiledCircuit, Parts
from qxor_qiskit.execution.device import Device, Terms, describe
from qxor_qiskit.execution.services.base import Service, Submit, Ticket, bound_circuits
from qxor_qiskit.execution.services.ions import TrapFigures, with_any_figures

_MAX_OPERATIONS = 2000


class AQTService(Service):
    """The backend declares its limits on circuits and shots. Jobs cannot be cancelled or listed."""

    can_retrieve = is_hardware = True
    _kind = "cloud"

    @property
    def address(self) -> str:
        return f"aqt:{self.name}"

    def describe(self) -> Device:
        return with_any_figures(super().describe(), self._figures)

    def check(self, compiled: CompiledCircuit, shots: int) -> None:
        # All measurements are one operation.
        count = 1 + compiled.gates
        if count > _MAX_OPERATIONS:
            raise ValueError(
                f"the circuit has {count:,} operations, but {self.name} takes {_MAX_OPERATIONS:,}"
            )

    def retrieve(self, job_id: str, ticket: Ticket) -> JobV1:
        job = self._restore(job_id, ticket)
        # This raises if the portal no longer has the job.
        job.status()
        return job

    def _figures(self) -> TrapFigures | None:
        """The client reads the characterisation when it opens a backend, but does not keep it."""
        from aqt_connector.models.arnica.response_bodies.resources import ResourceDetails

        reply = self.backend._api_client.get(f"/v1/resources/{self.backend.id}").raise_for_status()
        if (stated := ResourceDetails.model_validate_json(reply.text).characterisation) is None:
            return None
        return TrapFigures(
            f"AQT's characterisation of {self.name}, {stated.updated_at:%Y-%m-%d}",
            rotations=[one.value / 100 for one in stated.single_qubit_gate_fidelity.values()],
            entangler=stated.mean_two_qubit_gate_fidelity.value / 100,
            readout=stated.spam_fidelity_lower_bound / 100,
            rotation_seconds=stated.single_qubit_gate_duration_micros / 1e6,
            entangler_seconds=stated.two_qubit_gate_duration_micros / 1e6,
            readout_seconds=stated.readout_time_micros / 1e6,
            t1=stated.t1_s.value,
            t2=stated.t2_coherence_time_s.value,
        )

    def _restore(self, job_id: str, ticket: Ticket) -> JobV1:
        """AQT restores a job from a saved copy of its circuits, which we can make afresh."""
        from qiskit_aqt_provider.persistence import JobSnapshot, encode_job

        # Only what they measure is read.
        circuits = [one.example for one in ticket.circuits]
        snapshot = JobSnapshot(UUID(job_id), self._kind, self.name, ticket.shots, False, circuits)
        return self.backend.restore_job(job_id, store=_OneSnapshot(encode_job(snapshot)))


class AQTDirectService(AQTService):
    """One circuit a job: the client would submit a list only while its result is being read."""

    _kind = "direct"

    def describe(self) -> Device:
        return describe(self.backend, self.backend.target, Terms(max_circuits=1))

    def circuits_in_flight(self, shots: int) -> int:
        return 1

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        [circuit] = bound_circuits(parts)
        return lambda ticket: self.backend.run(circuit, shots=shots)

    def retrieve(self, job_id: str, ticket: Ticket) -> JobV1:
        from qiskit_aqt_provider.exceptions import AQTJobFailedError

        job = self._restore(job_id, ticket)
        # Only asking for the result shows whether the machine has the job, and if that failed.
        with suppress(AQTJobFailedError):
            job.result()
        return job


class _OneSnapshot(NamedTuple):
    payload: bytes

    def load(self, job_id: str) -> bytes:
        return self.payload
