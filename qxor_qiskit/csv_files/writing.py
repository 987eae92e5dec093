"""CSV output in which users' text stays text."""

import re

import pandas as pd

_NUMBER = re.compile(r"[+-]?\d+\.?\d*(?:[eE][+-]?\d+)?")


def as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    runs = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if runs and not _NUMBER.fullmatch(str(cell)) else cell


def to_csv(frame: pd.DataFrame) -> str:
    """`frame` as CSV, without its index."""
    return frame.map(as_text).rename(columns=as_text).to_csv(index=False, lineterminator="\n")
