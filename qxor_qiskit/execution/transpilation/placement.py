"""Put a chain of qubits on the best line of a device, so that it needs no swaps.

Where broken couplers leave no line that is long enough, the chain takes detours.
"""

import heapq
import math
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import rustworkx as rx
from qiskit.circuit import Gate, QuantumCircuit
from qiskit.circuit.library import SwapGate
from qiskit.dagcircuit import DAGCircuit
from qiskit.transpiler import CouplingMap, InstructionProperties, Target
from qiskit.transpiler.basepasses import TransformationPass

from qxor_qiskit.circuits.transforms.light_cone import to_mask

BEAM_WIDTH = 400
# Devices report a dead coupler as an error of 1. It is used only where no other line exists.
_WORST_ERROR = 0.999
_BROKEN = -math.log1p(-_WORST_ERROR)


_MOVES, _RETREAT_CHANCE = 300_000, 0.18

# For each qubit, the cost of a gate with each of its neighbours.
Couplers = Sequence[Mapping[int, float]]


class QubitCosts(NamedTuple):
    """-log(success) of one two-qubit gate, one rotation and one measurement, by physical qubit."""

    couplers: list[dict[int, float]]
    rotations: list[float]
    readouts: list[float]

    def __hash__(self) -> int:
        # Nothing changes the lists, and equality still compares them whole.
        return hash((*self.rotations, *self.readouts))


def place_chains(circuit: QuantumCircuit, target: Target) -> list[int] | None:
    """A physical qubit for each qubit, or None unless the circuit is open chains that all fit.

    The search minimises the summed error of the chain's gates and measurements. Qiskit's own
    gives up on long chains, and then routes them with swaps. Where broken couplers leave no line
    that is long enough, some neighbours are put two couplers apart.
    """
    bonds = count_bonds(circuit)
    measured = _measured(circuit)
    chains = _chains(circuit.num_qubits, list(bonds))
    if chains is None:
        return None
    costs = qubit_costs(target)
    working = working_couplers(costs)
    layout = _place(chains, bonds, measured, costs._replace(couplers=working))
    if layout is None and working != costs.couplers:
        if line := line_with_detours(working, circuit.num_qubits):
            places = dict(zip((qubit for one in chains for qubit in one), line, strict=True))
            return [places[qubit] for qubit in range(circuit.num_qubits)]
        return _place(chains, bonds, measured, costs)
    return layout


def chain_places(circuit: QuantumCircuit, target: Target) -> Iterator[list[int]] | None:
    """Layouts that need no swaps, best first, and with an unused qubit between any two of them.

    It is None unless the circuit is open chains.
    """
    bonds = count_bonds(circuit)
    if (chains := _chains(circuit.num_qubits, list(bonds))) is None:
        return None
    measured, costs = _measured(circuit), qubit_costs(target)
    working = costs._replace(couplers=working_couplers(costs))

    def places() -> Iterator[list[int]]:
        taken: set[int] = set()
        while layout := _place(chains, bonds, measured, working, taken):
            yield layout
            taken.update(layout, *(costs.couplers[qubit] for qubit in layout))

    return places()


def has_detours(circuit: QuantumCircuit, layout: Sequence[int], couplers: CouplingMap) -> bool:
    """Whether it is chains, with some neighbours two couplers apart and none further."""
    bonds = list(count_bonds(circuit))
    if _chains(circuit.num_qubits, bonds) is None:
        return False
    lengths = (couplers.distance_matrix[tuple(layout[qubit] for qubit in bond)] for bond in bonds)
    return max(lengths, default=1) == 2


def _measured(circuit: QuantumCircuit) -> set[int]:
    return {circuit.find_bit(s.qubits[0]).index for s in circuit.data if s.name == "measure"}


def working_couplers(costs: QubitCosts) -> list[dict[int, float]]:
    return [{k: v for k, v in links.items() if v < _BROKEN} for links in costs.couplers]


def count_bonds(circuit: QuantumCircuit) -> Counter[frozenset[int]]:
    steps = (step for step in circuit.data if len(step.qubits) > 1 and step.name != "barrier")
    return Counter(frozenset(circuit.find_bit(q).index for q in step.qubits) for step in steps)


def _place(
    chains: list[list[int]],
    bonds: Counter[frozenset[int]],
    measured: set[int],
    costs: QubitCosts,
    taken: Set[int] = frozenset(),
) -> list[int] | None:
    layout: dict[int, int] = {}
    for chain in chains:
        gates = (0, *(bonds[frozenset(pair)] for pair in pairwise(chain)))
        reads = tuple(qubit in measured for qubit in chain)
        line = _best_line(costs, gates, reads, to_mask({*taken, *layout.values()}))
        if line is None:
            return None
        layout.update(zip(chain, line, strict=True))
    return [layout[qubit] for qubit in range(len(layout))]


def _chains(width: int, bonds: list[frozenset[int]]) -> list[list[int]] | None:
    """The interaction graph as paths, longest first."""
    if any(len(bond) > 2 for bond in bonds):
        return None
    graph = rx.PyGraph()
    graph.add_nodes_from(range(width))
    graph.add_edges_from_no_data([(min(bond), max(bond)) for bond in bonds])
    chains = []
    for component in rx.connected_components(graph):
        ends = [qubit for qubit in component if graph.degree(qubit) < 2]
        if not ends or any(graph.degree(qubit) > 2 for qubit in component):
            return None
        chains.append([min(ends), *(second for _, second in rx.dfs_edges(graph, min(ends)))])
    return sorted(chains, key=lambda chain: (-len(chain), chain))


def cost_of(stated: InstructionProperties | None) -> float:
    """-log(success) of an operation."""
    return -math.log1p(-min((stated and stated.error) or 0.0, _WORST_ERROR))


