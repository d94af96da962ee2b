"""From a table and its flags to a `Dataset`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import ValidationError

from search_spaces.target import TargetScale
from sweep.common.errors import InputError, invalid_option
from sweep.common.plugins import with_registered_data
from sweep.data.builtin import BUILT_IN
from sweep.data.conventions import Conventions
from sweep.data.dataset import Dataset, HeldOut
from sweep.data.empty_cells import fit_plausible_values
from sweep.data.encode import Encoder, Numeric
from sweep.data.extremes import ABSURD, WIDEST_GAP, Fences, is_constant
from sweep.data.folds import Folds, SplitSizes, asked_folds, default_folds
from sweep.data.groups import find_replicates, read_groups
from sweep.data.image_column import find_image_column
from sweep.data.images import survey_images, with_images
from sweep.data.input_std import resolve_stds
from sweep.data.labelling import Labelling, rows_that_count
from sweep.data.nasa import NasaTable
from sweep.data.options import DataOptions
from sweep.data.reference import constant_values, off_constants
from sweep.data.roles import columns_of, fit_features, likely_features, point_out_sentinels, resolve_names
from sweep.data.slices import bins, slice_labels
from sweep.data.sources import read_source
from sweep.data.split import SPLITS, Ties, assign_splits, own_split, shared_split
from sweep.data.strata import Strata
from sweep.data.target_kind import check_stated_support, fit_support
from sweep.data.times import find_time, joint_times, read_time
from sweep.tables.spelling import FORMAT_1
from sweep.tables.table import Table

FEWEST_ROWS = 20
_MOST_FILL_VALUES = 3
_CALIBRATION_FRACTION = 0.15
# With fewer calibration rows, a conformal 90% interval is infinite.
_ROWS_FOR_90_PERCENT = 19


def load_data(data: str | Path | pd.DataFrame = "storms", **flags: Any) -> Dataset:
    """Read, split and encode a file, an image set, a DataFrame or a built-in set. Keywords: `DataOptions`."""
    data, brought = with_registered_data(data)
    try:
        options = DataOptions(
            **{key: brought[key] for key in brought.keys() & DataOptions.model_fields} | flags
        )
    except ValidationError as error:
        raise invalid_option(error, DataOptions.model_fields) from None
    return with_images(build_dataset(data, options))


def build_dataset(
    data: str | Path | pd.DataFrame,
    options: DataOptions,
    conventions: Conventions | None = None,
    cuts_test: bool = True,
    sizes: SplitSizes | None = None,
) -> Dataset:
    """Images are only surveyed. `with_images` decodes them, and gives each row its own.

    Without `cuts_test`, the only test rows are those that the user marked.
    """
    conventions, sizes = conventions or Conventions(), sizes or SplitSizes()
    default_fractions = {"val_fraction", "test_fraction"} - options.model_fields_set
    # A subclass's other fields must not reach `settings`, or the workers that a Dataset is sent to.
    options = DataOptions(**{name: getattr(options, name) for name in DataOptions.model_fields})
    named = [
        options.target,
        options.group,
        options.time,
        options.split_column,
        options.image_column,
        options.weight,
        options.series,
        *options.features,
    ]
    built_in = BUILT_IN.get(data) if isinstance(data, str) else None
    expected = [part for name in named if name for part in {name, *name.split(",")}]
    table = read_source(
        data, options, expected, check_names=lambda head: resolve_names(head, options, built_in)
    )
    if not conventions.remembers_spelling:
        table.trained_on = dict.fromkeys(table.columns, FORMAT_1)
    built_in = table.roles(options.split_column) if isinstance(table, NasaTable) else built_in
    # '' turns a default off, and resolves to None like a flag that is absent.
    may_find_time, may_find_replicates = options.time is None, options.group is None
    options = resolve_names(table, options, built_in)
    options = options.model_copy(update={"image_column": find_image_column(table, options)})
    target = str(options.target)

    y = _read_target(table, target)
    times = {name: read_time(table, name) for name in columns_of(table, options.time)}
    split = (
        own_split(table, options.split_column) if options.split_column else np.full(len(y), "train", object)
    )
    # Several targets are split on the rows that any of them has, and only then does each drop its own.
    unlabelled = np.all([np.isnan(_read_target(table, name)) for name in options.other_targets], 0)
    lacks = {target: np.isnan(y) & unlabelled, options.split_column: split == ""}
    lacks |= {name: np.isnan(values) for name, values in times.items()}
    lacks |= {options.image_column: table.labels(options.image_column) == ""} if options.image_column else {}
    reaches_minimum = _reach_minimum(table, y, options)
    kept = _keep_rows(table, lacks, reaches_minimum | bool(options.other_targets))
    labelling = Labelling.of(table, options.weight, options.target_std)
    kept = _keep_rows(table, {}, rows_that_count(table, labelling, kept, split))
    stds = resolve_stds(options.input_std, table)
    if may_find_time and not (options.group or options.split_column):
        options = options.model_copy(update={"time": find_time(table, options, kept)})
        times = {options.time: read_time(table, options.time)} if options.time else {}
    if options.series and not times:
        raise InputError("--series needs the rows' times. Name their column with --time.")
    groups = read_groups(table, columns_of(table, options.group), kept) if options.group else None
    if may_find_replicates and conventions.keeps_replicates_together and not (options.group or times):
        groups = find_replicates(table, likely_features(table, options, kept, stds), kept)
    moments = joint_times([values[kept] for values in times.values()]) if times else None
    ties = Ties(groups, moments, options.seed, conventions.split_has_own_stream)
    if cuts_test and options.split_column and "test" not in split[kept]:
        table.note(f"{options.split_column!r} marks no test rows, so they were cut from train.")
    if "val" in split[kept]:
        sizes = replace(sizes, most_rows_for_folds=0)
    if sizes.most_held_out:
        fractions = {
            name: min(getattr(options, name), sizes.most_held_out / len(kept)) for name in default_fractions
        }
        options = options.model_copy(update=fractions)
    if options.other_targets:
        is_shared = np.isin(np.arange(len(y)), kept)
        own = np.isin(kept, _keep_rows(table, {target: np.isnan(y)}, is_shared & reaches_minimum))
        split[kept] = shared_split(split[kept], ties, options, cuts_test, own)
        kept, ties = kept[own], ties.take(own)
    split, tuning_rows, folds = _split_and_fold(split[kept], ties, options, conventions, cuts_test, sizes)
    _check_transform(table, y, kept, options)
    y_std = labelling.errors(table, kept, target)
    check_stated_support(table, y, kept, options, y_std)
    options = options.model_copy(update={"folds": folds.count if folds else 1})

    train = kept[split == "train"]
    if folds and conventions.encodes_from_all_folds:
        train = kept[np.sort(tuning_rows)]
    if np.ptp(y[train]) == 0 or (conventions.remembers_spelling and is_constant(y[train])):
        raise InputError(
            f"The target {target!r} is constant: {y[train][0]:g} in every training row. "
            "Choose a --target that varies."
        )
    point_out_sentinels(table, target, y[train])
    if conventions.remembers_spelling and not options.target_transform:
        _check_far_targets(table, target, y, kept)
    if options.propagation and not stds:
        raise InputError("--propagation has no noise to propagate. Add --input-std, such as depth=0.5.")
    features, roles = fit_features(table, options, train, stds, conventions)
    encoder = Encoder(features=features, missing=options.missing).with_stds(stds)
    scale = TargetScale.fit(y[train], options.target_transform, labelling.weights(table, train))
    if options.calibrate_by:
        calibrating = kept[_calibrating_rows(split, tuning_rows, folds, options)]
        encoder.strata = Strata.fit(table, options.calibrate_by, target, calibrating)
    if conventions.judges_target_kind:
        scale = replace(scale, support=fit_support(y[train], options))
    # Encoded in the order of the splits, so that each split is a view and not a copy.
    order = {name: np.flatnonzero(split == name) for name in (*SPLITS, "calibration") if name in split}
    encoded = encoder.transform(table, kept[np.concatenate(list(order.values()))])
    encoder.decimal_commas = "," in table.marks_read
    if conventions.remembers_spelling:
        _fill_far_values(table, encoder, encoded.x[len(order["train"]) : len(tuning_rows)])
    if conventions.models_empty_cells:
        encoder.plausible = fit_plausible_values(encoder, encoded.take(slice(len(train))))
    image, image_set = None, None
    if options.image_column:
        image, image_set = survey_images(table, options, {name: kept[index] for name, index in order.items()})
        encoder = encoder.model_copy(update={"image": image})
        encoded = replace(encoded, x=np.pad(encoded.x, ((0, 0), (0, image.width))))
    whole = HeldOut(
        encoded.x[:, :0],
        y[kept],
        ties.groups,
        row=kept,
        times=ties.times,
        series=pd.factorize(table.labels(options.series)[kept])[0] if options.series else None,
        weight=labelling.weights(table, kept),
        y_std=y_std,
    )
    start, parts = 0, {}
    for name, index in order.items():
        block = encoded.take(slice(start, start + len(index)))
        parts[name] = replace(whole.take(index), x=block.x, x_std=block.x_std, empty=block.empty)
        parts[name] = replace(parts[name], stratum=block.stratum)
        start += len(index)
    training, calibration = parts.pop("train"), parts.pop("calibration", None)
    slices = dict(slice_labels(table, spec, train) for spec in options.slice)
    brings = built_in if built_in and built_in.target == target else None
    if brings and not slices:
        slices = {"category": bins(y, list(brings.class_edges), brings.classes)}

    constants = constant_values(table, roles, train)
    return Dataset(
        train=training.standardised(scale),
        val=parts["val"].standardised(scale),
        target_scale=scale,
        noisy=encoder.noisy_columns,
        layout=encoder.layout(encoded.x[: len(train)]),
        propagation=options.propagation,
        image=image.shape if image and not image.frozen else None,
        image_set=image_set,
        name=str(data.attrs.get("name", "dataframe"))
        if isinstance(data, pd.DataFrame)
        else _name(table.path),
        target=target,
        encoder=encoder,
        held_out=parts,
        notes=table.notes,
        column_roles=roles,
        constants=constants,
        rows_off_constants=off_constants(table, constants),
        options=options,
        content_hash=table.content_hash(),
        dropped_rows=len(table) - len(kept),
        target_mean=float(np.average(whole.y, weights=whole.weight)),
        labelling=labelling,
        folds=folds.of_row if folds else None,
        stops_final=folds.stops_final if folds else None,
        conventions=conventions,
        training=training,
        calibration=calibration,
        slices=pd.DataFrame(slices).reindex(kept[split == "test"]),
        abstain_above=brings.abstain_above if brings else None,
    )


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


def _calibrating_rows(
    split: NDArray[np.object_], tuning_rows: NDArray[np.intp], folds: Folds | None, options: DataOptions
) -> NDArray[np.intp]:
    if options.calibrate == "none" and not options.conformal:
        raise InputError("--calibrate none leaves nothing for --calibrate-by to do. Give only one of them.")
    if folds and "calibration" not in split:
        return tuning_rows[folds.of_row >= 0]
    return np.flatnonzero(split == ("calibration" if "calibration" in split else "val"))


def _fill_far_values(table: Table, encoder: Encoder, val: NDArray[np.float32]) -> None:
    """A validation row far beyond the training range would decide every choice by itself."""
    for feature, columns in zip(encoder.features, encoder.blocks, strict=True):
        if isinstance(feature, Numeric) and feature.high > feature.low and not feature.open_ended:
            values = val[:, columns.start]
            is_far = np.abs(values) > (1 + WIDEST_GAP) * (feature.high - feature.low) / feature.std
            if is_far.any():
                values[is_far] = (feature.fill - feature.mean) / feature.std
                table.note(
                    f"{feature.name!r} is far from its training range in {is_far.sum():,} validation "
                    "row(s). They are validated with its median."
                )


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


def _name(path: Path | None) -> str:
    if path and path.name.lower() == "labels.csv":
        return path.resolve().parent.name
    return Path(path.name.removesuffix(".gz")).stem if path else "dataframe"


def _reach_minimum(table: Table, y: NDArray[np.float64], options: DataOptions) -> NDArray[np.bool_]:
    below = y < (-np.inf if options.min_target is None else options.min_target)
    if below.any():
        table.note(f"Dropped {below.sum():,} row(s) with {options.target!r} below {options.min_target:g}.")
    return ~below


def _read_target(table: Table, name: str) -> NDArray[np.float64]:
    if table.kind(name) in {"categorical", "date"}:
        labels = [label for label in pd.unique(table.labels(name)) if label]
        example = next((label for label in labels if not label.isdecimal()), labels[0])
        raise InputError(
            f"The target {name!r} holds text or categories, such as {example!r}. "
            "Regression predicts numbers: choose a numeric --target."
        )
    return table.numbers(name)


def _check_far_targets(table: Table, name: str, y: NDArray[np.float64], kept: NDArray[np.intp]) -> None:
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


def _check_transform(
    table: Table, y: NDArray[np.float64], kept: NDArray[np.intp], options: DataOptions
) -> None:
    floor = 0 if options.target_transform == "log" else -1
    if options.target_transform and len(low := kept[y[kept] <= floor]):
        cure = "Use log1p" if y[low].min() > -1 else "Leave the flag out"
        raise InputError(
            f"--target-transform {options.target_transform} needs a target above {floor}, "
            f"but {options.target!r} is {y[low[0]]:g} at {table.place(low[0])}. {cure}."
        )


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
