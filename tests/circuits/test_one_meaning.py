"""Whatever a user passes means the same on every engine, provider and file."""

import numpy as np
import pytest
from qiskit import qasm3, transpile
from qiskit.circuit import (
    AnnotatedOperation,
    Gate,
    InverseModifier,
    Parameter,
    PowerModifier,
    QuantumCircuit,
)
from qiskit.circuit import library as lib
from qiskit.quantum_info import Operator, SparsePauliOp, Statevector
from qiskit_aer.noise import amplitude_damping_error
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from scipy.linalg import expm
from sklearn.base import clone

from qxor_qiskit import QELMFeatures, VQCClassifier, load_model, save_model, to_qasm, tomography
from qxor_qiskit.circuits.transforms.normal_form import OPERATIONS, normalise
from tests.circuits import zoo
from tests.conformance.strict import StrictBackend, make_target

X = np.random.default_rng(0).uniform(-1, 1, (12, 2))
HAMILTONIAN = SparsePauliOp(["XX", "ZI", "IY"], [1, 0.7, 0.4])
LABELS = ["IIX", "IYI", "ZII", "XYZ", "ZZI", "YIY", "XXX", "IZX", "YZI"]


def features(rows=X, **settings):
    return QELMFeatures(scale=False, **settings).fit_transform(rows)


def holding(*operations):
    circuit = QuantumCircuit(max(operation.num_qubits for operation in operations))
    for operation in operations:
        circuit.append(operation, range(operation.num_qubits))
    return circuit


def readings(state):
    return [np.vdot(state, zoo.pauli(label) @ state).real for label in LABELS]


@pytest.mark.parametrize("seed", range(60))
def test_the_normal_form_has_the_same_matrix_and_only_known_operations(seed):
    circuit, matrix = zoo.Zoo(seed).circuit(3, 2, 3, loops=True)
    normal = normalise(circuit, keep_phase=True)
    assert all(OPERATIONS[step.name] is step.operation.base_class for step in normal.data)
    bound = normal.assign_parameters(dict(zip(zoo.INPUTS, zoo.ROW, strict=True)), strict=False)
    np.testing.assert_allclose(Operator(bound).data, matrix, atol=1e-8)


@pytest.mark.parametrize("draw", [zoo.awkward_circuit, zoo.routed_circuit])
@pytest.mark.parametrize("seed", range(8))
def test_every_engine_and_file_agrees_with_an_independent_matrix(draw, seed, tmp_path):
    circuit, state = draw(seed)
    row, expected = [zoo.ROW], [readings(state)]
    model = clone(QELMFeatures(encoding=circuit, reservoir=None, scale=False, observables=LABELS))
    np.testing.assert_allclose(model.fit_transform(row), expected, atol=1e-7)

    save_model(model, tmp_path / "model.qxor")
    loaded = load_model(tmp_path / "model.qxor")
    np.testing.assert_allclose(loaded.transform(row), expected, atol=1e-7)
    np.testing.assert_allclose(loaded.fit_transform(row), expected, atol=1e-7)

    exported = qasm3.loads(to_qasm(model)).assign_parameters(zoo.ROW)
    np.testing.assert_allclose([readings(Statevector(exported).data)], expected, atol=1e-5)
    np.testing.assert_allclose(model.set_params(backend="aer").transform(row), expected, atol=1e-5)

    strict = StrictBackend(make_target(3, edges=[(0, 1), (2, 1)]))
    model.set_params(backend=strict, shots=10_000, random_state=0)
    np.testing.assert_allclose(model.transform(row), expected, atol=0.05)


@pytest.mark.parametrize("backend", [None, "aer"])
@pytest.mark.parametrize("annotated", [None, True, False])
def test_an_evolution_and_its_inverse_cancel(backend, annotated):
    gate = holding(lib.PauliEvolutionGate(HAMILTONIAN, 1.5)).to_gate()
    matrix = expm(-1.5j * HAMILTONIAN.to_matrix())
    if annotated is not None:
        gate, matrix = gate.control(1, None, 0, annotated), zoo.controlled(matrix, 1, 0)
    expected = features(n_qubits=gate.num_qubits, reservoir=None)
    for undo in (AnnotatedOperation(gate, InverseModifier()), lib.UnitaryGate(matrix.conj().T)):
        found = features(reservoir=holding(gate, undo), backend=backend)
        np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("name", zoo.NAMES)
def test_a_sub_circuit_may_have_any_name(name):
    inner = QuantumCircuit(2, name=name)
    inner.rx(0.4, 0)
    inner.ry(1.1, 1)
    inner.cx(0, 1)
    named = holding(inner.to_gate())
    found = features(reservoir=named, backend="aer")
    np.testing.assert_allclose(found, features(reservoir=inner), atol=1e-9)
    assert tomography(named).ideal == tomography(inner).ideal


def test_a_controlled_block_keeps_its_meaning_through_binding():
    a, b = Parameter("a"), Parameter("b")
    block = QuantumCircuit(1, global_phase=b)
    block.ry(a, 0)
    circuit = holding(block.to_gate().control(1, annotated=False))
    for bound in (
        circuit,
        circuit.assign_parameters({a: 2 * a}),
        circuit.assign_parameters([b, a]),
    ):
        found = normalise(bound, keep_phase=True).assign_parameters([0.3, 0.8])
        assert Operator(found) == Operator(bound.assign_parameters([0.3, 0.8]))


