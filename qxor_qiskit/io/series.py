"""Time series from a table: its rows in time order, without totals or gaps."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from qxor_qiskit._typing import IndexArray
from qxor_qiskit.io.csv.cells import Block, Sheet, TableFormat, open_sheet, real_names
from qxor_qiskit.io.csv.inputs import InputReader, ModelColumns, Rows, locate
from qxor_qiskit.io.csv.notes import Note, Tally, ends_in_total
from qxor_qiskit.io.csv.parsing import fold
from qxor_qiskit.io.gap_codes import check_gap_codes
from qxor_qiskit.io.time_columns import Timing, find_time_columns, order_by_time

_SUMMARY = re.compile(r"(grand |sub)?totals?|sum|average|mean|median|min(imum)?|max(imum)?|\w+: .*")
# Beside a year, a bare number would be read as a month.
_MARKS = {"quarter": "Q", "week": "W"}


class ReadSeries(NamedTuple):
    """A series in time order, with the text of the kept columns and the file's row numbers."""

    name: str
    rows: Rows
    kept: list[list[str]]
    lines: IndexArray


def read_series(
    path: Path,
    columns: ModelColumns | list[str],
    timing: Timing,
    form: TableFormat,
    *,
    keep: Sequence[str] = (),
    note: Note = print,
) -> list[ReadSeries]:
    """The file's series, or with `timing.by` one for each value of that column.

    `columns` are those of a fitted model, or else the names of columns of numbers.
    """
    model = ModelColumns(columns) if isinstance(columns, list) else columns
    by = [timing.by] if timing.by else []
    with open_sheet(path, real_names([*model.needed, *keep, *by]), form, note) as sheet:
        blocks = sheet.blocks()
        first = next(blocks)
        kept, naming = list(map(sheet.column, keep)), list(map(sheet.column, by))
        if isinstance(columns, list):
            places = list(map(sheet.column, columns))
        else:
            places = locate(sheet, first, model, kept + naming)
        _check_commas(sheet, places, first.cells, form)
        # One of several inputs may well be the time, but a lone one is the series itself.
        timed = find_time_columns(sheet, first, timing, naming + places * (len(places) == 1))
        # Gaps are let through for now, since a row of totals may have some.
        reader = InputReader(sheet, replace(model, fills=np.full(len(model.names), np.nan)), places)
        table, texts = _read_all(reader, chain([first], blocks), {0, *kept, *naming, *timed})
        table = _without_totals(sheet, table, texts[list({0, *timed} - {*naming})])
        check_gap_codes(table.items(), table.index, form.missing, note=None)
        if model.fills is None:
            table = _without_gaps(sheet, table, places, timing.allows_gaps)
        else:
            reader.report()
        texts = texts.loc[table.index]
        groups = texts.groupby(naming[0]).indices if by else {"": np.arange(len(table))}
        ordered = _ordered(sheet, texts[timed], list(groups.values()), timing)
    return [
        ReadSeries(
            name,
            table.iloc[rows] if model.has_names else table.to_numpy()[rows],
            [texts[at].iloc[rows].tolist() for at in kept],
            table.index.to_numpy()[rows],
        )
        for name, rows in zip(groups, ordered, strict=True)
    ]


def _read_all(
    reader: InputReader, blocks: Iterable[Block], as_text: set[int]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The model's columns, and the text of some columns by their places. Both have row numbers."""
    values, texts = [], []
    for block in blocks:
        lines = np.array(block.lines)
        values.append(pd.DataFrame(reader.read(block)).set_axis(lines))
        cells = {at: list(map(str.strip, block.column(at))) for at in as_text}
        texts.append(pd.DataFrame(cells, lines))
    return pd.concat(values), pd.concat(texts)


def _check_commas(sheet: Sheet, places: list[int], cells: list[str], form: TableFormat) -> None:
    """Rows such as 20,5 may be one number each, of which the series would be the whole part."""
    is_split = sheet.separator == "," and len(sheet.names) == 2 and sheet.header_line is None
    if is_split and places == [0] and form.decimal != "." and "".join(cells[1::2]).isdigit():
        raise ValueError(
            f"'{cells[0]},{cells[1]}' may be one number or two columns; for one, pass --decimal , "
            "and remove any title, or for two, pass --decimal ."
        )


def _without_totals(sheet: Sheet, table: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    """Without last rows that sum up the others, or remark on them as "Source: ..." does."""

    def is_summary(line: int) -> bool:
        return any(_SUMMARY.fullmatch(fold(text)) for text in labels.loc[line])

    end = len(table)
    # If the first row reads like that too, the words are data.
    while not is_summary(table.index[0]) and is_summary(table.index[end - 1]):
        end -= 1
    columns = table.select_dtypes("number").to_numpy().T
    if end == len(table) > 1 and any(map(ends_in_total, columns)):
        end -= 1
    for line in table.index[end:]:
        sheet.note(f"Left out row {line}, which has the totals of those above, or a remark.")
    return table.iloc[:end]


def _without_gaps(
    sheet: Sheet, table: pd.DataFrame, places: list[int], allows_gaps: bool
) -> pd.DataFrame:
    gaps, steps = table.isna().to_numpy(), np.diff(table.index)
    advice = "Fill it in, or take the other rows as consecutive steps with --allow-gaps"
    is_incomplete = gaps.any(axis=1)
    if is_incomplete.all() or (is_incomplete.any() and not allows_gaps):
        row, column = np.argwhere(gaps)[0]
        cell = f"row {table.index[row]}, column {sheet.title(places[column])!r}"
        raise ValueError(f"{cell}: the value is missing. {advice}")
    # In a file's only column, a gap is an empty row. Some programs leave one after every row.
    if len(sheet.names) == 1 and len(set(steps)) > 1 and not allows_gaps:
        line = table.index[np.argmax(steps > steps.min())] + 1
        raise ValueError(f"row {line} is empty, which is a gap in the series. {advice}")
    if is_incomplete.any():
        dropped = Tally()
        dropped.add(table.index[is_incomplete].tolist())
        sheet.note(f"Left out {dropped.of('row')} with a missing value.")
    return table.dropna()


def _ordered(
    sheet: Sheet, times: pd.DataFrame, series: list[IndexArray], timing: Timing
) -> list[IndexArray]:
    if times.empty:
        if timing.date_format:
            raise ValueError("`--time-format` has no column of times to read; name one with --time")
        sheet.note("With no column of times, the rows are taken in their order, as oldest first.")
        return series
    first, *others = (column for _, column in times.items())
    if others and (mark := _MARKS.get(fold(sheet.names[times.columns[-1]]))):
        others[-1] = mark + others[-1].str.removeprefix(mark)
    texts = first.str.cat(others, sep=" ") if others else first
    title = " and ".join(repr(sheet.title(at)) for at in times.columns)
    return order_by_time(sheet, texts.rename(title), series, timing)
