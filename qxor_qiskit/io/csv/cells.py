"""An open table: its columns, and its cells as text, a block at a time."""

import difflib
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from pathlib import Path
from typing import NamedTuple

from qxor_qiskit.io.csv.header import could_name_rows, find_start
from qxor_qiskit.io.csv.notes import Note, Tally
from qxor_qiskit.io.csv.parsing import NumberReader, fold, is_date, is_number, is_word
from qxor_qiskit.io.csv.sources import NumberedRow, open_source
from qxor_qiskit.io.gap_codes import with_gaps

BLOCK_CELLS = 200_000
_MOST_FOOTNOTES = 50
_BY_NUMBER = re.compile(r"(?:column )?([1-9]\d*)")


@dataclass(frozen=True)
class TableFormat:
    """How to parse a file. A field that is None is detected."""

    encoding: str = "utf-8-sig"
    decimal: str | None = None
    sheet: str | None = None
    header: bool | None = None
    # What else marks a gap.
    missing: Sequence[str] = ()


USUAL_FORMAT = TableFormat()


class Block(NamedTuple):
    """Rows as one flat list: a list for each would keep the garbage collector busy."""

    lines: list[int]
    cells: list[str]

    def column(self, index: int) -> list[str]:
        return self.cells[index :: len(self.cells) // len(self.lines)]

    def only(self, kept: list[bool]) -> "Block":
        width = len(self.cells) // len(self.lines)
        cells = compress(self.cells, (keep for keep in kept for _ in range(width)))
        return Block(list(compress(self.lines, kept)), list(cells))


@dataclass(frozen=True)
class Sheet:
    """An open table, positioned at its first row of data. A column with no name has the name ""."""

    names: list[str]
    rows: Iterator[NumberedRow]
    numbers: NumberReader
    note: Note
    separator: str | None = ","
    # None without a header.
    header_line: int | None = None

    def column(self, name: str, by_number: bool = True) -> int:
        """The place of the column called `name`. Failing that, "3" or "column 3" is the third."""
        found = self._places[0].get(name) or self._places[1].get(fold(name), [])
        if len(found) > 1:
            raise ValueError(f"{len(found)} columns are named {name!r}; rename all but one")
        if found:
            return found[0]
        titles = [self.title(index) for index in range(len(self.names))]
        number = _BY_NUMBER.fullmatch(fold(name))
        if by_number and number and int(number[1]) <= len(titles):
            return int(number[1]) - 1
        if self.header_line is None:
            raise ValueError(
                f"there is no header, and so no column {name!r}; its columns go by their numbers, "
                f"1 to {len(titles)}. If the first row is a header, pass --header"
            )
        close = difflib.get_close_matches(name, titles, n=1)
        shown = ", ".join(map(repr, titles[:20])) + (", ..." if len(titles) > 20 else "")
        raise ValueError(
            f"there is no column {name!r}; the header in row {self.header_line} has {shown}"
            + (f". Did you mean {close[0]!r}?" if close else "")
        )

    @cached_property
    def _places(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """The columns by their titles, and by their folded titles."""
        exact, folded = defaultdict(list), defaultdict(list)
        for index in range(len(self.names)):
            exact[self.title(index)].append(index)
            folded[fold(self.title(index))].append(index)
        return exact, folded

    def title(self, index: int) -> str:
        return self.names[index] or f"column {index + 1}"

    def has_row_names(self, first_cells: list[str]) -> bool:
        """Whether the first column, which begins with these cells, is R's or pandas' index."""
        return bool(self.header_line) and not self.names[0] and could_name_rows(first_cells)

    def place(self, block: Block, row: int, column: int) -> str:
        return f"row {block.lines[row]}, column {self.title(column)!r}"

    def blocks(self) -> Iterator[Block]:
        """The rows, each as wide as the header, a bounded number at a time."""
        width, names = len(self.names), self.names
        lines: list[int] = []
        cells: list[str] = []
        short, empty, repeated, found = Tally(), Tally(), Tally(), False
        last_line, last = math.inf, names
        words = set(filter(is_word, names))
        last_named = max((at for at, name in enumerate(names) if name in words), default=0)
        for line, row in self._above_footnotes():
            # A row with a line break in a cell takes several lines.
            if line > last_line + 1 and not re.search("[\r\n]", "".join(last)):
                empty.add(range(int(last_line) + 1, line))
            last_line, last = line, row
            if len(row) != width:
                row = self._fitted(line, row, short)
            if row[last_named].strip() in words and self._is_header(line, row):
                repeated.add([line])
                continue
            lines.append(line)
            cells += row
            if len(cells) >= BLOCK_CELLS:
                yield Block(lines, cells)
                lines, cells, found = [], [], True
        if lines:
            yield Block(lines, cells)
        elif not found:
            raise ValueError("there are no rows below the header")
        if empty.count:
            self.note(f"Skipped {empty.of('empty row')}.")
        if repeated.count:
            self.note(f"Skipped {repeated.of('repeated header')}.")
        if short.count:
            self.note(f"Took the missing cells for gaps in {short.of('short row')}.")

    def _is_header(self, line: int, row: list[str]) -> bool:
        """Files that were joined end to end repeat their header, and its byte order mark."""
        found, names = ([fold(cell).strip('"') for cell in one] for one in (row, self.names))
        if found != names and sorted(found) == sorted(names):
            raise ValueError(f"row {line} repeats the header, with its columns in another order")
        return found == names

    def _above_footnotes(self) -> Iterator[NumberedRow]:
        """The rows, but for those at the end that hold only a remark, such as the source."""
        held: list[NumberedRow] = []
        above: list[str] = []
        for numbered in self.rows:
            row = numbered[1]
            may_be_remark = len(row) < 2 or not row[1] or "#" in row[0]
            if may_be_remark and len(held) < _MOST_FOOTNOTES and self._is_remark(row, above):
                held.append(numbered)
                continue
            if held:
                yield from held
                held = []
            above = row
            yield numbered
        if held:
            self.note(f"Skipped the text from row {held[0][0]} on.")

    def _is_remark(self, row: list[str], above: list[str]) -> bool:
        if not above or len(self.names) < 2 or not is_word(row[0]):
            return False
        if row[0].partition(" ")[0] == "#":
            return not above[0].startswith("#")
        # In a column of text, a lone word is a row with gaps, unless it lacks the separators.
        is_cut = self.separator is not None and len(row) < len(above)
        is_unlike = is_number(above[0]) or is_date(above[0])
        return not "".join(row[1:]).strip() and (is_cut or is_unlike) and not is_date(row[0])

    def _fitted(self, line: int, row: list[str], short: Tally) -> list[str]:
        width = len(self.names)
        # Between spaces, nothing shows which cell a short row lacks.
        if "".join(row[width:]).strip() or self.separator == " ":
            has = "the table" if self.header_line is None else "the header"
            hint = f"; a value that contains {self.separator!r} needs quotes"
            hint = hint if len(row) > width else "; write NA for a gap"
            raise ValueError(
                f"row {line} has {len(row)} cells, but {has} has {width}"
                + hint * bool(self.separator)
            )
        if (
            self.separator
            and len(row) < width
            and (self.header_line is None or any(self.names[len(row) :]))
        ):
            short.add([line])
        return row[:width] + [""] * (width - len(row))


@contextmanager
def open_sheet(
    path: Path, expected: Iterable[str], form: TableFormat, note: Note
) -> Iterator[Sheet]:
    """Open a table whose header should have the `expected` names. Errors name the file."""
    wanted = {fold(name) for name in expected}
    try:
        with open_source(path, wanted, form.encoding, form.sheet, form.decimal, note) as source:
            titles, headings, names = find_start(source, wanted, form.header)
            line, first = source.head[titles]
            if titles:
                note(f"Skipped the text above row {line}.")
            if names is None:
                note("There is no header, so the columns go by their numbers.")
            elif headings > 1:
                note(f"Skipped the further headings below row {line}.")
            rows = with_gaps(chain(source.head[titles + headings :], source.rest), form.missing)
            numbers = NumberReader(source.separator, form.decimal)
            header_line = None if names is None else line
            yield Sheet(
                names or [""] * len(first), rows, numbers, note, source.separator, header_line
            )
    except UnicodeError:
        raise ValueError(
            f"{path} is not {form.encoding.removesuffix('-sig')} text; save it as CSV UTF-8, "
            "or name its encoding, such as --encoding cp1252 or --encoding utf-16"
        ) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def real_names(names: Iterable[str]) -> list[str]:
    """The `names` that are not column numbers. Four digits, such as a year, count as a name."""
    return [name for name in names if not re.fullmatch(r"column \d+|\d{1,3}", fold(name))]
