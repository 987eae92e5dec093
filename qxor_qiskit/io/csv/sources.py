"""The rows of a text file or of an .xlsx workbook, as text.

pandas is not used here: it cannot tell in which row a cell stood, and it silently takes the first
column for an index when rows are longer than the header.
"""

import csv
import io
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from qxor_common.checks import invalid
from qxor_qiskit.io.csv.notes import Note, Tally
from qxor_qiskit.io.csv.parsing import fold, is_number
from qxor_qiskit.io.formats import open_unpacked

if TYPE_CHECKING:
    from _csv import Reader

    from openpyxl import Workbook
    from openpyxl.worksheet.worksheet import Worksheet

# In order of preference. A space stands for any run of spaces and tabs.
SEPARATORS = ",;\t| "
_LEAST_HEAD_ROWS, _HEAD_CHARACTERS = 20, 200_000
_ZIP = b"PK\x03\x04"

MAX_WORKBOOK_BYTES = 2**28
HEAD_ROWS = 200

# A row's number, as a spreadsheet counts, and its cells.
NumberedRow = tuple[int, list[str]]


@dataclass(frozen=True)
class Source:
    """The rows that hold anything: the `head`, stripped, and the `rest`."""

    head: list[NumberedRow]
    rest: Iterator[NumberedRow]
    # None for a workbook.
    separator: str | None
    opens_with_quote: bool = False


