"""One circuit under one noise model: the quickest route to its values, with or without shots."""

from functools import cached_property

import numpy as np

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.bit_strings import BitStrings
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit
from qxor_qiskit.execution.exact.threads import parallel_map
from qxor_qiskit.execution.noisy import shots as shot_noise
from qxor_qiskit.execution.noisy import timings
from qxor_qiskit.execution.noisy.channels import IS_ZERO, SIGN, Noise
from qxor_qiskit.execution.noisy.lowering import lower
from qxor_qiskit.execution.noisy.means import Factoring, Means, Route, RowsDone, limited_threads
from qxor_qiskit.execution.noisy.sweep import EXACT, MAX_ENTRIES, Sweep, SweepMeans, in_chunks
from qxor_qiskit.execution.raw.outcomes import Counts

_ENTRIES_AT_ONCE = 2**21
# A thread adds shot noise to about so many values at once.
_VALUES_AT_ONCE = 2**13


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
        self._factorings: dict[bool, Factoring] = {}
        self._means: dict[tuple[object, ...], Means] = {}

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
        drawing = self.drawing(n_rows, shots)
        if drawing.seconds < (timings.FOR_COUNTS if draws else timings.NEGLIGIBLE):
            return drawing
        best = self.means(shots).route(self.circuit.angles(values, is_example), n_rows)
        return drawing if drawing.seconds < timings.LEAST_GAIN * best.seconds else best

    def drawing(self, n_rows: int, shots: int | None) -> Route:
        if not shots:
            return Route(EXACT, np.inf, None)
        reading = timings.ENTRY * self._table.size * min(shots, 2**self._n_bits)
        return Route(EXACT, n_rows * (self.sweep.sample_cost(shots).row_seconds + reading), None)

    def means(self, shots: int | None, *others: "NoisySimulation") -> Means:
        """What `observed` takes, for this circuit and then for any others with the same key."""
        if (key := (bool(shots), *others)) not in self._means:
            factorings = [one._factoring(shots) for one in (self, *others)]
            self._means[key] = Means(factorings, bool(shots), self._tolerance)
        return self._means[key]

    def run(
        self,
        route: Route,
        values: FloatArray,
        shots: int | None,
        rng: np.random.Generator,
        report: RowsDone,
    ) -> FloatArray | Counts | None:
        """Counts, or means as (rows, observables), or None if the route is given up."""
        angles = self.circuit.angles(values)
        if route.method:
            tables = self.means(shots).run(route, angles, report)
            return None if tables is None else self.observed(tables[0], shots, rng)
        assert shots
        size = _ENTRIES_AT_ONCE // (len(self._products) * min(shots, 2**self._n_bits))
        size = max(1, min(size, self.sweep.sample_cost(shots).rows_at_once))

        def drawn(task: tuple[IndexArray, np.random.Generator]) -> Counts:
            outcomes, counts, firsts = self.sweep.sample(angles[:, task[0]], shots, task[1])
            report(len(firsts))
            packed = np.packbits(outcomes, axis=0, bitorder="little").T
            return Counts(packed, counts.astype(np.uint32), np.diff(firsts, append=len(counts)))

        with limited_threads(route.seconds):
            return Counts.joined(parallel_map(drawn, _tasks(len(values), size, rng)))

    def observed(
        self, table: FloatArray, shots: int | None, rng: np.random.Generator
    ) -> FloatArray:
        """The observables, with any shot noise, from a table of `means`."""
        factoring = self._factoring(shots)
        means = factoring.multiply(table)
        if not shots:
            return means
        if self._are_exclusive:
            return shot_noise.counted(means, shots, rng)

        def measured(task: tuple[IndexArray, np.random.Generator]) -> FloatArray:
            rows, own = task
            if factoring.correlates:
                normals = shot_noise.normals_like(self._table, *factoring.moments(table[rows]), own)
            else:
                normals = own.standard_normal(means[rows].shape)
            return shot_noise.measured(means[rows], self._table, normals, shots)

        size = max(1, _VALUES_AT_ONCE // len(self._products))
        with limited_threads(len(table) * factoring.counting_seconds):
            return np.vstack(parallel_map(measured, _tasks(len(table), size, rng)))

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

    def _factoring(self, shots: int | None) -> Factoring:
        correlates = bool(shots) and len(self._products) > 1 and not self._are_exclusive
        if correlates not in self._factorings:
            self._factorings[correlates] = Factoring(self.circuit, self._products, correlates)
        return self._factorings[correlates]


def _tasks(
    n_rows: int, size: int, rng: np.random.Generator
) -> list[tuple[IndexArray, np.random.Generator]]:
    """Chunks of rows, each with its own generator, so that threads do not change the draws."""
    chunks = in_chunks(np.arange(n_rows), size)
    return list(zip(chunks, rng.spawn(len(chunks)), strict=True))
