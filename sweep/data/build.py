"""From a table and its flags to a `Dataset`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import ValidationError

from methods.core.rows import Rows
from search_spaces.target import TargetScale
from sweep.common.errors import InputError, invalid_option
from sweep.common.plugins import with_registered_data
from sweep.data.builtin import BUILT_IN, BuiltIn
from sweep.data.conventions import Conventions
from sweep.data.dataset import Dataset, HeldOut
from sweep.data.empty_cells import fit_plausible_values
from sweep.data.encode import Encoder, Numeric
from sweep.data.extremes import WIDEST_GAP
from sweep.data.folds import SplitSizes
from sweep.data.image_column import check_image_flags, find_image_column
from sweep.data.image_defaults import with_backbone, with_sequences
from sweep.data.images import survey_images, with_images
from sweep.data.nasa import NasaTable
from sweep.data.options import DataOptions
from sweep.data.partition import Partition, partition_rows
from sweep.data.reference import constant_values, off_constants
from sweep.data.roles import fit_features, point_out_sentinels, resolve_names
from sweep.data.slices import bins, slice_labels
from sweep.data.sources import read_source
from sweep.data.split import SPLITS
from sweep.data.strata import Strata
from sweep.data.target_column import check_far_targets, check_transform, check_varies
from sweep.data.target_kind import check_stated_support, fit_support
from sweep.tables.spelling import FORMAT_1
from sweep.tables.table import Table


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
    chooses_image_flags: bool = False,
) -> Dataset:
    """Images are only surveyed. `with_images` decodes them, and gives each row its own.

    Without `cuts_test`, the only test rows are those that the user marked.
    """
    conventions = conventions or Conventions()
    table, resolved, built_in = _read(data, options, conventions)
    chooses_image_flags &= bool(resolved.image_column)
    resolved = check_image_flags(with_backbone(table, resolved) if chooses_image_flags else resolved)
    rows = partition_rows(table, resolved, options, conventions, cuts_test, sizes or SplitSizes())
    options, y, kept, folds = rows.options, rows.y, rows.kept, rows.folds
    target, train, labelling = str(options.target), rows.encoding_rows(conventions), rows.labelling
    y_std = _check_labels(table, rows, train, conventions)

    if options.propagation and not rows.stds:
        raise InputError("--propagation has no noise to propagate. Add --input-std, such as depth=0.5.")
    features, roles = fit_features(table, options, train, rows.stds, conventions)
    encoder = Encoder(features=features, missing=options.missing).with_stds(rows.stds)
    scale = TargetScale.fit(y[train], options.target_transform, labelling.weights(table, train))
    if options.calibrate_by:
        if options.calibrate == "none" and not options.conformal:
            raise InputError(
                "--calibrate none leaves nothing for --calibrate-by to do. Give only one of them."
            )
        encoder.strata = Strata.fit(table, options.calibrate_by, target, rows.calibrating_rows())
    if conventions.judges_target_kind:
        scale = replace(scale, support=fit_support(y[train], options))

    # Encoded in the order of the splits, so that each split is a view and not a copy.
    order = {
        name: np.flatnonzero(rows.split == name) for name in (*SPLITS, "calibration") if name in rows.split
    }
    encoded = encoder.transform(table, kept[np.concatenate(list(order.values()))])
    encoder.decimal_commas = "," in table.marks_read
    if conventions.remembers_spelling:
        _fill_far_values(table, encoder, encoded.x[len(order["train"]) : len(rows.tuning_rows)])
    if conventions.models_empty_cells:
        encoder.plausible = fit_plausible_values(encoder, encoded.take(slice(len(train))))
    image, image_set = None, None
    if options.image_column:
        if chooses_image_flags:
            options = with_sequences(table, options, train, [feature.name for feature in features])
        splits = {name: kept[index] for name, index in order.items()}
        image, image_set = survey_images(table, options, splits, conventions)
        encoder = encoder.model_copy(update={"image": image})
        encoded = replace(encoded, x=np.pad(encoded.x, ((0, 0), (0, image.width))))

    whole = HeldOut(
        encoded.x[:, :0],
        y[kept],
        rows.ties.groups,
        row=kept,
        times=rows.ties.times,
        series=pd.factorize(table.labels(options.series)[kept])[0] if options.series else None,
        weight=labelling.weights(table, kept),
        y_std=y_std,
    )
    parts = _by_split(whole, encoded, order)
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
        name=_name(data, table.path),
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
        slices=pd.DataFrame(slices).reindex(kept[rows.split == "test"]),
        abstain_above=brings.abstain_above if brings else None,
    )


def _read(
    data: str | Path | pd.DataFrame, given: DataOptions, conventions: Conventions
) -> tuple[Table, DataOptions, BuiltIn | None]:
    """The table, the flags with its own names for their columns, and the roles that it brings."""
    # A subclass's other fields must not reach `settings`, or the workers that a Dataset is sent to.
    options = DataOptions(**{name: getattr(given, name) for name in DataOptions.model_fields})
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
    options = resolve_names(table, options, built_in)
    return table, options.model_copy(update={"image_column": find_image_column(table, options)}), built_in


def _check_labels(
    table: Table, rows: Partition, train: NDArray[np.intp], conventions: Conventions
) -> NDArray[np.float64] | None:
    """It gives the kept labels' known errors, which some of the checks allow for."""
    options, y, target = rows.options, rows.y, str(rows.options.target)
    check_transform(table, y, rows.kept, options)
    y_std = rows.labelling.errors(table, rows.kept, target)
    check_stated_support(table, y, rows.kept, options, y_std)
    check_varies(target, y[train], conventions)
    point_out_sentinels(table, target, y[train])
    if conventions.remembers_spelling and not options.target_transform:
        check_far_targets(table, target, y, rows.kept)
    return y_std


def _by_split(labels: HeldOut, encoded: Rows, order: dict[str, NDArray[np.intp]]) -> dict[str, HeldOut]:
    """`order` has each split's places in `labels`, and `encoded` holds one split after another."""
    start, parts = 0, {}
    for name, index in order.items():
        block = encoded.take(slice(start, start + len(index)))
        parts[name] = replace(
            labels.take(index), x=block.x, x_std=block.x_std, empty=block.empty, stratum=block.stratum
        )
        start += len(index)
    return parts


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


def _name(data: str | Path | pd.DataFrame, path: Path | None) -> str:
    if isinstance(data, pd.DataFrame):
        return str(data.attrs.get("name", "dataframe"))
    if path and path.name.lower() == "labels.csv":
        return path.resolve().parent.name
    return Path(path.name.removesuffix(".gz")).stem if path else "dataframe"
