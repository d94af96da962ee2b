"""Dates and times of day in their usual spellings, as seconds since 1970 in UTC."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sweep.tables.numbers import matches

DAY = 86_400.0
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = r"(?:[T, ]+\d{1,2}:\d\d.*)?"
_YEAR_FIRST = rf"(?:1[6-9]|2[01])\d\d(?:[-/]\d\d|[-/.]\d\d?[-/.]\d\d?{_TIME})"
_YEAR_LAST = rf"(\d\d?)[-/.](\d\d?)[-/.](\d{{4}}|\d\d)({_TIME})"
_NAMED = rf"(?:[a-z]+,? )?(?:\d\d?[a-z.]*[- ]?{_MONTH}|{_MONTH}\.?(?: \d\d?[a-z]*)?)[-,. ]*\d{{4}}{_TIME}"
_NAMED_SHORT = rf"\d\d?[- ]{_MONTH}[- ]\d\d{_TIME}"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_DOTTED_CLOCK = r"^([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)$"
DATE = "|".join([_YEAR_FIRST, _YEAR_LAST, _NAMED, _NAMED_SHORT, _CLOCK])
# Not part of DATE, by which the header is found: they often name the columns of a wide table.
_MONTH_AND_YEAR = r"(0?[1-9]|1[0-2])[-/]((?:19|20)\d\d)"
_QUARTER = r"((?:19|20)\d\d)[- ]?q([1-4])|q([1-4])[- ]((?:19|20)\d\d)"
_COMPACT = r"^((?:19|20)\d\d)([01]\d)([0-3]\d)[T:_ -]([0-2]\d):?([0-5]\d)(?::?([0-5]\d(?:\.\d+)?))?"
_SHORT_YEAR = rf"(?i)^(?P<before>\d\d?[-/. ](?:\d\d?|{_MONTH})[-/. ])(?P<year>\d\d)(?P<after>{_TIME})$"
_OFFSET = (
    r"(?i):\d\d(?:[.,]\d+)?(?: ?[ap]m)? ?"
    r"(?:Z|(?:UTC|GMT)|(?:UTC|GMT)?(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)(?:$|[ :(])"
)
# Spreadsheets' century for two-digit years, and how far ahead of a table's last year new rows may lie.
_USUAL_FIRST_YEAR, _YEARS_AHEAD = 1930, 10


def fits(text: pd.Series) -> NDArray[np.bool_]:
    return matches(text, f"(?i){DATE}|{_MONTH_AND_YEAR}|{_QUARTER}")


def order_matters(text: pd.Series) -> bool:
    parts = _year_last(text)
    return bool((parts[0].astype(int) != parts[1].astype(int)).any())


def customary_order(text: pd.Series) -> str | None:
    """Hardly anybody writes the month first with dots."""
    return "dmy" if text[_year_last(text).index].str.match(r"\d+\.").all() else None


def evident_order(text: pd.Series) -> str | None:
    """The order that more cells demand, by a number above 12."""
    parts = _year_last(text)
    lead = (parts[0].astype(int) > 12).sum() - (parts[1].astype(int) > 12).sum()
    return {1: "dmy", -1: "mdy"}.get(np.sign(lead))


def parse(text: pd.Series, order: str | None) -> NDArray[np.float64]:
    """The cells' seconds, with NaN for those that are not dates. A time of day falls on the first day."""
    text = text.where(fits(text), "")
    text = text.str.replace(f"^{_MONTH_AND_YEAR}$", r"\2-\1-01", regex=True)
    quarters = text[text.str.fullmatch(f"(?:{_QUARTER})", case=False)].str.lower()
    text.loc[quarters.index] = quarters.str.replace(_QUARTER, _first_day, regex=True)
    parts = _year_last(text)
    day, month = (parts[0], parts[1]) if order == "dmy" else (parts[1], parts[0])
    year = parts[2].str.replace(r"^(69|[7-9]\d)$", r"19\1", regex=True)
    year = year.str.replace(r"^(\d\d)$", r"20\1", regex=True)
    text.loc[parts.index] = year + "-" + month + "-" + day + parts[3]
    text = text.mask(text.str.fullmatch(_CLOCK, case=False), "1970-01-01 " + text)
    moments = pd.to_datetime(text, format="mixed", utc=True, errors="coerce")
    return (moments - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds().to_numpy(float)


def with_separators(text: pd.Series) -> pd.Series:
    """20240131:0630 as 2024-01-31 06:30:00, and GMT+9, whose sign pandas would reverse, as +9."""
    if not matches(text, r"\d{8}\D.*|.*(?:UTC|GMT)[-+].*").any():
        return text
    text = text.str.replace(_COMPACT, r"\1-\2-\3 \4:\5:\6", regex=True)
    text = text.str.replace(r"(:\d\d):($|[^\d])", r"\1:00\2", regex=True)
    return text.str.replace(r"(?:UTC|GMT)([-+])", r"\1", regex=True)


def are_clocks(text: pd.Series) -> NDArray[np.bool_]:
    return matches(text, f"(?i){_CLOCK}")


def offsets(text: pd.Series) -> NDArray[np.float64]:
    """Each cell's seconds ahead of UTC, or NaN if it does not say."""
    parts = _extract(text, _OFFSET)
    hours, minutes = (parts[name].replace("", "0").astype(float) for name in ("hours", "minutes"))
    return np.where(parts["sign"] == "-", -60, 60) * (60 * hours + minutes).to_numpy()


def first_year(text: pd.Series) -> int:
    """The start of the century that holds these dates and some years after them."""
    short = _extract(text, _SHORT_YEAR)["year"].dropna().unique().astype(int)
    years = np.sort(_USUAL_FIRST_YEAR + (short - _USUAL_FIRST_YEAR) % 100)
    if len(years) > 1 and years[0] + 100 - years[-1] < min(np.diff(years).max(), 4):
        # They run on across that century's end, so it is cut at their widest gap instead.
        start = years[np.diff(years).argmax() + 1]
        start -= 100 * (years[years < start].max() >= _USUAL_FIRST_YEAR + _YEARS_AHEAD)
        years = start + (years - start) % 100
    if not len(years):
        years = _extract(text, r"(?P<year>(?:1[6-9]|2[01])\d\d)")["year"].dropna().unique().astype(int)
    if not len(years):
        return _USUAL_FIRST_YEAR
    earliest = years.max() - 99
    return int(max(earliest, min(max(_USUAL_FIRST_YEAR, earliest + _YEARS_AHEAD), years.min())))


def with_centuries(text: pd.Series, first_year: int) -> pd.Series:
    parts = _extract(text, _SHORT_YEAR).dropna()
    years = first_year + (parts["year"].astype(int) - first_year) % 100
    return (parts["before"] + years.astype(str) + parts["after"]).reindex(text.index).fillna(text)


def _extract(text: pd.Series, pattern: str) -> pd.DataFrame:
    """`str.extract` for named groups, many times faster. A group that took no part is ""."""
    found = pc.extract_regex(pa.array(text, pa.large_string()), pattern)
    groups = {field.name: pd.array(pc.struct_field(found, field.name), dtype=str) for field in found.type}
    return pd.DataFrame(groups, text.index)


def _first_day(quarter: re.Match[str]) -> str:
    return f"{quarter[1] or quarter[4]}-{3 * int(quarter[2] or quarter[3]) - 2:02}-01"


def _year_last(text: pd.Series) -> pd.DataFrame:
    return text[text.str.fullmatch(_YEAR_LAST)].str.extract(_YEAR_LAST + "$").fillna("")


def may_be_clock(text: pd.Series) -> bool:
    return bool(text.str.fullmatch(_DOTTED_CLOCK).any())


def must_be_clock(text: pd.Series) -> bool:
    """18.00.00 is a time of day, where some cell of the column cannot be a date."""
    return bool(text.str.fullmatch(r"\d\d?\.(?:00|1[3-9]|[2-5]\d)\.\d\d").any())


def with_colons(text: pd.Series) -> pd.Series:
    return text.str.replace(_DOTTED_CLOCK, r"\1:\2:\3", regex=True)
