"""A text file's rows of data, all of one width."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sweep.common.errors import InputError
from sweep.tables.delimited import DelimitedFile
from sweep.tables.layout import Layout
from sweep.tables.options import ReadOptions
from sweep.tables.rows import Block, Row, grid_of, in_chunks, rows_like, rows_of

_HEAD_ROWS = 400
_TAIL_ROWS = 600
_SHORT = "{:,} row(s) end early, first line {}. Their last cells are taken as empty."
_REMARK = "{:,} row(s) have a remark after the last column, first line {}. It is left out."


class Body:
    """One pass over a file. `notes` and `unused` are final once the chunks have run out."""

    def __init__(self, path: Path, options: ReadOptions, expected: Sequence[str]) -> None:
        file = DelimitedFile(path, options, expected)
        self.path, self.separator, self._blocks = path, file.separator, file.blocks()
        head = self._look_ahead(_HEAD_ROWS + (options.header_row or 0))
        self._layout = layout = Layout(head, options, expected, path.name)
        last_line = layout.find_last_line(head)
        data = [row for row in head if row.line <= last_line and not layout.reason_to_skip(row)]
        # The row whose width all must have.
        self._model = layout.header or (data or head)[0]
        self._row_names_error: InputError | None = None
        # Between commas, a cell too many is more likely a decimal comma.
        if layout.header and self.separator != "," and _has_row_names(data, len(layout.header.cells)):
            self._row_names_error = self._uneven(next(row for row in data if row.cells[-1].strip()))
            self._model = Row(layout.header.line, ["", *layout.header.cells])
        self.header = self._model.cells if layout.header else None
        self.width = len(self._model.cells)
        self.unused = {at for at in range(self.width) if not (self.header and self.header[at].strip())}
        """The columns with no name and, so far, no cell."""
        # For each way in which rows were evened: how many, and the first one's line.
        self._evened_rows: dict[str, tuple[int, int]] = {}

    @property
    def notes(self) -> list[str]:
        return [*self._layout.notes, *(note.format(*found) for note, found in self._evened_rows.items())]

    def chunks(self) -> Iterator[pa.Table]:
        """Grids of the rows of data."""
        return in_chunks(map(self._data_in, self._blocks_with_footer_known()), self.width)

    def _look_ahead(self, count: int) -> list[Row]:
        seen, rows = [], list[Row]()
        for block in self._blocks:
            seen.append(block)
            rows += block.rows(slice(count - len(rows)))
            if len(rows) == count:
                break
        self._blocks = chain(seen, self._blocks)
        return rows

    def _blocks_with_footer_known(self) -> Iterator[Block]:
        """A block waits until enough rows have followed, because the last ones may be totals or remarks."""
        held, count = deque[Block](), 0
        for block in filter(lambda block: block.size or block.blanks, self._blocks):
            held.append(block)
            count += block.size
            while count - held[0].size >= _TAIL_ROWS:
                count -= held[0].size
                yield held.popleft()
        tail = [row for block in held for row in block.rows(slice(-_TAIL_ROWS, None))]
        self._layout.last_line = self._layout.find_last_line(tail)
        yield from held

    def _data_in(self, block: Block) -> pa.Table:
        """Most rows are data at a glance. The layout judges the others one by one."""
        grid, layout = block.grid, self._layout
        lines, length = grid["line"].to_numpy(), grid.num_columns - 1
        is_doubtful = (lines < layout.first_line) | (lines > layout.last_line)
        is_doubtful |= pc.starts_with(grid[0], "#").to_numpy()
        is_doubtful |= ~rows_like(grid, dict.fromkeys(range(self.width, length), ""))
        if length < self.width or (length > self.width and self._row_names_error):
            is_doubtful[:] = True
        elif layout.header:
            is_doubtful |= rows_like(grid, dict(enumerate(layout.header.cells)))

        doubtful = block.ragged
        if is_doubtful.any():
            doubtful, grid = sorted(doubtful + rows_of(grid.filter(is_doubtful))), grid.filter(~is_doubtful)
        rows = layout.data_among(doubtful)
        rows += [
            Row(line, [""] * self.width)
            for line, is_spelled_out in block.blanks.items()
            if (is_spelled_out or self.width == 1) and layout.keeps_blank(line, is_spelled_out)
        ]
        rows.sort()
        evened = [self._evened(row) for row in rows]
        if evened or length != self.width:
            columns = [pa.array([row[at] for row in evened], pa.large_string()) for at in range(self.width)]
            judged = grid_of(columns, pa.array([row.line for row in rows], pa.int64()))
            grid = (
                pa.concat_tables([grid.select(judged.column_names), judged]).sort_by("line")
                if grid
                else judged
            )
        self.unused = {at for at in self.unused if rows_like(grid, {at: ""}).all()}
        return grid

    def _evened(self, row: Row) -> list[str]:
        """The row's cells at the header's width, unless that could put one under the wrong name."""
        length = len(row.cells)
        if length == self.width:
            return row.cells
        if self._row_names_error:
            raise self._row_names_error
        is_long = any(map(str.strip, row.cells[self.width :]))
        if is_long and not self._layout.ends_in_remark(row, self.width):
            raise self._uneven(row)
        if self.separator == " " and length < self.width:
            raise self._uneven(row)
        if is_long or any(map(str.strip, self._model.cells[length:])):
            note = _REMARK if is_long else _SHORT
            count, first_line = self._evened_rows.get(note, (0, row.line))
            self._evened_rows[note] = count + 1, first_line
        return row.cells[: self.width] + [""] * (self.width - length)

    def _uneven(self, row: Row) -> InputError:
        return InputError(
            f"Line {row.line} of {self.path.name} has {len(row.cells)} cells, but line {self._model.line} "
            f"has {len(self._model.cells)}. Put quotes around cells that hold the separator "
            f"{self.separator!r}, or give --separator or --header-row."
        )


def _has_row_names(body: list[Row], width: int) -> bool:
    """R's write.table numbers the rows in a first column that the header leaves out."""
    if any(len(row.cells) != width + 1 for row in body) or not any(row.cells[-1].strip() for row in body):
        return False
    first = [row.cells[0] for row in body]
    return len(set(first)) == len(first) and not any(re.fullmatch(r"-\d+|-?\d*\.\d+", cell) for cell in first)
