import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from qiskit import transpile
from qiskit.quantum_info import Operator, Pauli, PauliList, SparsePauliOp
from scipy.linalg import expm

from qxor_qiskit.circuits.encoding import encoding_circuit
from qxor_qiskit.circuits.observables import pauli_bank, pauli_names
from qxor_qiskit.circuits.reservoir.hamiltonians import ising_hamiltonian
from qxor_qiskit.circuits.reservoir.trotter import exact_circuit, trotter_circuit

terms = st.tuples(st.text("IXYZ", min_size=3, max_size=3), st.floats(-1, 1))
hamiltonians = st.lists(terms, min_size=1, max_size=6).map(SparsePauliOp.from_list)


def distance(circuit, hamiltonian, time):
    return np.linalg.norm(Operator(circuit).data - expm(-1j * time * hamiltonian.to_matrix()), 2)


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize(
    "hamiltonian",
    [
        ising_hamiltonian(3),
        SparsePauliOp(["XYI", "IZZ", "ZXY", "IIY", "XXI"], [1, 0.5, 0.7, 0.3, 1]),
    ],
)
def test_error_falls_with_the_order(hamiltonian, order):
    coarse, fine = (
        distance(trotter_circuit(hamiltonian, 1.0, steps, order), hamiltonian, 1.0)
        for steps in (8, 16)
    )
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.1)


@given(hamiltonians, st.floats(-0.5, 0.5))
def test_any_hamiltonian_evolves_with_its_phase(hamiltonian, time):
    assert distance(exact_circuit(hamiltonian, time), hamiltonian, time) < 1e-10
    assert distance(trotter_circuit(hamiltonian, time, 4, 4), hamiltonian, time) < 1e-3


@pytest.mark.parametrize(
    "circuit",
    [trotter_circuit(ising_hamiltonian(4), 2.0, 8), exact_circuit(ising_hamiltonian(4), 2.0)],
)
def test_transpiling_keeps_the_evolution(circuit):
    native = transpile(circuit, basis_gates=["cz", "rz", "sx"], seed_transpiler=0)
    assert Operator.from_circuit(native).equiv(Operator(circuit), atol=1e-6)


@pytest.mark.parametrize(("n_qubits", "gates"), [(4, 24), (50, 392), (100, 792)])
def test_depth_does_not_grow_with_the_chain(n_qubits, gates):
    circuit = trotter_circuit(ising_hamiltonian(n_qubits), 2.0, 4)
    native = transpile(circuit, basis_gates=["cz", "rz", "sx"], optimization_level=1)
    assert native.count_ops()["cz"] == gates
    assert native.depth(lambda item: item.name == "cz") == 16


def test_mixed_encoding_favours_no_direction():
    circuit = encoding_circuit("mixed", 10, 3)
    frame = np.array(
        [[item.params[0] for item in circuit.assign_parameters(axis).data] for axis in np.eye(3)]
    )
    np.testing.assert_allclose(frame @ frame.T, np.eye(3) * 10 / 3, atol=0.1)
    assert np.abs(frame.T @ frame - np.eye(10)).max() < 0.9


@pytest.mark.parametrize(
    ("bank", "size", "last"),
    [("weight-one", 12, "Z3"), ("weight-two", 66, "Z2 Z3"), ("same-axis", 45, "Z0 Z1 Z2 Z3")],
)
def test_named_banks(bank, size, last):
    names = pauli_names(pauli_bank(bank, 4))
    assert len(set(names)) == len(names) == size
    assert names[:4] == ["X0", "Y0", "Z0", "X1"]
    assert names[-1] == last


def test_names_count_qubits_from_the_left_and_labels_from_the_right():
    assert pauli_bank(["X0 Z2", "Z2Y1", "ZIX", Pauli("IYI")], 3) == PauliList(
        ["ZIX", "ZYI", "ZIX", "IYI"]
    )


@pytest.mark.parametrize("bad", ["X0", [], ["X3"], ["X0 Z0"], ["XX"], ["III"], ["-XXX"], [1], None])
def test_bad_observables(bad):
    with pytest.raises(ValueError, match="`observables`"):
        pauli_bank(bad, 3)
