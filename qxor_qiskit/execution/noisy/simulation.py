"""One circuit under one noise model: the quickest route to its values, with or without shots."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np
from threadpoolctl import threadpool_limits

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.transforms.light_cone import bits, independent_groups, to_mask
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit
from qxor_qiskit.execution.exact.threads import parallel_map
from qxor_qiskit.execution.noisy import shots as shot_noise
from qxor_qiskit.execution.noisy import timings
from qxor_qiskit.execution.noisy.backward import BackwardMeans
from qxor_qiskit.execution.noisy.channels import IS_ZERO, SIGN, Noise, Product
from qxor_qiskit.execution.noisy.lowering import lower
from qxor_qiskit.execution.noisy.pauli_chain import BondTooLarge
from qxor_qiskit.execution.noisy.sweep import EXACT, MAX_ENTRIES, Sweep, SweepMeans, in_chunks
from qxor_qiskit.execution.noisy.windows import WindowMeans
from qxor_qiskit.execution.raw.outcomes import Counts

_ENTRIES_AT_ONCE = 2**21

# Is called with the number of rows that were just finished.
RowsDone = Callable[[int], None]


class Route(NamedTuple):
    """`method` is None where outcomes are drawn from the density matrix."""

    description: str
    seconds: float
    method: SweepMeans | WindowMeans | BackwardMeans | None


class NoisySimulation:
    def __init__(self, compiled: CompiledCircuit, noise: Noise, tolerance: float) -> None:
        self.circuit = lower(compiled.circuit, compiled.parameters, compiled.measured_qubits, noise)
        self.sweep, self._n_bits = Sweep(self.circuit, tolerance), len(self.circuit.readouts)
        read = compiled.observables
        kinds = IS_ZERO + read.ones if isinstance(read, BitStrings) else np.full(read.z.shape, SIGN)
        self._products = [
            tuple(zip(np.flatnonzero(mask).tolist(), own[mask].tolist(), strict=True))
            for mask, own in zip(read.z, kinds, strict=True)
        ]
        self._are_exclusive = shot_noise.are_exclusive(read)
        self._tolerance = tolerance
        self._factorings: dict[bool, _Factoring] = {}

    def route(
        self,
        values: FloatArray,
        n_rows: int,
        shots: int | None,
        is_example: bool = False,
        draws: bool = False,
    ) -> Route:
        """The route for `n_rows` rows like these. Its `seconds` are infinite if there is none.

        With `draws`, outcomes are worth a wait.
        """
        drawing = Route(EXACT, np.inf, None)
        if shots:
            reading = timings.ENTRY * self._table.size * min(shots, 2**self._n_bits)
            row_seconds = self.sweep.sample_cost(shots).row_seconds + reading
            drawing = Route(EXACT, n_rows * row_seconds, None)
        if drawing.seconds < (timings.FOR_COUNTS if draws else timings.NEGLIGIBLE):
            return drawing
        factoring, angles = self._factoring(shots), self.circuit.angles(values, is_example)
        counting = n_rows * factoring.counting_seconds if shots else 0.0
        exact, backward = factoring.exact, factoring.backward
        best = Route(exact.description, counting + exact.seconds(n_rows), exact)
        windowed = np.inf
        if exact.seconds(n_rows) > timings.LEAST_GAIN * timings.WINDOW_SETUP:
            windowed = factoring.windows.seconds(n_rows)
            if timings.LEAST_GAIN * (counting + windowed) < best.seconds:
                best = Route(WindowMeans.description, counting + windowed, factoring.windows)
        if exact.seconds(n_rows) > timings.NEGLIGIBLE and windowed > timings.PILOT:
            seconds = counting + backward.seconds(angles, n_rows, best.seconds)
            if timings.LEAST_GAIN * seconds < best.seconds:
                best = Route(backward.description, seconds, backward)
        return drawing if drawing.seconds < timings.LEAST_GAIN * best.seconds else best

    def run(
        self,
        route: Route,
        values: FloatArray,
        shots: int | None,
        rng: np.random.Generator,
        report: RowsDone,
    ) -> FloatArray | Counts | None:
        """Counts, or means as (rows, observables), or None if the route proves impossible."""
        angles, results = self.circuit.angles(values), np.empty((len(values), len(self._products)))
        drawn: dict[int, Counts] = {}
        if route.method:
            chunks = route.method.chunks(angles)
        else:
            assert shots
            size = _ENTRIES_AT_ONCE // (len(self._products) * min(shots, 2**self._n_bits))
            size = max(1, min(size, self.sweep.sample_cost(shots).rows_at_once))
            chunks = in_chunks(np.arange(len(values)), size)

        def fill(task: tuple[np.ndarray, np.random.Generator]) -> float:
            rows, own_rng = task
            told, error = 0, 0.0

            def advance(share: float) -> None:
                nonlocal told
                if more := int(share * len(rows)) - told:
                    told += more
                    report(more)

            if route.method:
                parts, error = route.method.means(angles[:, rows], advance)
                results[rows] = self._from_parts(parts, shots, own_rng)
            else:
                assert shots
                outcomes, counts, firsts = self.sweep.sample(angles[:, rows], shots, own_rng)
                packed = np.packbits(outcomes, axis=0, bitorder="little").T
                sizes = np.diff(firsts, append=len(counts))
                drawn[rows[0]] = Counts(packed, counts.astype(np.uint32), sizes)
            advance(1)
            return error

        # The matrices are too small for BLAS to gain from threads of its own.
        with threadpool_limits(1, "blas") if route.seconds > timings.NEGLIGIBLE else nullcontext():
            try:
                errors = parallel_map(fill, list(zip(chunks, rng.spawn(len(chunks)), strict=True)))
            except BondTooLarge:
                errors = [np.inf]
        if drawn:
            return Counts.joined([drawn[rows[0]] for rows in chunks])
        if not any(errors):
            return results
        factoring = self._factoring(shots)
        if (error := max(errors) * factoring.most_parts) > self._tolerance:
            others = [factoring.exact.seconds(len(values))]
            if route.method is factoring.windows:
                others.append(factoring.windows.next_seconds(len(values), error / self._tolerance))
                others.append(factoring.backward.seconds(angles, len(values)))
            if error == np.inf or min(others) < timings.PATIENCE:
                cast(WindowMeans | BackwardMeans, route.method).give_up(error / self._tolerance)
                return None
            warnings.warn(
                f"this rehearsal's values may be off by {min(error, 2):.2g}, and not only by the "
                f"`tolerance` of {self._tolerance:g}, since its observables spread too far: use "
                "fewer qubits, fewer layers or a shorter time",
                stacklevel=2,
            )
        return results

    @cached_property
    def adjoint_seconds(self) -> float:
        """The time of `gradient` for one row. It is infinite if the states cannot all be kept."""
        cost = self._adjoint.cost
        return 4 * cost.row_seconds if cost.entries < 2 * MAX_ENTRIES else np.inf

    def gradient(self, values: FloatArray, cotangent: FloatArray) -> FloatArray:
        """The derivative by each of `values` of the observables, weighted by `cotangent`."""
        angles, cost = self.circuit.angles(values), self._adjoint.cost
        size = max(1, min(cost.rows_at_once, int(8 * _ENTRIES_AT_ONCE / cost.entries)))

        def slopes(rows: np.ndarray) -> FloatArray:
            return self._adjoint.slopes(angles[:, rows], cotangent[rows])

        by_angle = np.hstack(parallel_map(slopes, in_chunks(np.arange(len(values)), size)))
        gradient, columns = np.zeros_like(values), list(values.T)
        for formula, slope in zip(self.circuit.formulas, by_angle, strict=True):
            for index in formula.indices:
                with np.errstate(all="ignore"):
                    gradient[:, index] += slope * formula.derivative(columns, index)
        return gradient

    @cached_property
    def _adjoint(self) -> SweepMeans:
        return SweepMeans(self.sweep, self._products)

    @cached_property
    def _table(self) -> shot_noise.ProductTable:
        return shot_noise.ProductTable(self._products)

    def _from_parts(
        self, parts: FloatArray, shots: int | None, rng: np.random.Generator
    ) -> FloatArray:
        """The observables, with any shot noise, from the means of their independent parts."""
        factoring = self._factoring(shots)
        means = factoring.multiply(parts)
        if not shots:
            return means
        if self._are_exclusive:
            return shot_noise.counted(means, shots, rng)
        normals = rng.standard_normal(means.shape)
        if factoring.correlates:
            normals = shot_noise.normals_like(self._table, *factoring.moments(parts), rng)
        return shot_noise.measured(means, self._table, normals, shots)

    def _factoring(self, shots: int | None) -> "_Factoring":
        correlates = bool(shots) and len(self._products) > 1 and not self._are_exclusive
        if correlates not in self._factorings:
            self._factorings[correlates] = _Factoring(
                self.sweep, self._products, correlates, self._tolerance
            )
        return self._factorings[correlates]


class _Factoring:
    """Splits products into independent parts, and holds both methods for the parts' means.

    To correlate shots it adds each bit, and each pair of bits whose light cones meet.
    """

    def __init__(
        self, sweep: Sweep, products: Sequence[Product], correlates: bool, tolerance: float
    ) -> None:
        circuit, self.correlates = sweep.circuit, correlates
        self._n_bits = len(circuit.readouts) * correlates
        cones = [circuit.cones[qubit] for qubit, _ in circuit.readouts]
        column: dict[Product, int] = {((bit, SIGN),): bit for bit in range(self._n_bits)}
        split = [
            [column.setdefault(part, len(column)) for part in _parts(product, cones)]
            for product in products
        ]
        self._firsts = np.cumsum([0, *map(len, split[:-1])])
        self._columns = np.concatenate(split)
        parts = list(column)
        linked = [(a, b) for a, b in combinations(range(self._n_bits), 2) if cones[a] & cones[b]]
        self._pairs = np.array(linked, np.intp).reshape(-1, 2)
        self._pair_columns = [
            column.setdefault(((first, SIGN), (second, SIGN)), len(column))
            for first, second in linked
        ]
        pairs = list(column)[len(parts) :]
        self.exact = SweepMeans(sweep, [*parts, *pairs])
        self.windows = WindowMeans(circuit, parts, pairs)
        # The errors of a product's parts add up.
        self.most_parts = max(map(len, split))
        self.backward = BackwardMeans(circuit, parts, pairs, tolerance / self.most_parts)
        self.counting_seconds = timings.COUNT * (len(products) + self._n_bits)

    def multiply(self, parts: FloatArray) -> FloatArray:
        return np.multiply.reduceat(parts[:, self._columns], self._firsts, axis=1)

    def moments(self, parts: FloatArray) -> tuple[FloatArray, IndexArray, FloatArray]:
        """The mean of each bit's sign, the pairs that may be correlated, and their products."""
        return parts[:, : self._n_bits], self._pairs, parts[:, self._pair_columns]


def _parts(product: Product, cones: Sequence[int]) -> list[Product]:
    """Its factors in groups that are independent, given the light cone of each bit."""
    kinds = dict(product)
    groups = independent_groups(0, to_mask(kinds), cones, cones)
    return [tuple([(bit, kinds[bit]) for bit in bits(group)]) for group in groups]
