"""What the text of a cell means: a name, a label, a gap, or a number with either decimal mark."""

import math
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qxor_common.checks import check_choice
from qxor_qiskit._typing import FloatArray

MAX_CLASSES = 1_000
# "None", "-" and the like can be real classes, so fewer spellings count than among numbers.
_LABEL_GAPS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?"})
_WHOLE_NUMBER = re.compile(r"([+-]?(?:0|[1-9]\d{0,14}))(?:[.,]0{1,2})?")
_SCIENTIFIC = re.compile(r"-?\d\.\d+e\+0\d")
_FRACTION = re.compile(r"[+-]?\d*[.,]\d+(?:[eE][+-]?\d+)?")
# Pasting and joining files leave these behind. Joiners are kept, as they change how text looks.
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u2060\ufeff"))
_GAPS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "?", "."})
_GAPS_AS_NAN = {spelling: "nan" for gap in _GAPS for spelling in (gap, gap.upper(), gap.title())}
_BOOLEANS = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[+\N{MINUS SIGN}-]?\$?[.,]?\d(?:[\d.,]|[\s']\d{3})*(?:[eE][+-]?\d+)?")
_DATE = re.compile(r"\d{1,4}[-/. ]\w{1,9}[-/., ]+\d{1,4}.*|[A-Za-z]{3,9} \d\d?,? \d{4}|\d+:\d\d.*")
_OTHER_MARK = {".": ",", ",": "."}


def _proof_of(mark: str) -> re.Pattern[str]:
    """Matches a number whose `mark` cannot be a thousands separator."""
    own, other = re.escape(mark), re.escape(_OTHER_MARK[mark])
    return re.compile(
        rf"{own}(?:\d{{1,2}}|\d{{4,}}|\d+[eE][+-]?\d+) *$"
        rf"|(?:^ *[+-]?0?|\d{{4}}|{other}\d{{3}}){own}\d+ *$",
        re.MULTILINE,
    )


_PROOFS = {mark: _proof_of(mark) for mark in ".,"}
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{other}\s']\d{{3}})+(?:{re.escape(mark)}\d*)?")
    for mark, other in _OTHER_MARK.items()
}


def visible(text: str) -> str:
    """`text` without zero-width spaces, byte order marks and the like, or space around it."""
    return (text if text.isascii() else text.translate(_INVISIBLE)).strip()


def fold(name: str) -> str:
    """A name normalised for matching: case, spacing, Unicode width and NumPy's `# ` are ignored."""
    words = unicodedata.normalize("NFKC", visible(name)).split()
    return " ".join(words).removeprefix("# ").rstrip(".\0").casefold()


def label_of(cell: str) -> str | None:
    """The cell as a label, or None for a gap. Accents are composed, as they look the same."""
    text = visible(cell).rstrip("\0")
    return None if text in _LABEL_GAPS else unicodedata.normalize("NFC", text)


def category_of(cell: str) -> str | None:
    """As `label_of`, but 3.0 is 3, since programs differ in how they write it."""
    label = label_of(cell)
    return label if label is None or (whole := _whole(label)) is None else str(whole)


def too_many_for_classes(distinct: list[str], n_rows: int) -> bool:
    has_fractions = any(_FRACTION.fullmatch(label) for label in distinct if _whole(label) is None)
    return len(distinct) > (10 if has_fractions else min(MAX_CLASSES, max(10, n_rows / 3)))


def classes(labels: list[str], name: str) -> np.ndarray:
    """Whole numbers where every label is one, otherwise the labels as text."""
    distinct = list(dict.fromkeys(labels))
    if too_many_for_classes(distinct, len(labels)):
        raise ValueError(
            f"column {name!r} has {len(distinct)} different labels in {len(labels)} rows, too many "
            "for classes; to predict a number, use `--model regressor`"
        )
    whole = {label: _whole(label) for label in distinct}
    if None not in whole.values():
        return np.array([whole[label] for label in labels])
    if pair := spelled_alike(distinct):
        raise ValueError(
            f"column {name!r} has the labels {pair[0]!r} and {pair[1]!r}; "
            "spell them alike if they are one class, or rename one if they are two"
        )
    return np.array(labels, dtype=object)


def spelled_alike(distinct: list[str]) -> tuple[str, str] | None:
    """The first two labels that differ only in case or spacing."""
    firsts: dict[str, str] = {}
    pairs = ((firsts.setdefault(fold(text), text), text) for text in distinct)
    return next((pair for pair in pairs if pair[0] != pair[1]), None)


def is_gap(cell: str) -> bool:
    return visible(cell).casefold() in _GAPS


def is_number(cell: str) -> bool:
    """Whether it is a number with either decimal mark, or TRUE or FALSE."""
    text = visible(cell)
    # A date or an address such as 1.2.2024 has marks that do not group thousands.
    if text.count(".") > 1 or text.count(",") > 1:
        return any(pattern.fullmatch(text) for pattern in _GROUPED.values())
    return bool(_NUMBER.fullmatch(text)) or text.casefold() in _BOOLEANS


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell.strip())) and not is_number(cell)


