"""Options and output that commands share. Importing this loads nothing heavy."""

from __future__ import annotations

import ast
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, BadParameter, Option, confirm

from qxor_common.checks import invalid
from qxor_common.files import check_writable

if TYPE_CHECKING:
    from rich.progress import Progress as Bars

    from qxor_common.progress import Progress
    from qxor_qiskit.display import Table
    from qxor_qiskit.execution.cost import Plan
    from qxor_qiskit.io.writing import FileKind

Number = TypeVar("Number", int, float)
# The progress bars on the terminal, kept here so that a prompt can pause them.
_BARS: ContextVar[Bars | None] = ContextVar("bars", default=None)

# What `--model` takes, and the estimator that each stands for.
MODELS = {
    "qelm": "QELMClassifier",
    "qelm-cv": "QELMClassifierCV",
    "vqc": "VQCClassifier",
    "regressor": "QELMRegressor",
    "regressor-cv": "QELMRegressorCV",
    "vqc-regressor": "VQCRegressor",
}


def _check_kind(kind: str | None) -> str | None:
    if kind not in (None, *MODELS):
        raise BadParameter(f"{kind!r} is not one of {', '.join(MODELS)}")
    return kind


def _parse_shots(text: str) -> int | str:
    return text if text == "auto" else int(text)


def _make_folder(folder: Path | None) -> Path | None:
    """An unusable folder should fail before the measurements, not after them."""
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(folder / "report.html")
    return folder


Backend = Annotated[
    str | None, Option(help="Where to run, such as aer, fake:fez or run.qxm. See `qxor backends`.")
]
Shots = Annotated[
    Any,
    Option(parser=_parse_shots, metavar="N|auto", help="For each row and basis. Hardware: auto."),
]
Seed = Annotated[int, Option(min=0, help="Seeds weights, folds and simulated shots.")]
Data = Annotated[Path, Argument(help="A table: CSV or text, perhaps compressed, .xlsx or Parquet.")]
Model = Annotated[Path, Argument(help="A model file, from `qxor fit` or `save_model`.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Use remote hardware without asking.")]
Resubmit = Annotated[
    bool,
    Option("--resubmit", help="Send a job again, and maybe pay twice, if its fate is unknown."),
]
Report = Annotated[
    Path | None,
    Option(callback=_make_folder, help="Folder for an HTML report, and its tables as CSV."),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="A model parameter or execution option. May be repeated.",
    ),
]
Target = Annotated[str, Option(help="The column to predict: its name or its number.")]
Kind = Annotated[
    str | None,
    Option(
        callback=_check_kind,
        metavar="KIND",
        help=f"One of {', '.join(MODELS)}. Regressors predict a number, and -cv tunes itself.",
    ),
]


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """`--set time=1.5 --set encoding=dense` as keyword arguments."""
    pairs = (split_setting("--set", "NAME=VALUE", setting) for setting in settings or ())
    return {name: parse_value(text) for name, text in pairs}


def split_setting(option: str, form: str, setting: str) -> tuple[str, str]:
    name, equals, text = setting.partition("=")
    if not equals:
        raise invalid(option, form, setting)
    return name, text


def parse_value(text: str) -> object:
    """A Python literal, or else the text itself."""
    is_keyword = text.capitalize() in ("True", "False", "None")
    try:
        return ast.literal_eval(text.capitalize() if is_keyword else text)
    except (ValueError, SyntaxError):
        return text


def parse_list(option: str, text: str, kind: type[Number]) -> list[Number]:
    try:
        return [kind(item) for item in text.split(",")]
    except ValueError:
        raise ValueError(f"`{option}` must be numbers between commas, but is {text!r}") from None


def check_output(path: Path, source: Path | None = None, kind: FileKind | None = None) -> None:
    """Refuse, before any work, an output that would replace `source` or a file of another kind."""
    if source is not None and path.exists() and path.samefile(source):
        raise ValueError(f"the output would overwrite the input {source}; choose another name")
    (kind.check_output if kind else check_writable)(path)


def note(text: str) -> None:
    """Tell the user something, away from the results on standard output."""
    print(text, file=sys.stderr)


def confirm_remote(plan: Plan | str, *, remote: bool, yes: bool) -> None:
    """Show what remote hardware would spend, and go on only with the user's consent."""
    if not remote:
        return
    note(f"Plan: {plan}")
    if yes:
        return
    if not sys.stdin.isatty():
        raise ValueError("this would use remote hardware; pass --yes to agree to the plan above")
    confirm("Run this on remote hardware?", abort=True, err=True)


def resubmission(is_allowed: bool) -> bool | Callable[[str], bool]:
    """The execution option for `--resubmit`. Without it a terminal asks, and a script stops."""
    return is_allowed or (sys.stdin is not None and sys.stdin.isatty() and _ask_to_resubmit)


def _ask_to_resubmit(question: str) -> bool:
    bars = _BARS.get()
    is_drawing = bars is not None and bars.live.is_started
    if bars and is_drawing:
        bars.stop()
    is_agreed = confirm(f"{question} Send it again?", err=True)
    if bars and is_drawing:
        bars.start()
    return is_agreed


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A progress callback that draws a bar for each running stage, on a terminal."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    tasks: dict[str, progress.TaskID] = {}

    def report(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            # Starting late leaves the terminal free for a question about the plan.
            bars.start()
            tasks[stage] = bars.add_task(stage, visible=False)
        # A finished bar goes at once, or the next line of output would join it.
        ended = done >= total
        bars.update(tasks[stage], completed=done, total=total, visible=not ended, refresh=ended)

    token = _BARS.set(bars)
    try:
        yield report
    finally:
        _BARS.reset(token)
        if tasks and console.is_terminal:
            bars.stop()


def print_table(table: Table) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    console.print(table.caption)
    rows = table.rows
    texts = [[name, *(row[at] for row in rows)] for at, (name, _) in enumerate(table.columns)]
    widths, gap = _column_widths(texts, console.width)
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, gap - 1, 0, 0))
    for (name, numeric), width in zip(table.columns, widths, strict=True):
        grid.add_column(name, justify="right" if numeric else "left", width=width)
    for row in rows:
        grid.add_row(*row)
    # Let a table that is too wide overflow. Rich would cut it off.
    console.width = max(console.width, sum(widths) + gap * len(widths))
    console.print(grid, "")
    if (hidden := len(table.frame) - table.max_rows) > 0:
        console.print(f"({hidden} more rows)")


def _column_widths(columns: list[list[str]], room: int) -> tuple[list[int], int]:
    """Widths that fit `room` if wrapping between words can do that, and the gap between columns."""
    widths = [max(map(len, texts)) or 1 for texts in columns]
    least = [max(map(len, " ".join(texts).split()), default=1) for texts in columns]
    gaps = len(columns) - 1
    gap = 2 if sum(least) + 2 * gaps <= room else 1
    while sum(widths) + gap * gaps > room and widths != least:
        widths[max(range(len(widths)), key=lambda at: widths[at] - least[at])] -= 1
    return widths, gap


def print_json(document: object) -> None:
    """Print strict JSON: DataFrames as records, arrays as lists, NaN and infinity as null."""

    def convert(value: Any) -> object:
        if hasattr(value, "to_dict") and hasattr(value, "columns"):
            return value.astype(object).where(value.notna(), None).to_dict("records")
        if isinstance(value, complex):
            return {"real": value.real, "imag": value.imag}
        return value.tolist() if hasattr(value, "tolist") else str(value)

    strict = json.loads(json.dumps(document, default=convert), parse_constant=lambda _: None)
    print(json.dumps(strict, indent=2))
