"""A record as tables. pandas is imported only when one is asked for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from qxor_common.checks import invalid
from qxor_qiskit.circuits.observables import Observables, parse_observables
from qxor_qiskit.exceptions import NotMeasured
from qxor_qiskit.execution.raw.outcomes import Outcomes
from qxor_qiskit.execution.raw.records import NOT_COLLECTED, CallRecord, CircuitRecord

if TYPE_CHECKING:
    from pandas import DataFrame

T = TypeVar("T")
Calls = Sequence[CallRecord]
# What a record has, for one who asked for something else.
KINDS = {
    "counts": "counts: see its `counts()`",
    "states": "density matrices, and no counts: see its `arrays()`",
    "probabilities": "probabilities, and no counts: see its `arrays()`",
    "means": "only the values that were asked for: `measure` with `shots` keeps the counts",
}


def in_order(calls: Calls, listed: Callable[[CallRecord], Iterable[T]]) -> list[T]:
    """What is `listed` for each circuit, with those from elsewhere in the order that they came."""
    items: list[T] = []
    for call in calls:
        own = list(listed(call))
        items += own if call.order is None else [own[at] for at in np.argsort(call.order)]
    return items


def outcomes_of(call: CallRecord) -> Iterator[tuple[CircuitRecord, Outcomes]]:
    for query in call.queries:
        for one in query.circuits:
            if one.outcomes is None and not call.jobs[one.job].lacking:
                raise NotMeasured(NOT_COLLECTED)
            if one.outcomes is not None and len(one.places):
                yield one, one.outcomes


def expectations(calls: Calls, observables: Observables) -> "DataFrame":
    names: list[str] = []

    def means(call: CallRecord) -> Iterator[np.ndarray]:
        for one, outcomes in outcomes_of(call):
            if getattr(outcomes, "kind", None) == "states":
                raise NotMeasured(f"The record has {KINDS['states']}")
            read, sums, own = parse_observables(observables, one.circuit.num_clbits)
            if read.x.any() or sums is not None or names not in ([], own):
                requirement = "products of Z that all circuits have, such as ['Z0', 'Z0 Z1']"
                raise invalid("observables", requirement, observables)
            names[:] = own
            yield from outcomes.sums(read) * (1 - read.phase) / outcomes.shots[:, None]

    return _frame(np.array(in_order(calls, means)), names)


def circuits(calls: Calls) -> "DataFrame":
    queries = [query for call in calls for query in call.queries]
    starts = dict(zip(queries, np.cumsum([0, *(len(one.rows) for one in queries)]), strict=False))

    def lines(call: CallRecord) -> Iterator[list[object]]:
        for query in call.queries:
            for one in (one for one in query.circuits if call.lists(one)):
                basis, qubits, factor, prepared, twirl, flips = one.setting
                name = " ".join(basis) if basis else f"calibration of {prepared}"
                shots = one.outcomes.shots if one.outcomes and query.shots else 0 * one.places
                for place, count in zip(one.places, shots, strict=True):
                    row = starts[query] + place * query.packing.rows_per_circuit if basis else None
                    yield [
                        calls.index(call),
                        one.job,
                        row,
                        name,
                        factor,
                        twirl,
                        flips,
                        qubits,
                        int(count),
                    ]

    names = ["call", "job", "row", "basis", "noise_factor", "twirl", "flips", "qubits", "shots"]
    return _frame(in_order(calls, lines), names).astype({"row": "Int64"})


def rows(calls: Calls) -> "DataFrame":
    import pandas as pd

    frames = []
    for number, call in enumerate(calls):
        for query in call.queries:
            is_reference = np.arange(len(query.rows)) >= len(query.rows) - query.n_references
            frame = pd.DataFrame(query.rows, columns=query.columns, copy=True)
            frames.append(frame.assign(call=number, is_reference=is_reference))
    return pd.concat(frames, ignore_index=True)


def jobs(calls: Calls) -> "DataFrame":
    amounts = ["circuits", "shots", "device_seconds", "cost", "currency"]
    lines = [
        [number, call.device, job.id, job.submitted, job.collected, job.lacking]
        + [getattr(job.usage, name) for name in amounts]
        for number, call in enumerate(calls)
        for job in call.jobs
    ]
    return _frame(lines, ["call", "device", "id", "submitted", "collected", "lacking", *amounts])


def calibration(calls: Calls) -> "DataFrame":
    lines = []
    for number, call in enumerate(calls):
        for name, qubits, error, seconds in call.calibration.get("gates", ()):
            lines.append([number, name, tuple(qubits), error, seconds])
        for qubit, t1, t2 in call.calibration.get("qubits", ()):
            lines += [[number, "t1", (qubit,), None, t1], [number, "t2", (qubit,), None, t2]]
    return _frame(lines, ["call", "name", "qubits", "error", "seconds"])


def as_html(calls: Calls, summary: str) -> str:
    from qxor_qiskit.display import Table, notebook_html

    lines = [
        [
            call.device,
            call.time,
            sum(len(one.rows) - one.n_references for one in call.queries),
            sum(one.n_references for one in call.queries),
            len({one.setting.basis for query in call.queries for one in query.circuits} - {()}),
            call.shots or 0,
            len(call.jobs),
        ]
        for call in calls
    ]
    names = ["device", "time", "rows", "reference_rows", "bases", "shots", "jobs"]
    return notebook_html([Table("calls", f"{summary}.", _frame(lines, names), max_rows=20)])


def _frame(lines: Sequence | np.ndarray, names: list[str]) -> "DataFrame":
    import pandas as pd

    return pd.DataFrame(lines, columns=names)