def test_a_controlled_evolution_that_qiskit_has_already_cut_is_refused():
    block = holding(lib.PauliEvolutionGate(HAMILTONIAN, Parameter("t"))).to_gate()
    with pytest.raises(ValueError, match="one Trotter step"):
        normalise(holding(block.control(1, annotated=False)).assign_parameters([1.5]))


@pytest.mark.parametrize("layout", [[0, 1], [4, 0]])
def test_a_transpiled_ansatz_gives_the_model_of_the_untranspiled_one(layout):
    ansatz, y = lib.real_amplitudes(2), X[:, 0] > 0
    routed = transpile(ansatz, FakeManilaV2(), initial_layout=layout, seed_transpiler=0)
    first, second = (
        VQCClassifier(ansatz=one, readout="born", max_iter=5, random_state=0).fit(X, y)
        for one in (ansatz, routed)
    )
    np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(X), atol=1e-7)


def test_a_transpiled_encoding_with_inputs_in_its_global_phase():
    encoding = lib.zz_feature_map(2)
    native = transpile(encoding, basis_gates=["rz", "sx", "cx"])
    np.testing.assert_allclose(features(encoding=native), features(encoding=encoding), atol=1e-9)


def test_a_transpiled_circuit_that_computes_on_spare_qubits_is_refused():
    routed = transpile(lib.zz_feature_map(2), FakeManilaV2(), initial_layout=[0, 1])
    routed.cx(1, 2)
    with pytest.raises(ValueError, match="as it was before transpiling"):
        features(encoding=routed)


def test_a_circuit_that_has_lost_its_qubits_by_a_second_transpiling_is_refused():
    flip, other, device = QuantumCircuit(2), QuantumCircuit(5), FakeManilaV2()
    flip.x(0)
    other.x(3)
    once = transpile(flip, device, initial_layout=[3, 4])
    assert features([[0, 0]], reservoir=once, observables=["Z0"]).item() == pytest.approx(-1)
    twice, same = (transpile(one, device, seed_transpiler=0) for one in (once, other))
    assert (twice, twice.layout) == (same, same.layout)
    with pytest.raises(ValueError, match="transpiled twice"):
        features(reservoir=twice)


def test_numbered_parameters_take_the_columns_in_numeric_order():
    encoding, row = QuantumCircuit(12), np.linspace(0.1, 1.2, 12)
    for qubit in range(12):
        encoding.ry(Parameter(f"x{qubit}"), qubit)
    found = features([row], encoding=encoding, reservoir=None)
    np.testing.assert_allclose(found[0, 2::3], np.cos(row))


def test_an_angle_outside_its_domain_is_refused_before_any_job():
    encoding, strict = QuantumCircuit(1), StrictBackend(max_circuits=1)
    encoding.ry(Parameter("x").arccos(), 0)
    for backend in (None, "aer", strict):
        with pytest.raises(ValueError, match=r"must be a finite real number, .* inputs \[2.0\]"):
            features([[0.5], [2]], encoding=encoding, reservoir=None, backend=backend)
    assert not strict.jobs


def test_resets_and_channels_run_on_aer_and_survive_a_file(tmp_path):
    reservoir = QuantumCircuit(2)
    reservoir.reset(0)
    reservoir.append(amplitude_damping_error(0.3), [1])
    settings = {"reservoir": reservoir, "scale": False, "observables": ["Z0", "Z1"]}
    model = QELMFeatures(**settings, backend="aer", shots=100).fit(X)
    save_model(model, tmp_path / "model.qxor")
    loaded = load_model(tmp_path / "model.qxor", backend="aer:density_matrix")
    found = loaded.set_params(shots=10_000, random_state=0).transform([[2, 2]])
    np.testing.assert_allclose(found, [[1, 0.3 + 0.7 * np.cos(2)]], atol=0.04)
    with pytest.raises(ValueError, match="runs unitary gates only"):
        features(reservoir=reservoir)


@pytest.mark.parametrize("backend", [None, "aer"])
@pytest.mark.parametrize("name", ["x", "reset", "barrier", "unitary", "kraus"])
def test_an_opaque_gate_is_not_taken_for_its_namesake(name, backend):
    with pytest.raises(ValueError, match=f"unitary gates .* has '{name}'"):
        features(X[:, :1], reservoir=holding(Gate(name, 1, [])), backend=backend)


def test_a_free_parameter_under_a_fractional_power_is_refused():
    with pytest.raises(ValueError, match="needs a whole power"):
        normalise(holding(AnnotatedOperation(lib.RXGate(Parameter("a")), PowerModifier(0.5))))


def test_a_circuit_that_would_fill_the_memory_is_refused():
    loop = QuantumCircuit(2)
    with loop.for_loop(range(10**9)):
        loop.x(0)
    for settings in (
        {"trotter_steps": 10**4, "n_uploads": 1000},
        {"trotter_steps": 10**4, "n_qubits": 2000},
        {"reservoir": loop},
    ):
        with pytest.raises(ValueError, match="may have 2,000,000 gates"):
            features(**settings)
