"""Scoring a table of predictions that any tool may have made."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from methods.core.metrics import Column, summarise
from sweep.common.errors import InputError, suggest
from sweep.data.labelling import Labelling
from sweep.tables.names import casefold
from sweep.tables.table import Table

_PREDICTED = ("mean", "std", "lower", "upper")
_INFINITE = {"inf": np.inf, "+inf": np.inf, "-inf": -np.inf}


def expected_columns(target: str) -> list[str]:
    return [target, *_PREDICTED, *(f"{target}_{name}" for name in _PREDICTED), "split"]


def _find_columns(table: Table, target: str) -> dict[str, str]:
    """The table's name for `y`, and for each of `_PREDICTED` that it has, as `predict` would write them."""
    if not table.has(target):
        raise InputError(
            f"{table.name} has no column {target!r}. Name the true values with --target. "
            f"{suggest(target, table.columns)}"
        )
    truth = table.find(target)
    is_one_of_several = table.has(f"{truth}_mean") and table.has(f"{truth}_lower")
    prefix = f"{truth}_" if is_one_of_several else ""
    found = {name: table.find(prefix + name) for name in _PREDICTED if table.has(prefix + name)}
    if truth in found.values():
        truth = table.find(f"input_{truth}")
    return {"y": truth} | found


def _ends(table: Table, name: str) -> Column:
    """A conformal interval from few rows is infinite."""
    infinite = table.column(name).text.str.lower().map(_INFINITE).to_numpy(float)
    if np.isnan(infinite).all():
        return table.numbers(name)
    finite = replace(table, stored=table.cells[[name]].mask(~np.isnan(infinite)[:, None]))
    return np.where(np.isnan(infinite), finite.numbers(name), infinite)


def _read_columns(table: Table, names: dict[str, str]) -> dict[str, Column]:
    """The columns to score. One that is wholly empty, as a point forecast's std is, counts as absent."""
    read = {
        role: _ends(table, name) if role in ("lower", "upper") else table.numbers(name)
        for role, name in names.items()
    }
    found = {role: values for role, values in read.items() if not np.isnan(values).all()}
    if "y" not in found:
        raise InputError(f"{table.name} has no labels: its column {names['y']!r} is empty.")
    if not {"lower", "upper"} <= found.keys():
        found = {role: values for role, values in found.items() if role not in ("lower", "upper")}
    if "mean" not in found:
        found.pop("std", None)
    if "lower" in found or ("mean" in found and "std" in names):
        return found
    raise InputError(
        f"{table.name} needs the columns mean and std, or lower and upper, with numbers in them. "
        f"Its columns are: {', '.join(map(str, table.columns))}. Rename or add columns."
    )


def _check(table: Table, columns: dict[str, Column], names: dict[str, str]) -> None:
    units = {names[role]: table.unit(names[role]) for role in columns}
    # `predict` writes plain numbers in the target's unit. Another tool's may be fractions.
    may_be_fractions = {"%", ""} <= set(units.values()) and not table.has("outside_training")
    if len(set(units.values()) - {""}) > 1 or may_be_fractions:
        listed = ", ".join(f"{name} has {unit or 'none'}" for name, unit in units.items())
        raise InputError(f"The columns of {table.name} differ in their units: {listed}. Use one for all.")
    has_y = ~np.isnan(columns["y"])
    faults = {f"{names[role]} is empty": np.isnan(values) for role, values in columns.items()}
    if "std" in columns:
        faults["std is negative"] = columns["std"] < 0
    if "lower" in columns:
        faults["lower is above upper"] = columns["lower"] > columns["upper"]
    for fault, where in faults.items():
        rows = np.flatnonzero(where & has_y)
        if len(rows):
            raise InputError(
                f"{fault} in {len(rows):,} row(s) of {table.name}, first {table.place(rows[0])}. "
                "Correct them."
            )
    if not has_y.all():
        table.note(f"Left out {np.sum(~has_y):,} row(s) with no {names['y']}.")


def _row_scores(columns: dict[str, Column], level: float) -> dict[str, Column]:
    if "std" not in columns:
        is_point = "lower" not in columns
        return columns | {"crps": np.abs(columns["y"] - columns["mean"])} if is_point else columns
    import torch

    from methods.core.columns import scored_columns
    from methods.core.predictive.normal import Normal

    normal = Normal(torch.tensor(columns["mean"]), aleatoric=torch.tensor(columns["std"] ** 2))
    return scored_columns(normal, columns["y"], level) | columns


def _with_errors(columns: dict[str, Column], errors: Column, level: float) -> dict[str, Column]:
    """Of the labels. Each side of an interval widens as a Gaussian's would."""
    found = columns | ({"std": np.hypot(columns["std"], errors)} if "std" in columns else {})
    if "lower" in columns:
        lower, upper, added = columns["lower"], columns["upper"], ndtri((1 + level) / 2) * errors
        middle = (
            columns["mean"].clip(lower, upper) if "mean" in columns else np.nan_to_num((lower + upper) / 2)
        )
        found["lower"] = middle - np.hypot(middle - lower, added)
        found["upper"] = middle + np.hypot(upper - middle, added)
    return found


def score_table(
    table: Table, target: str, level: float, weight: str | None = None, target_std: str | None = None
) -> dict[str, dict[str, float | None]]:
    """Metrics by split; with no split column, under the one key `value`."""
    names = _find_columns(table, target)
    columns = _read_columns(table, names)
    _check(table, columns, names)
    if "lower" in columns:
        table.note(f"Scored lower and upper as a {100 * level:g}% interval. --level changes that.")
    if "std" in columns:
        which = "NLL, CRPS and the calibration errors" if "lower" in columns else "These scores"
        table.note(f"{which} assume Gaussian predictions. `uqsweep check` scores a model's own distribution.")
    has_y = ~np.isnan(columns["y"])
    labels = table.labels(table.find("split")) if table.has("split") else np.full(len(table), "value")
    splits = np.array([casefold(label) or "(empty)" for label in labels[has_y]])
    columns = {name: values[has_y] for name, values in columns.items()}
    is_of_a_sweep = table.columns[:3] == ["row", "split", "y"] and table.has("propagated_std")
    if weight is None and is_of_a_sweep and table.has("weight"):
        weight = "weight"
    labelling, labelled = Labelling.of(table, weight, target_std), np.flatnonzero(has_y)
    errors, weights = labelling.errors(table, labelled, names["y"]), labelling.weights(table, labelled)
    rows = _row_scores(columns if errors is None else _with_errors(columns, errors, level), level)
    rows |= {} if weights is None else {"weight": weights}
    return {
        str(split): summarise({name: values[splits == split] for name, values in rows.items()}, level)
        for split in dict.fromkeys(splits)
    }
