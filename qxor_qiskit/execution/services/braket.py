"""Amazon Braket, through its SDK.

The Qiskit provider's own `run` and jobs know no limits, lose a batch's tasks if one is refused,
cannot read a program set again, and cannot read one in which a circuit has failed.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

from qiskit.circuit import QuantumCircuit
from qiskit.transpiler import InstructionProperties, Target
from qiskit.utils import apply_prefix

from qxor_qiskit.execution.adapter import Outcome
from qxor_qiskit.execution.compiled_circuit import Parts
from qxor_qiskit.execution.cost import Prices
from qxor_qiskit.execution.device import Device, Terms, describe
from qxor_qiskit.execution.services.base import (
    Computed,
    JobHandle,
    Service,
    Submit,
    Ticket,
    bound_circuits,
    final_state,
    http_status,
)
from qxor_qiskit.execution.services.ions import TrapFigures, with_any_figures
from qxor_qiskit.execution.transpilation.targets import relaxed_target

if TYPE_CHECKING:
    from braket.aws import AwsDevice, AwsQuantumTask
    from braket.circuits import Circuit
    from braket.tasks import GateModelQuantumTaskResult

# In USD, for every QPU. It is on Amazon's price list, but not in a device's properties.
TASK_PRICE = 0.30
_PROGRAM_SET = "braket.ir.openqasm.program_set"
_TAG = "qxor"
# Twice each of these, with zero angles, does nothing.
_IDLE_GATES = ("rz", "r", "gpi", "x")
# The SDK's own batches keep this many tasks open on a simulator, which has a quota for them.
_SIMULATOR_TASKS = 10


class BraketService(Service):
    """A job is one task: a program set where the device takes them, and else one circuit."""

    can_retrieve = True

    @property
    def _aws(self) -> "AwsDevice":
        """The SDK's device, which has the limits, the prices and the user's session."""
        return self.backend._device

    @property
    def address(self) -> str:
        return f"braket:{self._aws.arn}"

    @property
    def is_hardware(self) -> bool:
        return self._aws.type == "QPU"

    def describe(self) -> Device:
        service, sets = (
            self._aws.properties.service,
            self._aws.properties.action.get(_PROGRAM_SET),
        )
        # Simulators are billed by the minute, which cannot be known beforehand.
        is_priced = service.deviceCost is not None and service.deviceCost.unit == "shot"
        terms = Terms(
            min_shots=max(1, service.shotsRange[0]),
            max_shots=service.shotsRange[1],
            max_circuits=sets.maximumExecutables if sets else 1,
            max_executions=sets.maximumTotalShots if sets else None,
            prices=Prices(per_job=TASK_PRICE, per_shot=service.deviceCost.price)
            if is_priced
            else None,
        )
        device = describe(self.backend, self._calibrated_target(), terms)
        if not (listed := getattr(self._aws.properties, "standardized", None)):
            return device
        # Version 3 has figures for a device as a whole, and the provider reads none of them.
        if listed.braketSchemaHeader.version == "3":
            return with_any_figures(device, self._figures)
        return replace(device, source=self._source(service.updatedAt))

    def circuits_in_flight(self, shots: int) -> int:
        if self.is_hardware:
            return super().circuits_in_flight(shots)
        return _SIMULATOR_TASKS * (self.device.terms.circuits_per_job(shots) or 1)

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        from qiskit_braket_provider import BraketAwsBackend, to_braket

        circuits = bound_circuits(parts)
        # Otherwise the service chooses other qubits, and compiles noise folds away.
        if verbatim := self.is_hardware:
            circuits = [_as_verbatim(circuit, self.backend.target) for circuit in circuits]
        if type(self.backend).run is not BraketAwsBackend.run:
            return partial(self._run_subclass, circuits, verbatim)
        labels = self.backend.qubit_labels
        programs = to_braket(
            circuits, target=self.backend.target, qubit_labels=labels, verbatim=verbatim
        )
        return partial(self._run, programs)

    def retrieve(self, job_id: str, ticket: Ticket) -> JobHandle:
        job = self._job(job_id, ticket)
        # This raises if the service no longer has the task.
        job.status()
        return job

    def find(self, ticket: Ticket) -> JobHandle | None:
        since = datetime.fromtimestamp(ticket.earliest_time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        filters = [
            {"name": "deviceArn", "operator": "EQUAL", "values": [self._aws.arn]},
            {"name": "createdAt", "operator": "GTE", "values": [since]},
        ]
        search = self._aws.aws_session.braket_client.get_paginator("search_quantum_tasks")
        for page in search.paginate(filters=filters):
            for task in page["quantumTasks"]:
                if task.get("tags", {}).get(_TAG) == ticket.tag:
                    return self.retrieve(task["quantumTaskArn"], ticket)
        return None

    def _calibrated_target(self) -> Target:
        """The provider's target, with the stated errors read as they are meant."""
        listed = getattr(self._aws.properties, "standardized", None)
        if not (couplers := getattr(listed, "twoQubitProperties", None)):
            return self.backend.target
        target = relaxed_target(self.backend.target)
        # The provider gives every one-qubit gate a pulse's error, but `rz` is virtual.
        for qubit in list(target.get("rz", ())):
            target.update_instruction_properties("rz", qubit, InstructionProperties(0.0, 0.0))
        indices = {label: index for index, label in enumerate(self.backend.qubit_labels)}
        for labels, coupler in couplers.items():
            pair = tuple(indices.get(int(label)) for label in labels.split("-"))
            # Rigetti lists a gate that it could not calibrate at a fidelity of 0.5 +- 1.
            broken = [one for one in coupler.twoQubitGateFidelity if one.standardError == 1]
            for name, on in product((one.gateName.lower() for one in broken), (pair, pair[::-1])):
                if on in target.get(name, ()):
                    target.update_instruction_properties(name, on, InstructionProperties(error=1))
        return target

    def _figures(self) -> TrapFigures:
        properties, labels = self._aws.properties, self.backend.qubit_labels
        listed = properties.standardized
        if own := listed.oneQubitProperties:
            rotations = [own[str(label)].oneQubitFidelity[0].fidelity for label in labels]
        elif listed.singleQubitFidelity:
            rotations = [listed.singleQubitFidelity[0].fidelity] * len(labels)
        else:
            # Forte has this one figure only among IonQ's own.
            rotations = [properties.provider.fidelity["1Q"]["mean"]] * len(labels)
        times = listed.singleQubitGateDuration, listed.twoQubitGateDuration, listed.readoutDuration
        return TrapFigures(
            self._source(listed.updatedAt),
            rotations,
            listed.twoQubitGateFidelity[0].fidelity,
            listed.readoutFidelity[0].fidelity,
            *(t and apply_prefix(t.value, t.unit.value) for t in (*times, listed.T1, listed.T2)),
        )

    def _source(self, updated: datetime | None) -> str:
        return f"Amazon Braket's listing of {self.name}, {updated.date() if updated else 'undated'}"

    def _run(self, programs: list["Circuit"], ticket: Ticket) -> JobHandle:
        from braket.program_sets import ProgramSet

        run = partial(self._aws.run, tags={_TAG: ticket.tag}, **self.run_options)
        if len(programs) == 1:
            return self._job(run(programs[0], shots=ticket.shots).id, ticket)
        return self._job(run(ProgramSet(programs, ticket.shots)).id, ticket)

    def _run_subclass(
        self, circuits: list[QuantumCircuit], verbatim: bool, ticket: Ticket
    ) -> JobHandle:
        """A user's own `run` may name a reservation or a bucket, so it is not passed over."""
        options = {"shots": ticket.shots, "verbatim": verbatim, "tags": {_TAG: ticket.tag}}
        return self._job(self.backend.run(circuits, **self.run_options, **options).job_id(), ticket)

    def _job(self, job_id: str, ticket: Ticket) -> "BraketTask":
        from braket.aws import AwsQuantumTask

        task = AwsQuantumTask(job_id, self._aws.aws_session)
        labels = self.backend.qubit_labels or range(self.backend.target.num_qubits)
        measured = [[labels[qubit] for qubit in one.measured_qubits] for one in ticket.circuits]
        return BraketTask(task, measured)


