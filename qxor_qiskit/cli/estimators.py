"""From command-line options to an estimator, new or saved."""

from dataclasses import fields, replace
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from qiskit.circuit import QuantumCircuit
from sklearn.base import clone, is_regressor
from sklearn.pipeline import Pipeline

import qxor_qiskit
from qxor_common.progress import Progress
from qxor_qiskit.cli.common import MODELS, note, parse_settings, resubmission
from qxor_qiskit.cli.groups import RunOptions
from qxor_qiskit.execution.cost import Budget, Prices
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.io.csv.inputs import read_row
from qxor_qiskit.io.model_file.document import load_model
from qxor_qiskit.io.pipelines.columns import model_columns
from qxor_qiskit.io.pipelines.encoder import TableEncoder
from qxor_qiskit.io.pipelines.stages import Model, split_pipeline
from qxor_qiskit.models.base import QuantumEstimator
from qxor_qiskit.models.qelm.spec import WIDEST_CHOICE as QELM_WIDTH
from qxor_qiskit.models.vqc.circuit import WIDEST_CHOICE as VQC_WIDTH
from qxor_qiskit.models.width import stated_width

_EXECUTION = {field.name for field in fields(ExecutionOptions)} - {
    "progress",
    "pass_manager",
    "resubmit",
}
_HAVE_OWN_OPTION = {"backend", "shots", "random_state", "execution", "callback"}


def new_estimator(kind: str, run: RunOptions, progress: Progress) -> tuple[QuantumEstimator, bool]:
    """An unfitted estimator of this kind or class, and whether it would run on remote hardware."""
    backend, shots, seed = run.backend, run.shots, run.seed or 0
    estimator = getattr(qxor_qiskit, MODELS.get(kind, kind))(shots=shots, random_state=seed)
    parameters, execution = _split(run.settings, estimator.get_params().keys() - _HAVE_OWN_OPTION)
    execution = _attended(execution, run, progress)
    executor = Executor(backend, shots, seed, execution)
    estimator.set_params(**parameters, execution=execution)
    return estimator.set_params(backend=backend and executor.backend), executor.is_remote


def for_table(estimator: QuantumEstimator, X: pd.DataFrame) -> Model:
    """The estimator itself, or behind a `TableEncoder` if `X` has text or gaps."""
    if all(dtype.kind == "f" for dtype in X.dtypes) and not X.isna().any(axis=None):
        return estimator
    widest = VQC_WIDTH if hasattr(estimator, "ansatz") else QELM_WIDTH
    # Dense encoding takes two columns for each qubit. Any other takes at least one.
    room = (stated_width(estimator.n_qubits) or widest) * (
        2 if estimator.encoding == "dense" else 1
    )
    seed = cast(int, estimator.random_state)
    encoder = TableEncoder(room, regression=is_regressor(estimator), random_state=seed)
    return Pipeline([("columns", encoder), ("model", estimator)])


def describe_columns(model: Model, X: pd.DataFrame, y: np.ndarray) -> dict[str, str]:
    """What the model's encoder does to each column that holds text or gaps."""
    if not isinstance(model, Pipeline) or not isinstance(encoder := model[0], TableEncoder):
        return {}
    if not hasattr(encoder, "descriptions_"):
        encoder = clone(encoder).fit(X, y)
    pairs = zip(X.columns, encoder.descriptions_, strict=True)
    return {name: text for name, text in pairs if text != "numbers"}


def note_columns(model: Model, X: pd.DataFrame, y: np.ndarray) -> None:
    for name, text in describe_columns(model, X, y).items():
        note(f"Column {name!r}: {text}.")


def saved_model(path: Path, run: RunOptions, progress: Progress) -> Model:
    """A fitted model. Settings that the options do not give keep their saved values."""
    backend, shots, seed = run.backend, run.shots, run.seed
    parameters, execution = _split(run.settings, {"measure_once", "adapt", "window"})
    model = load_model(path, backend, execution=execution if execution.changed() else None)
    estimator = split_pipeline(model).estimator
    if backend is not None:
        parameters["execution"] = _attended(execution, run, progress)
    elif getattr(estimator, "measure_once", False) and (shots, seed) != (None, None):
        raise ValueError(
            "this model predicts from a Fourier series that it measured once, so `--shots` and "
            "`--seed` do not apply; name a `--backend` to measure it again"
        )
    if shots is not None or backend == "exact":
        parameters["shots"] = shots
    if seed is not None:
        parameters["random_state"] = seed
    estimator.set_params(**parameters)
    return model


def bind_row(model: Model, row: str) -> QuantumCircuit:
    """The circuit for the text of `--row`."""
    before, estimator, _ = split_pipeline(model)
    return estimator.bind(before.transform(read_row(row, model_columns(model), note)))


def _attended(execution: ExecutionOptions, run: RunOptions, progress: Progress) -> ExecutionOptions:
    """The options, with the terminal's progress bar and its prompt before a job is resent."""
    resubmit = run.backend not in (None, "exact") and resubmission(run.resubmit)
    return replace(execution, progress=progress, resubmit=resubmit)


def _split(
    settings: list[str] | None, known: set[str]
) -> tuple[dict[str, object], ExecutionOptions]:
    """`--set` as the estimator's parameters and its execution options."""
    parsed = parse_settings(settings)
    groups = {"budget": Budget, "prices": Prices}
    members = {f"{group}.{one.name}" for group, kind in groups.items() for one in fields(kind)}
    names = known | _EXECUTION - groups.keys() | members
    if unknown := sorted(parsed.keys() - names):
        raise ValueError(
            f"`--set` must name one of {', '.join(sorted(names))}, but names {unknown[0]!r}"
        )
    options = {name: parsed.pop(name) for name in _EXECUTION & parsed.keys()}
    for group, kind in groups.items():
        if given := [name for name in parsed if name.startswith(f"{group}.")]:
            options[group] = kind(**{name.partition(".")[2]: parsed.pop(name) for name in given})
    return parsed, ExecutionOptions(**options)
