"""Rows of text: one at a time, or many as a grid.

A grid is a `pa.Table` with a column of text for each cell of a row, and each row's line in a last column.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_CHUNK_CELLS = 2**20
# Models take rows 512 at a time, so whole multiples leave their arithmetic as it is without chunks.
_ROW_MULTIPLE = 512


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    def follows(self, above: "Row") -> bool:
        """Whether no blank line comes between. A quoted cell may span lines."""
        return self.line <= above.line + 1 + "".join(above.cells).count("\n")


class Block(NamedTuple):
    """A stretch of a file without its blank rows. `ragged` has those of another length than the grid's."""

    grid: pa.Table
    ragged: list[Row]
    blanks: dict[int, bool]
    """If asked for, the blank rows' lines, and whether each spells out its cells, as `,,` does."""

    @property
    def size(self) -> int:
        return len(self.grid) + len(self.ragged)

    def rows(self, end: slice) -> list[Row]:
        """The first few rows or the last few."""
        return sorted(rows_of(self.grid[end]) + self.ragged[end])[end]


def grid_of(columns: Sequence[Any], lines: Any) -> pa.Table:
    return pa.table([*columns, lines], [*map(str, range(len(columns))), "line"])


def rows_of(grid: pa.Table) -> list[Row]:
    columns = (column.to_pylist() for column in grid.columns)
    return [Row(line, cells) for *cells, line in zip(*columns, strict=True)]


def rows_like(grid: pa.Table, cells: dict[int, str]) -> NDArray[np.bool_]:
    """Which rows have these cells at these positions, outer spaces aside."""
    alike = np.ones(len(grid), bool)
    for at, cell in cells.items():
        column = grid[at] if alike.all() else grid[at].filter(alike)
        alike[alike] = pc.equal(pc.utf8_trim_whitespace(column), cell.strip()).to_numpy()
        if not alike.any():
            break
    return alike


def chunk_rows(columns: int) -> int:
    return max(_CHUNK_CELLS // max(columns, 16) // _ROW_MULTIPLE, 1) * _ROW_MULTIPLE


def in_chunks(parts: Iterable[pa.Table], columns: int) -> Iterator[pa.Table]:
    """The same rows, `chunk_rows` at a time."""
    size, waiting = chunk_rows(columns), None
    for part in parts:
        waiting = part if waiting is None else pa.concat_tables([waiting, part])
        while len(waiting) >= size:
            yield waiting[:size]
            waiting = waiting[size:]
    if waiting:
        yield waiting
