import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from qiskit import QuantumCircuit
from sklearn.impute import SimpleImputer
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline

from qxor_qiskit import QELMClassifier, QELMRegressor, VQCClassifier, make_xor, xor_qelm
from qxor_qiskit.studies.ablation import compare, plan_comparison
from qxor_qiskit.studies.comparison import summarise

X, y = make_xor(40, random_state=0)


def test_on_xor_only_the_nonlinear_models_succeed():
    result = compare(X, y, xor_qelm(), folds=2, random_state=3)
    summary = result.summary.set_index("model")
    folds = StratifiedKFold(2, shuffle=True, random_state=3)
    accuracy = np.mean(cross_val_predict(xor_qelm(), X, y, cv=folds) == y)
    assert summary.loc["QELM", "accuracy"] == accuracy
    assert (summary.loc[["raw inputs", "encoding alone"], "accuracy"] < 0.7).all()
    assert (
        summary.loc[["QELM", "quantum kernel", "RBF SVC", "random Fourier features"], "accuracy"]
        > 0.9
    ).all()
    assert (
        "Ahead of: raw inputs, encoding alone, no entanglement. Not separable from: quantum kernel"
        in result.verdict
    )

    n, z = len(y), 1.959964
    half = z * np.sqrt(accuracy * (1 - accuracy) / n + z**2 / (4 * n**2))
    wilson = (accuracy + z**2 / (2 * n) + np.array([-half, half])) / (1 + z**2 / n)
    np.testing.assert_allclose(summary.loc["QELM", ["low", "high"]].astype(float), wilson, 1e-6)


def test_the_plan_counts_all_quantum_models_in_every_fold():
    assert plan_comparison(X, y, xor_qelm(shots=10), folds=4).circuits == 4 * 4 * len(X) * 3


def test_numbers_are_compared_by_r2():
    targets = 1000 * X[:, 0] * X[:, 1] + 0.5
    result = compare(X[:80], targets[:80], folds=2)
    summary = result.summary.set_index("model")
    folds = KFold(2, shuffle=True, random_state=0)
    held_out = cross_val_predict(QELMRegressor(), X[:80], targets[:80], cv=folds)
    assert summary.loc["QELM", "r2"] == pytest.approx(r2_score(targets[:80], held_out))
    assert summary.loc["raw inputs", "r2"] < 0.2 < 0.9 < summary.loc["RBF SVR", "r2"]
    assert "Ahead of: raw inputs" in result.verdict
    assert result.plot(Figure().subplots()).get_xlabel() == "held-out R²"
    assert "<td>RBF SVR</td>" in result._repr_html_()


def test_intervals_of_r2_cover_the_truth_about_as_often_as_they_say():
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        truth, first, second = rng.normal(size=(3, 200))
        predictions = {"QELM": truth + 0.3 * first, "other": truth + 0.5 * second}
        row = summarise(predictions, truth, np.zeros(200), "QELM", "r2").summary.iloc[1]
        covered.append([row.low < 0.75 < row.high, row.lead_low < 0.16 < row.lead_high])
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.04)


def test_a_lead_in_accuracy_has_agresti_and_mins_interval():
    # Their Wald interval, after adding 1/2 to each cell. Here 3 of 18 rows are won, and none lost.
    truth = np.zeros(18)
    predictions = {"QELM": truth, "other": (np.arange(18) < 3).astype(float)}
    row = summarise(predictions, truth, np.zeros(18), "QELM", "accuracy").summary.iloc[1]
    won, lost = 3.5 / 20, 0.5 / 20
    half = 1.959964 * np.sqrt((won + lost - (won - lost) ** 2) / 20)
    assert (row.lead_low, row.lead_high) == pytest.approx((won - lost - half, won - lost + half))


def test_a_vqc_in_a_pipeline_is_compared_on_a_table_with_gaps():
    table = pd.DataFrame(X[:60], columns=["a", "b"]).mask(np.eye(60, 2, dtype=bool))
    vqc = VQCClassifier(class_weight={"yes": 2}, max_iter=60, random_state=0)
    labels = np.array(["no", "yes"])[y[:60]]
    result = compare(table, labels, make_pipeline(SimpleImputer(), vqc), folds=2)
    assert result.verdict.startswith("The VQC, at 95% confidence. Ahead of: raw inputs, encoding")
    with pytest.raises(ValueError, match="NaN"):
        compare(table, labels, vqc)


def test_the_plan_for_a_vqc_counts_training_and_prediction():
    model = VQCClassifier(optimizer="spsa", max_iter=2, shots=8, random_state=0)
    # Two circuits a step and one at the end, one to predict, and the same without
    # entanglement. Each other model takes three.
    assert plan_comparison(X[:24], y[:24], model, folds=2).circuits == 24 * (
        2 * (5 + 1) + 2 * 2 * 3
    )


def test_a_rare_class_is_named():
    with pytest.raises(ValueError, match="but 'rare' has 2"):
        compare(X[:22], ["common"] * 20 + ["rare"] * 2)


def test_the_rivals_get_the_columns_that_the_model_chose():
    rows = np.random.default_rng(0).normal(size=(240, 30))
    scores = compare(rows, rows[:, 3] * rows[:, 21] > 0, folds=2).summary.set_index("model")
    assert scores.loc[["QELM", "RBF SVC", "quantum kernel"], "accuracy"].min() > 0.8
    assert scores.loc["raw inputs", "accuracy"] < 0.65


def test_states_are_refused_by_name():
    states = [QuantumCircuit(1)] * 20
    with pytest.raises(ValueError, match="take no states"):
        compare(states, [0, 1] * 10, QELMClassifier(encoding="state"))
    with pytest.raises(ValueError, match="set `encoding='state'`"):
        QELMClassifier().fit(states, [0, 1] * 10)
