"""Rows to predict: a table's columns as a fitted model expects them."""

import csv
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.io.csv.cells import (
    USUAL_FORMAT,
    Block,
    Sheet,
    TableFormat,
    open_sheet,
    real_names,
)
from qxor_qiskit.io.csv.notes import Note, Tally
from qxor_qiskit.io.csv.parsing import NumberReader, category_of, fold

Rows: TypeAlias = pd.DataFrame | np.ndarray


@dataclass(frozen=True)
class ModelColumns:
    """What a model expects of a table."""

    names: list[str]
    # False for a model fitted to arrays, whose `names` are only "column 1" and so on.
    has_names: bool = True
    # The categories of each text column, or None where any text will do.
    texts: Mapping[str, list[str] | None] = field(default_factory=dict)
    unused: Collection[str] = ()
    # What stands in for a gap in each column. NaN leaves that to the model, and None forbids gaps.
    fills: FloatArray | None = None

    @property
    def needed(self) -> list[str]:
        return [name for name in self.names if not self.has_names or name not in self.unused]

    def arrange(self, table: pd.DataFrame, note: Note) -> Rows:
        """A table of the needed columns as the model's input, with its gaps filled."""
        if self.has_names:
            table = table.reindex(columns=self.names) if self.unused else table
        gaps = table.isna().sum()
        if gaps.any() and self.fills is not None and not np.isnan(self.fills).any():
            note(f"Filled {gaps.sum():,} gaps with the centre of the model's training rows.")
            table = table.fillna(dict(zip(table.columns, self.fills, strict=True)))
        return table if self.has_names else table.to_numpy()


def read_inputs(
    path: Path,
    model: ModelColumns,
    *,
    keep: Sequence[str] = (),
    form: TableFormat = USUAL_FORMAT,
    note: Note = print,
) -> Iterator[tuple[Rows, list[list[str]]]]:
    """Stream blocks of input rows, each with the text of its `keep` columns.

    At the end, `note` is told of the gaps and the unseen categories.
    """
    names = [name for name in model.needed if not _is_numbered(name)]
    with open_sheet(path, names + real_names(keep), form, note) as sheet:
        kept, reader = [sheet.column(name) for name in keep], None
        for block in sheet.blocks():
            reader = reader or InputReader(sheet, model, locate(sheet, block, model, kept))
            yield reader.read(block), [[cell.strip() for cell in block.column(at)] for at in kept]
        assert reader
        reader.report()


def join_blocks(blocks: Iterable[tuple[Rows, list[list[str]]]]) -> tuple[Rows, list[list[str]]]:
    """All the blocks of `read_inputs` as one."""
    tables, texts = zip(*blocks, strict=True)
    is_frame = isinstance(tables[0], pd.DataFrame)
    rows = pd.concat(tables, ignore_index=True) if is_frame else np.vstack(tables)
    return rows, [list(chain(*parts)) for parts in zip(*texts, strict=True)]


def read_row(text: str, model: ModelColumns, note: Note = print) -> Rows:
    """One row, written as in a CSV file, in the model's column order."""
    cells, names = next(csv.reader([text], skipinitialspace=True), []), model.needed
    if len(cells) != len(names):
        listed = f" ({', '.join(names)})" * model.has_names
        raise ValueError(f"`--row` must have {len(names)} values{listed}, but has {len(cells)}")
    sheet = Sheet(names, iter(()), NumberReader(",", "."), note)
    reader = InputReader(sheet, model, list(range(len(names))))
    row = reader.read(Block([1], cells))
    reader.report()
    return row


def _is_numbered(name: str) -> bool:
    return name.startswith("column ") and name.removeprefix("column ").isdigit()


def locate(sheet: Sheet, block: Block, model: ModelColumns, kept: list[int]) -> list[int]:
    """The place in the file of each column that the model needs."""
    names = model.needed
    numbers = [int(name.split()[1]) - 1 for name in names if _is_numbered(name)]
    are_numbered = len(numbers) == len(names)
    if sheet.header_line and not are_numbered:
        return [sheet.column(name, by_number=_is_numbered(name)) for name in names]

    places = _unkept(sheet, block, kept, len(names))
    # A model that was fitted to a file without a header knows where its columns stood.
    were_in_place = model.has_names and are_numbered and max(numbers) < len(sheet.names)
    if len(places) != len(names):
        if were_in_place:
            return numbers
        cause = (
            "there is no header" if sheet.header_line is None else "the model has no column names"
        )
        raise ValueError(
            f"{cause}, so it needs exactly its {len(names)} columns, in order, but there are "
            f"{len(places)}; name the others with --keep"
        )
    if were_in_place and set(numbers) & set(kept):
        raise ValueError(
            "--keep names a column that was an input in training, so it is unclear where the "
            "inputs stand; put an extra column last, or keep another"
        )
    if not are_numbered:
        sheet.note(f"Took them for {', '.join(names)}, in that order.")
        return places
    in_order = dict(zip(sorted(numbers), places, strict=True))
    return [in_order[number] for number in numbers]


