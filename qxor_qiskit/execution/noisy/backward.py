"""The method for deep circuits: carry each observable back to the start, once for all rows.

This is the Heisenberg picture, with truncation controlled by convergence. An observable is carried
back with ever smaller cutoffs, until two results agree to the tolerance in every row of data. One
that spreads too far for that is kept whole, if the qubits are few.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import rustworkx as rx
from qiskit.circuit.library import SwapGate

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.execution.noisy import channels, pauli_chain, timings
from qxor_qiskit.execution.noisy.channels import FACTORS, Product
from qxor_qiskit.execution.noisy.lowering import NoisyCircuit, NoisyStep, fuse, placed
from qxor_qiskit.execution.noisy.pauli_chain import BondTooLarge, PauliChain, PauliTable
from qxor_qiskit.execution.noisy.sweep import ShareDone, in_chunks

# The first cutoff is this many tolerances, and each further one is smaller by this factor.
_FIRST_CUT, _REFINEMENT = 0.7, 3.0
# Two results may agree because both lack the same terms, so the finer must also have lost little.
_MOST_LOST = 2.0
# The means of pairs of bits only correlate the shot noise, so they take this coarser cutoff. Two
# bits whose `overlap` is below `_PAIR_OVERLAP` count as independent.
_ROUGH_CUT, _PAIR_OVERLAP = 3e-3, 0.03
_CACHE_BYTES = 2**27
_ROWS_AT_ONCE = 2000
_SWAP = channels.unitary_channel(SwapGate().to_matrix())


class BackwardMeans:
    """The means of `products`, and then rough ones of `pairs`.

    Rows share the work wherever they differ only in angles before the first two-qubit gates.
    """

    description = "observables carried back through the circuit"

    def __init__(
        self,
        circuit: NoisyCircuit,
        products: Sequence[Product],
        pairs: Sequence[Product],
        tolerance: float,
    ) -> None:
        self._circuit, self._products, self._pairs = circuit, products, pairs
        self._tolerance = tolerance
        self._body = lru_cache(maxsize=1)(partial(_Body, circuit, tolerance))
        self._pilot: tuple[float, float] | None = None

    def seconds(self, angles: FloatArray, n_rows: int) -> float:
        """About how long `n_rows` like these take, or infinity if they cannot be done."""
        if any(len(step.qubits) > 2 for step in self._circuit.body):
            return np.inf
        if self._pilot is None:
            self._pilot = self._try_some(angles)
        setup, row = self._pilot
        bodies = len(self._groups(angles))
        # Only the last body is cached, so several are all made again for further rows.
        repeats = n_rows / angles.shape[1] if bodies > 1 else 1
        return bodies * repeats * setup + n_rows * row

    def chunks(self, angles: FloatArray) -> list[IndexArray]:
        """The indices of the rows that are best computed together."""
        return [part for rows in self._groups(angles) for part in in_chunks(rows, _ROWS_AT_ONCE)]

    def means(self, angles: FloatArray, report: ShareDone) -> FloatArray:
        """Shaped (rows, products and pairs), for one of the `chunks`."""
        circuit = self._circuit
        body = self._body(tuple(angles[circuit.body_angles, 0]))
        starts = np.array([circuit.start_state(q, angles) for q in range(len(circuit.starts))])
        found: dict[Product, FloatArray] = {}
        for product in self._products:
            report(len(found) / len(self._products))
            if len(product) == 2 and body.overlap(product) < self._tolerance / 4:
                found[product] = body.means(product[:1], starts) * body.means(product[1:], starts)
            else:
                found[product] = body.means(product, starts)
        for pair in self._pairs:
            if body.overlap(pair) < _PAIR_OVERLAP:
                found[pair] = found[pair[:1]] * found[pair[1:]]
            else:
                found[pair] = body.rough_means(pair, starts)
        return np.transpose(list(found.values()))

    def give_up(self) -> None:
        """Record that some product proved too wide, so that this method is not chosen again."""
        self._pilot = np.inf, np.inf

    def _try_some(self, angles: FloatArray) -> tuple[float, float]:
        """The seconds of set-up and of a row, from the longest product and a few others."""
        body, products = self._body(tuple(angles[self._circuit.body_angles, 0])), self._products
        chosen = [max(products, key=len), *products[len(products) // 6 :: len(products) // 3 + 1]]
        try:
            setups, rows = np.transpose([body.seconds(product) for product in chosen])
        except BondTooLarge:
            return np.inf, np.inf
        # The longest is no fair sample, and only shows whether all can be done.
        setup, row = (np.mean(one[1:]) for one in (setups, rows))
        n_calls = len(self._circuit.body) + 4 * len(products) + len(self._pairs)
        # A rough chain takes about a quarter of the time.
        n_setups = len(products) + len(self._pairs) / 4
        return n_setups * setup + timings.CALL * n_calls, len(products) * row

    def _groups(self, angles: FloatArray) -> list[IndexArray]:
        groups: dict[bytes, list[int]] = {}
        for row, body in enumerate(angles[self._circuit.body_angles].T):
            groups.setdefault(body.tobytes(), []).append(row)
        return [np.array(rows) for rows in groups.values()]


class _Line(NamedTuple):
    """The circuit's qubits in some order, and its transposed channels in layers from the end."""

    order: list[int]
    layers: list[dict[int, FloatArray]]


