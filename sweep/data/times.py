"""Each row's place in time, and whether a table that names no --time is a series."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweep.common.errors import InputError
from sweep.data.options import DataOptions
from sweep.tables.dates import DAY
from sweep.tables.table import Table

_FEWEST_DATES = 10
# Of the rows: on any one date, and with no date.
_LARGEST_SHARE = 0.25
_BIRTH = re.compile(r"birth|\b(?:dob|d o b|born|bday)\b")


def read_time(table: Table, name: str) -> NDArray[np.float64]:
    cure = "--time takes a column of dates or numbers."
    return table.numbers(name, cure) if table.kind(name) == "numeric" else table.dates(name, cure)


def joint_times(columns: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """The rank by the first column, then by the second and so on. A row with no time counts as earliest."""
    known = np.column_stack([np.where(np.isnan(column), -np.inf, column) for column in columns])
    if len(columns) == 1:
        return known[:, 0]
    return np.unique(known, axis=0, return_inverse=True)[1].ravel().astype(float)


def find_time(table: Table, options: DataOptions, rows: NDArray[np.intp]) -> str | None:
    """The only column that dates these rows, if they make a series. The table's notes say what was found."""
    taken = {options.target, options.image_column, *options.categorical}
    found = {name: _calendar_dates(table, name, rows) for name in table.columns if name not in taken}
    dated = {name: dates for name, dates in found.items() if dates is not None}
    # A series is one even if its date is no feature.
    in_use = [name for name in options.features or dated if name in dated and name not in options.drop]
    names = in_use or list(dated)
    if len(names) > 1:
        table.note(
            f"Several columns hold dates: {', '.join(map(repr, names))}. The split ignores them. "
            "If you will predict later rows, give the one that orders them to --time."
        )
    if len(names) != 1:
        return None
    name, dates = names[0], dated[names[0]]
    reason = _why_no_series(dates)
    if reason:
        table.note(f"The split ignores {name!r}, as {reason}. To split in time, give --time {name!r}.")
        return None
    table.note(f"{name!r} dates the rows, so they are split in time. To split at random, give --time ''.")
    undated = np.isnan(dates).sum()
    if undated:
        table.note(f"The {undated:,} row(s) with no {name!r} count as the earliest, and only train.")
    return name


def _calendar_dates(table: Table, name: str, rows: NDArray[np.intp]) -> NDArray[np.float64] | None:
    """None for any other column, for times of day, and for dates of birth."""
    words = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).lower()
    if _BIRTH.search(words) or table.kind(name) != "date":
        return None
    try:
        dates = table.dates(name)[rows]
    except InputError:
        # If the column is a feature, reading it as one says what is wrong.
        return None
    return dates if ((dates < 0) | (dates >= DAY)).any() else None


def _why_no_series(dates: NDArray[np.float64]) -> str | None:
    counts = pd.Series(dates).value_counts()
    if np.isnan(dates).mean() > _LARGEST_SHARE:
        return f"it is empty in {np.isnan(dates).mean():.0%} of the rows"
    if len(counts) < _FEWEST_DATES:
        return f"it holds only {len(counts)} distinct date(s)"
    if counts.max() > _LARGEST_SHARE * len(dates):
        return f"{counts.max() / len(dates):.0%} of the rows share one date"
    return None
