"""Where a table starts, and whether its first row names the columns."""

import re
from typing import NamedTuple

from qxor_qiskit.io.csv.parsing import fold, is_number, is_word
from qxor_qiskit.io.csv.sources import Source, usual_width

_FRACTION = re.compile(r"[+-]?\d*[.,]\d*[1-9]\d*(?:[eE][+-]?\d+)?")


class TableStart(NamedTuple):
    """The numbers of rows above the table and in its header, and the names if it has one."""

    titles: int
    headings: int
    names: list[str] | None


def find_start(source: Source, wanted: set[str], header: bool | None) -> TableStart:
    """`wanted` are folded names that the header should have. `header=None` is to find out."""
    if not source.head:
        raise ValueError("the file is empty")
    head = _Head(source)
    at = None if header is False else head.row_with(wanted)
    if at is not None and (header or not head.is_sample(at, wanted)):
        has_header = True
    else:
        at, has_header = head.guess(header, must_have_names=bool(wanted))
    if header is None and (lost := next(filter(head.is_like_data, range(at)), None)) is not None:
        raise ValueError(
            f"row {source.head[lost][0]} looks like data, but stands above the table in row "
            f"{source.head[at][0]}; move it below the header, or pass --header to skip it"
        )
    if not has_header:
        return TableStart(at, 0, None)
    return TableStart(at, head.headings(at), head.names(at))


def could_name_rows(cells: list[str]) -> bool:
    """R and pandas write row names that all differ and have no fractions."""
    return all(cells) and len(set(cells)) == len(cells) and not any(map(_FRACTION.fullmatch, cells))


class _Head:
    """The first rows of a file. Its lower half shows which columns hold numbers."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.rows = [cells for _, cells in source.head]
        self.width = usual_width(self.rows)
        self.body = [row for row in self.rows[len(self.rows) // 2 :] if len(row) == self.width]
        columns = [column[-20:] for column in zip(*self.body, strict=True)]
        self.used = sum(map(any, columns))
        self.numeric = [
            at
            for at, column in enumerate(columns)
            if sum(map(is_number, column)) >= max(1, sum(map(is_word, column)))
        ]

    def row_with(self, wanted: set[str]) -> int | None:
        """The row with the most `wanted` names. A title that has one too is narrower."""
        merits = [
            (
                len(wanted.intersection(map(fold, row))),
                self._is_full(row),
                sum(map(is_word, row)),
                -at,
            )
            for at, row in enumerate(self.rows if wanted else ())
        ]
        matches, *_, at = max(merits, default=(0, 0))
        return -at if matches else None

    def is_sample(self, at: int, wanted: set[str]) -> bool:
        """Whether the names that this row matched are really values of a row of data."""
        row = self.rows[at]
        matched = [column for column, cell in enumerate(row) if fold(cell) in wanted]
        is_value = all(is_number(row[column]) or self._recurs(at, column) for column in matched)
        return (
            self.is_like_data(at) and is_value and (len(wanted) == 1 or len(matched) < len(wanted))
        )

    def is_like_data(self, at: int) -> bool:
        numbers, words = self._over_numbers(self.rows[at])
        return len(self.rows[at]) == self.width and numbers > 0 and words == 0

    def guess(self, header: bool | None, must_have_names: bool) -> tuple[int, bool]:
        """The table's first row and whether it is a header, from the kinds of cell alone."""
        at = next((at for at in range(len(self.rows)) if self._may_be_data(at)), None)
        at = max(0, len(self.rows) - 1) if at is None else at
        if at and self._is_full(self.rows[at - 1]):
            at -= 1
        if header is None:
            header = self._is_header(at, must_have_names)
        # With no header below it, a lone word in a column of text is a row with gaps.
        while not header and at and len(self.rows[at - 1]) == self.width and 0 not in self.numeric:
            at -= 1
        return at, header

    def _is_header(self, at: int, must_have_names: bool) -> bool:
        row = self.rows[at]
        numbers, words = self._over_numbers(self.names(at))
        found: bool | None
        if self._counts_columns(row):
            found = any(map(_FRACTION.fullmatch, (c for one in self.body for c in one))) or None
        elif numbers or words:
            found = None if numbers and words else bool(words)
        else:
            recurring = sum(self._recurs(at, column) for column in range(len(row)))
            found = False if 2 * recurring >= len(row) else None
        if found is None and not must_have_names:
            raise ValueError(
                f"row {self.source.head[at][0]} may be a header or may be data; say which with "
                "--header or --no-header"
            )
        return found is not False

    def names(self, at: int) -> list[str]:
        row = self.rows[at]
        if self.source.separator == " " and row[0] == "#" and len(row) == self.width + 1:
            return row[1:]
        below = self.rows[at + 1 :]
        if (
            below
            and all(len(one) == len(row) + 1 for one in below)
            and any(one[-1] for one in below)
        ):
            # R's write.table gives the row names no heading. An unquoted decimal comma looks alike.
            first = [one[0] for one in below]
            counts = len(first) > 2 and first == [str(n + 1) for n in range(len(first))]
            is_plain = self.source.separator != "," and len(row) > 1
            if could_name_rows(first) and (self.source.opens_with_quote or counts or is_plain):
                return ["", *row]
        return row

    def headings(self, at: int) -> int:
        """The rows of a header. It goes on while each column of numbers has a word, like a unit."""
        end, words = at + 1, (0, len(self.numeric) or 1)
        while end < len(self.rows) - 1 and self._over_numbers(self.rows[end]) == words:
            end += 1
        # Below several rows of names, pandas gives that of the index a row of its own.
        if end > at + 1 and not any(self.rows[end][1:]) and self.width > 1:
            return end + 1 - at
        return end - at if len(self.numeric) > 1 else 1

    def _is_full(self, row: list[str]) -> bool:
        """Whether it has the cells of a header: one fewer is R's, and one more is NumPy's `#`."""
        filled = sum(map(bool, row))
        is_wide = max(self.used - 1, min(2, self.used)) <= filled
        return is_wide and len(row) <= self.width + (row[0] == "#" or not row[-1]) * len(row)

    def _may_be_data(self, at: int) -> bool:
        row = self.rows[at]
        numbers, words = self._over_numbers(row)
        if words and numbers <= words:
            return False
        is_lone_word = self.used > 1 and is_word(row[0]) and not any(row[1:])
        return not is_lone_word and (len(row) == self.width or all(map(is_number, row)))

    def _over_numbers(self, row: list[str]) -> tuple[int, int]:
        """How many numbers, and how many words, it has in the columns of numbers."""
        cells = [row[at] for at in self.numeric if at < len(row)]
        return sum(map(is_number, cells)), sum(map(is_word, cells))

    def _recurs(self, at: int, column: int) -> bool:
        row = self.rows[at]
        return any(one[column : column + 1] == [row[column]] for one in self.rows[at + 1 :])

    def _counts_columns(self, row: list[str]) -> bool:
        """Whether it is 0, 1, 2 and so on, as pandas names the columns of an array."""
        cells = row[not row[0] :]
        cells = (
            cells[:-1]
            if cells and is_word(cells[-1]) and not self._recurs(self.rows.index(row), len(row) - 1)
            else cells
        )
        return len(cells) > 1 and cells == [str(at) for at in range(len(cells))]
