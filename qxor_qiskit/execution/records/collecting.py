"""Jobs that an earlier call left queued: how far they are, their results, and cancelling them.

Each is followed by the same `Job` as in a call. Nothing is ever submitted here.
"""

import warnings
from contextlib import closing, suppress
from dataclasses import replace
from typing import NoReturn

import numpy as np

from qxor_qiskit._typing import BackendLike
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit
from qxor_qiskit.execution.cost import Prices
from qxor_qiskit.execution.engine import Call, Ledger
from qxor_qiskit.execution.jobs.job import Job
from qxor_qiskit.execution.jobs.store import FILE_NAME, Entry, JobState, Store, default_folder
from qxor_qiskit.execution.measurement.batching import Batcher
from qxor_qiskit.execution.measurement.combiner import each_bit
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.raw.records import CallRecord, CircuitRecord
from qxor_qiskit.execution.registry import choose_adapter
from qxor_qiskit.execution.services import accounts
from qxor_qiskit.execution.services.base import Service, Ticket


def statuses(call: CallRecord, backend: BackendLike) -> list[str]:
    """One for each of the call's jobs."""
    jobs = _open_jobs(call, backend)
    return [jobs[at].status() if at in jobs else "collected" for at in range(len(call.jobs))]


def cancel(call: CallRecord, backend: BackendLike) -> int:
    """Cancel the jobs that have not ended, and say how many those were."""
    cancelled = []
    try:
        for job in _open_jobs(call, backend).values():
            if job.cancel():
                cancelled.append(job.ticket.tag)
    except (AttributeError, NotImplementedError) as error:
        raise RuntimeError(f"jobs on {call.device} cannot be cancelled") from error
    finally:
        _tell_store(call, [], cancelled)
    return len(cancelled)


def collect(call: CallRecord, backend: BackendLike) -> CallRecord:
    """The call with all outcomes that its jobs give, once they have ended."""
    if not (jobs := _open_jobs(call, backend)):
        return call
    filled: dict[CircuitRecord, CircuitRecord] = {}
    records, lacking = list(call.jobs), 0
    for number, job in jobs.items():
        outcomes = job.collect() or [None] * len(job.ticket.circuits)
        job.count_shots(sum(sum(one.values()) for one in outcomes if one))
        records[number], remaining = (
            job.record(),
            iter(zip(outcomes, job.ticket.circuits, strict=True)),
        )
        for one in _circuits_of(call, number):
            own, compiled = zip(*(next(remaining) for _ in one.places), strict=True)
            has = np.array([bool(each) and any(each.values()) for each in own])
            present = [each for each, is_there in zip(own, has, strict=True) if is_there]
            gathered = job.service.gather(compiled[0], present, job.ticket.shots)
            filled[one] = replace(
                one, places=one.places[has], values=one.values[has], outcomes=gathered
            )
            lacking += len(has) - len(present)
    total = sum(len(job.ticket.circuits) for job in jobs.values())
    if lacking:
        finding = (
            f"{lacking:,} of the {total:,} queued circuits have no result, since their jobs "
            f"failed, were cancelled or are no longer on {call.device}. The same `measure`, on the "
            "machine that queued them, runs only those again"
        )
        if lacking == total:
            raise RuntimeError(finding)
        warnings.warn(finding, stacklevel=4)
    else:
        _tell_store(call, [job.ticket.tag for job in jobs.values()], [])
    queries = [
        replace(query, circuits=[filled.get(one, one) for one in query.circuits])
        for query in call.queries
    ]
    return replace(call, queries=queries, jobs=records, service=None, store=None)


def _open_jobs(call: CallRecord, backend: BackendLike) -> dict[int, Job]:
    """Those without outcomes, by their number."""
    if call.is_complete:
        return {}
    service, jobs = _service(call, backend), {}
    prices = call.options.get("prices")
    options = ExecutionOptions(prices=prices and Prices(**prices))
    for number, record in enumerate(call.jobs):
        if record.collected is None:
            circuits = []
            for one in _circuits_of(call, number):
                parameters, read = tuple(one.circuit.parameters), each_bit(one.circuit.num_clbits)
                circuits += [CompiledCircuit(one.circuit, parameters, read)] * len(one.places)
            ticket = Ticket(record.tag or "", circuits, record.shots, record.usage)
            entry = Entry(JobState.SUBMITTED, record.id, tag=record.tag)
            batcher = Batcher(service, options, [], record.shots)
            jobs[number] = Job(service, batcher, Call(Ledger()), entry, ticket, _never)
    return jobs


def _circuits_of(call: CallRecord, job: int) -> list[CircuitRecord]:
    return [one for query in call.queries for one in query.circuits if one.job == job]


def _service(call: CallRecord, backend: BackendLike) -> Service:
    if backend is None and call.service is not None:
        return call.service
    if backend is None or isinstance(backend, str):
        # A file may name only a provider's device: other names import code, or reach any host.
        kind, _, device = (backend or call.address or "").partition(":")
        if kind not in accounts.PROVIDERS:
            raise ValueError(f"pass the backend object of {call.device}, which has these jobs")
        backend = accounts.PROVIDERS[kind](device)
    service = choose_adapter(backend, True)
    if not (isinstance(service, Service) and service.can_retrieve and service.name == call.device):
        raise ValueError(f"these jobs are on {call.device}, but `backend` is {service.name}")
    return service


def _tell_store(call: CallRecord, collected: list[str], cancelled: list[str]) -> None:
    """On the machine that queued the jobs, the same call would otherwise resume them."""
    folder = call.store or default_folder()
    # The results matter more than a store that cannot be used.
    with suppress(OSError, ValueError):
        if (folder / FILE_NAME).exists():
            with closing(Store(folder)) as store:
                store.close_jobs(collected, cancelled)


def _never() -> NoReturn:
    raise AssertionError("collecting submits nothing")
