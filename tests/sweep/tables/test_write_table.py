import csv

import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from openpyxl import load_workbook

from sweep.common.errors import InputError
from sweep.tables.options import ReadOptions
from sweep.tables.read import read_table
from sweep.tables.write import csv_text, write_table


def test_output_is_spelled_like_the_input(tmp_path):
    (tmp_path / "in.csv").write_text(";code;x \n0;007;1,50\n1;NA;\n")
    table = read_table(tmp_path / "in.csv")
    write_table(table.cells.assign(mean=[0.25, None]), tmp_path / "out.csv", like=table)
    assert (tmp_path / "out.csv").read_text() == ";code;x ;mean\n0;007;1,50;0,25\n1;NA;;\n"


@pytest.mark.parametrize("separator", [",", ";", " ", "¦"])
def test_awkward_cells_read_back_with_each_separator(tmp_path, separator):
    (tmp_path / "in.txt").write_text(f"a{separator}b\n1{separator}2\n")
    options = ReadOptions(separator=separator)
    words = [f"a{separator}b", 'a "b"', "a\nb", "", None]
    cells = pd.DataFrame({"word": words, "x": [0.5, None, 2, 3, 4], "n": range(5)})
    write_table(cells, tmp_path / "out.txt", like=read_table(tmp_path / "in.txt", options))
    table = read_table(tmp_path / "out.txt", options)
    assert table.labels("word").tolist() == [*words[:-1], ""]
    assert_array_equal(table.numbers("x"), cells["x"])


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.parquet", "new/t.xlsx"])
def test_each_format_reads_back(tmp_path, name):
    write_table(pd.DataFrame({"who": ["Zoë, B", 7], "x": [0.1, 2.0]}), tmp_path / name)
    table = read_table(tmp_path / name)
    assert (table.labels("who").tolist(), table.numbers("x").tolist()) == (["Zoë, B", "7"], [0.1, 2])


def test_text_stays_text_in_a_workbook(tmp_path):
    write_table(pd.DataFrame({"=a": ["=1+1", "#N/A"]}), tmp_path / "t.xlsx")
    assert [cell.data_type for cell in load_workbook(tmp_path / "t.xlsx").active["A"]] == ["s"] * 3


def test_a_failed_write_leaves_what_was_there(tmp_path):
    (tmp_path / "out.csv").mkdir()
    with pytest.raises(InputError, match="Cannot write"):
        write_table(pd.DataFrame({"x": [1]}), tmp_path / "out.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]


FORMULAS = ["=A1", "@SUM(1)", "+cmd", "-2+3", " =1", "\t=1", "-A1", "+1+cmd|' /C calc'!A0"]
HARMLESS = ["-5", "+5", "-1.5e-3", "-1,5", "-5%", "-5 kg", "-", "-inf", "a=b", "x"]


@pytest.mark.parametrize("dtype", [str, object, "category"])
def test_no_formula_reaches_a_text_file(tmp_path, dtype):
    frame = pd.DataFrame({"=name": pd.Series(FORMULAS + HARMLESS, dtype=dtype), "-1": -2.5})
    write_table(frame, tmp_path / "t.csv")
    expected = [[cell, "-2.5"] for cell in [f"'{cell}" for cell in FORMULAS] + HARMLESS]
    for text in ((tmp_path / "t.csv").read_text(), csv_text(frame)):
        assert list(csv.reader(text.splitlines())) == [["'=name", "-1"], *expected]


@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64", "int64[pyarrow]", object])
def test_a_workbook_keeps_every_digit_of_an_id(tmp_path, dtype):
    write_table(pd.DataFrame({"id": pd.Series([2**53 + 1, 7], dtype=dtype)}), tmp_path / "t.xlsx")
    assert [cell.value for cell in load_workbook(tmp_path / "t.xlsx").active["A"]] == [
        "id",
        str(2**53 + 1),
        7,
    ]


def test_a_text_files_numbers_are_numbers_in_a_workbook(tmp_path):
    (tmp_path / "in.csv").write_text(f"id,code,x\n{2**53 + 1},007,-1.5\n1,12,\n")
    table = read_table(tmp_path / "in.csv")
    write_table(table.cells, tmp_path / "t.xlsx", like=table)
    rows = list(load_workbook(tmp_path / "t.xlsx").active.values)
    assert rows[1:] == [(str(2**53 + 1), "007", -1.5), ("1", "12", None)]


@pytest.mark.parametrize("word", ["plain", "with, a comma"])
def test_pandas_reads_back_the_same_values_and_types(tmp_path, word):
    frame = pd.DataFrame({"word": word, "chance": [0.0, 1], "x": [-2e22, 0.1 + 0.2], "n": 1, "is": True})
    write_table(frame, tmp_path / "t.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "t.csv", float_precision="round_trip"), frame)
