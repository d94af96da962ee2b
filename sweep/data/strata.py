"""--calibrate-by: the values of a column that are calibrated by themselves. It is stored with a model."""

from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from methods.core.rows import FEWEST_IN_STRATUM
from sweep.common.errors import InputError
from sweep.tables.names import TRUTH_DIGITS, casefold
from sweep.tables.numbers import ALSO_NAMES
from sweep.tables.table import Table

MOST_STRATA = 200


def _labels(table: Table, column: str) -> pd.Series:
    codes, labels = pd.factorize(table.labels(column, ALSO_NAMES))
    return pd.Series(
        np.array([TRUTH_DIGITS.get(label, label) for label in map(casefold, labels)], object)[codes]
    )


class Strata(BaseModel):
    column: str
    labels: list[str]

    @classmethod
    def fit(cls, table: Table, column: str, target: str, rows: NDArray[np.intp]) -> Self:
        """The values that are common enough among the `rows` that calibrate."""
        column = table.find(column)
        if column == table.find(target):
            raise InputError(f"{column!r} is the target, so it cannot also be given to --calibrate-by.")
        counts = _labels(table, column)[rows].value_counts()
        common = counts.index[counts >= FEWEST_IN_STRATUM][:MOST_STRATA]
        if common.empty:
            raise InputError(
                f"--calibrate-by needs a value of {column!r} with {FEWEST_IN_STRATUM} of the {len(rows):,} "
                f"rows that calibrate, and the commonest has {counts.max()}. "
                "Merge its values, add rows, or give --calibrate-by ''."
            )
        if len(common) < len(counts):
            table.note(
                f"{len(counts) - len(common):,} value(s) of {column!r} have too few rows for a calibration "
                "of their own, and take that of all rows."
            )
        return cls(column=column, labels=sorted(common))

    def numbers(self, table: Table) -> NDArray[np.intp]:
        """Each row's place among `labels`, and −1 for a rare or new value."""
        if not table.has(self.column):
            raise InputError(f"{table.name} lacks {self.column!r}, which the model is calibrated by. Add it.")
        return pd.Index(self.labels).get_indexer(_labels(table, self.column))
