import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.quantum_info import Operator, SparsePauliOp, Statevector, random_statevector
from scipy.linalg import expm
from scipy.sparse.linalg import expm_multiply

from qxor_qiskit.circuits.observables import pauli_bank
from qxor_qiskit.circuits.reservoir import fitted_trotter
from qxor_qiskit.circuits.reservoir.fitted_trotter import (
    cheapest_circuit,
    fitted_blocks,
    fitted_circuit,
    join_blocks,
)
from qxor_qiskit.circuits.reservoir.hamiltonians import ising_hamiltonian
from qxor_qiskit.circuits.reservoir.trotter import trotter_circuit

RING = [(0, 1), (1, 2), (2, 3), (3, 4), (0, 4)]
MIXED = SparsePauliOp(
    ["IXX", "YYI", "ZIZ", "XYZ", "IIY", "XII", "III"], [1, 0.7, -0.5, 0.3, 1, 2, 3]
)


def worst_error(circuit, hamiltonian, time, observables=None):
    """The largest error of any observable in any state."""
    ours, exact = Operator(circuit).data, expm(-1j * time * hamiltonian.to_matrix())
    observables = observables or pauli_bank("weight-one", circuit.num_qubits)
    return max(
        np.linalg.norm(ours.conj().T @ o @ ours - exact.conj().T @ o @ exact, 2)
        for o in observables.matrix_iter()
    )


@pytest.mark.parametrize(
    ("hamiltonian", "time", "steps"),
    [
        (ising_hamiltonian(4), 2, 5),
        (ising_hamiltonian(4), -2, 5),
        (ising_hamiltonian(3), 7, 19),
        (ising_hamiltonian(6, 0.5, 1.5, 0.3), 2, 5),
        (ising_hamiltonian(5, edges=RING), 1.5, 4),
        (MIXED, 1, 3),
    ],
)
def test_fit_beats_trotter_at_no_more_gates(hamiltonian, time, steps):
    fitted = fitted_circuit(hamiltonian, time, steps)
    plain = trotter_circuit(hamiltonian, time, steps)
    assert fitted.num_nonlocal_gates() <= plain.num_nonlocal_gates()
    assert worst_error(fitted, hamiltonian, time) < worst_error(plain, hamiltonian, time) / 4


def test_three_steps_are_exact_on_two_qubits():
    hamiltonian = ising_hamiltonian(2)
    assert worst_error(fitted_circuit(hamiltonian, 2, 3), hamiltonian, 2) < 1e-9


def test_a_fit_repeats_to_the_last_digit():
    first = fitted_circuit(ising_hamiltonian(3), 1.3, 3)
    fitted_trotter._fit.cache_clear()
    again = fitted_circuit(ising_hamiltonian(3), 1.3, 3)
    assert [gate.params for gate in first] == [gate.params for gate in again]


@pytest.mark.parametrize("n_qubits", [13, 14])
def test_a_long_chain_is_fitted_through_a_window(n_qubits):
    hamiltonian = ising_hamiltonian(n_qubits)
    hamiltonian = hamiltonian[np.random.default_rng(0).permutation(len(hamiltonian))]
    start = Statevector([1])
    for seed in range(n_qubits):
        start = start.tensor(random_statevector(2, seed))
    exact = Statevector(expm_multiply(-2j * hamiltonian.to_matrix(sparse=True), start.data))
    circuit = fitted_circuit(hamiltonian, 2, 5)
    ours = start.evolve(circuit)
    assert circuit.count_ops()["rzz"] == 5 * (n_qubits - 1)
    for pauli in pauli_bank("weight-one", n_qubits):
        assert ours.expectation_value(pauli) == pytest.approx(
            exact.expectation_value(pauli), abs=0.02
        )


def test_a_long_irregular_reservoir_is_refused():
    ring = ising_hamiltonian(20, edges=[(q, (q + 1) % 20) for q in range(20)])
    with pytest.raises(ValueError, match="uniform open chain"):
        fitted_circuit(ring, 2, 4)


@settings(max_examples=10)
@given(
    n_qubits=st.integers(1, 4),
    strengths=st.tuples(*[st.floats(-1.5, 1.5)] * 3),
    time=st.floats(-3, 3),
    tolerance=st.sampled_from([0.3, 0.05, 0.002]),
    bank=st.sampled_from(["weight-one", "weight-two", ["Z0"]]),
)
def test_the_tolerance_holds_for_every_state(n_qubits, strengths, time, tolerance, bank):
    hamiltonian = ising_hamiltonian(n_qubits, *strengths)
    observables = pauli_bank(bank, n_qubits)
    circuit = cheapest_circuit(hamiltonian, time, tolerance, observables)
    assert worst_error(circuit, hamiltonian, time, observables) <= tolerance


def test_one_round_less_would_miss_the_tolerance():
    hamiltonian = ising_hamiltonian(4)
    circuit = cheapest_circuit(hamiltonian, 2, 0.05, pauli_bank("weight-one", 4))
    depth = circuit.depth(lambda gate: len(gate.qubits) == 2)
    assert circuit.count_ops()["rzz"] <= 16
    assert worst_error(join_blocks(fitted_blocks(hamiltonian, 2, depth - 1)), hamiltonian, 2) > 0.05


def test_the_tolerance_holds_for_a_reservoir_that_is_repeated():
    hamiltonian = ising_hamiltonian(3)
    once = cheapest_circuit(hamiltonian, 2, 0.1, pauli_bank("weight-one", 3), repeats=6)
    repeated = QuantumCircuit(3)
    for _ in range(6):
        repeated.compose(once, inplace=True)
    assert worst_error(repeated, hamiltonian, 12) <= 0.1


@pytest.mark.parametrize(("settings", "gates"), [({"hx": 0}, 3), ({"coupling": 0}, 0)])
def test_commuting_terms_need_one_step(settings, gates):
    hamiltonian = ising_hamiltonian(4, **settings)
    circuit = cheapest_circuit(hamiltonian, 2, 1e-6, pauli_bank("weight-one", 4))
    assert circuit.num_nonlocal_gates() == gates


@pytest.mark.parametrize(
    ("n_qubits", "time", "tolerance", "message"),
    [
        (11, 2, 0.1, "at most 10 qubits"),
        (4, 2, 0, "positive"),
        (4, 2, 1e-12, "at least 1e-06"),
        (4, np.nan, 0.1, "finite"),
        (4, 1e9, 0.1, "`time` is too long"),
    ],
)
def test_impossible_requests_are_refused(n_qubits, time, tolerance, message):
    with pytest.raises(ValueError, match=message):
        cheapest_circuit(ising_hamiltonian(n_qubits), time, tolerance, pauli_bank(["Z0"], n_qubits))
