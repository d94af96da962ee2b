import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from sweep.common.errors import InputError
from sweep.planning.yaml_file import read_mapping
from sweep.tables.options import ReadOptions
from sweep.tables.read import read_table
from sweep.tables.text import read_text

CLEAN = "site,temp °C,y\nKöln,1.5,10\nNew York,-2.25,2000\nOslo,3,30\n"
BODY = CLEAN.split("\n", 1)[1]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", expected=(), **flags):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**flags), expected)

    return read


def assert_is_clean(table):
    assert table.labels("site").tolist() == ["Köln", "New York", "Oslo"]
    assert table.numbers("temp °C").tolist() == [1.5, -2.25, 3]
    assert table.numbers("y").tolist() == [10, 2000, 30]


SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "typographic minus": CLEAN.replace("-", "−"),
    "comment among the rows": CLEAN.replace("Oslo", "# moved, in 2020\nOslo"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("2000", "2.000"),
    "thousands commas": CLEAN.replace("2000", '"2,000"'),
    "separator line": "sep=;\n" + SEMICOLONS,
    "padded": CLEAN.replace(",", " , "),
    "other case": "SITE,Temp  °c,Y\n" + BODY,
    "invisible marks": "\ufeff\ufeff" + CLEAN.replace(",y", ",\u200by"),
    "title": "Report, 2024\n\n" + CLEAN,
    "padded title": "Report,,\n,,\n" + CLEAN,
    "comments": '# a, "b\n# c,d,e\n' + CLEAN,
    "commented header": "# " + CLEAN,
    "group names": "Place,Values,\n" + CLEAN,
    "units": "site,temp °C,y\n,degrees,m/s\n" + BODY,
    "empty rows and columns": CLEAN.replace("\n", ",,\n\n") + ",,,,\n",
    "total": CLEAN + "Total,2.25,2040\n",
    "source line": CLEAN + "\nSource: an office, 2016\n",
    "repeated header": CLEAN.replace("Oslo", "site,temp °C,y\nOslo"),
    "quotes after spaces": 'site, "temp °C", y\n"Köln",  1.5, 10\n  "New York", -2.25, 2000\nOslo, 3, 30\n',
    "end mark": CLEAN + "\x1a",
    "separator beyond ASCII": "sep=¦\n" + CLEAN.replace(",", "¦"),
    "R row names": '"site" "temp °C" "y"\n"1" "Köln" 1.5 10\n"2" "New York" -2.25 2000\n"3" "Oslo" 3 30\n',
}


@pytest.mark.parametrize("expected", [(), ("y",)])
@pytest.mark.parametrize("way", SAVED)
def test_each_way_of_saving_gives_the_clean_table(read, way, expected):
    assert_is_clean(read(SAVED[way], expected=expected))


def test_gzip_parquet_and_frames_give_the_clean_table(read, tmp_path):
    assert_is_clean(read(gzip.compress(CLEAN.encode()), "t.csv.gz"))
    frame = pd.DataFrame(
        {"site": ["Köln", "New York", "Oslo"], "temp °C": [1.5, -2.25, 3], "y": [10, 2000, 30]}
    )
    frame.set_index("site").to_parquet(tmp_path / "t.parquet")
    assert_is_clean(read_table(tmp_path / "t.parquet"))
    assert_is_clean(read_table(frame.set_axis([7, 7, 2])))
    assert_is_clean(read_table(frame.set_index("site"), expected=["site"]))


def test_a_workbook_is_read_from_the_sheet_with_the_columns(tmp_path):
    path = tmp_path / "t.xlsx"
    frame = pd.DataFrame(
        {"site": ["Köln", "New York", "Oslo"], "temp °C": [1.5, "-2,25", 3], "y": [10, 2e3, 30]}
    )
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"Read me": list("abcdef")}).to_excel(writer, sheet_name="Notes")
        frame.to_excel(writer, sheet_name="A", index=False, startrow=2, startcol=1)
    assert_is_clean(read_table(path, expected=["y"]))
    with pd.ExcelWriter(path, mode="a") as writer:
        frame.head(1).to_excel(writer, sheet_name="B", index=False)
    with pytest.raises(InputError, match=r"A, B.*--sheet"):
        read_table(path, expected=["y"])
    assert len(read_table(path, ReadOptions(sheet="b"))) == len(read_table(path, ReadOptions(sheet=3))) == 1


def test_a_table_with_no_header_has_numbered_columns(read):
    table = read("  1   2.5  7\n 10  -3.5  8\n 11 4 9\n\n", expected=["1"])
    assert table.columns == ["1", "2", "3"]
    assert table.numbers("1").tolist() == [1, 10, 11]
    with pytest.raises(InputError, match="--header-row"):
        table.find("y")


def test_the_header_settles_spaces_between_decimal_commas(read):
    assert read("a y\n1,5 2,25\n3,5 4,25\n", expected=["y"]).numbers("y").tolist() == [2.25, 4.25]


def test_a_comment_need_not_be_the_header(read):
    assert read("# made by me\n1 2 3\n4 5 6\n", header_row=0).numbers("3").tolist() == [3, 6]