def qubit_costs(target: Target) -> QubitCosts:
    qubits = range(target.num_qubits)

    def gates(qargs: tuple[int, ...]) -> list[float]:
        costs = []
        for name in target.operation_names_for_qargs(qargs):
            if isinstance(target.operation_from_name(name), Gate):
                costs.append(cost_of(target[name].get(qargs)))
        return costs

    couplers: list[dict[int, float]] = [{} for _ in qubits]
    for pair in sorted(target.build_coupling_map().get_edges()):
        cost = min(gates(pair), default=0.0)
        couplers[pair[0]][pair[1]] = couplers[pair[1]][pair[0]] = cost
    singles = list(map(gates, zip(qubits)))
    rotations = [max(own, default=math.inf) for own in singles]
    reads = target.get("measure", {})
    return QubitCosts(couplers, rotations, [cost_of(reads.get((qubit,))) for qubit in qubits])


@lru_cache(maxsize=64)
def _best_line(
    costs: QubitCosts, gates: tuple[int, ...], reads: tuple[bool, ...], taken: int
) -> tuple[int, ...] | None:
    """Beam search over lines, grown a qubit at a time. Sets of qubits are bit masks."""
    neighbours = list(map(to_mask, costs.couplers))

    turns = [1 + 2 * sum(gates[site : site + 2]) for site in range(len(gates))]
    site_costs = (np.outer(turns, costs.rotations) + np.outer(reads, costs.readouts)).tolist()
    beam: list[tuple[float, tuple[int, ...], int]] = [
        (site_costs[0][qubit], (qubit,), taken | 1 << qubit)
        for qubit in range(len(neighbours))
        if not taken >> qubit & 1
    ]
    for site in range(1, len(gates)):
        # A ZZ rotation is two native gates.
        grown = [
            (
                cost + 2 * gates[site] * link + site_costs[site][qubit],
                (*line, qubit),
                used | 1 << qubit,
            )
            for cost, line, used in beam
            for qubit, link in costs.couplers[line[-1]].items()
            if not used >> qubit & 1
        ]
        heapq.heapify(grown)
        beam = []
        while grown and len(beam) < BEAM_WIDTH:
            _, line, used = candidate = heapq.heappop(grown)
            if _has_room(neighbours, line[-1], used, len(gates) - site - 1):
                beam.append(candidate)
    return min(beam)[1] if beam else None


def _has_room(neighbours: list[int], end: int, used: int, needed: int) -> bool:
    """Whether `needed` free qubits can still be reached from `end`."""
    reached = frontier = neighbours[end] & ~used
    while frontier and reached.bit_count() < needed:
        lowest = frontier & -frontier
        found = neighbours[lowest.bit_length() - 1] & ~(used | reached)
        reached |= found
        frontier = frontier ^ lowest | found
    return reached.bit_count() >= needed


def line_with_detours(couplers: Couplers, length: int) -> list[int] | None:
    """The longest line that can be found, made up to `length` with qubits from beside it.

    A qubit from beside the line is two couplers from the next one in the chain.
    """
    line = _long_line(couplers, length)
    beside = sorted(
        (cost + couplers[qubit][after], qubit, other)
        for qubit, after in pairwise(line)
        for other, cost in couplers[qubit].items()
        if other not in line
    )
    extra: dict[int, int] = {}
    for _, qubit, other in beside:
        if len(line) + len(extra) < length and qubit not in extra and other not in extra.values():
            extra[qubit] = other
    if len(line) + len(extra) < length:
        return None
    return [one for qubit in line for one in (qubit, extra.get(qubit)) if one is not None]


def _long_line(couplers: Couplers, enough: int) -> list[int]:
    """A seeded random search over self-avoiding walks, with reptation and backbite moves."""
    rng, neighbours = random.Random(0), [sorted(links) for links in couplers]
    graph = rx.PyGraph()
    graph.add_nodes_from(range(len(couplers)))
    graph.add_edges_from_no_data([(a, b) for a, links in enumerate(couplers) for b in links])
    line = [min(sorted(rx.connected_components(graph), key=len, reverse=True)[0])]
    used, best = set(line), line.copy()
    for _ in range(_MOVES if neighbours[line[0]] else 0):
        if rng.random() < 0.1:
            line.reverse()
        if len(line) > 1 and rng.random() < _RETREAT_CHANCE:
            used.remove(line.pop())
        elif (other := rng.choice(neighbours[line[-1]])) in used:
            bite = line.index(other)
            line[bite + 1 :] = line[:bite:-1]
        else:
            line.append(other)
            used.add(other)
            if len(line) > len(best) and len(best := line.copy()) == enough:
                break
    return best


class ReturningSwap(TransformationPass):
    """Swaps a qubit next to its distant partner for one gate, and then back.

    Qiskit's routers leave it there. On a full line that displaces other qubits in turn, so that
    the swaps spread along the chain and make it several times as deep.
    """

    def __init__(self, couplers: CouplingMap) -> None:
        super().__init__()
        self._couplers = couplers

    def run(self, dag: DAGCircuit) -> DAGCircuit:
        routed = dag.copy_empty_like()
        for node in dag.topological_op_nodes():
            qubits, swaps = node.qargs, []
            if len(qubits) == 2 and not node.is_directive():
                ends = (dag.find_bit(qubit).index for qubit in qubits)
                path = [dag.qubits[one] for one in self._couplers.shortest_undirected_path(*ends)]
                qubits, swaps = path[-2:], list(pairwise(path[:-1]))
            for pair in swaps:
                routed.apply_operation_back(SwapGate(), pair)
            routed.apply_operation_back(node.op, qubits, node.cargs)
            for pair in reversed(swaps):
                routed.apply_operation_back(SwapGate(), pair)
        return routed
