"""--input-std: the known noise of a feature, as one number or as a column with one for each row."""

import math
import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from sweep.common.errors import InputError
from sweep.tables.table import Table

# Feature → a number in its units, or the name of a column.
InputStds = dict[str, float | str]


def resolve_stds(entries: Iterable[str], table: Table) -> InputStds:
    """Each entry's feature and column under their names in the table."""
    stds: InputStds = {}
    for entry in entries:
        cuts = [at for at, letter in enumerate(entry) if letter == "="]
        if not cuts:
            raise InputError(f"--input-std {entry}: write COL=VALUE or COL=COL, such as depth=0.5.")
        cut = next((at for at in cuts if table.has(entry[:at].strip())), cuts[0])
        name = table.find(entry[:cut].strip())
        if name in stds:
            raise InputError(f"--input-std is given twice for {name!r}. Give it once.")
        text = entry[cut + 1 :].strip()
        if "=" in text and not table.has(text):
            raise InputError(f"--input-std {name}={text}: repeat --input-std, once for each feature.")
        stds[name] = std_source(text, f"--input-std {name}=", table)
        if stds[name] == name:
            raise InputError(f"--input-std: {name!r} cannot be its own std. Name its column of errors.")
    return stds


def std_source(text: str, flag: str, table: Table) -> float | str:
    """A number, or a column's name. In a message, `flag` stands before the `text`."""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise InputError(
            f"{flag}{text} may have a decimal mark or a thousands separator. "
            f"Write {text.replace(',', '.')} or {text.replace(',', '')}."
        )
    if text.isdigit() and table.has(text):
        table.note(f"{flag}{text} names the column {text}. For the number, write {text}.0.")
        return table.find(text)
    try:
        std = float(text.replace(",", "."))
    except ValueError:
        return table.find(text)
    if not 0 <= std < math.inf:
        raise InputError(f"{flag}{text}: a std must be finite and not negative.")
    return std


def check_unit(table: Table, stds: str, measured: str, wanted: str, cure: str) -> None:
    """The column `stds` must be in the unit of the one that is `measured`, or in plain numbers."""
    unit = table.unit(stds)
    if unit not in ("", wanted) and (wanted or unit == "%"):
        raise InputError(
            f"Column {table.find(stds)!r} of {table.name} is in {unit!r}, and {measured!r} is not. {cure}"
        )


def read_stds(
    table: Table, feature: str, source: float | str, rows: NDArray[np.intp] | None
) -> NDArray[np.float64]:
    """In the feature's units. Only `rows`, if given, need a std."""
    if not isinstance(source, str):
        return np.full(len(table), source)
    stds = table.numbers(source)
    trained = table.trained_on.get(table.find(feature))
    if trained and trained.unit is not None:
        check_unit(table, source, feature, trained.unit, "Give the std in the feature's own unit.")
    needed = np.arange(len(table)) if rows is None else rows
    if len(wrong := needed[~(stds[needed] >= 0)]):
        row = int(wrong[0])
        more = f" (the first of {len(wrong):,} such cells)" if len(wrong) > 1 else ""
        fault = "is empty" if np.isnan(stds[row]) else f"has {stds[row]:g}"
        raise InputError(
            f"Column {table.find(source)!r} of {table.name} {fault} "
            f"at {table.place(row)}{more}. It is the std of {feature!r}, so every row needs a number "
            "that is not negative. Correct the cell, or remove the row."
        )
    return np.nan_to_num(stds)
