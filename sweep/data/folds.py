"""Cross-validation over the train and val rows: how many folds, and each row's."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from methods.core.rows import NO_FOLD
from sweep.common.errors import InputError
from sweep.data.split import FEWEST_IN_SPLIT

USUAL_FOLDS = 5
# Above this, one split has enough val rows to calibrate on. It is below every method's limit on rows.
MOST_ROWS_FOR_FOLDS = 4000
# A longer series still needs forward folds: with one split, its model would never learn its latest rows.
_FOLDS_OF_LONG_SERIES = 2
# In time, the earliest rows only train. They are as many as this number of folds.
_FOLDS_OF_HISTORY = 3
# The final model in time is stopped by every seventh of 28 stretches. The latest five all train.
_STRETCHES, _STOPPING_STRETCHES = 28, (5, 12, 19, 26)


@dataclass(frozen=True)
class SplitSizes:
    """What decides the splits where no flag does. `most_held_out` bounds both the val and the test rows."""

    most_rows_for_folds: int = MOST_ROWS_FOR_FOLDS
    most_rows_for_double_folds: int = 0
    most_held_out: int | None = None


@dataclass(frozen=True)
class Folds:
    """`TrialData.folds` and `TrialData.stops_final`."""

    of_row: NDArray[np.int64]
    stops_final: NDArray[np.bool_] | None

    @property
    def count(self) -> int:
        return int(self.of_row.max()) + 1

    @property
    def fewest_training_rows(self) -> int:
        if self.stops_final is not None:
            return int(np.sum(self.of_row == NO_FOLD))
        return len(self.of_row) - int(np.bincount(self.of_row).max())


def asked_folds(block: NDArray[np.intp], count: int, forward: bool) -> Folds:
    """`block` numbers the sets of rows that stay together, and for `forward` folds the latest first."""
    folds = _cut(block, count, forward)
    if folds is None:
        raise InputError(
            f"--folds {count} is too many for {len(block):,} train and val rows in {block.max() + 1:,} "
            "set(s) that must stay together. Ask for fewer."
        )
    return folds


def default_folds(block: NDArray[np.intp], forward: bool, sizes: SplitSizes) -> Folds | None:
    """Fewer than usual, or none, where groups are so few or uneven that a model would lack rows."""
    most = _FOLDS_OF_LONG_SERIES if forward and len(block) > MOST_ROWS_FOR_FOLDS else USUAL_FOLDS
    if not forward and len(block) <= sizes.most_rows_for_double_folds:
        most *= 2
    needed = max(FEWEST_IN_SPLIT["train"], len(block) / (4 if forward else 2))
    for count in range(most, 1, -1):
        folds = _cut(block, count, forward)
        if folds and folds.fewest_training_rows >= needed:
            return folds
    return None


def refit_folds(block: NDArray[np.intp], most: int, forward: bool) -> Folds:
    """As many as the groups allow, up to `most`."""
    for count in range(most, 1, -1):
        folds = _cut(block, count, forward)
        if folds and folds.fewest_training_rows >= FEWEST_IN_SPLIT["train"]:
            return folds
    raise InputError(
        f"--refit needs folds, and {len(block):,} rows in {block.max() + 1:,} set(s) that must stay together "
        "are too few or too uneven for them. Add rows, or leave out --refit."
    )


def _cut(block: NDArray[np.intp], count: int, forward: bool) -> Folds | None:
    """Whole blocks, in folds of about equal size. None if some fold would lack rows."""
    sizes = np.bincount(block)
    if len(sizes) < count + forward:
        return None
    middles = (np.cumsum(sizes) - sizes / 2) / len(block)
    shares = count + _FOLDS_OF_HISTORY * forward
    fold_of_block = np.minimum((middles * shares).astype(np.int64), count)
    if len(np.unique(fold_of_block)) < count + forward:
        fold_of_block = np.minimum(np.arange(len(sizes)) * min(shares, len(sizes)) // len(sizes), count)
    of_row = fold_of_block[block]
    if np.bincount(of_row).min() < FEWEST_IN_SPLIT["val"]:
        return None
    if not forward:
        return Folds(of_row, None)
    stops = np.isin((middles * _STRETCHES).astype(int), _STOPPING_STRETCHES)[block]
    if not FEWEST_IN_SPLIT["val"] <= stops.sum() <= len(block) / 4:
        stops = of_row == count - 1
    return Folds(np.where(of_row == count, NO_FOLD, of_row), stops)
