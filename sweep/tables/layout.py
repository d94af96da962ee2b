"""Finding the table among a file's rows: titles, the header, units, the data and what follows it."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from statistics import median_high

from sweep.common.errors import InputError
from sweep.tables.dates import DATE
from sweep.tables.names import casefold
from sweep.tables.numbers import EMPTY_NUMBERS, QUALITY_MARK, STARS
from sweep.tables.options import ReadOptions
from sweep.tables.rows import Row

_SAMPLE = 300
_NUMBER = rf"[-+−($€£]*[.,]?\d[\d.,'\s]*(?:e[-+]?\d+)?(?:[-)%€]|{QUALITY_MARK})?"
_VALUE = re.compile(rf"{_NUMBER}|[-+]?inf|{DATE}", re.IGNORECASE)
_SUMMARY = re.compile(r"(?:grand )?(?:totals?|sum|mean|average)\s*:?", re.IGNORECASE)


class _Shape:
    """What the rows of data look like, judged from a sample's later rows, below any title."""

    def __init__(self, sample: list[Row], missing: Sequence[str]) -> None:
        words = {marker.lower() for marker in missing if not _VALUE.fullmatch(marker)}
        self.empty = EMPTY_NUMBERS | STARS | words
        self.later = sample[len(sample) // 2 :][-60:]
        columns = list(zip_longest(*(row.cells for row in self.later), fillvalue=""))
        kinds = [[self.kind(cell) for cell in column] for column in columns]
        self.value_columns = [
            at for at, of in enumerate(kinds) if of.count("value") >= max(of.count("word"), 1)
        ]
        self.width = median_high(len(row.filled) for row in self.later)
        self.length = median_high(len(row.cells) for row in self.later)

    def kind(self, cell: str) -> str:
        cell = cell.strip()
        if cell.lower() in self.empty:
            return "empty"
        return "value" if _VALUE.fullmatch(cell) else "word"

    def count(self, row: Row, kind: str) -> int:
        """How many of a row's cells in the columns of numbers and dates are of this kind."""
        return sum(self.kind(row.cells[at]) == kind for at in self.value_columns if at < len(row.cells))

    def has_word(self, row: Row) -> bool:
        return any(self.kind(cell) == "word" for cell in row.cells)

    def is_wide(self, row: Row) -> bool:
        unnamed_index = not row.cells[0].strip()
        return 2 * (len(row.filled) + unnamed_index) > self.width

    def could_be_header(self, row: Row) -> bool:
        has_names = not self.value_columns or self.count(row, "word") > 0 or self._is_numbered(row)
        return self.is_wide(row) and has_names

    def is_data(self, row: Row) -> bool:
        return self.is_wide(row) and self.count(row, "value") > 0 and not self.could_be_header(row)

    def is_comment(self, row: Row) -> bool:
        # Data may start with # too: #12, #ff0000, #N/A.
        first = row.cells[0]
        return first.startswith("#") and (
            len(row.cells) != self.length or (first[1:2] in " #" and not self.is_data(row))
        )

    def is_units(self, row: Row) -> bool:
        words = self.count(row, "word")
        with_digits = sum(bool(re.search(r"(?<![\w^*-])\d", cell)) for cell in row.filled)
        # The RDB format gives each column's width and type, as 5s or 8n.
        are_widths = words > 0 and all(re.fullmatch(r"\d+[dnsDNS]", cell) for cell in row.filled)
        return words > with_digits or are_widths or all(re.fullmatch(r"[-=]+", cell) for cell in row.filled)

    def _is_numbered(self, row: Row) -> bool:
        """Columns named by years over other values, or 0, 1, 2 as pandas names them."""
        names = {at: cell.strip() for at, cell in enumerate(row.cells) if self.kind(cell) == "value"}
        if not names or not all(name.isdecimal() for name in names.values()):
            return False
        counts = [int(name) for name in names.values()]
        if len(counts) > 2 and counts == list(range(len(counts))):
            return True
        below = [other.cells[at].strip() for other in self.later for at in names if at < len(other.cells)]
        return (
            all(1900 <= count <= 2100 for count in counts)
            and all(first != second for first, second in pairwise(counts))
            and 2 * sum(bool(re.fullmatch(r"(?:19|20)\d\d", cell)) for cell in below) < len(below)
        )


class Layout:
    """Where the header and the data are, judged from the first rows that are not blank."""

    def __init__(self, head: list[Row], options: ReadOptions, expected: Sequence[str], name: str) -> None:
        if not head:
            raise InputError(f"{name} is empty. Give a table with a header and rows of data.")
        shape = _Shape(head[:_SAMPLE], options.missing)
        if options.header_row:
            header = next((row for row in head if row.line == options.header_row), None)
            if header is None:
                raise InputError(f"Line {options.header_row} of {name} is empty. Check --header-row.")
        else:
            header = None if options.header_row == 0 else _find_header(head[:_SAMPLE], shape, expected)
        past_titles = (at for at, row in enumerate(head) if shape.is_wide(row) or not shape.has_word(row))
        first = start = head.index(header) + 1 if header else next(past_titles, 0)
        while header and first < min(start + 2, len(head) - 1) and shape.is_units(head[first]):
            # Lone dashes are empty cells sooner than a rule.
            if options.keeps_every_row and set(head[first].filled) == {"-"}:
                break
            first += 1
        self.header: Row | None = header
        self.first_line = head[first].line if first < len(head) else math.inf
        self.last_line = math.inf
        """To be set from `find_last_line`, once the file's end is known."""
        self._top_line = head[first - 1].line if first else 0
        self._keeps_every_row, self._has_footer = options.keeps_every_row, False
        self._shape, self._was_given = shape, options.header_row is not None
        self._skipped = Counter[str]()
        self._first_skipped: dict[str, Row] = {}

    def find_last_line(self, last_rows: list[Row]) -> int:
        """The line of the last row of data, above any totals and remarks."""
        at = len(last_rows) - 1
        while at > 0 and last_rows[at].line > self.first_line and _is_footer(last_rows, at, self._shape):
            if self._keeps_every_row and not _cannot_be_data(last_rows, at, self._shape):
                break
            at -= 1
        self._has_footer = at < len(last_rows) - 1
        return last_rows[at].line

    def keeps_blank(self, line: int, is_spelled_out: bool) -> bool:
        """Whether a row of empty cells is owed a prediction."""
        is_inside = line < self.last_line or (is_spelled_out and not self._has_footer)
        return self._keeps_every_row and line > self._top_line and is_inside

    def ends_in_remark(self, row: Row, width: int) -> bool:
        """Whether only words, such as Provisional, follow the last column's number: no cell has moved."""
        last, *extra = (self._shape.kind(cell) for cell in row.cells[width - 1 :])
        is_in_place = width - 1 in self._shape.value_columns and last != "word"
        return is_in_place and "word" in extra and "value" not in extra

    def reason_to_skip(self, row: Row) -> str | None:
        if row.line < self.first_line:
            return "as units" if self.header and row.line > self.header.line else "above the table"
        if row.line > self.last_line:
            return "below the table"
        if self.header and row.cells == self.header.cells and self._shape.count(row, "word"):
            return "as the header repeated"
        return "as comments" if self._shape.is_comment(row) else None

    def data_among(self, rows: list[Row]) -> list[Row]:
        """The rows of data. The others are counted for `notes`."""
        data = []
        for row in rows:
            reason = self.reason_to_skip(row)
            if reason is None:
                data.append(row)
            elif row != self.header:
                self._skipped[reason] += 1
                self._first_skipped.setdefault(reason, row)
        return data

    @property
    def notes(self) -> list[str]:
        notes = []
        for reason, row in self._first_skipped.items():
            if self._skipped[reason] == 1:
                notes.append(f"Skipped line {row.line} ({' '.join(row.filled)[:40]!r}) {reason}.")
            else:
                notes.append(f"Skipped {self._skipped[reason]:,} lines from line {row.line} {reason}.")
        if self._was_given:
            return notes
        if self.header is None:
            notes.append("Found no header, so the columns are 1, 2, … If there is one, give --header-row.")
        elif self._shape.value_columns and not self._shape.count(self.header, "word"):
            notes.append(
                f"Took the numbers on line {self.header.line} as names. "
                "If they are data, give --header-row 0."
            )
        return notes


def _find_header(sample: list[Row], shape: _Shape, expected: Sequence[str]) -> Row | None:
    # A small whole number is a column's position, and may well occur in the data.
    widest = max(len(row.cells) for row in sample)
    wanted = {casefold(name) for name in expected if not (name.isdecimal() and int(name) <= widest)}
    first_data = next((at for at, row in enumerate(sample) if shape.is_data(row)), len(sample))
    best, best_rank = None, (-1, -1, False)
    for at, row in enumerate(sample[: first_data + 50]):
        names = {casefold(cell) for cell in row.filled}
        hits = len(names & wanted)
        by_look = shape.could_be_header(row) and (at < first_data or hits > 0)
        by_name = at == first_data and hits > 0 and shape.is_wide(row)
        followed = at + 1 < len(sample) and sample[at + 1].follows(row)
        rank = (hits, len(names) + (not row.cells[0].strip()), followed and not row.filled[0].endswith(":"))
        if (by_look or by_name) and rank > best_rank:
            best, best_rank = row, rank
    return best


def _cannot_be_data(rows: list[Row], at: int, shape: _Shape) -> bool:
    """Of a seeming footer: it has a word where numbers belong, is prose or a rule, or is set apart."""
    row = rows[at]
    is_prose = ":" in row.filled[0] or (len(row.filled) == 1 and len(row.filled[0].split()) > 3)
    is_rule = len(row.filled) == 1 and not any(map(str.isalnum, row.filled[0]))
    is_apart = len(row.cells) < shape.length and not row.follows(rows[at - 1])
    is_stray = row.line > rows[at - 1].line + _SAMPLE
    return shape.count(row, "word") > 0 or is_prose or is_rule or is_apart or is_stray


def _is_footer(rows: list[Row], at: int, shape: _Shape) -> bool:
    """A row of totals, or a remark that does not have the shape of the rows above."""
    row = rows[at]
    label = row.filled[0]
    if _SUMMARY.fullmatch(label):
        return not any(label in other.filled for other in rows[max(at - _SAMPLE, 0) : at])
    if shape.kind(label) != "word" or not shape.value_columns:
        return False
    set_apart = not all(below.follows(above) for above, below in pairwise(rows[max(at - 5, 0) : at + 1]))
    is_short = len(row.cells) < shape.length
    if shape.count(row, "value") or shape.width == 1:
        return set_apart and is_short
    return set_apart or is_short or (len(row.filled) == 1 and shape.count(row, "word") > 0)
