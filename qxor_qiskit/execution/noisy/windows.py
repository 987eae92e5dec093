"""The method for wide, deep chains and rings: a density matrix for each run of a few qubits.

A gate acts exactly on every window that holds both of its qubits. A window that holds only one
takes its shared qubits from its neighbour. Only its correlations from end to end are approximate:
they see the qubit outside by its mean. So the method is exact for light cones that fit a window,
and for product states. Time grows in proportion to gates and rows, and as 4^size.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, reduce
from itertools import pairwise
from operator import or_

import numpy as np
import rustworkx as rx
from scipy.sparse import csr_array

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.execution.noisy import channels, timings
from qxor_qiskit.execution.noisy.backward import spot_check
from qxor_qiskit.execution.noisy.channels import IDENTITY, SWAP, Factors, Product
from qxor_qiskit.execution.noisy.lowering import NoisyCircuit, NoisyStep
from qxor_qiskit.execution.noisy.sweep import ShareDone
from qxor_qiskit.execution.noisy.timings import LANES

MAX_BYTES = 2**31
# Errors are judged on at most so many rows.
_JUDGED_ROWS = 8
# The error is about this multiple of what a larger window changes, or else of what a smaller does.
_FACTORS = {1: 1.2, -1: 0.7}
# A rehearsal tries these sizes in turn, and takes this multiple of the change as the worst error.
_REHEARSED_SIZES, _MARGIN = (6, 7, 9), 2.0
# The last size seldom makes an error more than so many times smaller. The others are cheap to try.
_MENDABLE = 30


class NotLocal(ValueError):
    """A gate or an observable does not fit the windows. Its text completes "this circuit ..."."""


class Windows:
    """The means of some observables, from windows of `size` qubits."""

    def __init__(self, circuit: NoisyCircuit, observables: Sequence[Factors], size: int) -> None:
        self._circuit, self._observables, self.size = circuit, observables, size
        self._lines = [_Sites(circuit, *one, size) for one in _components(circuit)]
        line_of = {qubit: line for line in self._lines for qubit in line.sites}
        for step in circuit.body:
            line_of[step.qubits[0]].append(step)
        parts = []
        for factors in observables:
            lines = dict.fromkeys(line_of[qubit] for qubit in factors)
            parts.append([(line, index) for line in lines for index in line.add(factors)])
        firsts = np.cumsum([1, *(len(line.parts) for line in self._lines)]).tolist()
        first_of = dict(zip(self._lines, firsts, strict=False))
        # Part 0 is the constant 1.
        self._parts = np.zeros((len(parts), max([1, *map(len, parts)])), np.intp)
        for row, own in zip(self._parts, parts, strict=True):
            row[: len(own)] = [first_of[line] + index for line, index in own]
        self._misses: FloatArray | None = None
        self.n_bytes = max(line.n_bytes for line in self._lines)
        if self.n_bytes > MAX_BYTES:
            raise NotLocal(f"has too many qubits to hold in windows of {size}")

    def seconds(self, n_rows: int) -> float:
        lanes = LANES * math.ceil(n_rows / LANES)
        return timings.WINDOW_OPERATION * lanes * sum(line.operations for line in self._lines)

    def chunks(self, n_rows: int) -> list[IndexArray]:
        return np.split(np.arange(n_rows), range(LANES, n_rows, LANES))

    def means(self, angles: FloatArray) -> FloatArray:
        """For one of the `chunks`, shaped (rows, observables)."""
        return self.means_and_floors(angles)[0]

    def misses(self, angles: FloatArray, values: FloatArray) -> FloatArray:
        """Errors that another method finds, where all sizes of window may be wrong alike.

        `values` are the means of the first row. Only the first row that is ever given is checked.
        """
        if self._misses is None:
            cones, misses = self._circuit.cones, np.zeros(len(values))
            reach = [reduce(or_, map(cones.__getitem__, one)) for one in self._observables]
            if wide := [at for at, cone in enumerate(reach) if cone.bit_count() > self.size]:
                own = [self._observables[at] for at in wide]
                misses[wide] = spot_check(self._circuit, own, angles[:, :1], values[wide])
            self._misses = misses
        return self._misses

    def errors(self, angles: FloatArray) -> FloatArray:
        """Each observable's RMS error, from what another size of window changes in a few rows."""
        some = angles[:, :: math.ceil(angles.shape[1] / _JUDGED_ROWS)]
        values, floors = self.means_and_floors(some)
        floors = np.maximum(floors, self.misses(some, values[0]))
        rounding = np.finfo(np.float32).eps / 2
        for step, factor in _FACTORS.items():
            with suppress(NotLocal):
                other = Windows(self._circuit, self._observables, self.size + step).means(some)
                change = np.sqrt(np.mean((other - values) ** 2, axis=0))
                # A few rows may agree by chance, so each observable shares in the others' errors.
                pooled = (len(values) * change**2 + np.mean(change**2)) / (len(values) + 1)
                return np.maximum(factor * np.sqrt(pooled), floors).clip(min=rounding)
        return np.ones(len(floors))

    def means_and_floors(self, angles: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The means, and the part of each one's error that no other size of window would show."""
        parts, floors = [np.ones((1, angles.shape[1]))], [np.zeros(1)]
        for line in self._lines:
            windows = line.evolved(angles)
            parts.append(line.reader @ windows.reshape(-1, windows.shape[2])[:, : angles.shape[1]])
            floors.append(line.floors(windows[:, :, : angles.shape[1]]))
        means = np.vstack(parts)[self._parts].prod(axis=1).T.clip(-1, 1)
        return means, np.concatenate(floors)[self._parts].max(axis=1)


class WindowMeans:
    """For a rehearsal: the means of `products`, and then rough ones of `pairs`.

    Each value is also found with a window of one qubit fewer, and the difference judges it.
    """

    description = "density matrices of a few neighbouring qubits"

    def __init__(
        self, circuit: NoisyCircuit, products: Sequence[Product], pairs: Sequence[Product]
    ) -> None:
        self._n_judged, self._sizes = len(products), list(_REHEARSED_SIZES)
        self._circuit, self._products = circuit, [*products, *pairs]
        self._windows = lru_cache(maxsize=2)(self._of_size)

    def seconds(self, n_rows: int, later: int = 0) -> float:
        """At the present size of window, or at a `later` one. It is infinite if there is none."""
        if later >= len(self._sizes):
            return np.inf
        try:
            smaller = self._windows(self._sizes[0] - 1)
        except NotLocal:
            return np.inf
        growth = 5 ** (self._sizes[later] - smaller.size)
        if smaller.n_bytes * growth > MAX_BYTES:
            return np.inf
        setup = timings.WINDOW_SETUP + timings.CALL * len(self._products)
        return setup + (1 + growth) * smaller.seconds(n_rows)

    def chunks(self, angles: FloatArray) -> list[IndexArray]:
        return self._windows(self._sizes[0]).chunks(angles.shape[1])

    def means(self, angles: FloatArray, report: ShareDone) -> tuple[FloatArray, float]:
        """For one of the `chunks`, shaped (rows, products and pairs), and the products' error."""
        values, floors = self._windows(self._sizes[0]).means_and_floors(angles)
        changes = np.abs(values - self._windows(self._sizes[0] - 1).means(angles))
        floors = np.maximum(
            floors, self._windows(self._sizes[0]).misses(angles, values[0]) / _MARGIN
        )
        return values, _MARGIN * float(np.maximum(changes, floors)[:, : self._n_judged].max())

    def next_seconds(self, n_rows: int, miss: float) -> float:
        """The time after `give_up`."""
        return self.seconds(n_rows, later=1) if self._may_mend(miss) else np.inf

    def give_up(self, miss: float) -> None:
        """The error was `miss` times the tolerance. Go on to the next size, if that may mend it."""
        self._sizes = self._sizes[1:] if self._may_mend(miss) else []

    def _may_mend(self, miss: float) -> bool:
        return miss < _MENDABLE or len(self._sizes) > 2

    def _of_size(self, size: int) -> Windows:
        return Windows(self._circuit, list(map(self._circuit.factors, self._products)), size)


class _Sites:
    """Joined qubits as the sites of a chain or ring, and the parts that are read from them."""

    def __init__(self, circuit: NoisyCircuit, qubits: list[int], is_ring: bool, size: int) -> None:
        self._circuit, self.sites = circuit, {qubit: site for site, qubit in enumerate(qubits)}
        self._width, self._size = len(qubits), min(size, len(qubits))
        self._is_ring = is_ring and self._width > size
        self._n_windows = self._width if self._is_ring else self._width - self._size + 1
        self.n_bytes = 4 * LANES * self._n_windows * 4**self._size
        # Each is a first site and the factors from there on, and whether it was cut from others.
        self.parts: list[tuple[int, list[FloatArray], bool]] = []
        self._blocks: list[tuple[int, list[NoisyStep]]] = []
        # The latest block on each site.
        self._latest: dict[int, int] = {}

    @property
    def operations(self) -> int:
        return 16 * 4**self._size * min(self._size, self._n_windows) * len(self._blocks)

    def append(self, step: NoisyStep) -> None:
        """Add a step of the circuit's body, to the latest block if that has all of its qubits."""
        for own in self._on_neighbours(step):
            index, *other = (self._latest.get(site, -1) for site in own.qubits)
            if index < 0 or other not in ([], [index]):
                self._latest.update(dict.fromkeys(own.qubits, index := len(self._blocks)))
                self._blocks.append((own.qubits[0], []))
            self._blocks[index][1].append(own)

    def add(self, factors: Factors) -> range:
        """Have this line's share of an observable read. It is the product of the parts returned."""
        own = {self.sites[q]: one for q, one in factors.items() if q in self.sites}
        sites, first = sorted(own), len(self.parts)
        if self._is_ring:
            widest = np.argmax(np.diff(sites, prepend=sites[-1] - self._width))
            sites = sites[widest:] + [site + self._width for site in sites[:widest]]
        if len(sites) > self._size:
            raise NotLocal(f"is read on {len(sites)} joined qubits at once")
        cones = [self._circuit.cones[q] for q in factors if q in self.sites]
        runs = _runs(sites, self._size)
        is_cut = len(runs) > 1 and any(a & b for k, a in enumerate(cones) for b in cones[:k])
        for run in runs:
            span = [own.get(site % self._width, IDENTITY[0]) for site in range(run[0], run[-1] + 1)]
            self.parts.append((run[0] % self._width, span, is_cut))
        return range(first, len(self.parts))

    @cached_property
    def reader(self) -> csr_array:
        """From the windows' entries to the parts."""
        weights, columns = [], []
        for site, span, _ in self.parts:
            spare = self._size - len(span)
            start = site - spare // 2
            start = start if self._is_ring else min(max(start, 0), self._n_windows - 1)
            vector = reduce(np.multiply.outer, span).ravel()
            used, stride = np.flatnonzero(vector), 4 ** (spare - site + start)
            weights.append(vector[used].astype(np.float32))
            columns.append(start % self._width * 4**self._size + stride * used)
        starts = np.cumsum([0, *map(len, columns)])
        entries = np.concatenate([np.empty(0, np.float32), *weights])
        places = np.concatenate([np.empty(0, np.intp), *columns])
        return csr_array((entries, places, starts), (len(columns), self._n_windows * 4**self._size))

    def evolved(self, angles: FloatArray) -> np.ndarray:
        """The final windows, shaped (windows, 4^size, lanes). Spare lanes repeat the last row."""
        # Numba is slow to import.
        from qxor_qiskit.execution.noisy.window_kernel import aligned, evolve

        angles = angles[:, np.minimum(range(LANES), angles.shape[1] - 1)]
        starts = np.array(
            [self._circuit.start_states(q, angles)[-1] for q in self.sites], np.float32
        )
        windows = aligned((self._n_windows, 4**self._size, LANES))
        for first, window in enumerate(windows):
            own = starts[np.arange(first, first + self._size) % self._width]
            window[:] = reduce(_before, own[::-1])
        if self._blocks:
            evolve(windows, self._size, self._is_ring, *self._tables, np.ascontiguousarray(angles))
        return windows

    def floors(self, windows: np.ndarray) -> FloatArray:
        """For each part, the error that is left where all sizes of window agree."""
        if self._n_windows == 1:
            return np.zeros(len(self.parts))
        # A scrambled pure state has values of about 2^(-n/2), which noise damps. Windows give 0.
        mixed = np.mean(1 / np.einsum("wer,wer->wr", windows, windows)) ** 4
        damping = np.prod(np.linalg.norm(self._tables[2], axis=1).astype(float) / 4)
        floor = mixed * damping * 2 ** (-self._width / 2)
        # Factors that lie further apart than a window are at most about as correlated as its ends.
        ends = windows.reshape(len(windows), 4, -1, 4, windows.shape[2])[:, :, 0]
        far = np.std(ends[:, 1:, 1:] - ends[:, 1:, :1] * ends[:, :1, 1:])
        return np.array([max(floor, far * is_cut) for *_, is_cut in self.parts])

    def _on_neighbours(self, step: NoisyStep) -> list[NoisyStep]:
        """The step on sites. Of two, the second follows the first."""
        sites, channel = [self.sites[qubit] for qubit in step.qubits], step.channel
        if len(sites) == 1:
            return [NoisyStep((sites[0],), channel, step.angle)]
        if len(sites) > 2:
            raise NotLocal(f"has a channel on {len(sites)} qubits")
        low, high = sites
        if (high - low) % self._width > self._width / 2 if self._is_ring else high < low:
            low, high, channel = high, low, channels.reordered(step.fixed, [1, 0])
        if (distance := (high - low) % self._width) >= self._size:
            raise NotLocal("is no chain or ring, since a gate joins qubits that are far apart")
        # A channel on distant qubits takes ideal swaps, there and back.
        *before, own = pairwise((low + k) % self._width for k in range(distance + 1))
        swaps = [NoisyStep(pair, SWAP) for pair in before]
        return [*swaps, NoisyStep(own, channel), *swaps[::-1]]

    @cached_property
    def _tables(self) -> tuple[IndexArray, IndexArray, np.ndarray]:
        """The blocks, steps and fixed matrices that the kernel takes."""
        from qxor_qiskit.execution.noisy.window_kernel import FIXED, TURN_FIRST, TURN_SECOND

        blocks, steps, fixed = [], list[tuple[int, int]](), list[FloatArray]()
        for site, own in self._blocks:
            blocks.append((site, len(steps), len(steps) + len(own)))
            for qubits, channel, angle in own:
                if channel is None:
                    steps.append((TURN_FIRST if qubits[0] == site else TURN_SECOND, angle))
                    continue
                if len(qubits) == 1:
                    sides = [channel, IDENTITY]
                    channel = channels.side_by_side(sides if qubits[0] == site else sides[::-1])
                steps.append((FIXED, len(fixed)))
                fixed.append(channel.ravel())
        return np.array(blocks), np.array(steps), np.array(fixed, np.float32)


def _components(circuit: NoisyCircuit) -> Iterator[tuple[list[int], bool]]:
    """Each group of joined qubits in order, and whether it is a ring."""
    graph = rx.PyGraph(multigraph=False)
    graph.add_nodes_from(range(len(circuit.starts)))
    graph.add_edges_from_no_data([pair for step in circuit.body for pair in pairwise(step.qubits)])
    for qubits in sorted(map(sorted, rx.connected_components(graph))):
        if all(graph.degree(qubit) == 2 for qubit in qubits):
            yield [qubits[0], *(reached for _, reached in rx.dfs_edges(graph, qubits[0]))], True
        else:
            yield qubits, False


def _before(rest: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The product state of one more qubit and the `rest`, in each lane."""
    return (first[:, None] * rest).reshape(-1, rest.shape[1])


def _runs(sites: list[int], size: int) -> list[list[int]]:
    """The sites, cut at their widest gaps until each run fits a window."""
    if sites[-1] - sites[0] < size:
        return [sites]
    cut = 1 + int(np.argmax(np.diff(sites)))
    return _runs(sites[:cut], size) + _runs(sites[cut:], size)
