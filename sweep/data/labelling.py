"""--weight and --target-std: how much each label counts, and how well it was measured."""

import math

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from methods.core.weights import weighted_quantile
from sweep.common.errors import InputError
from sweep.data.input_std import check_unit, std_source
from sweep.tables.table import Table

# Of the typical weight for each such row, and of the total weight for all of them together.
_NEGLIGIBLE = 1e-3
# Training runs in float32.
_MOST_MAGNITUDE = 1e12


class Labelling(BaseModel):
    """Where a table has them.

    Attributes:
        weight: The column of row weights.
        target_std: The column of the labels' known errors, or one error for all, in the target's units.
    """

    weight: str | None = None
    target_std: float | str | None = None

    @classmethod
    def of(cls, table: Table, weight: str | None, target_std: str | None) -> "Labelling":
        """From the two flags."""
        source = std_source(target_std.strip(), "--target-std ", table) if target_std else None
        return cls(weight=table.find(weight) if weight else None, target_std=source)

    @property
    def roles(self) -> dict[str, str]:
        named = ((self.target_std, "target's std"), (self.weight, "weight"))
        return {name: role for name, role in named if isinstance(name, str)}

    def weights(self, table: Table, rows: NDArray[np.intp]) -> NDArray[np.float64] | None:
        if self.weight is None:
            return None
        weight = _not_negative(table, self.weight, rows, "weight")
        if not weight.any():
            raise InputError(f"Column {self.weight!r} of {table.name} gives every row the weight 0.")
        is_ordinary = abs(math.log(weight.max())) < math.log(_MOST_MAGNITUDE)
        return weight if is_ordinary else weight / weight.max()

    def errors(self, table: Table, rows: NDArray[np.intp], target: str) -> NDArray[np.float64] | None:
        if not isinstance(self.target_std, str):
            return None if self.target_std is None else np.full(len(rows), self.target_std)
        errors = _not_negative(table, self.target_std, rows, "known error")
        cure = "Give the error in the target's own unit."
        check_unit(table, self.target_std, target, table.unit(target), cure)
        return errors


def _not_negative(table: Table, name: str, rows: NDArray[np.intp], role: str) -> NDArray[np.float64]:
    values = table.numbers(name, f"It is each row's {role}.")[rows]
    wrong = rows[~((values >= 0) & np.isfinite(values))]
    if len(wrong):
        cell = table.column(name).text[wrong[0]]
        more = f" (the first of {len(wrong):,} such cells)" if len(wrong) > 1 else ""
        fault = "is empty" if np.isnan(values[rows == wrong[0]]).all() else f"has {cell!r}"
        raise InputError(
            f"Column {table.find(name)!r} of {table.name} {fault} at {table.place(wrong[0])}{more}. "
            f"It is each row's {role}, which must be a number that is not negative. "
            "Correct the cell, or remove the row."
        )
    return values


def is_negligible(weight: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Rows too light to matter. Left in, a wild cell of theirs would still set a scale or a bound."""
    if not weight.any():
        return weight == 0
    distinct, counts = np.unique(weight, return_counts=True)
    is_light = distinct <= _NEGLIGIBLE * weighted_quantile(weight, 0.5, weight)
    is_light &= np.cumsum(distinct * counts) <= _NEGLIGIBLE * weight.sum()
    return np.isin(weight, distinct[is_light])


def rows_that_count(
    table: Table, labelling: Labelling, rows: NDArray[np.intp], split: NDArray[np.object_]
) -> NDArray[np.bool_]:
    """For each row of the table: whether it is among `rows`, and heavy enough to learn from or to score."""
    counts, weight = np.isin(np.arange(len(table)), rows), labelling.weights(table, rows)
    if weight is None:
        return counts
    is_light, may_train = weight == 0, ~np.isin(split[rows], ("test", "ood"))
    is_light[may_train] = is_negligible(weight[may_train])
    if is_light.any():
        first = table.place(rows[is_light][0])
        table.note(
            f"Dropped {is_light.sum():,} row(s) with a {labelling.weight!r} at or near 0, first {first}."
        )
    counts[rows[is_light]] = False
    return counts
