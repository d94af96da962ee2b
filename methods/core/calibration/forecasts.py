"""Predictives of every family in one form, which is cheap to keep, to average and to correct."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtri

from methods.core.columns import join_columns
from methods.core.metrics import Column
from methods.core.predictive.base import Predictive
from methods.core.predictive.latent import latent_quantiles
from search_spaces.target import UNSCALED, TargetScale

_BODY = np.arange(1, 40) / 40
_TAIL = np.array([0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01])
# A calibrated distribution is given by its quantiles at these levels. Stored models depend on them.
LEVELS = np.concatenate([_TAIL, _BODY, 1 - _TAIL[::-1]])
PROBITS = ndtri(LEVELS)
# A model's own shape is read at these. Further out, a set of samples has none. A family that keeps
# to the support is read at all levels, since a rare event lies wholly in the tail.
_SHAPE_LEVELS = LEVELS[len(_TAIL) - 1 : 1 - len(_TAIL)]
_SHAPE_PROBITS = ndtri(_SHAPE_LEVELS)
# Beyond them, the shape goes on with its slope between the outermost level and the one this far in.
_TAIL_CHORD = 4
_FAR = 1e9
# A std above this many of the Gaussian with the same 90% interval tells of far tails, not of the spread.
_MOST_STD = 1.25
_LEAST_SPREAD = 1e-9


def has_own_spread(predictive: Predictive) -> bool:
    """A point forecast has none, even if input noise was carried through it."""
    return predictive.has_spread and predictive.parts.keys() != {"propagated_variance"}


@dataclass(frozen=True)
class Forecasts:
    """Each row's distribution, as a mean, the parts of a variance and a shape.

    Attributes:
        mean: [rows].
        epistemic: The model's own epistemic variance, [rows], if it has that part.
        aleatoric: The rest of its own variance, [rows].
        shape: Quantiles, in standard deviations from the mean, [rows, levels]. They are `latent` ones.
        propagated: The variance from input noise, [rows], if any was given.
        disagreement: The variance of the fold models' means, [rows], if it is their average.
        incomplete: 1 for a row with an empty cell and else 0, [rows], if any has one.
    """

    mean: Column
    aleatoric: Column
    shape: Column
    epistemic: Column | None = None
    propagated: Column | None = None
    disagreement: Column | None = None
    incomplete: Column | None = None

    @classmethod
    def of(cls, predictive: Predictive, scale: TargetScale = UNSCALED) -> Self:
        """A point forecast is given a variance of 1, so that its conformal intervals have one width."""
        mean, variance = predictive.mean.numpy(force=True), predictive.variance.numpy(force=True)
        parts = {name: part.numpy(force=True) for name, part in predictive.parts.items()}
        epistemic, propagated = parts.get("epistemic_variance"), parts.get("propagated_variance")
        if predictive.keeps_to_support:
            probits, kept = PROBITS, np.ones_like(mean)
            quantiles = latent_quantiles(predictive, scale, torch.from_numpy(PROBITS)).numpy(force=True).T
        else:
            probits = _SHAPE_PROBITS
            quantiles = predictive.quantile_table(_SHAPE_LEVELS.tolist()).numpy(force=True).T
            lower, upper = quantiles[:, np.searchsorted(_SHAPE_LEVELS, [0.049, 0.949])].T
            most = (_MOST_STD * (upper - lower) / (2 * ndtri(0.95))) ** 2
            kept = np.minimum(most / np.maximum(variance, _LEAST_SPREAD**2), 1)
        own = kept * (variance - or_zero(propagated)).clip(0)
        epistemic = None if epistemic is None else kept * epistemic

        spread = np.sqrt(own + or_zero(propagated))[:, None]
        shape = (quantiles - mean[:, None]) / np.maximum(spread, _LEAST_SPREAD)
        shape = np.where(spread > _LEAST_SPREAD, shape, probits)
        aleatoric = (own - or_zero(epistemic)).clip(0) if has_own_spread(predictive) else np.ones_like(mean)
        return cls(mean, aleatoric, shape, epistemic, propagated)

    @classmethod
    def average(cls, members: Sequence[Self]) -> Self:
        """Fold models as one. Averaging their quantiles, unlike mixing them, adds no width.

        Their own variances take the geometric mean, so that one model's wild variance does not spoil a row.
        """
        if len(members) == 1:
            return members[0]
        columns = [member.columns() for member in members]
        averaged = {name: np.mean([own[name] for own in columns], 0) for name in columns[0]}
        variances = np.maximum([member.own_variance for member in members], _LEAST_SPREAD**2)
        to_geometric = np.exp(np.log(variances).mean(0)) / variances.mean(0)
        for part in averaged.keys() & {"epistemic", "aleatoric"}:
            averaged[part] *= to_geometric
        average = cls(**averaged, disagreement=np.var([member.mean for member in members], 0))
        if not average.keeps_to_support:
            return average
        # Near a bound the least shift moves much mass, so it is the quantiles themselves that are averaged.
        deviations = np.mean([member.std[:, None] * member.shape for member in members], 0)
        return replace(average, shape=deviations / average.std[:, None])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(**join_columns([part.columns() for part in parts]))

    def __len__(self) -> int:
        return len(self.mean)

    def columns(self) -> dict[str, Column]:
        return {name: values for name, values in vars(self).items() if values is not None}

    def take(self, index: slice | NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        return type(self)(**{name: values[index] for name, values in self.columns().items()})

    def on_line(self, shift: float, slope: float) -> Self:
        """With the mean `shift + slope · mean`. What comes from the mean's own changes follows the slope."""
        scaled = {
            name: slope**2 * part
            for name in ("disagreement", "propagated")
            if (part := getattr(self, name)) is not None
        }
        return replace(self, mean=shift + slope * self.mean, **scaled)

    @property
    def own_variance(self) -> Column:
        return self.aleatoric + or_zero(self.epistemic)

    @property
    def std(self) -> Column:
        """The unit of `shape`."""
        return np.sqrt(self.own_variance + or_zero(self.propagated)).clip(_LEAST_SPREAD)

    @property
    def keeps_to_support(self) -> bool:
        return self.shape.shape[1] == len(LEVELS)

    @property
    def are_gaussian(self) -> bool:
        return not self.keeps_to_support and bool(np.abs(self.shape - _SHAPE_PROBITS).max() < 1e-6)


