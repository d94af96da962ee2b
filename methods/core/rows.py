"""The rows that a trial sees. Test rows are not among them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from methods.core.image_bank import ImageBank
from methods.core.layout import Layout
from search_spaces.propagation import Rule
from search_spaces.space import ImageShape, Shape
from search_spaces.target import TargetScale

# The target of rows that are to be predicted.
NO_TARGET: Any = None
# The fold of a series' earliest rows, which only ever train.
NO_FOLD = -1
# With fewer held-out rows, a stratum takes the calibration of all rows.
FEWEST_IN_STRATUM = 30
_FEWEST_TO_TRAIN, _FEWEST_TO_STOP = 10, 2


def time_blocks(times: NDArray[np.float64], series: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
    """About √n stretches of consecutive rows. Rows of one moment stay together.

    Parallel `series` make a stretch of time no longer, so there n counts the moments.
    """
    if series is not None:
        moments, moment_of_row = np.unique(times, return_inverse=True)
        return time_blocks(moments)[moment_of_row]
    rank = np.searchsorted(np.sort(times), times)
    return (rank // np.ceil(np.sqrt(len(times)))).astype(np.int64)


def _units_per_std(y: NDArray[np.float64], scale: TargetScale) -> NDArray[np.float64] | float:
    """The slope of `scale.to_units` at each target `y`."""
    return scale.std * np.maximum(y + scale.offset, 1e-100) if scale.transform else scale.std


@dataclass(frozen=True)
class Rows:
    """Some rows as a method sees them. A field that does not apply is None.

    Attributes:
        x: The standardised features, [rows, features].
        y: The standardised target, [rows].
        groups: Numbers the sets of rows that must stay together when rows are cut, [rows].
        x_std: Each feature's known noise, standardised, and 0 where none was given, [rows, features].
        image: Each row's number in an `ImageBank`, [rows].
        y_std: The target's known noise, standardised, [rows].
        weight: How much each row counts beside the others, [rows].
        stratum: Which value of --calibrate-by each row has, and −1 for a rare or new one, [rows].
        empty: Which of the table's cells were empty, [rows, its features].
        times: Each row's time, if the rows are split by it, [rows].
        series: Numbers the parallel series, which share those times, [rows].
    """

    x: NDArray[np.float32]
    y: NDArray[np.float64] = NO_TARGET
    groups: NDArray[np.int64] | None = None
    x_std: NDArray[np.float32] | None = None
    image: NDArray[np.int64] | None = None
    y_std: NDArray[np.float64] | None = None
    weight: NDArray[np.float64] | None = None
    empty: NDArray[np.bool_] | None = None
    times: NDArray[np.float64] | None = None
    stratum: NDArray[np.intp] | None = field(default=None, kw_only=True)
    series: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.x)

    @property
    def incomplete(self) -> NDArray[np.float64] | None:
        """1 for a row with an empty cell, and else 0."""
        return None if self.empty is None else self.empty.any(1).astype(float)

    @property
    def dependent_sets(self) -> NDArray[np.int64] | None:
        """Numbers the groups, or else the stretches of time, whose rows are not independent."""
        if self.groups is None and self.times is not None:
            return time_blocks(self.times, self.series)
        return self.groups

    def _arrays(self) -> dict[str, Any]:
        return {name: values for name, values in vars(self).items() if values is not None}

    def take(self, index: slice | NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        return replace(self, **{name: values[index] for name, values in self._arrays().items()})

    def join(self, other: Self) -> Self:
        """These rows, and then `other`, which has the same fields."""
        theirs = other._arrays()
        joined = {name: np.concatenate([values, theirs[name]]) for name, values in self._arrays().items()}
        return replace(self, **joined)

    def standardised(self, scale: TargetScale) -> "Rows":
        """Of rows whose `y` and `y_std` are in the target's units."""
        y_std = None if self.y_std is None else self.y_std / _units_per_std(self.y, scale)
        return replace(self, y=scale.standardise(self.y), y_std=y_std)

    def in_units(self, scale: TargetScale) -> Self:
        """The inverse of `standardised`."""
        y = scale.to_units(self.y)
        return replace(self, y=y, y_std=None if self.y_std is None else self.y_std * _units_per_std(y, scale))

    def cut(self, fraction: float, seed: int) -> tuple["Rows", "Rows"]:
        """The rest, and a random `fraction` of the rows in whole groups. Neither is empty."""
        groups = self.groups if self.groups is not None and np.ptp(self.groups) else np.arange(len(self))
        _, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        order = np.random.default_rng(seed).permutation(len(sizes))
        count = int(np.searchsorted(np.cumsum(sizes[order]), fraction * len(self))) + 1
        held = np.isin(group_of_row, order[: min(count, len(sizes) - 1)])
        return self.take(~held), self.take(held)


