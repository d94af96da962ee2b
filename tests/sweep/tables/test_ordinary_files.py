"""Other programs' formats and habits, and the rows that a prediction is owed."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from openpyxl import Workbook

from sweep.common.errors import InputError
from sweep.tables.options import RowsToPredict
from sweep.tables.read import read_chunks, read_table


@pytest.fixture
def save(tmp_path):
    def save(text, name="t.csv"):
        (tmp_path / name).write_text(text, newline="")
        return tmp_path / name

    return save


def test_stata_labels_are_categories_only_where_every_value_has_one(tmp_path):
    frame = pd.DataFrame({"sex": [1, 2, 1], "pay": [10, 99, 30], "y": [0.5, None, 2]})
    frame["day"] = pd.to_datetime(["2024-01-31"] * 3)
    labels = {"sex": {1: "man", 2: "woman"}, "pay": {99: "top"}}
    frame.to_stata(tmp_path / "t.dta", write_index=False, value_labels=labels, convert_dates={"day": "td"})
    table = read_table(tmp_path / "t.dta")
    assert table.labels("sex").tolist() == ["man", "woman", "man"]
    assert [table.kind(name) for name in frame] == ["categorical", "numeric", "numeric", "date"]
    assert_array_equal([table.numbers("pay"), table.numbers("y")], [frame["pay"], frame["y"]])


def test_arff_has_numbers_labels_text_and_dates(save):
    attributes = ["'dry mass' real", "site {Köln,'New York'}", "remark string", 'day DATE "yyyy-MM-dd"']
    head = "% made up\n@relation r\n" + "".join(f"@attribute {line}\n" for line in attributes)
    table = read_table(save(head + "@data\n1.5,Köln,'a, b',1970-01-02\n?,'New York',?,?\n", "t.arff"))
    assert_array_equal([table.numbers("dry mass"), table.dates("day")], [[1.5, np.nan], [86400, np.nan]])
    assert [*table.labels("site"), *table.labels("remark")] == ["Köln", "New York", "a, b", ""]


@pytest.mark.parametrize("name", ["t.dta", "t.arff"])
@pytest.mark.parametrize("text", ["", "a,b\n1,2\n", "<stata_dta><header><release>118"])
def test_a_file_that_is_neither_is_refused(save, name, text):
    with pytest.raises(InputError, match="Cannot read"):
        read_table(save(text, name))


def test_a_row_of_widths_is_skipped(save):
    table = read_table(save("# gauge\nsite\tday\ty\n15s\t20d\t14n\nA\t2024-01-01\t3\nA\t2024-01-02\t4\n"))
    assert table.numbers("y").tolist() == [3, 4]


def test_marks_stars_and_remarks_leave_the_numbers(save):
    rows = ["Station", " a  b  y", " 1.5  2*  3", " ***  4#  5", " 2.5  6.5#  7*  Provisional", " 3  ---  9"]
    table = read_table(save("\n".join(rows)), expected=["y"])
    expected = [[1.5, np.nan, 2.5, 3], [2, 4, 6.5, np.nan], [3, 5, 7, 9]]
    assert_array_equal([table.numbers(name) for name in "aby"], expected)
    assert [table.kind(name) for name in "aby"] == ["numeric"] * 3
    assert "remark" in table.notes[1]


def test_a_word_too_many_is_no_remark_after_a_column_of_words(save):
    with pytest.raises(InputError, match="Line 3"):
        read_table(save("y site\n1 Oslo\n2 New York\n3 Rome\n"), expected=["y"])


@pytest.mark.parametrize("expected", [(), ("time",)])
def test_one_column_of_timestamps_is_not_split(save, expected):
    table = read_table(save("time\n1970-01-01 06:00:00\n1970-01-01 07:00:00\n"), expected=expected)
    assert table.dates("time").tolist() == [21600, 25200]


def test_a_last_column_of_timestamps_is_not_the_only_one(save):
    assert read_table(save("a,time\n1,1970-01-01 06:00\n2,1970-01-01 07:00\n")).columns == ["a", "time"]


OWED = {
    "grade,a,b\nPoor,1,2\nGood,3,4\nAverage,2,3\n": [2, 3, 4],
    "grade,a,b\nPoor,1,2\nGood,3,4\nTotal,4,6\n": [2, 3, 4],
    "grade,a,b\n,,\nPoor,1,2\n,,\n\nGood,3,4\n , ,\n\n": [2, 3, 4, 6, 7],
    "grade\ta\tb\r\nPoor\t1\t2\r\n\t\t\r\nGood\t\t\r\n": [2, 3, 4],
    "grade,a,b\nPoor,1,2\nFair,1,2\nFine,1,2\nGood\n": [2, 3, 4, 5],
    "grade,a,b\n,,\n": [2],
    "a,b\n-,-\n1,2\n3,4\n": [2, 3, 4],
    "grade,a,b\nPoor,1,2\nFair,1,2\nGood,3,4\n=====\n": [2, 3, 4],
    "Title,,\n,,\ngrade,a,b\nPoor,1,2\nGood,3,4\nFair,3,4\n,,\nSource: us,,\n,,\n": [4, 5, 6],
    "n,a,b\n1,1,2\n2,3,4\n3,3,4\nTotal,7,10\n": [2, 3, 4],
    'a\n1\n\n3\n""\n\n': [2, 3, 4, 5],
}


@pytest.mark.parametrize("text", OWED)
def test_every_row_is_owed_a_prediction(save, text):
    chunks = read_chunks(save(text), RowsToPredict(), ["a"])
    assert [line for chunk in chunks for line in chunk.lines] == OWED[text]


def test_every_row_of_a_sheet_is_owed_a_prediction(tmp_path):
    book = Workbook()
    for row in (["grade", "a"], ["Poor", 1], [], ["Good", 3], ["Average", 2]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert_array_equal(read_table(tmp_path / "t.xlsx", RowsToPredict()).numbers("a"), [1, np.nan, 3, 2])
    assert read_table(tmp_path / "t.xlsx").numbers("a").tolist() == [1, 3]
