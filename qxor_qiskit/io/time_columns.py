"""Finding the times in a table, and putting its rows in their order."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pandas as pd

from qxor_qiskit._typing import IndexArray
from qxor_qiskit.io.csv.cells import Block, Sheet
from qxor_qiskit.io.csv.parsing import fold, is_date
from qxor_qiskit.models.series.times import find_spacing, read_dates, with_changes_of_clock

_SAMPLED_CELLS = 200
_TIME_NAME = re.compile(r"(date|(date)?time|timestamp|year|month|week|day|step)s?( ?[(\[].*)?")
_CALENDAR = ("year", "month", "day", "hour")
_CLOCK = re.compile(r"\d\d?(:\d\d|\.\d\d\.\d\d$)")
# A year or a day among other text, as in 3. März 2025, 31/01 or Jan 31.
_LIKE_A_DATE = re.compile(r"(?=.*[^\d.,\s+-]).*(?<!\d)(19|20)\d\d(?!\d)|(\d\d/|[A-Za-z]{3} )\d\d$")
_OTHER_COLUMN = "name another column with --time, or pass --time none if the oldest row is first"


@dataclass(frozen=True)
class Timing:
    """What the user says of a table's times. With no `columns` they are found, unless "none"."""

    columns: Sequence[str] = ()
    date_format: str | None = None
    by: str | None = None
    allows_gaps: bool = False


def find_time_columns(sheet: Sheet, block: Block, timing: Timing, skip: list[int]) -> list[int]:
    """The places of the columns that together give the time, if the table has one."""
    if timing.columns:
        return [sheet.column(name) for name in timing.columns if name != "none"]
    places = [at for at in range(len(sheet.names)) if at not in skip]
    heads = {at: pd.Index(block.column(at)[:_SAMPLED_CELLS]).str.strip() for at in places}
    clocks = [at for at in places if _CLOCK.match(heads[at][0])]
    for at in places:
        if at not in clocks and _holds_dates(heads[at], timing.date_format):
            return [at] if heads[at].is_unique or ":" in heads[at][0] else [at, *clocks[:1]]
    names = {fold(sheet.names[at]): at for at in reversed(places)}
    calendar = [names[part] for part in takewhile(names.__contains__, _CALENDAR)]
    if len(calendar) == 1:
        calendar += [names[part] for part in ("quarter", "week") if part in names][-1:]
    named = sorted(at for name, at in names.items() if _TIME_NAME.fullmatch(name))
    # These cannot be read, so the user will be asked for their format.
    distinct = [at for at in places if heads[at].is_unique]
    unread = [at for at in distinct if all(map(_LIKE_A_DATE.match, heads[at]))]
    return calendar or (named + clocks + unread)[:1] or _counting_column(sheet, block, places)


def _holds_dates(cells: pd.Index, date_format: str | None) -> bool:
    shares = [one.notna().mean() for one in read_dates(cells, date_format).values()]
    return max([np.mean(cells.map(is_date)), *shares]) > 0.9


def _counting_column(sheet: Sheet, block: Block, places: list[int]) -> list[int]:
    """A column of numbers that mostly go in equal steps. One that falls comes first."""
    rising = []
    for at in places:
        numbers = _numbers(pd.Index(block.column(at))).dropna()
        # Times that repeat count too, since they are to be refused.
        steps = np.diff(numbers)[np.diff(numbers) != 0]
        if len(steps) < max(2, len(numbers) / 4) or not ((steps > 0).all() or (steps < 0).all()):
            continue
        if np.isclose(steps, np.median(steps), rtol=0.02, atol=0).mean() < 0.8:
            continue
        if steps[0] > 0:
            rising.append(at)
        elif numbers.min() >= 1000 and numbers.max() < 2100:
            return [at]
        else:
            raise ValueError(
                f"column {sheet.title(at)!r} counts down. If it is the time, so that the newest "
                f"row comes first, pass --time {at + 1}; if not, pass --time none"
            )
    return rising[:1]


class _Timeline(NamedTuple):
    """One series in time order: its times, the places of its rows, and what is wrong with it."""

    times: pd.Index
    rows: IndexArray
    step: str = ""
    repeats: Sequence[int] = ()
    gaps: Sequence[int] = ()


