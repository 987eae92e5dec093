"""The means of noisy circuits that differ only in their bases, by the quickest method."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np
from threadpoolctl import threadpool_limits

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.transforms.light_cone import bits, independent_groups, to_mask
from qxor_qiskit.execution.exact.threads import parallel_map
from qxor_qiskit.execution.noisy import timings
from qxor_qiskit.execution.noisy.backward import BackwardMeans
from qxor_qiskit.execution.noisy.channels import SIGN, Product
from qxor_qiskit.execution.noisy.lowering import NoisyCircuit
from qxor_qiskit.execution.noisy.sweep import Sweep, SweepMeans
from qxor_qiskit.execution.noisy.windows import WindowMeans

# Is called with the number of circuits that were just finished.
RowsDone = Callable[[int], None]


class Route(NamedTuple):
    """`method` is None where outcomes are drawn from the density matrix."""

    description: str
    seconds: float
    method: SweepMeans | WindowMeans | BackwardMeans | None


def limited_threads(seconds: float) -> AbstractContextManager:
    """For work that takes so long. Its matrices are too small for BLAS to gain from threads."""
    return threadpool_limits(1, "blas") if seconds > timings.NEGLIGIBLE else nullcontext()


class Factoring:
    """One circuit's products, split into independent `parts`.

    To correlate shots it adds each bit, and as `pairs` the bits whose light cones meet. A table of
    means has a column for each part, and then for each other pair.
    """

    def __init__(
        self, circuit: NoisyCircuit, products: Sequence[Product], correlates: bool
    ) -> None:
        self.circuit, self.correlates = circuit, correlates
        self._n_bits = len(circuit.readouts) * correlates
        cones = [circuit.cones[qubit] for qubit, _ in circuit.readouts]
        column: dict[Product, int] = {((bit, SIGN),): bit for bit in range(self._n_bits)}
        split = []
        for product in products:
            kinds = dict(product)
            groups = independent_groups(0, to_mask(kinds), cones, cones)
            parts = [
                tuple((bit, kinds[bit]) for bit in own) for own in map(list, map(bits, groups))
            ]
            split.append([column.setdefault(part, len(column)) for part in parts])
        self._firsts = np.cumsum([0, *map(len, split[:-1])])
        self._columns = np.concatenate(split)
        self.parts = list(column)
        linked = [(a, b) for a, b in combinations(range(self._n_bits), 2) if cones[a] & cones[b]]
        self._linked = np.array(linked, np.intp).reshape(-1, 2)
        self._linked_columns = [
            column.setdefault(((first, SIGN), (second, SIGN)), len(column))
            for first, second in linked
        ]
        self.pairs = list(column)[len(self.parts) :]
        self.most_parts = max(map(len, split))
        self.counting_seconds = timings.COUNT * (len(products) + self._n_bits)

    def multiply(self, means: FloatArray) -> FloatArray:
        return np.multiply.reduceat(means[:, self._columns], self._firsts, axis=1)

    def moments(self, means: FloatArray) -> tuple[FloatArray, IndexArray, FloatArray]:
        """The mean of each bit's sign, the pairs that may be correlated, and their products."""
        return means[:, : self._n_bits], self._linked, means[:, self._linked_columns]