@dataclass(frozen=True)
class TrialData:
    """The `train` and `val` rows, standardised, and the `target_scale` that undoes that."""

    train: Rows
    val: Rows
    target_scale: TargetScale
    # For cross-validation: the fold of each train row, then of each val row.
    folds: NDArray[np.int64] | None = field(default=None, kw_only=True)
    # Given only for forward folds, which are numbered from the latest: the rows that stop a model.
    stops_final: NDArray[np.bool_] | None = field(default=None, kw_only=True)
    # The features whose noise is known. If there are any, the rows have an `x_std`.
    noisy: tuple[int, ...] = field(default=(), kw_only=True)
    # How that noise is carried through a method that does not account for it.
    propagation: Rule | None = field(default=None, kw_only=True)
    # With images, each row's `image` is its number in `images`.
    image: ImageShape | None = field(default=None, kw_only=True)
    images: ImageBank | None = field(default=None, kw_only=True)
    # Without it, every column is taken for a number.
    layout: Layout | None = field(default=None, kw_only=True)

    @property
    def shape(self) -> Shape:
        return Shape(len(self.train), self.train.x.shape[1], self.noisy, self.image, self.target_scale)

    @property
    def averages_folds(self) -> bool:
        """Whether new rows are predicted by all the fold models together."""
        return self.folds is not None and self.stops_final is None

    @property
    def model_count(self) -> int:
        """Of `fitted_splits`."""
        return 1 if self.folds is None else int(self.folds.max()) + 1 + (not self.averages_folds)

    def cv_splits(self) -> Iterator["TrialData"]:
        """The rows that score each model: this split, or each fold in turn as the validation rows.

        A forward fold trains only on the rows before it.
        """
        if self.folds is None:
            yield self
            return
        for fold in range(self.folds.max() + 1):
            yield self._split(self._may_train(fold), self.folds == fold)

    def fitted_splits(self) -> Iterator["TrialData"]:
        """What each model is fitted to: `cv_splits`, and after forward folds the model that predicts.

        That one trains up to the latest row. Its val rows lie between its training rows, so they only stop
        it. A forward fold's model is stopped in the same way. Stopped by the fold itself, it would know how
        the series drifts, and its errors would not be the final model's.
        """
        if self.folds is None or self.stops_final is None:
            yield from self.cv_splits()
            return
        for fold in range(self.folds.max() + 1):
            earlier = self._may_train(fold)
            trains, stops = earlier & ~self.stops_final, earlier & self.stops_final
            if trains.sum() < _FEWEST_TO_TRAIN or stops.sum() < _FEWEST_TO_STOP:
                trains, stops = earlier, self.folds == fold
            yield self._split(trains, stops)
        yield self._split(~self.stops_final, self.stops_final)

    def _may_train(self, fold: int) -> NDArray[np.bool_]:
        assert self.folds is not None
        if self.stops_final is None:
            return self.folds != fold
        return (self.folds > fold) | (self.folds == NO_FOLD)

    def _split(self, trains: NDArray[np.bool_], validates: NDArray[np.bool_]) -> "TrialData":
        rows = self.train.join(self.val)
        return replace(self, train=rows.take(trains), val=rows.take(validates), folds=None, stops_final=None)
