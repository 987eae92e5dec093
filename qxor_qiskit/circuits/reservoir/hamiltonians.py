"""A reservoir's Hamiltonian: the Ising model, disorder, and coefficients that take the data."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression, QuantumCircuit
from qiskit.quantum_info import SparsePauliOp

from qxor_common.expressions import is_unbound

# Letters, the qubits that they act on, and a coefficient.
DrivenTerm = tuple[str, list[int], ParameterExpression]
# A trial value for parameters: the size of an angle, and inside the domain of arccos and log.
_PROBE = 0.9


def ising_hamiltonian(
    n_qubits: int,
    coupling: float = 1.0,
    hx: float = 0.9,
    hz: float = 0.8,
    edges: Sequence[tuple[int, int]] | None = None,
) -> SparsePauliOp:
    """H = J sum_(i,j) Z_i Z_j + sum_i (hx X_i + hz Z_i), on `edges` or else on an open chain."""
    bonds = pairwise(range(n_qubits)) if edges is None else edges
    terms = [("ZZ", list(bond), coupling) for bond in bonds]
    for qubit in range(n_qubits):
        terms += [("X", [qubit], hx), ("Z", [qubit], hz)]
    return SparsePauliOp.from_sparse_list(terms, n_qubits)


def add_disorder(
    hamiltonian: SparsePauliOp, disorder: float, rng: np.random.Generator
) -> SparsePauliOp:
    """Multiply each term by its own factor, uniform between 1 - disorder and 1 + disorder."""
    factors = 1 + disorder * rng.uniform(-1, 1, len(hamiltonian))
    return SparsePauliOp(hamiltonian.paulis, hamiltonian.coeffs * factors)


def split_driven(operator: SparsePauliOp) -> tuple[SparsePauliOp, list[DrivenTerm]]:
    """The fixed terms, and those with parameters apart from the identity, a global phase."""
    is_driven = np.array([is_unbound(one) for one in operator.coeffs])
    numbers = [0 if is_unbound(one) else complex(one) for one in operator.coeffs]
    driven = []
    for pauli, one in zip(operator.paulis[is_driven], operator.coeffs[is_driven], strict=True):
        if qubits := np.flatnonzero(pauli.x | pauli.z).tolist():
            driven.append((pauli[qubits].to_label()[::-1], qubits, real_coefficient(one)))
    return SparsePauliOp(operator.paulis, np.array(numbers, complex)), driven


def real_coefficient(coefficient: ParameterExpression) -> ParameterExpression:
    """The coefficient without the complex numbers that Qiskit's arithmetic leaves in it."""
    names = sorted(coefficient.parameters, key=str)
    slopes = [coefficient.gradient(one) for one in names]
    is_linear = not any(map(is_unbound, slopes))
    at = complex(coefficient.bind(dict.fromkeys(names, 0 if is_linear else _PROBE)))
    numbers = np.array([at, *map(complex, slopes if is_linear else ())])
    if not np.isfinite(numbers).all() or np.abs(numbers.imag).max() > 1e-12:
        raise ValueError(f"`reservoir` must be Hermitian, but has the coefficient {coefficient}")
    if not is_linear:
        return coefficient
    return sum((a * one for a, one in zip(numbers.real[1:].tolist(), names, strict=True)), at.real)


def with_inputs(
    terms: list[DrivenTerm], inputs: Mapping[Parameter, ParameterExpression]
) -> list[DrivenTerm]:
    """The terms with `inputs` in place of their parameters, whatever their names."""
    # Old and new names must not meet, so the parameters first get names that nobody would choose.
    between = {one: Parameter(f"driven {at} {one.uuid}") for at, one in enumerate(inputs)}
    replaced = []
    for letters, qubits, coefficient in terms:
        own = list(coefficient.parameters)
        coefficient = coefficient.subs({one: between[one] for one in own})
        replaced.append((letters, qubits, coefficient.subs({between[k]: inputs[k] for k in own})))
    return replaced


def largest_coefficient(operator: SparsePauliOp) -> float:
    """The largest size of any term but the identity, with each parameter at a typical angle."""
    fixed, driven = split_driven(operator)
    sizes = np.abs(fixed.coeffs[(fixed.paulis.x | fixed.paulis.z).any(axis=1)]).tolist()
    sizes += [abs(complex(one.bind(dict.fromkeys(one.parameters, _PROBE)))) for *_, one in driven]
    # A coefficient that is no finite number is refused when the circuit is built.
    return max(filter(np.isfinite, sizes), default=0.0)


def coefficient_circuit(operator: SparsePauliOp) -> QuantumCircuit:
    """One rotation by each coefficient of a Hermitian operator, which a file can hold."""
    circuit = QuantumCircuit(1)
    for one in operator.coeffs:
        circuit.rz(real_coefficient(one) if is_unbound(one) else complex(one).real, 0)
    return circuit