def order_by_time(
    sheet: Sheet, texts: pd.Series, series: list[IndexArray], timing: Timing
) -> list[IndexArray]:
    """The places of each series' rows in time order. `texts` has the file's row numbers."""
    column = f"column {texts.name}"
    readings = _readings(texts, timing.date_format)
    tried = {one: [_timeline(times, rows) for rows in series] for one, times in readings.items()}
    even = [one for one in tried if not any(found.repeats or found.gaps for found in tried[one])]
    if len(tried) > 1 and len(even) != 1:
        raise ValueError(
            f"in {column}, day and month could be swapped, as in {texts.iloc[-1]!r}; pass "
            + " or ".join(f"--time-format '{one}'" for one in tried)
        )
    date_format = next(iter(even or tried))
    timelines = tried[date_format]
    for times, rows, step, repeats, gaps in timelines:
        if repeats:
            first, second = sorted(texts.index[rows[repeats[0] :][:2]])
            raise ValueError(
                f"{column} has {texts[first]!r} twice, in rows {first} and {second}. If there are "
                "several series, name the column that tells them apart with --by. Otherwise remove "
                f"one row, {_OTHER_COLUMN}"
            )
        # Without dates, a column that goes up and down is more likely a quantity than the time.
        if not re.search("ISO|%[yYG]", date_format) and len(set(np.diff(rows) > 0)) > 1:
            raise ValueError(f"{column} must rise or fall to be the time; {_OTHER_COLUMN}")
        if gaps and not timing.allows_gaps:
            raise ValueError(
                f"{column} has a gap: {times[gaps[0] + 1]} follows {times[gaps[0]]} in row "
                f"{texts.index[rows[gaps[0]]]}, but the usual step is {step}. Fill it in, or take "
                "the rows as consecutive steps with --allow-gaps"
            )
    sheet.note(_describe(timelines, str(texts.name), date_format))
    return [one.rows for one in timelines]


def _readings(texts: pd.Series, date_format: str | None) -> dict[str, pd.Index]:
    """The different times that the texts could mean, by their format. That of numbers is ""."""
    cells = pd.Index(texts)
    readings: dict[str, pd.Index] = {}
    for one, dates in read_dates(cells, date_format).items():
        if dates.notna().mean() > 0.5 and not any(map(dates.equals, readings.values())):
            readings[one] = dates
    if date_format and not readings:
        raise ValueError(f"column {texts.name} has {cells[0]!r}, which is not {date_format}")
    readings = readings or {"": _numbers(cells)}
    times = next(iter(readings.values()))
    if times.hasnans:
        at = times.isna().argmax()
        raise ValueError(
            f"row {texts.index[at]}, column {texts.name}: {cells[at][:40]!r} cannot be read as a "
            f"time. Correct it, give a format such as --time-format '%d/%m/%Y', {_OTHER_COLUMN}"
        )
    return readings


def _numbers(cells: pd.Index) -> pd.Index:
    return pd.to_numeric(cells.str.replace(",", "."), errors="coerce")


def _timeline(all_times: pd.Index, rows: IndexArray) -> _Timeline:
    # Only the file's order tells which of an hour that the clock repeats came first.
    rows = rows[::-1] if all_times[rows[0]] > all_times[rows[-1]] else rows
    if len(rows) < 2:
        return _Timeline(all_times[rows], rows)
    times, order = with_changes_of_clock(all_times[rows]).sort_values(return_indexer=True)
    if times.has_duplicates:
        repeats = np.flatnonzero(times[1:] == times[:-1]).tolist()
        return _Timeline(times, rows[order], repeats=repeats)
    step, gaps = find_spacing(times)
    return _Timeline(all_times[rows[order]], rows[order], step, gaps=gaps.tolist())


def _describe(timelines: list[_Timeline], title: str, date_format: str) -> str:
    ends = pd.Index([one.times[at] for one in timelines for at in (0, -1)])
    start, end = ends.sort_values()[[0, -1]].astype(str)
    steps = " or ".join(dict.fromkeys(one.step for one in timelines if one.step))
    text = f"The times are in column {title}" + f", written as {date_format}" * ("%" in date_format)
    text += f": from {start} to {end}" + f", in steps of {steps}" * bool(steps) + "."
    if any((np.diff(one.rows) < 0).any() for one in timelines):
        text += " The rows were put in that order."
    elif not date_format and ends.max() < 1000:
        text += " If that only counts the rows, the oldest must be first."
    if n_gaps := sum(len(one.gaps) for one in timelines):
        text += f" Gaps that were closed up: {n_gaps:,}."
    return text
