"""A column as numbers: its decimal mark and unit, held against those of training."""

from functools import cached_property
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweep.common.errors import InputError
from sweep.tables import durations, numbers
from sweep.tables.cells import Cells
from sweep.tables.column import Column
from sweep.tables.spelling import FORMAT_1, Spelling

# Beyond this a square overflows. Such values are the no-data marks of GIS programs.
_LARGEST = 1e150
# As a fraction, three times the largest percentage in training.
_LARGEST_FRACTION = 0.03


class NumberCells(Cells):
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

    def unit(self, name: str) -> str:
        """The unit that a column's numbers share, or ""."""
        column = self.column(name)
        return "" if column.plain is not None else column.duration_unit or column.bare[1]

    def number_spelling(self, name: str, values: NDArray[np.float64]) -> Spelling:
        """The training table's, or else that of the column, whose ordinary `values` these are."""
        own = Spelling(
            unit=self.unit(name), largest=np.abs(values).max(), is_whole=(values == values.round()).all()
        )
        return self.trained_on.get(self.find(name), own)

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark, if it was given or the columns that show one agree."""
        if self.options.decimal:
            return self.options.decimal
        marks = {self.spelling(Column.leading_mark, name) for name in self.columns} - {None, ""}
        return marks.pop() if len(marks) == 1 else None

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
        return (
            not column.may_have_points
            or (self.options.decimal or self.spelling(Column.decimal_mark, name)) == "."
        )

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
