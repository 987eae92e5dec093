"""Accuracy against shots, noise strength, evolution time, fields or any other parameter."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_numeric_dtype
from qiskit.circuit import QuantumCircuit
from scipy import stats

from qxor_common.checks import check_choice, check_finite, check_positive_int, invalid
from qxor_common.progress import as_progress
from qxor_qiskit._typing import BackendLike, FilePath, FloatArray
from qxor_qiskit.circuits.query import stack_rows
from qxor_qiskit.display import (
    COLORS,
    GREY,
    METRIC_LABELS,
    Table,
    notebook_axes,
    notebook_html,
    plain,
)
from qxor_qiskit.exceptions import WeakSignalWarning
from qxor_qiskit.execution.by_name import rehearsal
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.io.pipelines.columns import Model
from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.models.measuring.meter import Meter
from qxor_qiskit.models.presets import make_xor, xor_qelm
from qxor_qiskit.models.qelm.base import QELMBase
from qxor_qiskit.models.qelm.predictors import refit_readout
from qxor_qiskit.studies.sweep.model_and_data import (
    Split,
    exact_copy,
    fit_ideally,
    metric_name,
    open_subject,
    score_of,
    split_rows,
    split_subject,
    takes_bits,
    xor_split,
)
from qxor_qiskit.studies.sweep.run import OK, Cell, Row, SweepOptions, check_size, run_sweep
from qxor_qiskit.studies.sweep.workload import (
    Confirm,
    gate_noise,
    on_hardware,
    open_backends,
    simulated,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRIDS: dict[str, dict[str, tuple[float, ...]]] = {
    "shots": {"shots": (4, 16, 64, 256, 1024)},
    "noise": {"noise": (0.0, 0.01, 0.02, 0.05, 0.1, 0.2)},
    "noise_scale": {"noise_scale": (1.0, 2.0, 3.0)},
    "time": {"time": (0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0)},
    "fields": dict.fromkeys(("hx", "hz"), (0.0, 0.4, 0.8, 1.2, 1.6)),
}
_NOT_SWEPT = ("backend", "execution", "random_state", "measure_once")


@dataclass(frozen=True, eq=False)
class AccuracyStudy:
    """What `accuracy_study` found.

    Attributes
    ----------
    table : DataFrame
        A row for each setting and repeat.
    summary : DataFrame
        A row for each setting: the mean of `metric`, and its 95% interval from `low` to `high`.
    parameters : list of str
        What was varied.
    metric : str
        "accuracy" or "r2".
    source : str
        Where the circuits ran, in words.

    Examples
    --------
    >>> from qxor_qiskit import accuracy_study
    >>> accuracy_study({"time": [2.0]}, repeats=2).source
    'computed exactly'
    """

    table: pd.DataFrame
    summary: pd.DataFrame
    parameters: list[str]
    metric: str
    source: str

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a curve with intervals for one parameter, or a map for two.

        Parameters
        ----------
        ax : matplotlib Axes or None
            Where to draw. None makes a new figure.

        Returns
        -------
        matplotlib Axes
        """
        if len(self.parameters) > 2:
            raise ValueError(f"A plot shows one or two parameters, not {len(self.parameters)}")
        axis, first = notebook_axes(ax, (6.4, 4.0)), self.parameters[0]
        (_draw_curve if len(self.parameters) == 1 else _draw_map)(axis, self)
        axis.set_xlabel(_AXES.get(first, first))
        return axis

    def _repr_html_(self) -> str:
        return notebook_html([summary_table(self)])


