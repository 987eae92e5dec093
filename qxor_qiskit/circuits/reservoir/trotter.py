"""Circuits for exp(-iHt).

The gates are explicit, because a `PauliEvolutionGate` is exact in `Statevector` but turns into a
single Trotter step when it is transpiled.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, groupby
from operator import itemgetter

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.circuit.library import PauliEvolutionGate, RVGate
from qiskit.quantum_info import Pauli, SparsePauliOp
from qiskit.synthesis import LieTrotter, OneQubitEulerDecomposer

from qxor_common.checks import check_choice, check_positive_int
from qxor_qiskit.circuits.transforms.evolutions import matrix_evolution
from qxor_qiskit.circuits.transforms.normal_form import check_gate_count

MAX_DENSE_QUBITS = 12
MAX_STEPS = 10_000

# Letters, the qubits that they act on, and a coefficient.
Term = tuple[str, list[int], float]


def trotter_circuit(
    hamiltonian: SparsePauliOp, time: float, steps: int, order: int = 2, driven: Sequence[Term] = ()
) -> QuantumCircuit:
    """The layered product formula of order 1, 2 or 4.

    The fields on a qubit act as one exact rotation, around layers of commuting interactions,
    and neighbouring half steps are merged. An Ising chain thus takes one ZZ rotation per bond
    and second-order step, at a depth that does not grow with its length. The `driven` terms,
    whose coefficients hold parameters, join the layers of interactions.
    """
    check_positive_int("trotter_steps", steps, at_most=MAX_STEPS)
    check_choice("trotter_order", order, (1, 2, 4))
    fields, interactions, constant = split_terms(hamiltonian)
    interactions += driven
    n_gates = steps * (len(fields) + len(interactions)) * (5 if order == 4 else 1)
    check_gate_count(n_gates, "lower `trotter_steps`")
    circuit = QuantumCircuit(hamiltonian.num_qubits, global_phase=-constant * time)
    groups = [list(chain(*disjoint_rounds(group))) for group in _commuting_groups(interactions)]
    layers: dict[tuple[int, float], QuantumCircuit] = {}
    for group, run in groupby(_one_step(1 + len(groups), order) * steps, key=itemgetter(0)):
        duration = sum(share for _, share in run) * time / steps
        if (group, duration) not in layers:
            layer = layers[group, duration] = QuantumCircuit(circuit.num_qubits)
            if group == 0:
                _rotate(layer, fields, duration)
            else:
                interact(layer, groups[group - 1], duration)
        circuit.compose(layers[group, duration], inplace=True)
    return circuit


def exact_circuit(hamiltonian: SparsePauliOp, time: float) -> QuantumCircuit:
    """exp(-iHt) as one unitary gate."""
    check_dense_width(hamiltonian.num_qubits, "Exact evolution")
    return matrix_evolution(hamiltonian.to_matrix(), time)


def check_dense_width(n_qubits: int, subject: str) -> None:
    if n_qubits > MAX_DENSE_QUBITS:
        raise ValueError(
            f"{subject} is a dense matrix and takes at most {MAX_DENSE_QUBITS} qubits, but the"
            f" model has {n_qubits}. Use Trotter steps, or lower `n_qubits`"
        )


def split_terms(hamiltonian: SparsePauliOp) -> tuple[dict[int, np.ndarray], list[Term], float]:
    """Each qubit's field as an (x, y, z) vector, the interactions, and the constant."""
    fields: dict[int, np.ndarray] = {}
    interactions, constant = [], 0.0
    for letters, qubits, coefficient in hamiltonian.simplify(atol=0, rtol=0).to_sparse_list():
        if len(qubits) > 1:
            interactions.append((letters, qubits, coefficient.real))
        elif qubits:
            fields.setdefault(qubits[0], np.zeros(3))["XYZ".index(letters)] = coefficient.real
        else:
            constant = coefficient.real
    return fields, interactions, constant


def _one_step(n_groups: int, order: int) -> list[tuple[int, float]]:
    """Which group acts in turn, and for what share of a step."""
    if order == 1:
        return [(group, 1.0) for group in range(n_groups)]
    half = [(group, 0.5) for group in range(n_groups)]
    outer = 1 / (4 - 4 ** (1 / 3))
    stages = [1.0] if order == 2 else [outer, outer, 1 - 4 * outer, outer, outer]
    return [(group, share * stage) for stage in stages for group, share in half + half[::-1]]


def _commuting_groups(terms: list[Term]) -> list[list[Term]]:
    if len({letter for letters, _, _ in terms for letter in letters}) == 1:
        return [terms]
    groups: list[list[Term]] = []
    for term in terms:
        home = next((g for g in groups if all(_commute(term, other) for other in g)), None)
        if home is None:
            groups.append([term])
        else:
            home.append(term)
    return groups


def _commute(first: Term, second: Term) -> bool:
    acting = dict(zip(first[1], first[0], strict=True))
    pairs = zip(second[1], second[0], strict=True)
    return sum(acting.get(qubit, letter) != letter for qubit, letter in pairs) % 2 == 0


def disjoint_rounds(terms: list[Term]) -> list[list[Term]]:
    """Share terms out into rounds on disjoint qubits: even bonds, then odd, on a chain."""
    busy: dict[int, set[int]] = defaultdict(set)
    rounds: dict[int, list[Term]] = defaultdict(list)
    for term in terms:
        taken = set().union(*(busy[qubit] for qubit in term[1]))
        first_free = min(set(range(len(taken) + 1)) - taken)
        rounds[first_free].append(term)
        for qubit in term[1]:
            busy[qubit].add(first_free)
    return list(rounds.values())


def _rotate(circuit: QuantumCircuit, fields: dict[int, np.ndarray], duration: float) -> None:
    euler = OneQubitEulerDecomposer("U")
    for qubit, vector in fields.items():
        *angles, phase = euler.angles_and_phase(RVGate(*2 * duration * vector).to_matrix())
        circuit.u(*angles, qubit)
        circuit.global_phase += phase


def interact(circuit: QuantumCircuit, terms: list[Term], duration: float) -> None:
    for letters, qubits, coefficient in terms:
        if letters in ("X", "Y", "Z", "XX", "YY", "ZZ"):
            getattr(circuit, f"r{letters.lower()}")(2 * coefficient * duration, *qubits)
        else:
            rotation = PauliEvolutionGate(Pauli(letters[::-1]), coefficient * duration)
            circuit.compose(LieTrotter().synthesize(rotation), qubits, inplace=True)
