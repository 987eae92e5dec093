"""From the options that the study commands share to a study's arguments, and back to text."""

import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
import platformdirs
import typer
from numpy.typing import ArrayLike
from sklearn.base import is_regressor

from qxor_common.progress import Progress
from qxor_qiskit.cli import common
from qxor_qiskit.cli.estimators import for_table, new_estimator, note_columns, saved_model
from qxor_qiskit.cli.groups import RunOptions, StudyOptions
from qxor_qiskit.display import Table
from qxor_qiskit.io.pipelines.columns import model_columns
from qxor_qiskit.io.pipelines.stages import Model, split_pipeline
from qxor_qiskit.models.presets import xor_qelm, xor_vqc
from qxor_qiskit.studies.accuracy import GRIDS
from qxor_qiskit.studies.sweep.model_and_data import QASM_SUFFIXES
from qxor_qiskit.studies.sweep.run import FAILED, OK
from qxor_qiskit.studies.transpile.results import TranspileStudy

_PRESETS = {"qelm": xor_qelm, "vqc": xor_vqc}
_OWN_OPTIONS = ("backend", "shots", "execution", "random_state")
_HEADINGS = {
    "two_qubit_gates": "2q gates",
    "two_qubit_depth": "2q depth",
    "duration_s": "time s",
    "success_probability": "success",
}


@contextmanager
def checkpoint(context: typer.Context, options: StudyOptions) -> Iterator[Path]:
    """The folder for finished cells. Unless the user named it, it is deleted after the output."""
    # Running again with `--yes` or `--resubmit` added must resume the same study.
    asked = {
        name: value for name, value in context.params.items() if name not in ("yes", "resubmit")
    }
    command = joblib.hash([str(Path.cwd()), context.info_name, asked])
    scratch = platformdirs.user_cache_path("qxor-qiskit") / "studies" / command
    yield options.checkpoint or scratch
    sys.stdout.flush()
    shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def running(options: StudyOptions, folder: Path, max_rows: int) -> Iterator[dict[str, Any]]:
    """The arguments that all studies take."""
    with common.progress_bar() as progress:
        yield {
            "hardware": options.hardware,
            "confirm": partial(common.confirm_remote, remote=True, yes=options.yes),
            "max_rows": max_rows,
            "random_state": options.seed,
            "n_jobs": options.jobs,
            "scheduler": options.scheduler,
            "checkpoint": folder,
            "progress": progress,
        }


def read_subject(
    name: str, options: StudyOptions, backend: str | None, shots: int | None, progress: Progress
) -> tuple[Model | str, ArrayLike | None, ArrayLike | None]:
    """The model or circuit file, and `X` and `y` if there is a CSV file."""
    settings, data = options.settings, options.data
    run = RunOptions(settings, backend, shots, resubmit=options.resubmit)
    if bool(data) != bool(options.target):
        raise ValueError("`--data` and `--target` go together")
    if not data and (options.ignore or options.columns):
        raise ValueError("`--ignore` and `--columns` need `--data`")
    if name in common.MODELS:
        model, _ = new_estimator(name, replace(run, seed=options.seed), progress)
        if not data and name in _PRESETS:
            given = {*common.parse_settings(settings), *_OWN_OPTIONS}
            preset = _PRESETS[name]().get_params(deep=False)
            model.set_params(**{key: preset[key] for key in preset.keys() - given})
    elif not Path(name).is_file():
        raise FileNotFoundError(
            f"{name!r} is neither one of {', '.join(common.MODELS)}, nor a file"
        )
    elif Path(name).suffix.lower() in QASM_SUFFIXES:
        if settings or data:
            raise ValueError("An OpenQASM file takes no `--set` and no `--data`")
        return name, None, None
    else:
        model = saved_model(Path(name), run, progress)
    if not data or not options.target:
        return model, None, None

    is_numeric = is_regressor(model)
    if name in common.MODELS:
        X, y = options.read(data, str(options.target), is_numeric)
        model = for_table(model, X)
        note_columns(model, X, y)
        return model, X, y

    known = model_columns(model)
    if known.has_names:
        texts = [name for name in known.needed if name in known.texts]
        options = replace(options, columns=options.columns or known.needed, categorical=texts)
    X, y = options.read(data, str(options.target), is_numeric)
    return model, known.arrange(X, common.note), y


