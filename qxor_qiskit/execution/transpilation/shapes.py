"""Shapes other than lines on a chip: rings of working couplers, and its best connected part."""

import heapq
import math
import random
import warnings
from contextlib import suppress
from itertools import pairwise

import rustworkx as rx
from qiskit.circuit import QuantumCircuit
from qiskit.transpiler import Target

from qxor_common.checks import invalid
from qxor_qiskit.execution.transpilation.placement import (
    QubitCosts,
    count_bonds,
    qubit_costs,
    working_couplers,
)

# The search starts afresh after so many moves. It stops early once it has the size that it seeks.
_MOVES_PER_START, _FEWEST_MOVES, _MOST_MOVES = 2_000, 10_000, 100_000
# The search minimises a ring's errors, plus this much for each qubit too many or too few.
_MISFIT, _TEMPERATURE = 0.2, 0.6

Bonds = frozenset[frozenset[int]]


def place_ring(circuit: QuantumCircuit, target: Target, name: str) -> list[int] | None:
    """A physical qubit for each qubit, or None unless the circuit is one ring that fits.

    If it does not fit a device that has smaller rings, a warning says which sizes do.
    """
    bonds, width = frozenset(count_bonds(circuit)), circuit.num_qubits
    if not (len(bonds) == width and len(order := _in_order(bonds)) == width):
        return None
    rings = _rings(qubit_costs(target), width)
    if width in rings:
        places = dict(zip(order, _in_order(rings[width]), strict=True))
        return [places[qubit] for qubit in range(width)]
    if rings:
        sizes = ", ".join(map(str, sorted(sorted(rings, key=lambda size: abs(size - width))[:4])))
        warnings.warn(
            f"No ring of {width} working qubits was found on {name}, so the circuit takes swaps "
            f"and many more gates. The nearest sizes that fit are {sizes}. Or use a chain.",
            stacklevel=2,
        )
    return None


def best_part(target: Target, size: int) -> list[tuple[int, int]]:
    """The working couplers among `size` connected qubits with few errors, numbered from 0."""
    costs = qubit_costs(target)
    couplers = working_couplers(costs)

    def grown(first: int) -> tuple[float, set[int]]:
        total, qubits, nearest = 0.0, set[int](), [(costs.readouts[first], first)]
        while nearest and len(qubits) < size:
            cost, qubit = heapq.heappop(nearest)
            if qubit not in qubits:
                total, qubits = total + cost, qubits | {qubit}
                for other, link in couplers[qubit].items():
                    heapq.heappush(nearest, (2 * link + costs.readouts[other], other))
        return total if len(qubits) == size else math.inf, qubits

    parts = list(map(grown, range(len(couplers))))
    total, qubits = min(parts, key=lambda found: found[0])
    if total == math.inf:
        most = max(len(qubits) for _, qubits in parts)
        raise invalid("n_qubits", f"at most {most}, as many as working couplers join", size)
    number = {qubit: at for at, qubit in enumerate(sorted(qubits))}
    return [(number[a], number[b]) for a in number for b in couplers[a] if b in number and a < b]


def _rings(costs: QubitCosts, width: int) -> dict[int, Bonds]:
    """The best ring of each size that a seeded search for one of `width` qubits comes across.

    Each move adds one face of the lattice to the ring's inside, or takes one away.
    """
    couplers, rng = working_couplers(costs), random.Random(0)
    faces, found = _faces(couplers), dict[int, tuple[float, Bonds]]()
    cost_of = {
        frozenset((a, b)): 2 * link + (costs.readouts[a] + costs.readouts[b]) / 2
        for a, links in enumerate(couplers)
        for b, link in links.items()
    }
    corners = {face: frozenset().union(*face) for face in faces}
    for move in range(_MOST_MOVES if width >= min(map(len, faces), default=math.inf) else 0):
        if move >= _FEWEST_MOVES and width in found:
            break
        if move % _MOVES_PER_START == 0:
            ring, qubits, energy = Bonds(), frozenset[int](), math.inf
        face = rng.choice(faces)
        # The two must meet along one stretch, and nowhere else.
        if ring and not 1 < len(qubits & corners[face]) == len(ring & face) + 1:
            continue
        changed = ring ^ face
        cost = math.fsum(map(cost_of.__getitem__, changed))
        if cost < found.get(len(changed), (math.inf,))[0]:
            found[len(changed)] = cost, changed
        own = cost * width / len(changed) + _MISFIT * abs(len(changed) - width)
        if own < energy + _TEMPERATURE * rng.expovariate(1):
            ring, qubits, energy = changed, frozenset().union(*changed), own
    return {size: ring for size, (_, ring) in found.items()}


def _faces(couplers: list[dict[int, float]]) -> list[Bonds]:
    """For each coupler, a shortest ring through it."""
    graph, faces = rx.PyGraph(multigraph=False), dict[Bonds, None]()
    graph.add_nodes_from(range(len(couplers)))
    graph.add_edges_from_no_data([(a, b) for a, links in enumerate(couplers) for b in links])
    for a, b in list(graph.edge_list()):
        graph.remove_edge(a, b)
        with suppress(IndexError):
            path = list(rx.dijkstra_shortest_paths(graph, a, b)[b])
            faces[frozenset(map(frozenset, pairwise([*path, a])))] = None
        graph.add_edge(a, b, None)
    return list(faces)


def _in_order(bonds: Bonds) -> list[int]:
    """The qubits around the ring through the lowest one, or none unless each has two bonds."""
    graph = rx.PyGraph()
    graph.extend_from_edge_list(sorted((min(bond), max(bond)) for bond in bonds))
    used = sorted(frozenset().union(*bonds))
    if not used or any(graph.degree(qubit) != 2 for qubit in used):
        return []
    return [used[0], *(reached for _, reached in rx.dfs_edges(graph, used[0]))]
