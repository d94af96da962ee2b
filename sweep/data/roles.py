"""What each column is for: the roles that flags give, and what the training rows say of the others."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweep.common.errors import InputError, listed, suggest
from sweep.data.builtin import BuiltIn
from sweep.data.conventions import Conventions
from sweep.data.encode import Categorical, Date, Feature, Numeric, is_learnable
from sweep.data.extremes import Fences, is_constant, is_steep
from sweep.data.input_std import InputStds
from sweep.data.labelling import Labelling
from sweep.data.options import DataOptions
from sweep.tables.limits import check_categories
from sweep.tables.numbers import ALSO_NAMES
from sweep.tables.table import Table

_ID = r"(?i:(?:.*[\s_.-])?id)|.*[a-z]I[Dd]"
_ROW_ID = rf"{_ID}|(?i:idx|index|(?:.*[\s_.-])?no\.?|row(?:names?|[\s_.]?number)?|#)"
_SENTINEL = re.compile(r"-?9{2,}(?:\.9+)?|-[09]\.9{2,}|-9|-1|-[1-9]00+|-32768")
_OF_ONE_COLUMN = ("split_column", "image_column", "frame_order", "weight", "series")


class SeveralTargets(InputError):
    """A `Dataset` has one target. A caller that takes several catches this, and asks for each of `names`."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(f"Name one column as the target here, not {len(names)}.")
        self.names = names


def resolve_names(table: Table, options: DataOptions, built_in: BuiltIn | None) -> DataOptions:
    """The options with each column under its name in the table, and a built-in set's roles filled in."""
    target = options.target or (built_in and built_in.target)
    targets = columns_of(table, target or None)
    if not targets:
        raise InputError(f"Name the column to predict with --target. {suggest('', table.columns)}")
    if len(targets) > 1:
        raise SeveralTargets(targets)
    group = built_in.group if built_in and options.group is None and not options.series else options.group
    single = {flag: getattr(options, flag) for flag in _OF_ONE_COLUMN}
    found = {flag: table.find(name) if name else None for flag, name in single.items()}
    joint = {"group": columns_of(table, group), "time": columns_of(table, options.time)}
    lists = {flag: _columns(table, getattr(options, flag)) for flag in ("features", "drop", "categorical")}
    others = [name for name in _columns(table, options.other_targets) if name not in targets]
    labelling = Labelling.of(table, options.weight, options.target_std)
    given = {flag: [name] for flag, name in found.items()} | joint | lists
    barred = dict.fromkeys(others, "a target") | {targets[0]: "the target"}
    _check_one_role(barred, given | {"target_std": [labelling.target_std]})
    _check_one_role(
        {name: f"the {role}" for name, role in labelling.roles.items()}, {"features": lists["features"]}
    )
    if found["series"]:
        if joint["group"]:
            raise InputError(
                "--series cuts every series at the same times, and --group never cuts a group. Give one."
            )
        _check_one_role({found["series"]: "the series"}, {"time": joint["time"]})
        lists["categorical"] = list(dict.fromkeys([*lists["categorical"], found["series"]]))
    if built_in and not lists["features"]:
        lists["features"] = [name for name in built_in.features if name not in barred]
    found["target_std"] = None if labelling.target_std is None else str(labelling.target_std)
    found |= {flag: ",".join(names) or None for flag, names in joint.items()}
    return options.model_copy(update={"target": targets[0], "other_targets": others, **found, **lists})


def _check_one_role(roles: dict[str, str], given: Mapping[str, Sequence[Any]]) -> None:
    for flag, names in given.items():
        for name in roles.keys() & names:
            raise InputError(
                f"{name!r} is {roles[name]}, so it cannot also be given to --{flag.replace('_', '-')}. "
                "Take it out there."
            )


def columns_of(table: Table, entry: str | None) -> list[str]:
    """The columns of --target, --group or --time."""
    return _columns(table, [entry or ""])


def _columns(table: Table, entries: Sequence[str]) -> list[str]:
    """The columns in entries such as "a,b". A name may hold commas itself, so the longest match wins."""
    names = []
    for entry in entries:
        parts = entry.split(",")
        while parts:
            size = next((n for n in range(len(parts), 1, -1) if table.has(",".join(parts[:n]))), 1)
            name = ",".join(parts[:size]).strip()
            if name:
                names.append(table.find(name))
            parts = parts[size:]
    return list(dict.fromkeys(names))


