"""One circuit under one noise model: the quickest route to its values, with or without shots."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.circuits.transforms.light_cone import bits, independent_groups
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit
from qxor_qiskit.execution.exact.threads import parallel_map
from qxor_qiskit.execution.noisy import shots as shot_noise
from qxor_qiskit.execution.noisy.channels import IS_ZERO, SIGN, Noise, Product
from qxor_qiskit.execution.noisy.lowering import lower
from qxor_qiskit.execution.noisy.methods import (
    EXACT,
    BackwardMeans,
    MeansMethod,
    ShareDone,
    SweepMeans,
    in_chunks,
)
from qxor_qiskit.execution.noisy.pauli_chain import BondTooLarge
from qxor_qiskit.execution.noisy.sweep import MAX_ENTRIES, Sweep, Tree, angle_slopes

# An exact route is taken without looking further if it needs no more seconds than this, and
# otherwise unless it is this many times slower than another.
_NO_TIME, _EXACT_BONUS = 0.1, 2.0
_FACTOR_SECONDS = 1e-9
_ENTRIES_AT_ONCE = 2**21

# Told how many more rows are done.
RowsDone = Callable[[int], None]


class Route(NamedTuple):
    """`method` is None where outcomes are drawn from the density matrix."""

    description: str
    seconds: float
    method: MeansMethod | None


class NoisySimulation:
    def __init__(self, compiled: CompiledCircuit, noise: Noise, tolerance: float) -> None:
        self.circuit = lower(compiled, noise)
        self.sweep = Sweep(self.circuit)
        read = compiled.observables
        kinds = IS_ZERO + read.ones if isinstance(read, BitStrings) else np.full(read.z.shape, SIGN)
        self._products = [
            tuple(zip(np.flatnonzero(mask).tolist(), own[mask].tolist(), strict=True))
            for mask, own in zip(read.z, kinds, strict=True)
        ]
        # Then the counts are multinomial.
        self._are_exclusive = (
            isinstance(read, BitStrings)
            and (read.z == read.z[0]).all()
            and len(set(self._products)) == len(read)
        )
        self._tolerance = tolerance
        self._factorings: dict[bool, _Factoring] = {}

    def route(
        self, values: FloatArray, n_rows: int, shots: int | None, is_example: bool = False
    ) -> Route:
        """The way to do `n_rows` rows like these. It takes for ever if there is none."""
        drawing = Route(EXACT, np.inf, None)
        if shots:
            reading = _FACTOR_SECONDS * self._table.size * min(shots, 2**self.n_bits)
            row_seconds = self.sweep.sample_cost(shots).row_seconds + reading
            drawing = drawing._replace(seconds=n_rows * row_seconds)
        if drawing.seconds < _NO_TIME:
            return drawing
        factoring, angles = self._factoring(shots), self.circuit.angles(values, is_example)
        extra = n_rows * factoring.shot_seconds if shots else 0.0
        exact, cut = factoring.methods
        routes = [Route(exact.description, extra + exact.seconds(angles, n_rows), exact)]
        if routes[0].seconds - extra > _NO_TIME:
            routes.append(Route(cut.description, extra + cut.seconds(angles, n_rows), cut))
        best = min(routes, key=lambda one: one.seconds * (_EXACT_BONUS if one.method is cut else 1))
        return drawing if drawing.seconds < _EXACT_BONUS * best.seconds else best

    def run(
        self,
        route: Route,
        values: FloatArray,
        shots: int | None,
        rng: np.random.Generator,
        report: RowsDone,
    ) -> FloatArray | None:
        """The observables, shaped (rows, observables), or None if this route proves impossible."""
        angles, results = self.circuit.angles(values), np.empty((len(values), len(self._products)))
        if route.method is None:
            assert shots
            size = _ENTRIES_AT_ONCE // (len(self._products) * min(shots, 2**self.n_bits))
            size = max(1, min(size, self.sweep.sample_cost(shots).rows_at_once))
            chunks, work = in_chunks(np.arange(len(values)), size), partial(self._draw, shots)
        else:
            chunks, work = route.method.chunks(angles), partial(self._measure, route.method, shots)

        def fill(task: tuple[np.ndarray, np.random.Generator]) -> None:
            rows, own_rng = task
            told = 0

            def advance(share: float) -> None:
                nonlocal told
                if more := int(share * len(rows)) - told:
                    told += more
                    report(more)

            results[rows] = work(angles[:, rows], own_rng, advance)
            advance(1)

        # The products are too small for BLAS to gain from threads of its own.
        with threadpool_limits(1, "blas") if route.seconds > _NO_TIME else nullcontext():
            try:
                parallel_map(fill, list(zip(chunks, rng.spawn(len(chunks)), strict=True)))
            except BondTooLarge:
                self._factoring(shots).methods[1].give_up()
                return None
        return results

    @cached_property
    def adjoint_seconds(self) -> float:
        """The time of `gradient` for one row. It is infinite if the states cannot all be kept."""
        cost = self.sweep.means_cost(self._tree)
        return 4 * cost.row_seconds if cost.entries < 2 * MAX_ENTRIES else np.inf

    def gradient(self, values: FloatArray, cotangent: FloatArray) -> FloatArray:
        """Of the observables weighted by `cotangent`, by each value. Shaped like `values`."""
        angles, cost = self.circuit.angles(values), self.sweep.means_cost(self._tree)
        size = max(1, min(cost.rows_at_once, int(8 * _ENTRIES_AT_ONCE / cost.entries)))

        def slopes(rows: np.ndarray) -> FloatArray:
            return angle_slopes(self.sweep, self._tree, angles[:, rows], cotangent[rows])

        by_angle = np.hstack(parallel_map(slopes, in_chunks(np.arange(len(values)), size)))
        gradient, columns = np.zeros_like(values), list(values.T)
        for formula, slope in zip(self.circuit.formulas, by_angle, strict=True):
            for index in formula.indices:
                with np.errstate(all="ignore"):
                    gradient[:, index] += slope * formula.derivative(columns, index)
        return gradient

    @cached_property
    def _tree(self) -> Tree:
        return self.sweep.tree(self._products)

    @property
    def n_bits(self) -> int:
        return len(self.circuit.readouts)

    @cached_property
    def _table(self) -> shot_noise.ProductTable:
        return shot_noise.ProductTable(self._products)

    def _draw(
        self, shots: int, angles: FloatArray, rng: np.random.Generator, report: ShareDone
    ) -> FloatArray:
        outcomes, counts, rows = self.sweep.sample(angles, shots, rng)
        firsts = np.searchsorted(rows, np.arange(angles.shape[1]))
        return np.add.reduceat(self._table.values(outcomes) * counts, firsts, axis=1).T / shots

    def _measure(
        self,
        method: MeansMethod,
        shots: int | None,
        angles: FloatArray,
        rng: np.random.Generator,
        report: ShareDone,
    ) -> FloatArray:
        factoring = self._factoring(shots)
        parts = method.means(angles, report)
        means = factoring.multiply(parts)
        if not shots:
            return means
        if self._are_exclusive:
            return shot_noise.counted(means, shots, rng)
        normals = rng.standard_normal(means.shape)
        if factoring.correlates:
            widest = max(len(self._products), self.n_bits) * shot_noise.STAND_INS
            for rows in in_chunks(np.arange(len(means)), max(1, _ENTRIES_AT_ONCE // widest)):
                outcomes = shot_noise.stand_in_outcomes(*factoring.moments(parts[rows]), rng)
                normals[rows] = shot_noise.correlated_normals(self._table, outcomes, rng)
        return shot_noise.measured(means, self._table, normals, shots)

    def _factoring(self, shots: int | None) -> "_Factoring":
        correlates = bool(shots) and len(self._products) > 1 and not self._are_exclusive
        if correlates not in self._factorings:
            self._factorings[correlates] = _Factoring(
                self.sweep, self._products, correlates, self._tolerance
            )
        return self._factorings[correlates]


class _Factoring:
    """Products as independent parts. To correlate shots, also each bit and each linked pair."""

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
        self.methods = (
            SweepMeans(sweep, parts, pairs),
            BackwardMeans(circuit, parts, pairs, tolerance),
        )
        self.shot_seconds = 2e-6 * len(products) + 4e-6 * self._n_bits

    def multiply(self, parts: FloatArray) -> FloatArray:
        return np.multiply.reduceat(parts[:, self._columns], self._firsts, axis=1)

    def moments(self, parts: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The means and covariances of the bits' signs in each row."""
        means, (first, second) = parts[:, : self._n_bits], self._pairs.T
        covariances = np.eye(self._n_bits) * (1 - means**2)[:, None]
        linked = parts[:, self._pair_columns] - means[:, first] * means[:, second]
        covariances[:, first, second] = covariances[:, second, first] = linked
        return means, covariances


def _parts(product: Product, cones: Sequence[int]) -> list[Product]:
    """Its factors in groups that are independent, given the light cone of each bit."""
    kinds = dict(product)
    groups = independent_groups([(bit, cones[bit]) for bit in kinds])
    return [tuple([(bit, kinds[bit]) for bit in bits(group)]) for group in groups]
