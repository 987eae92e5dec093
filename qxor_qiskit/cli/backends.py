"""The commands that list devices, plan for them, queue jobs on them and keep what they return."""

import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from qxor_qiskit.cli import common
from qxor_qiskit.cli.common import Json, note, print_json, print_table
from qxor_qiskit.cli.groups import FileOptions, RunOptions, TableOptions, TimeOptions
from qxor_qiskit.execution.raw.paid import paid_calls

if TYPE_CHECKING:
    from qxor_qiskit.execution.cost import Prices
    from qxor_qiskit.execution.records.measurements import Measurements
    from qxor_qiskit.io.pipelines.stages import Model

_FEATURED_FAKES = {
    "fake:manila": "IBM, 5 qubits in a line, CX",
    "fake:sherbrooke": "IBM, 127 qubits, heavy-hex, ECR",
    "fake:torino": "IBM, 133 qubits, heavy-hex, CZ",
    "fake:fez": "IBM, 156 qubits, heavy-hex, CZ",
    "fake:garnet": "IQM, 20 qubits, square lattice, CZ",
    "fake:forte": "IonQ, 36 trapped ions, fully connected, RZZ",
    "fake:all-to-all[:N]": "Hypothetical, N (12) qubits, fully connected, RZZ",
}


def backends(
    every: Annotated[bool, Option("--all", help="List every IBM snapshot too.")] = False,
    as_json: Json = False,
) -> None:
    """List the names that --backend takes. Contacts no provider."""
    from qxor_nmr.device import NMRDevice, bundled_devices
    from qxor_qiskit.execution.by_name import KINDS, fake_backends

    fakes = _FEATURED_FAKES.copy()
    for name in sorted(fake_backends()) if every else ():
        fakes.setdefault(f"fake:{name}", "IBM snapshot")
    members = {
        "nmr": {f"nmr:{one}": f"{NMRDevice.load(one).n_spins} spins" for one in bundled_devices()},
        "fake": fakes,
    }
    rows = [
        {"name": name, "description": description}
        for key, kind in KINDS.items()
        for name, description in {kind.pattern: kind.description, **members.get(key, {})}.items()
    ]
    _show("Backends", rows, as_json)


def plan(
    model: common.Model,
    data: common.Data,
    backend: Annotated[list[str], Option(help="A backend to compare. May be repeated.")],
    target: Annotated[
        str | None, Option(help="Plan a new fit to this column, in place of a prediction.")
    ] = None,
    price: Annotated[
        list[str] | None,
        Option(
            metavar="BACKEND:NAME=VALUE",
            help="A price, such as fake:fez:per_second=1.6. May be repeated.",
        ),
    ] = None,
    shots: common.Shots = None,
    settings: common.Settings = None,
    *,
    file: FileOptions,
    times: TimeOptions,
    as_json: Json = False,
) -> None:
    """Set side by side what a model would spend on several backends. Submits nothing.

    Without shots, a fake: or rehearse: device is planned with --shots auto, as its original is.
    """
    from sklearn.base import is_regressor

    from qxor_common.progress import no_progress
    from qxor_qiskit.analysis.plans import compare_plans
    from qxor_qiskit.cli.estimators import saved_model
    from qxor_qiskit.io.pipelines.stages import split_pipeline

    prices = _prices(price or [], backend)
    # "aer" is a placeholder: `compare_plans` replaces it with each backend in turn.
    whole = saved_model(model, RunOptions(settings, "aer", shots), no_progress)
    before, estimator, _ = split_pipeline(whole)
    if target is None:
        X, y = _rows_for(whole, data, file, times), None
    else:
        times.refuse()
        training = TableOptions(**vars(file), columns=list(getattr(whole, "feature_names_in_", ())))
        X, y = training.read(data, target, is_regressor(whole))
        X = before.transform(X)
    table = compare_plans(estimator, X, y, backends=backend, prices=prices)
    if as_json:
        print_json(table.reset_index())
        return
    rows = [
        {"Backend": name, **_described(row)}
        for name, row in table[table.problem.isna()].to_dict("index").items()
    ]
    if rows:
        n_rows = sum(map(len, X)) if isinstance(X, list) else len(X)
        _show(f"{'Predicting' if y is None else 'Fitting to'} {n_rows:,} rows", rows, False)
    for name, problem in table.problem.dropna().items():
        print(f"{name}: {problem}")


def _rows_for(model: "Model", path: Path, file: FileOptions, times: TimeOptions) -> Any:
    """The table as the model's quantum step takes it. For a series model, that is a list."""
    from qxor_qiskit.io.csv.inputs import join_blocks, read_inputs
    from qxor_qiskit.io.pipelines.columns import model_columns
    from qxor_qiskit.io.pipelines.stages import split_pipeline
    from qxor_qiskit.io.series import read_series
    from qxor_qiskit.models.series.base import QRCBase

    before, estimator, _ = split_pipeline(model)
    columns, form = model_columns(model), file.table_format()
    if isinstance(estimator, QRCBase):
        found = read_series(path, columns, times.timing(), form, note=note)
        return [before.transform(one.rows) for one in found]
    times.refuse()
    return before.transform(join_blocks(read_inputs(path, columns, form=form, note=note))[0])