class _Body:
    """A circuit's body with its angles bound, and the observables carried back through it."""

    def __init__(self, circuit: NoisyCircuit, tolerance: float, angles: Sequence[float]) -> None:
        self._readouts, self._width = circuit.readouts, len(circuit.starts)
        self._tolerance, self._usual_cut = tolerance, _FIRST_CUT * tolerance / _REFINEMENT
        turns = map(channels.z_turn, angles)
        self._steps = fuse(
            [NoisyStep(s.qubits, next(turns)) if s.channel is None else s for s in circuit.body]
        )
        self._graph = rx.PyGraph(multigraph=False)
        self._graph.add_nodes_from(range(self._width))
        self._graph.add_edges_from_no_data([(a, b) for (a, b), *_ in self._steps])
        self._has_loop = bool(rx.cycle_basis(self._graph))
        self._lines: dict[int | None, _Line] = {}
        self._chains: dict[tuple[Product, float, bool], PauliChain] = {}
        self._tables: dict[Product, PauliTable] = {}
        self._too_wide: set[Product] = set()
        self._activities: dict[tuple[int, int], FloatArray] = {}
        self._bytes = 0

    def means(self, product: Product, starts: FloatArray) -> FloatArray:
        """The product's value in each row, given the qubits' states shaped (qubits, 4, rows)."""
        tolerance, line = self._tolerance, self._line(product)
        cutoff, before, ordered = _FIRST_CUT * tolerance, np.full(1, np.inf), starts[line.order]
        while chain := self._chain(product, line, cutoff):
            values, lost = chain.values(ordered), chain.lost**0.5
            agrees = np.abs(values - before).max() < tolerance and lost < _MOST_LOST * tolerance
            if agrees or lost < tolerance / 100:
                return np.clip(values, -1, 1)
            cutoff, before = cutoff / _REFINEMENT, values
        if not (table := self._tables.get(product)):
            table = PauliTable(self._factors(product), self._steps, self._width)
            if self._reserve(table.n_bytes):
                self._tables[product] = table
        return table.values(starts)

    def rough_means(self, product: Product, starts: FloatArray) -> FloatArray:
        line = self._line(product)
        chain = self._chain(product, line, _ROUGH_CUT, is_rough=True)
        assert chain
        return chain.values(starts[line.order])

    def overlap(self, pair: Product) -> float:
        """About the largest covariance of two factors: how much they act on the same qubits."""
        for part in pair:
            if part not in self._activities:
                activity, line = np.ones(self._width), self._line((part,))
                if chain := self._chain((part,), line, self._usual_cut):
                    activity[line.order] = chain.activity(self._width)
                self._activities[part] = activity
        return float(self._activities[pair[0]] @ self._activities[pair[1]])

    def seconds(self, product: Product) -> tuple[float, float]:
        """About how long `means` takes the first time, and for each row. This does some of it."""
        if chain := self._chain(product, self._line(product), self._usual_cut):
            setup = timings.TRUNCATION * chain.n_steps + timings.OPERATION * chain.n_operations
            # Convergence takes at least two chains.
            return 2 * setup, 2 * timings.COEFFICIENT * sum(site.size for site in chain.sites)
        size = 4**self._width
        return timings.OPERATION * len(self._steps) * size, timings.COEFFICIENT * size

    def _chain(
        self, product: Product, line: _Line, cutoff: float, is_rough: bool = False
    ) -> PauliChain | None:
        """The product carried back, or None if it spreads so far that it needs a `PauliTable`."""
        if product in self._too_wide and not is_rough:
            return None
        if chain := self._chains.get(key := (product, cutoff, is_rough)):
            return chain
        factors = {line.order.index(qubit): one for qubit, one in self._factors(product).items()}
        chain = PauliChain(factors, cutoff, is_rough)
        try:
            for layer in line.layers:
                chain.carry_back(layer)
        except BondTooLarge:
            if self._width > pauli_chain.MAX_TABLE_QUBITS:
                raise
            self._too_wide.add(product)
            return None
        if self._reserve(chain.n_bytes):
            self._chains[key] = chain
        return chain

    def _reserve(self, n_bytes: int) -> bool:
        """Take so much room in the cache, if it has it."""
        if fits := self._bytes + n_bytes < _CACHE_BYTES:
            self._bytes += n_bytes
        return fits

    def _factors(self, product: Product) -> dict[int, FloatArray]:
        readouts = self._readouts
        return {readouts[bit][0]: FACTORS[kind] @ readouts[bit][1] for bit, kind in product}

    def _line(self, product: Product) -> _Line:
        """The qubits in a line. A loop of couplers is opened as far from the product as can be."""
        centre = self._readouts[product[0][0]][0] if self._has_loop else None
        if centre not in self._lines:
            order = list(range(self._width)) if centre is None else _around(self._graph, centre)
            steps = []
            for step in self._steps:
                (low, high), channel, _ = placed(step, [order.index(q) for q in step.qubits])
                # A channel on distant qubits takes ideal swaps, there and back.
                swaps = [NoisyStep((qubit, qubit + 1), _SWAP) for qubit in range(low, high - 1)]
                steps += [*swaps, NoisyStep((high - 1, high), channel), *swaps[::-1]]
            self._lines[centre] = _Line(order, _layers(fuse(steps)))
        return self._lines[centre]


def _around(graph: rx.PyGraph, centre: int) -> list[int]:
    """The qubits by distance: those reached through one neighbour on the left, the rest right."""
    places, reached = {centre: 0}, [centre]
    for qubit in reached:
        for other in sorted(set(graph.neighbors(qubit)) - places.keys()):
            is_left = places[qubit] < 0 or len(places) == 1
            places[other] = places[qubit] + (-1 if is_left else 1)
            reached.append(other)
    return sorted(graph.nodes(), key=lambda qubit: places.get(qubit, np.inf))


def _layers(steps: Sequence[NoisyStep]) -> list[dict[int, FloatArray]]:
    layers: defaultdict[int, dict[int, FloatArray]] = defaultdict(dict)
    depths: Counter[int] = Counter()
    for step in reversed(steps):
        low, high = step.qubits
        depth = max(depths[low], depths[high])
        layers[depth][low] = step.fixed.T
        depths[low] = depths[high] = depth + 1
    return list(layers.values())