def or_zero(part: Column | None) -> Column | float:
    return 0.0 if part is None else part


class Shapes:
    """Each row's rising map from a normal score to standard deviations from its mean.

    Args:
        shape: As in `Forecasts`.
        gaussian_share: How far each row's map is drawn towards a Gaussian's, [rows]. It is above 0.
    """

    def __init__(self, shape: Column, gaussian_share: Column) -> None:
        probits = PROBITS if shape.shape[1] == len(LEVELS) else _SHAPE_PROBITS
        inner = shape + gaussian_share[:, None] * (probits - shape)
        reach = _FAR / (probits[_TAIL_CHORD] - probits[0])
        lowest = inner[:, 0] + reach * (inner[:, 0] - inner[:, _TAIL_CHORD])
        highest = inner[:, -1] + reach * (inner[:, -1] - inner[:, -1 - _TAIL_CHORD])
        self._values = np.column_stack([lowest, inner, highest])
        self._probits = np.concatenate([probits[:1] - _FAR, probits, probits[-1:] + _FAR])
        self._slopes = np.diff(self._values) / np.diff(self._probits)

    def at(self, scores: Column) -> Column:
        """The values at `scores` [rows or 1, points]."""
        piece = np.searchsorted(self._probits[1:-1], scores)
        # Measured from an inner knot, because a far one would cost digits.
        knot = np.maximum(piece, 1)
        slope = np.take_along_axis(self._slopes, piece, 1)
        return np.take_along_axis(self._values, knot, 1) + slope * (scores - self._probits[knot])

    def score_of(self, value: Column) -> Column:
        """The normal score at which each row takes its `value` [rows]."""
        rows = np.arange(len(value))
        piece = (self._values[:, 1:-1] < value[:, None]).sum(1)
        knot = np.maximum(piece, 1)
        return self._probits[knot] + (value - self._values[rows, knot]) / self._slopes[rows, piece]