def accuracy_study(
    grid: str | Mapping[str, Iterable[object]],
    model: Model | FilePath | None = None,
    X: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    repeats: int = 5,
    hardware: bool = False,
    max_rows: int = 1000,
    random_state: int = 0,
    confirm: Confirm | None = None,
    **sweep: Unpack[SweepOptions],
) -> AccuracyStudy:
    """Train and test a model at each combination of the values in `grid`.

    Each repeat splits the rows anew, 60% to train, and draws new shots. A QELM's readout is
    trained on features from the model's backend. A VQC is trained exactly and tested there.
    Beyond the exact engine, the approximate one stands in for a model that has a backend.
    Every row takes all its shots, also if the model has `adaptive_shots`.

    Parameters
    ----------
    grid : str or dict
        "shots", "noise", "noise_scale", "time" or "fields" for the usual values, or lists of values
        by the name of any parameter. "noise" is the depolarising probability of a CX gate, with a
        tenth of it on each one-qubit gate. "noise_scale" multiplies the backend's stated noise.
    model : estimator, path or None
        A classifier or regressor. None is the tutorial's QELM.
    X, y : array-like, optional
        Data. None is XOR.
    repeats : int
        How many splits each setting gets.
    hardware : bool
        Really use the model's backend if it is remote. Otherwise it is rehearsed.
    max_rows : int
        The most test rows.
    random_state : int
        Seeds the splits and simulated shots.
    confirm : callable, optional
        Called with the whole plan before the first job on hardware. It may raise.
    **sweep
        `n_jobs` is a number of processes, `scheduler` the address of a Dask cluster, and
        `checkpoint` a folder that keeps finished rows. `progress` is True, False, or a function of
        the stage, the rows done and the rows in all.

    Returns
    -------
    AccuracyStudy
        Each repeat's score, and their means with intervals.

    Examples
    --------
    >>> accuracy_study({"time": [2.0]}, repeats=2).summary["accuracy"].round(1).tolist()
    [1.0]
    """
    before, model = split_subject(
        open_subject(xor_qelm() if model is None else model), has_targets=True
    )
    if isinstance(model, QuantumCircuit) or not (metric := metric_name(model)):
        raise invalid("model", "a classifier or a regressor", type(model).__name__)
    if isinstance(grid, str):
        check_choice("grid", grid, GRIDS)
        grid = GRIDS[grid]
    values = _check_grid(model, grid)
    check_size(check_positive_int("repeats", repeats) * int(np.prod([len(v) for v in values])))
    seeds = range(random_state, random_state + repeats)
    splits = [_split(model, X, y, seed, check_positive_int("max_rows", max_rows)) for seed in seeds]
    splits = [split.through(before) for split in splits]
    [(label, backend)] = open_backends([model.backend]).items()
    swept = dict(zip(grid, values, strict=True))
    remote = any(Executor(backend, shots).is_remote for shots in swept.get("shots", [model.shots]))
    execution = model.execution and replace(model.execution, adaptive_shots=False)
    options = execution and replace(execution, progress=None)

    if hardware and "noise_scale" in grid:
        raise ValueError("Only a rehearsal's noise can be scaled: leave out `hardware`")
    noisy = {p: gate_noise(p) for p in swept.get("noise", ())}
    noisy |= {k: rehearsal(backend, noise_scale=k) for k in swept.get("noise_scale", ())}
    trials, cells = [], []
    for point, repeat in product(product(*values), range(repeats)):
        settings = dict(zip(grid, point, strict=True))
        labels = settings | {"repeat": repeat}
        shots, strength = settings.pop("shots", model.shots), settings.pop("noise", None)
        strength = settings.pop("noise_scale", strength)
        twin = exact_copy(model, seeds[repeat]).set_params(**settings)
        place = backend if strength is None else noisy[strength]
        where = {"shots": shots, "random_state": seeds[repeat]}
        where |= {"measure_once": True} if getattr(model, "measure_once", False) else {}
        trials.append((twin, splits[repeat], place, where))
        cells.append(Cell(labels, partial(_run_cell, *trials[-1], options), private=remote))

    if hardware and remote:
        tasks = [_planned(*trial, execution) for trial in trials]
        progress = as_progress(sweep.get("progress", True))
        scores = on_hardware(tasks, model.execution, confirm, progress)
        done = {"status": OK, "note": ""}
        rows = [cell.labels | done | row for cell, row in zip(cells, scores, strict=True)]
    else:
        rows = run_sweep(cells, **sweep)
    table = pd.DataFrame(rows, columns=[*grid, "repeat", "status", metric, "note"])
    overlap = (
        0 if X is None and takes_bits(model) else len(splits[0].X_test) / len(splits[0].X_train)
    )
    summary = _summarise(table, repeats, metric, overlap)
    if "noise" in grid or backend is None:
        has_shots = "shots" in grid or model.shots
        source = "simulated with ideal shots" if has_shots else "computed exactly"
        source = "simulated with depolarising noise" if "noise" in grid else source
    else:
        source = f"{'measured on' if hardware and remote else 'simulated for'} {label}"
    return AccuracyStudy(table, summary, list(grid), metric, source)


def _run_cell(
    model: QuantumEstimator,
    split: Split,
    backend: BackendLike,
    where: Mapping[str, Any],
    options: ExecutionOptions | None,
) -> Row:
    backend, options = simulated(backend, where["shots"], options)
    fitted = fit_ideally(model, split.X_train, split.y_train, backend)
    return _score(fitted.set_params(backend=backend, execution=options, **where), split)


def _planned(
    model: QuantumEstimator,
    split: Split,
    backend: BackendLike,
    where: Mapping[str, Any],
    options: ExecutionOptions | None,
) -> tuple[Plan, Callable[[], Row]]:
    """A cell for hardware: what it will spend there, and the function that spends it."""
    moved = fit_ideally(model, split.X_train, split.y_train, backend)
    moved.set_params(backend=backend, execution=options, **where)
    if not isinstance(moved, QELMBase):
        return moved.plan_predict(split.X_test), partial(_score, moved, split)
    meter, rows = _as_measured(moved, split)
    return meter.plan(len(meter.query.plain_rows(rows))), partial(_score, moved, split)


