"""An accuracy study's table and plots. The arguments are the fields of `AccuracyStudy`."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from qxor_qiskit.display import COLORS, GREY, METRIC_LABELS, Table, notebook_axes, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SCORE_FORMATS = dict.fromkeys(("accuracy", "r2", "low", "high"), ".3f")
_AXES = {
    "shots": "Shots per circuit",
    "noise": "Depolarising probability of a CX gate",
    "time": "Evolution time t",
    "hx": "Transverse field hx",
    "hz": "Longitudinal field hz",
}


def summary_table(summary: pd.DataFrame, parameters: list[str], metric: str, source: str) -> Table:
    frame = summary if summary["note"].any() else summary.drop(columns="note")
    caption = (
        f"Test {METRIC_LABELS[metric]} against {' and '.join(parameters)}, {source}:"
        " the mean over repeats, and its 95% interval."
    )
    return Table("_".join(parameters), caption, frame, SCORE_FORMATS)


def draw_accuracy(
    ax: "Axes | None",
    table: pd.DataFrame,
    summary: pd.DataFrame,
    parameters: list[str],
    metric: str,
) -> "Axes":
    if len(parameters) > 2:
        raise ValueError(f"A plot shows one or two parameters, not {len(parameters)}")
    axis = notebook_axes(ax, (6.4, 4.0))
    if len(parameters) == 1:
        _draw_curve(axis, table, summary, parameters[0], metric)
    else:
        _draw_map(axis, summary, parameters, metric)
    axis.set_xlabel(_AXES.get(parameters[0], parameters[0]))
    return axis


def _draw_curve(
    axis: "Axes", table: pd.DataFrame, summary: pd.DataFrame, name: str, metric: str
) -> None:
    if is_numeric_dtype(summary[name]) and summary[name].notna().all():
        x = summary[name].to_numpy(float)
        if x.min() > 0 and x.max() > 50 * x.min():
            axis.set_xscale("log")
            axis.set_xticks(x, [f"{value:g}" for value in x])
            axis.minorticks_off()
    else:
        x = np.arange(len(summary))
        axis.set_xticks(x, [plain(value) for value in summary[name]])
    order = np.argsort(x)
    points = summary.iloc[order]
    axis.fill_between(x[order], points["low"], points["high"], color=COLORS[0], alpha=0.15, lw=0)
    each = np.repeat(x, len(table) // len(summary))
    axis.scatter(each, table[metric], s=9, color=GREY)
    axis.plot(x[order], points[metric], marker="o")
    axis.set_ylabel(f"Test {METRIC_LABELS[metric]}")


def _draw_map(axis: "Axes", summary: pd.DataFrame, parameters: list[str], metric: str) -> None:
    across, up = (summary[name].map(plain) for name in parameters)
    grid = summary.groupby([up, across])[metric].mean().unstack()
    grid = grid.loc[up.unique(), across.unique()]
    image = axis.imshow(grid, origin="lower", cmap="viridis", aspect="auto")
    if grid.size <= 144:
        for (row, column), value in np.ndenumerate(grid):
            color = "white" if value < np.mean(image.get_clim()) else "black"
            axis.text(column, row, f"{value:.2f}", ha="center", va="center", color=color, size=9)
    axis.set_xticks(range(grid.shape[1]), grid.columns)
    axis.set_yticks(range(grid.shape[0]), grid.index)
    axis.set_ylabel(_AXES.get(parameters[1], parameters[1]))
    axis.figure.colorbar(image, label=f"Test {METRIC_LABELS[metric]}")
