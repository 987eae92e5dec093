"""What an `Executor` asks of an `Engine`, and the account of one `Call`."""

import threading
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np
from qiskit.circuit import QuantumCircuit
from scipy.sparse import csr_array

from qxor_common.progress import Progress, no_progress
from qxor_qiskit._typing import BoolArray, FloatArray, RandomState
from qxor_qiskit.circuits.bases import measurement_bases
from qxor_qiskit.circuits.query import CombinedQuery, Pullback, Query
from qxor_qiskit.execution.cost import NOTHING, Budget, Plan
from qxor_qiskit.execution.raw.records import CallLog

# What a call that is made for its record does: wait for its jobs, leave them queued, or send none.
Mode = Literal["measure", "queue", "prepare"]


class Estimate(NamedTuple):
    """Expectation values and their standard errors.

    Attributes
    ----------
    values : array, shaped (rows, observables)
    standard_errors : array, shaped (rows, observables)
        From shot noise and from an approximate engine, added in squares. A device's bias is not
        counted. Shot noise is judged from the outcomes, so it reads zero where they all agree.
        NaN on an ensemble instrument, which does not report its noise.
    """

    values: FloatArray
    standard_errors: FloatArray


class Visits(NamedTuple):
    """An estimate before the places on the chip, which every row has visited, are averaged.

    Attributes:
        values, errors: Shaped (rows, places, observables).
        touches: For each qubit of the device, the values that read it: (places, observables).
        contrasts: After readout mitigation, the share of its signal that each qubit's readout kept.
    """

    values: FloatArray
    errors: FloatArray
    touches: dict[int, BoolArray]
    contrasts: dict[int, float]

    def without(self, qubits: Set[int]) -> Estimate:
        """Averaged over the places where a value reads none of these qubits, if it has any such."""
        is_bad = np.zeros(self.values.shape[1:], dtype=bool)
        for qubit in qubits & self.touches.keys():
            is_bad |= self.touches[qubit]
        weights = (~is_bad | is_bad.all(axis=0)).astype(float)
        weights /= weights.sum(axis=0)
        variances = np.sum((self.errors * weights) ** 2, axis=1)
        return Estimate(np.sum(self.values * weights, axis=1), np.sqrt(variances))


class CountedEstimate(Estimate):
    """An estimate from counts, with the fewest shots that any of its rows got in a basis.

    After readout mitigation, `readings` is shaped (2, qubits): what Z read on each qubit of the
    first basis, after preparing 0 and after preparing 1.
    """

    fewest_shots: int
    readings: FloatArray | None = None
    visits: Visits | None = None


@dataclass
class Ledger:
    """What outlasts an executor's calls: the total spent, and the stream of seeds for shots."""

    random_state: RandomState = None
    usage: Plan = NOTHING
    # A resumed call books its stored jobs again, but `usage` counts each named item only once.
    counted: set[str] = field(default_factory=set)

    def next_seed(self) -> int:
        # Large seeds from a generator: Aer's stream for s + 1 can be that for s, one shot later.
        return int(self._generator.integers(2**53))

    def branch(self) -> "Ledger":
        """A copy with seeds of its own. This ledger's stream stays as it is."""
        return Ledger(self._generator.spawn(1)[0], self.usage, set(self.counted))

    @cached_property
    def _generator(self) -> np.random.Generator:
        state = self.random_state
        if isinstance(state, np.random.RandomState):
            return np.random.default_rng(state.randint(2**31, size=4))
        return np.random.default_rng(state)


@dataclass
class Call:
    """One user-level call, such as a whole fit: what it has spent, and what it may spend."""

    ledger: Ledger
    budget: Budget | None = None
    progress: Progress = no_progress
    spent: Plan = NOTHING
    # What its parts work out once and share, such as a correction.
    kept: dict[object, object] = field(default_factory=dict)
    log: CallLog = field(default_factory=CallLog)
    mode: Mode | None = None
    # With `shots="auto"`, those that a model has worked out for this call.
    chosen_shots: int | None = None
    # Whether standard errors will be read. An approximation's take time to find.
    wants_errors: bool = False
    # The device's qubits that have shown themselves to be bad, which later calls keep off.
    distrusted: set[int] = field(default_factory=set)

    def check(self, plan: Plan) -> None:
        """Raise `BudgetExceeded` unless the call can still afford `plan`."""
        if self.budget:
            self.budget.check(self.spent + plan)

    def spend(self, cost: Plan, item: str | None = None) -> None:
        """Book the cost of work that is about to run, if the budget allows it."""
        self.check(cost)
        self.book(cost, item)

    def book(self, change: Plan, item: str | None = None, *, is_billed: bool = True) -> None:
        """Add to the usage and, if it `is_billed`, to what counts against the budget."""
        if is_billed:
            self.spent += change
        if item not in self.ledger.counted:
            self.ledger.usage += change
        if item:
            self.ledger.counted.add(item)


