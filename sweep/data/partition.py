"""Which of a table's rows are used, and each one's split and fold."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sweep.common.errors import InputError
from sweep.data.conventions import Conventions
from sweep.data.folds import Folds, SplitSizes, asked_folds, default_folds
from sweep.data.groups import find_replicates, read_groups
from sweep.data.input_std import InputStds, resolve_stds
from sweep.data.labelling import Labelling, rows_that_count
from sweep.data.options import DataOptions
from sweep.data.roles import columns_of, likely_features
from sweep.data.split import Ties, assign_splits, own_split, shared_split
from sweep.data.target_column import reach_minimum, target_values
from sweep.data.times import find_time, joint_times, read_time
from sweep.tables.table import Table

FEWEST_ROWS = 20
_CALIBRATION_FRACTION = 0.15
# With fewer calibration rows, a conformal 90% interval is infinite.
_ROWS_FOR_90_PERCENT = 19


@dataclass(frozen=True)
class Partition:
    """`split` and `ties` have an entry for each of the `kept` rows of the table.

    Attributes:
        options: With the time column, the fractions and the number of folds that were decided here.
        y: The target of every row of the table.
        stds: The features' known noise. It is read here because its columns tell no replicates apart.
        tuning_rows: The places in `kept` of the train rows and then the val rows, which `folds` divide.
    """

    options: DataOptions
    y: NDArray[np.float64]
    labelling: Labelling
    stds: InputStds
    kept: NDArray[np.intp]
    split: NDArray[np.object_]
    ties: Ties
    tuning_rows: NDArray[np.intp]
    folds: Folds | None

    def encoding_rows(self, conventions: Conventions) -> NDArray[np.intp]:
        """The table's rows from which the encoder and the target's scale learn."""
        if self.folds and conventions.encodes_from_all_folds:
            return self.kept[np.sort(self.tuning_rows)]
        return self.kept[self.split == "train"]

    def calibrating_rows(self) -> NDArray[np.intp]:
        """The table's rows on which a chosen model is calibrated."""
        if "calibration" in self.split:
            return self.kept[self.split == "calibration"]
        return self.kept[self.tuning_rows[self.folds.of_row >= 0] if self.folds else self.split == "val"]


def partition_rows(
    table: Table,
    options: DataOptions,
    as_given: DataOptions,
    conventions: Conventions,
    cuts_test: bool,
    sizes: SplitSizes,
) -> Partition:
    """`options` have the table's own names. Only `as_given` tells an absent flag from one set to ''."""
    target = str(options.target)
    y = target_values(table, target)
    times = {name: read_time(table, name) for name in columns_of(table, options.time)}
    marked = (
        own_split(table, options.split_column) if options.split_column else np.full(len(y), "train", object)
    )
    # Several targets are split on the rows that any of them has, and only then does each drop its own.
    unlabelled = np.all([np.isnan(target_values(table, name)) for name in options.other_targets], 0)
    lacks = {target: np.isnan(y) & unlabelled, options.split_column: marked == ""}
    lacks |= {name: np.isnan(values) for name, values in times.items()}
    lacks |= {options.image_column: table.labels(options.image_column) == ""} if options.image_column else {}
    reaches_minimum = reach_minimum(table, y, options)
    kept = _keep_rows(table, lacks, reaches_minimum | bool(options.other_targets))
    labelling = Labelling.of(table, options.weight, options.target_std)
    kept = _keep_rows(table, {}, rows_that_count(table, labelling, kept, marked))

    stds = resolve_stds(options.input_std, table)
    if as_given.time is None and not (options.group or options.split_column):
        options = options.model_copy(update={"time": find_time(table, options, kept)})
        times = {options.time: read_time(table, options.time)} if options.time else {}
    if options.series and not times:
        raise InputError("--series needs the rows' times. Name their column with --time.")
    groups = read_groups(table, columns_of(table, options.group), kept) if options.group else None
    if as_given.group is None and conventions.keeps_replicates_together and not (options.group or times):
        groups = find_replicates(table, likely_features(table, options, kept, stds), kept)
    moments = joint_times([values[kept] for values in times.values()]) if times else None
    ties = Ties(groups, moments, options.seed, conventions.split_has_own_stream)

    if cuts_test and options.split_column and "test" not in marked[kept]:
        table.note(f"{options.split_column!r} marks no test rows, so they were cut from train.")
    if "val" in marked[kept]:
        sizes = replace(sizes, most_rows_for_folds=0)
    if sizes.most_held_out:
        defaults = {"val_fraction", "test_fraction"} - as_given.model_fields_set
        fractions = {name: min(getattr(options, name), sizes.most_held_out / len(kept)) for name in defaults}
        options = options.model_copy(update=fractions)
    if options.other_targets:
        is_shared = np.isin(np.arange(len(y)), kept)
        own = np.isin(kept, _keep_rows(table, {target: np.isnan(y)}, is_shared & reaches_minimum))
        marked[kept] = shared_split(marked[kept], ties, options, cuts_test, own)
        kept, ties = kept[own], ties.take(own)
    split, tuning_rows, folds = _split_and_fold(marked[kept], ties, options, conventions, cuts_test, sizes)
    options = options.model_copy(update={"folds": folds.count if folds else 1})
    return Partition(options, y, labelling, stds, kept, split, ties, tuning_rows, folds)


