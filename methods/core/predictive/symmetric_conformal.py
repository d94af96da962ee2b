"""The conformal intervals of format 1 models, which must go on predicting what they did (Lei et al. 2018).

A row's score is its distance from the predicted median, in units of the predicted spread on that side.
The interval of a level holds every value whose score is at most the ⌈(n + 1)·level⌉-th smallest of n
calibration rows' scores. A point forecast has spread 1, so its intervals all have one width.
"""

import math
import warnings

import numpy as np
import torch
from torch import Tensor

from methods.core.predictive.base import PredictionWarning, Predictive
from methods.core.predictive.transformed import Transformed

_SPREAD_PROBABILITY = 0.05
# In standard deviations of the target.
_LEAST_SPREAD = 1e-6
# Rounding in a level, as in 2·0.95 − 1, must not raise its rank.
_SLACK = 1e-9


class NonconformityScore:
    """How far a target lies from a predictive's median. Both are standardised."""

    def __init__(self, predictive: Predictive) -> None:
        self.median = predictive.quantile(0.5)
        self._below = self._above = torch.ones_like(self.median)
        if predictive.has_spread:
            self._below = (self.median - predictive.quantile(_SPREAD_PROBABILITY)).clamp_min(_LEAST_SPREAD)
            self._above = (predictive.quantile(1 - _SPREAD_PROBABILITY) - self.median).clamp_min(
                _LEAST_SPREAD
            )

    def __call__(self, y: Tensor) -> Tensor:
        return torch.maximum((self.median - y) / self._below, (y - self.median) / self._above)

    def within(self, score: float) -> tuple[Tensor, Tensor]:
        """The interval of the targets that score at most this."""
        return self.median - score * self._below, self.median + score * self._above


class SymmetricConformal(Predictive):
    """Intervals, quantiles and the cdf are recalibrated. Moments, density, CRPS and samples stay the model's.

    Args:
        predicted: The model's distribution, as `in_units` gives it.
        scores: The calibration rows' nonconformity scores, sorted.
    """

    def __init__(self, predicted: Transformed, scores: Tensor) -> None:
        self._predicted, self._scores = predicted, scores
        self._score = NonconformityScore(predicted.base)
        self.has_spread = predicted.has_spread
        self.mean, self.variance = predicted.mean, predicted.variance
        self.set_parts(predicted.parts)

    @property
    def has_intervals(self) -> bool:
        return True

    @property
    def has_density(self) -> bool:
        return self._predicted.has_density

    @property
    def support(self) -> tuple[Tensor, Tensor]:
        return self._within(math.inf)

    def _within(self, score: float) -> tuple[Tensor, Tensor]:
        lower, upper = self._score.within(score)
        return self._predicted.forward(lower), self._predicted.forward(upper)

    def interval(self, level: float) -> tuple[Tensor, Tensor]:
        count = len(self._scores)
        rank = math.ceil((count + 1) * level - _SLACK)
        if rank <= count:
            return self._within(float(self._scores[rank - 1]) if rank > 0 else 0.0)
        warnings.warn(
            f"The {100 * level:g}% conformal interval is infinite: it needs at least "
            f"{math.ceil(level / (1 - level) - _SLACK)} calibration rows, and there are {count}.",
            PredictionWarning,
            stacklevel=2,
        )
        return self.support

    def quantile(self, probability: float) -> Tensor:
        lower, upper = self.interval(abs(2 * probability - 1))
        return upper if probability > 0.5 else lower

    def central_level(self, y: Tensor) -> Tensor:
        """Levels round up, so any level above the highest that misses `y` holds it."""
        smaller = torch.searchsorted(self._scores, self._score(self._predicted.inverse(y)))
        return (smaller.double() + 2 * _SLACK) / (len(self._scores) + 1)

    def cdf(self, y: Tensor) -> Tensor:
        side = (self._predicted.inverse(y) - self._score.median).sign()
        return (1 + side * self.central_level(y)) / 2

    def log_density(self, y: Tensor) -> Tensor:
        return self._predicted.log_density(y)

    def crps(self, y: Tensor) -> Tensor:
        return self._predicted.crps(y)

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        return self._predicted.sample(count, rng)