def is_word(cell: str) -> bool:
    return not (is_gap(cell) or is_number(cell))


class Stray(NamedTuple):
    """The first cell of a column that is neither a number nor a gap, and how many there are."""

    message: str
    total: int


class NumberReader:
    """Reads the numbers of one file. The first ones that show its decimal mark settle it."""

    def __init__(self, separator: str | None, decimal: str | None) -> None:
        check_choice("decimal", decimal, (None, ".", ","))
        self._separator = separator
        self._decimal = decimal

    def read(
        self, columns: list[list[str]], locate: Callable[[int, int], str]
    ) -> tuple[FloatArray, dict[int, Stray]]:
        """Each column's numbers, with NaN for gaps, and the strays by their column's place.

        `locate(row, place)` names a cell.
        """
        texts = ["\n".join(cells) for cells in columns]
        decimal = self._decimal = self._decimal or self._find_decimal(texts, columns, locate)
        values, strays = np.empty((len(columns), len(columns[0]) if columns else 0)), {}
        for place, (cells, text) in enumerate(zip(columns, texts, strict=True)):
            found = _plain_numbers(cells, text, decimal or ".")
            if found is None:
                found, faults = _any_numbers(cells, decimal or ".")
                if faults:
                    row = min(faults)
                    strays[place] = Stray(f"{locate(row, place)}: {faults[row]}", len(faults))
            values[place] = found
        return values, strays

    def _find_decimal(
        self, texts: list[str], columns: list[list[str]], locate: Callable[[int, int], str]
    ) -> str | None:
        text = "\n".join(texts)
        marks = [mark for mark in ".," if mark in text]
        proofs = {m.start(): mark for mark in marks if (m := _PROOFS[mark].search(text))}
        if proofs:
            return proofs[min(proofs)]
        # Semicolons suggest a locale where 1.234 is over a thousand.
        doubtful = ".," if self._separator == ";" else ","
        pattern = re.compile(rf" *[+-]?\d{{1,3}}[{doubtful}]\d{{3}} *")
        for place, cells in enumerate(columns if set(marks) & set(doubtful) else ()):
            for row, cell in enumerate(cells):
                if pattern.fullmatch(cell):
                    raise ValueError(
                        f"{locate(row, place)}: the mark in {cell.strip()!r} may be decimal or may "
                        "group thousands; name the decimal mark with --decimal . or --decimal ,"
                    )
        return "." if re.search(r"\d\.\d", text) else None


def _whole(label: str) -> int | None:
    if match := _WHOLE_NUMBER.fullmatch(label):
        return int(match[1])
    # numpy.savetxt writes 3 as 3.000000000000000000e+00.
    is_whole = _SCIENTIFIC.fullmatch(label) and float(label).is_integer()
    return int(float(label)) if is_whole else None


def _plain_numbers(cells: list[str], text: str, decimal: str) -> FloatArray | None:
    """The quick way, for a column that Python's `float` reads rightly."""
    if _OTHER_MARK[decimal] in text or "_" in text:
        return None
    plain = cells if decimal == "." else text.replace(",", ".").split("\n")
    for spelled in (plain, map(_GAPS_AS_NAN.get, plain, plain)):
        try:
            values = np.fromiter(map(float, spelled), np.float64)
        except ValueError:
            continue
        return values if len(values) == len(cells) and not np.isinf(values).any() else None
    return None


def _any_numbers(cells: list[str], decimal: str) -> tuple[FloatArray, dict[int, str]]:
    """The numbers, and what is wrong in each row that has none."""
    filled = {cell: visible(cell).casefold() for cell in set(cells) if not is_gap(cell)}
    # Among other numbers, a TRUE is a stray word.
    are_booleans = set(filled.values()) <= {*_BOOLEANS, "0", "1"}
    values, faults = {}, {}
    for cell, text in filled.items():
        try:
            is_boolean = are_booleans and text in _BOOLEANS
            values[cell] = _BOOLEANS[text] if is_boolean else _number(text, decimal)
        except ValueError as error:
            faults[cell] = f"{cell.strip()[:40]!r} {error}"
    rows = {row: faults[cell] for row, cell in enumerate(cells if faults else ()) if cell in faults}
    return np.array([values.get(cell, math.nan) for cell in cells]), rows


def _number(text: str, decimal: str) -> float:
    text = text.replace("\N{MINUS SIGN}", "-").replace("$", "", 1)
    other = _OTHER_MARK[decimal]
    if _GROUPED[decimal].fullmatch(text):
        text = re.sub(rf"[{other}\s']", "", text)
    elif re.fullmatch(r"[+-]?[\d.,]+", text) and other in text:
        raise ValueError(f"does not use the file's decimal mark, {decimal!r}")
    try:
        value = math.nan if "_" in text else float(text.replace(decimal, "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError("is not a finite number")
    return value
