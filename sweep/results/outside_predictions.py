"""Scoring a table of predictions that any tool may have made."""

import numpy as np

from methods.core.metrics import Column, summarise
from sweep.common.errors import InputError
from sweep.tables.names import casefold
from sweep.tables.table import Table

COLUMNS = ("y", "mean", "std", "lower", "upper", "split")


def _read_columns(table: Table) -> dict[str, Column]:
    """The columns to score. One that is wholly empty, as a point forecast's std is, counts as absent."""
    found: dict[str, Column] = {}
    for names in (("y", "mean", "std"), ("y", "mean", "lower", "upper"), ("y", "lower", "upper")):
        # Read on demand, so that a fault in a column that is not scored stops nothing.
        columns = {name: table.numbers(table.find(name)) for name in names if table.has(name)}
        found |= {name: values for name, values in columns.items() if not np.isnan(values).all()}
        if all(name in found for name in names):
            return columns
    if "y" in found and "mean" in found and table.has("std"):
        return {name: found[name] for name in ("y", "mean")}
    raise InputError(
        f"{table.name} needs the columns y, mean and std, or y, lower and upper, with numbers in them. "
        f"Its columns are: {', '.join(map(str, table.columns))}. Rename or add columns."
    )


def _check(table: Table, columns: dict[str, Column]) -> None:
    units = {name: table.unit(name) for name in columns}
    if len(set(units.values()) - {""}) > 1 or ("%" in units.values() and "" in units.values()):
        listed = ", ".join(f"{name} has {unit or 'none'}" for name, unit in units.items())
        raise InputError(f"The columns of {table.name} differ in their units: {listed}. Use one for all.")
    has_y = ~np.isnan(columns["y"])
    faults = {f"{name} is empty": np.isnan(values) for name, values in columns.items()}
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
        table.note(f"Left out {np.sum(~has_y):,} row(s) with no y.")


def _row_scores(columns: dict[str, Column], level: float) -> dict[str, Column]:
    if "std" not in columns:
        is_point = "lower" not in columns
        return columns | {"crps": np.abs(columns["y"] - columns["mean"])} if is_point else columns
    import torch

    from methods.core.columns import scored_columns
    from methods.core.predictive.normal import Normal

    normal = Normal(torch.tensor(columns["mean"]), aleatoric=torch.tensor(columns["std"] ** 2))
    return scored_columns(normal, columns["y"], level)


def score_table(table: Table, level: float) -> dict[str, dict[str, float | None]]:
    """Metrics by split; with no split column, under the one key `value`."""
    columns = _read_columns(table)
    _check(table, columns)
    if "std" in columns:
        table.note(
            "These scores assume Gaussian predictions, so they can differ a little from a sweep's own."
        )
    has_y = ~np.isnan(columns["y"])
    labels = table.labels(table.find("split")) if table.has("split") else np.full(len(table), "value")
    splits = np.array([casefold(label) or "(empty)" for label in labels[has_y]])
    rows = _row_scores({name: values[has_y] for name, values in columns.items()}, level)
    return {
        str(split): summarise({name: values[splits == split] for name, values in rows.items()}, level)
        for split in dict.fromkeys(splits)
    }
