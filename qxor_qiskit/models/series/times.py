"""The times of a series: reading them from text, and finding their step and their gaps."""

import re
from contextlib import suppress
from functools import partial
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import pandas as pd

_DAY, _MONTH = pd.Timedelta(days=1), pd.Timedelta(days=365.25 / 12)
_SECONDS = {"day": 86_400, "hour": 3_600, "minute": 60}
# Months differ in length, and written times are rounded.
_UNEVENNESS = 0.25
# Monday to Friday, Sunday to Thursday, and Monday to Saturday.
_WORKING_WEEKS = ("1111100", "1111001", "1111110")
# In working days. A whole week without a row is a gap.
_LONGEST_HOLIDAY = 4
# In a series that has years of the 1900s, a later year of two digits is one of them too.
_LATEST_YEAR = 2035
# Between them, these change their clocks at the local times when most places do.
_ZONES = ("Europe/London", "Europe/Berlin", "Europe/Athens", "America/Chicago", "Australia/Sydney")
_CLOCK = re.compile(r"\d\d?:\d\d.*|(?<= )\d\d\.\d\d\.\d\d$")
# Any weekday, then day-month-year, month-day-year, month-year, or the year first. Each underscore
# stands for the marks between two fields.
_DATE_ORDERS = re.compile(
    r"(%[aA]_)?(%d_%[mbB]_%[yY]|%[mbB]_%d_%[yY]|%[bB]-%y|%[mbB][/ -]%Y|%[yY]_%[mbB]_%d"
    r"|%Y[ M-]%[mbB]|%Y%m.*)_".replace("_", "[^%]*")
)


class Spacing(NamedTuple):
    """The usual step in words, and the places of the times that a gap follows."""

    step: str
    gaps: np.ndarray


