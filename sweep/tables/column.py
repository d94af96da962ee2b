"""One column's cells: which are empty, what most of them hold, and what they show of their spelling."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from sweep.tables import dates, durations, numbers


class Column:
    """`missing` lists the user's own markers of an empty cell. Every Series here is indexed by row."""

    def __init__(self, cells: pd.Series, missing: Sequence[str]) -> None:
        self.cells = cells
        self.is_stored_as_numbers = cells.dtype.kind in "iuf"
        self._missing_words = {marker.strip().lower() for marker in missing}
        self._missing_numbers = (
            _loose_numbers(pd.Series(missing, dtype=str)).dropna().tolist() if missing else []
        )

    @cached_property
    def text(self) -> pd.Series:
        return self.cells.astype(str).fillna("").str.strip().reset_index(drop=True)

    @cached_property
    def filled(self) -> pd.Series:
        """The text of the cells that are not empty."""
        return self.text[~self._is_empty(self.text, numbers.EMPTY_NUMBERS | numbers.STARS)]

    @cached_property
    def _coded(self) -> tuple[NDArray[np.intp], pd.Series]:
        """Each row's place among the distinct texts, and those."""
        if not isinstance(self.cells.dtype, pd.StringDtype):
            codes, distinct = self.text.factorize()
            return codes, pd.Series(distinct)
        # Quicker than stripping every cell.
        codes, padded = self.cells.factorize(use_na_sentinel=False)
        merged, distinct = padded.astype(str).fillna("").str.strip().factorize()
        return merged[codes], pd.Series(distinct)

    @cached_property
    def duration_unit(self) -> str | None:
        """None unless the cells are durations. "5 min" in every cell is a number with a unit."""
        if self.cells.dtype.kind == "m" or pd.api.types.infer_dtype(self.cells) == "timedelta":
            return durations.SECONDS
        if self.plain is not None:
            return None
        distinct = self._coded[1]
        distinct = distinct[~self._is_empty(distinct, numbers.EMPTY_NUMBERS | numbers.STARS)]
        unit = durations.unit_of(distinct)
        return unit if unit and not numbers.fits(numbers.bare(distinct)[0]).all() else None

    @cached_property
    def written(self) -> pd.Series:
        """The filled cells that are stored as text. The decimal mark concerns only these."""
        if self.is_stored_as_numbers:
            return pd.Series([], dtype=str)
        if self.cells.dtype != object:
            return self.filled
        return self.filled[np.array([isinstance(c, str) for c in self.cells.iloc[self.filled.index]], bool)]

    @cached_property
    def bare(self) -> tuple[pd.Series, str]:
        return numbers.bare(self.written)

    @cached_property
    def plain(self) -> NDArray[np.float64] | None:
        """The values, if they are stored as numbers or written as programs write them. The fast path."""
        if self.is_stored_as_numbers:
            return self.without_missing(self.cells.to_numpy(float, na_value=np.nan, copy=True))
        if not isinstance(self.cells.dtype, pd.StringDtype):
            return None
        values = numbers.as_plain(self.cells, numbers.EMPTY_NUMBERS | self._missing_words)
        return None if values is None else self.without_missing(values)

    @cached_property
    def may_have_points(self) -> bool:
        """Searches the text's bytes as one, which may hold other rows too."""
        buffers = (chunk.buffers()[-1] for chunk in pa.chunked_array(self.cells).chunks)
        return any(b"." in buffer.to_pybytes() for buffer in buffers if buffer)

    def without_missing(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        for marker in self._missing_numbers:
            # A float32 column holds -99.9 only roughly.
            values[np.isclose(values, marker, rtol=1e-7, atol=0)] = np.nan
        return values

    def labels(self, kept: Collection[str] = ()) -> NDArray[np.object_]:
        codes, distinct = self._coded
        text = distinct.str.replace(r"^(-?\d+)[.,]00?$", r"\1", regex=True)
        is_kept = text.isin([word for word in kept if word.lower() not in self._missing_words])
        return text.mask(self._is_empty(text, numbers.EMPTY_LABELS) & ~is_kept, "").to_numpy(object)[codes]

    def kind(self, rows: NDArray[np.intp] | None, is_format_1: bool = False) -> str:
        """Format 1 took durations, compact times and columns of marked numbers for text."""
        if self.plain is not None:
            return "empty" if np.isnan(self.plain if rows is None else self.plain[rows]).all() else "numeric"
        codes, distinct = self._coded
        counts = pd.Series(
            np.bincount(codes if rows is None else codes[rows], minlength=len(distinct)), distinct
        )
        counts = counts[counts > 0]
        counts = counts[~self._is_empty(pd.Series(counts.index), numbers.EMPTY_NUMBERS).to_numpy()]
        if counts.empty:
            return "empty"
        if isinstance(self.cells.dtype, pd.CategoricalDtype):
            return "categorical"
        distinct = pd.Series(counts.index)

        def mostly(fit: NDArray[np.bool_]) -> bool:
            # Many readings beside one frequent word, such as "<LOD", are still a column of numbers.
            return counts[fit].sum() >= counts.sum() / 2 or fit.mean() > 0.5

        is_number = numbers.fits(numbers.bare(distinct)[0])
        if is_format_1:
            is_number &= ~numbers.matches(distinct, f".*{numbers.QUALITY_MARK}")
        if mostly(is_number):
            return "categorical" if not is_number.all() and numbers.are_codes(counts) else "numeric"
        if not is_format_1 and self.duration_unit:
            return "numeric"
        if mostly(dates.fits(distinct if is_format_1 else dates.with_separators(distinct))):
            return "date"
        # "5 m" and "7 km" cannot be read, but neither may they pass for categories.
        return "numeric" if len(distinct) > 10 and mostly(numbers.have_units(distinct)) else "categorical"

    # What the cells show of their spelling. Each gives None if they leave it open.

    def unit(self) -> str | None:
        return numbers.bare(self.written.head(50))[1] if len(self.written) else None

    def decimal_mark(self) -> str | None:
        if self.plain is not None and not self.is_stored_as_numbers:
            first_filled = self.cells.iloc[:200][~np.isnan(self.plain[:200])]
            if numbers.evident_mark(first_filled):
                return "."
        has_marks = self.written.str.contains("[.,]").any()
        return numbers.evident_mark(self.bare[0]) if has_marks else None

    def leading_mark(self) -> str | None:
        """The decimal mark of the first cells, or "" if they are not all numbers or show none."""
        text = numbers.bare(self.written.head(2000))[0]
        if text.empty:
            return None
        return (numbers.evident_mark(text) or "") if numbers.fits(text).all() else ""

    def date_order(self) -> str | None:
        if self.plain is not None:
            return None
        text = self.filled.drop_duplicates()
        return dates.evident_order(dates.with_colons(text) if dates.must_be_clock(text) else text)

    def dotted_clock(self) -> str | None:
        return "clock" if self.plain is None and dates.must_be_clock(self.filled) else None

    def _is_empty(self, text: pd.Series, words: frozenset[str]) -> pd.Series:
        empty = text.str.lower().isin(words | self._missing_words)
        return empty | _loose_numbers(text).isin(self._missing_numbers) if self._missing_numbers else empty


def _loose_numbers(text: pd.Series) -> pd.Series:
    return pd.to_numeric(text.str.replace(",", "."), errors="coerce")
