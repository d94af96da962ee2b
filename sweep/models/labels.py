"""What a new table says beside its features: its labels, their order and their ties. It needs no torch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from methods.core.metrics import Column
from methods.core.rows import Rows
from search_spaces.target import TargetScale
from sweep.common.errors import InputError
from sweep.data.encode import Date
from sweep.data.groups import find_replicates, read_groups
from sweep.data.labelling import Labelling
from sweep.data.options import DataOptions
from sweep.data.partition import FEWEST_ROWS
from sweep.data.roles import columns_of
from sweep.data.strata import Strata
from sweep.data.target_kind import fit_support
from sweep.data.times import joint_times, read_time
from sweep.models.saved_model import SavedModel
from sweep.tables.table import Table


def with_roles(saved: SavedModel, table: Table, **given: str | Sequence[str] | None) -> SavedModel:
    """With the user's --time or --group in place of those it was launched with. '' turns one off."""
    entries = {
        flag: ",".join(columns_of(table, entry if isinstance(entry, str) else ",".join(entry)))
        for flag, entry in given.items()
        if entry is not None
    }
    return saved.model_copy(update={"roles": saved.roles.model_copy(update=entries)})


def for_recalibration(
    saved: SavedModel,
    table: Table,
    calibrate_by: str | None,
    group: str | Sequence[str] | None,
    time: str | Sequence[str] | None,
) -> SavedModel:
    """With the roles and the strata of the new rows, and as yet its old calibration."""
    saved = with_roles(saved, table, group=group, time=time)
    if calibrate_by is None and saved.encoder.strata:
        calibrate_by = saved.encoder.strata.column
    saved = saved.model_copy(update={"encoder": saved.encoder.model_copy(update={"strata": None})})
    numbers, rows = read_labelled(saved, table)
    if calibrate_by:
        saved.encoder.strata = Strata.fit(table, calibrate_by, saved.target, numbers)
    saved.target_scale = _admitting(saved, table, numbers, rows.y)
    return saved


def _admitting(saved: SavedModel, table: Table, numbers: NDArray[np.intp], y: Column) -> TargetScale:
    """Without what was judged of the target and the labels `y` refute. What the user stated must hold."""
    scale, roles = saved.target_scale, saved.roles
    refutes = scale.support.excludes(y)
    wrong = refutes & bool(roles.target_kind or roles.bounds)
    if scale.transform:
        wrong |= y <= -scale.offset
    if wrong.any() and not roles.target_std:
        raise InputError(
            f"{saved.target!r} is {y[wrong][0]:g} at {table.place(numbers[wrong][0])}, which the model's "
            "--target-kind, --bounds or --target-transform rules out. Correct the row, or fit a new model."
        )
    if roles.target_std or not refutes.any():
        return scale
    support = fit_support(y, DataOptions(target_transform=scale.transform))
    table.note(f"The new model takes {saved.target!r} to be of the kind {support.kind}, as these rows are.")
    return replace(scale, support=support)


def _role_columns(table: Table, entry: str | None, otherwise: str) -> list[str]:
    """None, and a note that ends in `otherwise`, if the table lacks one."""
    try:
        return columns_of(table, entry)
    except InputError:
        table.note(f"{table.name} lacks {entry!r}, so {otherwise}.")
        return []


def read_target(saved: SavedModel, table: Table) -> Column:
    """NaN for a row with no label. Some row has one."""
    if not table.has(saved.target) or table.find(saved.target) in saved.encoder.feature_names:
        raise InputError(f"{table.name} has no labels: it lacks the target's column, {saved.target!r}.")
    y = table.numbers(saved.target)
    if np.isnan(y).all():
        raise InputError(f"{table.name} has no labels: its column {saved.target!r} is empty.")
    impossible = np.flatnonzero(saved.target_scale.support.excludes(y) & ~np.isnan(y))
    if len(impossible):
        table.note(
            f"{len(impossible):,} label(s) are impossible for this model's kind of target or its bounds, "
            f"first {y[impossible[0]]:g} at {table.place(impossible[0])}."
        )
    return y


def read_times(saved: SavedModel, table: Table, needed: NDArray[np.intp]) -> Column | None:
    """Of the `needed` rows, if the model is of a series. The table has been encoded."""
    if not saved.roles.time:
        return None
    dates = {table.find(f.name): f for f in saved.encoder.features if isinstance(f, Date)}
    columns = []
    for name in _role_columns(table, saved.roles.time, "its rows are taken to be in time order"):
        values = (dates[name].read(table) if name in dates else read_time(table, name))[needed]
        if np.isnan(values).any():
            place = table.place(needed[np.isnan(values).argmax()])
            raise InputError(f"{name!r} orders the rows in time, and is empty at {place}. Fill it in.")
        columns.append(values)
    return joint_times(columns) if columns else needed.astype(float)


def read_weights(saved: SavedModel, table: Table, labelled: NDArray[np.intp]) -> Column | None:
    if saved.roles.weight and not table.has(saved.roles.weight):
        table.note(f"{table.name} lacks {saved.roles.weight!r}, so its rows count equally.")
        return None
    return Labelling.of(table, saved.roles.weight, None).weights(table, labelled)


def read_series(saved: SavedModel, table: Table, rows: NDArray[np.intp]) -> NDArray[np.int64] | None:
    names = _role_columns(table, saved.roles.series, "its rows are taken for one series")
    return read_groups(replace(table, notes=[]), names, rows) if names else None


def _read_groups(saved: SavedModel, table: Table, rows: NDArray[np.intp]) -> NDArray[np.int64] | None:
    if saved.roles.group:
        names = _role_columns(table, saved.roles.group, "stretches of its rows stand in for the groups")
        return read_groups(table, names, rows) if names else rows // round(np.sqrt(len(table)))
    if saved.roles.time or saved.roles.group == "":
        return None
    # Dates and paths are compared as they are written.
    kinds = dict.fromkeys(saved.encoder.feature_names, "text")
    kinds |= {
        feature.name: feature.kind for feature in saved.encoder.features if not isinstance(feature, Date)
    }
    # Its notes are about splits.
    return find_replicates(replace(table, notes=[]), kinds, rows)


def read_labelled(saved: SavedModel, table: Table) -> tuple[NDArray[np.intp], Rows]:
    """The numbers of the rows that count, and those rows without features, in the target's units."""
    saved.encoder_in_use.transform(table)
    y, least = read_target(saved, table), saved.roles.min_target
    left_out = {f"with no {saved.target!r}": np.isnan(y)}
    if least is not None:
        left_out[f"with {saved.target!r} below {least:g}, as in training"] = y < least
    for reason, where in left_out.items():
        if where.any():
            table.note(f"Left out {where.sum():,} row(s) {reason}.")
    numbers = np.flatnonzero(~np.any(list(left_out.values()), axis=0))
    weight = read_weights(saved, table, numbers) if len(numbers) else None
    if weight is not None:
        numbers, weight = numbers[weight > 0], weight[weight > 0]
    if len(numbers) < FEWEST_ROWS:
        raise InputError(
            f"Too few rows: {table.name} has {len(numbers)} with a label that counts, "
            f"and it takes at least {FEWEST_ROWS}. Add rows."
        )
    errors = Labelling.of(table, None, saved.roles.target_std)
    return numbers, Rows(
        np.empty((len(numbers), 0), np.float32),
        y[numbers],
        groups=_read_groups(saved, table, numbers),
        times=read_times(saved, table, numbers),
        series=read_series(saved, table, numbers),
        weight=weight,
        y_std=errors.errors(table, numbers, saved.target),
    )