def _as_measured(moved: QELMBase, split: Split) -> tuple[Meter, FloatArray]:
    """A meter without a correction, and the test and training rows, which share their jobs."""
    rows = stack_rows(moved.angles(split.X_test), moved.angles(split.X_train))
    return replace(moved.meter_, training=None), rows


def _score(moved: QuantumEstimator, split: Split) -> Row:
    """A QELM's readout is trained again on the backend. A VQC adapts to it."""
    metric = str(metric_name(moved))
    if isinstance(moved, QELMBase):
        meter, rows = _as_measured(moved, split)
        test, train = np.split(meter.measure(rows), [len(split.X_test)])
        moved = refit_readout(moved, split.X_train, split.y_train, moved.query_, train)
        return {metric: score_of(moved, test, split.y_test)}
    # The score itself shows how little signal is left.
    with warnings.catch_warnings(action="ignore", category=WeakSignalWarning):
        return {metric: float(moved.score(split.X_test, split.y_test))}


def _check_grid(model: QuantumEstimator, grid: Mapping[str, Iterable[object]]) -> list[list[Any]]:
    if not isinstance(grid, Mapping) or not grid:
        raise invalid("grid", "a dict of values by parameter name", grid)
    known = {"noise", "noise_scale", *model.get_params()}.difference(_NOT_SWEPT)
    checked = []
    for name, given in grid.items():
        if name not in known:
            raise ValueError(f"A {type(model).__name__} has no parameter {name!r} to sweep")
        listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
        if not listed:
            raise invalid(name, "a list of one or more values", given)
        checked.append(listed)
        for value in listed:
            if name == "shots" and value is not None:
                check_positive_int("shots", value)
            if name == "noise" and not 0 <= check_finite("noise", value) <= 1:
                raise invalid("noise", "from 0 to 1", value)
    if "noise" in grid and model.backend is not None:
        raise ValueError("A noise study brings its own simulator: leave out the model's `backend`")
    if "noise_scale" in grid and model.backend is None:
        raise ValueError("`noise_scale` multiplies a device's noise: give the model a `backend`")
    return checked


def _split(
    model: QuantumEstimator, X: ArrayLike | None, y: ArrayLike | None, seed: int, max_rows: int
) -> Split:
    if X is None and y is None and not model.__sklearn_is_fitted__():
        if takes_bits(model):
            return xor_split(model, max_rows)
        X, y = make_xor(random_state=0)
    if X is None or y is None:
        raise ValueError("This study trains the model anew, so it needs its data: `X` and `y`")
    return split_rows(model, X, y, seed, max_rows)


def _summarise(table: pd.DataFrame, repeats: int, metric: str, overlap: float) -> pd.DataFrame:
    """Means, with Nadeau and Bengio's interval, which allows for splits that share their rows."""
    groups = table.groupby(np.arange(len(table)) // repeats)
    count, mean = groups[metric].count(), groups[metric].mean()
    half = stats.t.ppf(0.975, count - 1) * groups[metric].std() * np.sqrt(1 / count + overlap)
    floor = 0 if metric == "accuracy" else None
    settings = table.loc[::repeats, :"repeat"].iloc[:, :-1].reset_index(drop=True)
    return settings.assign(
        **{metric: mean},
        low=(mean - half).clip(floor, 1),
        high=(mean + half).clip(floor, 1),
        repeats=count,
        note=groups["note"].max(),
    )


SCORE_FORMATS = dict.fromkeys(("accuracy", "r2", "low", "high"), ".3f")
_AXES = {
    "shots": "Shots per circuit",
    "noise": "Depolarising probability of a CX gate",
    "noise_scale": "Noise, as a multiple of that stated",
    "time": "Evolution time t",
    "hx": "Transverse field hx",
    "hz": "Longitudinal field hz",
}


def summary_table(study: AccuracyStudy) -> Table:
    summary, parameters = study.summary, study.parameters
    frame = summary if summary["note"].any() else summary.drop(columns="note")
    caption = (
        f"Test {METRIC_LABELS[study.metric]} against {' and '.join(parameters)}, {study.source}:"
        " the mean over repeats, and its 95% interval."
    )
    return Table("_".join(parameters), caption, frame, SCORE_FORMATS)


def _draw_curve(axis: "Axes", study: AccuracyStudy) -> None:
    table, summary, [name], metric = study.table, study.summary, study.parameters, study.metric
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


def _draw_map(axis: "Axes", study: AccuracyStudy) -> None:
    summary, parameters, metric = study.summary, study.parameters, study.metric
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
