"""A table: which column a name means, and its cells as numbers, dates or labels."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta, timezone
from functools import cached_property
from pathlib import Path
from typing import Self
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sweep.common.errors import InputError, suggest
from sweep.tables import dates, durations, numbers
from sweep.tables.column import Column
from sweep.tables.names import casefold
from sweep.tables.options import ReadOptions
from sweep.tables.packed import PackedText
from sweep.tables.spelling import FORMAT_1, Spelling

# Beyond this a square overflows. Such values are the no-data marks of GIS programs.
_LARGEST = 1e150
# As a fraction, three times the largest percentage in training.
_LARGEST_FRACTION = 0.03
_MANY_ROWS = 2**16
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
    trained_on: dict[str, Spelling] = field(default_factory=dict)
    """For a model's features, how its training table wrote them."""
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
                if len(self) > _MANY_ROWS:
                    pa.default_memory_pool().release_unused()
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
                is_text = isinstance(column.cells.dtype, pd.StringDtype)
                for start in range(0, len(self), _MANY_ROWS):
                    rows = slice(start, start + _MANY_ROWS)
                    # pandas spells other types by what all their cells have in common.
                    cells = Column(column.cells.iloc[rows], ()).text if is_text else column.text[rows]
                    text = pa.chunked_array(cells).combine_chunks()
                    as_one = pa.LargeListArray.from_arrays([0, len(text)], text)
                    digest.update(b"\x1f" if start else b"")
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
        return self.column(name).kind(rows, self.trained_on.get(self.find(name)) == FORMAT_1)

    def labels(self, name: str, kept: Collection[str] = ()) -> NDArray[np.object_]:
        """A column's text without outer spaces, with "" for empty cells. 3.0 is the label 3.

        The words in `kept`, such as NA, are labels unless --missing names them.
        """
        return self.column(name).labels(kept)

    def unit(self, name: str) -> str:
        """The unit that a column's numbers share, or ""."""
        column = self.column(name)
        return "" if column.plain is not None else column.duration_unit or column.bare[1]

    def numbers(self, name: str, cure: str = "") -> NDArray[np.float64]:
        """A column's values, with NaN for empty cells. `cure` ends the message about a cell of text."""
        name, column = self.find(name), self.column(name)
        trained = self.trained_on.get(name)
        unit = trained.unit if trained else column.duration_unit
        if unit in (durations.SECONDS, durations.SIXTIETHS):
            values = np.full(len(self), np.nan)
            values[column.filled.index] = durations.parse(column.filled, unit)
            self.refuse(name, self.unread(name, values), "a duration, like the others", cure)
            if unit == durations.SECONDS:
                self.note(f"Read the durations in {name!r} as seconds.")
            return values
        if column.plain is not None and self._is_spelled_plainly(name):
            self.refuse(name, np.abs(column.plain) > _LARGEST, "a finite number", cure)
            values = column.plain.copy()
        else:
            values = self._written_numbers(name, cure)
        if trained and trained.unit is not None:
            self._check_unit(name, values, trained)
        return values

    def dates(self, name: str, cure: str = "", usual_order: str | None = None) -> NDArray[np.float64]:
        """A column's seconds since 1970 in UTC, with NaN for empty cells."""
        name = self.find(name)
        spelling, (rows, codes, text) = self.date_spelling(name), self._date_text(name)
        order = self.date_order(name, usual_order)
        if spelling.first_year:
            written, text = text, dates.with_centuries(text, spelling.first_year)
            if not text.equals(written):
                century = f"{spelling.first_year} to {spelling.first_year + 99}"
                self.note(f"Read the two-digit years in {name!r} as {century}.")
        values = np.full(len(self), np.nan)
        values[rows] = dates.parse(text, order)[codes]
        self.refuse(name, self.unread(name, values), "a date", cure)
        if spelling.offsets is None:
            return values
        offsets = dates.offsets(text)
        for fault, wrong in spelling.date_faults(dates.are_clocks(text), ~np.isnan(offsets)).items():
            if wrong.any():
                raise self.fault(name, rows[wrong[codes].argmax()], fault)
        if spelling.offsets and np.isnan(offsets).any():
            zone = timezone(timedelta(seconds=spelling.offsets[0]))
            self.note(f"Read the times with no offset in {name!r} as {zone}, like those in training.")
            values[rows] -= np.isnan(offsets)[codes] * spelling.offsets[0]
        return values

    def number_spelling(self, name: str, values: NDArray[np.float64]) -> Spelling:
        """The training table's, or else that of the column, whose ordinary `values` these are."""
        own = Spelling(
            unit=self.unit(name), largest=np.abs(values).max(), is_whole=(values == values.round()).all()
        )
        return self.trained_on.get(self.find(name), own)

    def date_spelling(self, name: str) -> Spelling:
        """The training table's, or else the column's own."""
        name = self.find(name)
        if name in self.trained_on:
            return self.trained_on[name]
        *_, text = self._date_text(name)
        offsets = dates.offsets(text)
        return Spelling(
            first_year=dates.first_year(text),
            offsets=np.unique(offsets[~np.isnan(offsets)]).tolist(),
            is_dotted=dates.order_matters(text) and dates.customary_order(text) is not None,
            is_clock=bool(dates.are_clocks(text).sum() > len(text) / 2),
        )

    def date_order(self, name: str, usual: str | None = None) -> str | None:
        """Whether the day (`dmy`) or the month (`mdy`) comes first, where that matters."""
        *_, text = self._date_text(name)
        if not dates.order_matters(text):
            return None
        order = self.options.date_order or self.spelling(Column.date_order, name)
        customary = dates.customary_order(text)
        if order or (customary and usual in (None, customary)):
            return order or customary
        was_dotted = self.trained_on.get(self.find(name), FORMAT_1).is_dotted
        if customary and was_dotted is None:
            self.note(f"Read the dates in {name!r} day first, unlike those in training. See --date-order.")
            return customary
        if usual is None or (customary and not was_dotted):
            raise InputError(
                f"Dates such as {text.iloc[0]!r} in column {name!r} of {self.name} may have the day or the "
                "month first. Give --date-order dmy or --date-order mdy, or write them as 2024-01-31."
            )
        self.note(
            f"Read the dates in {name!r} as {usual}, like those in training. --date-order changes that."
        )
        return usual

    def spelling(self, evidence: Evidence, name: str) -> str | None:
        """Every question of spelling passes here, so a cell's meaning does not depend on its chunk."""
        if self.whole_file:
            return self.whole_file.spelling(evidence, name, self.options.missing)
        return evidence(self.column(name))

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark, if it was given or the columns that show one agree."""
        if self.options.decimal:
            return self.options.decimal
        marks = {self.spelling(Column.leading_mark, name) for name in self.columns} - {None, ""}
        return marks.pop() if len(marks) == 1 else None

    @cached_property
    def _by_casefold(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(casefold(name), []).append(name)
        return names

    def unread(self, name: str, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        """The filled cells that gave no value."""
        return np.isnan(values) & np.isin(np.arange(len(self)), self.column(name).filled.index)

    def fault(self, name: str, row: int, rest: str) -> InputError:
        cell = self.column(name).text[row]
        return InputError(f"Column {name!r} of {self.name} has {cell!r} at {self.place(row)}{rest}".strip())

    def refuse(self, name: str, wrong: NDArray[np.bool_], wanted: str, cure: str) -> None:
        if not wrong.any():
            return
        row = int(wrong.argmax())
        cell = self.column(name).text[row]
        at_least = "at least " if self.whole_file else ""
        more = f" (the first of {at_least}{wrong.sum():,} such cells)" if wrong.sum() > 1 else ""
        advice = f"Correct it, or give --missing {cell!r} if it marks an empty cell."
        if numbers.is_bound(cell):
            advice = (
                "It gives only a bound. Put a number in its place, such as the bound or an estimate: "
                "leaving such cells out would lose the most extreme values."
            )
        raise self.fault(name, row, f", which is not {wanted}{more}. {advice} {cure}")

    def _date_text(self, name: str) -> tuple[NDArray[np.intp], NDArray[np.intp], pd.Series]:
        """The filled rows, each one's place among the distinct cells, and those in a usual form."""
        filled = self.column(name).filled
        codes, distinct = filled.factorize()
        text = pd.Series(distinct)
        if dates.may_be_clock(text) and self.spelling(Column.dotted_clock, name):
            text = dates.with_colons(text)
        is_format_1 = self.trained_on.get(self.find(name)) == FORMAT_1
        return filled.index.to_numpy(), codes, text if is_format_1 else dates.with_separators(text)

    def _written_numbers(self, name: str, cure: str) -> NDArray[np.float64]:
        column = self.column(name)
        text, unit = column.bare
        mark = self._decimal_of(name, text)
        self.marks_read.add(mark)
        values = np.full(len(self), np.nan)
        values[text.index] = numbers.parse(text, mark)
        typed = column.filled.drop(text.index)
        values[typed.index] = numbers.parse(typed, ".")
        self.refuse(name, self.unread(name, values) | (np.abs(values) > _LARGEST), "a finite number", cure)
        if self.whole_file and len(text) and unit != self.spelling(Column.unit, name):
            raise self.fault(name, text.index[0], ", and another unit in its first rows. Use one throughout.")
        if unit == "%" and len(typed) and self.trained_on.get(name) != FORMAT_1:
            raise self.fault(name, typed.index[0], ", and '%' in cells of text. Write them all alike.")
        if unit:
            self.note(f"Read {name!r} as numbers, without the {unit!r} in each cell.")
        if numbers.matches(column.written, f".*{numbers.QUALITY_MARK}").any():
            self.note(f"Read {name!r} as numbers, without the marks such as * or # after some.")
        return column.without_missing(values)

    def _check_unit(self, name: str, values: NDArray[np.float64], trained: Spelling) -> None:
        known = np.flatnonzero(~np.isnan(values))
        unit = self.unit(name)
        if not len(known) or normalize("NFKC", unit) == normalize("NFKC", str(trained.unit)):
            return
        wanted = f"numbers in {trained.unit!r}" if trained.unit else "numbers with no unit"
        cause = f", but the model was trained on {wanted}."
        if unit:
            raise self.fault(name, known[0], f"{cause} Convert the column.")
        # A spreadsheet stores 50% as 0.5, and so do the files and frames that are made from one.
        is_workbook = self.lines is not None and self.separator is None
        may_be_fractions = 0 < np.abs(values[known]).max() <= trained.largest * _LARGEST_FRACTION
        if trained.unit == "%" and (is_workbook or may_be_fractions):
            cure = "Give the cells as text, such as 50%, or save the sheet as .csv."
            raise self.fault(name, known[0], f"{cause} A spreadsheet stores 50% as 0.5. {cure}")
        self.note(f"Took the plain numbers in {name!r} to be in {trained.unit!r}, like those in training.")

    def _is_spelled_plainly(self, name: str) -> bool:
        """Whether 1.234 is a decimal, and no other chunk has a unit."""
        column = self.column(name)
        if column.is_stored_as_numbers:
            return True
        if self.whole_file and self.spelling(Column.unit, name):
            return False
        parts = column.cells.head(50), column.cells
        has_points = any(part.str.contains(".", regex=False).any() for part in parts)
        return not has_points or (self.options.decimal or self.spelling(Column.decimal_mark, name)) == "."

    def _decimal_of(self, name: str, text: pd.Series) -> str:
        marked = text.str.contains("[.,]")
        if self.options.decimal or not marked.any():
            return self.options.decimal or "."
        mark = self.spelling(Column.decimal_mark, name)
        if mark:
            return mark
        unclear = text[numbers.fits(text, ".") & marked]
        if unclear.empty:
            return "."
        trained = self.trained_on.get(name)
        may_be_grouped = trained is None or trained.largest >= 1000
        # Whatever writes 2.500 as a decimal writes 987 as 987.000.
        is_mixed = may_be_grouped and numbers.matches(text, r"[-+]?[1-9]\d{0,2}").any()
        if self.decimal and not (is_mixed and numbers.matches(unclear, rf".*[{self.decimal}]\d\d0").any()):
            return self.decimal
        was_whole = may_be_grouped and trained is not None and trained.is_whole
        has_commas = self.separator == ";" or self.follows_decimal_commas or unclear.str.contains(",").any()
        if not (is_mixed or was_whole or has_commas):
            return "."
        raise InputError(
            f"{unclear.iloc[0]!r} in column {name!r} of {self.name}, {self.place(unclear.index[0])}, "
            "may have a decimal mark or a thousands separator. "
            "Give the decimal mark: --decimal . or --decimal ,"
        )
