"""Lengths of time, as pandas, Python, ISO 8601 and stopwatches write them."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweep.tables.numbers import matches

# The units of a column of durations. 45:30 may be hours or minutes, so it is never mixed with the others.
SECONDS, SIXTIETHS = "duration", "duration such as 45:30"

_AMOUNT = r"(\d+(?:\.\d+)?) ?"
_DAYS = rf"(?:{_AMOUNT}d(?:ays?)?,? ?)?"
_CLOCK = r"\+?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)"
_WORDS = (
    rf"(?:{_AMOUNT}h(?:ours?|rs?)?,? ?)?(?:{_AMOUNT}m(?:in(?:ute)?s?)?,? ?)?(?:{_AMOUNT}s(?:ec(?:ond)?s?)?)?"
)
_DURATION = rf"(?i:(-?)P?{_DAYS}T?(?:{_CLOCK}|{_WORDS}))"
_TWO_PARTS = r"(-?)(\d+):([0-5]\d(?:\.\d+)?)"
_PAST_A_DAY = r"(?:-\d+|2[4-9]|[3-9]\d|\d{3,}):.*"
# What no time of day, and no code such as 3m or 1d, looks like.
_TELLING = rf"(?i)-?P(?:\d+D|.*T.*)|.*\d ?(?:[dhm],? ?\d|day|hour|hr|min|sec).*|{_PAST_A_DAY}"


def unit_of(distinct: pd.Series) -> str | None:
    """None unless these cells are durations."""
    for unit, pattern in ((SECONDS, _DURATION), (SIXTIETHS, _TWO_PARTS)):
        fit = matches(distinct, pattern) & _has_amount(distinct)
        is_whole_column = fit.all() or (len(fit) > 10 and fit.mean() > 0.5)
        if is_whole_column and matches(distinct[fit], _TELLING).any():
            return unit
    return None


def parse(text: pd.Series, unit: str) -> NDArray[np.float64]:
    """The cells in seconds, or in the smaller part of 45:30, with NaN for those that are no durations."""
    codes, distinct = text.factorize()
    cells = pd.Series(distinct)
    is_clock = unit == SIXTIETHS
    parts = cells.str.extract(f"^{_TWO_PARTS if is_clock else _DURATION}$")
    amounts = parts.iloc[:, 1:].astype(float).fillna(0).to_numpy()
    sizes = np.array([60, 1] if is_clock else [86_400, 3600, 60, 1, 3600, 60, 1])
    values = np.where(parts[0] == "-", -1, 1) * (amounts @ sizes)
    if not is_clock:
        # In "-1 days +23:00:00" the minus belongs to the days alone.
        counts_back = (parts[0] == "-") & parts[1].notna()
        values += 2 * counts_back.to_numpy() * (amounts[:, 1:4] @ sizes[1:4])
    return np.where(parts[0].notna() & _has_amount(cells), values, np.nan)[codes]


def _has_amount(text: pd.Series) -> NDArray[np.bool_]:
    """Every part is optional, and before ISO's T an M is a month."""
    return matches(text, r".*\d.*") & ~matches(text, "(?i)-?P[^T]*M.*")
