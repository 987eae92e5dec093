"""One series, saved in the ways that people save it."""

import numpy as np
import pandas as pd
import pytest

from qxor_qiskit.io.csv.cells import TableFormat
from qxor_qiskit.io.series import read_series
from qxor_qiskit.io.time_columns import Timing

WAVE = (10 + np.sin(np.arange(90) / 3)).round(4)
DAYS = pd.date_range("2025-01-01", periods=90)
WORKING_DAYS = pd.bdate_range("2025-01-02", periods=91).delete(12)
SPELLINGS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y"),
    *("%d-%b-%y", "%b %d, %Y", "%a, %d %B %Y", "%Y-%m-%dT%H:%M:%S+09:00", "%m/%d/%Y %I:%M %p"),
]


@pytest.fixture
def read(tmp_path):
    def run(content, target="load", form=None, **timing):
        path, notes = tmp_path / "data.csv", []
        text = content if isinstance(content, str) else content.to_csv(index=False)
        path.write_text(text, encoding="utf-8")
        options = [target], Timing(**timing), form or TableFormat()
        [found] = read_series(path, *options, note=notes.append)
        return found.rows[target].tolist(), " ".join(notes)

    return run


def table(times=DAYS, name="when"):
    return pd.DataFrame({name: times, "load": WAVE[: len(times)]})


def written_at_random(rng):
    """The text of a file, and the cause that a refusal of it must name, if it has a fault."""
    calendars = DAYS, WORKING_DAYS, pd.date_range("2011", periods=90, freq="MS")
    frame = table(calendars[rng.integers(3)].strftime(str(rng.choice(SPELLINGS))))
    frame = frame.assign(place="Oslo", other=rng.normal(size=90).round(2))
    fault = rng.choice(["", "", "", "has a gap|--time-format", "twice|--time-format"])
    if fault:
        frame = frame.drop(range(40, 57)) if "gap" in fault else frame.iloc[[*range(90), 7]]
    orders = np.arange(len(frame)), np.arange(len(frame))[::-1], rng.permutation(len(frame))
    frame = frame.iloc[orders[rng.integers(3)], rng.permutation(4)].reset_index(drop=True)
    footer = rng.choice(["", "Source: the meter\n", "totals"])
    if footer == "totals":
        frame.loc[len(frame)] = {"when": "Total", "load": frame["load"].sum().round(4)}
    separator, decimal = rng.choice([",.", ";,", ";.", "\t.", "|."])
    text = frame.to_csv(sep=separator, decimal=decimal, index=rng.random() < 0.3)
    title = rng.choice(["", "Load of the grid\n", "# Exported today\n\n"])
    return title + text + footer.removeprefix("totals"), fault


def test_any_form_gives_the_clean_series_or_the_cause(read):
    for seed in range(60):
        text, fault = written_at_random(np.random.default_rng(seed))
        if fault:
            with pytest.raises(ValueError, match=fault):
                read(text)
        else:
            assert read(text)[0] == WAVE.tolist(), seed


def local(start, step, zone):
    return pd.date_range(start, periods=90, freq=step, tz=zone)


@pytest.mark.parametrize(
    ("times", "told"),
    [
        (DAYS.strftime("%d/%m/%Y"), "%d/%m/%Y: from 2025-01-01 to 2025-03-31, in steps of 1 day"),
        (range(1935, 2025), "from 1935 to 2024, in steps of 1."),
        (WORKING_DAYS, "1 working day (holidays: 1)"),
        (WORKING_DAYS.tz_localize("Europe/London") + pd.DateOffset(weeks=4), "1 working day"),
        (pd.date_range("2000", periods=90, freq="ME").strftime("%b %Y"), "1 month"),
        (pd.period_range("2000", periods=90, freq="Q"), "3 months"),
        (local("2025-10-25", "h", "Europe/Paris"), "1 hour"),
        (local("2025-10-25 12:00", "15min", "Europe/Paris").tz_localize(None), "15 minutes"),
        (local("2025-03-08", "h", "America/New_York").tz_localize(None), "1 hour"),
        (local("2025", "s", None).strftime("%H:%M:%S"), "1 second"),
    ],
)
def test_newest_first_is_put_in_order_and_told(read, times, told):
    values, notes = read(table(times)[::-1])
    assert values == WAVE.tolist()
    assert told in notes
    assert "The rows were put in that order" in notes


def test_a_time_may_take_several_columns(read):
    hours, months = local("2025-01-11", "h", None), local("2010", "MS", None)
    for frame in (
        table(hours.strftime("%d/%m/%Y")).assign(clock=hours.strftime("%H.%M.%S")),
        table(months.month, "Month").assign(Year=months.year),
    ):
        assert read(frame[::-1])[0] == WAVE.tolist()


