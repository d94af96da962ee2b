"""A long column of text, kept compressed.

A number's text takes up to three times the room of its value, but the text is still needed: for the content
hash, for labels and for messages. Compressed, it takes about as much as the value.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray, ExtensionDtype

_CODEC = pa.Codec("zstd", compression_level=1)


class Piece(NamedTuple):
    count_of_cells: int
    size: int
    compressed: pa.Array
    """The cells' lengths, and their text. In pyarrow's memory, which unlike Python's can be given back."""

    @classmethod
    def of(cls, cells: pa.ChunkedArray) -> "Piece":
        """`cells` are large strings, and none is null."""
        array = cells.combine_chunks()
        _, offsets, text = array.buffers()
        ends = np.frombuffer(offsets, np.int64)[array.offset :][: len(array) + 1]
        # Lengths repeat, so they compress far better than offsets.
        parts = np.diff(ends).astype(np.uint32), text[int(ends[0]) : int(ends[-1])]
        compressed = pa.array([_CODEC.compress(part, asbytes=True) for part in parts], pa.large_binary())
        return cls(len(array), len(parts[1]), compressed)

    def unpack(self) -> pa.Array:
        lengths, text = (part.as_buffer() for part in self.compressed)
        ends = np.zeros(self.count_of_cells + 1, np.int64)
        ends[1:] = np.frombuffer(_CODEC.decompress(lengths, 4 * self.count_of_cells), np.uint32)
        return pa.LargeStringArray.from_buffers(
            self.count_of_cells, pa.py_buffer(ends.cumsum()), _CODEC.decompress(text, self.size)
        )


class PackedDtype(ExtensionDtype):
    name = "packed text"
    type = str

    @classmethod
    def construct_array_type(cls) -> Any:
        return PackedText


class PackedText(ExtensionArray):
    """Read-only. Whatever is taken from it is an ordinary array of `str`."""

    dtype = PackedDtype()

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces = pieces
        self._length = sum(piece.count_of_cells for piece in pieces)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, key: Any) -> Any:
        return self if isinstance(key, slice) and key == slice(None) else self._unpacked()[key]

    def __iter__(self) -> Any:
        return iter(self._unpacked())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._unpacked(), dtype)

    def __eq__(self, other: object) -> Any:
        return self._unpacked() == other

    @property
    def nbytes(self) -> int:
        return sum(piece.compressed.nbytes for piece in self._pieces)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        return self._unpacked().astype(dtype, copy=False)

    def take(self, indices: Any, **how: Any) -> Any:
        return self._unpacked().take(indices, **how)

    def isna(self) -> np.ndarray:
        return np.zeros(len(self), bool)

    def copy(self) -> "PackedText":
        return self

    def _unpacked(self) -> Any:
        return pd.array(pa.chunked_array([piece.unpack() for piece in self._pieces]), dtype="str")
