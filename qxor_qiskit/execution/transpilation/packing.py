"""The places on a chip where copies of one circuit can run side by side."""

from collections.abc import Iterator, Sequence
from itertools import islice

import rustworkx as rx
from qiskit.circuit import QuantumCircuit
from qiskit.transpiler import Target

from qxor_qiskit.execution.device import is_fully_connected
from qxor_qiskit.execution.transpilation.placement import chain_places, cost_of
from qxor_qiskit.execution.transpilation.targets import without_broken_gates

# A place may have so many times the best one's errors, or else this much more for each qubit.
_WORSE, _MORE_ERROR = 2.0, 0.025
# The most matches that are looked at for a circuit that is no chain.
_MATCHES = 5_000


def good_places(
    logical: QuantumCircuit, compiled: QuantumCircuit, layout: Sequence[int] | None, target: Target
) -> list[list[int]]:
    """Layouts of the `logical` circuit, best first, that are about as good as its `compiled` one.

    Where qubits have neighbours, an unused one lies between any two places, against crosstalk.
    """
    width, first = logical.num_qubits, list(layout or range(logical.num_qubits))
    gates = [
        (step.name, tuple(compiled.find_bit(qubit).index for qubit in step.qubits))
        for step in compiled.data
        if step.name not in ("barrier", "delay")
    ]
    used = sorted({*first, *(qubit for _, on in gates for qubit in on)})
    moves: Iterator[dict[int, int]]
    if is_fully_connected(target):
        rest = [qubit for qubit in range(target.num_qubits) if qubit not in first]
        blocks = [first] + [rest[at : at + width] for at in range(0, len(rest) - width + 1, width)]
        moves = (dict(zip(first, block, strict=True)) for block in blocks)
    elif not compiled.metadata.get("swaps") and (lines := chain_places(logical, target)):
        moves = (dict(zip(first, line, strict=True)) for line in lines)
    else:
        moves = _matches(gates, used, target)
    errors = _Errors(target)
    best = errors.total(gates, dict(zip(used, used, strict=True)))
    allowed, places = max(_WORSE * best, best + _MORE_ERROR * width), []
    for move in moves:
        if errors.total(gates, move) <= allowed:
            places.append([move[qubit] for qubit in first])
    return places or [first]


class _Errors:
    """-log(success) of gates, as the target states it."""

    def __init__(self, target: Target) -> None:
        self._costs = {
            (name, on): cost_of(cost)
            for name, costs in target.items()
            for on, cost in costs.items()
            if on and cost and cost.error
        }

    def total(self, gates: Sequence[tuple[str, tuple[int, ...]]], move: dict[int, int]) -> float:
        moved = ((name, tuple(map(move.__getitem__, on))) for name, on in gates)
        costs = self._costs
        return sum(costs.get((name, on)) or costs.get((name, on[::-1]), 0.0) for name, on in moved)


def _matches(
    gates: Sequence[tuple[str, tuple[int, ...]]], used: list[int], target: Target
) -> Iterator[dict[int, int]]:
    """Copies of the couplers that these gates use, apart from each other and best first."""
    chip, own = rx.PyGraph(multigraph=False), rx.PyGraph(multigraph=False)
    chip.add_nodes_from(range(target.num_qubits))
    chip.add_edges_from_no_data(without_broken_gates(target).build_coupling_map().get_edges())
    own.add_nodes_from(used)
    pairs = {(used.index(on[0]), used.index(on[1])) for _, on in gates if len(on) == 2}
    own.add_edges_from_no_data(sorted(pairs))
    found = rx.vf2_mapping(chip, own, subgraph=True, induced=False, call_limit=1_000_000)
    moves = [{used[at]: qubit for qubit, at in one.items()} for one in islice(found, _MATCHES)]
    errors, heavy = (
        _Errors(target),
        [one for one in gates if one[0] == "measure" or len(one[1]) > 1],
    )
    taken: set[int] = set()
    for move in sorted(moves, key=lambda move: errors.total(heavy, move)):
        if taken.isdisjoint(move.values()):
            yield move
            taken.update(move.values(), *map(chip.neighbors, move.values()))
