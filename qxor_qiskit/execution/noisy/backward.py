"""The method for deep circuits: carry each observable back to the start, once for all rows.

What is cut on the way is controlled by convergence. An observable is carried back with ever finer
cuts, until two in a row agree to the tolerance in every row of data. One that spreads too far for
that is kept whole, if the qubits are few.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar, cast

import numpy as np
import rustworkx as rx
from qiskit.circuit.library import SwapGate

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.execution.noisy import channels, pauli_chain
from qxor_qiskit.execution.noisy.channels import FACTORS, Product
from qxor_qiskit.execution.noisy.lowering import NoisyCircuit, NoisyStep, fuse, placed
from qxor_qiskit.execution.noisy.pauli_chain import BondTooLarge, PauliChain, PauliTable

# The first cut is this many tolerances, and each further one is finer by this factor.
_FIRST_CUT, _REFINEMENT = 0.7, 3.0
# Two results may agree because both lack the same terms, so the finer must also have lost little.
_MOST_LOST = 2.0
_ROUGH_CUT = 3e-3
_KEPT_BYTES = 2**27
Kept = TypeVar("Kept", PauliChain, PauliTable)
_SWAP = channels.unitary_channel(SwapGate().to_matrix())


class _Line(NamedTuple):
    """The circuit's qubits in some order, and its transposed channels in layers from the end."""

    order: list[int]
    layers: list[dict[int, FloatArray]]


class Backward:
    """For one set of values of the angles in the circuit's body."""

    def __init__(self, circuit: NoisyCircuit, angles: FloatArray, tolerance: float) -> None:
        self._circuit, self._tolerance = circuit, tolerance
        self._steps = fuse(
            NoisyStep(step.qubits, channels.z_turn(angles[step.angle]))
            if step.channel is None
            else step
            for step in circuit.body
        )
        self._graph = rx.PyGraph(multigraph=False)
        self._graph.add_nodes_from(range(len(circuit.starts)))
        self._graph.add_edges_from_no_data([(a, b) for (a, b), *_ in self._steps])
        self._has_loop = bool(rx.cycle_basis(self._graph))
        self._lines: dict[int | None, _Line] = {}
        self._kept: dict[tuple[Product, float], PauliChain | PauliTable] = {}
        self._too_wide: set[Product] = set()
        self._activities: dict[tuple[int, int], FloatArray] = {}
        self._bytes = 0

    def means(self, product: Product, starts: FloatArray) -> FloatArray:
        """Its value in each row, given the qubits' states shaped (qubits, 4, rows)."""
        if len(product) == 2 and self.overlap(product) < self._tolerance / 4:
            return self.means(product[:1], starts) * self.means(product[1:], starts)
        tolerance, ordered = self._tolerance, starts[self._line(product).order]
        cutoff, before = _FIRST_CUT * tolerance, np.full(1, np.inf)
        while chain := self._fine_chain(product, cutoff):
            values, lost = chain.values(ordered), chain.lost**0.5
            agrees = np.abs(values - before).max() < tolerance and lost < _MOST_LOST * tolerance
            if agrees or lost < tolerance / 100:
                return np.clip(values, -1, 1)
            cutoff, before = cutoff / _REFINEMENT, values
        table = self._keep(
            (product, 0.0), lambda: PauliTable(self._factors(product), self._steps, len(starts))
        )
        return table.values(starts)

    def rough_means(self, product: Product, starts: FloatArray) -> FloatArray:
        chain = self._chain(product, _ROUGH_CUT, is_rough=True)
        return chain.values(starts[self._line(product).order])

    def overlap(self, pair: Product) -> float:
        """About the most that its two factors can be correlated."""
        width = len(self._circuit.starts)
        for part in pair:
            if part not in self._activities:
                activity = np.ones(width)
                if chain := self._usual_chain((part,)):
                    activity[self._line((part,)).order] = chain.activity(width)
                self._activities[part] = activity
        return float(self._activities[pair[0]] @ self._activities[pair[1]])

    def seconds(self, product: Product) -> tuple[float, float]:
        """About how long `means` takes the first time, and for each row. This does some of it."""
        if chain := self._usual_chain(product):
            return 2 * chain.seconds, 2 * sum(site.size * 6e-11 + 2e-8 for site in chain.sites)
        return pauli_chain.table_seconds(len(self._steps), len(self._circuit.starts))

    def _usual_chain(self, product: Product) -> PauliChain | None:
        return self._fine_chain(product, _FIRST_CUT * self._tolerance / _REFINEMENT)

    def _fine_chain(self, product: Product, cutoff: float) -> PauliChain | None:
        """None if a table of all Paulis must do."""
        try:
            return None if product in self._too_wide else self._chain(product, cutoff)
        except BondTooLarge:
            if len(self._circuit.starts) > pauli_chain.MAX_TABLE_QUBITS:
                raise
            self._too_wide.add(product)
            return None

    def _chain(self, product: Product, cutoff: float, is_rough: bool = False) -> PauliChain:
        def make() -> PauliChain:
            order, layers = self._line(product)
            factors = {order.index(qubit): one for qubit, one in self._factors(product).items()}
            chain = PauliChain(factors, cutoff, is_rough)
            for layer in layers:
                chain.carry_back(layer)
            return chain

        return self._keep((product, -cutoff if is_rough else cutoff), make)

    def _keep(self, key: tuple[Product, float], make: Callable[[], Kept]) -> Kept:
        if key in self._kept:
            return cast(Kept, self._kept[key])
        made = make()
        if self._bytes + made.n_bytes < _KEPT_BYTES:
            self._kept[key], self._bytes = made, self._bytes + made.n_bytes
        return made

    def _factors(self, product: Product) -> dict[int, FloatArray]:
        readouts = self._circuit.readouts
        return {readouts[bit][0]: FACTORS[kind] @ readouts[bit][1] for bit, kind in product}

    def _line(self, product: Product) -> _Line:
        """A loop of couplers is opened as far from the product as can be."""
        centre = self._circuit.readouts[product[0][0]][0] if self._has_loop else None
        if centre not in self._lines:
            order = (
                _around(self._graph, centre) if centre is not None else list(self._graph.nodes())
            )
            steps = (placed(one, [order.index(q) for q in one.qubits]) for one in self._steps)
            self._lines[centre] = _Line(order, _layers(fuse(_between_neighbours(steps))))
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


def _between_neighbours(steps: Iterable[NoisyStep]) -> Iterator[NoisyStep]:
    """With ideal swaps, there and back, around each channel on distant qubits."""
    for (low, high), channel, _ in steps:
        swaps = [NoisyStep((qubit, qubit + 1), _SWAP) for qubit in range(low, high - 1)]
        yield from (*swaps, NoisyStep((high - 1, high), channel), *swaps[::-1])
