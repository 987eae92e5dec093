"""Splitting a query into light cones, each of which is simulated as a circuit of its own."""

import math
from collections import defaultdict
from itertools import count, islice, zip_longest
from typing import NamedTuple

import numpy as np
from qiskit.quantum_info import PauliList
from scipy.sparse import csr_array

from qxor_qiskit._typing import FloatArray, IndexArray
from qxor_qiskit.circuits.observables import pauli_names
from qxor_qiskit.circuits.transforms.light_cone import (
    bits,
    independent_groups,
    reach,
    row_masks,
    to_mask,
    transpose,
    unpack,
)
from qxor_qiskit.exceptions import ConeTooWide
from qxor_qiskit.execution.exact.lowering import BasicGate, GateKind

MAX_QUBITS = 28  # One state of this width takes 4 GiB.

# What a gate, and a whole cone, cost before any amplitude is touched, counted in amplitudes.
_GATE_OVERHEAD = 8
_CONE_OVERHEAD = 256

# On fewer qubits, reading an observable costs less than multiplying its parts.
_LEAST_QUBITS = 8
_BLOCK_VALUES = 2**15


class Observable(NamedTuple):
    """`sign` times the Pauli with X or Y on the qubits of mask `x`, and Z or Y on those of `z`."""

    column: int
    x: int
    z: int
    sign: int


class Cone(NamedTuple):
    qubits: list[int]
    gates: list[BasicGate]
    observables: list[Observable]


class _Extent(NamedTuple):
    """Bit masks of the qubits and the gates that some observables need."""

    qubits: int
    gates: int

    def union(self, other: "_Extent") -> "_Extent":
        return _Extent(self.qubits | other.qubits, self.gates | other.gates)

    def cost(self) -> float:
        width = self.qubits.bit_count()
        if width > MAX_QUBITS:
            return math.inf
        return (2**width + _GATE_OVERHEAD) * (self.gates.bit_count() + width) + _CONE_OVERHEAD


def relabelled(cone: Cone, order: list[int]) -> Cone:
    """The same gates and observables, with qubit `order[k]` now called k."""
    place = {qubit: k for k, qubit in enumerate(order)}

    def moved(mask: int) -> int:
        return to_mask([place[qubit] for qubit in bits(mask)])

    gates = [gate._replace(qubits=tuple([place[q] for q in gate.qubits])) for gate in cone.gates]
    read = [Observable(column, moved(x), moved(z), sign) for column, x, z, sign in cone.observables]
    return Cone(list(range(len(order))), gates, read)


def find_cones(gates: list[BasicGate], paulis: PauliList, max_flips: int) -> list[Cone]:
    """Cones that cover `paulis`, shared wherever that is cheaper than one cone each.

    No observable in them has X or Y on more than `max_flips` qubits.
    """
    flipped, touched = row_masks(paulis.x.T), row_masks((paulis.x | paulis.z).T)
    affected = reach([gate.footprint for gate in gates], flipped, touched)
    extents = map(_Extent, transpose(touched, len(paulis)), transpose(affected, len(paulis)))
    signs = (1 - paulis.phase).tolist()
    observables = map(Observable, count(), row_masks(paulis.x), row_masks(paulis.z), signs)
    sharing: dict[_Extent, list[Observable]] = {}
    cones = []
    for extent, observable in zip(extents, observables, strict=True):
        if (width := extent.qubits.bit_count()) > MAX_QUBITS:
            [name] = pauli_names(paulis[[observable.column]])
            raise ConeTooWide(
                f"The exact engine simulates at most {MAX_QUBITS} qubits at once, but observable "
                f"{name!r} depends on {width}. Use a shallower circuit, or for a "
                'chain or ring backend="approximate"'
            )
        # The identity depends on nothing, but is read from a state like any other observable.
        extent = extent._replace(qubits=extent.qubits or 1)
        if observable.x.bit_count() > max_flips:
            cones.append(_in_eigenbasis(_cut(gates, extent, [observable])))
        else:
            sharing.setdefault(extent, []).append(observable)
    return cones + [_cut(gates, extent, members) for extent, members in _merge(sharing)]


