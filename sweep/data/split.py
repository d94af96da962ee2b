"""Which rows train, validate and test. The target's values have no say."""

import zlib
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweep.common.errors import InputError
from sweep.data.options import DataOptions
from sweep.tables.names import casefold
from sweep.tables.table import Table

SPLITS = ("train", "val", "test", "ood")
FEWEST_IN_SPLIT = {"train": 10, "val": 2, "test": 2, "calibration": 9}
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


@dataclass(frozen=True)
class Ties:
    """What keeps rows together, and the order in which they are held out.

    Attributes:
        groups: Each row's group, or its set of replicates. Neither is ever cut in two.
        times: Each row's time, under --time. The latest rows are held out.
        seed: Without times, it seeds the order.
        has_own_stream: See `Conventions.split_has_own_stream`.
    """

    groups: NDArray[np.int64] | None
    times: NDArray[np.float64] | None
    seed: int
    has_own_stream: bool

    def take(self, rows: NDArray[np.bool_]) -> "Ties":
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, groups=groups, times=None if self.times is None else self.times[rows])

    def blocks(self, rows: NDArray[np.intp], purpose: Literal["split", "folds"]) -> NDArray[np.intp]:
        """Numbers the sets of `rows` that stay together: the latest first, or at random."""
        unit = np.arange(len(rows)) if self.groups is None else pd.factorize(self.groups[rows])[0]
        if self.times is None:
            return self._random_order(unit, purpose)[unit]
        first_time = pd.Series(self.times[rows]).groupby(unit).transform("min").to_numpy()
        if self.groups is None:
            return np.unique(-first_time, return_inverse=True)[1]
        # Groups that start together, such as patients at day 0, can still be told apart.
        return np.unique(np.column_stack([-first_time, -unit]), axis=0, return_inverse=True)[1]

    def _random_order(self, unit: NDArray[np.intp], purpose: str) -> NDArray[np.intp]:
        if not self.has_own_stream:
            return np.random.default_rng(self.seed + (purpose == "folds")).permutation(unit.max() + 1)
        rng = np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])
        # A set takes the draw of its first row, so that rows which become replicates move no others.
        draws = rng.random(len(unit))[np.unique(unit, return_index=True)[1]]
        return draws.argsort().argsort()


def assign_splits(
    split: NDArray[np.object_], ties: Ties, options: DataOptions, cuts_test: bool, calibration_fraction: float
) -> NDArray[np.object_]:
    """`split`, with whichever of test and val it lacks cut from its train rows.

    Args:
        split: Each row's split so far: the user's own, or "train" throughout.
        ties: Which rows stay together.
        options: The flags.
        cuts_test: False where nothing will be scored, and so no rows are spent on it.
        calibration_fraction: The share of rows to set aside for --conformal. It may be 0.
    """
    split = split.copy()
    if options.group and ties.groups is not None:
        _check_groups_are_whole(split, ties.groups, options)
    pool = np.flatnonzero(split == "train")
    fractions = {"test": options.test_fraction} if cuts_test else {}
    fractions["val"] = options.val_fraction
    wanted = {name: fraction for name, fraction in fractions.items() if name not in split}
    if calibration_fraction:
        # Cut last, so that --conformal leaves the test and val rows as they were.
        wanted["calibration"] = calibration_fraction
    if sum(wanted.values()) >= 1:
        raise InputError("--val-fraction and --test-fraction leave no rows for training. Make them smaller.")
    if wanted and len(pool):
        block = ties.blocks(pool, "split")
        count = block.max() + 1
        flag, column = ("--group", options.group) if options.group else ("--time", options.time)
        if count > len(wanted):
            split[pool] = _split_of_each_block(np.bincount(block), wanted)[block]
        elif column:
            raise InputError(
                f"{flag} {column} gives only {count} distinct set(s) of rows, too few to split. "
                f"Choose a column with more values, or leave out {flag}."
            )
    _check_sizes(split, ["train", *fractions, *wanted], options)
    return split


def shared_split(
    split: NDArray[np.object_], ties: Ties, options: DataOptions, cuts_test: bool, own: NDArray[np.bool_]
) -> NDArray[np.object_]:
    """`assign_splits` for the rows of several targets. This one must have enough of its `own` in each."""
    split = assign_splits(split, ties, options, cuts_test, 0)
    for name, fewest in FEWEST_IN_SPLIT.items():
        count = np.sum(split[own] == name)
        if name in split and count < fewest:
            raise InputError(
                f"Too few rows: {options.target!r} has {count} in the {name} split that the targets share, "
                f"and needs at least {fewest}. Give it a sweep of its own."
            )
    return split


def _split_of_each_block(sizes: NDArray[np.intp], wanted: dict[str, float]) -> NDArray[np.object_]:
    """Each wanted split in turn takes the next blocks that come nearest its fraction. Train has the rest."""
    split, rows, start = np.full(len(sizes), "train", object), sizes.sum(), 0
    for position, (name, fraction) in enumerate(wanted.items()):
        # A block for each later split, and one for train.
        reserved = len(wanted) - position
        taken = np.cumsum(sizes[start:-reserved])
        miss = np.abs(taken - fraction * rows) + rows * (taken < FEWEST_IN_SPLIT[name])
        end = start + int(miss.argmin()) + 1
        split[start:end] = name
        start = end
    return split


def _check_sizes(split: NDArray[np.object_], needed: list[str], options: DataOptions) -> None:
    cure = f"check the column {options.split_column!r}" if options.split_column else "change the fractions"
    for name, fewest in FEWEST_IN_SPLIT.items():
        count = int((split == name).sum())
        if count < fewest and name in needed:
            raise InputError(
                f"Too few rows: the {name} split has {count} and needs at least {fewest}. "
                f"Add rows, or {cure}."
            )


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
