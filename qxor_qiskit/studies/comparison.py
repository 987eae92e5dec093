"""Held-out scores of several models on the same rows, with intervals."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import stats

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.display import COLORS, GREY, METRIC_LABELS, Table, notebook_axes, notebook_html

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLOT_SIZE = (7, 3)
_Z_95 = stats.norm.ppf(0.975)
# A figure, and the two ends of its 95% interval.
Interval = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` found.

    Attributes
    ----------
    summary : DataFrame
        Each model's score with its 95% interval (`low`, `high`). Then the subject's lead over it,
        paired by row (`qelm_lead` or `vqc_lead`), with its own (`lead_low`, `lead_high`). The
        intervals cover the choice of test rows, not that of the training rows.
    folds : DataFrame
        Each model's score in each fold.
    subject : str
        The name of the model that was compared with the others: "QELM" or "VQC".
    metric : "accuracy" or "r2"
        The column that holds the scores.
    unentangled_folds : int
        In how many folds the model's circuit had no entangling gate.
    """

    summary: pd.DataFrame
    folds: pd.DataFrame
    subject: str = "QELM"
    metric: str = "accuracy"
    unentangled_folds: int = 0

    @property
    def verdict(self) -> str:
        """Which differences the intervals resolve, in words."""
        others = self.summary[self.summary["model"] != self.subject]
        ahead, behind = others["lead_low"] > 0, others["lead_high"] < 0
        groups = {"Ahead of": ahead, "Behind": behind, "Not separable from": ~(ahead | behind)}
        text = f"The {self.subject}, at 95% confidence. " + " ".join(
            f"{words}: {', '.join(others['model'][chosen])}."
            for words, chosen in groups.items()
            if chosen.any()
        )
        if count := self.unentangled_folds:
            total = self.folds["fold"].nunique()
            text += f" In {count} of {total} folds it was classical: no gate entangled."
        return text

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each model's score with its interval, as the report does.

        Parameters
        ----------
        ax : matplotlib Axes or None
            Where to draw. None makes a new figure.

        Returns
        -------
        matplotlib Axes
        """
        axes, summary = notebook_axes(ax, PLOT_SIZE), self.summary
        for row, model in enumerate(summary.to_dict("records")):
            color = COLORS[0] if model["model"] == self.subject else GREY
            axes.plot([model["low"], model["high"]], [row, row], color=color, lw=2)
            axes.plot(model[self.metric], row, "o", color=color)
        axes.set_yticks(range(len(summary)), summary["model"])
        axes.set(xlabel=f"held-out {METRIC_LABELS[self.metric]}", ylim=(len(summary) - 0.5, -0.5))
        axes.grid(axis="x", alpha=0.3)
        return axes

    def _repr_html_(self) -> str:
        return notebook_html([self.verdict, score_table(self)])


def score_table(comparison: Comparison) -> Table:
    summary = comparison.summary
    caption = (
        f"Held-out {METRIC_LABELS[comparison.metric]} and the {comparison.subject}'s lead, each"
        " with its 95% interval."
    )
    formats = dict.fromkeys(summary.columns[1:4], ".3f")
    formats |= dict.fromkeys(summary.columns[4:], "+z.3f")
    return Table("comparison", caption, summary, formats)


def summarise(
    predictions: Mapping[str, np.ndarray],
    y: np.ndarray,
    fold: np.ndarray,
    subject: str,
    metric: str,
) -> Comparison:
    """Score each model's held-out `predictions` of `y`. Row i was tested in `fold[i]`."""
    score, lead = (_accuracy, _accuracy_lead) if metric == "accuracy" else (_r2, _r2_lead)
    summary = []
    for name, predicted in predictions.items():
        row = dict(zip((metric, "low", "high"), score(predicted, y), strict=True))
        if name != subject:
            columns = f"{subject.lower()}_lead", "lead_low", "lead_high"
            row.update(zip(columns, lead(predictions[subject], predicted, y), strict=True))
        summary.append({"model": name} | row)
    folds = [
        {"model": name, "fold": at, metric: score(predicted[fold == at], y[fold == at])[0]}
        for at in np.unique(fold)
        for name, predicted in predictions.items()
    ]
    return Comparison(pd.DataFrame(summary), pd.DataFrame(folds), subject, metric)


def _accuracy(predicted: np.ndarray, y: np.ndarray) -> Interval:
    """The accuracy, with Wilson's interval."""
    hits = predicted == y
    low, high = stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return hits.mean(), low, high


def _accuracy_lead(ours: np.ndarray, theirs: np.ndarray, y: np.ndarray) -> Interval:
    """The paired difference in accuracy, with Agresti and Min's interval."""
    won, lost = np.sum((ours == y) & (theirs != y)), np.sum((theirs == y) & (ours != y))
    # Half a row in each cell of the table keeps the coverage when few rows disagree.
    center, total = (won - lost) / (len(y) + 2), len(y) + 2
    half = _Z_95 * np.sqrt(won + lost + 1 - total * center**2) / total
    return (won - lost) / len(y), center - half, center + half


def _r2(predicted: FloatArray, y: FloatArray) -> Interval:
    """R^2, with an interval that is symmetric in log(1 - R^2), so that it ends below 1."""
    share, half = _share_of_variance((predicted - y) ** 2, y)
    factor = np.exp(half / share) if share else 1
    return 1 - share, 1 - share * factor, 1 - share / factor


def _r2_lead(ours: FloatArray, theirs: FloatArray, y: FloatArray) -> Interval:
    lead, half = _share_of_variance((theirs - y) ** 2 - (ours - y) ** 2, y)
    return lead, lead - half, lead + half


def _share_of_variance(squares: FloatArray, y: FloatArray) -> tuple[float, float]:
    """The mean of `squares` over the variance of `y`, and half its interval by the delta method."""
    spreads = (y - y.mean()) ** 2
    if not spreads.any():
        return np.nan, np.nan
    share = squares.mean() / spreads.mean()
    error = stats.sem(squares - share * spreads) / spreads.mean()
    return share, error * stats.t.ppf(0.975, len(y) - 1)
