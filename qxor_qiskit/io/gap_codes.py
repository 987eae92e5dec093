"""Numbers such as -999 that stand for a gap in a table."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.io.csv.notes import Note, Tally
from qxor_qiskit.io.csv.sources import NumberedRow

_USUAL_CODES = [sign * (10**digits - 1) for digits in range(2, 8) for sign in (-1, 1)] + [-999.9]


def with_gaps(rows: Iterator[NumberedRow], codes: Sequence[str]) -> Iterator[NumberedRow]:
    """The rows with NA in place of each of the `codes`, however its number is spelled."""
    if not (meanings := set(map(_meaning, codes))):
        return rows
    return ((line, ["NA" if _meaning(c) in meanings else c for c in row]) for line, row in rows)


def check_gap_codes(
    table: Iterable[tuple[str, Any]], lines: Sequence[int], given: Sequence[str], note: Note | None
) -> None:
    """Point out likely codes in the named columns, unless the `given` ones are "none".

    A code that fills most of a row is an error, and so is any code if `note` is None.
    """
    if "none" in given:
        return
    columns = {name: np.asarray(one) for name, one in table if one.dtype.kind == "f"}
    for name, values in columns.items():
        if (code := _likely_code(values)) is None:
            continue
        rows, found = np.flatnonzero(values == code), Tally()
        found.add([lines[at] for at in rows.tolist()])
        told = f"{name!r} has {code:.10g} in {found.of('row')}, far from its other values"
        advice = f"If it marks a gap, pass --missing {code:.10g}"
        n_columns = np.sum([other[rows] == code for other in columns.values()], axis=0).max()
        if note is None or n_columns > max(1, len(columns) / 2):
            raise ValueError(f"column {told}. {advice}; if it is a value, pass --missing none")
        note(f"Column {told}. It is taken as a number. {advice}.")


def _likely_code(values: FloatArray) -> float | None:
    """An extreme that looks like a code, and stands apart from all the other values."""
    for code in (np.fmin.reduce(values), np.fmax.reduce(values)):
        others = values[(values != code) & ~np.isnan(values)]
        is_round = code <= -100 and code % 100 == 0
        if len(others) and (code in _USUAL_CODES or is_round):
            is_far = 0 < np.ptp(others) < np.abs(others - code).min()
            if is_far or (code < 0 <= others.min()):
                return code
    return None


def _meaning(cell: str) -> float | str:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return cell.strip()