def test_numbers_can_be_names(read):
    assert read("country,2014,2015\nA,1.5,2\nB,3,4\n").columns == ["country", "2014", "2015"]
    assert read("0,1,2\n1.5,2,7\n3,4,8\n").columns == ["0", "1", "2"]
    assert read("400,410\n1.5,2\n3,4\n", expected=["410"]).columns == ["400", "410"]
    assert len(read("A,2014,2015\nB,2011,2012\nC,2001,2020\n")) == 3
    assert len(read("0,1,2\n1.5,2,7\n3,4,8\n", header_row=0)) == 3
    assert read("a,b\n5,6\n1,2\n", header_row=2).columns == ["5", "6"]


def test_cells_are_kept_as_written(read):
    table = read('code,x,#\n007,1.50,"a\nb"\n#12, NA ,\n')
    assert table.cells.to_numpy().tolist() == [["007", "1.50", "a\nb"], ["#12", " NA ", ""]]


@pytest.mark.parametrize("last", ["Bob,,", "Bob,NA,?", "Bob,many,7", "Total,3,4\nTotal,5,6"])
def test_a_last_row_of_data_is_not_taken_for_a_remark(read, last):
    assert len(read(f"who,a,b\nAl,1,2\nCy,3,4\nDi,5,6\n{last}\n")) == 4 + last.count("\n")


@pytest.mark.parametrize("first", ["Bob,,", "Bob,NA,?", "Bob,about 5,7", "Bob,many,7"])
def test_a_first_row_of_data_is_not_taken_for_units(read, first):
    assert len(read(f"who,a,b\n{first}\nAl,1,2\nCy,3,4\nDi,5,6\n")) == 4


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_rows_know_their_lines(read, end):
    table = read('Title\n\na,b,c\n1,"x\n\ny",2\n\n3,"z\nz"\n,,\n4,w,5\n'.replace("\n", end))
    assert list(table.lines) == [4, 8, 11]
    assert table.labels("b").tolist() == [f"x{end}{end}y", f"z{end}z", "w"]


def test_repeated_names_are_told_apart(read):
    table = read("a,a,T,t\n1,2,3,4\n")
    assert [table.numbers(name)[0] for name in ("a", "a.1", "T", "t")] == [1, 2, 3, 4]
    assert "Several columns" in table.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows of data"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Line 3 .* 3 cells"),
        ("a,b\n1,5,2\n3,5,4\n", "Line 2 .* 3 cells"),
        ("a b c\n1 2 3\n4 5\n6 7 8\n", "Line 3 .* 2 cells"),
        ('a,b\n1,"x\n2,y\n', "line 2 .* quotes"),
        ('a,b\n1,2\n3,"x\n4,"y"\n', "line 3 .* quotes"),
        (bytes(range(256)) * 4, "not text"),
        (CLEAN.encode("utf-16-le"), "not text"),
        (CLEAN.encode("utf-32"), "not text"),
        (gzip.compress(CLEAN.encode(), mtime=0), r"end its name in \.gz"),
    ],
)
def test_a_broken_file_is_refused_with_its_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, expected=["b"])


@pytest.mark.parametrize("name", ["t.xlsx", "t.xls", "t.parquet", "t.csv.gz"])
def test_a_file_of_another_format_is_refused(read, name):
    with pytest.raises(InputError, match="Cannot read"):
        read(CLEAN, name)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("x,y\n−1,2\n" + "1.5,2\n" * 3, "utf-8"), ("µg,y\n" + "?,?,1,,,,--\n" * 30, "cp1252")],
)
def test_text_that_is_nothing_like_prose_is_decoded(tmp_path, text, encoding):
    (tmp_path / "t").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "t") == text


def test_yaml_copied_from_a_web_page_is_read(tmp_path):
    (tmp_path / "t.yaml").write_bytes("a:\n\u00a0\u00a0b:\u00a0c\u00a0d\n".encode())
    assert read_mapping(tmp_path / "t.yaml", "--space") == {"a": {"b": "c\u00a0d"}}


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "houses.csv").touch()
    with pytest.raises(InputError, match=r"Did you mean 'houses\.csv'"):
        read_text(tmp_path / "house.csv")


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    separator=st.sampled_from(",;\t|"),
    above=st.lists(st.sampled_from(["", "Report", "# made by, someone", "Exported: 2024-01-31"]), max_size=4),
    header=st.booleans(),
    units=st.booleans(),
    below=st.sampled_from([[], [""], ["", "Source: survey"]]),
    shape=st.tuples(st.integers(12, 30), st.integers(2, 6)),
    seed=st.integers(0, 99),
)
def test_the_table_is_found_whatever_surrounds_it(
    tmp_path_factory, separator, above, header, units, below, shape, seed
):
    values = np.random.default_rng(seed).normal(0, 50, shape).round(2)
    names = [f"col {at}" if header else str(at + 1) for at in range(shape[1])]
    rows = [names] * header + [["kg"] * shape[1]] * (header and units) + values.astype(str).tolist()
    path = tmp_path_factory.getbasetemp() / "surrounded.csv"
    path.write_text("\n".join([*above, *map(separator.join, rows), *below]))
    table = read_table(path)
    assert table.columns == names
    assert_array_equal(np.column_stack([table.numbers(name) for name in names]), values)
