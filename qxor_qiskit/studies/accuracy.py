"""Accuracy against shots, noise strength, evolution time, fields or any other parameter."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error
from scipy import stats
from sklearn.base import clone

from qxor_common.checks import check_choice, check_finite, check_positive_int, invalid
from qxor_common.progress import Progress, as_progress
from qxor_qiskit._typing import BackendLike, FilePath, FloatArray
from qxor_qiskit.display import notebook_html
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.io.pipelines.stages import Model
from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.models.presets import make_xor, xor_qelm
from qxor_qiskit.models.qelm.base import QELMBase
from qxor_qiskit.studies.accuracy_display import draw_accuracy, summary_table
from qxor_qiskit.studies.sweep.model_and_data import (
    Split,
    adapted,
    exact_copy,
    metric_name,
    open_subject,
    score,
    split_rows,
    split_subject,
    takes_bits,
    train_readout,
    weights_of,
    with_references,
    xor_split,
)
from qxor_qiskit.studies.sweep.run import OK, Cell, Row, SweepOptions, check_size, run_sweep
from qxor_qiskit.studies.sweep.workload import (
    Confirm,
    Workload,
    measure_on_hardware,
    open_backends,
    simulate,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRIDS: dict[str, dict[str, tuple[float, ...]]] = {
    "shots": {"shots": (4, 16, 64, 256, 1024)},
    "noise": {"noise": (0.0, 0.01, 0.02, 0.05, 0.1, 0.2)},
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
        return draw_accuracy(ax, self.table, self.summary, self.parameters, self.metric)

    def _repr_html_(self) -> str:
        return notebook_html(
            [summary_table(self.summary, self.parameters, self.metric, self.source)]
        )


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

    Parameters
    ----------
    grid : str or dict
        "shots", "noise", "time" or "fields" for the usual values, or lists of values by the name
        of any parameter. The parameter "noise" is the depolarising probability of a CX gate, with
        a tenth of it on each one-qubit gate.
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
    remote = Executor(backend).is_remote
    options = model.execution and replace(model.execution, progress=None)

    noisy = {p: _gate_noise(p) for p in dict(zip(grid, values, strict=True)).get("noise", ())}
    trials, cells = [], []
    for point, repeat in product(product(*values), range(repeats)):
        settings = dict(zip(grid, point, strict=True))
        labels = settings | {"repeat": repeat}
        shots, strength = settings.pop("shots", model.shots), settings.pop("noise", None)
        twin = exact_copy(model, seeds[repeat]).set_params(**settings)
        place = backend if strength is None else noisy[strength]
        once = getattr(model, "measure_once", False)
        trial = _Trial(twin, splits[repeat], once, metric, Executor(place).is_noisy)
        trials.append((trial, place, shots, seeds[repeat]))
        cells.append(Cell(labels, partial(_run_cell, *trials[-1], options), private=remote))

    if hardware and remote:
        rows = _on_hardware(
            trials, model.execution, confirm, as_progress(sweep.get("progress", True))
        )
        rows = [cell.labels | row for cell, row in zip(cells, rows, strict=True)]
    else:
        rows = run_sweep(cells, **sweep)
    table = pd.DataFrame(rows, columns=[*grid, "repeat", "status", metric, "note"])
    overlap = (
        0 if X is None and takes_bits(model) else len(splits[0].X_test) / len(splits[0].X_train)
    )
    summary = _summarise(table, repeats, metric, overlap)
    if "noise" in grid or backend is None:
        source = "simulated on Aer" if "shots" in grid or model.shots else "computed exactly"
        source = "simulated with depolarising noise" if "noise" in grid else source
    else:
        source = f"{'measured on' if hardware and remote else 'simulated for'} {label}"
    return AccuracyStudy(table, summary, list(grid), metric, source)


class _Trial:
    """One model on one split: what to measure, and the score that the values give."""

    def __init__(
        self, model: QuantumEstimator, split: Split, measure_once: bool, metric: str, is_noisy: bool
    ) -> None:
        self.model, self.split, self.measure_once, self.metric = model, split, measure_once, metric
        self.is_noisy = is_noisy

    def train(self) -> tuple[QuantumEstimator, Workload]:
        model = clone(self.model).fit(self.split.X_train, self.split.y_train)
        rows = model.angles(self.split.X_test)
        if isinstance(model, QELMBase):
            rows = np.vstack([rows, model.angles(self.split.X_train)])
        work = Workload(model.query_, rows, weights_of(model), self.measure_once)
        # A QELM's readout is trained under the noise. A VQC is moved there, and adapts.
        is_moved = self.is_noisy and not isinstance(model, QELMBase)
        return model, with_references(model, work) if is_moved else work

    def finish(self, model: QuantumEstimator, values: FloatArray) -> Row:
        if not isinstance(model, QELMBase):
            work = Workload(model.query_, np.empty(0), weights_of(model))
            values = adapted(model, work, values, len(self.split.X_test))
        test, train = np.split(values, [len(self.split.X_test)])
        readout = train_readout(model, train, self.split.y_train) if len(train) else None
        return {self.metric: score(model, readout, test, self.split.y_test)}


def _run_cell(
    trial: _Trial,
    backend: BackendLike,
    shots: int | None,
    seed: int,
    options: ExecutionOptions | None,
) -> Row:
    model, work = trial.train()
    return trial.finish(model, simulate(work, backend, shots, seed, options))


def _on_hardware(
    trials: list[tuple[_Trial, BackendLike, int | None, int]],
    options: ExecutionOptions | None,
    confirm: Confirm | None,
    progress: Progress,
) -> list[Row]:
    trained = [trial.train() for trial, *_ in trials]
    executors = [Executor(backend, shots, seed, options) for _, backend, shots, seed in trials]
    tasks = [(executor, work) for executor, (_, work) in zip(executors, trained, strict=True)]
    results = measure_on_hardware(tasks, confirm, progress)
    return [
        {"status": OK, "note": ""} | trial.finish(model, values)
        for (trial, *_), (model, _), values in zip(trials, trained, results, strict=True)
    ]


def _check_grid(model: QuantumEstimator, grid: Mapping[str, Iterable[object]]) -> list[list[Any]]:
    if not isinstance(grid, Mapping) or not grid:
        raise invalid("grid", "a dict of values by parameter name", grid)
    known = {"noise", *model.get_params()}.difference(_NOT_SWEPT)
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


def _gate_noise(strength: float) -> AerSimulator:
    noise = NoiseModel(basis_gates=["u", "cx"])
    noise.add_all_qubit_quantum_error(depolarizing_error(strength / 10, 1), "u")
    noise.add_all_qubit_quantum_error(depolarizing_error(strength, 2), "cx")
    return AerSimulator(noise_model=noise)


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
