"""Text as rows of cells, a block at a time."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from sweep.common.errors import InputError
from sweep.tables import limits
from sweep.tables.cells import fold
from sweep.tables.layout import Row
from sweep.tables.options import ReadOptions

_SEPARATORS = [",", ";", "\t", "|"]
_HEAD_ROWS = 1000
_BLOCK_CELLS = 500_000


@dataclass(frozen=True)
class Grid:
    """Rows of equal length as columns of text, with each row's line."""

    cells: pa.Table
    lines: NDArray[np.int64]

    @classmethod
    def of(cls, rows: list[Row]) -> "Grid":
        columns = [
            pa.array(column, pa.large_string()) for column in zip(*(r.cells for r in rows), strict=True)
        ]
        return cls(pa.table(columns, _names(len(columns))), np.array([row.line for row in rows], np.int64))

    @classmethod
    def joined(cls, grids: Sequence["Grid"]) -> "Grid":
        return cls(pa.concat_tables(grid.cells for grid in grids), np.concatenate([g.lines for g in grids]))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> "Grid":
        return Grid(self.cells[rows], self.lines[rows])

    def rows(self) -> list[Row]:
        """Those that are not blank."""
        cells = map(list, zip(*(column.to_pylist() for column in self.cells.columns), strict=True))
        return [row for row in map(Row, self.lines.tolist(), cells) if any(map(str.strip, row.cells))]

    def is_blank(self, column: int) -> bool:
        return not pc.max(pc.binary_length(pc.utf8_trim_whitespace(self.cells[column]))).as_py()

    def has_row(self, cells: Sequence[str]) -> bool:
        """Whether some row starts with these cells, outer spaces aside."""
        alike = np.ones(len(self), bool)
        for column, cell in zip(self.cells.columns, cells, strict=False):
            alike &= pc.equal(pc.utf8_trim_whitespace(column), cell.strip()).to_numpy()
            if not alike.any():
                return False
        return True


class Splitter:
    """`head` holds the first rows that are not blank, and `blocks` gives the rest.

    A separator of " " is any run of spaces and tabs.
    """

    def __init__(
        self, lines: Iterator[str], options: ReadOptions, expected: Sequence[str], name: str
    ) -> None:
        self._lines, self._name, self._padded = lines, name, False
        start = self._first_lines()
        separator = options.separator
        if start and (hint := re.fullmatch(r'"?sep=(.)"?\s*', start[0])):
            separator, start[0] = separator or hint[1], ""
        # Comments at the top are prose: their quotes and commas mean nothing.
        top = next((at for at, line in enumerate(start) if _is_content(line)), 0)
        self.separator: str = separator or _find_separator(start[top:], expected)
        start, self._lines_read = self._tidied(start), top
        self.head = self._split(start[top:])
        while len(self.head) < _HEAD_ROWS or self.head[-_HEAD_ROWS].line < (options.header_row or 0):
            if not (more := self._take(_HEAD_ROWS)):
                break
            self.head += self._split(more)
        if self.head and options.header_row != 0:
            self._take_header_from(start[:top])

    def blocks(self) -> Iterator[Grid | list[Row]]:
        width = len(self.head[-1].cells)
        while lines := self._take(max(_HEAD_ROWS, _BLOCK_CELLS // width)):
            yield self._split_at_once(lines) or self._split(lines)

    def _first_lines(self) -> list[str]:
        lines, content = [], 0
        for line in self._lines:
            lines.append(line)
            if len(line) > limits.MOST_COLUMNS:
                limits.check_columns(self._name, max(map(line.count, _SEPARATORS)) + 1)
            if (content := content + _is_content(line)) > _HEAD_ROWS:
                break
        return _without_end_mark(lines)

    def _take(self, count: int) -> list[str]:
        return self._tidied(_without_end_mark(list(islice(self._lines, count))))

    def _tidied(self, lines: list[str]) -> list[str]:
        if self.separator == " ":
            self._padded = True
            return [line.replace("\t", " ").strip() + "\n" for line in lines]
        text = "".join(lines)
        self._padded |= '"' in text and f'{self.separator} "' in text
        return lines

    def _split(self, lines: list[str]) -> list[Row]:
        """The rows that are not blank. A quoted cell that is open at the end takes further lines."""
        further = chain.from_iterable(iter(lambda: self._take(1), []))
        reader = csv.reader(
            chain(lines, further), delimiter=self.separator, skipinitialspace=self._padded, strict=True
        )
        rows, line = [], self._lines_read + 1
        try:
            while reader.line_num < len(lines):
                cells = next(reader)
                limits.check_columns(self._name, len(cells))
                if any(map(str.strip, cells)):
                    rows.append(Row(line, cells))
                line = self._lines_read + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"Cannot split line {line} of {self._name} into cells: {error}. "
                "Check its quotes, or give --separator."
            ) from error
        self._lines_read += reader.line_num
        return rows

    def _split_at_once(self, lines: list[str]) -> Grid | None:
        """By pyarrow, if it must agree with `_split`. It counts no lines, and forgives stray quotes."""
        text = "".join(lines)
        if self.separator == " " and '"' not in text:
            text = re.sub("  +", " ", text)
        elif self._padded:
            return None
        if text.startswith("\ufeff") or not self.separator.isascii():
            return None
        separator = rf"\x{ord(self.separator):02x}"
        cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"\r\n{separator}]*)'
        if (
            '"' in text
            and not pc.match_substring_regex(text, rf"^{cell}(?:[\r\n{separator}]{cell})*$").as_py()
        ):
            return None
        names, data = _names(len(self.head[-1].cells)), text.encode()
        try:
            cells = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.separator),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
        if not len(cells):
            return None
        numbers = np.arange(len(lines)) + self._lines_read + 1
        if len(cells) < len(lines):
            numbers = numbers[[line[0] not in "\r\n" for line in lines]]
        self._lines_read += len(lines)
        return Grid(cells, numbers)

    def _take_header_from(self, comments: list[str]) -> None:
        """The last comment above the table may be its header, as NumPy writes it."""
        last = next((at for at in reversed(range(len(comments))) if comments[at].strip("#-= \r\n")), None)
        if last is None:
            return
        comment = re.sub(r"^#+ *(?=[\w\"])" if self.separator != " " else "^#+ *", "", comments[last])
        cells = next(csv.reader([comment], delimiter=self.separator, skipinitialspace=self._padded))
        first = self.head[0]
        if len(cells) == len(first.cells) and not _has_only_names(first) and ": " not in comment:
            self.head.insert(0, Row(last + 1, cells))


