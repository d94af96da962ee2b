"""The image files that a table names."""

import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweep.common.errors import InputError
from sweep.images.decode import BadImage
from sweep.tables.names import casefold
from sweep.tables.table import Table

T = TypeVar("T")
# Each may hold a large image.
_MOST_THREADS = 4
_FILES_AT_ONCE = 64
_MOST_NAMED = 5


@dataclass(frozen=True)
class ImageFile:
    path: Path
    # As the table spells it, and where.
    label: str


def for_each_file(files: list[ImageFile], read: Callable[[Path], T]) -> Iterator[T]:
    """`read` of each file, in order. The first few that are bad are named in one error."""

    def attempt(file: ImageFile) -> T | BadImage:
        try:
            return read(file.path)
        except BadImage as error:
            return error

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        for start in range(0, len(files), _FILES_AT_ONCE):
            batch = files[start : start + _FILES_AT_ONCE]
            # Pillow warns of sizes that we refuse, and of metadata that we do not read.
            with warnings.catch_warnings(action="ignore"):
                results = list(pool.map(attempt, batch))
            bad = [pair for pair in zip(batch, results, strict=True) if isinstance(pair[1], BadImage)]
            if bad:
                others = ", ".join(file.label for file, _ in bad[1:_MOST_NAMED])
                more = f" These are unusable too, and perhaps more: {others}." if others else ""
                raise InputError(f"The image {bad[0][0].label} {bad[0][1]}, or remove the row.{more}")
            yield from results  # type: ignore[misc]


@dataclass(frozen=True)
class Frames:
    """Each file once, and the files [rows, frames] that make up each row's image, earliest first."""

    files: list[ImageFile]
    index: NDArray[np.int32]

    @classmethod
    def of(cls, table: Table, column: str, source_rows: NDArray[np.intp]) -> "Frames":
        """`source_rows` [rows, frames] are the table's rows that name the files."""
        cells, rows = table.labels(column), source_rows.ravel()
        empty = rows[cells[rows] == ""]
        if len(empty):
            raise InputError(
                f"Column {column!r} of {table.name} is empty at {table.place(empty[0])}. "
                "Give the image's path, or remove the row."
            )
        codes, names = pd.factorize(cells[rows])
        first_rows = rows[np.unique(codes, return_index=True)[1]]
        folder = table.path.absolute().parent if table.path else Path.cwd()
        files = [
            ImageFile(_located(folder, name), f"{name!r} ({table.name}, {table.place(row)})")
            for name, row in zip(names, first_rows, strict=True)
        ]
        return cls(files, codes.reshape(source_rows.shape).astype(np.int32))

    def singly(self) -> "Frames":
        """A row for each file."""
        return Frames(self.files, np.arange(len(self.files), dtype=np.int32)[:, None])

    def files_of_first(self, rows: int) -> int:
        """Files are numbered as they first appear, so those of the first rows come first."""
        return int(self.index[:rows].max()) + 1


def _located(folder: Path, name: str) -> Path:
    # A table that was written on Windows has backslashes.
    return folder / os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111  Path's own may raise.


def frame_times(table: Table, column: str, order: str) -> NDArray[np.float64]:
    """The values of `order`. If that is the images' own `column`, their ranks, with a_9 before a_10."""
    if order == column:
        names = pd.Series(table.labels(column)).str.replace(r"\d+", lambda n: n[0].zfill(20), regex=True)
        return pd.factorize(names, sort=True)[0].astype(float)
    cure = "--frame-order takes a column of numbers or dates, or that of the images."
    return (table.numbers if table.kind(order) == "numeric" else table.dates)(order, cure)


def earlier_rows(
    table: Table, column: str, frames: int, group: str | None, order: str | None, apart: NDArray | None = None
) -> NDArray[np.intp]:
    """[rows, frames]: the rows before each row in its group, then itself. A group's first frame is repeated.

    A row with no image, group or place in the order lends no frame and borrows none.

    Args:
        table: All rows.
        column: The column of image paths.
        frames: How many frames make up an image.
        group: The column that says which rows form a sequence.
        order: The column that orders them. With None, the table does.
        apart: [rows] of booleans. Rows that differ in it are never in one sequence.
    """
    rows = np.arange(len(table))
    if frames == 1 or group is None:
        return rows[:, None]
    times = frame_times(table, column, order) if order else rows.astype(float)
    labels = np.array([casefold(label) for label in table.labels(group)], object)
    sequence = pd.factorize(labels)[0] * 2 + (0 if apart is None else apart)
    sequence = np.where((labels == "") | (table.labels(column) == "") | np.isnan(times), -1 - rows, sequence)
    ordered = np.lexsort((times, sequence))
    starts = np.searchsorted(sequence[ordered], sequence[ordered])
    found = np.empty((len(table), frames), np.intp)
    found[ordered] = ordered[np.maximum(rows[:, None] + np.arange(1 - frames, 1), starts[:, None])]
    return found
