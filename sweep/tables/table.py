"""A table: which column a name means, and its cells as numbers, dates or labels."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sweep.common.errors import InputError, suggest
from sweep.tables import dates, numbers
from sweep.tables.column import Column
from sweep.tables.names import casefold
from sweep.tables.options import ReadOptions
from sweep.tables.packed import PackedText

# Beyond this a square overflows. Such values are the no-data marks of GIS programs.
_LARGEST = 1e150
_MOST_CACHED_CELLS = 1_000_000

# A method of `Column` that says what its cells show of their spelling.
Evidence = Callable[[Column], str | None]


class WholeFile:
    """A streamed file's spelling. The first chunk that shows it, perhaps far ahead, settles it for all."""

    def __init__(self, one_pass: Callable[[], Iterator["Table"]]) -> None:
        self._one_pass = one_pass
        self._searches: dict[object, tuple[Iterator[Table], dict[str, str | None]]] = {}

    def spelling(self, evidence: Evidence, name: str, missing: Sequence[str]) -> str | None:
        chunks, found = self._searches.setdefault((evidence, *missing), (self._one_pass(), {}))
        while found.get(name) is None and (chunk := next(chunks, None)):
            # For every column, so that one pass serves them all.
            for other in chunk.columns:
                if found.get(other) is None:
                    found[other] = evidence(Column(chunk.stored[other], missing))
        return found.get(name)


