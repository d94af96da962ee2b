"""A mixture of copies of one predictive's shape, with other means and spreads."""

import functools
import math

import torch
from torch import Tensor

from methods.core.predictive.base import Predictive, interpolate
from methods.core.predictive.pool import LinearPool, Stacked
from methods.core.predictive.transformed import LEAST_STD, Affine

# sinh(4.5)/2 is 22 stds.
_REACH = 4.5
_TABLE_STEPS = 256
_STEPS_PER_COPY = 14


class LocationScaleMixture(LinearPool):
    """An equally weighted mixture of `base`, shifted and stretched to `means` and `stds` [copies, rows].

    Intervals and scores ask for the cdf hundreds of times, so all copies read one table of it.
    """

    def __init__(self, base: Predictive, means: Tensor, stds: Tensor) -> None:
        copies = [Affine.with_moments(base, mean, std) for mean, std in zip(means, stds, strict=True)]
        super().__init__(Stacked(copies))
        self._base, self._means, self._stds = base, means, stds

    @property
    def support(self) -> tuple[Tensor, Tensor]:
        """The table smooths the cdf past any bounds that `base` has."""
        return torch.full_like(self.mean, -math.inf), torch.full_like(self.mean, math.inf)

    @functools.cached_property
    def _table(self) -> Tensor:
        std = self._base.variance.sqrt().clamp_min(LEAST_STD)
        return torch.stack([self._base.cdf(self._base.mean + z * std) for z in _scores(_TABLE_STEPS, std)])

    def _cdfs(self, y: Tensor) -> Tensor:
        """[copies, rows]."""
        share = (2 * (y - self._means) / self._stds).asinh() / (2 * _REACH) + 0.5
        return interpolate(self._table, share.nan_to_num())

    def cdf(self, y: Tensor) -> Tensor:
        return self._cdfs(y).mean(0)

    @functools.cached_property
    def _ambiguity(self) -> Tensor:
        """The integral of the variance of the copies' cdfs, by the midpoint rule."""
        z = _scores(_STEPS_PER_COPY, self.mean)[:, None, None]
        grid = (self._means + z * self._stds).flatten(0, 1).sort(0).values
        heights = [self._cdfs(middle).var(0, correction=0) for middle in (grid[1:] + grid[:-1]) / 2]
        return (torch.stack(heights) * grid.diff(dim=0)).sum(0)


def _scores(steps: int, like: Tensor) -> Tensor:
    """Distances from the mean in stds, closest together in the middle."""
    return torch.linspace(-_REACH, _REACH, steps + 1, dtype=like.dtype, device=like.device).sinh() / 2
