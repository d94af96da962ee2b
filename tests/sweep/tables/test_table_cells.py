from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from sweep.common.errors import InputError
from sweep.tables.options import ReadOptions
from sweep.tables.table import Table

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def column(*cells, separator=",", **flags):
    return Table("t.csv", pd.DataFrame({"x": cells}), ReadOptions(**flags), separator=separator)


def moments(table, **how):
    return pd.to_datetime(table.dates("x", **how), unit="s").strftime("%Y-%m-%d %H:%M").tolist()


@quick
@given(st.lists(st.floats(-1e150, 1e150), min_size=1, max_size=5))
def test_floats_come_back_exactly(values):
    assert column(*map(repr, values)).numbers("x").tolist() == values


@quick
@given(
    cents=st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5),
    marks=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\u00a0", ","), ("'", ".")]),
    negative=st.sampled_from(["-{}", "−{}", "({})", "{}-"]),
)
def test_every_spelling_of_a_number_gives_its_value(cents, marks, negative):
    spell = {ord(","): marks[0], ord("."): marks[1]}
    cells = [(negative if c < 0 else "{}").format(f"{abs(c) / 100:,.2f}".translate(spell)) for c in cents]
    assert column(*cells, separator=";").numbers("x").tolist() == [c / 100 for c in cents]


@quick
@given(st.lists(st.text("0123456789.,-+e() $%x", max_size=7), min_size=1, max_size=3))
def test_a_cell_is_a_number_or_a_message(cells):
    try:
        values = column(*cells).numbers("x")
    except InputError:
        return
    assert np.isfinite(values).tolist() == [any(map(str.isdigit, cell)) for cell in cells]


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1,234", "\t"), ("1.234", ";")])
def test_an_unclear_mark_needs_the_flag(cell, separator):
    with pytest.raises(InputError, match="--decimal"):
        column(cell, "7", separator=separator).numbers("x")
    assert column(cell, decimal=cell[1]).numbers("x")[0] == 1.234
    assert column(cell, decimal=".,".replace(cell[1], "")).numbers("x")[0] == 1234


@pytest.mark.parametrize("cell", ["about 3", "<0.1", "inf", "-1.79e308", "2,5", "1_000", "10²", "3 kg"])
def test_text_among_numbers_is_named(cell):
    table = column("1.5", "2.5", cell, "4.5")
    assert table.kind("x") == "numeric"
    with pytest.raises(InputError, match=f"'{cell}' at row 2"):
        table.numbers("x")


@pytest.mark.parametrize("spelling", ["${}", "{} €", "{}%", "{} m/s"])
def test_a_unit_in_every_cell_is_dropped_with_a_note(spelling):
    table = column(*map(spelling.format, ["1.5", "1,200.5"]))
    assert table.numbers("x").tolist() == [1.5, 1200.5]
    assert spelling.format("").strip() in table.notes[0]


@pytest.mark.parametrize("cells", [("5 m", "7 km"), ("5 g", "7 kg"), ("$5", "€7"), ("5k", "7k")])
def test_units_that_change_the_value_are_not_dropped(cells):
    with pytest.raises(InputError):
        column(*cells).numbers("x")


@pytest.mark.parametrize("cell", ['="-123456.5"', "'-123456.5", "–123456.5", "-1.234565D+05", "-1,23,456.5"])
def test_rarer_spellings_of_a_number_are_not_categories(cell):
    assert (column(cell).kind("x"), column(cell).numbers("x")[0]) == ("numeric", -123456.5)


def test_readings_in_mixed_units_are_not_categories():
    assert column(*(f"{n} {'kg' if n % 2 else 'lb'}" for n in range(12))).kind("x") == "numeric"
    assert column("1st", "2nd", "3rd").kind("x") == "categorical"


def test_markers_of_empty_cells():
    table = column("1,5", "", "?", "NA", "#DIV/0!", "-200,0", "-200", "Lost", missing=[-200, "lost"])
    assert_array_equal(table.numbers("x"), [1.5] + [np.nan] * 7)
    assert_array_equal(column(*np.float32([-99.9, 2]), missing=-99.9).numbers("x"), [np.nan, 2])


def test_labels_agree_between_text_and_typed_cells():
    assert column(" 3", "4.0", "NA").labels("x").tolist() == ["3", "4", ""]
    assert column(3.0, 4.0, np.nan).labels("x").tolist() == ["3", "4", ""]
    assert column("none", "007").labels("x").tolist() == ["none", "007"]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31T06:30",
        "2024/1/31 6:30",
        "20240131:0630",
        "20240131 06:30:00",
        "20240131T073000+0100",
        "2024-01-31 15:30 GMT+9",
        "31/01/2024 06:30",
        "1/31/24 6:30 AM",
        "31.01.2024 06:30:00",
        "31 Jan 2024 06:30",
        "31-Jan-24 06:30",
        "January 31, 2024 06:30",
        "2024-01-31T12:00:00+05:30",
        pd.Timestamp("2024-01-31 07:30", tz="Europe/Oslo"),
    ],
)
def test_spellings_of_a_date(cell):
    assert column(cell).kind("x") == "date"
    assert moments(column(cell)) == ["2024-01-31 06:30"]


