"""A text file's rows of data, in chunks of even width."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

import pyarrow.compute as pc

from sweep.common.errors import InputError
from sweep.tables.delimited import Grid, Splitter
from sweep.tables.layout import Layout, Row, Tally
from sweep.tables.options import ReadOptions

# Rows wait until this many have followed, because the last ones may be totals or remarks.
_HELD_BACK = 600
_CHUNK_CELLS = 2**20
# Models take rows 512 at a time, so whole multiples leave their arithmetic as it is without chunks.
_ROW_MULTIPLE = 512


def chunk_rows(columns: int) -> int:
    return max(_CHUNK_CELLS // max(columns, 16) // _ROW_MULTIPLE, 1) * _ROW_MULTIPLE


class Body:
    """One pass over a file's lines. `notes` is complete once the chunks have run out."""

    def __init__(
        self, lines: Iterator[str], options: ReadOptions, expected: Sequence[str], name: str
    ) -> None:
        self._splitter, self._name = Splitter(lines, options, expected, name), name
        self._layout = Layout(self._splitter.head, options, expected, name)
        self.separator = self._splitter.separator
        self.header = list(self._layout.header.cells) if self._layout.header else None
        self._model: Row | None = None
        """The row whose width all must have."""
        self._row_names_error: InputError | None = None
        self._short = Tally()

    @property
    def notes(self) -> list[str]:
        if not (first := self._short.first):
            return self._layout.notes
        return [
            *self._layout.notes,
            f"{self._short.count:,} row(s) end early, first line {first.line}. "
            "Their last cells are taken as empty.",
        ]

    def chunks(self) -> Iterator[Grid]:
        waiting: list[Grid] = []
        for piece in self.pieces():
            waiting.append(piece)
            size = chunk_rows(piece.cells.num_columns)
            while sum(map(len, waiting)) >= size:
                joined = Grid.joined(waiting)
                yield joined[:size]
                waiting = [joined[size:]]
        if any(waiting):
            yield Grid.joined(waiting)

    def pieces(self) -> Iterator[Grid]:
        """Of any length but 0. What is held back is either a grid of plain data, or `rows` from `first`."""
        rows, first = self._splitter.head, self._layout.first_data
        grid: Grid | None = None
        for block in chain([[]], self._splitter.blocks(), [[]]):
            if isinstance(block, Grid) and self._is_plain_data(block):
                yield from [self._trimmed(grid)] if grid else self._evened(rows[first:])
                rows, first, grid = [], 0, block
                continue
            if grid:
                yield self._trimmed(grid[:-_HELD_BACK])
                rows, grid = grid[-_HELD_BACK:].rows(), None
            rows = rows + (block.rows() if isinstance(block, Grid) else block)
            if len(rows) > first + 1.5 * _HELD_BACK:
                yield from self._evened(rows[first:-_HELD_BACK])
                rows, first = rows[-_HELD_BACK:], 0
        yield from self._evened(self._layout.above_footer(rows, first))

    def _is_plain_data(self, grid: Grid) -> bool:
        """Whether no row needs a look of its own, as a blank, a comment, a header or one of another width."""
        if self._model is None or len(grid) <= _HELD_BACK:
            return False
        width, length = len(self._model.cells), grid.cells.num_columns
        return (
            (length == width if self._row_names_error else length >= width)
            and all(map(grid.is_blank, range(width, length)))
            and not pc.any(pc.starts_with(grid.cells[0], "#")).as_py()
            and not grid.has_row([""] * length)
            and not (self.header and grid.has_row(self.header))
        )

    def _trimmed(self, grid: Grid) -> Grid:
        assert self._model
        return Grid(grid.cells.select(range(len(self._model.cells))), grid.lines)

    def _evened(self, rows: list[Row]) -> Iterator[Grid]:
        """Give every row of data the header's width, unless that could put a cell under the wrong name."""
        if not (rows := self._layout.data_among(rows)):
            return
        model = self._model = self._model or self._choose_model(rows)
        width = len(model.cells)
        named = max(at for at, cell in enumerate(model.cells) if cell.strip()) + 1
        for at, row in enumerate(rows):
            if len(row.cells) == width:
                continue
            if self._row_names_error:
                raise self._row_names_error
            if any(map(str.strip, row.cells[width:])) or (self.separator == " " and len(row.cells) < width):
                raise self._uneven(row, model)
            if len(row.cells) < named:
                self._short.add(row)
            rows[at] = Row(row.line, row.cells[:width] + [""] * (width - len(row.cells)))
        yield Grid.of(rows)

    def _choose_model(self, rows: list[Row]) -> Row:
        header = self._layout.header
        # Between commas, a cell too many is more likely a decimal comma.
        if header and self.separator != "," and _has_row_names(rows, len(header.cells)):
            self._row_names_error = self._uneven(next(row for row in rows if row.cells[-1].strip()), header)
            self.header = ["", *header.cells]
            return Row(header.line, self.header)
        return header or rows[0]

    def _uneven(self, row: Row, model: Row) -> InputError:
        return InputError(
            f"Line {row.line} of {self._name} has {len(row.cells)} cells, but line {model.line} has "
            f"{len(model.cells)}. Put quotes around cells that hold the separator {self.separator!r}, "
            "or give --separator or --header-row."
        )


def _has_row_names(body: list[Row], width: int) -> bool:
    """R's write.table numbers the rows in a first column that the header leaves out."""
    if any(len(row.cells) != width + 1 for row in body) or not any(row.cells[-1].strip() for row in body):
        return False
    first = [row.cells[0] for row in body]
    return len(set(first)) == len(first) and not any(re.fullmatch(r"-\d+|-?\d*\.\d+", cell) for cell in first)
