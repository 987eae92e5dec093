"""Training data from a table: columns of numbers, columns of categories, and the target."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.io.csv import notes, parsing
from qxor_qiskit.io.csv.cells import (
    USUAL_FORMAT,
    Block,
    Sheet,
    TableFormat,
    open_sheet,
    real_names,
)
from qxor_qiskit.io.csv.notes import Note, Tally
from qxor_qiskit.io.csv.parsing import Stray, is_gap, is_number, is_word
from qxor_qiskit.io.gap_codes import check_gap_codes

MAX_TRAINING_CELLS = 100_000_000


def read_training_data(
    path: Path,
    target: str,
    *,
    ignore: Sequence[str] = (),
    columns: Sequence[str] = (),
    categorical: Sequence[str] = (),
    numeric_target: bool | None = False,
    form: TableFormat = USUAL_FORMAT,
    note: Note = print,
) -> tuple[pd.DataFrame, np.ndarray]:
    """The inputs (`columns`, or else all but `target` and `ignore`) and the target of a file.

    Inputs are floats or text, with NaN for a gap. The target is floats if it is numeric, which
    `numeric_target=None` decides from its values. Rows without one are left out.
    """
    with open_sheet(path, real_names([target, *columns]), form, note) as sheet:
        target_at = sheet.column(target)
        inputs = _Inputs(sheet, _choose(sheet, target_at, ignore, columns), categorical)
        unlabelled, targets, spellings = Tally(), Block([], []), set[str]()
        for block in sheet.blocks():
            cells = block.column(target_at)
            has_gap = is_gap if numeric_target else lambda cell: parsing.label_of(cell) is None
            if gaps := set(filter(has_gap, set(cells))):
                spellings |= set(map(str.strip, gaps)) - {""}
                unlabelled.add(block.only([cell in gaps for cell in cells]).lines)
                block = block.only([cell not in gaps for cell in cells])
            if block.lines:
                inputs.add(block)
                targets.lines.extend(block.lines)
                targets.cells.extend(block.column(target_at))
        if not targets.lines:
            raise ValueError(f"column {sheet.title(target_at)!r} has no values")
        title = sheet.title(target_at)
        if unlabelled.count:
            marks = " or ".join(map(repr, sorted(spellings)))
            cause = f", as {marks} marks a gap" * bool(marks)
            note(f"Left out {unlabelled.of('row')} with no {title!r}{cause}.")
        X = inputs.frame(are_chosen=bool(columns))
        y = _target(sheet, targets, target_at, numeric_target)
        if y.dtype.kind == "f" and notes.ends_in_total(y):
            note(f"Left out row {targets.lines[-1]}, whose {title!r} is the total of those above.")
            X, y = X.iloc[:-1], y[:-1]
        check_gap_codes([*X.items(), (title, y)], targets.lines, form.missing, note)
        for remark in notes.remarks(y, title, targets.lines):
            note(remark)
        return X, y


def _choose(
    sheet: Sheet, target_at: int, ignore: Sequence[str], columns: Sequence[str]
) -> list[int]:
    left_out = {target_at, *map(sheet.column, ignore)}
    chosen = [sheet.column(name) for name in columns]
    if left_out.intersection(chosen) or len(set(chosen)) < len(chosen):
        raise ValueError("--columns must not repeat a column, the target or an ignored one")
    chosen = chosen or [at for at in range(len(sheet.names)) if at not in left_out]
    names = Counter(sheet.names)
    for at in chosen:
        if sheet.names[at] and names[sheet.names[at]] > 1:
            sheet.column(sheet.names[at])
    return chosen


def _target(sheet: Sheet, cells: Block, at: int, numeric: bool | None) -> np.ndarray:
    spelled = {cell: parsing.label_of(cell) or "" for cell in dict.fromkeys(cells.cells)}
    if numeric is None:
        distinct = list(set(spelled.values()))
        numeric = parsing.too_many_for_classes(distinct, len(cells.lines)) and not all(
            map(is_word, distinct)
        )
    if not numeric:
        return parsing.classes([spelled[cell] for cell in cells.cells], sheet.title(at))
    [values], strays = sheet.numbers.read([cells.cells], lambda row, _: sheet.place(cells, row, at))
    if strays:
        raise ValueError(strays[0].message)
    return values


class _Inputs:
    """The input columns as they are read. A category is held as its number until the end."""

    def __init__(self, sheet: Sheet, columns: list[int], categorical: Sequence[str]) -> None:
        self.sheet, self.columns = sheet, columns
        self.declared = set(map(sheet.column, categorical))
        if unused := self.declared.difference(columns):
            raise ValueError(f"--categorical names {sheet.title(min(unused))!r}, which is no input")
        self.categories: dict[int, dict[str, int]] = {at: {} for at in self.declared}
        self.undecided = set(columns) - self.declared
        self.strays: dict[int, Stray] = {}
        self.parts: list[FloatArray] = []
        self.first_cells: list[str] = []

    def add(self, block: Block) -> None:
        self.first_cells = self.first_cells or [cell.strip() for cell in block.column(0)]
        for at in list(self.undecided):
            self._decide(at, block.column(at))
        numeric = [at for at in self.columns if at not in self.categories]
        values, strays = self.sheet.numbers.read(
            [block.column(at) for at in numeric],
            lambda row, place: self.sheet.place(block, row, numeric[place]),
        )
        for place, stray in strays.items():
            first = self.strays.get(numeric[place], Stray(stray.message, 0))
            self.strays[numeric[place]] = Stray(first.message, first.total + stray.total)
        found = dict(zip(numeric, values, strict=True))
        found |= {at: self._numbered(at, block.column(at)) for at in self.categories}
        self.parts.append(np.array([found[at] for at in self.columns]))
        if sum(part.size for part in self.parts) > MAX_TRAINING_CELLS:
            raise ValueError(f"training data may have at most {MAX_TRAINING_CELLS:,} values")

    def frame(self, are_chosen: bool) -> pd.DataFrame:
        """The table. Columns that the user has not chosen one by one are checked first."""
        table: dict[str, pd.Series | FloatArray] = {}
        open_questions = {}
        for at, values in zip(self.columns, np.hstack(self.parts), strict=True):
            title = self.sheet.title(at)
            if not are_chosen and at not in self.declared and self._is_dispensable(at):
                continue
            if doubt := self._doubt(at, values, are_chosen or at in self.declared):
                open_questions[title] = doubt
            table[title] = self._named(at, values) if at in self.categories else values
        if open_questions:
            raise notes.ask_about(open_questions)
        if not table:
            raise ValueError("there is no input column beside the target")
        return pd.DataFrame(table)

    def _decide(self, at: int, cells: list[str]) -> None:
        """A column holds text if words outnumber numbers in its first block that has either."""
        filled = [cell for cell in cells if cell]
        for sample in (filled[:: len(filled) // 500 + 1], filled):
            numbers, words = sum(map(is_number, sample)), sum(map(is_word, sample))
            if numbers or words:
                self.undecided.remove(at)
                if words > numbers:
                    self.categories[at] = {}
                return

    def _numbered(self, at: int, cells: list[str]) -> FloatArray:
        known, numbers = self.categories[at], {}
        for cell in dict.fromkeys(cells):
            category = parsing.category_of(cell)
            numbers[cell] = np.nan if category is None else known.setdefault(category, len(known))
        return np.fromiter(map(numbers.__getitem__, cells), np.float64)

    def _named(self, at: int, values: FloatArray) -> pd.Series:
        known = list(self.categories[at])
        if pair := parsing.spelled_alike(known):
            self.sheet.note(
                f"Column {self.sheet.title(at)!r} has both {pair[0]!r} and {pair[1]!r}, which are "
                "taken as two categories."
            )
        places = np.nan_to_num(values, nan=-1).astype(int)
        return pd.Series(np.array([*known, np.nan], dtype=object)[places], dtype=object)

    def _is_dispensable(self, at: int) -> bool:
        sheet = self.sheet
        if at in self.undecided:
            if sheet.names[at]:
                sheet.note(f"Left out column {sheet.names[at]!r}, which has no values.")
            return True
        if at == 0 and sheet.has_row_names(self.first_cells):
            sheet.note("Left out column 1, which names the rows.")
            return True
        return False

    def _doubt(self, at: int, values: FloatArray, is_chosen: bool) -> str | None:
        title = self.sheet.title(at)
        if stray := self.strays.get(at):
            return stray.message + f", like {stray.total - 1:,} more" * (stray.total > 1)
        if is_chosen:
            return None
        if self.sheet.header_line and not self.sheet.names[at]:
            return f"{title} has values but no name"
        if at in self.categories:
            known, filled = list(self.categories[at]), int(np.isfinite(values).sum())
            reason = notes.doubt_of_text(title, known, filled, len(values))
        else:
            reason = notes.doubt_of_numbers(title, values)
        return reason and f"{title!r} {reason}"
