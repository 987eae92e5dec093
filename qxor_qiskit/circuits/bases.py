"""Which observables share a circuit, and what that circuit is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from qiskit.circuit import ClassicalRegister, Parameter, QuantumCircuit
from qiskit.quantum_info import Pauli, PauliList

from qxor_qiskit.circuits.query import Query


class Basis(NamedTuple):
    """A Pauli to measure on each of some qubits, and the observables that this determines."""

    pauli: Pauli
    members: NDArray[np.intp]

    @property
    def qubits(self) -> list[int]:
        return np.flatnonzero(self.pauli.x | self.pauli.z).tolist()

    @property
    def names(self) -> tuple[str, ...]:
        """The axis and number of each of `qubits`, such as "X3"."""
        axes = self.pauli.x + 2 * self.pauli.z
        return tuple(f"{'IXZY'[axes[qubit]]}{qubit}" for qubit in self.qubits)


@dataclass(frozen=True, eq=False)
class GroupedQuery(Query):
    """A query with bases of its own, all on the same qubits. Its circuit ends in a barrier."""

    bases: Sequence[Basis] = ()


@dataclass(frozen=True, eq=False)
class RepeatedQuery(Query):
    """A query whose bases are each measured so many times over, in the order of their list."""

    repeats: Sequence[int] = ()


def measurement_bases(query: Query, n_random: int | None = None) -> Sequence[Basis]:
    """Few bases that cover the observables. Each is read from every basis that determines it.

    The first `n_random` have a random axis on each qubit, as classical shadows do.
    """
    if isinstance(query, GroupedQuery):
        return query.bases
    # 0 for the identity, then X, Z and Y.
    axes = query.observables.x + 2 * query.observables.z.astype(np.int8)
    # RandomState's stream is frozen, so an interrupted run gets the same bases again.
    drawn = np.random.RandomState(0).randint(1, 4, (n_random or 0, axes.shape[1]))
    bases = [basis for chosen in drawn if (basis := basis_within(axes, chosen))]
    is_left = np.array(axes.any(axis=1))
    for basis in bases:
        is_left[basis.members] = False
    while is_left.any():
        widest = basis_within(axes, _widest_basis(axes[is_left]))
        assert widest
        bases.append(widest)
        is_left[widest.members] = False
    return bases


def basis_within(axes: NDArray[np.int8], chosen: NDArray[np.int8]) -> Basis | None:
    """The observables that the `chosen` axes determine, on the qubits that they need, if any."""
    members = np.flatnonzero(axes.any(axis=1) & ((axes == 0) | (axes == chosen)).all(axis=1))
    if not len(members):
        return None
    needed = axes[members].max(axis=0)
    return Basis(Pauli((needed >= 2, needed % 2 == 1)), members)


def _widest_basis(axes: NDArray[np.int8]) -> NDArray[np.int8]:
    """Qubit by qubit, the axis that would cover the most if the remaining axes were random.

    All pairs of n qubits then take some log n bases, where Qiskit's graph colouring takes 6 n - 3.
    """
    chances = 3.0 ** -np.count_nonzero(axes, axis=1)
    chosen = np.zeros(axes.shape[1], dtype=np.int8)
    for qubit, column in enumerate(axes.T):
        acting = np.flatnonzero(column)
        chosen[qubit] = np.bincount(column[acting], chances[acting], minlength=4).argmax()
        chances[acting] *= 3 * (column[acting] == chosen[qubit])
    return chosen


def measured_in(circuit: QuantumCircuit, pauli: Pauli) -> QuantumCircuit:
    """The circuit, then the change of basis, then the k-th qubit of `pauli` measured into bit k."""
    qubits = np.flatnonzero(pauli.x | pauli.z).tolist()
    measured = QuantumCircuit(circuit.num_qubits)
    measured.compose(circuit, inplace=True)
    measured.add_register(ClassicalRegister(len(qubits), "c"))
    for qubit in qubits:
        if pauli.x[qubit] and pauli.z[qubit]:
            measured.sdg(qubit)
        if pauli.x[qubit]:
            measured.h(qubit)
    measured.measure(qubits, measured.clbits)
    return measured


def side_by_side(
    circuit: QuantumCircuit, parameters: Sequence[Sequence[Parameter]]
) -> QuantumCircuit:
    """A copy of the circuit for each list of parameters. The first list is the circuit's own."""
    copies, width, bits = len(parameters), circuit.num_qubits, circuit.num_clbits
    if copies == 1:
        return circuit
    wide = QuantumCircuit(copies * width, copies * bits)
    for index, own in enumerate(parameters):
        renamed = dict(zip(parameters[0], own, strict=True)) if index else {}
        wide.compose(
            circuit.assign_parameters(renamed, strict=False),
            range(index * width, (index + 1) * width),
            range(index * bits, (index + 1) * bits),
            inplace=True,
        )
    return wide


def z_products(supports: Sequence[Sequence[int]], width: int) -> PauliList:
    z = np.zeros((len(supports), width), dtype=bool)
    for row, support in zip(z, supports, strict=True):
        row[list(support)] = True
    return PauliList.from_symplectic(z, np.zeros_like(z))
