"""Reading a table from a text file, a workbook, a Parquet file or a DataFrame, whole or in chunks."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sweep.common.errors import InputError
from sweep.tables import limits, parquet, workbook
from sweep.tables.body import Body
from sweep.tables.cells import WholeFile, cell_text
from sweep.tables.delimited import Grid
from sweep.tables.naming import name_columns, named
from sweep.tables.options import ReadOptions
from sweep.tables.packed import PackedText, Piece
from sweep.tables.table import Table
from sweep.tables.text import existing_file, read_lines, survey

__all__ = ["Table", "read_chunks", "read_table"]

_LARGE_FILE_BYTES = 2**21
_LARGE_TABLE_CELLS = 2**20

Check = Callable[[Table], object]


def read_table(
    source: str | Path | pd.DataFrame,
    options: ReadOptions | None = None,
    expected: Sequence[str] = (),
    check_names: Check = lambda head: None,
) -> Table:
    """The table in a file or a DataFrame. `expected` names help to find its header.

    `check_names` is shown a large file's columns, and may raise before the wait for its rows.
    """
    options = options or ReadOptions()
    if isinstance(source, pd.DataFrame):
        limits.check_size("The DataFrame", *source.shape)
        wanted = [level for level in source.index.names if level in expected and level not in source]
        table = _from_frame(source.reset_index(wanted) if wanted else source, "the DataFrame", options)
    elif not isinstance(source, str | Path):
        raise InputError(f"The data is a {type(source).__name__}. Give a path or a pandas DataFrame.")
    elif (path := existing_file(source)).suffix.lower() in workbook.SUFFIXES:
        table = workbook.read_workbook(path, options, expected)
    elif path.suffix.lower() in parquet.SUFFIXES:
        if path.stat().st_size > _LARGE_FILE_BYTES:
            check_names(_from_frame(parquet.read_columns(path), path.name, options, path))
        table = _from_frame(parquet.read_frame(path), path.name, options, path)
    else:
        table = _read_text(path, options, expected, check_names)
    if not len(table):
        raise _no_rows(table.name)
    if table.cells.size > _LARGE_TABLE_CELLS:
        _release({})
        weakref.finalize(table, _release, vars(table))
    return table


def _release(contents: dict[str, Any]) -> None:
    """Allocators keep freed memory, so a table that is gone would weigh on the whole sweep."""
    contents.clear()
    pa.default_memory_pool().release_unused()


def read_chunks(source: str | Path, options: ReadOptions, expected: Sequence[str] = ()) -> Iterator[Table]:
    """The rows of `read_table` in bounded memory, each cell with the same meaning.

    The chunks share one list of notes, which is complete once they have run out.
    """
    path = existing_file(source)
    if path.suffix.lower() in workbook.SUFFIXES:
        yield read_table(path, options, expected)
        return
    one_pass: Callable[[], Iterator[Table]]
    if path.suffix.lower() in parquet.SUFFIXES:
        one_pass = partial(_parquet_chunks, path, options)
    else:
        open_body = partial(_open_body, path, survey(path).encoding, options, expected)
        one_pass = partial(_text_chunks, open_body, _blank_columns(open_body()), path, options)
    chunks = one_pass()
    if (first := next(chunks, None)) is None:
        raise _no_rows(path.name)
    if (second := next(chunks, None)) is None:
        yield first
        return
    whole_file, first_row = WholeFile(one_pass), 0
    for chunk in chain([first, second], chunks):
        yield replace(chunk, notes=first.notes, whole_file=whole_file, first_row=first_row)
        first_row += len(chunk)


def _no_rows(name: str) -> InputError:
    return InputError(f"{name} has no rows of data. Check the file, or give --header-row.")


def _from_frame(frame: pd.DataFrame, name: str, options: ReadOptions, path: Path | None = None) -> Table:
    table = Table(name, frame, options, path=path)
    table.cells = frame.set_axis(name_columns(table, [cell_text(column) for column in frame]), axis=1)
    return table


def _parquet_chunks(path: Path, options: ReadOptions) -> Iterator[Table]:
    return (_from_frame(frame, path.name, options, path) for frame in parquet.read_frames(path))


def _open_body(path: Path, encoding: str, options: ReadOptions, expected: Sequence[str]) -> Body:
    return Body(read_lines(path, encoding), options, expected, path.name)


def _check_head(path: Path, options: ReadOptions, expected: Sequence[str], check_names: Check) -> int:
    """How many columns a large file has, or 1."""
    if path.stat().st_size <= _LARGE_FILE_BYTES:
        return 1
    body = Body(read_lines(path, survey(path, 0).encoding, "replace"), options, expected, path.name)
    if (head := next(body.pieces(), None)) is None:
        raise _no_rows(path.name)
    table = Table(path.name, _as_frame(head[:1]), options, [], path, body.separator, head.lines[:1])
    check_names(named(table, body.header, set()))
    return len(table.columns)


def _read_text(path: Path, options: ReadOptions, expected: Sequence[str], check_names: Check) -> Table:
    width = _check_head(path, options, expected, check_names)
    encoding, line_count = survey(path, limits.most_rows(width) + 1)
    limits.check_size(path.name, line_count - 1, width)
    body = _open_body(path, encoding, options, expected)
    chunks = body.chunks()
    if (first := next(chunks, None)) is None:
        raise _no_rows(path.name)
    blank = set(filter(first.is_blank, range(first.cells.num_columns)))
    if (second := next(chunks, None)) is None:
        cells, lines = _as_frame(first), [first.lines]
    else:
        pieces, lines = [], []
        for chunk in chain([first, second], chunks):
            blank = set(filter(chunk.is_blank, blank))
            pieces.append([Piece.of(column) for column in chunk.cells.columns])
            lines.append(chunk.lines)
        cells = pd.DataFrame(dict(enumerate(map(PackedText, zip(*pieces, strict=True)))), copy=False)
    table = Table(path.name, cells, options, body.notes, path, body.separator, np.concatenate(lines))
    return named(table, body.header, blank)


def _blank_columns(body: Body) -> set[int]:
    """The columns with neither a name nor a cell. It reads only as far as some may be."""
    blank: set[int] | None = None
    for piece in body.pieces():
        if blank is None:
            blank = {
                at for at in range(piece.cells.num_columns) if not (body.header and body.header[at].strip())
            }
        if not (blank := set(filter(piece.is_blank, blank))):
            break
    return blank or set()


def _text_chunks(
    open_body: Callable[[], Body], blank: set[int], path: Path, options: ReadOptions
) -> Iterator[Table]:
    body, notes = open_body(), list[str]()
    for chunk in body.chunks():
        table = Table(path.name, _as_frame(chunk), options, notes, path, body.separator, chunk.lines)
        yield named(table, body.header, blank)
    notes[:0] = body.notes


def _as_frame(grid: Grid) -> pd.DataFrame:
    return grid.cells.to_pandas(use_threads=False)
