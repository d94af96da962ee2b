"""Parquet files, whole or in chunks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from sweep.common.errors import InputError
from sweep.tables import limits
from sweep.tables.body import chunk_rows

SUFFIXES = {".parquet", ".pq"}


def read_columns(path: Path) -> pd.DataFrame:
    """The columns with no rows."""
    with _opened(path) as file:
        return _as_frame(file.schema_arrow.empty_table(), 0)


def read_frame(path: Path) -> pd.DataFrame:
    with _opened(path) as file:
        limits.check_size(path.name, file.metadata.num_rows, len(file.schema_arrow))
        # So that no column is held by both libraries at once.
        return _as_frame(file.read(use_threads=False), 0, split_blocks=True, self_destruct=True)


def read_frames(path: Path) -> Iterator[pd.DataFrame]:
    with _opened(path) as file:
        limits.check_columns(path.name, len(file.schema_arrow))
        size, first_row = chunk_rows(len(file.schema_arrow)), 0
        waiting = file.schema_arrow.empty_table()
        # One row group at a time, because the reader keeps what it has read of all that it is given.
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(size, [group], use_threads=False):
                waiting = pa.concat_tables([waiting, pa.Table.from_batches([batch])])
                if len(waiting) >= size:
                    yield _as_frame(waiting[:size], first_row, types_mapper=_steady_type)
                    waiting, first_row = waiting[size:], first_row + size
        if len(waiting):
            yield _as_frame(waiting, first_row, types_mapper=_steady_type)


def write_frames(frames: Iterator[pd.DataFrame], path: Path) -> None:
    first = _as_arrow(next(frames))
    # A later chunk may have more categories than the first one's codes can count.
    fields = [
        field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
        if pa.types.is_dictionary(field.type)
        else field
        for field in first.schema
    ]
    with pq.ParquetWriter(path, pa.schema(fields)) as writer:
        writer.write_table(first.cast(writer.schema))
        for frame in frames:
            writer.write_table(_as_arrow(frame).cast(writer.schema))


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
            yield file
    except InputError:
        raise
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error} Save it again.") from error


def _as_frame(cells: pa.Table, first_row: int, **how: Any) -> pd.DataFrame:
    """A named index becomes a column."""
    indexes = (cells.schema.pandas_metadata or {}).get("index_columns", [])
    frame = cells.to_pandas(use_threads=False, **how)
    if len(indexes) == 1 and isinstance(counter := indexes[0], dict):
        # A range is stored as its bounds, which fit only the whole file.
        counts = range(counter["start"], counter["stop"], counter["step"])[first_row:][: len(frame)]
        frame.index = (
            pd.RangeIndex(counts, name=counter["name"]) if len(counts) == len(frame) else frame.index
        )
    named = [level for level in frame.index.names if level is not None and level not in frame]
    return frame.reset_index(named) if named else frame


def _steady_type(stored: pa.DataType) -> pd.ArrowDtype | None:
    """pandas' choice for the other types depends on the chunk: one null turns whole numbers into floats."""
    is_steady = (
        pa.types.is_floating,
        pa.types.is_string,
        pa.types.is_large_string,
        pa.types.is_timestamp,
        pa.types.is_duration,
        pa.types.is_dictionary,
    )
    return None if any(test(stored) for test in is_steady) else pd.ArrowDtype(stored)


def _as_arrow(frame: pd.DataFrame) -> pa.Table:
    # A Parquet column has one type, and a spreadsheet's may mix numbers with text.
    objects = (name for name in frame if frame[name].dtype == object)
    mixed = [name for name in objects if pd.api.types.infer_dtype(frame[name]) in {"mixed", "mixed-integer"}]
    return pa.Table.from_pandas(frame.astype(dict.fromkeys(mixed, str)), preserve_index=False, nthreads=1)