@contextmanager
def open_source(
    path: Path, names: set[str], encoding: str, sheet: str | None, decimal: str | None, note: Note
) -> Iterator[Source]:
    """Open `path`. The folded column `names` help to tell its separator or sheet."""
    with open_unpacked(path) as file:
        if file.peek(4).startswith(_ZIP):
            with closing(workbook_rows(file, sheet, names, note)) as rows:
                head = _stripped(islice(rows, HEAD_ROWS))
                width = max((len(cells) for _, cells in head), default=0)
                padded = [(line, cells + [""] * (width - len(cells))) for line, cells in head]
                yield Source(padded, rows, None)
            return
        if sheet is not None:
            raise ValueError("`--sheet` is for workbooks, but this is a text file")
        try:
            text = io.TextIOWrapper(file, encoding, newline="")
        except LookupError:
            raise invalid("encoding", "a text encoding such as cp1252", encoding) from None
        # Of a very wide table, fewer rows will do.
        lines = list(islice(text, _LEAST_HEAD_ROWS))
        n_rows = min(
            HEAD_ROWS, max(len(lines), _HEAD_CHARACTERS // max(map(len, lines), default=1))
        )
        lines += islice(text, n_rows - len(lines))
        separator = max(SEPARATORS, key=lambda one: _merit(lines, one, names))
        separator = ";" if _has_only_decimal_commas(lines, decimal) else separator
        rest = _text_rows(chain(lines, text), separator, _is_strict(lines, separator), note)
        head = _stripped(islice(rest, n_rows))
        yield Source(head, rest, separator, any(line[0] == '"' for line in lines[-1:]))


def usual_width(rows: list[list[str]]) -> int:
    """The commonest number of cells, lower down, where there are no titles."""
    return Counter(map(len, reversed(rows[len(rows) // 2 :]))).most_common(1)[0][0]


def workbook_rows(
    file: BinaryIO, sheet: str | None, names: set[str], note: Note
) -> Generator[NumberedRow, None, None]:
    """The rows that hold anything. The folded column `names` help to tell the sheet."""
    try:
        with zipfile.ZipFile(file) as archive:
            # zipfile never unpacks more than the size that an entry states.
            size = sum(entry.file_size for entry in archive.infolist())
        if size > MAX_WORKBOOK_BYTES:
            raise ValueError(
                f"it would unpack to {size / 2**20:,.0f} MiB, and the limit for a workbook is "
                f"{MAX_WORKBOOK_BYTES / 2**20:,.0f} MiB; save it as CSV"
            )
        blanks: list[tuple[int, int]] = []
        with closing(_load(file, values=True)) as book:
            title = _choose_sheet(book, sheet, names)
            yield from _sheet_rows(book[title], blanks)
        if blanks and (unsaved := _unsaved_formulas(file, title, blanks)).count:
            note(
                f"Formulas have no saved value in {unsaved.of('row')}, and count as gaps. To "
                "compute them, open the workbook in a spreadsheet program and save it."
            )
    except (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError) as error:
        raise ValueError(f"it is a damaged workbook, or not in .xlsx format: {error}") from None


def _stripped(rows: Iterable[NumberedRow]) -> list[NumberedRow]:
    return [(line, [cell.strip() for cell in cells]) for line, cells in rows]


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> "Reader":
    if separator == " ":
        # R's write.table puts a backslash before a quote.
        lines = (line.strip().replace("\t", " ").replace('\\"', '""') + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _merit(lines: list[str], separator: str, names: set[str]) -> tuple[float, ...]:
    """A sort key for how well `separator` splits the lines into a table."""
    try:
        rows = [row for row in _reader(lines, separator) if "".join(row).strip()]
    except csv.Error:
        rows = []
    if not rows:
        return (-1,)
    width, body = usual_width(rows), rows[len(rows) // 2 :]
    is_table = width > 1 and 2 * sum(len(row) == width for row in body) >= len(body)
    if separator == " " and not is_table:
        return (-1,)
    # One name above values with spaces in them is one column, unless R quoted it.
    headers = [row for row in rows if len(row) > 1 or separator != " " or lines[-1][0] == '"']
    matches = max(len(names.intersection(map(fold, row))) for row in headers) if names else 0
    cells = [cell for row in body[-10:] for cell in row if cell.strip()]
    numbers = is_table * sum(map(is_number, cells)) / len(cells)
    # Commas and spaces also occur in numbers and text. The others hardly do, in every row.
    regularity = is_table * sum(len(row) == width for row in rows) / len(rows)
    is_telling = regularity > 0.8 and (separator == ";" or (separator in "\t|" and numbers > 0))
    return matches, is_table, is_telling, numbers, regularity


def _has_only_decimal_commas(lines: list[str], decimal: str | None) -> bool:
    """Whether it is one column of numbers such as 0,25. A zero as in 1,05 or -0,5 shows that."""
    found = [line.strip() for line in lines if "," in line]
    if not found or not all(re.fullmatch(r"[+-]?\d+,\d+([eE][+-]?\d+)?", one) for one in found):
        return False
    return decimal == "," if decimal else any(re.search(r",0\d|^-0,", one) for one in found)


def _is_strict(lines: list[str], separator: str) -> bool:
    """Whether quotes enclose whole cells, as opposed to `"a" , "b"` and the like."""
    closed = (line for line in lines if line.count('"') % 2 == 0)
    try:
        return all(list(_reader([line], separator, True)) for line in closed)
    except csv.Error:
        return False


def _text_rows(
    lines: Iterable[str], separator: str, strict: bool, note: Note
) -> Iterator[NumberedRow]:
    """A stray quote would swallow the rows below it, so it is an error."""
    reader = _reader(lines, separator, strict)
    line, joined = 1, Tally()
    try:
        for row in reader:
            if reader.line_num > line:
                if not strict or _holds_rows(row, separator):
                    raise csv.Error(f"it runs on into row {reader.line_num}")
                joined.add([line])
            if row and (row[0].strip() or "".join(row).strip()):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"row {line} seems to have a stray quote: {error}") from None
    if joined.count:
        note(f"Quotes join several lines in {joined.of('row')}.")


def _holds_rows(row: list[str], separator: str) -> bool:
    """Whether a cell runs from one stray quote to another, lower in the same column."""
    between = len(row) - 1
    for at, cell in enumerate(row if between and separator != " " else ()):
        # In prose, a space follows a comma.
        counts = [line.count(separator) - line.count(separator + " ") for line in cell.split("\n")]
        if counts == [between - at, *[between] * (len(counts) - 2), at] and len(counts) > 1:
            return True
    return False


def _load(file: BinaryIO, values: bool) -> "Workbook":
    import openpyxl

    # It warns of styles and extensions, which do not concern the values.
    with warnings.catch_warnings(action="ignore"):
        return openpyxl.load_workbook(file, read_only=True, data_only=values, keep_links=False)


def _unsaved_formulas(file: BinaryIO, title: str, blanks: list[tuple[int, int]]) -> Tally:
    """The rows where one of the `blanks` is a formula. Scripts write those without a value."""
    with closing(_load(file, values=False)) as book:
        book[title].reset_dimensions()
        rows = book[title].iter_rows(max_row=blanks[-1][0])
        formulas = {(c.row, c.column) for row in rows for c in row if c.data_type == "f"}
    unsaved = Tally()
    unsaved.add(sorted({line for line, _ in formulas.intersection(blanks)}))
    return unsaved


def _choose_sheet(book: "Workbook", name: str | None, columns: set[str]) -> str:
    """The sheet that was named, or else the only one that has the columns."""
    if not (titles := [sheet.title for sheet in book.worksheets]):
        raise ValueError("it has no sheet, or is in Strict Open XML; save it as plain .xlsx")
    if name is None:
        visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
        heads = {sheet.title: list(islice(_sheet_rows(sheet, []), HEAD_ROWS)) for sheet in visible}
        found = [
            title
            for title, head in heads.items()
            if any(len(row) > 1 and columns <= set(map(fold, row)) for _, row in head)
        ]
        found = found or [title for title, head in heads.items() if head] or titles[:1]
    else:
        found = [title for title in titles if fold(title) == fold(name)]
        found = found or [title for at, title in enumerate(titles, 1) if name == str(at)]
    if len(found) != 1:
        cause = "it has several sheets" if name is None else f"it has no sheet {name!r}"
        raise ValueError(f"{cause}; give --sheet one of {', '.join(map(repr, found or titles))}")
    return found[0]


def _sheet_rows(sheet: "Worksheet", blanks: list[tuple[int, int]]) -> Iterator[NumberedRow]:
    """`blanks` gets the row and column of each cell that is stored, but has no value."""
    from openpyxl.cell.read_only import EMPTY_CELL

    # Some programs state a wrong extent, which would cut rows off.
    sheet.reset_dimensions()
    for line, row in enumerate(sheet.iter_rows(), 1):
        cells = [_cell_text(cell.value) for cell in row]
        if "" in cells:
            blanks += (
                (line, at)
                for at, cell in enumerate(row, 1)
                if cell is not EMPTY_CELL and cell.value is None and cell.data_type == "n"
            )
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield line, cells


def _cell_text(value: object) -> str:
    """As Excel would write it to a CSV file, but with every digit."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)
