"""Circuits as inputs run as written, in every kind of model. Qiskit's states are the reference."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.random import random_circuit
from qiskit.quantum_info import DensityMatrix, Statevector, random_density_matrix, random_unitary
from scipy.optimize import approx_fprime
from sklearn.model_selection import cross_val_score

from qxor_qiskit import (
    ExecutionOptions,
    Executor,
    QELMFeatures,
    QELMRegressor,
    QuantumKernel,
    VQCClassifier,
    VQCRegressor,
    load_measurements,
    load_model,
    save_model,
)


def cat(width, angle=np.pi / 2, is_joined=True):
    """cos |00...> + sin |11...>, or else the same turn of every qubit."""
    circuit = QuantumCircuit(width)
    circuit.ry(angle, 0 if is_joined else range(width))
    for qubit in range(width - 1) if is_joined else ():
        circuit.cx(qubit, qubit + 1)
    return circuit


def bare(**settings):
    return QELMFeatures(encoding="state", reservoir=None, **settings)


ANGLES = np.linspace(0.2, 2.9, 12)
TWO_SHAPES = [cat(2, angle, at % 2) for at, angle in enumerate(ANGLES)]
VECTORS = np.array([Statevector(one).data for one in TWO_SHAPES])


def test_a_ghz_circuit_keeps_its_gates_on_a_device():
    ghz = QuantumCircuit(8)
    ghz.h(0)
    ghz.cx(range(7), range(1, 8))
    model = bare(observables=["Z6 Z7"], backend="fake:torino", shots=2000, random_state=0)
    model.set_params(execution=ExecutionOptions(rows_per_circuit=1))
    assert model.fit_transform([ghz])[0, 0] > 0.9
    assert model.usage_.two_qubit_gates == model.plan_predict([ghz]).two_qubit_gates == 7
    assert model.bind(ghz).count_ops() == ghz.count_ops()


def test_any_circuit_means_what_qiskit_says():
    circuits = [random_circuit(3, 4, seed=seed) for seed in range(4)]
    circuits[0].unitary(random_unitary(4, 0), [2, 0])
    circuits[1].barrier()
    states = [*circuits, QuantumCircuit(3), random_density_matrix(8, 2, seed=0), circuits[2]]
    model = bare(observables="weight-two").fit(circuits[:2])
    paulis = model.query_.observables
    expected = [[DensityMatrix(one).expectation_value(p).real for p in paulis] for one in states]
    np.testing.assert_allclose(model.transform(states), expected, atol=1e-12)


@pytest.mark.parametrize("backend", [None, "approximate"])
def test_circuits_may_be_wide(backend, tmp_path):
    states = [cat(70, 0.7), cat(70, 0.4, is_joined=False)]
    save_model(bare(observables=["Z0", "Z1 Z2"]).fit(states), tmp_path / "wide.qxor")
    model = load_model(tmp_path / "wide.qxor", backend)
    expected = [[np.cos(0.7), 1], [np.cos(0.4), np.cos(0.4) ** 2]]
    np.testing.assert_allclose(model.transform(states), expected, atol=1e-9)
    assert list(model.get_feature_names_out()) == ["Z0", "Z1 Z2"]


def test_a_moved_model_is_corrected_planned_and_replayed(tmp_path):
    y = np.cos(ANGLES)
    model = QELMRegressor(encoding="state", reservoir=None, observables=["Z0", "Z1"])
    model.fit(TWO_SHAPES, y).set_params(backend="fake:manila", shots=8000, random_state=0)
    plan, found = model.plan_predict(TWO_SHAPES), model.predict(TWO_SHAPES)
    assert model.usage_ == plan
    model.measure(TWO_SHAPES).save(tmp_path / "run.qxm")
    raw = model.set_params(adapt=False).predict(TWO_SHAPES)
    assert np.abs(found - y).mean() < np.abs(raw - y).mean() / 2
    model.set_params(adapt=True, backend=load_measurements(tmp_path / "run.qxm"))
    assert np.abs(model.predict(TWO_SHAPES[::3]) - y[::3]).max() < 0.1


def test_a_correction_for_unlike_circuits_warns():
    states = [Statevector(cat(5, angle)) for angle in ANGLES]
    model = QELMRegressor(encoding="state", reservoir=None, observables=["Z0"]).fit(states, ANGLES)
    with pytest.warns(UserWarning, match="one of these states takes 4"):
        model.set_params(backend="fake:manila").predict([cat(5)])


@pytest.mark.parametrize("states", [TWO_SHAPES, list(VECTORS), [*TWO_SHAPES[:6], *VECTORS[6:]]])
def test_the_fidelity_of_states_is_their_overlap(states, tmp_path):
    expected = np.abs(VECTORS.conj() @ VECTORS.T) ** 2
    kernel = QuantumKernel(encoding="state")
    np.testing.assert_allclose(kernel.fit_transform(states), expected, atol=1e-12)
    save_model(kernel, tmp_path / "kernel.qxor")
    kernel = load_model(tmp_path / "kernel.qxor", "aer")
    plan = kernel.plan_predict(TWO_SHAPES[:2])
    np.testing.assert_allclose(kernel.transform(TWO_SHAPES[:2]), expected[:2], atol=1e-9)
    assert kernel.usage_.circuits == plan.circuits == 24


def test_the_fidelity_of_wide_circuits():
    gram = QuantumKernel(encoding="state").fit_transform([cat(17, a, False) for a in (0.1, 0.3)])
    assert gram[0, 1] == pytest.approx(np.cos(0.1) ** 34)


def test_only_the_projected_kernel_takes_mixed_states():
    states = [np.diag([0.75, 0.25]), cat(1, 0.0)]
    with pytest.raises(ValueError, match="A fidelity takes pure states"):
        QuantumKernel(encoding="state").fit(states)
    kernel = QuantumKernel(encoding="state", kind="projected", reservoir=None, gamma=1).fit(states)
    # Their Z are 0.5 and 1.
    assert kernel.evaluate(states[:1], states[1:])[0, 0] == pytest.approx(np.exp(-0.25))


def test_the_gradient_of_states_matches_finite_differences():
    states = [*TWO_SHAPES[:3], random_density_matrix(4, seed=0)]
    model = VQCRegressor(2, encoding="state", max_iter=1).fit(states, [0, 1, 2, 3])
    query, rows, executor = model.query_, model.angles(states), Executor()
    slopes = np.random.default_rng(0).normal(size=(4, 2))
    found = executor.differentiate(query, rows, model.weights_)[1](slopes)
    expected = approx_fprime(
        model.weights_, lambda at: np.vdot(slopes, executor.expectations(query, rows, at))
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_vqc_learns_from_states_and_goes_on_with_shots():
    model, y = VQCClassifier(encoding="state", max_iter=30, random_state=0), ANGLES > 1.5
    assert cross_val_score(model, TWO_SHAPES, y, cv=2).mean() > 0.7
    assert model.fit(TWO_SHAPES, y).score(list(VECTORS), y) == 1
    model.set_params(backend="aer", shots=256, warm_start=True, optimizer="spsa", max_iter=2)
    plan = model.plan_fit(TWO_SHAPES, y)
    assert model.fit(TWO_SHAPES, y).usage_ == plan
