"""What is kept of a call: its queries, their circuits with the outcomes, and the jobs.

The fields of these classes are those of a measurement file.
"""

import math
import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from qiskit.circuit import QuantumCircuit

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.fingerprint import fingerprint
from qxor_qiskit.execution.raw.outcomes import Outcomes
from qxor_qiskit.execution.raw.row_keys import RowKeys, row_keys

# A simulation that gives more bytes than this in one call keeps none, unless it is asked to.
SIMULATED_BYTES = 50_000_000
NOT_COLLECTED = "The record's jobs have not been collected: use its `collect()`, or `qxor collect`"


class Setting(NamedTuple):
    """What a circuit measures.

    Attributes:
        basis: For each bit of a row, its axis and the model's qubit, such as "X3". That is "*3" for
            a qubit of a whole state, and "" for a bit that nothing is measured into.
        qubits: The device's qubit behind each bit, for all the rows that run side by side.
        noise_factor: How many times each two-qubit gate is run.
        prepared: For a circuit that calibrates the readout, the state of all its qubits.
        twirl: Its number among the copies of one circuit that differ in their Pauli frames.
        flips: The bits that an X before the measurement has inverted.
    """

    basis: tuple[str, ...]
    qubits: tuple[int, ...]
    noise_factor: int = 1
    prepared: int | None = None
    twirl: int = 0
    flips: tuple[int, ...] = ()


class Packing(NamedTuple):
    """How a row's shots are spread over circuits.

    A circuit has `copies` places on the chip. Each row takes the next `visits` of them, circuit
    after circuit, and each circuit runs in so many `twirls`.
    """

    copies: int = 1
    visits: int = 1
    twirls: int = 1

    def n_circuits(self, n_rows: int) -> int:
        return -(-n_rows * self.visits // self.copies)

    @property
    def rows_per_circuit(self) -> int:
        return self.copies // self.visits


@dataclass(frozen=True, eq=False)
class CircuitRecord:
    """One circuit, as one job ran it at several `values` of its parameters.

    Attributes:
        places: For each of those, the number of its row, or of its rows that ran side by side.
        job: Its number among the call's jobs.
        outcomes: None until they have been collected.
    """

    circuit: QuantumCircuit
    setting: Setting
    places: IndexArray
    values: FloatArray
    job: int
    outcomes: Outcomes | None


@dataclass(eq=False)
class QueryRecord:
    """One query at some rows.

    Attributes:
        source: The query, or in its place the keys that it gives.
        columns: The names of its inputs and weights, which `rows` has the values of.
        shots: Those asked for each row and basis, or 0 for none.
        n_references: How many of the last rows are made up, to correct or check the others.
    """

    source: Query | RowKeys
    columns: list[str]
    rows: FloatArray
    shots: int
    packing: Packing
    circuits: list[CircuitRecord]
    n_references: int = 0

    @cached_property
    def keys(self) -> RowKeys:
        return row_keys(self.source, self.rows) if isinstance(self.source, Query) else self.source


class JobRecord(NamedTuple):
    """`shots` were asked for each circuit. Times are ISO 8601. A simulation has no `id`.

    `lacking` counts the circuits that gave no result when the job was to be collected.
    """

    shots: int
    usage: Plan
    id: str | None = None
    tag: str | None = None
    submitted: str | None = None
    collected: str | None = None
    lacking: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class CallRecord:
    """One call on one backend.

    Attributes:
        address: A name by which `get_backend` opens a provider's device again.
        conditions: The executor's, or None without noise.
        is_remote: Whether it may have run on a real device, which drifts.
        error_without_shots: The standard error of such a value. It is None on an instrument.
        options, service_options: The execution options, and the backend's own.
        scalings, seeds: The model's maps from columns to angles, and what it drew circuits with.
        order: For counts from elsewhere, where each circuit stood in the list that was given.
        service, store: While jobs are open, what sent them and where it noted them. No file has
            these.
    """

    id: str
    device: str
    time: str
    shots: int | None
    queries: list[QueryRecord]
    jobs: list[JobRecord]
    versions: dict[str, str]
    address: str | None = None
    conditions: str | None = None
    is_remote: bool = True
    min_shots: int = 1
    error_without_shots: float | None = 0.0
    options: dict[str, Any] = field(default_factory=dict)
    service_options: dict[str, Any] = field(default_factory=dict)
    calibration: dict[str, Any] = field(default_factory=dict)
    scalings: list[dict[str, Any]] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list)
    order: IndexArray | None = None
    service: Any = None
    store: Path | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"service": None}

    @property
    def is_complete(self) -> bool:
        """Whether no job is still to be waited for."""
        circuits = (one for query in self.queries for one in query.circuits)
        return all(one.outcomes is not None or self.jobs[one.job].lacking for one in circuits)

    @cached_property
    def results(self) -> frozenset[object]:
        """What tells its outcomes from all others: the tags of their jobs, or else their hashes."""
        found = set[object]()
        for query in self.queries:
            for one in query.circuits:
                if (outcomes := one.outcomes) is not None:
                    arrays = [getattr(outcomes, name, None) for name in ("bits", "counts", "table")]
                    found.add(
                        self.jobs[one.job].tag or fingerprint([self.device, query.rows, arrays])
                    )
        return frozenset(found)

    def lists(self, one: CircuitRecord) -> bool:
        """Whether tables show these circuits. They leave out those of a job that failed."""
        return one.outcomes is not None or not self.jobs[one.job].lacking

    def covers(self, other: "CallRecord") -> bool:
        """Whether it has all that the other has. A resumed call takes over the jobs of another."""
        return (self.id == other.id or bool(other.results)) and other.results <= self.results


@dataclass
class CallLog:
    """What a call has measured so far. Once its `room` in bytes is used up, it holds nothing."""

    room: float = math.inf
    queries: list[QueryRecord] = field(default_factory=list)
    jobs: list[JobRecord] = field(default_factory=list)
    # The service's options against errors, as they were set for its jobs.
    by_service: dict[str, bool] = field(default_factory=dict)
    # Whether rows were measured in rounds that a replay does not repeat, but adds up.
    has_rounds: bool = False
    has_open_jobs: bool = False
    # The folder of the job store that has those.
    store: Path | None = None

    def mark_references(self, count: int, n_queries: int) -> None:
        """Say that the last rows of the latest queries are made up."""
        for query in self.queries[-n_queries:] if count else ():
            query.n_references = count

    def fits(self, size: int) -> bool:
        """Take up this many bytes, if there is room for them."""
        self.room -= size
        if self.room < 0:
            self.queries.clear()
        return self.room >= 0


@dataclass
class CallHistory:
    """The records of an executor's `first` call and its `latest`, or none if it kept none.

    A call that was answered from a record has all the calls of that.
    """

    first: tuple[CallRecord, ...] | None = None
    latest: tuple[CallRecord, ...] | None = None

    def add(self, calls: tuple[CallRecord, ...]) -> None:
        self.first, self.latest = calls if self.first is None else self.first, calls


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@cache
def versions(module: str = "") -> dict[str, str]:
    """Of the packages that decide which circuits run, and of that with the backend's `module`."""
    found = {name: version(name) for name in ("qxor-qiskit", "qiskit", "numpy")}
    package = module.partition(".")[0]
    own = getattr(sys.modules.get(package), "__version__", None)
    return found | ({package.replace("_", "-"): own} if isinstance(own, str) else {})