@dataclass(eq=False)
class Table:
    """Named columns of unchanged cells. Reading a column may add to `notes`."""

    name: str
    stored: pd.DataFrame | PackedText
    options: ReadOptions = field(default_factory=ReadOptions)
    notes: list[str] = field(default_factory=list)
    path: Path | None = None
    separator: str | None = None
    lines: Sequence[int] | NDArray[np.int64] | None = None
    """Each row's line in the file, from 1."""
    header: dict[str, str] = field(default_factory=dict)
    """Each column's name as the file spells it, which may be padded, repeated or empty."""
    whole_file: WholeFile | None = None
    """Set if this is one of several chunks, as is `first_row`."""
    first_row: int = 0
    marks_read: set[str] = field(default_factory=set)
    """The decimal marks of the columns that have been read so far."""
    follows_decimal_commas: bool = False
    """Whether a model's training table had them, so that 5.150 may not be taken for a decimal."""
    _recent: dict[str, Column] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.cells if self.lines is None else self.lines)

    @cached_property
    def columns(self) -> list[str]:
        return list(self.stored)

    @property
    def cells(self) -> pd.DataFrame:
        """All columns at once, which for a large text file takes much memory."""
        if isinstance(self.stored, PackedText):
            return pd.DataFrame({name: self.stored[name] for name in self.stored}, copy=False)
        return self.stored

    def has(self, name: str) -> bool:
        return casefold(name) in self._by_casefold

    def find(self, name: str) -> str:
        """The column that `name` means."""
        matches = self._by_casefold.get(casefold(name), [])
        if name in matches:
            return name
        if len(matches) > 1:
            raise InputError(f"{name!r} could be any of the columns {matches}. Give its exact name.")
        if not matches:
            hint = suggest(name, self.columns)
            if self.lines is not None and not self.header:
                hint += " No header was found, so they are numbered. Try --header-row or --separator."
            raise InputError(f"{self.name} has no column {name!r}. {hint}")
        return matches[0]

    def column(self, name: str) -> Column:
        """Of a large table only the latest columns are remembered, or it would be held twice over."""
        name = self.find(name)
        if name not in self._recent:
            if len(self._recent) * len(self) >= _MOST_CACHED_CELLS:
                del self._recent[next(iter(self._recent))]
            self._recent[name] = Column(self.stored[name], self.options.missing)
        return self._recent[name]

    def with_missing(self, missing: Sequence[str]) -> Self:
        """The same table with more values that mark an empty cell."""
        if set(missing) <= set(self.options.missing):
            return self
        options = self.options.model_copy(update={"missing": [*self.options.missing, *missing]})
        return replace(self, options=options)

    def content_hash(self) -> str:
        """Stored sweeps resume by it, so it may never change."""
        digest = hashlib.sha256()
        for name in self.columns:
            column = self.column(name)
            digest.update(f"\x1e{name}\x1e".encode())
            if column.is_stored_as_numbers:
                digest.update(column.cells.to_numpy(float, na_value=np.nan).tobytes())
            else:
                text = pa.chunked_array(column.text).combine_chunks()
                as_one = pa.LargeListArray.from_arrays([0, len(text)], text)
                digest.update(pc.binary_join(as_one, pa.scalar("\x1f", text.type))[0].as_buffer())
        return digest.hexdigest()[:16]

    def place(self, row: int) -> str:
        """Where the user finds a row."""
        return f"row {self.first_row + row} (from 0)" if self.lines is None else f"line {self.lines[row]}"

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def kind(self, name: str, rows: NDArray[np.intp] | None = None) -> str:
        """What most of these rows' cells hold: `numeric`, `date`, `categorical` or `empty`."""
        return self.column(name).kind(rows)

    def labels(self, name: str) -> NDArray[np.object_]:
        """A column's text without outer spaces, with "" for empty cells. 3.0 is the label 3."""
        return self.column(name).labels()

    def numbers(self, name: str, cure: str = "") -> NDArray[np.float64]:
        """A column's values, with NaN for empty cells. `cure` ends the message about a cell of text."""
        name, column = self.find(name), self.column(name)
        if column.plain is not None and self._is_spelled_plainly(name):
            self._refuse(name, np.abs(column.plain) > _LARGEST, "a finite number", cure)
            return column.plain.copy()
        text, unit = column.bare
        mark = self._decimal_of(name, text)
        self.marks_read.add(mark)
        values = np.full(len(self), np.nan)
        values[text.index] = numbers.parse(text, mark)
        typed = column.filled.drop(text.index)
        values[typed.index] = numbers.parse(typed, ".")
        self._refuse(name, self._unread(name, values) | (np.abs(values) > _LARGEST), "a finite number", cure)
        if self.whole_file and len(text) and unit != self._spelling(Column.unit, name):
            raise InputError(
                f"Column {name!r} of {self.name} has {column.written.iloc[0]!r} at "
                f"{self.place(text.index[0])}, and another unit in its first rows. Use one unit throughout."
            )
        if unit:
            self.note(f"Read {name!r} as numbers, without the {unit!r} in each cell.")
        return column.without_missing(values)

    def dates(self, name: str, cure: str = "", usual_order: str | None = None) -> NDArray[np.float64]:
        """A column's seconds since 1970 in UTC, with NaN for empty cells."""
        name = self.find(name)
        text, values = self._date_text(name), np.full(len(self), np.nan)
        codes, distinct = text.factorize()
        values[text.index] = dates.parse(pd.Series(distinct), self.date_order(name, usual_order))[codes]
        self._refuse(name, self._unread(name, values), "a date", cure)
        return values

    def date_order(self, name: str, usual: str | None = None) -> str | None:
        """Whether the day (`dmy`) or the month (`mdy`) comes first, where that matters."""
        text = self._date_text(name).drop_duplicates()
        if not dates.order_matters(text):
            return None
        order = (
            self.options.date_order or self._spelling(Column.date_order, name) or dates.customary_order(text)
        )
        if order:
            return order
        if usual is None:
            raise InputError(
                f"Dates such as {text.iloc[0]!r} in column {name!r} of {self.name} may have the day or the "
                "month first. Give --date-order dmy or --date-order mdy."
            )
        self.note(
            f"Read the dates in {name!r} as {usual}, like those in training. --date-order changes that."
        )
        return usual

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark, if it was given or the columns that show one agree."""
        if self.options.decimal:
            return self.options.decimal
        marks = {self._spelling(Column.leading_mark, name) for name in self.columns} - {None, ""}
        return marks.pop() if len(marks) == 1 else None

    @cached_property
    def _by_casefold(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(casefold(name), []).append(name)
        return names

    def _spelling(self, evidence: Evidence, name: str) -> str | None:
        """Every question of spelling passes here, so a cell's meaning does not depend on its chunk."""
        if self.whole_file:
            return self.whole_file.spelling(evidence, name, self.options.missing)
        return evidence(self.column(name))

    def _is_spelled_plainly(self, name: str) -> bool:
        """Whether 1.234 is a decimal, and no other chunk has a unit."""
        column = self.column(name)
        if column.is_stored_as_numbers:
            return True
        if self.whole_file and self._spelling(Column.unit, name):
            return False
        parts = column.cells.head(50), column.cells
        has_points = any(part.str.contains(".", regex=False).any() for part in parts)
        return not has_points or (self.options.decimal or self._spelling(Column.decimal_mark, name)) == "."

    def _decimal_of(self, name: str, text: pd.Series) -> str:
        marked = text.str.contains("[.,]")
        if self.options.decimal or not marked.any():
            return self.options.decimal or "."
        mark = self._spelling(Column.decimal_mark, name)
        if mark:
            return mark
        unclear = text[numbers.fits(text, ".") & marked]
        if unclear.empty:
            return "."
        if self.decimal:
            return self.decimal
        if not (self.separator == ";" or self.follows_decimal_commas or unclear.str.contains(",").any()):
            return "."
        raise InputError(
            f"{unclear.iloc[0]!r} in column {name!r} of {self.name}, {self.place(unclear.index[0])}, "
            "may have a decimal mark or a thousands separator. "
            "Give the decimal mark: --decimal . or --decimal ,"
        )

    def _date_text(self, name: str) -> pd.Series:
        text = self.column(name).filled
        is_clock = dates.may_be_clock(text) and self._spelling(Column.dotted_clock, name)
        return dates.with_colons(text) if is_clock else text

    def _unread(self, name: str, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        return np.isnan(values) & np.isin(np.arange(len(self)), self.column(name).filled.index)

    def _refuse(self, name: str, wrong: NDArray[np.bool_], wanted: str, cure: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            cell = self.column(name).text[row]
            at_least = "at least " if self.whole_file else ""
            more = f" (the first of {at_least}{wrong.sum():,} such cells)" if wrong.sum() > 1 else ""
            raise InputError(
                f"Column {name!r} of {self.name} has {cell!r} at {self.place(row)}, "
                f"which is not {wanted}{more}. "
                f"Correct it, or give --missing {cell!r} if it marks an empty cell. {cure}".strip()
            )