def _special_roles(table: Table, options: DataOptions, stds: InputStds) -> dict[str, str]:
    """The columns that are no features unless --features names them."""
    of_stds = {source: f"std of {name}" for name, source in stds.items() if isinstance(source, str)}
    if options.target in of_stds:
        raise InputError(f"{options.target!r} is the target, so it cannot be a std in --input-std.")
    special = {options.frame_order: "frame order"}
    special |= dict.fromkeys(columns_of(table, options.group), "group")
    special |= dict.fromkeys(columns_of(table, options.time), "time")
    special |= {options.split_column: "split", options.image_column: "image"}
    special.update(of_stds.items())
    special.update(Labelling.of(table, options.weight, options.target_std).roles.items())
    special.update(dict.fromkeys(options.other_targets, "another target").items())
    special[options.target] = "target"
    return {name: role for name, role in special.items() if name}


def _candidates(table: Table, options: DataOptions, stds: InputStds, also: Sequence[str] = ()) -> list[str]:
    special = _special_roles(table, options, stds)
    names = options.features or [name for name in table.columns if name in also or name not in special]
    barred = {*options.drop, *stds.values(), options.image_column}
    barred.update(Labelling.of(table, options.weight, options.target_std).roles)
    return [name for name in names if name not in barred]


def likely_features(
    table: Table, options: DataOptions, rows: NDArray[np.intp], stds: InputStds
) -> dict[str, str]:
    """Each feature's kind, as far as it can be told before the split. Images count as their paths."""
    likely = {options.image_column: "image"} if options.image_column else {}
    for name in _candidates(table, options, stds):
        kind = "categorical" if name in options.categorical else table.kind(name)
        asked_for = name in options.features or name in options.categorical
        if asked_for or not _may_identify_rows(table, name, kind, rows):
            likely[name] = kind
    return likely


def _may_identify_rows(table: Table, name: str, kind: str, rows: NDArray[np.intp]) -> bool:
    if name.startswith("Unnamed: "):
        return True
    if kind == "categorical":
        labels = table.labels(name)[rows]
        return _is_mostly_distinct(len(pd.unique(labels)), labels)
    return bool(re.fullmatch(_ROW_ID, name)) and len(pd.unique(table.labels(name)[rows])) == len(rows)


def _is_mostly_distinct(count: int, labels: NDArray[np.object_]) -> bool:
    return bool(count > max(np.sum((labels != "") & (labels != "NA")) / 2, 10))


def _time_features(table: Table, options: DataOptions) -> list[str]:
    """A lone column of numbers may only count the rows. A date has cycles, and so have an hour or a month."""
    names = [name for name in columns_of(table, options.time) if name not in columns_of(table, options.group)]
    return names if len(names) > 1 else [name for name in names if table.kind(name) == "date"]


def fit_features(
    table: Table, options: DataOptions, train: NDArray[np.intp], stds: InputStds, conventions: Conventions
) -> tuple[list[Feature], dict[str, str]]:
    """The features, and every column's role in words. Adds what the user should know to the table's notes.

    Args:
        table: All rows.
        options: The flags, after `resolve_names`.
        train: The table's training rows, which alone decide each feature's kind and encoding.
        stds: The features' known noise. A column of stds is no feature.
        conventions: Today's, or a stored folder's.
    """
    special = _special_roles(table, options, stds)
    of_time = _time_features(table, options) if conventions.time_is_a_feature else []
    ever_later = columns_of(table, options.time)[:1] if conventions.time_is_a_feature else []
    roles = {name: special.get(name, "left out: not among the features") for name in table.columns}
    roles |= {name: "left out: --drop" for name in options.drop if name not in special}
    features, useless = [], {}
    for name in _candidates(table, options, stds, also=of_time):
        feature = _fit_feature(table, name, train, options, conventions)
        if isinstance(feature, str):
            useless[name] = feature
            roles[name] = special.get(name, f"left out: {feature}")
        else:
            if name in ever_later and isinstance(feature, Numeric):
                feature.open_ended = True
            features.append(feature)
            roles[name] = f"{special[name]}, {feature.kind}" if name in special else feature.kind
    if options.series:
        roles[options.series] = f"series, {roles[options.series]}"
    for reason in dict.fromkeys(useless.values()):
        names = [repr(name) for name in useless if useless[name] == reason]
        cure = " Name a column in --features to use it." if reason == "identifier-like" else ""
        table.note(f"Left out as {reason}: {listed(names)}.{cure}")
    empty = {f.name: np.isnan(f.values(table)[train]).sum() for f in features if isinstance(f, Numeric)}
    gaps = [f"{name!r} ({count:,})" for name, count in empty.items() if count]
    if gaps:
        table.note(f"The training rows have empty cells in {listed(gaps)}. Those rows are kept.")
    if options.image_column and features and not options.features:
        joined = listed([repr(feature.name) for feature in features])
        table.note(
            f"Beside the images, these are features: {joined}. "
            f"For the images alone, give --features {options.image_column!r}."
        )
    if not (features or options.image_column):
        why = "".join(f" {name!r} is {reason}." for name, reason in list(useless.items())[:5])
        raise InputError(
            f"{table.name} has no column to predict {options.target!r} from.{why} "
            "Check --features, --drop and --separator."
        )
    return features, roles