class Engine(Protocol):
    """Answers plain queries. `Executor` describes each method, and checks the arrays first.

    `shots` is 0 where none are drawn. An engine books what it spends with the `call`.
    """

    def plan(self, query: Query, n_rows: int, shots: int, gradient: bool) -> Plan: ...

    def estimate(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> Estimate: ...

    def differentiate(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> tuple[FloatArray, Pullback]: ...

    def circuits(self, query: Query) -> Sequence[QuantumCircuit]: ...


class CopyableLock:
    """A re-entrant lock for an object that may be pickled or copied. The copy gets a new one."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[object, ...]:
        return CopyableLock, ()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class CombiningEngine:
    """The `Engine` for a `CombinedQuery`. It has another engine answer the plain parts."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def plan(self, query: CombinedQuery, n_rows: int, shots: int, gradient: bool) -> Plan:
        return sum((self._engine.plan(one, n_rows, shots, gradient) for one in query.parts), Plan())

    def estimate(
        self, query: CombinedQuery, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> Estimate:
        groups = query.groups(rows)
        found = [self._combined(own, table, weights, shots, call) for own, table, _ in groups]
        if len(groups) == 1:
            return found[0]
        order = np.argsort(np.concatenate([group.places for group in groups]))
        return Estimate(*(np.vstack(tables)[order] for tables in zip(*found, strict=True)))

    def differentiate(
        self, query: CombinedQuery, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> tuple[FloatArray, Pullback]:
        if query.earlier or query.sums is not None:
            raise ValueError("A combined query has no gradient: differentiate its `parts`")
        values, pieces = np.empty((len(rows), query.n_values)), []
        for own, table, places in query.groups(rows):
            plain, mixing = _unmixed(own, table)
            found, pullback = self._engine.differentiate(own.parts[0], plain, weights, shots, call)
            values[places] = mixing @ found
            pieces.append((pullback, mixing.T, places))
        return values, lambda slopes: np.sum(
            [pullback(unmixing @ slopes[places]) for pullback, unmixing, places in pieces], axis=0
        )

    def _combined(
        self, query: Query, rows: FloatArray, weights: FloatArray, shots: int, call: Call
    ) -> Estimate:
        assert isinstance(query, CombinedQuery)
        plain, mixing = _unmixed(query, rows)
        estimates = [self._engine.estimate(one, plain, weights, shots, call) for one in query.parts]

        def mixed(tables: Iterable[Sequence[FloatArray]]) -> Estimate:
            """From each part's values and errors."""
            values, variances = [], []
            for part, (found, errors) in zip(query.parts, tables, strict=True):
                if query.sums is not None:
                    found, errors = found @ query.sums, _errors_of_sums(part, errors, query.sums)
                values.append(mixing @ found)
                variances.append(mixing.power(2) @ errors**2)
            return Estimate(np.hstack(values), np.sqrt(np.hstack(variances)))

        whole = CountedEstimate(*mixed(estimates))
        visits = [own for one in estimates if (own := getattr(one, "visits", None))]
        if len(visits) == len(estimates) and len({one.values.shape for one in visits}) == 1:
            places = range(visits[0].values.shape[1])
            each = [mixed((v.values[:, at], v.errors[:, at]) for v in visits) for at in places]
            values, errors = (np.stack(part, axis=1) for part in zip(*each, strict=True))
            whole.visits = Visits(values, errors, _touches(visits, query.sums), visits[0].contrasts)
        return whole

    def circuits(self, query: CombinedQuery) -> Sequence[QuantumCircuit]:
        return [circuit for part in query.parts for circuit in self._engine.circuits(part)]


def _unmixed(query: Query, rows: FloatArray) -> tuple[FloatArray, csr_array]:
    """The plain rows, and the matrix that turns their values into those of `rows`."""
    assert isinstance(query, CombinedQuery)
    plain, shares, owners = query.unmixed(rows)
    return plain, csr_array((shares, (owners, np.arange(len(plain)))), (len(rows), len(plain)))


def _touches(parts: Sequence[Visits], sums: FloatArray | None) -> dict[int, BoolArray]:
    """Those of the parts' values side by side."""
    nothing, touches = np.zeros(parts[0].values.shape[1:], dtype=bool), {}
    for qubit in set().union(*(one.touches for one in parts)):
        masks = [one.touches.get(qubit, nothing) for one in parts]
        touches[qubit] = np.hstack([one if sums is None else one @ abs(sums) > 0 for one in masks])
    return touches


def _errors_of_sums(query: Query, errors: FloatArray, sums: FloatArray) -> FloatArray:
    """An upper bound: the errors of terms that share their shots count as fully correlated."""
    variances = np.zeros((len(errors), sums.shape[1]))
    if not errors.any():
        return variances
    bases = [basis.members for basis in query.derived(measurement_bases)]
    # An observable that several circuits determine is the mean of their readings.
    reads = np.bincount(np.concatenate(bases), minlength=len(sums))
    for members in bases:
        variances += (errors[:, members] / np.sqrt(reads[members]) @ np.abs(sums[members])) ** 2
    return np.sqrt(variances)
