"""The exact method: a density matrix of only those qubits whose gates are under way.

The state has an axis of 4 for each of them, and a last axis of columns. At first a column is a row
of data. When a qubit is measured the columns branch: into the factors that the observables take
from it or, for shots, into the outcomes that were drawn.
"""

import bisect
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from qxor_qiskit._typing import BoolArray, FloatArray, IndexArray
from qxor_qiskit.execution.noisy import timings
from qxor_qiskit.execution.noisy.channels import IDENTITY, Product
from qxor_qiskit.execution.noisy.lowering import (
    Entering,
    Event,
    Leaving,
    NoisyCircuit,
    schedule,
    turn,
)

EXACT = "exact density matrices"
# The most numbers in one state, which is 256 MB.
MAX_ENTRIES = 4**13
# The numbers in a chunk of rows, and in a piece of a larger state, that suit the processor's cache.
_CHUNK_ENTRIES, _PIECE_ENTRIES = 2**19, 2**16
_WIDE_QUBITS = 6
_NOTHING = np.zeros(0)

# Takes a qubit and its options' traces, shaped (options, columns). Gives the flat indices to keep.
Branching = Callable[[int, FloatArray], IndexArray]
# Is called with the share of the work that is done.
ShareDone = Callable[[float], None]


class SweepCost(NamedTuple):
    row_seconds: float
    rows_at_once: int
    # The sum of the sizes of one row's states.
    entries: float


class Fork(NamedTuple):
    """What the measurement of one qubit does to the branches, numbered as option x branch.

    Attributes:
        options: The factors that are taken from the qubit, as functions of its state.
        kept: The branches of products that go on.
        ended, sources: The products that end here, and their branches.
    """

    options: FloatArray
    kept: IndexArray
    ended: IndexArray
    sources: IndexArray


class TapeEntry(NamedTuple):
    """What the adjoint method needs to undo an event.

    `state` is that before a qubit enters, or the X and Y parts after a rotation, or else empty.
    """

    event: Event
    axes: list[int]
    rows: IndexArray
    state: FloatArray


