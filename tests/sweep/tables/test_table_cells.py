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
