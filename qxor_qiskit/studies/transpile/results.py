"""A transpile study's result: its Pareto front, its recommendations, and its tables and plot."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from qiskit.circuit import QuantumCircuit

from qxor_common.checks import invalid
from qxor_qiskit.display import COLORS, GREY, Table, notebook_axes, notebook_html, plain
from qxor_qiskit.studies.sweep.run import OK, Row
from qxor_qiskit.studies.sweep.workload import Workload, compile_only_executor
from qxor_qiskit.studies.transpile.circuit_costs import costliest_circuit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_COST_ORDER = ["failure", "two_qubit_gates", "duration_s", "two_qubit_depth"]
_FORMATS = {
    **dict.fromkeys(("accuracy", "ideal_accuracy", "r2", "ideal_r2"), ".3f"),
    **dict.fromkeys(("scaled_accuracy", "scaled_r2"), ".3f"),
    **dict.fromkeys(("trotter_error", "feature_error", "scaled_feature_error"), ".4f"),
    "noise_scale": "g",
    "success_probability": ".3f",
    "duration_s": ".3g",
}
_ERRORS = {
    "feature_error": "RMS feature error under noise",
    "trotter_error": "Largest Trotter error",
    "failure": "1 - success probability",
}
_MARKERS = "osD^vPX"
# Errors of rounding size would stretch a logarithmic axis over ten more decades.
_SMALLEST_SHOWN = 1e-6

Styles = dict[str, dict[str, Any]]


@dataclass(frozen=True, eq=False)
class TranspileStudy:
    """What `transpile_study` found.

    Attributes
    ----------
    table : DataFrame
        A row for each backend, circuit, optimisation level and transpiler seed.
    tolerance : float
        The Trotter error that was allowed.

    Notes
    -----
    The table has these columns.

    - `status`, `note`: "ok", "too small" or "failed", and why.
    - `current`: whether this is the model's own circuit.
    - `two_qubit_gates`, `two_qubit_depth`, `swaps`: of the largest circuit that runs for a row of
      data. The gates include those of the swaps.
    - `duration_s`: from the device's gate times, with readout. On NMR it is the length of the pulse
      sequence, as a mean over 8 rows. Elsewhere gates on different qubits count as simultaneous,
      so a device that runs them in turn takes longer.
    - `success_probability`: the product of 1 - error over gates and measurements, where stated.
    - `trotter_error`: the largest difference from exact evolution, over features and test rows.
    - `ideal_accuracy` or `ideal_r2`: the test score of this circuit without noise.
    - `feature_error`: the RMS difference from exact evolution, under the device's noise.
    - `accuracy`: that of a model which is trained without noise and tested under it.
    - `scaled_feature_error`, `scaled_accuracy`: those two at `noise_scale` times the stated noise.
      They are empty for a backend that states no errors.
    - `pareto`: no other row of this backend is better in gates or error, and as good in the other.
    - `recommended`: with noise, the least feature error. Without, the likeliest to succeed among
      those within `tolerance`, or else the least Trotter error.
    - `source`: where the device's errors and durations come from, and their date.

    The Trotter error is known up to 12 qubits. From 11, fine Trotter steps stand in for exact
    evolution, to about 0.0001. A longer uniform chain has it estimated on its first 11 or 12, and
    its ideal features are computed to 0.001. Where none is known, the study recommends only how to
    transpile the model's own circuit.

    Examples
    --------
    >>> from qxor_qiskit import transpile_study
    >>> transpile_study(None, "aer", levels=[1], steps=[]).recommend()["trotter_steps"]
    8
    """

    table: pd.DataFrame
    tolerance: float
    _choices: list[tuple[Row, Workload | None]] = field(repr=False)

    def recommend(self, backend: str | None = None) -> Row:
        """Arguments for `set_params` that run the recommended circuit on the backend so labelled.

        A QELM whose circuit changes must then be fitted again.

        Parameters
        ----------
        backend : str, optional
            Its label in the table. It may be left out if there is only one.

        Returns
        -------
        dict
            The backend, the execution options and any Trotter parameters.
        """
        return dict(self._choices[self._recommended_row(backend)][0])

    def circuit(self, backend: str | None = None) -> QuantumCircuit:
        """The recommended circuit as the backend would run it, with its inputs unbound.

        Parameters
        ----------
        backend : str, optional
            Its label in the table. It may be left out if there is only one.

        Returns
        -------
        QuantumCircuit
            In native gates, on physical qubits.
        """
        settings, work = self._choices[self._recommended_row(backend)]
        assert work is not None
        executor = compile_only_executor(settings["backend"], settings["execution"])
        trained = dict(zip(work.query.weights, work.weights, strict=True))
        return costliest_circuit(executor, work).assign_parameters(trained, strict=False)

    def plot(self, ax: "Axes | None" = None, backend: str | None = None) -> "Axes":
        """Draw each circuit's error against its two-qubit gates, for one backend.

        Parameters
        ----------
        ax : matplotlib Axes or None
            Where to draw. None makes a new figure.
        backend : str, optional
            Its label in the table. The default is the first on which a circuit ran.

        Returns
        -------
        matplotlib Axes
        """
        if backend is None:
            backend = self.table["backend"][self.table["recommended"].idxmax()]
        self._recommended_row(backend)  # Refuses a backend on which nothing ran.
        (table, styles), axes = styled_rows(self), notebook_axes(ax, (6.4, 4.0))
        points = table[table["backend"] == backend]
        draw_panel(axes, points, styles, self.tolerance)
        axes.set_title(plain(backend))
        shown = {kind: styles[kind] for kind in points["kind"]}
        axes.legend(handles=legend_keys(shown), frameon=False)
        return axes

    def _repr_html_(self) -> str:
        return notebook_html([transpile_summary(self)])

    def _recommended_row(self, backend: str | None) -> int:
        labels = self.table["backend"].unique().tolist()
        if backend is None and len(labels) == 1:
            backend = labels[0]
        if backend not in labels:
            raise invalid("backend", "one of " + ", ".join(map(repr, labels)), backend)
        rows = self.table[self.table["backend"] == backend]
        if not rows["recommended"].any():
            raise ValueError(f"No circuit ran on {backend}: {rows['note'].iloc[0]}")
        return int(rows["recommended"].idxmax())


def error_column(table: pd.DataFrame) -> str:
    """The best measure of error that the study has."""
    known = (name for name in ("feature_error", "trotter_error") if name in table)
    return next((name for name in known if table[name].notna().any()), "failure")


def with_failure(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(failure=1 - table["success_probability"])


def mark_best(table: pd.DataFrame, tolerance: float) -> pd.DataFrame:
    """Add the columns `pareto` and `recommended`, each judged within a backend."""
    marked = table.assign(pareto=False, recommended=False)
    for _, rows in with_failure(table[table["status"] == OK]).groupby("backend"):
        # Rounding keeps the last digits of equal circuits from deciding.
        rows = rows.round(dict.fromkeys(["failure", "trotter_error", "feature_error"], 10))
        marked.loc[_pareto_front(rows), "pareto"] = True
        marked.loc[_best(rows, tolerance), "recommended"] = True
    return marked


def _pareto_front(rows: pd.DataFrame) -> pd.Index:
    """The rows that no other beats in both two-qubit gates and error."""
    error = rows[error_column(rows)].fillna(np.inf)
    least = error.groupby(rows["two_qubit_gates"]).min()
    improves = least < least.cummin().shift(fill_value=np.inf)
    improves.iloc[0] = True
    return rows.index[error == rows["two_qubit_gates"].map(least[improves])]


def _best(rows: pd.DataFrame, tolerance: float) -> int:
    """The least error under noise or, where that is unknown, the cheapest within `tolerance`."""
    column = error_column(rows)
    if column == "feature_error":
        order = [column, *_COST_ORDER]
    elif column == "trotter_error":
        rows = rows.assign(excess=(rows[column] - tolerance).clip(lower=0))
        order = ["excess", *_COST_ORDER, column]
    else:
        # With no measure of error, fewer Trotter steps would always win, so keep the model's own.
        rows = rows.assign(is_other=~rows["current"])
        order = ["is_other", *_COST_ORDER]
    return int(rows.sort_values(order, kind="stable").index[0])


def transpile_summary(study: TranspileStudy) -> Table:
    """The recommended row of each backend or, where it has none, the row that says why."""
    table = study.table
    chosen = table.groupby("backend", sort=False)["recommended"].idxmax()
    frame = table.loc[chosen].drop(columns=["current", "pareto", "recommended"])
    # A sentence is too wide for a column, and notes are shown below the table.
    frame["note"] = [
        ". ".join(filter(None, [note, source and f"The figures are from {source}"]))
        for note, source in zip(frame["note"], frame.pop("source"), strict=True)
    ]
    details = frame.columns.difference(["backend", "status", "note"])
    frame[details] = frame[details].where(table["recommended"], axis=0)
    frame = frame.loc[:, (frame.notna() & (frame.astype(str) != "")).any()]
    rule = f"the cheapest with a Trotter error of at most {study.tolerance:g}, if there is one"
    if "feature_error" in frame:
        rule = "the one with the least feature error under noise"
    elif "trotter_error" not in frame:
        rule = "the likeliest to succeed"
    return Table("transpile_recommended", f"The circuit for each backend: {rule}.", frame, _FORMATS)


def transpile_table(study: TranspileStudy) -> Table:
    caption = "Every backend, circuit, optimisation level and transpiler seed."
    return Table("transpile", caption, study.table.drop(columns="source"), _FORMATS, max_rows=1000)


def styled_rows(study: TranspileStudy) -> tuple[pd.DataFrame, Styles]:
    """The rows that ran, with the kind of each circuit, and each kind's look."""
    table = with_failure(study.table[study.table["status"] == OK])
    kinds = table["circuit"] + (", order " + table["order"].astype("string")).fillna("")
    return table.assign(kind=kinds), {
        kind: {"color": COLORS[index % len(COLORS)], "marker": _MARKERS[index % len(_MARKERS)]}
        for index, kind in enumerate(kinds.unique())
    }


