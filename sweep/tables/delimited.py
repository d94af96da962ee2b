"""Text as rows of cells, a block at a time. CleverCSV finds the separator, and pyarrow splits."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sweep.common.errors import InputError
from sweep.tables import limits
from sweep.tables.names import casefold
from sweep.tables.options import ReadOptions
from sweep.tables.rows import Block, Row, grid_of, rows_like, rows_of
from sweep.tables.text import count_lines, read_blocks

_SEPARATORS = [",", ";", "\t", "|"]
_SAMPLE_LINES = 300
# pyarrow pays for each column of each block, so a wide table gets longer blocks.
_CHARACTERS_PER_COLUMN = 2000
_LONGEST_QUOTED_CELL = 2**20
_LONGEST_SAMPLE_LINE = 20_000
_TIMESTAMP = re.compile(r"[^\s,;|]+ \d\d?:\d\d[\d:.+Z-]*(?: [AP]M)?")
_OPEN_QUOTE = r'"(?:[^"]++|"")*+'
_LINE_END = r"\r\n?|\n"


def one_byte(separator: str) -> str:
    """pyarrow takes only ASCII, so the unit separator stands in for any other character."""
    return separator if separator.isascii() else "\x1f"


class DelimitedFile:
    """One pass over a text file. A separator of " " is any run of spaces and tabs."""

    def __init__(self, path: Path, options: ReadOptions, expected: Sequence[str]) -> None:
        lines, rest = _first_lines(read_blocks(path), path.name)
        separator = options.separator
        hint = re.fullmatch(r'"?sep=([^"\r])"?\s*', lines[0]) if lines else None
        if hint:
            separator, lines[0] = separator or hint[1], ""
        # Comments at the top are prose: their quotes and commas mean nothing.
        top = next((at for at, line in enumerate(lines) if _is_content(line)), 0)
        self.separator = separator or _find_separator(lines[top : top + _SAMPLE_LINES], expected, path.name)
        self._name, self._line = path.name, top + 1
        self._comments = [] if options.header_row == 0 else lines[:top]
        self._lists_blanks = options.keeps_every_row
        self._texts = chain(["".join(lines[top:])], rest)
        self._is_padded = f'{self.separator} "' in "".join(lines)
        self._inside_cell = rf"[^{re.escape(self.separator)}\r\n]"

    def blocks(self) -> Iterator[Block]:
        text, width = "", 1
        for more in chain(self._texts, [None]):
            text += more or ""
            data, is_closed = self._encoded(text), True
            if self.separator == " " or self._is_padded or not _quotes_are_tidy(data, self.separator):
                text = self._without_padding(text)
                data, is_closed = self._encoded(text), self._quotes_are_closed(text, is_last=more is None)
            is_short = len(text) < (width - 1) * _CHARACTERS_PER_COLUMN and more is not None
            if is_short or not is_closed:
                continue
            block, line_count = self._split(data, width, self._line)
            if self._comments and block.size:
                block.ragged[:0] = self._commented_header(block.rows(slice(1))[0])
                self._comments = []
            yield block
            text, self._line = "", self._line + line_count
            if len(block.ragged) > len(block.grid):
                width = mode(len(row.cells) for row in block.ragged)

    def _without_padding(self, text: str) -> str:
        """pyarrow knows no runs of spaces, and takes a quote after a space for part of the cell."""
        leading = rf'(?<!{self._inside_cell})(?: *({_OPEN_QUOTE}"?)| +)'
        if self.separator == " ":
            text = re.sub("\r\n?", "\n", text).replace("\t", " ")
            # The plain pattern is several times faster.
            text = re.sub(leading, r"\1", text) if '"' in text else re.sub("  +", " ", text).lstrip(" ")
            return text.replace(" \n", "\n").replace("\n ", "\n").rstrip(" ")
        self._is_padded |= '"' in text and f'{self.separator} "' in text
        return re.sub(leading, r"\1", text) if self._is_padded else text

    def _quotes_are_closed(self, text: str, is_last: bool) -> bool:
        """Raises for a stray quote, with which pyarrow would silently join rows."""
        inside = self._inside_cell
        sound = (
            re.match(rf'(?:[^"]++|(?<={inside})"|{_OPEN_QUOTE}"(?!{inside}))*+', text)
            if '"' in text
            else None
        )
        if sound is None or sound.end() == len(text):
            return True
        rest = text[sound.end() :]
        if not is_last and len(rest) < _LONGEST_QUOTED_CELL and re.fullmatch(_OPEN_QUOTE, rest):
            return False
        line = self._line + len(re.findall(_LINE_END, sound[0]))
        raise InputError(
            f"Cannot split line {line} of {self._name} into cells: a quoted cell does not end at a "
            "separator. Check its quotes, or give --separator."
        )

    def _encoded(self, text: str) -> bytes:
        """With an empty line ahead, no text is empty or starts with what looks like a byte order mark."""
        return b"\n" + text.replace(self.separator, one_byte(self.separator)).encode()

    def _split(self, data: bytes, width: int, first_line: int) -> tuple[Block, int]:
        """The rows of `data`, of which most should have `width` cells, and the number of its lines."""
        cells, others = self._parse(data, width)
        places = np.array([other.number - 2 for other in others], int)
        is_regular = np.ones(len(cells) + len(others), bool)
        is_regular[places] = False
        heights = np.ones(len(is_regular), np.int64)
        if b'"' in data and len(heights) != count_lines(data) - 1:
            heights[places] = [count_lines(other.text.encode()) for other in others]
            for column in cells.columns:
                heights[is_regular] += pc.count_substring_regex(column, _LINE_END).to_numpy()
        lines = first_line + heights.cumsum() - heights

        by_length: dict[int, dict[int, str]] = defaultdict(dict)
        for other, line in zip(others, lines[places].tolist(), strict=True):
            by_length[other.actual_columns][line] = other.text
        ragged = []
        for length, texts in by_length.items():
            alike, _ = self._parse(self._encoded("\n".join(texts.values())), length)
            ragged += rows_of(_without_blanks(grid_of(alike.columns, list(texts))))
        grid = _without_blanks(grid_of(cells.columns, lines[is_regular]))
        blanks = {}
        if self._lists_blanks and len(grid) + len(ragged) < len(lines):
            spelled, marks = data[1:].splitlines(), (one_byte(self.separator).encode(), b'"')
            filled = np.append(grid["line"].to_numpy(), [row.line for row in ragged])
            for line in lines[~np.isin(lines, filled)].tolist():
                blanks[line] = any(mark in spelled[line - first_line] for mark in marks)
        return Block(grid, sorted(ragged), blanks), int(heights.sum())

    def _parse(self, data: bytes, width: int) -> tuple[pa.Table, list[pyarrow.csv.InvalidRow]]:
        """The rows that are empty or have `width` cells, and the others, which are numbered from 2."""
        limits.check_columns(self._name, width)
        names, delimiter, others = [str(at) for at in range(width)], one_byte(self.separator), []

        def set_aside(row: pyarrow.csv.InvalidRow) -> str:
            others.append(row)
            return "skip"

        cells = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
            ),
        )
        if delimiter != self.separator:
            cells = pa.table([pc.replace_substring(one, delimiter, self.separator) for one in cells], names)
        return cells[1:], others

    def _commented_header(self, first: Row) -> list[Row]:
        """The last comment above a table with no names may be its header, as NumPy writes it."""
        worded = [(line, text) for line, text in enumerate(self._comments, 1) if text.strip("#-= \t\r\n")]
        if not worded or not any(re.match(r"[-+.]?\d", cell) for cell in first.filled):
            return []
        line, comment = worded[-1]
        comment = re.sub(r"^#+[ \t]*" if self.separator == " " else r'^#+ *(?=[\w"])', "", comment)
        block, _ = self._split(self._encoded(self._without_padding(comment)), len(first.cells), line)
        return [] if ": " in comment else rows_of(block.grid)


def _quotes_are_tidy(data: bytes, separator: str) -> bool:
    """Whether quotes only open cells, close them or are doubled. It spares most blocks a slower check."""
    if b'"' not in data:
        return True
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    is_edge = np.zeros(256, bool)
    is_edge[list(f'"\r\n{one_byte(separator)}'.encode())] = True
    outer = codes[quotes[::2] - 1], codes.take(quotes[1::2] + 1, mode="clip")
    return len(quotes) % 2 == 0 and all(is_edge[side].all() for side in outer)


def _first_lines(blocks: Iterator[str], name: str) -> tuple[list[str], Iterator[str]]:
    """The lines from which the separator is judged, and the text after them."""
    lines, content = [], 0
    for block in blocks:
        for line in re.finditer(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+", block):
            lines.append(line[0])
            content += _is_content(line[0])
            if content == _SAMPLE_LINES:
                return lines, chain([block[line.end() :]], blocks)
            if len(lines) - content > limits.MOST_BLANK_TOP_LINES:
                raise InputError(
                    f"{name} has more than {limits.MOST_BLANK_TOP_LINES:,} blank lines or comments among "
                    "its first rows, which is the limit. Remove them."
                )
    return lines, blocks


def _is_content(line: str) -> bool:
    return bool(line.strip()) and not line.startswith("#")


def _without_blanks(grid: pa.Table) -> pa.Table:
    is_blank = rows_like(grid, dict.fromkeys(range(grid.num_columns - 1), ""))
    return grid.filter(~is_blank) if is_blank.any() else grid


def _find_separator(lines: list[str], expected: Sequence[str], name: str) -> str:
    lines = [line.strip(" \r\n") for line in lines if _is_content(line)]
    if not lines:
        return ","
    longest = max(lines, key=len)
    limits.check_columns(name, max(map(longest.count, _SEPARATORS)) + 1)
    if not any(separator in longest for separator in _SEPARATORS):
        limits.check_columns(name, len(longest.split()))
    separator = _separator_between(expected, lines[:50])
    if separator:
        return separator

    from clevercsv import Detector

    # The later lines are clear of titles. A few are enough, and the detector is slow on many.
    sample = lines[len(lines) // 2 :][-20:] if len(lines) > 10 else lines
    if len(sample) > 1 and " " not in lines[0] and all(map(_TIMESTAMP.fullmatch, sample[1:])):
        return _absent_separator(lines)
    sample = [line[:_LONGEST_SAMPLE_LINE] for line in sample]
    dialect = Detector().detect(re.sub("[ \0]+", " ", "\n".join(sample)), delimiters=[*_SEPARATORS, " "])
    return dialect.delimiter if dialect and dialect.delimiter else ","


def _separator_between(expected: Sequence[str], lines: list[str]) -> str | None:
    """The one that sets apart the names which the user gave. Rows such as `1,5 2,5` cannot show it."""
    wanted = {casefold(name) for name in expected if not name.isdecimal()}
    hits = {}
    for separator in _SEPARATORS:
        split = (line.split(separator) for line in lines if separator in line)
        hits[separator] = max(
            (len(wanted & {casefold(c).strip('"') for c in row}) for row in split), default=0
        )
    best = [separator for separator in hits if hits[separator] == max(hits.values())]
    if hits[best[0]]:
        return best[0] if len(best) == 1 else None
    spaced = (line for line in lines if " " in line and not any(other in line for other in _SEPARATORS))
    if any(wanted & set(casefold(line).split()) for line in spaced):
        return " "
    return _absent_separator(lines) if wanted == {casefold(lines[0]).strip('"')} else None


def _absent_separator(lines: list[str]) -> str:
    """For a table of one column, whose cells may hold spaces or commas."""
    unquoted = re.sub('"[^"]*"', "", "".join(lines))
    return next((separator for separator in _SEPARATORS if separator not in unquoted), ",")
