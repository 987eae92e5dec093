"""Writing files safely: none replaces a file of another kind, and CSV text is never a formula."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from qxor_common.files import check_writable

if TYPE_CHECKING:
    from pandas import DataFrame

# Enough to get past the comments that a person may have put at the top.
_OPENING_BYTES = 2**16
_NUMBER = re.compile(r"[+-]?\d+\.?\d*(?:[eE][+-]?\d+)?")
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


@dataclass(frozen=True)
class FileKind:
    """A kind of file, recognised by a `pattern` near its start."""

    name: str
    pattern: str

    def check_output(self, path: str | os.PathLike[str]) -> None:
        """Refuse a path that cannot be written, or that holds anything but a file of this kind."""
        target = check_writable(path)
        if not target.exists():
            return
        if target.is_file():
            with target.open(encoding="utf-8-sig", errors="replace") as file:
                opening = file.read(_OPENING_BYTES)
            if not opening or re.search(self.pattern, opening):
                return
        raise FileExistsError(
            f"{path} exists and is not {self.name}, so it is not replaced; choose another name"
        )


MODEL_FILE = FileKind("a model file", r'\A\s*\{\s*"format"\s*:\s*"qxor-model"')
QASM_FILE = FileKind("an OpenQASM file", r"\A(?:\s|//.*\n)*OPENQASM\s")
DEVICE_FILE = FileKind("a device file", r"(?m)^\s*(?:\[\[spins]]|spins\s*=\s*\[\s*\{)")
PULSE_FILE = FileKind("a .spinq pulse file", r'(?s)\A\s*\{.*"channel1_pulse"')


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