def legend_keys(styles: Styles) -> list["Line2D"]:
    from matplotlib.lines import Line2D

    return [
        *(Line2D([], [], linestyle="", label=kind, **style) for kind, style in styles.items()),
        Line2D([], [], color=GREY, linewidth=1, label="Pareto front"),
        Line2D([], [], marker="o", ms=13, mfc="none", color="black", ls="", label="recommended"),
    ]


def draw_panel(axis: "Axes", points: pd.DataFrame, styles: Styles, tolerance: float) -> None:
    """Error against two-qubit gates, for the `styled_rows` of one backend."""
    from matplotlib.ticker import MaxNLocator

    column = error_column(points)
    points = points.dropna(subset=column)
    if points.empty:
        axis.text(0.5, 0.5, "States no error rates", ha="center", color=GREY)
        axis.set(xticks=[], yticks=[])
        return
    points = points.assign(
        x=points["two_qubit_gates"].astype(float), y=points[column].clip(lower=_SMALLEST_SHOWN)
    )
    front = points[points["pareto"]].sort_values("x")
    axis.plot(front["x"], front["y"], color=GREY, linewidth=1)
    for kind, group in points.groupby("kind"):
        axis.scatter(group["x"], group["y"], s=28, zorder=3, **styles[kind])
    best = points[points["recommended"]]
    axis.scatter(best["x"], best["y"], s=190, facecolors="none", edgecolors="black", zorder=4)
    if column == "trotter_error":
        axis.axhline(tolerance, color=GREY, linestyle=":", linewidth=1)
        where = axis.get_yaxis_transform()
        axis.text(0.01, tolerance, "tolerance", transform=where, va="top", color=GREY, size=8)
    if points["y"].max() > 20 * points["y"].min():
        axis.set_yscale("log")
    else:
        axis.set_ylim(0, max(0.01, 1.15 * points["y"].max()))
    axis.margins(x=0.08, y=0.1)
    axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axis.set(xlabel="Two-qubit gates", ylabel=_ERRORS[column])
