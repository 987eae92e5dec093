"""Jobs that an earlier call left queued: how far they are, their results, and cancelling them.

Each is followed by the same `Job` as in a call. Nothing is ever submitted here.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import NoReturn

import numpy as np

from qxor_qiskit._typing import BackendLike
from qxor_qiskit.execution.adapter import Outcome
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

logger = logging.getLogger(__name__)


def statuses(call: CallRecord, backend: BackendLike) -> list[str]:
    """One for each of the call's jobs."""
    found = ["failed in part" if job.lacking else "collected" for job in call.jobs]
    for number, job in _open_jobs(call, backend).items():
        try:
            found[number] = job.status()
        except Exception as error:
            logger.warning("%s from %s", type(error).__name__, call.device)
            found[number] = "unknown"
    return found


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
    records, cause = list(call.jobs), None
    for number, job in jobs.items():
        try:
            outcomes = job.collect()
        except Exception as error:
            # The other jobs are worth having, and this one can be asked for again.
            outcomes, cause = None, cause or error
        if outcomes and any(outcomes):
            job.count_shots(sum(sum(one.values()) for one in outcomes if one))
            filled |= _filled(_circuits_of(call, number), job, outcomes)
            records[number] = job.record()._replace(lacking=sum(not one for one in outcomes))
        else:
            records[number] = records[number]._replace(lacking=len(job.ticket.circuits))
    if lacking := sum(job.lacking for job in records):
        finding = (
            f"{lacking:,} of the {sum(job.usage.circuits for job in records):,} queued circuits "
            f"have no result, since their jobs failed, were cancelled or cannot be had from "
            f"{call.device}{f' ({type(cause).__name__})' if cause else ''}. On the machine that "
            "queued them, the same `measure` resumes from the others"
        )
        if not (filled or call.results):
            raise RuntimeError(finding) from cause
        warnings.warn(finding, stacklevel=4)
    else:
        _tell_store(call, [job.ticket.tag for job in jobs.values()], [])
    queries = [
        replace(query, circuits=[filled.get(one, one) for one in query.circuits])
        for query in call.queries
    ]
    return replace(call, queries=queries, jobs=records, service=call.service if lacking else None)


def _filled(
    circuits: list[CircuitRecord], job: Job, outcomes: list[Outcome]
) -> Iterator[tuple[CircuitRecord, CircuitRecord]]:
    """Each of a job's records, and the same with its outcomes and only the rows that have one."""
    start = 0
    for one in circuits:
        own, compiled = outcomes[start : start + len(one.places)], job.ticket.circuits[start]
        start, has = start + len(own), np.array(list(map(bool, own)))
        gathered = job.service.gather(compiled, list(filter(None, own)), job.ticket.shots)
        yield one, replace(one, places=one.places[has], values=one.values[has], outcomes=gathered)


def _open_jobs(call: CallRecord, backend: BackendLike) -> dict[int, Job]:
    """Those without outcomes, by their number."""
    numbers = {one.job for query in call.queries for one in query.circuits if one.outcomes is None}
    if not numbers:
        return {}
    service, jobs = _service(call, backend), {}
    prices = call.options.get("prices")
    options = ExecutionOptions(prices=prices and Prices(**prices))
    for number, record in enumerate(call.jobs):
        if number in numbers:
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
            raise ValueError(
                f"name the backend of {call.device}, which has these jobs: pass it to the "
                "method, or give the command "
                "`--backend`"
            )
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
