"""The method for deep circuits: carry each observable back to the start, once for all rows.

This is the Heisenberg picture, with truncation. The norms of all cuts are summed, and the cutoff is
lowered until the sum is within the tolerance. Under unital noise that bounds the error's root mean
square over all basis states. One state, or damping, can magnify the error. So the sum is scaled by
any magnification that a coarser cutoff shows in the rows at hand. An observable that spreads too
far is kept whole if the qubits are few, and otherwise comes with a larger error.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import rustworkx as rx

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.execution.noisy import channels, pauli_chain, timings
from qxor_qiskit.execution.noisy.channels import SWAP, Factors, Product
from qxor_qiskit.execution.noisy.lowering import NoisyCircuit, NoisyStep, fuse, placed
from qxor_qiskit.execution.noisy.pauli_chain import FINEST_CUT, PauliChain, PauliTable
from qxor_qiskit.execution.noisy.sweep import ShareDone, in_chunks, precision

# Each cutoff aims at this share of the tolerance, and is at most this share of the one before.
_AIM, _REFINEMENT = 0.7, 0.25
# No bond is cut below these. That would save next to no time, and the least terms may be many that
# all count in one state, as a multiply controlled gate's do. They differ, so that this shows.
_FIRST_BOND, _LATER_BOND = 4, 12
# Smaller terms are magnified more than those that were compared, so take this multiple, squared.
_MARGIN = 4.0
# Cuts that sum to less than this share of the tolerance need no comparison.
_NEGLIGIBLE = 1e-4
# The means of pairs of bits only correlate the shot noise, so they take this coarser cutoff. Two
# bits whose `overlap` is below `_PAIR_OVERLAP` count as independent.
_ROUGH_CUT, _ROUGH_BONDS, _PAIR_OVERLAP = 3e-3, range(1, 33), 0.03
# A spot check carries observables back at this cutoff and these bonds. It ends after so many
# truncations, or once so many observables have spread too far.
_SPOT_CUT, _SPOT_BONDS, _SPOT_STEPS, _SPOT_FAILURES = 1e-4, range(4, 9), 10_000, 3
_CACHE_BYTES = 2**27
_ROWS_AT_ONCE = 2000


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
        self._body = lru_cache(maxsize=1)(partial(_Body, circuit, tolerance))
        self._pilot: tuple[float, float] | None = None

    def seconds(self, angles: FloatArray, n_rows: int, enough: float = np.inf) -> float:
        """About how long `n_rows` like these take, or infinity if they cannot be done.

        It is also infinite, without a trial, where the time would clearly be more than `enough`.
        """
        bodies, steps = len(self._groups(angles)), self._circuit.body
        if bodies * timings.CALL * len(steps) > enough or any(len(s.qubits) > 2 for s in steps):
            return np.inf
        if self._pilot is None:
            self._pilot = self._try_some(angles)
        setup, row = self._pilot
        # Only the last body is cached, so several are all made again for further rows.
        repeats = n_rows / angles.shape[1] if bodies > 1 else 1
        return bodies * repeats * setup + n_rows * row

    def chunks(self, angles: FloatArray) -> list[IndexArray]:
        """The indices of the rows that are best computed together."""
        return [part for rows in self._groups(angles) for part in in_chunks(rows, _ROWS_AT_ONCE)]

    def means(self, angles: FloatArray, report: ShareDone) -> tuple[FloatArray, float]:
        """For one of the `chunks`, shaped (rows, products and pairs), and the products' error."""
        circuit = self._circuit
        body = self._body(tuple(angles[circuit.body_angles, 0]))
        starts = np.array([circuit.start_states(q, angles)[-1] for q in range(len(circuit.starts))])
        found: dict[Product, FloatArray] = {}
        worst = 0.0
        for product in self._products:
            report(len(found) / len(self._products))
            found[product], error = body.means(product, starts)
            worst = max(worst, error)
        for pair in self._pairs:
            if body.overlap(pair) < _PAIR_OVERLAP:
                found[pair] = found[pair[:1]] * found[pair[1:]]
            else:
                found[pair] = body.rough_means(pair, starts)
        return np.transpose(list(found.values())), worst

    def give_up(self, miss: float) -> None:
        """Record that it missed the tolerance, so that this method is not chosen again."""
        self._pilot = np.inf, np.inf

    def _try_some(self, angles: FloatArray) -> tuple[float, float]:
        """The seconds of set-up and of a row, from the longest product and a few others."""
        body, products = self._body(tuple(angles[self._circuit.body_angles, 0])), self._products
        chosen = [max(products, key=len), *products[len(products) // 6 :: len(products) // 3 + 1]]
        if not all(map(body.is_within_reach, chosen)):
            return np.inf, np.inf
        # The longest is no fair sample of the time.
        setups, rows = np.transpose([body.seconds(product) for product in chosen[1:]])
        setup, row = setups.mean(), rows.mean()
        n_calls = len(self._circuit.body) + 4 * len(products) + len(self._pairs)
        # A rough chain takes about a quarter of the time.
        n_setups = len(products) + len(self._pairs) / 4
        return n_setups * setup + timings.CALL * n_calls, len(products) * row

    def _groups(self, angles: FloatArray) -> list[IndexArray]:
        groups: dict[bytes, list[int]] = {}
        for row, body in enumerate(angles[self._circuit.body_angles].T):
            groups.setdefault(body.tobytes(), []).append(row)
        return [np.array(rows) for rows in groups.values()]


def spot_check(
    circuit: NoisyCircuit, observables: Sequence[Factors], angles: FloatArray, values: FloatArray
) -> FloatArray:
    """How far off the `values` of one row are at least, where observables are quick to carry back.

    So are those of a GHZ state or a row of swaps, whose correlations no window holds.
    """
    body = _Body(circuit, _SPOT_CUT, angles[circuit.body_angles, 0].tolist())
    starts = np.array([circuit.start_states(q, angles)[-1] for q in range(len(circuit.starts))])
    misses, n_steps, n_failures = np.zeros(len(observables)), 0, 0
    for at in np.random.default_rng(0).permutation(len(observables)):
        line = body.line_around(min(observables[at]))
        if chain := _carried(observables[at], line, _SPOT_CUT, _SPOT_BONDS, may_cap=False):
            miss = abs(chain.values(starts[line.order])[0] - values[at])
            misses[at], n_steps = miss * (miss > _MARGIN * chain.lost), n_steps + chain.n_steps
        n_failures += chain is None
        if n_steps > _SPOT_STEPS or n_failures == _SPOT_FAILURES:
            break
    return misses


class _Line(NamedTuple):
    """The circuit's qubits in some order, and its transposed channels in layers from the end."""

    order: list[int]
    layers: list[dict[int, FloatArray]]


class _Body:
    """A circuit's body with its angles bound, and the observables carried back through it."""

    def __init__(self, circuit: NoisyCircuit, tolerance: float, angles: Sequence[float]) -> None:
        self._readouts, self._width = circuit.readouts, len(circuit.starts)
        self._factors = circuit.factors
        self._tolerance, self._has_table = tolerance, self._width <= pauli_chain.MAX_TABLE_QUBITS
        turns = map(channels.z_turn, angles)
        self._steps = fuse(
            [NoisyStep(s.qubits, next(turns)) if s.channel is None else s for s in circuit.body]
        )
        self._graph = rx.PyGraph(multigraph=False)
        self._graph.add_nodes_from(range(self._width))
        self._graph.add_edges_from_no_data([(a, b) for (a, b), *_ in self._steps])
        self._has_loop = bool(rx.cycle_basis(self._graph))
        self._lines: dict[int | None, _Line] = {}
        self._chains: dict[tuple[Product, float, range], PauliChain | None] = {}
        self._tables: dict[Product, PauliTable] = {}
        self._activities: dict[tuple[int, int], FloatArray] = {}
        self._bytes = 0

    def means(self, product: Product, starts: FloatArray) -> tuple[FloatArray, float]:
        """Its value in each row and their error, given the states shaped (qubits, 4, rows)."""
        tolerance, ordered = self._tolerance, starts[self._line(product).order]
        if chain := self._first_chain(product):
            values, error, magnification = chain.values(ordered), chain.lost, 1.0
            is_done = error < _NEGLIGIBLE * tolerance
            while not is_done and (
                finer := self._finer(product, chain, error, not self._has_table)
            ):
                before, values = values, finer.values(ordered)
                change = _MARGIN * np.abs(values - before).max()
                magnification = max(magnification, (change / chain.lost) ** 2)
                chain, error = finer, finer.lost * magnification
                is_done = error <= tolerance or chain.is_capped or chain.cutoff < FINEST_CUT
            if (error <= tolerance and is_done) or not self._has_table:
                return np.clip(values, -1, 1), error
        if not (table := self._tables.get(product)):
            dtype = precision(self._width, len(self._steps), tolerance)
            table = PauliTable(self._factors(product), self._steps, dtype)
            if self._reserve(table.n_bytes):
                self._tables[product] = table
        return table.values(starts), 0.0

    def rough_means(self, product: Product, starts: FloatArray) -> FloatArray:
        chain = self._chain(product, _ROUGH_CUT, _ROUGH_BONDS, may_cap=True)
        assert chain
        return chain.values(starts[self._line(product).order])

    def overlap(self, pair: Product) -> float:
        """About the largest covariance of two factors: how much they act on the same qubits."""
        for part in pair:
            if part not in self._activities:
                activity, line = np.ones(self._width), self._line((part,))
                if chain := self._first_chain((part,)):
                    activity[line.order] = chain.activity(self._width)
                self._activities[part] = activity
        return float(self._activities[pair[0]] @ self._activities[pair[1]])

    def is_within_reach(self, product: Product) -> bool:
        return self._has_table or bool(self._first_chain(product, may_cap=False))

    def seconds(self, product: Product) -> tuple[float, float]:
        """About how long `means` takes the first time, and for each row. This does some of it."""
        first = self._first_chain(product)
        if first and (finer := self._finer(product, first, first.lost, may_cap=False)):
            n_operations = first.n_operations + finer.n_operations
            size = sum(site.size for site in first.sites + finer.sites)
        elif first and not self._has_table:
            side = 4 * pauli_chain.MAX_BOND
            n_operations, size = first.n_steps * side**3 // 2, len(first.sites) * side**2 // 8
        else:
            n_operations, size = len(self._steps) * 4**self._width, 4**self._width
        cutting = 2 * timings.TRUNCATION * first.n_steps if first else 0
        return cutting + timings.OPERATION * n_operations, timings.COEFFICIENT * size

    def _first_chain(self, product: Product, may_cap: bool = True) -> PauliChain | None:
        """The product carried back coarsely, or None if even then it needs a `PauliTable`."""
        cutoff, may_cap = _AIM * self._tolerance, may_cap and not self._has_table
        return self._chain(product, cutoff, _bonds(_FIRST_BOND), may_cap)

    def _finer(
        self, product: Product, chain: PauliChain, error: float, may_cap: bool
    ) -> PauliChain | None:
        """At the cutoff that should bring the chain's `error` within the tolerance."""
        share = _AIM * self._tolerance / max(error, _AIM * self._tolerance / _REFINEMENT)
        return self._chain(product, share * chain.cutoff, _bonds(_LATER_BOND), may_cap)

    def _chain(
        self, product: Product, cutoff: float, bonds: range, may_cap: bool
    ) -> PauliChain | None:
        """The product carried back, or None if it outgrows `bonds` and must not be capped."""
        if (key := (product, cutoff, bonds)) in self._chains:
            known = self._chains[key]
            if known and (may_cap or not known.is_capped):
                return known
            if not may_cap:
                return None
        chain = _carried(self._factors(product), self._line(product), cutoff, bonds, may_cap)
        if chain is None or self._reserve(chain.n_bytes):
            self._chains[key] = chain
        return chain

    def _reserve(self, n_bytes: int) -> bool:
        """Take so much room in the cache, if it has it."""
        if fits := self._bytes + n_bytes < _CACHE_BYTES:
            self._bytes += n_bytes
        return fits

    def _line(self, product: Product) -> _Line:
        return self.line_around(self._readouts[product[0][0]][0])

    def line_around(self, qubit: int) -> _Line:
        """The qubits in a line. A loop of couplers is opened as far from `qubit` as can be."""
        centre = qubit if self._has_loop else None
        if centre not in self._lines:
            order = list(range(self._width)) if centre is None else _around(self._graph, centre)
            steps = []
            for step in self._steps:
                (low, high), channel, _ = placed(step, [order.index(q) for q in step.qubits])
                # A channel on distant qubits takes ideal swaps, there and back.
                swaps = [NoisyStep((qubit, qubit + 1), SWAP) for qubit in range(low, high - 1)]
                steps += [*swaps, NoisyStep((high - 1, high), channel), *swaps[::-1]]
            self._lines[centre] = _Line(order, _layers(fuse(steps)))
        return self._lines[centre]


def _carried(
    factors: Factors, line: _Line, cutoff: float, bonds: range, may_cap: bool
) -> PauliChain | None:
    chain = PauliChain({line.order.index(q): one for q, one in factors.items()}, cutoff, bonds)
    for layer in line.layers:
        chain.carry_back(layer)
        if chain.is_capped and not may_cap:
            return None
    return chain


def _bonds(least: int) -> range:
    return range(min(least, pauli_chain.MAX_BOND), pauli_chain.MAX_BOND + 1)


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