def read_dates(texts: pd.Index, date_format: str | None = None) -> dict[str, pd.DatetimeIndex]:
    """The dates in each format that reads the most of `texts`, with NaT where it reads none."""
    if date_format is None and "Q" in texts[0]:
        texts = texts.str.replace(r"^(Q[1-4])\W?(\d{4})$", r"\2\1", regex=True).str.replace(
            r"^(\d{4})\W?Q([1-4])$", lambda found: f"{found[1]}-{3 * int(found[2]) - 2}", regex=True
        )
    if date_format is None and re.fullmatch(r"\d{4}\W?W\d\d?", texts[0]):
        # An ISO week stands for its Monday.
        texts, date_format = texts.str.replace(r"\W?W", "-W", regex=True) + "-1", "%G-W%V-%u"
    sample = texts[:: 1 + len(texts) // 200]
    # Two examples, in case one is a gap or a misprint.
    examples = texts[0], texts[len(texts) // 2]
    formats = [date_format] if date_format else sorted({*chain(*map(_formats_of, examples))})
    # The sample spares a long column the formats that plainly fail.
    for cells in sample, texts:
        read = partial(pd.to_datetime, cells, errors="coerce", utc=True)
        found = {one: read(format=one) for one in formats}
        counts = {one: dates.notna().sum() for one, dates in found.items()}
        formats = [one for one in formats if 0 < counts[one] == max(counts.values())]
    for one in formats:
        # Days of the week are those of the place where the times were written.
        first = pd.to_datetime(texts[found[one].notna().argmax()], format=one)
        found[one] = found[one].tz_convert(first.tz)
        # pandas takes 68 for 2068 and 69 for 1969, which would tear a series across those years.
        if "%y" in one and found[one].year.min() < 2000 and found[one].year.max() > _LATEST_YEAR:
            earlier = found[one] - pd.DateOffset(years=100)
            found[one] = found[one].where(found[one].year <= _LATEST_YEAR, earlier)
    return {one: found[one] for one in formats}


def _formats_of(text: str) -> list[str]:
    """The formats that a date of this shape may have. pandas' own guess knows too few."""
    if re.match(r"\d{4}[-/ ]\d", text):
        return ["ISO8601"]
    found = _CLOCK.search(text := text.replace("%", "%%"))
    date, clock = (text[: found.start()], found[0]) if found else (text, "")
    clock, n_halves = re.subn("(?i)[AP]M", "%p", re.sub(r"[+-]\d\d:?\d\d$", "%z", clock))
    for field in ("%I" if n_halves else "%H", "%M", "%S", "%f"):
        clock = re.sub(r"\d+", field, clock, count=1)
    # More parts than a weekday, a day, a month and a year, with their marks, make no date.
    parts = re.findall(r"\d+|[A-Za-z]{3,}|[^\dA-Za-z]+|.", date)
    dates = map("".join, product(*map(_fields_for, parts))) if len(parts) < 10 else ()
    return [one + clock for one in dates if _DATE_ORDERS.fullmatch(one) or (clock and not one)]


def _fields_for(part: str) -> list[str]:
    if part.isalpha() and len(part) > 2:
        return ["%b", "%B", "%a", "%A"]
    if not part.isdigit():
        return [part]
    if len(part) < 3:
        return ["%d", "%m", "%y"]
    # Four digits are a year, and more are a run such as 20250110.
    is_date = len(part) == 4 or re.fullmatch(r"(19|20)(\d\d){2,6}", part)
    return ["%Y%m%d%H%M%S"[: len(part) - 2]] if is_date else []


def with_changes_of_clock(times: pd.Index) -> pd.Index:
    """Local `times` in a zone whose summer time explains their skipped or repeated hours."""
    if not isinstance(times, pd.DatetimeIndex) or times.tz or not 0 < _uneven(times).mean() <= 0.5:
        return times
    choices = [times]
    for zone in _ZONES if _usual_step(times) < _DAY else ():
        # Versions of pandas differ in what they raise for a time that a zone does not have.
        with suppress(Exception):
            choices.append(times.tz_localize(zone, ambiguous="infer"))
    return min(choices, key=lambda one: _uneven(one).sum())


def find_spacing(times: pd.Index) -> Spacing:
    """The spacing of two or more rising numbers or dates. Weekends and holidays are no gaps."""
    step, gaps = _usual_step(times), np.flatnonzero(_uneven(times))
    if not isinstance(step, pd.Timedelta):
        return Spacing(f"{step:g}", gaps)
    if len(gaps) and isinstance(times, pd.DatetimeIndex) and step.round("3h") == _DAY:
        offsets = np.rint(np.asarray((times - times[0]) / _DAY)).astype(int)
        days = np.datetime64(times[0].date()) + offsets
        for week in _WORKING_WEEKS:
            if np.is_busday(days, week).all():
                missed = np.busday_count(days[:-1], days[1:], week) - 1
                is_holiday = (missed >= 0) & (missed <= _LONGEST_HOLIDAY)
                count = missed[is_holiday].sum()
                holidays = f" (holidays: {count:,})" if count else ""
                return Spacing("1 working day" + holidays, np.flatnonzero(~is_holiday))
    return Spacing(_in_words(step), gaps)


def check_index(index: pd.Index, subject: str) -> None:
    """Refuse an index of times that is out of order, or that skips some. Any other passes."""
    # The last level of a MultiIndex is the time even if it is numbers, which may then skip.
    is_time, index = index.nlevels > 1, index.get_level_values(-1)
    dates = as_times(index)
    if len(index) < 2 or (dates is None and not (is_time and index.dtype.kind in "iuf")):
        return
    times = index if dates is None else with_changes_of_clock(dates)
    if not (is_rising := times[1:] > times[:-1]).all():
        at = is_rising.argmin()
        raise ValueError(
            f"{subject} must rise, but {index[at + 1]} follows {index[at]}. Sort the rows by time,"
            " and give several series as a list"
        )
    if dates is None or times.freq:
        return
    # pandas knows more calendars, such as that of working hours.
    if len(gaps := find_spacing(times).gaps) and not times.inferred_freq:
        raise ValueError(f"{subject} has a gap: {index[gaps[0] + 1]} follows {index[gaps[0]]}")


def as_times(index: pd.Index) -> pd.DatetimeIndex | pd.TimedeltaIndex | None:
    """An index of dates or durations, also as objects or text. Numbers that skip may be ids."""
    kind = pd.api.types.infer_dtype(index)
    if kind == "string" and not index.hasnans:
        readings = [one for one in read_dates(index).values() if not one.hasnans]
        return min(readings, key=lambda one: _uneven(one).sum(), default=None)
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        return index
    return pd.to_datetime(list(index), utc=True) if kind.startswith("date") else None


def _usual_step(times: pd.Index) -> float | pd.Timedelta:
    return (times[1:] - times[:-1]).to_series().quantile(0.5, interpolation="lower")


def _uneven(times: pd.Index) -> np.ndarray:
    step = _usual_step(times)
    return np.asarray(abs(times[1:] - times[:-1] - step) > _UNEVENNESS * abs(step))


def _in_words(step: pd.Timedelta) -> str:
    months, seconds = step / _MONTH, step / pd.Timedelta(seconds=1)
    if months > 0.95 and abs(months - round(months)) < 0.06:
        count, unit = round(months), "month"
    else:
        unit = next((unit for unit, size in _SECONDS.items() if seconds % size == 0), "second")
        count = seconds / _SECONDS.get(unit, 1)
    return f"{count:g} {unit}" + "s" * (count != 1)