@pytest.mark.parametrize("cell", ["04/2024", "4-2024", "2024-Q2", "2024q2", "Q2 2024"])
def test_a_month_or_a_quarter_is_its_first_day(cell):
    assert column(cell).kind("x") == "date"
    assert moments(column(cell)) == ["2024-04-01 00:00"]


def test_times_of_day():
    assert moments(column("18.00.00", "09.05.00")) == ["1970-01-01 18:00", "1970-01-01 09:05"]
    assert moments(column("6:30 pm")) == ["1970-01-01 18:30"]


def test_day_and_month_are_never_guessed():
    with pytest.raises(InputError, match="--date-order"):
        column("01/02/2024").dates("x")
    assert moments(column("01/02/2024", date_order="mdy"), usual_order="dmy") == ["2024-01-02 00:00"]
    assert moments(column("01/02/2024", "13/02/2024"))[0] == "2024-02-01 00:00"
    with pytest.raises(InputError, match="'02/13/2024'"):
        column("13/02/2024", "14/02/2024", "02/13/2024").dates("x")
    with pytest.raises(InputError, match="'2024-13-02'"):
        column("2024-01-02", "2024-13-02").dates("x")


@pytest.mark.parametrize("cells", [("987", "1.234", "2.500"), ("12", "1.234")])
def test_whole_numbers_beside_three_decimals_need_the_flag(cells):
    with pytest.raises(InputError, match="--decimal"):
        column(*cells).numbers("x")
    assert column(*cells, decimal=",").numbers("x")[1] == 1234
    assert column("0", *cells[1:]).numbers("x")[1] == column(*cells, "0.5").numbers("x")[1] == 1.234


@pytest.mark.parametrize("cell", ["<18", "> 90", "≤0.5", "<LOD", "90+"])
def test_a_bound_is_not_advised_to_be_an_empty_cell(cell):
    with pytest.raises(InputError, match="only a bound") as raised:
        column("20", "30", cell).numbers("x")
    assert "--missing" not in str(raised.value)


def test_numbers_with_letters_are_labels_only_if_they_are_few_and_repeat():
    assert column(*["1", "2", "5a"] * 4).kind("x") == "categorical"
    assert column(*["*", "**", "***"] * 4).kind("x") == "categorical"
    for cells in (
        ["1", "2"] * 6 + ["1O"],
        ["1", "2", "5k"] * 4,
        ["1", "2", "***"] * 4,
        ["1.5", "2", "5a"] * 4,
    ):
        assert column(*cells).kind("x") == "numeric"


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (pd.to_timedelta(["1D", "2D"]), [86400, 172800]),
        ([timedelta(minutes=5), None], [300, np.nan]),
        (["0 days 00:05:00.5", "-1 days +23:00:00"], [300.5, -3600]),
        (["1 day, 2:00:00", "2:00:00"], [93600, 7200]),
        (["36:15:00", "-0:00:30"], [130500, -30]),
        (["PT1H30M", "P1DT2S"], [5400, 86402]),
        (["1h 30m", "45m"], [5400, 2700]),
        (["90 min", "2 hours"], [5400, 7200]),
        (["45:30", "5:10"], [2730, 310]),
    ],
)
def test_durations_are_seconds(cells, seconds):
    assert column(*cells).kind("x") == "numeric"
    assert_array_equal(column(*cells).numbers("x"), seconds)


def test_what_only_looks_like_a_duration_is_none():
    assert column("1d", "7d", "3m").kind("x") == column("P1M", "P1D").kind("x") == "categorical"
    assert column("06:30:00", "23:00:00").kind("x") == "date"
    assert column("5 min", "7 min").numbers("x").tolist() == [5, 7]


@pytest.mark.parametrize(
    "years", [[1940, 1968], [1945, 2023], [1999, 2000], range(2024, 2036), range(1925, 2006), [1933]]
)
@pytest.mark.parametrize("spelling", ["13/02/{:02}", "13-Feb-{:02} 00:00"])
def test_two_digit_years_fall_in_the_right_century(years, spelling):
    table = column(*(spelling.format(year % 100) for year in years))
    assert moments(table) == [f"{year}-02-13 00:00" for year in years]


def test_a_time_with_no_offset_takes_the_only_one_of_its_column():
    assert moments(column("2024-01-31 15:30+09:00", "2024-01-31 15:30")) == ["2024-01-31 06:30"] * 2
    with pytest.raises(InputError, match=r"row 2.*several offsets"):
        column("2024-01-31 15:30+09:00", "2024-01-31 15:30Z", "2024-01-31 15:30").dates("x")
