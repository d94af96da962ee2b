"""Conformal predictive distributions: split (Lei et al. 2018), or CV+ over folds (Barber et al. 2021).

Each of n held-out rows has a signed score, and gives a new row the target that would have that score. With
folds, it does so through the model that did not train on it. The quantile at level p is the ⌈(n + 1)·p⌉-th
smallest of those targets above the median, and the ⌊(n + 1)·p⌋-th below it. So each tail holds by itself.
Weighted rows are first turned into as many equal ones as they are worth.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from methods.core.calibration.applying import Rescaled, as_tensors
from methods.core.calibration.forecasts import LEVELS, Forecasts, or_zero
from methods.core.calibration.held_out import HeldOutForecasts
from methods.core.calibration.records import Calibration, ConformalScores
from methods.core.metrics import Column
from methods.core.predictive.base import PredictionWarning
from methods.core.predictive.quantiles import SmoothQuantiles
from methods.core.weights import effective_rows, resampled

# Rounding in a level, as in 2·0.95 − 1, must not change its rank.
_SLACK = 1e-9
# With fewer rows, quantiles in steps of 2.5% would leave so few between them that the density is ragged.
_ROWS_FOR_ALL_LEVELS = 160
# CV+ sorts every score for every new row.
_MOST_SCORES_IN_FOLD = 1000
# Tied targets are parted by this share of the row's range.
_LEAST_RISE = 1e-9


def conformal_scores(held_out: HeldOutForecasts, calibration: Calibration) -> ConformalScores:
    rescaled = Rescaled(held_out.forecasts, calibration)
    scores = held_out.scores(rescaled)
    weight, by_fold = held_out.weight, []
    for fold in np.unique(held_out.folds):
        own = held_out.folds == fold
        if weight is None:
            by_fold.append(np.sort(scores[own]))
        else:
            count = max(round(effective_rows(weight) * weight[own].sum() / weight.sum()), 1)
            by_fold.append(scores[own][resampled(scores[own], weight[own], count)])
    return ConformalScores(tuple(tuple(own.tolist()) for own in by_fold), float(rescaled.own_share.min()))


def _rank(level: float, count: int) -> int:
    """From 1, and outside 1 to `count` where that many rows cannot give the level."""
    position = level * (count + 1)
    return math.ceil(position - _SLACK) if level >= 0.5 else math.floor(position + _SLACK)


def _levels(count: int) -> list[float]:
    levels = LEVELS.tolist()
    if count < _ROWS_FOR_ALL_LEVELS:
        levels = [level for level in levels if abs(level - 0.5) > 0.45 or round(40 * level) % 2 == 0]
    return [level for level in levels if 1 <= _rank(level, count) <= count]


class ConformalDistribution(SmoothQuantiles):
    """A quantile that `count` rows cannot vouch for is infinite. Moments and scores extend the others."""

    def __init__(self, levels: Sequence[float], values: Tensor, count: int) -> None:
        # The last two quantiles may all but tie, so each tail goes on at its slope from the median.
        low, high = ndtri([levels[0], levels[-1]])
        median = values[list(levels).index(0.5)]
        lowest, highest = values[0] - (values[0] - median) / low, values[-1] + (values[-1] - median) / high
        super().__init__(
            [ndtr(low - 1), *levels, ndtr(high + 1)], torch.cat([lowest[None], values, highest[None]])
        )
        self._count = count

    def quantile(self, probability: float) -> Tensor:
        if 1 <= _rank(probability, self._count) <= self._count:
            return super().quantile(probability)
        tail = min(probability, 1 - probability)
        warnings.warn(
            f"The {100 * (1 - 2 * tail):g}% conformal interval is infinite: it needs at least "
            f"{math.ceil(1 / tail - 1 - 1e-6)} calibration rows, and there are {self._count}.",
            PredictionWarning,
            stacklevel=2,
        )
        return torch.full_like(self.mean, math.copysign(math.inf, probability - 0.5))


def _thinned(scores: Sequence[float]) -> Column:
    """Evenly spaced ones, with both extremes, which can only widen the tails."""
    kept = np.linspace(0, len(scores) - 1, min(len(scores), _MOST_SCORES_IN_FOLD))
    return np.array(scores)[kept.round().astype(int)]


def _probits(count: int) -> Column:
    return ndtri(np.arange(1, count + 1) / (count + 1))


def conformal(
    members: Sequence[Forecasts], calibration: Calibration, scores: ConformalScores
) -> ConformalDistribution:
    """CV+ if there is a member for each fold of `scores`. Otherwise their average takes all the scores."""
    average = Forecasts.average(members)
    uses_folds = 1 < len(members) == len(scores.by_fold)
    by_fold = [_thinned(own) for own in scores.by_fold] if uses_folds else [np.concatenate(scores.by_fold)]
    count = sum(map(len, by_fold))
    levels = _levels(count)
    ranks = np.array([_rank(level, count) - 1 for level in levels])
    if uses_folds:
        targets = [
            Rescaled(member, calibration).targets_at(own, _probits(len(own)), scores.least_own_share)
            for member, own in zip(members, by_fold, strict=True)
        ]
        values = np.sort(np.hstack(targets), axis=1)[:, ranks]
    else:
        chosen = np.sort(by_fold[0])[ranks]
        values = Rescaled(average, calibration).targets_at(chosen, ndtri(levels), scores.least_own_share)
    values = values + _LEAST_RISE * (np.ptp(values, axis=1, keepdims=True) + _LEAST_RISE) * ndtri(levels)
    predictive = ConformalDistribution(levels, torch.from_numpy(values.T), count)

    variance = predictive.variance.numpy()
    if uses_folds:
        between = np.minimum(or_zero(average.disagreement), variance)
        parts = Rescaled(replace(average, disagreement=None), calibration).parts(variance - between)
        parts["epistemic_variance"] = parts.get("epistemic_variance", 0) + between
    else:
        parts = Rescaled(average, calibration).parts(variance)
    predictive.set_parts(as_tensors(parts))
    return predictive
