"""Which rows train, validate and test. Neither the target's nor the features' values have a say."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweep.common.errors import InputError
from sweep.data.options import DataOptions
from sweep.tables.cells import fold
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
        if fold(label) not in _SPELLINGS:
            raise InputError(
                f"The split column {column!r} has {label!r} at "
                f"{table.place(int((labels == label).argmax()))}. Each cell must be train, val, test or ood."
            )
    return np.array([_SPELLINGS[fold(label)] for label in labels], object)


def assign_splits(
    split: NDArray[np.object_],
    groups: NDArray[np.int64] | None,
    times: NDArray[np.float64] | None,
    options: DataOptions,
) -> NDArray[np.object_]:
    """`split`, with whichever of test and val it lacks cut from its train rows."""
    split = split.copy()
    if groups is not None:
        _check_groups_are_whole(split, groups, options)
    pool = np.flatnonzero(split == "train")
    fractions = {"test": options.test_fraction, "val": options.val_fraction}
    wanted = {name: fraction for name, fraction in fractions.items() if name not in split}
    # Cut last, so that --conformal leaves the test and val rows as they were.
    wanted |= {"calibration": _CALIBRATION_FRACTION} if options.conformal else {}
    if sum(wanted.values()) >= 1:
        raise InputError("--val-fraction and --test-fraction leave no rows for training. Make them smaller.")
    if wanted and len(pool):
        block = _blocks(pool, groups, times, options.seed)
        sizes = np.bincount(block)
        if len(sizes) <= len(wanted):
            flag, column = ("--group", options.group) if options.group else ("--time", options.time)
            if column:
                raise InputError(
                    f"{flag} {column} gives only {len(sizes)} distinct set(s) of rows, too few to split. "
                    f"Choose a column with more values, or leave out {flag}."
                )
        else:
            start = 0
            for later, (name, fraction) in zip(range(len(wanted), 0, -1), wanted.items(), strict=True):
                reach = np.cumsum(sizes[start : len(sizes) - later])
                miss = np.abs(reach - fraction * len(pool)) + len(pool) * (reach < _FEWEST_ROWS[name])
                end = start + int(miss.argmin()) + 1
                split[pool[(start <= block) & (block < end)]] = name
                start = end
    for name, fewest in _FEWEST_ROWS.items():
        if (count := int((split == name).sum())) < fewest and (name != "calibration" or options.conformal):
            cure = (
                f"check the column {options.split_column!r}"
                if options.split_column
                else "change the fractions"
            )
            raise InputError(
                f"Too few rows: the {name} split has {count} and needs at least {fewest}. "
                f"Add rows, or {cure}."
            )
    return split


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
    if crossing := int((pd.Series(split[inside]).groupby(groups[inside]).nunique() > 1).sum()):
        raise InputError(
            f"{crossing:,} group(s) of {options.group!r} have rows in several splits of "
            f"{options.split_column!r}. Keep each group in one split, or leave out --group."
        )
