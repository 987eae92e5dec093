import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import zz_feature_map
from qiskit.quantum_info import Statevector, partial_trace
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from qxor_qiskit import Budget, BudgetExceeded, ExecutionOptions
from qxor_qiskit.execution.exact import fidelity
from qxor_qiskit.models.kernel import QuantumKernel, made_positive

X, NEW = np.split(np.random.default_rng(0).uniform(0, 1, (14, 3)), [10])
ZZ = {"encoding": zz_feature_map(3), "reservoir": None, "scale": False}


def overlaps(kernel, first, second):
    left, right = ([Statevector(kernel.bind(row)).data for row in rows] for rows in (first, second))
    return abs(np.conj(left) @ np.transpose(right)) ** 2


@parametrize_with_checks([QuantumKernel(), QuantumKernel(kind="projected")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "settings",
    [{}, ZZ, {"encoding": "amplitude"}, {"n_qubits": 7, "n_uploads": 2, "encoding": "dense"}],
)
@pytest.mark.parametrize("amplitudes", [2**25, 24])
def test_fidelities_are_those_of_statevectors(settings, amplitudes, monkeypatch):
    monkeypatch.setattr(fidelity, "_AMPLITUDES_AT_ONCE", amplitudes)
    monkeypatch.setattr(fidelity, "_ROWS_PER_PRODUCT", 2)
    kernel = QuantumKernel(**settings)
    gram = kernel.fit_transform(X)
    np.testing.assert_array_equal(gram, gram.T)
    np.testing.assert_allclose(gram, overlaps(kernel, X, X), atol=1e-12)
    np.testing.assert_allclose(kernel.transform(NEW), overlaps(kernel, NEW, X), atol=1e-12)
    np.testing.assert_allclose(kernel.evaluate(X, NEW), overlaps(kernel, X, NEW), atol=1e-12)


def test_a_product_encoding_has_no_limit_of_width():
    rows = np.random.default_rng(1).normal(0, 0.2, (5, 60))
    expected = np.prod(np.cos((rows[:, None] - rows) / 2) ** 2, axis=2)
    np.testing.assert_allclose(QuantumKernel(scale=False).fit_transform(rows), expected)


def test_projected_kernel_compares_the_states_of_single_qubits():
    kernel = QuantumKernel(kind="projected", gamma=0.3, **ZZ).fit(X)
    states = [Statevector(kernel.bind(row)) for row in (*NEW, *X)]
    alone = np.array([[partial_trace(s, o).data for o in ([0, 1], [0, 2], [1, 2])] for s in states])
    distances = np.sum(abs(alone[:4, None] - alone[4:]) ** 2, axis=(2, 3, 4))
    np.testing.assert_allclose(kernel.transform(NEW), np.exp(-0.6 * distances), atol=1e-12)


@pytest.mark.parametrize("kind", ["fidelity", "projected"])
def test_it_classifies_in_a_pipeline(kind):
    model = make_pipeline(QuantumKernel(kind=kind), SVC(kernel="precomputed"))
    assert cross_val_score(model, *load_wine(return_X_y=True), cv=3).mean() > 0.9


def test_a_sampled_matrix_is_positive_and_costs_what_was_planned():
    exact = QuantumKernel(**ZZ).fit(X)
    kernel = QuantumKernel(**ZZ, shots=2000, random_state=0)
    plan, gram = kernel.plan_fit(X), kernel.fit_transform(X)
    assert (plan.circuits, plan.shots) == (45, 90_000)
    assert kernel.usage_ == plan
    np.testing.assert_allclose(gram, exact.transform(X), atol=0.04)
    assert np.linalg.eigvalsh(gram)[0] > -1e-12
    assert kernel.plan_predict(NEW).circuits == 40
    np.testing.assert_allclose(kernel.transform(NEW), exact.transform(NEW), atol=0.04)


def test_a_matrix_from_few_shots_is_repaired():
    # Close rows give a matrix of low rank, whose small eigenvalues noise pushes below zero.
    rows = np.linspace(0, 1.5, 12)[:, None]
    kernel = QuantumKernel(1, scale=False, shots=20, random_state=0).fit(rows)
    as_measured = kernel.evaluate(rows, rows + 1e-9)
    assert np.linalg.eigvalsh((as_measured + as_measured.T) / 2)[0] < -0.01
    assert np.linalg.eigvalsh(kernel.evaluate(rows))[0] > -1e-12


def test_making_positive_comes_closer_to_the_truth():
    rng = np.random.default_rng(2)
    true = QuantumKernel(2).fit_transform(rng.normal(size=(60, 2)))
    upper = np.triu(rng.binomial(100, true) / 100, 1)
    sampled = upper + upper.T + np.eye(60)
    mended = made_positive(sampled)
    assert np.linalg.eigvalsh(sampled)[0] < -0.1 < -1e-12 < np.linalg.eigvalsh(mended)[0]
    np.testing.assert_allclose(np.diag(mended), 1)
    assert np.linalg.norm(mended - true) < 0.7 * np.linalg.norm(sampled - true)


@pytest.mark.parametrize("backend", ["fake:manila", "nmr"])
def test_noisy_backends_come_near(backend):
    settings = {"encoding": zz_feature_map(2, reps=1), "reservoir": None, "scale": False}
    kernel = QuantumKernel(**settings).fit(X[:4, :2])
    exact = kernel.transform(NEW[:, :2])
    noisy = kernel.set_params(backend=backend, shots=4000, random_state=0).transform(NEW[:, :2])
    np.testing.assert_allclose(noisy, exact, atol=0.15)


def test_the_budget_stops_a_quadratic_cost_before_any_job():
    kernel = QuantumKernel(shots=10, execution=ExecutionOptions(budget=Budget(circuits=44)))
    with pytest.raises(BudgetExceeded, match="45 circuits"):
        kernel.fit_transform(X)
    assert kernel.usage_.circuits == 0


def with_reset():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("x"), 0)
    circuit.reset(0)
    return circuit


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": "rbf"}, "`kind` must be one of"),
        ({"gamma": 1.0}, "`gamma` has no effect on a fidelity"),
        ({"kind": "projected", "gamma": 0}, "`gamma` must be a positive number"),
        ({"n_qubits": 40, "n_uploads": 2}, "at most 28 qubits"),
        ({"encoding": with_reset()}, "'reset' cannot be undone"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ValueError, match=message):
        QuantumKernel(**settings).fit_transform(X)