def _prices(texts: list[str], names: list[str]) -> dict[str, "Prices"]:
    from qxor_qiskit.execution.cost import Prices

    known = [one.name for one in fields(Prices)]
    stated: dict[str, list[str]] = {}
    for text in texts:
        name, _, setting = text.rpartition(":")
        if name not in names or "=" not in setting or setting.partition("=")[0] not in known:
            raise ValueError(
                "`--price` must be BACKEND:NAME=VALUE, with one of the backends and one of "
                f"{', '.join(known)}, but is {text!r}"
            )
        stated.setdefault(name, []).append(setting)
    return {name: Prices(**common.parse_settings(own)) for name, own in stated.items()}


def _described(row: Mapping[str, object]) -> dict[str, str]:
    import pandas as pd

    from qxor_qiskit.execution.cost import Plan

    totals = {one.name: row[one.name] for one in fields(Plan) if one.name in row}
    plan = Plan(**{k: None if pd.isna(v) else v for k, v in totals.items()})  # type: ignore[arg-type]
    return plan.describe() | ({} if plan.circuits else {"Cost": "nothing"})


def jobs(
    store: Annotated[Path | None, Option(help="The job store's folder.")] = None,
    discard: Annotated[
        bool, Option("--discard", help="Have interrupted runs start afresh, not resume.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List the unfinished runs in the job store. Repeating a run's command resumes it."""
    from qxor_qiskit.execution.jobs.store import Store, default_folder

    folder = store or default_folder()
    runs = []
    if folder.expanduser().is_dir():
        with closing(Store(folder)) as opened:
            if discard:
                opened.discard_interrupted()
            runs = opened.unfinished_runs()
    elif store:
        raise FileNotFoundError(f"there is no job store at {store}")
    if runs or as_json:
        _show(f"Unfinished runs in {folder}", runs, as_json)
    else:
        note(f"No unfinished runs in {folder}")


def measure(
    model: common.Model,
    data: common.Data,
    output: Annotated[Path, Option(help="The measurement file to write, such as run.qxm.")],
    wait: Annotated[
        bool, Option(help="Wait for the results, or leave them to `qxor collect`.")
    ] = True,
    *,
    run: RunOptions,
    file: FileOptions,
    times: TimeOptions,
    json: common.Json = False,
) -> None:
    """Measure the rows of a table, and keep the counts. --backend then takes that file."""
    from qxor_qiskit.cli.estimators import saved_model
    from qxor_qiskit.execution.records.file import check_output
    from qxor_qiskit.io.pipelines.stages import split_pipeline

    if output.suffix.lower() != ".qxm":
        raise ValueError(
            f"`--output` must end in .qxm, so that `--backend` knows it, but is {output}"
        )
    check_output(output)
    with common.progress_bar() as progress, paid_calls() as paid:
        whole = saved_model(model, run, progress)
        estimator, rows = split_pipeline(whole).estimator, _rows_for(whole, data, file, times)
        remote = estimator.meter_.executor.is_remote
        common.confirm_remote(estimator.plan_measure(rows), remote=remote, yes=run.yes)
        record = estimator.measure(rows, wait=wait)
        record.save(output)
        # They are in the user's own file now.
        paid.clear()
    _report(record, output, json)


def collect(
    record: Annotated[Path, Argument(help="A file from `qxor measure --no-wait`.")],
    status: Annotated[bool, Option("--status", help="Only show how far its jobs are.")] = False,
    cancel: Annotated[bool, Option("--cancel", help="Cancel those that have not ended.")] = False,
    backend: Annotated[
        str | None, Option(help="Where the jobs are. Default: the device that the file names.")
    ] = None,
    json: common.Json = False,
) -> None:
    """Wait for the jobs of a measurement file, and put their results into it. Submits nothing."""
    from qxor_qiskit import get_backend, load_measurements
    from qxor_qiskit.display import Table

    queued, device = load_measurements(record), backend and get_backend(backend)
    if cancel:
        common.note(f"Cancelled {queued.cancel(device)} of {queued.usage.jobs} jobs.")
    if not (status or cancel):
        done = queued.collect(device)
        done.save(record)
        _report(done, record, json)
    elif json:
        common.print_json(queued.status(device))
    else:
        jobs = queued.status(device)[["id", "submitted", "circuits", "status"]]
        common.print_table(Table("jobs", f"Jobs on {queued.name}", jobs))


@contextmanager
def keeping_paid_records() -> Iterator[None]:
    """Save what a command measured on remote hardware, also if it then fails."""
    with paid_calls() as paid:
        try:
            yield
        finally:
            if paid:
                from qxor_qiskit.execution.jobs.store import default_folder
                from qxor_qiskit.execution.records.measurements import Measurements

                folder = default_folder().expanduser() / "records"
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                path = folder / f"{time.strftime('%Y-%m-%d-%H%M%S')}-{uuid.uuid4().hex[:6]}.qxm"
                Measurements(tuple(paid)).save(path)
                common.note(f"Kept the measurements in {path}. `--backend` takes that file.")


def _report(record: "Measurements", path: Path, json: bool) -> None:
    if json:
        common.print_json({"output": path, "complete": record.is_complete, "jobs": record.jobs()})
        return
    print(f"{'Measured' if record.is_complete else 'Queued'} on {record.name}: {record.usage}.")
    print(f"Saved {path}" + ("" if record.is_complete else f". Next: qxor collect {path}"))


def _show(caption: str, rows: Sequence[Mapping[str, object]], as_json: bool) -> None:
    if as_json:
        print_json(rows)
        return
    import pandas as pd

    from qxor_qiskit.display import Table

    frame = pd.DataFrame(rows).map(lambda cell: ", ".join(cell) if isinstance(cell, list) else cell)
    print_table(Table("list", caption, frame))