def _keep_rows(
    table: Table, lacks: dict[str | None, NDArray[np.bool_]], keep: NDArray[np.bool_]
) -> NDArray[np.intp]:
    """Those of the rows in `keep` that lack none of the columns that every row needs."""
    for name, lacking in lacks.items():
        if len(dropped := np.flatnonzero(keep & lacking)):
            table.note(f"Dropped {len(dropped):,} row(s) with no {name!r}, first {table.place(dropped[0])}.")
            keep &= ~lacking
    if keep.sum() < FEWEST_ROWS:
        why = f" {table.notes[-1]}" if not keep.all() else ""
        raise InputError(
            f"Too few rows: {table.name} has {keep.sum()} usable, "
            f"and a sweep needs at least {FEWEST_ROWS}.{why} Add rows."
        )
    return np.flatnonzero(keep)


def _split_and_fold(
    marked: NDArray[np.object_],
    ties: Ties,
    options: DataOptions,
    conventions: Conventions,
    cuts_test: bool,
    sizes: SplitSizes,
) -> tuple[NDArray[np.object_], NDArray[np.intp], Folds | None]:
    """Each row's split, the train and val rows, and their folds. With folds, --conformal costs no rows."""

    def cut(calibration_fraction: float) -> tuple[NDArray[np.object_], NDArray[np.intp]]:
        split = assign_splits(marked, ties, options, cuts_test, calibration_fraction)
        return split, np.concatenate([np.flatnonzero(split == name) for name in ("train", "val")])

    always_sets_aside = options.conformal and not conventions.conformal_uses_folds
    split, rows = cut(_CALIBRATION_FRACTION if always_sets_aside else 0)
    folds = _choose_folds(rows, ties, options, conventions, sizes)
    if options.conformal and folds is None and not always_sets_aside:
        needed = _ROWS_FOR_90_PERCENT / np.sum(marked == "train")
        split, rows = cut(np.clip(needed, _CALIBRATION_FRACTION, 2 * _CALIBRATION_FRACTION))
    return split, rows, folds


def _choose_folds(
    rows: NDArray[np.intp], ties: Ties, options: DataOptions, conventions: Conventions, sizes: SplitSizes
) -> Folds | None:
    """Unless they are asked for, a series gets them at any length, but no table whose val rows are marked."""
    forward = ties.times is not None and conventions.folds_run_forward
    if options.folds:
        return asked_folds(ties.blocks(rows, "folds"), options.folds, forward) if options.folds > 1 else None
    trains_a_trunk = options.image_column and not options.frozen_backbone
    most_rows = sizes.most_rows_for_folds
    if not most_rows or trains_a_trunk or (len(rows) > most_rows and not forward):
        return None
    return default_folds(ties.blocks(rows, "folds"), forward, sizes)
