"""The target's column: reading it, and refusing values that no model could learn from."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweep.common.errors import InputError
from sweep.data.conventions import Conventions
from sweep.data.extremes import ABSURD, Fences, is_constant
from sweep.data.options import DataOptions
from sweep.tables.table import Table

_MOST_FILL_VALUES = 3


def target_values(table: Table, name: str) -> NDArray[np.float64]:
    if table.kind(name) in {"categorical", "date"}:
        labels = [label for label in pd.unique(table.labels(name)) if label]
        example = next((label for label in labels if not label.isdecimal()), labels[0])
        raise InputError(
            f"The target {name!r} holds text or categories, such as {example!r}. "
            "Regression predicts numbers: choose a numeric --target."
        )
    return table.numbers(name)


def reach_minimum(table: Table, y: NDArray[np.float64], options: DataOptions) -> NDArray[np.bool_]:
    below = y < (-np.inf if options.min_target is None else options.min_target)
    if below.any():
        table.note(f"Dropped {below.sum():,} row(s) with {options.target!r} below {options.min_target:g}.")
    return ~below


def check_transform(
    table: Table, y: NDArray[np.float64], kept: NDArray[np.intp], options: DataOptions
) -> None:
    floor = 0 if options.target_transform == "log" else -1
    if options.target_transform and len(low := kept[y[kept] <= floor]):
        cure = "Use log1p" if y[low].min() > -1 else "Leave the flag out"
        raise InputError(
            f"--target-transform {options.target_transform} needs a target above {floor}, "
            f"but {options.target!r} is {y[low[0]]:g} at {table.place(low[0])}. {cure}."
        )


def check_varies(name: str, trained_on: NDArray[np.float64], conventions: Conventions) -> None:
    if np.ptp(trained_on) == 0 or (conventions.remembers_spelling and is_constant(trained_on)):
        raise InputError(
            f"The target {name!r} is constant: {trained_on[0]:g} in every training row. "
            "Choose a --target that varies."
        )


def check_far_targets(table: Table, name: str, y: NDArray[np.float64], kept: NDArray[np.intp]) -> None:
    """A fill value is refused in any row. A value that may be true gets a note."""
    fences = Fences.fit(y[kept])
    if fences is None:
        return
    row = kept[np.abs(y[kept] - fences.low).argmax()]
    cell = table.column(name).text[row]
    message = (
        f"The target {name!r} has {cell!r} at {table.place(row)}, so far from the rest that it would rule "
        f"every fit and score. If it marks an empty cell, give --missing={cell}."
    )
    is_absurd = np.abs(y[kept] - fences.low) > ABSURD * (fences.high - fences.low)
    if 0 < len(np.unique(y[kept][is_absurd])) <= _MOST_FILL_VALUES:
        raise InputError(f"{message} If it is true, give --target-transform.")
    table.note(message)
