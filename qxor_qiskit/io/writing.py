"""Writing files safely: none replaces a file of another kind, and CSV text is never a formula."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from qxor_common.files import FileKind

if TYPE_CHECKING:
    from pandas import DataFrame

_NUMBER = re.compile(r"[+-]?\d+\.?\d*(?:[eE][+-]?\d+)?")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


MODEL_FILE = FileKind("a model file", r'\A\s*\{\s*"format"\s*:\s*"qxor-model"')
QASM_FILE = FileKind("an OpenQASM file", r"\A(?:\s|//.*\n)*OPENQASM\s")


def csv_file(name: str, columns: Sequence[str]) -> FileKind:
    """The kind of CSV file that has these columns."""
    return FileKind(name, rf"\A{re.escape(','.join(columns))}\n")


def csv_lines(columns: Iterable[Sequence[object]]) -> str:
    """Columns as lines of CSV. Before Python 3.13, `csv` leaves a carriage return unquoted."""
    # A line with nothing on it would not count as a row.
    return "".join(
        (",".join(row) or '""') + "\n" for row in zip(*map(_written, columns), strict=True)
    )


def to_csv(frame: "DataFrame") -> str:
    """`frame` as CSV, without its index."""
    cells = frame.astype(object).where(frame.notna(), "")
    return csv_lines([str(name), *column.tolist()] for name, column in cells.items())


def _written(cells: Sequence[object]) -> Iterable[str]:
    if not isinstance(cells[0], str):
        return map(str, cells)
    texts = list(map(str, cells))
    return map({text: _quoted(text) for text in set(texts)}.__getitem__, texts)


def _quoted(text: str) -> str:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    if text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
