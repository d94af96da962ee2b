"""Files longer than one block. The sizes are shrunk, so that a few hundred rows make many."""

import gzip
import hashlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from sweep.common.errors import InputError
from sweep.tables import body, delimited, limits, read, rows, text
from sweep.tables.options import ReadOptions
from sweep.tables.read import read_chunks, read_table
from sweep.tables.write import write_table

ROWS = [f"{at},r{at % 7},{at / 8}" for at in range(300)]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "_SAMPLE_LINES", 40)
    monkeypatch.setattr(delimited, "_CHARACTERS_PER_COLUMN", 1)
    monkeypatch.setattr(body, "_HEAD_ROWS", 40)
    monkeypatch.setattr(body, "_TAIL_ROWS", 10)
    monkeypatch.setattr(rows, "_ROW_MULTIPLE", 128)
    monkeypatch.setattr(rows, "_CHUNK_CELLS", 1)
    monkeypatch.setattr(read, "_MOST_UNCOMPRESSED_BYTES", 6000)
    monkeypatch.setattr(text, "_BLOCK_BYTES", 500)
    monkeypatch.setattr("sweep.tables.cells._MANY_ROWS", 100)
    monkeypatch.setattr(read, "_LARGE_FILE_BYTES", 500)


@pytest.fixture
def save(tmp_path):
    def save(lines, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes("\n".join(lines).encode(encoding))
        return tmp_path / "t.csv"

    return save


def outcome(path):
    try:
        table = read_table(path, expected=["y"])
    except InputError as error:
        return str(error)
    return table.columns, table.cells.to_numpy().tolist(), list(table.lines), table.notes


LATE = ["", ",,", "# moved", "#1,a,2", "n,label,y", "1,a", "1,a,2,", "1,a,2,3", '1,"a,""b""",2', '1,"a"b,2']


@pytest.mark.parametrize("late", [*LATE, '1,"a\nb",2', "1,Köln,2", "\ufeff1,a,2"])
def test_an_odd_line_means_the_same_in_a_block_as_in_the_head(save, monkeypatch, late):
    lines = ["Title", "n,label,y", *ROWS[:158], late, late, *ROWS[158:], "Total,,9", *[",,"] * 90]
    path = save(lines, "cp1252" if "ö" in late else "utf-8")
    in_blocks = outcome(path)
    monkeypatch.setattr(delimited, "_SAMPLE_LINES", 1000)
    monkeypatch.setattr(body, "_TAIL_ROWS", 1000)
    monkeypatch.setattr(text, "_BLOCK_BYTES", 10**6)
    assert in_blocks == outcome(path)


def test_a_packed_column_keeps_its_text_values_lines_and_hash(save):
    table = read_table(save(["n,label,y", *ROWS, "", "007, x ,many"]))
    assert [type(piece) for piece in table.stored.pieces["y"]] == [pa.ChunkedArray, pa.Buffer, pa.Buffer]
    assert table.numbers("n").tolist() == [*range(300), 7]
    assert table.labels("n")[-1] == "007"
    with pytest.raises(InputError, match="'many' at line 303"):
        table.numbers("y")
    columns = zip(*(row.split(",") for row in ["n,label,y", *ROWS, "007,x,many"]), strict=True)
    hashed = "".join(f"\x1e{name}\x1e" + "\x1f".join(cells) for name, *cells in columns)
    assert table.content_hash() == hashlib.sha256(hashed.encode()).hexdigest()[:16]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_block_may_end_inside_a_character_a_line_end_or_a_quoted_cell(save, monkeypatch, encoding):
    path = save(["n,label,y\r", *[f"{row}\r" for row in ROWS[:50]], *['1,"€\r\né",2\r'] * 20], encoding)
    whole = outcome(path)
    assert (whole[1][-1], whole[2][-1]) == (["1", "€\r\né", "2"], 90)
    for size in range(100, 132, 2):
        monkeypatch.setattr(text, "_BLOCK_BYTES", size)
        assert outcome(path) == whole


def test_an_endless_line_is_refused(save, monkeypatch):
    monkeypatch.setattr(limits, "MOST_LINE_CHARACTERS", 1000)
    with pytest.raises(InputError, match="line of more than 1,000"):
        read_table(save(["x,y", "1" * 2000]))


def test_names_are_checked_before_the_rows_are_read(save):
    with pytest.raises(InputError, match="no column 'z'"):
        read_table(save(["n,label,y", *ROWS, '1,"open']), check_names=lambda head: head.find("z"))


@pytest.mark.parametrize(
    ("usual", "rare", "meaning"),
    [("1.234", "1,5", "numbers"), ("01/02/2024", "13/02/2024", "dates"), ("09.05.10", "18.00.00", "dates")],
)
@pytest.mark.parametrize("at", [0, 299])
def test_one_cell_settles_the_spelling_of_every_chunk(save, usual, rare, meaning, at):
    path = save(
        ["x\ty\t\t", *(f"{rare if row == at else usual}\t1\t\t{'a' * (row == at)}" for row in range(300))]
    )
    whole, chunks = read_table(path, expected=["y"]), list(read_chunks(path, ReadOptions(), ["y"]))
    assert [chunk.columns for chunk in chunks] == [["x", "y", "Unnamed: 2"]] * 3
    assert_array_equal(
        np.concatenate([getattr(chunk, meaning)("x") for chunk in chunks]), getattr(whole, meaning)("x")
    )


@pytest.mark.parametrize(
    ("early", "late", "meaning"),
    [
        ("1,5", "1.5", "numbers"),
        ("5 kg", "5 g", "numbers"),
        ("5%", "5", "numbers"),
        ("13/1/24", "1/13/24", "dates"),
    ],
)
def test_a_later_chunk_cannot_change_the_spelling(save, early, late, meaning):
    path = save(["x;y", *[f"{early};1"] * 128, *[f"{late};1"] * 128])
    _, second = read_chunks(path, ReadOptions(), ["y"])
    with pytest.raises(InputError, match="line 130"):
        getattr(second, meaning)("x")


@pytest.mark.parametrize("name", ["out.parquet", "out.csv.gz"])
def test_parquet_cells_keep_their_types_through_chunks(tmp_path, name):
    cells = pa.table(
        {
            "big": [2**60 + 1] * 299 + [None],
            "flag": [None] * 200 + [True] * 100,
            "at": pd.to_datetime(["2024-01-31 00:00"] * 299 + ["2024-01-31 06:30"]),
            "word": ['a,"b"\n'] * 300,
        }
    )
    pq.write_table(cells, tmp_path / "in.parquet", row_group_size=100)
    chunks = list(read_chunks(tmp_path / "in.parquet", ReadOptions()))
    assert chunks[2].place(1) == "row 257 (from 0)"
    write_table((chunk.cells for chunk in chunks), tmp_path / name)
    if name == "out.parquet":
        assert pq.read_table(tmp_path / name).to_pylist() == cells.to_pylist()
    else:
        written = gzip.decompress((tmp_path / name).read_bytes()).decode()
        assert written.startswith(f'big,flag,at,word\n{2**60 + 1},,"2024-01-31 00:00:00","a,""b""\n"\n')
        assert written.endswith('\n,"True","2024-01-31 06:30:00","a,""b""\n"\n')


@pytest.mark.parametrize(("limit", "most"), [("MOST_ROWS", 100), ("MOST_CELLS", 300), ("MOST_COLUMNS", 2)])
def test_a_table_past_a_limit_is_refused(save, tmp_path, monkeypatch, limit, most):
    path = save(["n,label,y", *ROWS])
    pd.read_csv(path).to_parquet(tmp_path / "t.parquet")
    monkeypatch.setattr(limits, limit, most)
    for source in (path, tmp_path / "t.parquet", pd.read_csv(path)):
        with pytest.raises(InputError, match="limit"):
            read_table(source)