@dataclass
class BraketTask:
    """`measured` has, for each of the task's circuits, the device's qubit for each bit."""

    task: "AwsQuantumTask"
    measured: list[list[int]]
    failures: list[str] = field(default_factory=list)

    def job_id(self) -> str:
        return self.task.id

    def status(self) -> str:
        # Never an error: a failed task may hold finished circuits, and the others run again.
        return "CANCELLED" if self.task.state() == "CANCELLED" else "RUNNING"

    def progress(self) -> str:
        return self.task.state()

    def cancel(self) -> None:
        self.task.cancel()

    def result(self) -> Computed:
        if final_state(self.task.state, self.task.TERMINAL_STATES) == "CANCELLED":
            raise RuntimeError(f"the Braket task {self.task.id} was cancelled")
        return Computed(list(map(_counts, self._entries(self.task), self.measured)))

    def _entries(self, task: "AwsQuantumTask") -> list["GateModelQuantumTaskResult | None"]:
        """A result or None for each circuit of a task that has ended."""
        from braket.tasks import ProgramSetQuantumTaskResult

        reason = task.metadata(use_cached_value=True).get("failureReason")
        self.failures += [reason] if reason else []
        try:
            result = task.result()
        except Exception as error:
            # A program set that failed as a whole leaves no file.
            if http_status(error) != 404 or task.state(use_cached_value=True) != "FAILED":
                raise
            result = None
        if not isinstance(result, ProgramSetQuantumTaskResult):
            return [result] * len(self.measured)
        entries = [program[0] if len(program) else None for program in result]
        failed = (getattr(one, "failureMetadata", None) for one in entries)
        self.failures += [one.failureReason for one in failed if one]
        return [one if hasattr(one, "measurements") else None for one in entries]


def _counts(entry: "GateModelQuantumTaskResult | None", measured: list[int]) -> Outcome:
    if entry is None:
        return None
    returned = list(entry.measured_qubits or ())
    # The service numbers the qubits of a task anew, unless that task was verbatim.
    is_labelled = set(measured) <= set(returned)
    raw = entry.counts if hasattr(entry, "counts") else entry.measurement_counts
    counts: Counter[str] = Counter()
    for bits, count in raw.items():
        ordered = (
            "".join(bits[returned.index(qubit)] for qubit in measured) if is_labelled else bits
        )
        counts[ordered[::-1]] += count
    return dict(counts)


def _as_verbatim(circuit: QuantumCircuit, target: Target) -> QuantumCircuit:
    """Without what a QPU does not take, and with a gate on each measured qubit.

    A circuit without gates would get no verbatim box, and so any qubits.
    """
    steps = [step for step in circuit.data if step.name != "barrier" or "barrier" in target]
    busy = {q for step in steps if step.name not in ("measure", "barrier") for q in step.qubits}
    idle = [s.qubits[0] for s in steps if s.name == "measure" and s.qubits[0] not in busy]
    result = circuit.copy_empty_like()
    result.global_phase = 0
    for qubit in idle * 2:
        gate = target.operation_from_name(next(name for name in _IDLE_GATES if name in target))
        result.append(gate.base_class(*[0.0] * len(gate.params)), [qubit])
    for step in steps:
        result.append(step, copy=False)
    return result
