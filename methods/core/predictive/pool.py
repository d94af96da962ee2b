"""A mixture whose components are of any family: a model's samples, fold models, or a stack of methods."""

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.special import ndtri

from methods.core.predictive.base import LEAST_PROBABILITY, Point, Predictive, read_between
from methods.core.predictive.normal import Normal

# In standard deviations of a component.
_REACH = 7.0
_POINTS_PER_COMPONENT = 65
_MOST_POINTS = 257
_BISECTIONS = 44
# In standard deviations: close together in the middle, and out to where Cantelli's inequality leaves 1%.
_TABLE_GRID = (torch.linspace(-4.4, 4.4, 65, dtype=torch.float64).sinh() / 4).tolist()


class Stacked(Predictive):
    """Predictives of any families as one, whose tensors are [components, rows].

    It has parts only if every component has some.
    """

    def __init__(self, components: Sequence[Predictive]) -> None:
        self._components = components
        self.keeps_to_support = any(component.keeps_to_support for component in components)
        self.mean = self._each(lambda component: component.mean)
        self.variance = self._each(lambda component: component.variance)
        parts = [component.parts for component in components]
        if all(parts):
            zero = torch.zeros_like(self.mean[0])
            for name in set().union(*parts):
                setattr(self, name, torch.stack([own.get(name, zero) for own in parts]))

    def _each(self, ask: Callable[[Predictive], Tensor]) -> Tensor:
        return torch.stack([ask(component) for component in self._components])

    @property
    def has_density(self) -> bool:
        return all(component.has_density for component in self._components)

    @property
    def support(self) -> tuple[Tensor, Tensor]:
        lower, upper = self._each(lambda component: torch.stack(component.support)).unbind(1)
        return lower, upper

    def quantile(self, probability: float) -> Tensor:
        return self._each(lambda component: component.quantile(probability))

    def cdf(self, y: Tensor) -> Tensor:
        return self._each(lambda component: component.cdf(y))

    def crps(self, y: Tensor) -> Tensor:
        return self._each(lambda component: component.crps(y))

    def log_density(self, y: Tensor) -> Tensor:
        return self._each(lambda component: component.log_density(y))

    def log_mgf(self, t: float) -> Tensor:
        return self._each(lambda component: component.log_mgf(t))


class LinearPool(Predictive):
    """The mixture Σ wₖ Fₖ. The components' disagreement counts as epistemic, if they have parts.

    Args:
        components: A predictive whose tensors are [components, rows], such as a `StudentT` or a `Stacked`.
        weights: [components, rows] or [components, 1], in any scale. By default they are equal.
    """

    def __init__(self, components: Predictive, weights: Tensor | None = None) -> None:
        self._components, self.keeps_to_support = components, components.keeps_to_support
        self._weights = None if weights is None else weights.double() / weights.double().sum(0)
        self.mean = self._average(components.mean)
        between = self._average((components.mean - self.mean).square())
        self.variance = between + self._average(components.variance)
        parts = {name: self._average(part) for name, part in components.parts.items()}
        if parts:
            self.set_parts(parts | {"epistemic_variance": between + parts.get("epistemic_variance", 0)})

    def _average(self, values: Tensor) -> Tensor:
        return values.mean(0) if self._weights is None else (self._weights * values).sum(0)

    def _log_average(self, logs: Tensor) -> Tensor:
        log_weights = -math.log(len(logs)) if self._weights is None else self._weights.log()
        return (logs + log_weights).logsumexp(0)

    @property
    def has_density(self) -> bool:
        return self._components.has_density

    @property
    def support(self) -> tuple[Tensor, Tensor]:
        lower, upper = self._components.support
        return lower.amin(0), upper.amax(0)

    def cdf(self, y: Tensor) -> Tensor:
        return self._average(self._components.cdf(y))

    def quantile(self, probability: float) -> Tensor:
        """By bisection. Cantelli's inequality brackets it, and spares each component a search of its own."""
        std = self.variance.sqrt()
        low = self.mean - std * ((1 - probability) / probability) ** 0.5
        high = self.mean + std * (probability / (1 - probability)) ** 0.5
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            below = self.cdf(middle) < probability
            low, high = torch.where(below, middle, low), torch.where(below, high, middle)
        return ((low + high) / 2).clamp(*self.support)

    def quantile_table(self, probabilities: Sequence[float]) -> Tensor:
        """From one table of the cdf, read linearly between its probits. That is exact for a Gaussian."""
        grid, cdf = self._cdf_table()
        probits = ndtri(cdf.clamp(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY))
        wanted = ndtri(grid.new_tensor(probabilities))[:, None].expand(-1, grid.shape[1])
        return read_between(wanted, probits, grid)

    def _cdf_table(self) -> tuple[Tensor, Tensor]:
        """A rising grid and the cdf on it, each [points, rows]."""
        std = self.variance.sqrt()
        grid = torch.stack([self.mean + z * std for z in _TABLE_GRID])
        return grid, torch.stack([self.cdf(y) for y in grid])

    def log_density(self, y: Tensor) -> Tensor:
        return self._log_average(self._components.log_density(y))

    def log_mgf(self, t: float) -> Tensor:
        return self._log_average(self._components.log_mgf(t))

    @functools.cached_property
    def _ambiguity(self) -> Tensor:
        distances = cdf_distances(self._components)
        return self._average(torch.stack([self._average(to_one) for to_one in distances])) / 2

    def crps(self, y: Tensor) -> Tensor:
        """Σ wₖ CRPSₖ − Σₖ<ₗ wₖ wₗ ∫(Fₖ − Fₗ)²."""
        return self._average(self._components.crps(y)) - self._ambiguity


def pooled(members: Sequence[Predictive], weights: Sequence[float]) -> Predictive:
    """Point forecasts pool to their weighted mean, and keep only the spread that input noise gave them."""
    if len(members) == 1:
        return members[0]
    pool = LinearPool(Stacked(members), members[0].mean.new_tensor(weights)[:, None])
    if all(member.parts.keys() == {"propagated_variance"} for member in members):
        return Normal(pool.mean, propagated=pool.propagated_variance)
    return pool if any(member.has_spread for member in members) else Point(pool.mean)


def cdf_distances(components: Predictive, warp: Callable[[Tensor], Tensor] = torch.clone) -> Tensor:
    """∫(Fₖ − Fₗ)² for each pair of components, [components, components, rows], by the midpoint rule.

    The grid is dense wherever any component has mass, so very different widths are resolved.
    With a `warp`, the integral is over the warped target.
    """
    count, rows = components.mean.shape
    # Denser in the middle, where the cdfs are steep.
    steps = torch.linspace(-1, 1, _POINTS_PER_COMPONENT).to(components.mean)[:, None, None]
    z = _REACH * torch.sinh(2 * steps) / math.sinh(2)
    grid = (components.mean + z * components.variance.sqrt()).flatten(0, 1).sort(0).values
    grid = grid[torch.linspace(0, len(grid) - 1, min(len(grid), _MOST_POINTS)).round().long()]
    total = grid.new_zeros(count, count, rows)
    for middle, width in zip((grid[1:] + grid[:-1]) / 2, warp(grid).diff(dim=0), strict=True):
        cdfs = components.cdf(middle)
        total += width * (cdfs[:, None] - cdfs).square()
    return total