def _unkept(sheet: Sheet, block: Block, kept: list[int], wanted: int) -> list[int]:
    """The columns that may be inputs. Stray separators leave empty ones after the `wanted`."""
    places = [at for at in range(len(sheet.names)) if at not in kept]
    if sheet.header_line:
        return [at for at in places if sheet.names[at]]
    return (
        places
        if "".join(map("".join, map(block.column, places[wanted:]))).strip()
        else places[:wanted]
    )


class InputReader:
    """Turns blocks into the model's input, and counts what was missing or new."""

    def __init__(self, sheet: Sheet, model: ModelColumns, places: list[int]) -> None:
        self.sheet, self.model = sheet, model
        self.places = dict(zip(model.needed, places, strict=True))
        self.numeric = [name for name in self.places if name not in model.texts]
        self.spellings = {name: _Spellings(known) for name, known in model.texts.items() if known}
        self.gaps: dict[str, Tally] = defaultdict(Tally)
        self.unseen: dict[str, Tally] = defaultdict(Tally)
        self.examples: dict[str, str] = {}

    def read(self, block: Block) -> Rows:
        model, lines = self.model, np.array(block.lines)
        values = self._numbers(block, lines)
        if len(self.numeric) == len(model.names):
            rows = values.T
            return pd.DataFrame(rows, columns=model.names, copy=False) if model.has_names else rows
        columns = dict(zip(self.numeric, values, strict=True))
        for name in self.places.keys() - columns.keys():
            columns[name] = self._texts(name, block.column(self.places[name]), lines)
        frame = pd.DataFrame(columns).reindex(columns=model.names)
        return frame if model.has_names else frame.to_numpy()

    def report(self) -> None:
        for name, at in self.places.items():
            found = [self.gaps[name].of("gap")] if name in self.gaps else []
            if name in self.unseen:
                kinds = "unseen category", "unseen categories"
                found.append(f"{self.unseen[name].of(*kinds)}, such as {self.examples[name]!r}")
            if found:
                self.sheet.note(f"Column {self.sheet.title(at)!r} has {' and '.join(found)}.")
        if self.gaps or self.unseen:
            self.sheet.note(
                "Their rows are kept, with stand-ins that the model learned in training."
            )

    def _numbers(self, block: Block, lines: np.ndarray) -> FloatArray:
        places = [self.places[name] for name in self.numeric]

        def name_cell(row: int, place: int) -> str:
            return self.sheet.place(block, row, places[place])

        values, strays = self.sheet.numbers.read([block.column(at) for at in places], name_cell)
        if strays:
            raise ValueError("; ".join(stray.message for stray in strays.values()))
        gaps = np.isnan(values)
        for place in np.flatnonzero(gaps.any(axis=1)):
            name = self.numeric[place]
            if self.model.fills is None:
                cell = name_cell(int(gaps[place].argmax()), int(place))
                raise ValueError(f"{cell}: the value is missing; fill it in or remove the row")
            self.gaps[name].add(lines[gaps[place]].tolist())
            values[place, gaps[place]] = self.model.fills[self.model.names.index(name)]
        return values

    def _texts(self, name: str, cells: list[str], lines: np.ndarray) -> pd.Series:
        rows, distinct = pd.factorize(np.array(cells, dtype=object))
        if name not in self.spellings:
            return pd.Series(distinct[rows], dtype=object)
        spellings = self.spellings[name]
        found = np.array([*map(spellings.read, distinct)], dtype=object)
        gaps = pd.isna(found)
        new = ~gaps & np.array([text not in spellings.known for text in found])
        if gaps.any():
            self.gaps[name].add(lines[gaps[rows]].tolist())
        if new.any():
            self.unseen[name].add(lines[new[rows]].tolist())
            self.examples.setdefault(name, found[new][0][:40])
        return pd.Series(found[rows], dtype=object)


class _Spellings:
    """A column's categories, also in any case or spacing that fits only one of them."""

    def __init__(self, categories: list[str]) -> None:
        self.known = set(categories)
        alike = defaultdict(list)
        for category in categories:
            alike[fold(category)].append(category)
        self.folded = {key: found[0] for key, found in alike.items() if len(found) == 1}

    def read(self, cell: str) -> str | float:
        """The known category that the cell means, or else its own text, or NaN for a gap."""
        # A pipeline that was fitted in Python may know "?" as a category.
        text = cell.strip() if cell.strip() in self.known else category_of(cell)
        if text is None:
            return np.nan
        return text if text in self.known else self.folded.get(fold(text), text)
