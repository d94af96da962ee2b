"""A forecast confined to the values that its target can take."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from methods.core.predictive.base import read_between
from methods.core.predictive.latent import DENSE_PROBITS, LatentTable, latent_quantiles
from methods.core.predictive.transformed import Transformed
from search_spaces.target import TargetScale

# No row's NLL counts a smaller chance than this, so an impossible row costs every method the same.
LEAST_MASS = 1e-12
# A row keeps its own moments and CRPS if no more of it than this is moved.
_NEGLIGIBLE_MASS = 1e-5
# Beyond the knee K, y becomes K · (1 + s · log(1 + log(y/K)/s)), with this s.
_SLACK_OF_REIN = 0.25
_LARGEST = 1e300


def cells(y: Tensor, scale: TargetScale) -> tuple[Tensor, Tensor]:
    """The ends of the range of latent values that give `y`, or else the nearest possible target.

    They are equal unless it can have a mass. All are in the target's units.
    """
    low, high = scale.edges
    lower, upper = (y.round() - 0.5, y.round() + 0.5) if scale.support.kind == "count" else (y, y)
    lower, upper = lower.clamp_max(high), upper.clamp_min(low)
    return lower.masked_fill(y <= low, -math.inf), upper.masked_fill(y >= high, math.inf)


class Censored(Transformed):
    """`base`, with what lies beyond a bound put on it, and with a count rounded.

    An exponential turns a little doubt into values that are absurd. So beyond a knee, at the support's `far`
    or at twice a row's median, the upper tail is reined in. The median itself may extrapolate freely.

    Moments are worked out on demand, and their parts keep their shares.
    """

    base: Transformed

    def __init__(self, base: Transformed, scale: TargetScale) -> None:
        super().__init__(base)
        self._scale, self._is_count = scale, scale.support.kind == "count"
        self._lowest, self._highest = scale.support.ends
        self._far = scale.support.far or math.inf

    @cached_property
    def _knee(self) -> Tensor:
        return (2 * self._median()).clamp_min(self._far)

    def _median(self) -> Tensor:
        return self.base.quantile(0.5)

    def _reined(self, z: Tensor) -> Tensor:
        if not (z > self._far).any():
            return z
        excess = (z / self._knee).clamp_min(1).log()
        return z.minimum(self._knee * (1 + _SLACK_OF_REIN * (excess / _SLACK_OF_REIN).log1p()))

    def inverse(self, y: Tensor) -> Tensor:
        """It undoes the rein alone."""
        if not (y > self._far).any():
            return y
        excess = _SLACK_OF_REIN * ((y / self._knee - 1) / _SLACK_OF_REIN).expm1()
        return torch.where(y > self._knee, (self._knee * excess.exp()).clamp_max(_LARGEST**0.25), y)

    def log_slope(self, y: Tensor) -> Tensor:
        if not (y > self._far).any():
            return torch.zeros_like(y)
        excess = (y / self._knee - 1).relu()
        return (self._knee / self.inverse(y).maximum(self._knee)).log() - excess / _SLACK_OF_REIN

    def forward(self, z: Tensor) -> Tensor:
        z, (low, high) = self._reined(z), self._scale.edges
        y = (z - 0.5).ceil() if self._is_count else z
        return y.masked_fill(z <= low, self._lowest).masked_fill(z > high, self._highest)

    def _latent_cdf(self, z: Tensor) -> Tensor:
        is_finite = z.isfinite()
        if not is_finite.any():
            return (z > 0).to(z) + torch.zeros_like(self.base.mean)
        return torch.where(is_finite, self.base.cdf(self.inverse(z.where(is_finite, 0))), (z > 0).to(z))

    def cdf(self, y: Tensor) -> Tensor:
        z = y.floor() + 0.5 if self._is_count else y.clamp(*self._scale.edges)
        return self._latent_cdf(z).masked_fill(y < self._lowest, 0).masked_fill(y >= self._highest, 1)

    def _is_possible(self, y: Tensor) -> Tensor:
        inside = (self._lowest <= y) & (y <= self._highest)
        return inside & (y.frac() == 0) if self._is_count else inside

    def mass(self, y: Tensor) -> Tensor:
        lower, upper = cells(y, self._scale)
        has_mass = (lower < upper) & self._is_possible(y)
        if not has_mass.any():
            return torch.zeros_like(self.base.mean + y)
        return (self._latent_cdf(upper) - self._latent_cdf(lower)).clamp_min(0) * has_mass

    def log_density(self, y: Tensor) -> Tensor:
        """Of the mass for a count and on a bound, and elsewhere of the density: so it is for every method."""
        log_mass = self.mass(y).clamp_min(LEAST_MASS).log()
        if self._is_count:
            return log_mass
        lower, upper = cells(y, self._scale)
        inside = super().log_density(y)
        # The rein is ours, so a row out there is not held against the method without limit.
        least = math.log(LEAST_MASS) - y.abs().log()
        return torch.where(lower < upper, log_mass, torch.where(y > self._far, inside.fmax(least), inside))

    def central_level(self, y: Tensor) -> Tensor:
        level = super().central_level(y)
        return level.masked_fill((y < self._lowest) | (y > self._highest), 1)

    @cached_property
    def _is_moved(self) -> Tensor:
        """The rows whose distribution is not `base`'s."""
        mean, (low, high) = self.base.mean, self._scale.edges
        if not self.has_spread:
            return torch.zeros_like(mean, dtype=torch.bool)
        if self._scale.transform or (self._is_count and not self.base.keeps_to_support):
            return torch.ones_like(mean, dtype=torch.bool)
        moved = torch.zeros_like(mean)
        if math.isfinite(low):
            moved += self.base.cdf(torch.full_like(mean, 2 * self._lowest - low))
        beyond = 2 * self._highest - high if math.isfinite(high) else self._far
        if math.isfinite(beyond):
            moved += 1 - self.base.cdf(torch.full_like(mean, beyond))
        if self._is_count:
            moved += self.base.cdf(mean.floor() + 0.99) - self.base.cdf(mean.floor() + 0.01)
        return moved > _NEGLIGIBLE_MASS

    def _latent_quantiles(self) -> Tensor:
        return latent_quantiles(self.base.base, self._scale, DENSE_PROBITS)

    @cached_property
    def _steps(self) -> tuple[Tensor, Tensor]:
        """The cdf as a staircase: its edges [steps + 1, rows], and its heights between them.

        That is exact for small counts, and else the midpoint rule.
        """
        table = self._latent_quantiles()
        edges = self.forward(self.base.forward(table).clamp_max(_LARGEST))
        middles = self.base.inverse(self.inverse((edges[1:] + edges[:-1]) / 2))
        return edges, ndtr(read_between(middles, table, DENSE_PROBITS.to(table)[:, None]))

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        mean, variance = self.base.mean, self.base.variance
        if self.has_spread and self._is_moved.any():
            edges, heights = self._steps
            one = torch.ones_like(heights[:1])
            masses = heights.diff(dim=0, prepend=0 * one, append=one)
            moved_mean = (masses * edges).sum(0)
            mean = moved_mean.where(self._is_moved, mean)
            variance = (masses * (edges - moved_mean).square()).sum(0).where(self._is_moved, variance)
        return mean.clamp(self._lowest, self._highest), variance.clamp_min(0)

    def _part(self, name: str) -> Tensor | None:
        standardised = self.base.base
        part = standardised.parts.get(name)
        return None if part is None else (part / standardised.variance).nan_to_num(0) * self.variance

    @cached_property
    def mean(self) -> Tensor:  # type: ignore[override]
        return self._moments[0]

    @cached_property
    def variance(self) -> Tensor:  # type: ignore[override]
        return self._moments[1]

    @cached_property
    def epistemic_variance(self) -> Tensor | None:  # type: ignore[override]
        return self._part("epistemic_variance")

    @cached_property
    def aleatoric_variance(self) -> Tensor | None:  # type: ignore[override]
        return self._part("aleatoric_variance")

    @cached_property
    def propagated_variance(self) -> Tensor | None:  # type: ignore[override]
        return self._part("propagated_variance")

    def crps(self, y: Tensor) -> Tensor:
        if not self.has_spread:
            return (y - self.mean).abs()
        if not self._is_moved.any():
            return self.base.crps(y)
        edges, heights = self._steps
        widths = edges.diff(dim=0)
        below = (y - edges[:-1]).clamp_min(0).minimum(widths)
        moved = (below * heights.square() + (widths - below) * (1 - heights).square()).sum(0)
        moved = moved + (y - y.clamp(edges[0], edges[-1])).abs()
        return moved if self._is_moved.all() else moved.where(self._is_moved, self.base.crps(y))


class CensoredPool(Censored):
    """Of fold models or a stack, some of which keep to the support.

    Their cdf is that of hundreds of components, so one table of it stands in for every search and integral.
    """

    @cached_property
    def _table(self) -> LatentTable:
        return LatentTable(self.base.base, self._scale)

    def _at(self, probits: Tensor) -> Tensor:
        return self.base.forward(self._table.at(probits))

    def _median(self) -> Tensor:
        return self._at(torch.zeros(1, 1))[0]

    def _latent_quantiles(self) -> Tensor:
        return self._table.at(DENSE_PROBITS[:, None])

    @cached_property
    def _is_moved(self) -> Tensor:
        return torch.ones_like(self.base.mean, dtype=torch.bool)

    def quantile(self, probability: float) -> Tensor:
        return self.forward(self._at(ndtri(self.base.mean.new_tensor([[probability]])))[0])

    def interval(self, level: float) -> tuple[Tensor, Tensor]:
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        return self.forward(self._at(torch.from_numpy(rng.standard_normal((len(self.base.mean), count))).T))
