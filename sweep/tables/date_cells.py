"""A column as moments: its order, century and offset, held against those of training."""

from datetime import timedelta, timezone

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweep.common.errors import InputError
from sweep.tables import dates
from sweep.tables.cells import Cells
from sweep.tables.column import Column
from sweep.tables.spelling import FORMAT_1, Spelling


class DateCells(Cells):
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

    def _date_text(self, name: str) -> tuple[NDArray[np.intp], NDArray[np.intp], pd.Series]:
        """The filled rows, each one's place among the distinct cells, and those in a usual form."""
        filled = self.column(name).filled
        codes, distinct = filled.factorize()
        text = pd.Series(distinct)
        if dates.may_be_clock(text) and self.spelling(Column.dotted_clock, name):
            text = dates.with_colons(text)
        is_format_1 = self.trained_on.get(self.find(name)) == FORMAT_1
        return filled.index.to_numpy(), codes, text if is_format_1 else dates.with_separators(text)