class Means:
    """The tables of some factorings, whose circuits have the same `key`.

    They are simulated once, as one circuit that has the bits of all.
    """

    def __init__(self, factorings: Sequence[Factoring], has_shots: bool, tolerance: float) -> None:
        readouts: list[tuple[int, FloatArray]] = []
        parts, pairs, owners = [], [], []
        for one in factorings:
            parts += [_shifted(product, len(readouts)) for product in one.parts]
            pairs += [_shifted(product, len(readouts)) for product in one.pairs]
            owners.append((len(one.parts), len(one.pairs)))
            readouts += one.circuit.readouts
        owner = np.tile(range(len(factorings)), 2).repeat(np.transpose(owners).ravel())
        self._columns = [np.flatnonzero(owner == index) for index in range(len(factorings))]
        self.n_columns = len(owner)
        self.circuit = circuit = replace(factorings[0].circuit, readouts=readouts)
        # The errors of a product's parts add up.
        self._tolerance, self._most_parts = tolerance, max(one.most_parts for one in factorings)
        self._counting_seconds = has_shots * sum(one.counting_seconds for one in factorings)
        self.exact = SweepMeans(Sweep(circuit, tolerance), [*parts, *pairs])
        self.windows = WindowMeans(circuit, parts, pairs)
        self.backward = BackwardMeans(circuit, parts, pairs, tolerance / self._most_parts)

    def route(self, angles: FloatArray, n_rows: int) -> Route:
        """The route for `n_rows` rows like these. Its `seconds` are infinite if there is none."""
        counting, exact = n_rows * self._counting_seconds, self.exact.seconds(n_rows)
        best, worth_a_pilot = Route(self.exact.description, counting + exact, self.exact), True
        if exact > timings.LEAST_GAIN * timings.WINDOW_SETUP:
            windowed = self.windows.seconds(n_rows)
            if timings.LEAST_GAIN * (counting + windowed) < best.seconds:
                best = Route(self.windows.description, counting + windowed, self.windows)
                worth_a_pilot = windowed > timings.PILOT
        if exact > timings.NEGLIGIBLE and worth_a_pilot:
            seconds = counting + self.backward.seconds(angles, n_rows, best.seconds)
            if timings.LEAST_GAIN * seconds < best.seconds:
                best = Route(self.backward.description, seconds, self.backward)
        return best

    def run(self, route: Route, angles: FloatArray, report: RowsDone) -> list[FloatArray] | None:
        """Each factoring's table, or None if the route is given up for a closer one."""
        method, table = route.method, np.empty((angles.shape[1], self.n_columns))
        assert method
        chunks = method.chunks(angles)
        # It is NaN for a chunk that is still to do.
        errors = np.full(len(chunks), np.nan)

        def fill(index: int, may_stop: bool = True) -> None:
            rows, told = chunks[index], 0

            def advance(share: float) -> None:
                nonlocal told
                if more := int(share * len(rows) * len(self._columns)) - told:
                    told += more
                    report(more)

            if not (may_stop and (errors[:index] > self._tolerance).any()):
                table[rows], error = method.means(angles[:, rows], advance)
                errors[index] = error * self._most_parts
                advance(1)

        with limited_threads(route.seconds):
            parallel_map(fill, range(len(chunks)))
            # The first chunk that misses is the same, however the threads ran.
            misses = errors[errors > self._tolerance] / self._tolerance
            if len(misses) and self._has_better(route, angles, misses[0]):
                cast(WindowMeans | BackwardMeans, method).give_up(misses[0])
                return None
            parallel_map(partial(fill, may_stop=False), np.flatnonzero(np.isnan(errors)).tolist())
        if (error := errors.max()) > self._tolerance:
            warnings.warn(
                f"this rehearsal's values may be off by {min(error, 2):.2g}, and not only by the "
                f"`tolerance` of {self._tolerance:g}, since its observables spread too far: use "
                "fewer qubits, fewer layers or a shorter time",
                stacklevel=2,
            )
        return [table[:, own] for own in self._columns]

    def _has_better(self, route: Route, angles: FloatArray, miss: float) -> bool:
        """Whether another method may be closer, in good time, than `miss` times the tolerance."""
        n_rows = angles.shape[1]
        patience, others = timings.PATIENCE * len(self._columns), [self.exact.seconds(n_rows)]
        if route.method is self.windows:
            others.append(self.windows.next_seconds(n_rows, miss))
            if min(others) >= patience:
                others.append(self.backward.seconds(angles, n_rows))
        return min(others) < patience


def _shifted(product: Product, n_bits: int) -> Product:
    return tuple([(bit + n_bits, kind) for bit, kind in product])