def _names(count: int) -> list[str]:
    return [str(at) for at in range(count)]


def _is_content(line: str) -> bool:
    return bool(line.strip()) and not line.startswith("#")


def _without_end_mark(lines: list[str]) -> list[str]:
    """DOS programs end a file with Ctrl-Z."""
    if lines and lines[-1].endswith("\x1a") and (last := lines.pop().rstrip("\x1a")):
        lines.append(last)
    return lines


def _has_only_names(row: Row) -> bool:
    return not any(re.match(r"[-+.]?\d", cell) for cell in row.filled)


def _find_separator(lines: list[str], expected: Sequence[str]) -> str:
    filled = [line.strip(" \r\n") for line in lines[:300] if line.strip() and line[0] != "#"]
    if not filled:
        return ","
    # A header that holds the expected names settles what a few rows with decimal commas leave open.
    wanted = {fold(name) for name in expected if not name.isdecimal()}
    hits = dict.fromkeys(_SEPARATORS, 0)
    for line in filled[:50]:
        for separator in hits:
            names = {fold(cell).strip('"') for cell in line.split(separator)}
            hits[separator] = max(hits[separator], len(wanted & names) if len(names) > 1 else 0)
    likely = [separator for separator in hits if hits[separator] == max(hits.values())]
    if len(likely) == 1:
        return likely[0]
    spaced = (line for line in filled[:50] if not any(separator in line for separator in _SEPARATORS))
    if not any(hits.values()) and any(" " in line and wanted & set(fold(line).split()) for line in spaced):
        return " "

    from clevercsv import Detector

    # The later lines are clear of titles. A few are enough, and the detector is slow on many.
    sample = filled[len(filled) // 2 :][-20:] if len(filled) > 10 else filled
    dialect = Detector().detect(re.sub("[ \0]+", " ", "\n".join(sample)), delimiters=[*_SEPARATORS, " "])
    return dialect.delimiter if dialect and dialect.delimiter else ","
