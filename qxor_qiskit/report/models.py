"""Report sections on a user's own model: its fit, its diagnostics and the studies of it."""

import math
from dataclasses import replace

import matplotlib.figure
import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from qxor_qiskit.analysis.diagnostics import Diagnostics, diagnostics_summary
from qxor_qiskit.display import GREY, METRIC_LABELS, Table, plain
from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.report.page import Figure, Section, new_figure
from qxor_qiskit.studies.accuracy import SCORE_FORMATS, AccuracyStudy, summary_table
from qxor_qiskit.studies.comparison import PLOT_SIZE, Comparison, score_table
from qxor_qiskit.studies.sweep.run import OK
from qxor_qiskit.studies.transpile.results import (
    TranspileStudy,
    draw_panel,
    legend_keys,
    styled_rows,
    transpile_summary,
    transpile_table,
)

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


def accuracy_section(study: AccuracyStudy) -> Section:
    blocks: list[Table | Figure] = [
        summary_table(study),
        Table(
            "_".join([*study.parameters, "repeats"]),
            "Each repeat.",
            study.table,
            SCORE_FORMATS,
            max_rows=5,
        ),
    ]
    if len(study.parameters) <= 2 and study.summary[study.metric].notna().any():
        caption = "The mean over repeats"
        if len(study.parameters) == 1:
            caption += ", its 95% interval, and each repeat in grey"
        figure, axes = new_figure()
        study.plot(axes)
        blocks.insert(0, Figure(f"{caption}.", figure))
    title = f"Test {METRIC_LABELS[study.metric]} against {' and '.join(study.parameters)}"
    return Section(title, blocks)


def transpile_sections(study: TranspileStudy) -> list[Section]:
    explanation = (
        "Costs are those of the largest circuit that runs for one row. The success probability is"
        " the product of 1 - error over its gates and measurements, as the device states them."
        " The Trotter error is the largest difference from exact evolution in any feature of any"
        " test row. The feature error, where noise was asked for, is the RMS difference."
    )
    summary = transpile_summary(study)
    notes = summary.frame.reindex(columns=["backend", "note"]).fillna("").to_numpy()
    blocks: list[str | Table | Figure] = [
        replace(summary, frame=summary.frame.drop(columns="note", errors="ignore")),
        *(f"{backend}: {note}." for backend, note in notes if note),
        explanation,
    ]
    if (study.table["status"] == OK).any():
        caption = "Each point is one compiled circuit. The line joins the Pareto front."
        blocks.append(Figure(caption, plot_trade_off(study)))
    return [
        Section("Which circuit to run", blocks),
        Section("All circuits", [transpile_table(study)]),
    ]


def plot_trade_off(study: TranspileStudy) -> matplotlib.figure.Figure:
    """Error against two-qubit gates, in a panel for each backend that can run the model.

    Parameters
    ----------
    study : TranspileStudy
        What `transpile_study` returned.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> from qxor_qiskit import transpile_study
    >>> plot_trade_off(transpile_study(None, "aer", levels=[1], steps=[])).axes[0].get_title()
    'aer'
    """
    table, styles = styled_rows(study)
    panels = table.groupby("backend", sort=False)
    columns = max(1, min(2, len(panels)))
    rows = max(1, math.ceil(len(panels) / columns))
    size = (3.2 + 3.0 * columns, 0.7 + 3.0 * rows)
    figure, axes = new_figure(rows, columns, size=size, squeeze=False)
    for axis, (backend, points) in zip(axes.flat, panels, strict=False):
        draw_panel(axis, points, styles, study.tolerance)
        axis.set_title(plain(backend))
    for axis in axes.flat[len(panels) :]:
        axis.set_visible(False)
    keys = legend_keys(styles)
    figure.legend(handles=keys, loc="outside lower center", ncols=min(4, len(keys)), frameon=False)
    return figure