class Products(NamedTuple):
    """Observable k is `signs[k]` times the `parts` listed in `factors[:, k]`. Part 0 is 1."""

    parts: PauliList
    factors: IndexArray
    signs: FloatArray

    def multiply(self, values: FloatArray) -> FloatArray:
        """The observables' values, from those of the parts."""
        product = np.empty((len(values), len(self.signs)))
        # Block by block, so that the factors stay in the cache.
        step = max(1, _BLOCK_VALUES // len(self.signs))
        for start in range(0, len(values), step):
            parts, block = values[start : start + step], product[start : start + step]
            np.multiply(parts.take(self.factors[0], axis=1), self.signs, out=block)
            for factor in self.factors[1:]:
                block *= parts.take(factor, axis=1)
        return product

    def pull_back(self, values: FloatArray, cotangent: FloatArray) -> FloatArray:
        """The product rule, from slopes by the observables to slopes by the parts."""
        slopes, every = np.zeros(values.shape), np.arange(len(self.signs))
        for place, factor in enumerate(self.factors):
            others = values[:, np.delete(self.factors, place, axis=0)].prod(axis=1)
            summing = csr_array((self.signs, (every, factor)), (len(every), len(self.parts)))
            slopes += (cotangent * others) @ summing
        return slopes


def factorise(gates: list[BasicGate], paulis: PauliList) -> Products | None:
    """`paulis` as products, or None if none of them has two independent parts.

    Parts whose light cones share no qubit are uncorrelated, so <X0 Z50> is <X0> <Z50>. All pairs on
    a long chain then take no more simulation than the pairs of near neighbours.
    """
    n_qubits, acts = paulis.num_qubits, paulis.x | paulis.z
    if n_qubits < _LEAST_QUBITS or acts.sum(axis=1).max() < 2:
        return None
    # Cone 2q is that of Z on qubit q, and cone 2q + 1 that of X or Y.
    flipped = [2 << 2 * qubit for qubit in range(n_qubits)]
    touched = [3 << 2 * qubit for qubit in range(n_qubits)]
    reach([gate.footprint for gate in gates], flipped, touched)
    cones = transpose(touched, 2 * n_qubits)
    if all(cone & other for cone in set(cones) for other in set(cones)):
        return None
    numbers = {(0, 0): 0}
    listed, z_cones, x_cones = [], cones[::2], cones[1::2]
    for x, z in zip(row_masks(paulis.x), row_masks(paulis.z), strict=True):
        parts = independent_groups(x, z, x_cones, z_cones)
        listed.append([numbers.setdefault((x & part, z & part), len(numbers)) for part in parts])
    factors = np.array(list(zip_longest(*listed, fillvalue=0)), np.intp)
    if len(factors) < 2:
        return None
    xs, zs = (unpack(list(masks), n_qubits) for masks in zip(*numbers, strict=True))
    return Products(PauliList.from_symplectic(zs, xs), factors, 1.0 - paulis.phase)


def _merge(sharing: dict[_Extent, list[Observable]]) -> list[tuple[_Extent, list[Observable]]]:
    """Greedily join each extent, widest first, to the group where that saves most."""
    groups: list[tuple[_Extent, list[Observable]]] = []
    holding: dict[int, list[int]] = defaultdict(list)
    whole = _Extent(0, 0)
    for extent in sorted(sharing, key=_Extent.cost, reverse=True):
        whole = whole.union(extent)
        best, least = None, extent.cost()
        # Two more qubits cost four times as much, which no sharing repays. So a group must hold
        # one of the first two, or else be among the latest.
        near = set().union(*(holding[qubit] for qubit in islice(bits(extent.qubits), 2)))
        for index in sorted(near.union(range(len(groups))[-4:])):
            group = groups[index][0]
            if (extent.qubits & ~group.qubits).bit_count() < 2:
                added = group.union(extent).cost() - group.cost()
                if added <= least:
                    best, least = index, added
        if best is None:
            best = len(groups)
            groups.append((_Extent(0, 0), []))
        group, members = groups[best]
        for qubit in bits(extent.qubits & ~group.qubits):
            holding[qubit].append(best)
        members += sharing[extent]
        groups[best] = (group.union(extent), members)
    if whole.cost() <= sum(group.cost() for group, _ in groups):
        return [(whole, [observable for _, members in groups for observable in members])]
    return groups


def _cut(gates: list[BasicGate], extent: _Extent, observables: list[Observable]) -> Cone:
    chosen = np.flatnonzero(unpack([extent.gates], len(gates)))
    return Cone(list(bits(extent.qubits)), [gates[index] for index in chosen.tolist()], observables)


def _in_eigenbasis(cone: Cone) -> Cone:
    """The same cone, ending with the gates that turn its one observable into Zs."""
    [observable] = cone.observables
    _, x, z, _ = observable
    turns = [BasicGate(GateKind.PHASE, (qubit,), -math.pi / 2) for qubit in bits(x & z)]
    turns += [BasicGate(GateKind.ROTATION, (qubit,), -math.pi / 2) for qubit in bits(x)]
    return Cone(cone.qubits, cone.gates + turns, [observable._replace(x=0, z=x | z)])
