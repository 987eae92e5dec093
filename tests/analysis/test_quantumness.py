"""What `diagnose` and `compare` say is quantum, against Qiskit and closed forms."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import zz_feature_map
from qiskit.quantum_info import Statevector, entropy, partial_trace

from qxor_qiskit import (
    QELMClassifier,
    QELMClassifierCV,
    QELMFeatures,
    QuantumKernel,
    VQCClassifier,
    compare,
    diagnose,
    make_xor,
)

X, y = make_xor(12, random_state=0)


def test_entropies_agree_with_qiskit():
    model, rows = QELMFeatures(5).fit(X), X[::12]
    found, states = diagnose(model, rows).quantum, [Statevector(model.bind(x)) for x in rows]
    cuts = [np.mean([entropy(partial_trace(s, range(k))) for s in states]) for k in range(1, 5)]
    singles = [entropy(partial_trace(s, [q])) for s in states for q in range(5)]
    np.testing.assert_allclose(found.entanglement["entropy"], cuts, atol=1e-9)
    assert found.qubit_entropy == pytest.approx(np.mean(singles), abs=1e-9)
    assert found.concentration["qubits"].tolist() == [2, 4, 5, 5, 5]


def test_a_wide_circuits_cuts_have_the_closed_form():
    circuit, (x,) = QuantumCircuit(60), ParameterVector("x", 1)
    for first in range(0, 60, 2):
        circuit.ry(x, first)
        circuit.cx(first, first + 1)
    model = QELMFeatures(encoding=circuit, reservoir=None, scale=False).fit([[0.9]])
    table, chance = diagnose(model, [[0.9]]).quantum.entanglement, np.cos(0.45) ** 2
    bits = -chance * np.log2(chance) - (1 - chance) * np.log2(1 - chance)
    np.testing.assert_allclose(table["entropy"], bits * (table["cut"] % 2), atol=1e-9)


def test_a_product_circuit_has_its_closed_spectrum_and_is_classical():
    model = QELMFeatures(2, scale=False, alpha=1.5, reservoir=None, observables=["X0", "Z0 Z1"])
    found = diagnose(model.fit(X[:, :1]), X[:, :1]).quantum
    # sin(1.5 x), and cos(1.5 x)^2 = 1/2 + cos(3 x) / 2.
    np.testing.assert_allclose(found.spectrum["frequency"], [0, 1.5, 3])
    np.testing.assert_allclose(found.spectrum["X0"], [0, -0.5j, 0], atol=1e-9)
    np.testing.assert_allclose(found.spectrum["Z0 Z1"], [0.5, 0, 0.25], atol=1e-9)
    assert "classical." in found.conclusion
    assert found.surrogate_r2 > 0.99
    assert "reference rows" not in found.conclusion


def test_the_conclusion_names_the_correction_and_a_search_without_entanglement():
    conclusion = diagnose(QELMClassifierCV(time=[0.0]).fit(X, y), X).quantum.conclusion
    assert "is classical" in conclusion
    assert "classically computed values of reference rows" in conclusion


def scores(model, X=X, y=y):
    result = compare(X, y, model, folds=2)
    return result, result.summary.set_index("model")["accuracy"]


@pytest.mark.parametrize("where", ["encoding", "reservoir"])
def test_a_users_map_is_ablated_by_its_own_entangling_gates(where):
    circuit, x = QuantumCircuit(2), ParameterVector("x", 2)
    circuit.ry(x[0] + np.pi / 2, 0)
    circuit.ry(x[1] + np.pi / 2, 1)
    circuit.cx(0, 1)
    parts = {"encoding": None, "reservoir": None, where: circuit}
    result, accuracy = scores(QELMClassifier(observables=["Z0", "Z1"], **parts))
    assert accuracy["QELM"] > 0.9 > 0.7 > accuracy["no entanglement"]
    assert "encoding alone" not in accuracy
    assert "classical" not in result.verdict


def test_the_ablation_of_a_product_circuit_changes_nothing():
    result, accuracy = scores(QELMClassifier(reservoir=None, shots=8))
    assert accuracy["QELM"] == accuracy["no entanglement"]
    assert "In 2 of 2 folds it was classical" in result.verdict


def test_a_vqc_is_trained_again_without_entanglement():
    accuracy = scores(VQCClassifier(max_iter=40, random_state=0))[1]
    assert accuracy["VQC"] > accuracy["no entanglement"] + 0.15


def test_the_default_kernel_entangles_and_its_settings_act():
    kernel = QuantumKernel().fit(X)
    assert entropy(partial_trace(Statevector(kernel.bind(X[0])), [0, 1])) > 0.1
    other = QuantumKernel(time=50, coupling=7).fit_transform(X)
    assert np.abs(other - kernel.transform(X)).max() > 0.1


@pytest.mark.parametrize(
    "model",
    [
        QuantumKernel(n_uploads=1, hx=2),
        QuantumKernel(encoding=zz_feature_map(2), time=3),
        QuantumKernel(scale=False, reservoir="ring"),
        QELMClassifier(reservoir=None, time=3),
        QELMFeatures(1, coupling=2),
    ],
)
def test_a_setting_that_cannot_act_is_refused(model):
    with pytest.raises(ValueError, match="has no effect"):
        model.fit(X, y)
