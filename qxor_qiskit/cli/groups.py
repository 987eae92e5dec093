"""Options that are used together. A command takes a whole group as one argument."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from qxor_qiskit.cli import common

if TYPE_CHECKING:
    from numpy import ndarray
    from pandas import DataFrame

    from qxor_qiskit.io.csv.cells import TableFormat
    from qxor_qiskit.io.time_columns import Timing


def _of_table(text: str) -> object:
    return Option(help=text, rich_help_panel="Reading the table")


def _of_times(text: str, *flags: str) -> object:
    return Option(*flags, help=text, rich_help_panel="The times of a series")


@dataclass
class RunOptions:
    """Where a model runs."""

    settings: common.Settings = None
    backend: common.Backend = None
    shots: common.Shots = None
    seed: Annotated[
        int | None,
        Option(min=0, help="Seeds weights, folds and shots. Default: the model's, or 0."),
    ] = None
    yes: common.Yes = False
    resubmit: common.Resubmit = False


@dataclass
class FileOptions:
    """How to parse a file, where that cannot be detected."""

    sheet: Annotated[str | None, _of_table("The workbook's sheet, if it has several.")] = None
    header: Annotated[
        bool | None, _of_table("Whether the first row names the columns. Default: find out.")
    ] = None
    encoding: Annotated[str, _of_table("The file's text encoding.")] = "utf-8-sig"
    decimal: Annotated[str | None, _of_table("The decimal mark, if that is in doubt.")] = None
    missing: Annotated[
        list[str] | None, _of_table("A code for a gap, such as -999, or none. May be repeated.")
    ] = None

    def table_format(self) -> "TableFormat":
        from qxor_qiskit.io.csv.cells import TableFormat

        return TableFormat(self.encoding, self.decimal, self.sheet, self.header, self.missing or ())


@dataclass
class TimeOptions:
    """The times of a series, where they cannot be found."""

    time: Annotated[
        list[str] | None,
        _of_times("The column of times, or none. May be repeated. Default: find out."),
    ] = None
    time_format: Annotated[str | None, _of_times("How dates are written, such as %d/%m/%Y.")] = None
    by: Annotated[str | None, _of_times("A column that tells several series apart.")] = None
    allow_gaps: Annotated[bool, _of_times("Close up gaps in the rows.", "--allow-gaps")] = False

    def timing(self) -> "Timing":
        from qxor_qiskit.io.time_columns import Timing

        return Timing(self.time or (), self.time_format, self.by, self.allow_gaps)

    def refuse(self) -> None:
        """For a model that is not of a time series."""
        if self != TimeOptions():
            raise ValueError("options for times have no effect, as this is no model of a series")


@dataclass
class TableOptions(FileOptions):
    """How a file becomes training data."""

    ignore: Annotated[
        list[str] | None, _of_table("A column to leave out, such as an id. May be repeated.")
    ] = None
    columns: Annotated[
        list[str] | None, _of_table("An input column, in place of all. May be repeated.")
    ] = None
    categorical: Annotated[
        list[str] | None, _of_table("A column whose numbers are categories. May be repeated.")
    ] = None

    def read(self, path: Path, target: str, numeric: bool | None) -> tuple["DataFrame", "ndarray"]:
        """The inputs and the target. `numeric=None` infers whether the target is a quantity."""
        from qxor_qiskit.io.csv.reading import read_training_data

        return read_training_data(
            path,
            target,
            ignore=self.ignore or (),
            columns=self.columns or (),
            categorical=self.categorical or (),
            numeric_target=numeric,
            form=self.table_format(),
            note=common.note,
        )


@dataclass
class StudyOptions(TableOptions):
    """What all the study commands take."""

    data: Annotated[Path | None, Option(help="A table, in place of XOR. Needs --target.")] = None
    target: Annotated[str | None, Option(help="The column to predict.")] = None
    settings: common.Settings = None
    shots: common.Shots = None
    seed: common.Seed = 0
    hardware: Annotated[
        bool, Option("--hardware", help="Really run on remote backends, after the plan.")
    ] = False
    jobs: Annotated[int | None, Option(help="Worker processes; -1 is one a core.")] = None
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None
    checkpoint: Annotated[
        Path | None,
        Option(help="Keep finished cells in this folder. Default: until the study ends."),
    ] = None
    report: common.Report = None
    json: common.Json = False
    yes: common.Yes = False
    resubmit: common.Resubmit = False


def as_command(command: Callable[..., None]) -> Callable[..., None]:
    """`command` as Typer needs it: with each field of its dataclass arguments as an option.

    Its jobs stay resumable until all its output is delivered, so that a full disk or a kill at
    the last moment costs no second payment.
    """
    given = inspect.signature(command, eval_str=True).parameters
    groups = {k: one.annotation for k, one in given.items() if bool(is_dataclass(one.annotation))}
    members = {name: inspect.signature(group).parameters.values() for name, group in groups.items()}
    flat = [member for name, one in given.items() for member in members.get(name, [one])]

    @wraps(command)
    def run(**values: object) -> None:
        from qxor_qiskit.execution.jobs.resuming import resumable

        settings = values.get("settings")
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        try:
            with resumable():
                command(**values)
                sys.stdout.flush()
        except TypeError as error:
            if not isinstance(settings, list) or not settings:
                raise
            listed = " ".join(settings)
            raise ValueError(
                f"a value of `--set` has the wrong type ({listed}): {error}"
            ) from error

    signature = inspect.Signature([one.replace(kind=one.KEYWORD_ONLY) for one in flat])
    run.__signature__ = signature  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in flat}
    return run
