"""Which observables share a circuit, and what that circuit is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from qiskit.circuit import ClassicalRegister, Parameter, QuantumCircuit
from qiskit.quantum_info import Pauli, PauliList

from qxor_qiskit.execution.query import Query


class Basis(NamedTuple):
    """A Pauli to measure on each of some qubits, and the observables that this determines."""

    pauli: Pauli
    members: NDArray[np.intp]

    @property
    def qubits(self) -> list[int]:
        return np.flatnonzero(self.pauli.x | self.pauli.z).tolist()


@dataclass(frozen=True, eq=False)
class GroupedQuery(Query):
    """A query that says in which basis each observable is to be measured."""

    bases: Sequence[Basis] = ()


def measurement_bases(query: Query) -> Sequence[Basis]:
    """Few bases that cover the observables. Each is read from every basis that determines it."""
    if isinstance(query, GroupedQuery):
        return query.bases
    x, z = query.observables.x, query.observables.z
    acts = x | z
    is_measured = acts.any(axis=1)
    if not is_measured.any():
        return []
    bases = []
    for group in query.observables[is_measured].group_qubit_wise_commuting():
        pauli = Pauli((group.z.any(axis=0), group.x.any(axis=0)))
        clashes = (acts & ((x != pauli.x) | (z != pauli.z))).any(axis=1)
        bases.append(Basis(pauli, np.flatnonzero(is_measured & ~clashes)))
    return bases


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
