"""What the reader tells or asks the user: what it did, and which columns and values look wrong."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.io.csv.parsing import is_date, is_number

# Takes a sentence on what the reader did that the user should know.
Note = Callable[[str], object]
# In fewer values, counting upwards or never repeating is too likely to be chance.
_LEAST_VALUES = 10
_MOST_NUMBERED_CLASSES = 12
_IDENTIFIER_WORDS = {"id", "uid", "uuid", "guid", "identifier"}
_IDENTIFIER_NAME = re.compile(r"index|idx|unnamed: \d+")
# These end the names of quantities too, so they count only for a column of whole numbers.
_IDENTIFIER_ENDINGS = {"no", "nr", "num", "number", "code", "key", "serial", "#"}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|#")
_WITH_UNIT = re.compile(r"[^\w\s]{0,2} ?\d[\d.,]*(?: ?(?:[^\W\d]|[%°€$£/]){1,5})?")


@dataclass
class Tally:
    """How often something occurred, and in which row first."""

    count: int = 0
    first_line: int = 0

    def add(self, lines: Sequence[int]) -> None:
        if lines:
            self.count, self.first_line = self.count + len(lines), self.first_line or lines[0]

    def of(self, thing: str, things: str = "") -> str:
        if self.count == 1:
            return f"1 {thing} (row {self.first_line})"
        return f"{self.count:,} {things or thing + 's'} (the first is in row {self.first_line})"


def doubt_of_numbers(name: str, values: FloatArray) -> str | None:
    """Why the column may be an identifier, which in a file sorted by class leaks the label."""
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) < max(_LEAST_VALUES, 0.9 * len(values)):
        return None
    are_whole = bool((distinct % 1 == 0).all())
    # Rows that have no label leave holes in the count.
    counts_rows = are_whole and len(distinct) == len(values) > 0.9 * (np.ptp(distinct) + 1)
    ending = _words(name)[-1:]
    is_named = _is_named_as_identifier(name) or (are_whole and _IDENTIFIER_ENDINGS & {*ending})
    return "looks like an identifier" if counts_rows or is_named else None


def doubt_of_text(name: str, categories: list[str], n_filled: int, n_rows: int) -> str | None:
    """Why a text column probably holds no categories, or None if it may."""
    count = len(categories)
    if count < _LEAST_VALUES:
        return None
    sample = categories[:1000]
    found = f"{count:,} different values in {n_rows:,} rows, such as {sample[0][:40]!r}"
    if _is_named_as_identifier(name):
        return f"looks like an identifier: it has {found}"
    if np.mean(list(map(is_date, sample))) > 0.9:
        return f"holds dates or times, which would be taken as unrelated categories: it has {found}"
    if sum(is_number(text) or bool(_WITH_UNIT.fullmatch(text)) for text in sample) > 0.8 * len(
        sample
    ):
        return (
            f"holds numbers with units or marks, which would be taken as categories: it has {found}"
        )
    is_prose = np.mean([len(text.split()) for text in sample]) > 6
    if count > min(n_rows / 2, 0.9 * n_filled) or (is_prose and count > n_filled / 10):
        return f"looks like free text or an identifier: it has {found}"
    return None


def ask_about(doubts: dict[str, str]) -> ValueError:
    """One message for all the columns in doubt, with the options that settle it."""
    one = len(doubts) == 1
    options = " ".join(f"--ignore {shlex.quote(name)}" for name in doubts)
    return ValueError(
        ("a column needs" if one else f"{len(doubts)} columns need")
        + " a decision:\n"
        + "".join(f"  {reason}\n" for reason in doubts.values())
        + f"To leave {'it' if one else 'them'} out, add: {options}\n"
        "To use a column, correct it, take its values as categories with --categorical NAME, or "
        "list all the inputs with --columns"
    )


def ends_in_total(values: FloatArray) -> bool:
    """Whether the last value is the sum of the others, up to rounding."""
    others, last = values[:-1], values[-1]
    stands_out = len(others) >= _LEAST_VALUES and abs(last) > 3 * np.abs(others).max()
    return bool(stands_out and np.isclose(others.sum(), last, rtol=1e-3, atol=0))


def remarks(y: np.ndarray, target: str, lines: list[int]) -> Iterator[str]:
    """Warnings of numbers taken as classes, and of classes of one row."""
    if y.dtype.kind == "f":
        return
    counts = pd.Series(y).value_counts(sort=False)
    if y.dtype.kind == "i" and len(counts) > _MOST_NUMBERED_CLASSES:
        yield (
            f"The {len(counts):,} numbers in {target!r} are taken as unrelated classes. To predict "
            "a quantity, use `--model regressor`."
        )
    elif len(y) >= _LEAST_VALUES and (lone := counts.index[counts == 1].tolist()):
        yield (
            f"The class {lone[0]!r} has only one row (row {lines[int(np.argmax(y == lone[0]))]})"
            + f", like {len(lone) - 1:,} more" * (len(lone) > 1)
            + ". If it is a misspelling or a summary, correct or remove it."
        )


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _is_named_as_identifier(name: str) -> bool:
    return bool(
        _IDENTIFIER_WORDS.intersection(_words(name)) or _IDENTIFIER_NAME.fullmatch(name.lower())
    )
