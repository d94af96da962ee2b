"""Which rows train, validate and test. Neither the target's nor the features' values have a say."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweep.common.errors import InputError
from sweep.data.options import DataOptions
from sweep.tables.names import casefold
from sweep.tables.table import Table

SPLITS = ("train", "val", "test", "ood")
_FEWEST_ROWS = {"train": 10, "val": 2, "test": 2, "calibration": 9}
_CALIBRATION_FRACTION = 0.15
_SPELLINGS = {name: name for name in ("", *SPLITS)} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "testing": "test",
}


def own_split(table: Table, column: str) -> NDArray[np.object_]:
    """Each row's split as the user's column gives it, or "" where it gives none."""
    labels = table.labels(column)
    for label in pd.unique(labels):
        if casefold(label) not in _SPELLINGS:
            raise InputError(
                f"The split column {column!r} has {label!r} at "
                f"{table.place(int((labels == label).argmax()))}. Each cell must be train, val, test or ood."
            )
    return np.array([_SPELLINGS[casefold(label)] for label in labels], object)


def assign_splits(
    split: NDArray[np.object_],
    groups: NDArray[np.int64] | None,
    times: NDArray[np.float64] | None,
    options: DataOptions,
) -> NDArray[np.object_]:
    """`split`, with whichever of test and val it lacks cut from its train rows.

    Args:
        split: Each row's split so far: the user's own, or "train" throughout.
        groups: Each row's group, under --group. A group is never cut in two.
        times: Each row's time, under --time. The latest rows are held out.
        options: The flags.
    """
    split = split.copy()
    if groups is not None:
        _check_groups_are_whole(split, groups, options)
    pool = np.flatnonzero(split == "train")
    fractions = {"test": options.test_fraction, "val": options.val_fraction}
    wanted = {name: fraction for name, fraction in fractions.items() if name not in split}
    if options.conformal:
        # Cut last, so that --conformal leaves the test and val rows as they were.
        wanted["calibration"] = _CALIBRATION_FRACTION
    if sum(wanted.values()) >= 1:
        raise InputError("--val-fraction and --test-fraction leave no rows for training. Make them smaller.")
    if wanted and len(pool):
        block = _blocks(pool, groups, times, options.seed)
        count = block.max() + 1
        flag, column = ("--group", options.group) if options.group else ("--time", options.time)
        if count > len(wanted):
            split[pool] = _split_of_each_block(np.bincount(block), wanted)[block]
        elif column:
            raise InputError(
                f"{flag} {column} gives only {count} distinct set(s) of rows, too few to split. "
                f"Choose a column with more values, or leave out {flag}."
            )
    _check_sizes(split, options)
    return split


def _split_of_each_block(sizes: NDArray[np.intp], wanted: dict[str, float]) -> NDArray[np.object_]:
    """Each wanted split in turn takes the next blocks that come nearest its fraction. Train has the rest."""
    split, rows, start = np.full(len(sizes), "train", object), sizes.sum(), 0
    for position, (name, fraction) in enumerate(wanted.items()):
        # A block for each later split, and one for train.
        reserved = len(wanted) - position
        taken = np.cumsum(sizes[start:-reserved])
        miss = np.abs(taken - fraction * rows) + rows * (taken < _FEWEST_ROWS[name])
        end = start + int(miss.argmin()) + 1
        split[start:end] = name
        start = end
    return split


def _check_sizes(split: NDArray[np.object_], options: DataOptions) -> None:
    cure = f"check the column {options.split_column!r}" if options.split_column else "change the fractions"
    for name, fewest in _FEWEST_ROWS.items():
        count = int((split == name).sum())
        if count < fewest and (name != "calibration" or options.conformal):
            raise InputError(
                f"Too few rows: the {name} split has {count} and needs at least {fewest}. "
                f"Add rows, or {cure}."
            )


def assign_folds(
    rows: NDArray[np.intp],
    groups: NDArray[np.int64] | None,
    times: NDArray[np.float64] | None,
    options: DataOptions,
) -> NDArray[np.int64]:
    """The fold of each of `rows`: whole groups, or stretches of time, of about equal size."""
    block, folds = _blocks(rows, groups, times, options.seed + 1), int(options.folds or 0)
    sizes = np.bincount(block)
    middles = (np.cumsum(sizes) - sizes / 2) / len(rows)
    fold_of_block = (middles * folds).astype(np.int64)
    if len(np.unique(fold_of_block)) < folds:
        fold_of_block = np.arange(len(sizes)) * folds // len(sizes)
    if np.bincount(fold_of_block[block], minlength=folds).min() < _FEWEST_ROWS["val"]:
        raise InputError(
            f"--folds {folds} is too many for {len(rows):,} train and val rows in {len(sizes):,} set(s) "
            "that must stay together. Ask for fewer."
        )
    return fold_of_block[block]


def time_blocks(times: NDArray[np.float64]) -> NDArray[np.int64]:
    """About √n stretches of consecutive rows. Rows of one moment stay together."""
    rank = pd.Series(times).rank(method="min").to_numpy() - 1
    return (rank // np.ceil(np.sqrt(len(times)))).astype(np.int64)


def _blocks(
    rows: NDArray[np.intp], groups: NDArray[np.int64] | None, times: NDArray[np.float64] | None, seed: int
) -> NDArray[np.intp]:
    """Numbers the sets of rows that stay together in the order of holding out: latest first, or random."""
    unit = np.arange(len(rows)) if groups is None else pd.factorize(groups[rows])[0]
    if times is None:
        return np.random.default_rng(seed).permutation(unit.max() + 1)[unit]
    first_time = pd.Series(times[rows]).groupby(unit).transform("min").to_numpy()
    if groups is None:
        return np.unique(-first_time, return_inverse=True)[1]
    # Groups that start together, such as patients at day 0, can still be told apart.
    return np.unique(np.column_stack([-first_time, -unit]), axis=0, return_inverse=True)[1]


def _check_groups_are_whole(
    split: NDArray[np.object_], groups: NDArray[np.int64], options: DataOptions
) -> None:
    inside = split != "ood"
    crossing = int((pd.Series(split[inside]).groupby(groups[inside]).nunique() > 1).sum())
    if crossing:
        raise InputError(
            f"{crossing:,} group(s) of {options.group!r} have rows in several splits of "
            f"{options.split_column!r}. Keep each group in one split, or leave out --group."
        )
