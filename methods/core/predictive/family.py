"""A parametric family, the mixture of a model's samples of it, and its place on the standardised axis."""

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtr

from methods.core.predictive.base import LEAST_PROBABILITY, Predictive
from methods.core.predictive.pool import LinearPool
from methods.core.predictive.transformed import Affine
from search_spaces.target import TargetScale

# A mixture's cdf is read on a grid, which reaches this far in each component's normal scores.
_REACH = 4.8
_TABLE_POINTS, _CRPS_POINTS, _ROUGH_POINTS = 48, 160, 12
_LEAST_POINTS_PER_COMPONENT = 12
_ROUGH_COMPONENTS = 5
_BISECTIONS = 36
# Standardising a value and undoing it errs by less than this share of the numbers involved.
_ROUNDING = 1e-14


def by_scipy(function: Callable[..., Any], *arguments: Tensor) -> Tensor:
    """For the special functions that torch lacks."""
    return arguments[0].new_tensor(function(*(argument.numpy(force=True) for argument in arguments)))


def _uniform(like: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """[count, rows], from the same numbers as `Predictive.sample` takes."""
    return ndtr(like.new_tensor(rng.standard_normal((len(like), count))).T)


class Family(Predictive):
    """Its tensors may have leading axes.

    Attributes:
        parameters: What it was built from, all in the shape of `mean`.
        discrete: Whether it takes whole numbers only.
    """

    parameters: Sequence[Tensor]
    discrete = False

    @abstractmethod
    def icdf(self, probability: Tensor) -> Tensor:
        """The quantiles at probabilities that broadcast with the rows."""

    @abstractmethod
    def near_quantile(self, z: Tensor) -> Tensor:
        """A cheap guess of the quantile at the normal score `z`, for laying out a grid."""

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """The same family, with each parameter changed: indexed, for one."""
        family: Any = type(self)
        return family(*map(change, self.parameters))

    def quantile(self, probability: float) -> Tensor:
        return self.icdf(self.mean.new_tensor(probability))

    def quantile_table(self, probabilities: Sequence[float]) -> Tensor:
        return self.icdf(self.mean.new_tensor(probabilities).reshape(-1, *[1] * self.mean.dim()))

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        return self.icdf(_uniform(self.mean, count, rng).clamp(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY))


class FamilyPool(LinearPool):
    """The equal mixture over the first axis of a `Family`.

    Skewed components need a grid that follows their quantiles: a std says little of where their mass is.
    """

    def __init__(self, components: Family) -> None:
        super().__init__(components)
        self._family = components

    def mass(self, y: Tensor) -> Tensor:
        return self._family.mass(y).mean(0)

    def quantile(self, probability: float) -> Tensor:
        """By bisection, between the components' own."""
        least, high = self._family.quantile(probability).aminmax(dim=0)
        low, discrete = least, self._family.discrete
        for _ in range(_BISECTIONS):
            if discrete and (high - low <= 1).all():
                break
            middle = torch.where(low > 0, low.abs().sqrt() * high.abs().sqrt(), (low + high) / 2)
            if discrete:
                middle = middle.ceil().minimum(high - 1).maximum(low)
            below = self.cdf(middle) < probability
            low, high = torch.where(below, middle, low), torch.where(below, high, middle)
        return torch.where(self.cdf(least) >= probability, least, high)

    def _cdfs_on_grid(self, points: int) -> tuple[Tensor, Tensor]:
        """A rising grid [points or a few more, rows], and the cdfs there [points, components, rows]."""
        count = len(self._family.mean)
        each = max(math.ceil(points / count), _LEAST_POINTS_PER_COMPONENT)
        # Staggered, so that like components fill each other's gaps.
        z = torch.linspace(-_REACH, _REACH, each * count).to(self.mean).reshape(each, count, 1)
        grid = self._family.near_quantile(z).flatten(0, 1).sort(0).values
        grid = grid[torch.linspace(0, len(grid) - 1, points, device=grid.device).round().long()]
        lower, upper = self.support
        if lower.isfinite().all():
            grid = torch.cat([lower[None], grid])
        if upper.isfinite().all():
            # The cdf may jump at the bound.
            just_below = upper.nextafter(lower)
            grid = torch.cat([grid.minimum(just_below), just_below[None], upper[None]])
        if self._family.discrete:
            steps = torch.arange(len(grid)).to(grid)[:, None]
            grid = (grid.floor() - steps).cummax(0).values + steps
        return grid, self._family.cdf(grid[:, None])

    def _cdf_table(self) -> tuple[Tensor, Tensor]:
        grid, cdfs = self._cdfs_on_grid(_TABLE_POINTS)
        return grid, cdfs.mean(1)

    def quantile_table(self, probabilities: Sequence[float]) -> Tensor:
        table = super().quantile_table(probabilities)
        return table.ceil() if self._family.discrete else table

    def _disagreement(self, points: int) -> Tensor:
        """The integral of the variance of the components' cdfs."""
        grid, cdfs = self._cdfs_on_grid(points)
        heights = (cdfs - cdfs.mean(1, keepdim=True)).square().mean(1)
        area = torch.trapezoid(heights, grid, dim=0)
        # Steps stay level until the next whole number.
        return area + (heights[0] - heights[-1]) / 2 if self._family.discrete else area

    @functools.cached_property
    def _ambiguity(self) -> Tensor:
        return self._disagreement(_CRPS_POINTS)

    def rough_crps(self, y: Tensor) -> Tensor:
        """Samples are exchangeable, so a few stand for all."""
        few = self._family.map(lambda parameter: parameter[:_ROUGH_COMPONENTS])
        return few.crps(y).mean(0) - FamilyPool(few)._disagreement(_ROUGH_POINTS)

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        """One uniform number gives the component, and what is left of it the quantile."""
        components = len(self._family.mean)
        position = components * _uniform(self.mean, count, rng)
        chosen = position.long().clamp_max(components - 1)
        drawn = self._family.map(lambda parameter: parameter.gather(0, chosen))
        return drawn.icdf((position - chosen).clamp(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY))


class Standardised(Affine):
    """A distribution in a family's own units, where `ends` are 0 and 1, as the standardised target's.

    The ends, and every whole number of a `discrete` one, survive the way there and back exactly.
    """

    def __init__(
        self, own: Predictive, scale: TargetScale, ends: tuple[float, float], discrete: bool
    ) -> None:
        self._target, self._ends, self._discrete = scale, ends, discrete
        length = ends[1] - ends[0]
        super().__init__(own, 0.0, length / scale.std, centre=(scale.mean - ends[0]) / length)
        self.keeps_to_support = True

    def forward(self, z: Tensor) -> Tensor:
        low, high = self._ends
        return (torch.where(z == 1, high, low + (high - low) * z) - self._target.mean) / self._target.std

    def inverse(self, y: Tensor) -> Tensor:
        own = super().inverse(y)
        nearest = own.round() if self._discrete else own.round().clamp(0, 1)
        size = own.abs() + (abs(self._target.mean) + abs(self._ends[0])) / (self._ends[1] - self._ends[0])
        return torch.where(((own - nearest).abs() <= _ROUNDING * size) & own.isfinite(), nearest, own)
