"""A transpile study's table, its Pareto front and its recommendations."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from qiskit.circuit import QuantumCircuit

from qxor_common.checks import invalid
from qxor_qiskit.studies.sweep.run import OK, Row
from qxor_qiskit.studies.sweep.workload import Workload, compile_only_executor
from qxor_qiskit.studies.transpile.circuit_costs import costliest_circuit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COST_ORDER = ["failure", "two_qubit_gates", "duration_s", "two_qubit_depth"]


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
      sequence, as a mean over 8 rows.
    - `success_probability`: the product of 1 - error over gates and measurements, where stated.
    - `trotter_error`: the largest difference from exact evolution, over features and test rows.
    - `ideal_accuracy` or `ideal_r2`: the test score of this circuit without noise.
    - `feature_error`: the RMS difference from exact evolution, under the device's noise.
    - `accuracy`: that of a model which is trained without noise and tested under it.
    - `pareto`: no other row of this backend is better in gates or error, and as good in the other.
    - `recommended`: with noise, the least feature error. Without, the likeliest to succeed among
      those within `tolerance`, or else the least Trotter error.

    A uniform chain of more than 10 qubits has its Trotter error estimated on the first 10. Its
    ideal features are computed to 0.001, and fine Trotter steps stand in for exact evolution. Other
    reservoirs have these errors up to 12 qubits. Where none is known, the study recommends only how
    to transpile the model's own circuit.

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
        from qxor_qiskit.report.study_transpile import plot_backend

        if backend is None:
            backend = self.table["backend"][self.table["recommended"].idxmax()]
        return plot_backend(self, ax, self.table["backend"][self._recommended_row(backend)])

    def _repr_html_(self) -> str:
        from qxor_qiskit.report.study_transpile import transpile_html

        return transpile_html(self)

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
        # With no measure of error, fewer steps would only look better.
        rows = rows.assign(is_other=~rows["current"])
        order = ["is_other", *_COST_ORDER]
    return int(rows.sort_values(order, kind="stable").index[0])
