"""Reading a table from a text file, a workbook, a Parquet file or a DataFrame, whole or in chunks."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sweep.common.errors import InputError
from sweep.tables import limits, parquet, stata_arff, workbook
from sweep.tables.body import Body
from sweep.tables.cells import WholeFile
from sweep.tables.names import cell_text, name_columns
from sweep.tables.options import ReadOptions
from sweep.tables.packed import PackedText, Piece, compress
from sweep.tables.table import Table
from sweep.tables.text import COMPRESSED, count_lines, existing_file, read_blocks

_LARGE_FILE_BYTES = 2**21
_LARGE_TABLE_CELLS = 2**20
_MOST_UNCOMPRESSED_BYTES = 2**28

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
        table = _from_frame(source.reset_index(wanted) if wanted else source, options)
    elif isinstance(source, str | Path):
        table = _read_file(existing_file(source), options, expected, check_names)
    else:
        raise InputError(f"The data is a {type(source).__name__}. Give a path or a pandas DataFrame.")
    if not len(table):
        raise _no_rows(table.name)
    if len(table) * len(table.columns) > _LARGE_TABLE_CELLS:
        _release({})
        weakref.finalize(table, _release, vars(table))
    return table


def read_chunks(source: str | Path, options: ReadOptions, expected: Sequence[str] = ()) -> Iterator[Table]:
    """The rows of `read_table` in bounded memory, each cell with the same meaning.

    The chunks share one list of notes, which is complete once they have run out.
    """
    path = existing_file(source)
    if path.suffix.lower() in workbook.SUFFIXES | stata_arff.SUFFIXES:
        yield read_table(path, options, expected)
        return
    one_pass = partial(_chunks, path, options, expected)
    chunks = one_pass()
    first_two = list(islice(chunks, 2))
    if not first_two:
        raise _no_rows(path.name)
    whole_file, first_row = WholeFile(one_pass) if len(first_two) > 1 else None, 0
    for chunk in chain(first_two, chunks):
        yield replace(chunk, notes=first_two[0].notes, whole_file=whole_file, first_row=first_row)
        first_row += len(chunk)


def _read_file(path: Path, options: ReadOptions, expected: Sequence[str], check_names: Check) -> Table:
    is_large = path.stat().st_size > _LARGE_FILE_BYTES
    if path.suffix.lower() in workbook.SUFFIXES:
        return workbook.read_workbook(path, options, expected)
    if path.suffix.lower() in stata_arff.SUFFIXES:
        return _from_frame(stata_arff.read_frame(path), options, path)
    if path.suffix.lower() in parquet.SUFFIXES:
        if is_large:
            check_names(_from_frame(parquet.read_columns(path), options, path))
        return _from_frame(parquet.read_frame(path), options, path)
    body = Body(path, options, expected)
    if is_large:
        check_names(_from_text(body, [], set(), options))
    if path.suffix.lower() in COMPRESSED or path.stat().st_size > limits.most_rows(body.width) * body.width:
        # It may be past a limit, and counting lines is far quicker than splitting them. The header is one.
        for count in accumulate(count_lines(text.encode()) for text in read_blocks(path)):
            limits.check_size(path.name, count - 1, body.width)
    chunks, size = [], 0
    for grid in body.chunks():
        size += grid.nbytes
        *cells, lines = grid.columns
        chunks.append([*map(compress, cells), lines] if size > _MOST_UNCOMPRESSED_BYTES else grid.columns)
    table = _from_text(body, chunks, body.unused, options)
    table.notes[:0] = body.notes
    return table


def _chunks(path: Path, options: ReadOptions, expected: Sequence[str]) -> Iterator[Table]:
    if path.suffix.lower() in parquet.SUFFIXES:
        yield from (_from_frame(frame, options, path) for frame in parquet.read_frames(path))
        return
    # The first chunk must know which columns stay unused to the end.
    ahead = Body(path, options, expected)
    for _ in ahead.chunks() if ahead.unused else ():
        if not ahead.unused:
            break
    body, first = Body(path, options, expected), None
    for grid in body.chunks():
        table = _from_text(body, [grid.columns], ahead.unused, options)
        first = first or table
        yield table
    if first:
        first.notes[:0] = body.notes


def _from_text(body: Body, chunks: list[list[Piece]], unused: set[int], options: ReadOptions) -> Table:
    """Each chunk lists the columns of a grid."""
    notes: list[str] = []
    positions = name_columns(body.header, body.width, unused, notes)
    text = PackedText({name: [chunk[at] for chunk in chunks] for name, at in positions.items()})
    lines = np.concatenate([np.empty(0, np.int64), *(chunk[-1].to_numpy() for chunk in chunks)])
    spelled = {name: body.header[at] for name, at in positions.items()} if body.header else {}
    return Table(body.path.name, text, options, notes, body.path, body.separator, lines, spelled)


def _from_frame(frame: pd.DataFrame, options: ReadOptions, path: Path | None = None) -> Table:
    notes: list[str] = []
    names = name_columns([cell_text(column) for column in frame], frame.shape[1], (), notes)
    name = path.name if path else "the DataFrame"
    return Table(name, frame.set_axis(list(names), axis=1), options, notes, path)


def _no_rows(name: str) -> InputError:
    return InputError(f"{name} has no rows of data. Check the file, or give --header-row.")


def _release(contents: dict[str, Any]) -> None:
    """Allocators keep freed memory, so a table that is gone would weigh on the whole sweep."""
    contents.clear()
    pa.default_memory_pool().release_unused()
