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
from sweep.tables.rows import chunk_rows, in_chunks

SUFFIXES = {".parquet", ".pq"}
_STEADY_TYPES = ("halffloat", "float", "double", "string", "large_string", "timestamp", "duration", "dict")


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
        # One row group at a time, because the reader keeps what it has read of all that it is given.
        batches = (
            pa.Table.from_batches([batch])
            for group in range(file.num_row_groups)
            for batch in file.iter_batches(chunk_rows(len(file.schema_arrow)), [group], use_threads=False)
        )
        for number, chunk in enumerate(in_chunks(batches, len(file.schema_arrow))):
            yield _as_frame(chunk, number * chunk_rows(chunk.num_columns), types_mapper=_steady_type)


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
    if len(indexes) == 1 and isinstance(indexes[0], dict):
        counter = indexes[0]
        # A range is stored as its bounds, which fit only the whole file.
        counts = range(counter["start"], counter["stop"], counter["step"])[first_row:][: len(frame)]
        if len(counts) == len(frame):
            frame.index = pd.RangeIndex(counts, name=counter["name"])
    named = [level for level in frame.index.names if level is not None and level not in frame]
    return frame.reset_index(named) if named else frame


def _steady_type(stored: pa.DataType) -> pd.ArrowDtype | None:
    """pandas' choice for the other types depends on the chunk: one null turns whole numbers into floats."""
    is_steady = str(stored).startswith(_STEADY_TYPES)
    return None if is_steady else pd.ArrowDtype(stored)


def _as_arrow(frame: pd.DataFrame) -> pa.Table:
    # A Parquet column has one type, and a spreadsheet's may mix numbers with text.
    objects = (name for name in frame if frame[name].dtype == object)
    mixed = [name for name in objects if pd.api.types.infer_dtype(frame[name]) in {"mixed", "mixed-integer"}]
    return pa.Table.from_pandas(frame.astype(dict.fromkeys(mixed, str)), preserve_index=False, nthreads=1)