@pytest.mark.parametrize(
    ("frame", "cause", "settled"),
    [
        (
            table(local("2025-02-01", "min", None).strftime("%d/%m/%Y %H:%M")),
            "day and month could be swapped",
            {"date_format": "%d/%m/%Y %H:%M"},
        ),
        (
            table(pd.bdate_range("2025", periods=95).delete(range(13, 18)).strftime("%Y%m%d")),
            "2025-01-27 00:00:00 follows 2025-01-17",
            {"allows_gaps": True},
        ),
        (
            table(local("2025-06-01", "h", None).delete(2)),
            "has a gap",
            {"allows_gaps": True},
        ),
        (table(range(90, 0, -1), "left"), "counts down", {"columns": ["none"]}),
        (table(DAYS.strftime("%Y day %j"), "date"), "--time-format", {"date_format": "%Y day %j"}),
        (table(DAYS.strftime("%G-W%V/%u")), "--time-format", {"date_format": "%G-W%V/%u"}),
        (table(DAYS.strftime("%b %d")), "--time-format", {"columns": ["none"]}),
        (table(np.repeat(range(1980, 2025), 2)), "twice", {"columns": ["none"]}),
        (table(DAYS[:45].repeat(2)), "twice, in rows 2 and 3.*--by", {"columns": ["none"]}),
    ],
)
def test_a_doubt_names_its_cause_and_an_option_settles_it(read, frame, cause, settled):
    with pytest.raises(ValueError, match=cause):
        read(frame)
    assert read(frame, **settled)[0] == frame["load"].tolist()


def test_a_file_without_times_is_taken_in_its_order_and_says_so(read):
    values, notes = read(table(np.cos(np.arange(90) / 40), "heat"))
    assert values == WAVE.tolist()
    assert "no column of times" in notes


@pytest.mark.parametrize("footer", ["Total,{:.2f}", ",{:.2f}", "Source: the meter,"])
def test_totals_and_footnotes_are_no_steps(read, footer):
    values, notes = read(table().to_csv(index=False) + footer.format(WAVE.sum()))
    assert values == WAVE.tolist()
    assert "row 92" in notes


def test_one_column_of_decimal_commas(read):
    assert read("\n".join(map(str, WAVE)).replace(".", ","), "column 1")[0] == WAVE.tolist()
    text = "0,4312\n20,5\n3,25\n"
    with pytest.raises(ValueError, match="may be one number or two columns"):
        read(text, "column 1")
    assert read(text, "column 1", TableFormat(decimal=","))[0] == [0.4312, 20.5, 3.25]
    with pytest.raises(ValueError, match="no column 'column 2'"):
        read(text, "column 2", TableFormat(decimal=","))
    assert read(text, "column 1", TableFormat(decimal="."))[0] == [0, 20, 3]


def test_a_code_for_a_gap_is_asked_about(read):
    frame = table().assign(load=np.where(np.arange(90) == 5, -999, WAVE))
    with pytest.raises(ValueError, match=r"-999 in 1 row \(row 7\).*--missing -999"):
        read(frame)
    with pytest.raises(ValueError, match=r"row 7.*missing.*--allow-gaps"):
        read(frame, form=TableFormat(missing=["-999"]))
    values, _ = read(frame, form=TableFormat(missing=["-999"]), allows_gaps=True)
    assert values == np.delete(WAVE, 5).tolist()


@pytest.mark.parametrize("prices", [["Close"], ["Close", "Open"]])
def test_price_exports(read, prices):
    columns = pd.MultiIndex.from_product([prices, ["AAPL"]], names=["Price", "Ticker"])
    frame = pd.DataFrame(np.tile(WAVE, (len(prices), 1)).T, WORKING_DAYS.rename("Date"), columns)
    assert read(frame.to_csv(), "Close")[0] == WAVE.tolist()
    dollars = frame.droplevel(1, axis=1).map("${}".format)[::-1]
    assert read(dollars.to_csv(date_format="%m/%d/%Y"), "Close")[0] == WAVE.tolist()


@pytest.mark.parametrize("footer", ["Average,10.1", "Min,9\nMax,11", "\nSource: office, 2021"])
@pytest.mark.parametrize("first", [DAYS, ["a"] * 90], ids=["dates", "no times"])
def test_last_rows_that_sum_up_or_remark_are_no_steps(read, footer, first):
    values, notes = read(table(first).to_csv(index=False) + footer + "\n")
    assert values == WAVE.tolist()
    assert "Left out row" in notes


def test_years_of_two_digits_run_on_through_1969(read):
    months = pd.date_range("1964", periods=90, freq="MS").strftime("%b-%y")
    values, notes = read(table(months)[::-1])
    assert values == WAVE.tolist()
    assert "from 1964-01-01" in notes


def test_weeks_and_quarters_are_read_in_one_column_or_two(read):
    weeks = pd.date_range("2020-01-06", periods=90, freq="7D").isocalendar()
    quarters = pd.date_range("2001", periods=90, freq="QS")
    for columns in (
        {"when": [f"{year}-W{week:02}" for year, week in zip(weeks.year, weeks.week, strict=True)]},
        {"year": weeks.year.to_numpy(), "week": weeks.week.to_numpy()},
        {"when": [f"Q{one.quarter} {one.year}" for one in quarters]},
        {"Year": quarters.year, "Quarter": quarters.quarter},
    ):
        assert read(pd.DataFrame(columns).assign(load=WAVE)[::-1])[0] == WAVE.tolist()
