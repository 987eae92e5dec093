"""All that resumes a call which format 1 of the job store recorded. Its keys must never change.

They left out matrices, noise and pass managers, so that different calls could share one. A stored
result is taken over only where its key can have meant nothing else.
"""

import hashlib
from collections.abc import Iterator, Sequence
from operator import call
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import Barrier, CircuitInstruction, QuantumCircuit
from qiskit.circuit.library import PauliEvolutionGate, get_standard_gate_name_mapping

from qxor_nmr.gates import IsingGate
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.adapter import Outcome
from qxor_qiskit.execution.compiled_circuit import Parts
from qxor_qiskit.execution.jobs.store import Journal, Key
from qxor_qiskit.execution.measurement.batching import Batcher, Cut
from qxor_qiskit.execution.measurement.engine import Request
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.services.base import (
    Computed,
    JobHandle,
    Service,
    Submit,
    Ticket,
    has_failed,
)
from qxor_qiskit.execution.transpilation.transpiler import Layout

# A wrapped circuit with one of these names was run as the gate of that name.
_MISTAKEN = {*get_standard_gate_name_mapping(), "diagonal", "permutation", "unitary", "hamiltonian"}


class Version1Keys(NamedTuple):
    """The keys of a call in format 1. Each is None where no such call can be resumed.

    `where` names the backend and the shots.
    """

    journal: Journal
    is_remote: bool
    options: ExecutionOptions
    where: list[object]

    def seed(self, arrays: Sequence[object]) -> str | None:
        return hashed([*self.where, "seed", *arrays]) if self._may_resume else None

    def layout(self, request: Request) -> str | None:
        parts = self._parts(request)
        return hashed([*self.where, "layout", *parts]) if parts else None

    def jobs(self, requests: Sequence[Request], layout: Layout) -> str | None:
        parts = self._parts(requests[0]) if len(requests) == 1 else None
        return hashed([*self.where, *parts, layout]) if parts else None

    def ran_apart(self, requests: Sequence[Request]) -> bool:
        """Whether format 1 began these requests, to each of which it gave jobs of its own."""
        key = self.layout(requests[0]) if len(requests) > 1 else None
        return bool(key and self.journal.holds(Key(key)))

    @property
    def _may_resume(self) -> bool:
        # The keys left out a simulator's noise.
        return self.journal.oldest_format == 1 and self.is_remote

    def _parts(self, request: Request) -> list[object] | None:
        is_sound = self._may_resume and self.options.pass_manager is None
        if not (is_sound and _had_sound_key(request.query.circuit)):
            return None
        return [request.query, self.options.compilation(), *request.values]


def earlier_cut(batcher: Batcher) -> Cut:
    """Where a service takes one circuit a job, format 1 recorded many of its jobs as one."""
    if batcher.terms.max_circuits != 1:
        # It knew no limit on gates.
        return batcher.cut_within(batcher.terms.circuits_per_job(batcher.cut.shots))
    return batcher.cut_within(getattr(batcher.adapter.backend, "max_circuits", None))


class BatchOfJobs(Service):
    """Such a record of many one-circuit jobs. Its id is theirs, joined by semicolons."""

    def __init__(self, service: Service) -> None:
        super().__init__(service.backend)
        self._service = service

    @property
    def can_retrieve(self) -> bool:
        return self._service.can_retrieve

    def prepare(self, parts: Parts, shots: int, seed: int) -> Submit:
        rows = ([(compiled, row[None])] for compiled, values in parts for row in values)
        sends = [self._service.prepare(row, shots, seed) for row in rows]
        return lambda ticket: _Jobs(self._service, list(map(call, sends, _tickets(ticket))))

    def retrieve(self, job_id: str, ticket: Ticket) -> JobHandle:
        if len(ids := job_id.split(";")) != len(ticket.circuits):
            raise LookupError("the machine never knew a list of circuits by this id")
        return _Jobs(self._service, list(map(self._service.retrieve, ids, _tickets(ticket))))


class _Jobs(NamedTuple):
    service: Service
    jobs: list[Any]

    def job_id(self) -> str:
        return ";".join(str(job.job_id()) for job in self.jobs)

    def result(self) -> Computed:
        return Computed(list(map(self._outcome, self.jobs)))

    def _outcome(self, job: JobHandle) -> Outcome:
        try:
            return self.service.read(self.service.wait(job))[0]
        except Exception:
            # A circuit without an outcome is run again.
            if not has_failed(job):
                raise
            return None


def _tickets(ticket: Ticket) -> list[Ticket]:
    return [ticket._replace(circuits=[one]) for one in ticket.circuits]


def hashed(value: object) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(value):
        digest.update(len(piece).to_bytes(8, "little") + piece)
    return digest.hexdigest()


def _had_sound_key(circuit: QuantumCircuit) -> bool:
    """Whether no other circuit had the same key, and this one ran with its right meaning."""
    return all(map(_is_sound, circuit.data))


def _is_sound(step: CircuitInstruction) -> bool:
    # Qiskit prints x / -(a * b) as it prints x / -a * b.
    if any("/-" in str(angle) for angle in step.params):
        return False
    operation = step.operation
    if step.is_standard_gate() or isinstance(operation, Barrier | IsingGate | PauliEvolutionGate):
        return True
    definition = getattr(operation, "definition", None) if step.name not in _MISTAKEN else None
    return definition is not None and _had_sound_key(definition)


def _pieces(value: object) -> Iterator[bytes]:
    if isinstance(value, Query):
        labels = value.observables.to_labels()
        yield hashed([value.circuit, labels, value.inputs, value.weights]).encode()
    elif isinstance(value, QuantumCircuit):
        yield from _pieces([_describe(value, step) for step in value.data])
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield f"{value.dtype.str}{value.shape}".encode()
        yield hashlib.sha256(np.ascontiguousarray(value).tobytes()).digest()
    elif isinstance(value, list | tuple | np.ndarray):
        yield f"[{len(value)}".encode()
        for item in value:
            yield from _pieces(item)
    else:
        yield str(value).encode()


def _describe(circuit: QuantumCircuit, step: CircuitInstruction) -> list[object]:
    qubits = [circuit.find_bit(qubit).index for qubit in step.qubits]
    if step.is_standard_gate() or step.name in ("unitary", "hamiltonian"):
        return [step.name, qubits, step.params]
    definition = getattr(step.operation, "definition", None)
    return [step.name if definition is None else definition, qubits, step.params]
