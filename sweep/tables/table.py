"""What a table's cells mean, as numbers, dates or labels."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweep.common.errors import InputError
from sweep.tables import dates, numbers
from sweep.tables.cells import Cells
from sweep.tables.packed import PackedDtype

# Beyond this a square overflows. Such values are the no-data marks of GIS programs.
_LARGEST = 1e150


@dataclass(eq=False)
class Table(Cells):
    marks_read: set[str] = field(default_factory=set)
    """The decimal marks of the columns that have been read so far."""
    follows_decimal_commas: bool = False
    """Whether a model's training table had them, so that 5.150 may not be taken for a decimal."""

    def numbers(self, name: str, cure: str = "") -> NDArray[np.float64]:
        """A column's values, with NaN for empty cells. `cure` ends the message about a cell of text."""
        name = self.find(name)
        values, is_text = self._cached(Table._parse_numbers, name)
        self._refuse(name, is_text | (np.abs(values) > _LARGEST), "a finite number", cure)
        return values.copy()

    def dates(self, name: str, cure: str = "", usual_order: str | None = None) -> NDArray[np.float64]:
        """A column's seconds since 1970 in UTC, with NaN for empty cells."""
        name = self.find(name)
        text = self._filled(name)
        values = np.full(len(self), np.nan)
        codes, distinct = self._date_text(name).factorize()
        values[text.index] = dates.parse(pd.Series(distinct), self.date_order(name, usual_order))[codes]
        self._refuse(name, np.isnan(values) & np.isin(np.arange(len(self)), text.index), "a date", cure)
        return values

    def labels(self, name: str) -> NDArray[np.object_]:
        """A column's text without outer spaces, with "" for empty cells. 3.0 is the label 3."""
        codes, distinct = self._text(self.find(name)).factorize()
        text = pd.Series(distinct).str.replace(r"^(-?\d+)[.,]00?$", r"\1", regex=True)
        return text.mask(self._is_empty(text, numbers.EMPTY_LABELS), "").to_numpy(object)[codes]

    def kind(self, name: str, rows: NDArray[np.intp] | None = None) -> str:
        """What most of these rows' cells hold: `numeric`, `date`, `categorical` or `empty`."""
        name = self.find(name)
        if (values := self._cached(Table._plain_numbers, name)) is not None:
            return "empty" if np.isnan(values if rows is None else values[rows]).all() else "numeric"
        text = self._filled(name)
        text = text if rows is None else text[text.index.isin(rows)]
        if text.empty:
            return "empty"
        if isinstance(self.cells[name].dtype, pd.CategoricalDtype):
            return "categorical"
        if numbers.are_plain(text):
            return "numeric"
        counts = text.value_counts()
        distinct = pd.Series(counts.index)

        def mostly(fit: NDArray[np.bool_]) -> bool:
            # Many readings beside one frequent word, such as "<LOD", are still a column of numbers.
            return counts[fit].sum() >= len(text) / 2 or fit.mean() > 0.5

        bare = numbers.bare(distinct)[0]
        if mostly(numbers.fits(bare, ".") | numbers.fits(bare, ",")):
            return "numeric"
        if mostly(dates.fits(distinct)):
            return "date"
        # "5 m" and "7 km" cannot be read, but neither may they pass for categories.
        return "numeric" if len(distinct) > 10 and mostly(numbers.have_units(distinct)) else "categorical"

    def date_order(self, name: str, usual: str | None = None) -> str | None:
        """Whether the day (`dmy`) or the month (`mdy`) comes first, where that matters."""
        text = self._date_text(name).drop_duplicates()
        orders = dates.possible_orders(text, lambda: self._ask(Table._evident_order, name))
        if orders and self.options.date_order:
            return self.options.date_order
        if len(orders) < 2:
            return orders[0] if orders else None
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
        marks = {self._ask(Table._leading_mark, name) for name in self.columns} - {None, ""}
        return marks.pop() if len(marks) == 1 else None

    def _date_text(self, name: str) -> pd.Series:
        text = self._filled(name)
        is_clock = dates.may_be_clock(text) and self._ask(Table._evident_clock, name)
        return dates.with_colons(text) if is_clock else text

    def _written(self, name: str) -> pd.Series:
        """The filled cells that are stored as text. The decimal mark concerns only these."""
        column = self.cells[name]
        if column.dtype.kind in "iuf":
            return pd.Series([], dtype=str)
        text = self._filled(name)
        if column.dtype == object:
            return text[np.array([isinstance(cell, str) for cell in column.iloc[text.index]], bool)]
        return text

    def _plain_numbers(self, name: str) -> NDArray[np.float64] | None:
        """The values of a column that is stored as numbers, or that leaves no doubt of how to read it."""
        column = self.cells[name]
        if column.dtype.kind in "iuf":
            return self._without_missing(column.to_numpy(float, na_value=np.nan, copy=True))
        if not isinstance(column.dtype, pd.StringDtype | PackedDtype):
            return None
        text = self._text(name)
        if (values := numbers.as_plain(text, numbers.EMPTY_NUMBERS | self._missing_words)) is None:
            return None
        filled = np.flatnonzero(~np.isnan(self._without_missing(values)))
        if not len(filled):
            return values
        mark = self.options.decimal or numbers.evident_mark(text[: filled[:200][-1] + 1].iloc[filled[:200]])
        if self.whole_file and self._ask(Table._unit, name):
            return None
        if self.whole_file and mark and not self.options.decimal:
            mark = self._ask(Table._evident_mark, name)
        return values if mark == "." or not text.str.contains(".", regex=False).any() else None

    def _parse_numbers(self, name: str) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """A column's values, and which cells hold something else."""
        is_text = np.zeros(len(self), bool)
        if (values := self._cached(Table._plain_numbers, name)) is not None:
            return values, is_text
        values = np.full(len(self), np.nan)
        text, unit = numbers.bare(self._written(name))
        filled = self._filled(name) if self.cells[name].dtype == object else text
        self.marks_read.add(mark := self._decimal_of(name, text))
        values[text.index] = numbers.parse(text, mark)
        stored = filled.drop(text.index)
        values[stored.index] = numbers.parse(stored, ".")
        is_text[filled.index] = np.isnan(values[filled.index])
        if self.whole_file and len(text) and not is_text.any() and unit != self._ask(Table._unit, name):
            raise InputError(
                f"Column {name!r} of {self.name} has {self._written(name).iloc[0]!r} at "
                f"{self.place(text.index[0])}, and another unit in its first rows. Use one unit throughout."
            )
        if unit:
            self.note(f"Read {name!r} as numbers, without the {unit!r} in each cell.")
        return self._without_missing(values), is_text

    def _without_missing(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        for marker in self._missing_numbers:
            # A float32 column holds -99.9 only roughly.
            values[np.isclose(values, marker, rtol=1e-7, atol=0)] = np.nan
        return values

    def _unit(self, name: str) -> str | None:
        return numbers.bare(text.head(50))[1] if len(text := self._written(name)) else None

    def _evident_mark(self, name: str) -> str | None:
        text = self._written(name)
        return numbers.evident_mark(numbers.bare(text)[0]) if text.str.contains("[.,]").any() else None

    def _leading_mark(self, name: str) -> str | None:
        """The mark that the first cells show, or "" if they are not all numbers or show none."""
        text = numbers.bare(self._written(name).head(2000))[0]
        if text.empty:
            return None
        are_numbers = (numbers.fits(text, ".") | numbers.fits(text, ",")).all()
        return (numbers.evident_mark(text) or "") if are_numbers else ""

    def _evident_order(self, name: str) -> str | None:
        text = self._written_dates(name)
        return dates.evident_order(dates.with_colons(text) if dates.must_be_clock(text) else text)

    def _evident_clock(self, name: str) -> str | None:
        return "clock" if dates.must_be_clock(self._written_dates(name)) else None

    def _written_dates(self, name: str) -> pd.Series:
        is_number = self._cached(Table._plain_numbers, name) is not None
        return pd.Series([], dtype=str) if is_number else self._filled(name).drop_duplicates()

    def _decimal_of(self, name: str, text: pd.Series) -> str:
        if self.options.decimal or not (marked := text.str.contains("[.,]")).any():
            return self.options.decimal or "."
        if mark := self._ask(Table._evident_mark, name) if self.whole_file else numbers.evident_mark(text):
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
