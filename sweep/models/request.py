"""What a prediction is asked for, beyond its mean and spread."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from sweep.common.errors import InputError

MOST_COLUMNS = 1_000
MOST_DRAWS = 1_000_000_000

Numbers = float | str | Iterable[float | str]


def _numbers(given: Numbers, flag: str) -> list[float]:
    entries = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    parts = [part for entry in entries for part in str(entry).split(",")]
    try:
        numbers = [float(part) for part in parts]
    except ValueError:
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise InputError(f"{flag} takes numbers joined by commas, not {','.join(parts)!r}.")
    if len(numbers) > MOST_COLUMNS:
        raise InputError(f"{flag} has {len(numbers):,} numbers, and the limit is {MOST_COLUMNS:,}.")
    return numbers


def check_draws(count: int, rows: int) -> None:
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"The count of draws must be a whole number from 1, not {count!r}.")
    if int(count) * rows >= MOST_DRAWS:
        raise InputError(f"{count:,} draws for {rows:,} row(s) reach the limit of {MOST_DRAWS:,} in a call.")


def check_probability(value: float, flag: str) -> float:
    if not 0 < value < 1:
        raise InputError(f"{flag} must be between 0 and 1, such as 0.9, not {value:g}.")
    return value


def _as_text(number: float) -> str:
    return np.format_float_positional(number, trim="-")


@dataclass(frozen=True)
class PredictionRequest:
    level: float
    # By the name of the column that answers each.
    quantiles: dict[str, float]
    thresholds: dict[str, float]
    explain: bool = False

    @classmethod
    def checked(cls, level: float, quantiles: Numbers, exceeds: Numbers, explain: bool = False) -> Self:
        check_probability(level, "--level")
        probabilities = [check_probability(p, "--quantiles") for p in _numbers(quantiles, "--quantiles")]
        return cls(
            level,
            quantiles={f"q{_as_text(p)}": p for p in probabilities},
            thresholds={f"p_above_{_as_text(value)}": value for value in _numbers(exceeds, "--exceeds")},
            explain=explain,
        )


def side_by_side(cells: pd.DataFrame, predictions: pd.DataFrame) -> pd.DataFrame:
    """An input column with a prediction's name gets the prefix `input_`."""
    cells = cells.reset_index(drop=True)
    for name in predictions.columns.intersection(cells.columns):
        kept = f"input_{name}"
        while kept in cells:
            kept = f"input_{kept}"
        cells = cells.rename(columns={name: kept})
    return cells.join(predictions)
