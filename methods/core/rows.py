"""The rows that a trial sees. Test rows are not among them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from methods.core.image_bank import ImageBank
from search_spaces.propagation import Rule
from search_spaces.space import ImageShape, Shape


@dataclass(frozen=True)
class TargetScale:
    """The target, or its `transform`, is `mean + std * standardised`."""

    mean: float = 0.0
    std: float = 1.0
    transform: Literal["log", "log1p"] | None = None

    @classmethod
    def fit(cls, y: NDArray[np.float64], transform: Literal["log", "log1p"] | None = None) -> "TargetScale":
        transformed = cls(transform=transform).standardise(y)
        return cls(float(transformed.mean()), float(transformed.std()), transform)

    @property
    def offset(self) -> float:
        """What is added before the logarithm."""
        return float(self.transform == "log1p")

    def standardise(self, y: NDArray[np.float64]) -> NDArray[np.float64]:
        transformed = np.log(np.maximum(y + self.offset, np.finfo(float).tiny)) if self.transform else y
        return (transformed - self.mean) / self.std

    def to_units(self, standardised: NDArray[np.float64]) -> NDArray[np.float64]:
        transformed = self.mean + self.std * standardised
        return np.exp(transformed) - self.offset if self.transform else transformed


@dataclass(frozen=True)
class Rows:
    """Standardised features `x` [rows, features] and target `y` [rows].

    `groups` [rows] numbers the sets of rows that must stay together when rows are cut.
    """

    x: NDArray[np.float32]
    y: NDArray[np.float64]
    groups: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, index: NDArray[np.integer] | NDArray[np.bool_]) -> "Rows":
        return Rows(self.x[index], self.y[index], None if self.groups is None else self.groups[index])

    def join(self, other: "Rows") -> "Rows":
        groups = (
            None
            if self.groups is None or other.groups is None
            else np.concatenate([self.groups, other.groups])
        )
        return Rows(np.concatenate([self.x, other.x]), np.concatenate([self.y, other.y]), groups)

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
    train: Rows
    val: Rows
    target_scale: TargetScale
    # For cross-validation: the fold of each train row, then of each val row.
    folds: NDArray[np.int64] | None = field(default=None, kw_only=True)
    # False in a refit. A method that calibrates on the val rows must then hold out its own.
    val_is_held_out: bool = field(default=True, kw_only=True)
    # The features whose noise is known. If there are any, `x` holds stds: see `methods.core.inputs`.
    noisy: tuple[int, ...] = field(default=(), kw_only=True)
    # How that noise is carried through a method that does not account for it.
    propagation: Rule | None = field(default=None, kw_only=True)
    # With images, the last column of `x` numbers each row's image in `images`.
    image: ImageShape | None = field(default=None, kw_only=True)
    images: ImageBank | None = field(default=None, kw_only=True)

    @property
    def shape(self) -> Shape:
        rows, columns = self.train.x.shape
        return Shape(rows, columns // 2 if self.noisy else columns - bool(self.image), self.noisy, self.image)

    def cv_splits(self) -> Iterator["TrialData"]:
        """What each of a trial's models sees: this split, or each fold in turn as the validation rows."""
        if self.folds is None:
            yield self
            return
        rows = self.train.join(self.val)
        for fold in range(self.folds.max() + 1):
            yield replace(
                self, train=rows.take(self.folds != fold), val=rows.take(self.folds == fold), folds=None
            )

    def for_refit(self) -> "TrialData":
        """Train on the validation rows too. Their scores then flatter the model, and are not reported."""
        return replace(self, train=self.train.join(self.val), folds=None, val_is_held_out=False)