def choose_grids(
    kind: str,
    vary: list[str] | None,
    model: Model | str,
    options: StudyOptions,
    backend: str | None,
) -> list[dict[str, Any]]:
    """The usual grid of each study that was asked for, with the values of `--vary` in it."""
    given = {}
    for text in vary or ():
        name, values = common.split_setting("--vary", "NAME=A,B,...", text)
        given[name] = [*map(common.parse_value, values.split(","))]
    if kind == "accuracy" and not given:
        raise ValueError("Name what to study with `--vary`, such as --vary alpha=0.5,1,2")
    if kind != "all":
        grid = GRIDS.get(kind.replace("-", "_"), {}) | given
        fixed = {*common.parse_settings(options.settings), *["shots"] * bool(options.shots)}
        if both := sorted(fixed & grid.keys()):
            raise ValueError(f"This study varies `{both[0]}`: give its values with `--vary`")
        return [grid]
    parameters = {} if isinstance(model, str) else split_pipeline(model).estimator.get_params()
    names = {*parameters, *["noise"] * (not backend)}
    usual = [grid for grid in GRIDS.values() if names >= grid.keys()]
    grids = [{name: given.pop(name, values) for name, values in grid.items()} for grid in usual]
    return grids + [{name: values} for name, values in given.items()]


def recommended_flags(study: TranspileStudy) -> dict[str, dict[str, object]]:
    """For each backend, its recommendation as values for `--set`."""
    flags = {}
    for backend in study.table.loc[study.table["recommended"], "backend"]:
        settings = study.recommend(backend)
        options = settings["execution"]
        flags[backend] = {
            **{name: value for name, value in settings.items() if name not in _OWN_OPTIONS},
            "optimization_level": options.optimization_level,
            "seed_transpiler": options.seed_transpiler,
        }
    return flags


def print_advice(flags: dict[str, dict[str, object]], given: list[str] | None) -> None:
    """Print the values that differ from the defaults, or from those `given` with `--set`."""
    defaults = {k: v for k, v in xor_qelm().get_params().items() if k.startswith("trotter_")}
    defaults |= {"seed_transpiler": 0} | common.parse_settings(given)
    if flags:
        print("To use a recommendation, add these options to `qxor fit`:")
    for backend, settings in flags.items():
        changed = [f"{k}={v}" for k, v in settings.items() if v != defaults.get(k, ...)]
        print(f"  --backend {shlex.quote(backend)}", *(f"--set {shlex.quote(c)}" for c in changed))


def print_by_backend(table: Table) -> None:
    """Print with a column for each backend, which fits a terminal better."""
    cells = pd.DataFrame(table.rows, columns=[name for name, _ in table.columns])
    cells = cells.set_index("backend").drop(columns="note", errors="ignore")
    common.print_table(replace(table, frame=cells.T.reset_index(names=""), formats={}))
    _print_notes(table.frame)


def print_narrow(table: Table) -> None:
    """Print with short headings, and each note once below the table, to fit a terminal."""
    frame = table.frame.drop(columns="note", errors="ignore").rename(columns=_HEADINGS)
    formats = {_HEADINGS.get(name, name): spec for name, spec in table.formats.items()}
    common.print_table(replace(table, frame=frame, formats=formats))
    _print_notes(table.frame)


def _print_notes(frame: pd.DataFrame) -> None:
    for text in filter(None, dict.fromkeys(frame.get("note", ()))):
        print(f"Note: {text}")


def check_failures(tables: list[pd.DataFrame]) -> None:
    """Say how many cells failed, and end in an error if nothing else came of the study."""
    cells = pd.concat([table[["status", "note"]] for table in tables])
    failed = cells[cells["status"] == FAILED]
    if len(failed):
        message = (
            f"{len(failed)} of {len(cells)} cells failed, the first with {failed['note'].iloc[0]}"
        )
        if not (cells["status"] == OK).any():
            raise RuntimeError(message)
        common.note(message)