class Sweep:
    """One pass through a circuit, in the order of its `schedule`."""

    def __init__(self, circuit: NoisyCircuit, tolerance: float) -> None:
        self.circuit = circuit
        self.events = schedule(circuit)
        # The measured qubits, in the order in which they leave.
        self.read = [one.qubit for one in self.events if isinstance(one, Leaving) and one.is_read]
        changes = [isinstance(e, Entering) - isinstance(e, Leaving) for e in self.events]
        self._live = np.cumsum(changes) + np.equal(changes, -1)
        self.width = int(self._live.max())
        # The chance of an outcome on many bits is too small for single precision.
        self._dtype = precision(self.width * (len(self.read) < 64), len(self.events), tolerance)

    def sample(
        self, angles: FloatArray, shots: int, rng: np.random.Generator
    ) -> tuple[BoolArray, IndexArray, IndexArray]:
        """The outcomes drawn, shaped (bits, outcomes), their counts, and each row's first one."""
        counts = np.full(angles.shape[1], shots)
        history = []

        def branch(qubit: int, chances: FloatArray) -> IndexArray:
            nonlocal counts
            zeros = rng.binomial(counts, np.clip(chances[0] / chances.sum(axis=0), 0, 1))
            both = np.stack([zeros, counts - zeros], axis=1).ravel()
            drawn = np.flatnonzero(both)
            history.append(drawn)
            counts = both[drawn]
            return (drawn & 1) * chances.shape[1] + (drawn >> 1)

        self.run(angles, dict(self.circuit.readouts), branch)
        bits = {qubit: bit for bit, (qubit, _) in enumerate(self.circuit.readouts)}
        outcomes = np.empty((len(self.read), len(counts)), dtype=bool)
        ancestors = np.arange(len(counts))
        for qubit, drawn in zip(self.read[::-1], history[::-1], strict=True):
            own = drawn[ancestors]
            outcomes[bits[qubit]], ancestors = own & 1, own >> 1
        return outcomes, counts, np.searchsorted(ancestors, np.arange(angles.shape[1]))

    def sample_cost(self, shots: int) -> SweepCost:
        columns = [min(2**count, shots) for count in range(1, len(self.read) + 1)]
        return self.cost(columns, timings.DRAW * sum(columns))

    def run(
        self,
        angles: FloatArray,
        options: dict[int, FloatArray],
        branch: Branching,
        tape: list[TapeEntry] | None = None,
    ) -> None:
        rows = np.arange(angles.shape[1])
        state: np.ndarray = np.ones(len(rows), self._dtype)
        axes: list[int] = []

        def record(kept: FloatArray = _NOTHING) -> None:
            if tape is not None:
                tape.append(TapeEntry(event, axes.copy(), rows, kept.copy()))

        for event in self.events:
            if isinstance(event, Entering):
                axes.insert(axis := bisect.bisect(axes, event.qubit), event.qubit)
                record(state)
                start = self.circuit.start_states(event.qubit, angles)[-1][:, None, rows]
                state = state.reshape(4**axis, 1, -1, len(rows)) * start.astype(state.dtype)
            elif isinstance(event, Leaving):
                axis = axes.index(event.qubit)
                record()
                axes.remove(event.qubit)
                if not event.is_read:
                    state = state.reshape(4**axis, 4, -1)[:, 0].copy()
                    continue
                taken = apply(options[event.qubit], state, [axis])
                taken = taken.reshape(*taken.shape[:2], -1, len(rows)).swapaxes(1, 2)
                # Later channels preserve the trace, so these traces are final.
                if not len(kept := branch(event.qubit, taken[0, 0])):
                    return
                state = taken.reshape(4 ** len(axes), -1).take(kept, axis=1)
                rows = rows[kept % len(rows)]
            elif event.channel is None:
                parts = state.reshape(4 ** axes.index(event.qubits[0]), 4, -1, len(rows))
                turn(parts[:, 1], parts[:, 2], angles[event.angle, rows])
                record(parts[:, 1:3])
                state = parts
            else:
                record()
                state = apply(event.channel, state, [axes.index(q) for q in event.qubits])

    def cost(self, columns_after: Sequence[int], seconds: float = 0.0) -> SweepCost:
        """Of a row that has so many columns after each measurement, and takes `seconds` more."""
        reads = [isinstance(event, Leaving) and event.is_read for event in self.events]
        columns = np.array([1, *columns_after], dtype=float)[np.cumsum(reads) - reads]
        entries = 4.0 ** np.minimum(self._live, 100) * columns
        if entries.max() > MAX_ENTRIES:
            return SweepCost(np.inf, 1, np.inf)
        at_once = int(_CHUNK_ENTRIES // entries.max())
        # A few columns would make NumPy's innermost loops short.
        at_once = at_once if at_once >= 4 else 1
        # Single precision halves the time.
        seconds += timings.ENTRY * entries.sum() / (2 if self._dtype is np.float32 else 1)
        return SweepCost(float(seconds), at_once, entries.sum())


class SweepMeans:
    """The exact means of some products, which share a branch while their factors are the same."""

    description = EXACT

    def __init__(self, sweep: Sweep, products: Sequence[Product]) -> None:
        self._sweep, self._n_products = sweep, len(products)
        # For each qubit, its different factors by their numbers. The first is the identity.
        numbers = {qubit: {tuple(IDENTITY[0]): 0} for qubit in sweep.read}
        factors = np.zeros((len(sweep.circuit.starts), len(products)), dtype=np.int16)
        for index, product in enumerate(products):
            for qubit, factor in sweep.circuit.factors(product).items():
                own = numbers[qubit]
                factors[qubit, index] = own.setdefault(tuple(factor.tolist()), len(own))
        ends = len(sweep.read) - 1 - (factors[sweep.read[::-1]] > 0).argmax(axis=0)
        self._forks: dict[int, Fork] = {}
        branches, count = np.zeros(len(products), dtype=np.intp), 1
        for order, qubit in enumerate(sweep.read):
            going, ended = np.flatnonzero(ends > order), np.flatnonzero(ends == order)
            used = np.flatnonzero(np.bincount(factors[qubit]))
            flat = np.searchsorted(used, factors[qubit]) * count + branches
            kept, branches[going] = np.unique(flat[going], return_inverse=True)
            options = np.array(list(numbers[qubit]))[used]
            self._forks[qubit], count = Fork(options, kept, ended, flat[ended]), len(kept)
        self.cost = sweep.cost([len(fork.kept) for fork in self._forks.values()])

    def seconds(self, n_rows: int) -> float:
        return n_rows * self.cost.row_seconds

    def chunks(self, angles: FloatArray) -> list[IndexArray]:
        """The indices of the rows that are best computed together."""
        return in_chunks(np.arange(angles.shape[1]), self.cost.rows_at_once)

    def means(
        self, angles: FloatArray, report: ShareDone | None, tape: list[TapeEntry] | None = None
    ) -> tuple[FloatArray, float]:
        """Shaped (rows, products), and their error. A chunk is too quick to `report` on."""
        n_rows = angles.shape[1]
        values = np.empty((self._n_products, n_rows))

        def branch(qubit: int, traces: FloatArray) -> IndexArray:
            fork = self._forks[qubit]
            values[fork.ended] = traces.reshape(-1, n_rows)[fork.sources]
            return (fork.kept[:, None] * n_rows + np.arange(n_rows)).ravel()

        options = {qubit: fork.options for qubit, fork in self._forks.items()}
        self._sweep.run(angles, options, branch, tape)
        return values.T, 0.0

    def slopes(self, angles: FloatArray, cotangent: FloatArray) -> FloatArray:
        """The derivatives by `angles` of the means weighted by `cotangent`: the adjoint method."""
        tape: list[TapeEntry] = []
        self.means(angles, None, tape)
        circuit, n_rows, slopes = self._sweep.circuit, angles.shape[1], np.zeros_like(angles)
        costate: FloatArray = np.zeros(0)
        for event, axes, rows, state in reversed(tape):
            if isinstance(event, Entering):
                parts = costate.reshape(4 ** axes.index(event.qubit), 4, -1, len(rows))
                before = state.reshape(len(parts), -1, len(rows))
                by_start = np.einsum("apbc,abc->pc", parts, before).reshape(4, -1, n_rows)
                _add_start_slopes(circuit, event.qubit, angles, by_start.sum(axis=1), slopes)
                start = circuit.start_states(event.qubit, angles)[-1][:, rows]
                costate = np.einsum("apbc,pc->abc", parts, start)
            elif isinstance(event, Leaving):
                outer = 4 ** axes.index(event.qubit)
                if not event.is_read:
                    costate = np.pad(costate.reshape(outer, 1, -1), [(0, 0), (0, 3), (0, 0)])
                    continue
                fork = self._forks[event.qubit]
                taken = _before_fork(fork, costate, cotangent, 4 ** (len(axes) - 1), len(rows))
                taken = taken.reshape(outer, -1, len(fork.options), len(rows)).swapaxes(1, 2)
                costate = fork.options.T @ taken.reshape(outer, len(fork.options), -1)
            elif event.channel is None:
                costate = costate.reshape(4 ** axes.index(event.qubits[0]), 4, -1, len(rows))
                x, y = costate[:, 1], costate[:, 2]
                change = y * state[:, 0] - x * state[:, 1]
                slopes[event.angle] = change.reshape(-1, n_rows).sum(axis=0)
                turn(x, y, -angles[event.angle, rows])
            else:
                costate = apply(event.channel.T, costate, [axes.index(q) for q in event.qubits])
        return slopes


def apply(matrix: FloatArray, state: FloatArray, axes: Sequence[int]) -> FloatArray:
    """`matrix` times some axes of the state, in ascending order. A large state is overwritten."""
    if axes[-1] - axes[0] >= len(axes):
        gaps = 4 ** (np.diff([-1, *axes]) - 1)
        spread = state.reshape(*(size for gap in gaps for size in (gap, 4)), -1)
        own, front = range(1, 2 * len(axes), 2), range(len(axes))
        gathered = np.moveaxis(spread, own, front)
        turned = apply(matrix, gathered, front).reshape(gathered.shape)
        return np.ascontiguousarray(np.moveaxis(turned, front, own))
    parts = state.reshape(4 ** axes[0], 4 ** len(axes), -1)
    matrix, (outer, size, inner) = matrix.astype(parts.dtype, copy=False), parts.shape
    if parts.size <= _CHUNK_ENTRIES or len(matrix) != size:
        return _product(matrix, parts)
    across = min(inner, _PIECE_ENTRIES // size)
    down = _PIECE_ENTRIES // (size * across)
    for start, left in itertools.product(range(0, outer, down), range(0, inner, across)):
        piece = parts[start : start + down, :, left : left + across]
        piece[:] = _product(matrix, piece)
    return parts


def precision(width: int, n_steps: int, tolerance: float) -> type[np.floating]:
    """Single precision where memory bandwidth limits the speed, unless rounding could add up."""
    is_enough = n_steps * np.finfo(np.float32).eps < tolerance
    return np.float32 if width >= _WIDE_QUBITS and is_enough else np.float64


def in_chunks(rows: IndexArray, size: int) -> list[IndexArray]:
    return np.array_split(rows, -(-len(rows) // size))


def _product(matrix: FloatArray, parts: FloatArray) -> FloatArray:
    """`matrix @ parts`, as one large product where that would be many tiny ones."""
    outer, _, inner = parts.shape
    if inner > 4 or outer < 64:
        return matrix @ parts
    wide = (matrix[:, None, :, None] * np.eye(inner, dtype=parts.dtype)[:, None]).reshape(
        len(matrix) * inner, -1
    )
    return (parts.reshape(outer, -1) @ wide.T).reshape(outer, len(matrix), inner)


def _before_fork(
    fork: Fork, costate: FloatArray, cotangent: FloatArray, size: int, n_columns: int
) -> FloatArray:
    """The costate of every option and branch, whether it went on, ended or was dropped."""
    n_rows = len(cotangent)
    taken = np.zeros((size, len(fork.options) * n_columns // n_rows, n_rows))
    taken[:, fork.kept] = costate.reshape(size, len(fork.kept), n_rows)
    np.add.at(taken[0], fork.sources, cotangent.T[fork.ended])
    return taken


def _add_start_slopes(
    circuit: NoisyCircuit, qubit: int, angles: FloatArray, by_start: FloatArray, slopes: FloatArray
) -> None:
    """Set the slopes of a qubit's `starts`, given the derivatives by the state after them."""
    states = circuit.start_states(qubit, angles)
    for step, state in zip(circuit.starts[qubit][::-1], states[:0:-1], strict=True):
        if step.channel is None:
            slopes[step.angle] = by_start[2] * state[1] - by_start[1] * state[2]
            turn(by_start[1], by_start[2], -angles[step.angle])
        else:
            by_start = step.channel.T @ by_start