def _fit_feature(
    table: Table, name: str, train: NDArray[np.intp], options: DataOptions, conventions: Conventions
) -> Feature | str:
    """The feature, or why the column makes none."""
    asked_for = name in options.features or name in options.categorical
    if name.startswith("Unnamed: ") and not asked_for:
        return "identifier-like"
    kind = "categorical" if name in options.categorical else table.kind(name, train)
    if kind == "empty":
        return "empty in training"
    if kind == "categorical":
        return _fit_categorical(table, name, train, asked_for, conventions)
    cure = f"If the column holds categories, give --categorical {name!r}; --drop leaves it out."
    values = (table.dates if kind == "date" else table.numbers)(name, cure)[train]
    is_empty = np.isnan(values)
    known = values[~is_empty]
    fitted: dict[str, Any] = {"flags_empty": conventions.models_empty_cells and is_learnable(is_empty)}
    if not len(known) or np.ptp(known) == 0 or (conventions.remembers_spelling and is_constant(known)):
        # A column of 1s and empty cells varies too.
        if not (kind == "numeric" and fitted["flags_empty"] and is_learnable(~is_empty)):
            return "constant in training"
        fitted["std"] = 1.0
    if kind == "numeric":
        if not asked_for and _is_row_number(table, name, values, train):
            return "identifier-like"
        point_out_sentinels(table, name, known)
    if conventions.remembers_spelling:
        fitted["fences"] = fences = Fences.fit(known)
        if fences:
            _point_out_far_values(table, name, train[fences.excludes(values)])
            values[fences.excludes(values)] = np.nan
    if kind == "date":
        date = Date.fit(name, values, table.date_order(name))
        return date.model_copy(update=fitted | {"spelling": table.date_spelling(name)})
    number, ordinary = Numeric.fit(name, values), values[~np.isnan(values)]
    if conventions.remembers_spelling and is_steep(ordinary, number.fill):
        fitted["mean"] = number.fill
    return number.model_copy(update=fitted | {"spelling": table.number_spelling(name, ordinary)})


def _is_row_number(table: Table, name: str, values: NDArray[np.float64], train: NDArray[np.intp]) -> bool:
    """Distinct whole numbers under a name such as `id`. Weaker signs only get a note."""
    if (values == values.round()).all() and len(np.unique(values)) == len(values):
        if re.fullmatch(_ROW_ID, name):
            return True
        if np.ptp(values - train) == 0:
            table.note(f"{name!r} counts the rows, like an identifier. If it is one, give --drop {name!r}.")
    elif re.fullmatch(_ID, name):
        table.note(f"{name!r} is named like an identifier. If it is one, give it to --group or --drop.")
    return False


def _point_out_far_values(table: Table, name: str, rows: NDArray[np.intp]) -> None:
    cell = table.column(name).text[rows[0]]
    table.note(
        f"{name!r} has {len(rows):,} training value(s) far from the rest, first {cell!r} at "
        f"{table.place(rows[0])}. They are encoded apart, so that they do not flatten the others."
    )


def _fit_categorical(
    table: Table, name: str, train: NDArray[np.intp], asked_for: bool, conventions: Conventions
) -> Categorical | str:
    labels = table.labels(name, ALSO_NAMES if conventions.remembers_spelling else ())[train]
    feature = Categorical.fit(name, labels, shuns_lone_labels=conventions.remembers_spelling)
    count = len(feature.categories) + len(feature.rare)
    if count < 2:
        return "constant in training"
    if not asked_for and _is_mostly_distinct(count, labels):
        return "identifier-like"
    check_categories(name, count)
    if not feature.categories:
        return "made of rare labels"
    if conventions.numbers_rarer_labels:
        feature = feature.numbering_rarer_labels(labels)
    told_apart = len(feature.categories) + len(feature.rarer)
    if told_apart < count:
        table.note(
            f"{name!r} has {count:,} categories, and only the {told_apart:,} commonest are told "
            "apart. If it identifies rows that belong together, give it to --group."
        )
    return feature.without_rare_labels()


def point_out_sentinels(table: Table, name: str, values: NDArray[np.float64]) -> None:
    """Note a lowest or highest value, such as -999, that stands apart from the others."""
    distinct = np.sort(pd.unique(values))
    for value, rest in ((distinct[0], distinct[1:]), (distinct[-1], distinct[:-1])):
        if len(rest) > 2 and _SENTINEL.fullmatch(f"{value:g}"):
            far = np.abs(rest - value).min() > max(np.ptp(rest) / 2, 3 * np.diff(rest).max())
            if far or (value < 0 <= rest[0] and len(rest) > 10):
                table.note(
                    f"{name!r} is {value:g} in {np.sum(values == value):,} of the training rows. "
                    f"If that marks an empty cell, give --missing {value:g}."
                )
