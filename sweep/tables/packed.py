"""Columns of text, which may be kept compressed.

A number's text takes three times the room of its value, but is needed for the hash, labels and messages.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import pandas as pd
import pyarrow as pa

Piece: TypeAlias = pa.ChunkedArray | pa.Buffer


def compress(text: pa.ChunkedArray) -> pa.Buffer:
    table, sink = pa.table([text.cast(pa.string())], ["text"]), pa.BufferOutputStream()
    how = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=how) as writer:
        writer.write_table(table)
    return sink.getvalue()


@dataclass(frozen=True)
class PackedText:
    """Like a DataFrame, it lists its columns' names and gives a column by name."""

    pieces: dict[str, list[Piece]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.pieces)

    def __getitem__(self, name: str) -> pd.Series:
        arrays = []
        for piece in self.pieces[name]:
            text = pa.ipc.open_stream(piece).read_all()[0] if isinstance(piece, pa.Buffer) else piece
            arrays += text.cast(pa.large_string()).chunks
        return pd.Series(pa.chunked_array(arrays, pa.large_string()), dtype=str)
