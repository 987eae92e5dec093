"""Report sections on a user's own model: its fit, its rivals and its diagnostics."""

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from qxor_qiskit.analysis.diagnostics import Diagnostics, diagnostics_summary
from qxor_qiskit.display import GREY, METRIC_LABELS, Table
from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.report.page import Figure, Section, new_figure
from qxor_qiskit.studies.comparison import PLOT_SIZE, Comparison, score_table

_MOST_POINTS = 5_000


def fit_section(model: QuantumEstimator, y: np.ndarray, predicted: np.ndarray | None) -> Section:
    """How the model does on its training rows, if they were predicted, and a VQC's loss curve."""
    blocks: list[str | Table | Figure] = [
        f"A {type(model).__name__} on {model.circuit_.num_qubits} qubits. {model.reduction_} "
        "Results on training rows flatter a model: `qxor compare` holds rows out."
    ]
    if predicted is not None and is_classifier(model):
        counts = pd.crosstab(y, predicted).reindex(columns=model.classes_, fill_value=0)
        counts = counts.add_prefix("as ").rename_axis("true class").reset_index()
        blocks.append(Table("confusion", "Training rows, by true and predicted class.", counts))
    elif predicted is not None:
        figure, axes = new_figure(size=(4.8, 4.4))
        shown = slice(None, None, -(-len(y) // _MOST_POINTS))
        axes.scatter(y[shown], predicted[shown], 10, lw=0)
        axes.axline((y[0], y[0]), slope=1, color=GREY, lw=0.8)
        axes.set(xlabel="true value", ylabel="prediction")
        blocks.append(Figure("Predictions for the training rows.", figure))
    if hasattr(model, "loss_curve_"):
        figure, axes = new_figure()
        axes.plot(model.loss_curve_)
        axes.set(xlabel="step", ylabel="training loss", yscale="log")
        blocks.append(Figure("The loss during training.", figure))
    return Section("The fitted model", blocks)


def comparison_section(comparison: Comparison) -> Section:
    """The verdict, the scores with their intervals as a table and a figure, and each fold."""
    figure, axes = new_figure(size=PLOT_SIZE)
    comparison.plot(axes)
    metric = METRIC_LABELS[comparison.metric]
    folds = comparison.folds.pivot_table(comparison.metric, "fold", "model", sort=False)
    formats = dict.fromkeys(folds.columns, ".3f")
    return Section(
        "Did the quantum part help?",
        [
            comparison.verdict,
            score_table(comparison),
            Figure(f"Held-out {metric}, with 95% intervals.", figure),
            Table("folds", f"The {metric} in each fold.", folds.reset_index(), formats),
        ],
    )


def diagnostics_section(found: Diagnostics) -> Section:
    """What shot noise leaves of the features: in words, as a figure, and one by one."""
    figure, (left, right) = new_figure(1, 2, size=(10, 3.6), width_ratios=(3, 2))
    found.plot(left, "features")
    found.plot(right, "capacity")
    text, table = diagnostics_summary(found)
    drawn = Figure("Spread against shot noise, and the capacity that results.", figure)
    return Section("The features and shot noise", [text, drawn, table])
