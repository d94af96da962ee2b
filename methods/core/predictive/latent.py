"""The continuous, unbounded variable whose censored or rounded image is a forecast.

A Gaussian is its own. A family that keeps to the target's support has its masses spread out: a count's over
the half units around it, and a bound's beyond the bound. Quantiles of such variables can be interpolated,
averaged and bent without blurring a mass.
"""

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from methods.core.predictive.base import Predictive, read_between
from methods.core.predictive.quantiles import SmoothQuantiles
from methods.core.predictive.transformed import LEAST_STD
from search_spaces.target import TargetScale

# Normal scores that lie close enough together to stand for a distribution.
DENSE_PROBITS = torch.linspace(-5, 5, 161, dtype=torch.float64)
# A cdf is read at these many stds from the mean, and at these shares of the way from a bound to the mean.
_STDS = torch.linspace(-3.7, 5.7, 40, dtype=torch.float64).sinh() / 4
_SHARES = (0, 1e-6, 1e-4, 1e-3, 0.004, 0.012, 0.03, 0.06, 0.12, 0.22, 0.35, 0.5, 0.7, 1.5, 2.5, 5)
_FARTHEST_PROBIT = 5.6


def _grid(predictive: Predictive, scale: TargetScale) -> Tensor:
    """Rising standardised targets between the edges, [points, rows]. A count's lie half way to the next."""
    mean, (low, high) = predictive.mean, scale.standardise(np.array(scale.edges)).tolist()
    points = [mean + _STDS.to(mean)[:, None] * predictive.variance.sqrt()]
    points += [
        end + mean.new_tensor(_SHARES)[:, None] * (mean - end) for end in (low, high) if np.isfinite(end)
    ]
    grid = torch.cat(points).clamp(low, high).sort(0).values
    if scale.support.kind != "count":
        return grid
    steps = torch.arange(len(grid)).to(grid)[:, None]
    counts = (((grid - low) * scale.std).round() - steps).cummax(0).values + steps
    return (low + counts / scale.std).clamp_max(high)


class LatentTable:
    """A distribution that keeps to the support, from one table of its cdf."""

    def __init__(self, standardised: Predictive, scale: TargetScale) -> None:
        grid, scores = _grid(standardised, scale), []
        for targets in grid:
            score = ndtri(standardised.cdf(targets).clamp(0, 1))
            scores.append(score.clamp(-_FARTHEST_PROBIT, _FARTHEST_PROBIT))
            if len(scores) > 1 and score.min() >= _FARTHEST_PROBIT:
                break
        self._knots, self._grid = torch.stack(scores).cummax(0).values, grid[: len(scores)]
        self._std = standardised.variance.sqrt().clamp_min(LEAST_STD)

    def at(self, probits: Tensor) -> Tensor:
        """The quantiles at normal scores [points, rows or 1].

        Beyond an edge they mirror those inside, so that a line between two of them crosses it without bias.
        """
        knots, grid, probits = self._knots, self._grid, probits.to(self._grid)
        edge = probits.clamp(knots[0], knots[-1])
        mirrored = 2 * edge - probits
        inside = mirrored.clamp(knots[0], knots[-1])
        at_edge = read_between(edge, knots, grid)
        return 2 * at_edge - read_between(inside, knots, grid) - (mirrored - inside) * self._std


def latent_quantiles(standardised: Predictive, scale: TargetScale, probits: Tensor) -> Tensor:
    """At the levels that have these normal scores, [probits, rows]."""
    if standardised.keeps_to_support:
        return LatentTable(standardised, scale).at(probits[:, None])
    return standardised.quantile_table(ndtr(probits).tolist())


def mixed_quantiles(tables: Tensor) -> SmoothQuantiles:
    """The equal mixture of distributions, from their quantiles at `DENSE_PROBITS`, [draws, probits, rows]."""
    probits = DENSE_PROBITS.to(tables)
    weights = torch.softmax(-probits.square().repeat(len(tables)) / 2, 0)
    values, order = tables.flatten(0, 1).sort(0)
    scores = ndtri((weights[order].cumsum(0) - weights[order] / 2).clamp(0, 1))
    quantiles = read_between(probits[:, None].expand(-1, values.shape[1]), scores, values)
    return SmoothQuantiles(ndtr(probits).tolist(), quantiles)
