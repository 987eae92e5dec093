"""What must hold on every backend. States are asymmetric, so that any mix-up of qubits shows."""

from dataclasses import replace

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import Pauli, Statevector, partial_trace

from qxor_qiskit import ExecutionOptions, NMRBackend, QELMFeatures, tomography, xor_vqc
from qxor_qiskit.execution.executor import Executor

SHOTS = 1000
# Five standard errors, since Braket and IQM take no seed.
NOISE = 5 / SHOTS**0.5
BITS, LABELS = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


def test_qelm_features_match_the_statevector(device):
    backend, bias = device
    width = min(4, Executor(backend).target.num_qubits or 4)
    X = np.array([[0.4, 2.7, -1.3, 1.9], [-2.2, 1.0, 3.0, 0.1]])[:, :width]
    model = QELMFeatures(width, scale=False, time=0.7, trotter_steps=2).fit(X)
    expected = [
        [
            Statevector(model.bind(row)).expectation_value(Pauli(axis), [qubit]).real
            for qubit in range(width)
            for axis in "XYZ"
        ]
        for row in X
    ]

    model.set_params(backend=backend, shots=SHOTS, random_state=0)
    plan = model.plan_predict(X)
    np.testing.assert_allclose(model.transform(X), expected, atol=NOISE + bias)
    # A service may report the time that it really took.
    assert replace(model.usage_, device_seconds=plan.device_seconds) == plan
    assert (model.usage_.device_seconds or 0) == pytest.approx(plan.device_seconds or 0, rel=0.1)
    # A row's shots are shared among its places on the chip.
    places = model.measurements_.calls[0].queries[0].packing.visits
    assert plan.shots == 3 * len(X) * -(-SHOTS // places)


def test_vqc_training_follows_the_exact_gradient(device):
    backend, bias = device
    settings = {"max_iter": 1, "learning_rate": 1.5, "initial_weights": [0.3, 0.9, 1.0, 0.4]}
    exact = xor_vqc(**settings).fit(BITS, LABELS)
    trained = xor_vqc(**settings, backend=backend, shots=SHOTS).fit(BITS, LABELS)

    step = np.abs(exact.weights_ - settings["initial_weights"]).max()
    assert step > 0.25
    np.testing.assert_allclose(trained.weights_, exact.weights_, atol=0.05 + step * bias)
    assert trained.loss_curve_[-1] < trained.loss_curve_[0]


def test_vqc_trained_elsewhere_predicts(device):
    backend, bias = device
    model = xor_vqc().fit(BITS, LABELS).set_params(backend=backend, shots=SHOTS)
    np.testing.assert_allclose(model.predict_proba(BITS)[:, 1], LABELS, atol=0.03 + bias)


def test_tomography_finds_the_state(device):
    backend, bias = device
    circuit = QuantumCircuit(2)
    circuit.ry(0.7, 0)
    circuit.rx(2.4, 1)
    circuit.cx(0, 1)
    circuit.s(0)
    state = Statevector(circuit)

    for qubits, expected in (None, state.to_operator()), ([1], partial_trace(state, [0])):
        result = tomography(circuit, backend, qubits=qubits, shots=SHOTS, random_state=0)
        np.testing.assert_allclose(result.density_matrix, expected, atol=(NOISE + bias) / 2)
        assert result.fidelity > 0.93 - bias


def test_mitigation_removes_most_of_the_noise(device):
    backend, bias = device
    can_fold = not (
        isinstance(backend, NMRBackend) or str(getattr(backend, "name", "")).startswith("ionq")
    )
    factors = (1, 3) if can_fold else None
    options = ExecutionOptions(readout_mitigation=True, zero_noise_factors=factors)
    model = xor_vqc().fit(BITS, LABELS).set_params(backend=backend, shots=SHOTS, execution=options)
    np.testing.assert_allclose(model.predict_proba(BITS)[:, 1], LABELS, atol=0.04 + bias / 4)
