"""Small files that would fill the memory, read at the real limits by a process that may take 3 GB."""

import gzip
import subprocess
import sys

from openpyxl import Workbook

READ_EACH = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30,) * 2)
from sweep.common.errors import InputError
from sweep.tables.read import read_table
for path in sys.argv[1:]:
    try:
        print(len(read_table(path, expected=["y"])), "rows read")
    except InputError as error:
        print(error)
"""


def repeated(path, head, piece, megabytes):
    member = gzip.compress(piece * (10**7 // len(piece)))
    path.write_bytes(gzip.compress(head) + member * (megabytes // 10))
    return path


def with_stray_cell(path, cell):
    book = Workbook()
    for row in (["x", "y"], *([at, at / 2] for at in range(30))):
        book.active.append(row)
    book.active[cell] = "stray"
    book.save(path)
    return path


def test_each_is_refused_or_read_within_3_gb(tmp_path):
    outcomes = {
        with_stray_cell(tmp_path / "far.xlsx", "CQ1048576"): "stray cell far from the table",
        with_stray_cell(tmp_path / "corner.xlsx", "XFD1048576"): "stray cell far from the table",
        with_stray_cell(tmp_path / "low.xlsx", "C1048576"): "30 rows read",
        with_stray_cell(tmp_path / "right.xlsx", "XFD2"): "30 rows read",
        repeated(tmp_path / "line.csv.gz", b"x,y\n", b"1", 1500): "line of more than 10,000,000",
        repeated(tmp_path / "cr.csv.gz", b"x,y\r", b"1,2\r", 1500): "more than 50,000,000 rows",
        repeated(tmp_path / "blank.csv.gz", b"x,y\n", b"\n", 1500): "100,000 blank lines",
        repeated(tmp_path / "long.csv.gz", b"x,y\n", b"1" * 4_999_997 + b",2\n", 1500): "500 times its size",
    }
    command = [sys.executable, "-c", READ_EACH, *outcomes]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    for line, outcome in zip(printed.splitlines(), outcomes.values(), strict=True):
        assert outcome in line
