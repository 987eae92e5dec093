"""Which circuit to run on each device, and what it will cost."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from qiskit.circuit import QuantumCircuit
from sklearn.base import TransformerMixin

from qxor_common.checks import check_choice, check_positive, check_positive_int, invalid
from qxor_common.progress import Progress, as_progress
from qxor_qiskit._typing import BackendLike, FilePath, FloatArray
from qxor_qiskit.circuits.reservoir.trotter import MAX_DENSE_QUBITS, MAX_STEPS
from qxor_qiskit.exceptions import BackendTooSmall
from qxor_qiskit.execution.by_name import rehearsal
from qxor_qiskit.execution.engine import Estimate
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.io.pipelines.stages import Model
from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.models.presets import xor_qelm
from qxor_qiskit.models.qelm.base import QELMBase
from qxor_qiskit.models.qelm.features import QELMFeatures
from qxor_qiskit.models.qelm.predictors import QELMClassifier, QELMRegressor
from qxor_qiskit.models.width import is_approximation
from qxor_qiskit.studies.sweep.model_and_data import (
    Split,
    exact_copy,
    fit_ideally,
    in_own_labels,
    metric_name,
    open_subject,
    split_rows,
    split_subject,
    xor_split,
)
from qxor_qiskit.studies.sweep.run import FAILED, OK, Cell, Row, SweepOptions, check_size, run_sweep
from qxor_qiskit.studies.sweep.workload import (
    Backends,
    Confirm,
    Workload,
    compile_only_executor,
    on_hardware,
    open_backends,
    simulated,
)
from qxor_qiskit.studies.transpile.candidates import (
    Candidate,
    circuit_candidate,
    model_candidates,
    reservoir_settings,
)
from qxor_qiskit.studies.transpile.circuit_costs import circuit_costs, source_of
from qxor_qiskit.studies.transpile.results import TranspileStudy, mark_best

BACKENDS = ("aer", "nmr:gemini-lab", "fake:torino", "fake:sherbrooke", "fake:all-to-all")
TOO_SMALL = "too small"
_INTEGERS = ("order", "steps", "two_qubit_gates", "two_qubit_depth", "swaps")


def transpile_study(
    model: Model | QuantumCircuit | FilePath | None = None,
    backends: Backends = None,
    X: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    levels: Iterable[int] = (1, 3),
    seeds: Iterable[int] = (0,),
    orders: Iterable[int] = (2,),
    steps: Iterable[int] = (3, 4, 5, 6, 8),
    fitted: bool = True,
    tolerance: float = 0.05,
    noise: bool = False,
    noise_scale: float | None = None,
    hardware: bool = False,
    shots: int | None = None,
    max_rows: int = 200,
    random_state: int = 0,
    confirm: Confirm | None = None,
    **sweep: Unpack[SweepOptions],
) -> TranspileStudy:
    """Transpile a model for each backend in several ways, and recommend one.

    Parameters
    ----------
    model : estimator, QuantumCircuit, path or None
        A QELM or VQC, fitted or not; a circuit; or a model or OpenQASM file. None is the
        tutorial's QELM.
    backends : backend or name, list or dict of them by label, or None
        None is the model's own or else Aer, the NMR model, and a CZ, an ECR and an all-to-all
        device.
    X, y : array-like, optional
        Data, of which 60% trains and the rest tests. None is XOR for an unfitted model, and random
        angles for a fitted one.
    levels, seeds : iterable of int
        Optimisation levels and transpiler seeds.
    orders, steps : iterable of int
        The Trotter circuits to try beside a QELM's own.
    fitted : bool
        Also try fitted layers, at each of `steps`.
    tolerance : float
        Without `noise`, the recommended circuit is the cheapest whose Trotter error is at most
        this. With it, it is the one with the least feature error.
    noise : bool
        Also rehearse each circuit under its device's noise. Nothing is submitted.
    noise_scale : float, optional
        Like `noise`, and also rehearse at this multiple of the stated noise. Real devices are
        noisier than they state, so try 3.
    hardware : bool
        Like `noise`, but remote backends really run the circuits.
    shots : int, optional
        For each circuit. None is the model's own or, failing that, no sampling noise.
    max_rows : int
        The most test rows on which errors and accuracy are computed.
    random_state : int
        Seeds the split and simulated shots.
    confirm : callable, optional
        Called with the whole plan before the first job on hardware. It may raise.
    **sweep
        `n_jobs` is a number of processes, `scheduler` the address of a Dask cluster, and
        `checkpoint` a folder that keeps finished rows. `progress` is True, False, or a function of
        the stage, the rows done and the rows in all.

    Returns
    -------
    TranspileStudy
        A table of all that was tried, and a recommendation for each backend.

    Examples
    --------
    >>> study = transpile_study(None, "fake:manila", levels=[1], steps=[4], fitted=False)
    >>> study.table["two_qubit_gates"].tolist()
    [48, 24]
    """
    noise = noise or hardware or noise_scale is not None
    opened = open_subject(xor_qelm() if model is None else model)
    before, subject = split_subject(opened, has_targets=y is not None)
    check_positive("tolerance", tolerance)
    check_positive_int("max_rows", max_rows)
    if shots is not None and not noise:
        raise ValueError("`shots` has no effect unless `noise` or `hardware` is set")
    if shots is None and noise:
        shots = getattr(subject, "shots", None)
    base = getattr(subject, "execution", None) or ExecutionOptions()
    compilations = [
        replace(base, optimization_level=level, seed_transpiler=seed)
        for level, seed in product(_distinct("levels", levels), _distinct("seeds", seeds))
    ]
    circuits = reservoir_settings(*_check_trotter(orders, steps), fitted)
    devices = _open_devices(subject, backends)
    check_size(len(devices) * len(compilations) * (1 + len(circuits)))
    remote = {label for label, one in devices.items() if Executor(one, shots).is_remote}
    scaled = _scaled_devices(devices, noise_scale)

    progress = as_progress(sweep.get("progress", True))
    candidates = _candidates(
        before, subject, X, y, circuits, noise, max_rows, random_state, progress
    )
    grid = list(product(devices, candidates, compilations))
    cells = []
    for label, candidate, options in grid:
        is_simulated = noise and not (hardware and label in remote)
        quiet = options if options.progress is None else replace(options, progress=None)
        where = devices[label], scaled.get(label)
        work = partial(_run_cell, candidate.work, *where, quiet, is_simulated, shots, random_state)
        cells.append(Cell(_labels(label, candidate, options), work, private=label in remote))
    rows = run_sweep(cells, **sweep)

    paid, tasks = [], []
    for row, (label, candidate, options) in zip(rows, grid, strict=True):
        if hardware and label in remote and row["status"] == OK and (load := candidate.work):
            meter = load.meter(Executor(devices[label], shots, random_state, options))
            plan = meter.plan(len(load.query.plain_rows(load.rows)))
            paid.append(row)
            tasks.append((plan, partial(meter.estimate, load.rows)))
    for row, estimate in zip(paid, on_hardware(tasks, base, confirm, progress), strict=True):
        row.update(estimate=estimate, noise="measured")

    metric = metric_name(subject) if any(one.scorer for one in candidates) else None
    for row, (label, candidate, options) in zip(rows, grid, strict=True):
        row |= {"trotter_error": candidate.trotter_error, f"ideal_{metric}": candidate.ideal_score}
        row |= {"note": row["note"] or candidate.note, "noise_scale": noise_scale}
        for prefix, backend in (("", devices[label]), ("scaled_", scaled.get(label))):
            if (estimate := row.get(f"{prefix}estimate")) is not None:
                executor = partial(Executor, backend, shots, None, options)
                found = _judge(Estimate(*np.asarray(estimate)), candidate, metric, executor)
                row |= {prefix + name: value for name, value in found.items()}
    common = _common_settings(subject, shots, random_state)
    choices = [
        (one.settings | {"backend": devices[label], "execution": options} | common, one.work)
        for label, one, options in grid
    ]
    table = _table(rows, noise, metric, tolerance)
    ran = table["backend"][table["status"] == OK].unique()
    sources = {label: source_of(devices[label]) for label in ran}
    table["source"] = [sources.get(label, "") for label in table["backend"]]
    return TranspileStudy(table, tolerance, choices)


def _distinct(name: str, values: Iterable[int] | int) -> list[int]:
    listed = list(dict.fromkeys(values)) if isinstance(values, Iterable) else [values]
    if not listed and name in ("levels", "seeds"):
        raise invalid(name, "one or more integers", values)
    return [int(value) if isinstance(value, np.integer) else value for value in listed]


def _check_trotter(orders: Iterable[int], steps: Iterable[int]) -> tuple[list[int], list[int]]:
    orders, steps = _distinct("orders", orders), _distinct("steps", steps)
    for order in orders:
        check_choice("orders", order, (1, 2, 4))
    return orders, [check_positive_int("steps", count, at_most=MAX_STEPS) for count in steps]


def _open_devices(
    subject: QuantumEstimator | QuantumCircuit, backends: Backends
) -> dict[str, BackendLike]:
    own = getattr(subject, "backend", None)
    devices = open_backends(backends if backends is not None else BACKENDS if own is None else own)
    if any(backend is None or is_approximation(backend) for backend in devices.values()):
        raise ValueError("An exact or approximate engine transpiles nothing: study 'aer' instead")
    return devices


def _scaled_devices(devices: dict[str, BackendLike], scale: float | None) -> dict[str, BackendLike]:
    """Rehearsals of those devices that state their errors."""
    scaled: dict[str, BackendLike] = {}
    if scale is not None:
        check_positive("noise_scale", scale)
        refusal = None
        for label, device in devices.items():
            try:
                scaled[label] = rehearsal(device, noise_scale=scale)
            except ValueError as error:
                refusal = error
        if refusal and not scaled:
            raise refusal
    return scaled


def _candidates(
    before: TransformerMixin,
    subject: QuantumEstimator | QuantumCircuit,
    X: ArrayLike | None,
    y: ArrayLike | None,
    circuits: list[dict[str, object]],
    noise: bool,
    max_rows: int,
    seed: int,
    progress: Progress,
) -> list[Candidate]:
    def random_rows(n_inputs: int) -> FloatArray:
        shape = (max_rows if n_inputs else 1, n_inputs)
        return np.random.default_rng(seed).uniform(-np.pi, np.pi, shape)

    if X is None and y is not None:
        raise ValueError("`y` needs `X`")
    if isinstance(subject, QuantumCircuit):
        if X is not None:
            raise ValueError("A circuit takes no data: study a model, or leave out `X`")
        return [circuit_candidate(subject, random_rows, noise)]
    split = None if X is None else split_rows(subject, X, y, seed, max_rows)
    once = getattr(subject, "measure_once", False)
    if not subject.__sklearn_is_fitted__():
        split = (split or xor_split(subject, max_rows)).through(before)
        subject = _fit(subject, split, noise, seed)
    elif split:
        split = in_own_labels(subject, split.through(before, refit=False))
    # The study names its own backends, and the model's must not be opened or paid.
    subject = copy(subject).set_params(backend=None, shots=None, execution=None)
    rows = subject.angles(split.X_test) if split else random_rows(len(subject.query_.inputs))
    own = Workload(subject.query_, rows, subject.circuit_weights_, once)
    # A model that chose its own settings might choose others for another circuit.
    chosen = getattr(subject, "best_params_", {})
    candidates = model_candidates(subject, split, own, circuits, noise, progress)
    return [replace(one, settings=chosen | one.settings) for one in candidates]


def _fit(model: QuantumEstimator, split: Split, noise: bool, seed: int) -> QuantumEstimator:
    """A fitted copy of the model, or only its features where its readout will not be used."""
    twin = exact_copy(model, seed)
    if isinstance(twin, QELMClassifier | QELMRegressor):
        settings = twin.spec().with_steps().parameters()
        features = QELMFeatures().set_params(**settings, random_state=twin.random_state)
        width = features.fit(split.X_train).query_.circuit.num_qubits
        if split.y_train is None or (width > MAX_DENSE_QUBITS and not noise):
            return features
    return fit_ideally(twin, split.X_train, split.y_train, model.backend)


def _common_settings(
    subject: QuantumEstimator | QuantumCircuit, shots: int | None, seed: int
) -> dict[str, object]:
    """What a recommendation needs beside its circuit and backend to repeat the study."""
    settings: dict[str, object] = {} if shots is None else {"shots": shots}
    is_drawn = isinstance(subject, QELMBase) and subject.spec().is_random
    if is_drawn and subject.random_state is None and not subject.__sklearn_is_fitted__():
        settings["random_state"] = seed
    return settings


def _labels(backend: str, candidate: Candidate, options: ExecutionOptions) -> Row:
    compilation = {"level": options.optimization_level, "seed": options.seed_transpiler}
    return {"backend": backend} | candidate.labels | compilation


def _run_cell(
    work: Workload | None,
    backend: BackendLike,
    scaled: BackendLike,
    options: ExecutionOptions,
    is_simulated: bool,
    shots: int | None,
    seed: int,
) -> Row:
    if work is None:
        return {"status": FAILED}
    try:
        costs: Row = circuit_costs(compile_only_executor(backend, options), work)
    except BackendTooSmall as error:
        return {"status": TOO_SMALL, "note": str(error)}

    def estimate(device: BackendLike) -> list:
        twin, local = simulated(device, shots, options)
        return np.array(work.meter(Executor(twin, shots, seed, local)).estimate(work.rows)).tolist()

    try:
        if is_simulated:
            costs |= {"estimate": estimate(backend), "noise": "simulated"}
        if scaled is not None:
            costs["scaled_estimate"] = estimate(scaled)
    except ValueError as error:
        costs["note"] = f"no noise simulation: {error}"
    return costs


def _judge(
    measured: Estimate, candidate: Candidate, metric: str | None, where: Callable[[], Executor]
) -> Row:
    """The error and the score of measured values."""
    row: Row = {}
    if candidate.reference is not None:
        row["feature_error"] = np.sqrt(np.mean((measured.values - candidate.reference) ** 2))
    if metric and candidate.scorer:
        row[metric] = candidate.scorer(measured, where())
    return row


def _table(rows: list[Row], noise: bool, metric: str | None, tolerance: float) -> pd.DataFrame:
    columns = ["backend", "circuit", "order", "steps", "level", "seed", "current", "status"]
    columns += ["two_qubit_gates", "two_qubit_depth", "swaps", "duration_s", "success_probability"]
    columns += ["trotter_error"] + [f"ideal_{metric}"] * bool(metric)
    columns += (["feature_error"] + [f"{metric}"] * bool(metric) + ["noise"]) * noise
    if rows[0]["noise_scale"]:
        columns += ["noise_scale", "scaled_feature_error"] + [f"scaled_{metric}"] * bool(metric)
    table = pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(_INTEGERS, "Int64"))
    return mark_best(table, tolerance).assign(note=[row["note"] for row in rows])
