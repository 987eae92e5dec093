import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from qiskit.quantum_info import Statevector
from scipy.linalg import eigh, eigvalsh
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from qxor_qiskit import QELMFeatures, QELMRegressor, make_xor, xor_qelm, xor_vqc
from qxor_qiskit.analysis.diagnostics import diagnose
from qxor_qiskit.models.vqc.predictors import VQCRegressor

X, y = make_xor(random_state=0)


def test_one_qubit_matches_the_closed_form():
    # <X> = sin x and <Z> = cos x: on a full turn, each has variance 1/2 and shot noise 1/2.
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)[:, None]
    found = diagnose(QELMFeatures(1, reservoir=None, scale=False).fit(angles), angles, shots=50)
    assert found.rank == 2
    np.testing.assert_allclose(found.noise_to_signal, [0, 1, 1], atol=1e-12)
    np.testing.assert_allclose(found.features["signal_to_noise"], [50**0.5, 0, 50**0.5], atol=1e-9)
    assert found.capacity() == pytest.approx(1 + 2 / (1 + 1 / 50))


def test_all_z_products_give_the_eigentasks_of_the_outcome_probabilities():
    model = QELMFeatures(2, scale=False, time=1.0, observables=["Z0", "Z1", "Z0 Z1"]).fit(X)
    p = np.array([Statevector(model.bind(row)).probabilities() for row in X[:40]])
    gram = p.T @ p / len(p)
    expected = eigvalsh(np.diag(p.mean(axis=0)) - gram, gram)
    np.testing.assert_allclose(diagnose(model, X[:40]).noise_to_signal, expected, atol=1e-7)


def test_shot_noise_matches_aer_where_bases_overlap():
    model = QELMFeatures(2, scale=False, observables="weight-two", random_state=0).fit(X)
    predicted = diagnose(model, X[:1], shots=100).features["shot_noise"]
    sampled = model.set_params(shots=100).transform(np.repeat(X[:1], 150, axis=0))
    np.testing.assert_allclose(sampled.std(axis=0), predicted, rtol=0.25)


def test_the_shots_needed_are_neither_too_few_nor_far_too_many():
    model = xor_qelm(random_state=0).fit(X, y)
    needed, exact = diagnose(model, X).shots_needed, model.predict(X)
    changed = [
        (model.set_params(shots=n).predict(X) != exact).mean() for n in (needed, needed // 16)
    ]
    assert changed[0] < 0.02 < changed[1]


@pytest.mark.parametrize("kind", [QELMRegressor, VQCRegressor])
def test_the_shots_that_a_regressor_needs_keep_noise_to_a_hundredth(kind):
    model = kind(2, random_state=0).fit(X, X[:, 0] + X[:, 1])
    needed, exact = diagnose(model, X[:80]).shots_needed, model.predict(X[:80])
    noise = model.set_params(shots=needed).predict(X[:80]) - exact
    assert 0.003 < noise.var() / exact.var() < 0.015


def test_a_vqc_is_diagnosed_at_its_trained_weights():
    bits = [[0, 0], [0, 1], [1, 0], [1, 1]]
    found = diagnose(xor_vqc().fit(bits, [0, 1, 1, 0]), bits)
    assert found.features["spread"][0] == pytest.approx(1, abs=0.02)
    assert found.shots_needed == 1


def test_a_notebook_shows_the_findings_and_can_plot_them():
    found = diagnose(xor_qelm().fit(X, y), X)
    np.testing.assert_allclose(
        [bar.get_height() for bar in found.plot(Figure().subplots()).patches],
        found.features["spread"],
    )
    assert found.plot(Figure().subplots(), kind="capacity").get_xlabel() == "shots"
    found.features.loc[0, "feature"] = "<script>"
    assert "rank 12" in found._repr_html_()
    assert "<td>&lt;script&gt;</td>" in found._repr_html_()


def test_a_pipeline_is_diagnosed_on_the_rows_that_reach_its_model():
    piped = diagnose(make_pipeline(FunctionTransformer(np.sin), xor_qelm()).fit(X, y), X)
    plain = diagnose(xor_qelm().fit(np.sin(X), y), np.sin(X))
    np.testing.assert_allclose(piped.noise_to_signal, plain.noise_to_signal)


def test_other_models_are_refused():
    with pytest.raises(ValueError, match="a QELM or VQC estimator"):
        diagnose(SVC(), X)
    with pytest.raises(ValueError, match="not fitted"):
        diagnose(xor_vqc(), X)
    with pytest.raises(ValueError, match="at most 5,000 features"):
        diagnose(QELMFeatures(40, observables="weight-two").fit(X), X)


def test_each_qubits_eigentasks_are_those_of_a_model_that_reads_it_alone():
    model = QELMFeatures(30, trotter_steps=2).fit(X)
    tasks = diagnose(model, X, groups="qubits").eigentasks
    own, names = tasks[tasks["qubits"] == (14,)], ["X14", "Y14", "Z14"]
    values = pd.DataFrame(model.transform(X), columns=model.get_feature_names_out())[names]
    # Three bases are independent, so one shot's covariance is diagonal.
    ratios, vectors = eigh(np.diag(1 - (values**2).mean()), values.cov(ddof=0))
    np.testing.assert_allclose(own["noise_to_signal"], ratios, rtol=1e-6)
    np.testing.assert_allclose(own[names].abs(), abs(vectors.T), rtol=1e-5)
