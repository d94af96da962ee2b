"""From the standardised, and perhaps logarithmic, target back to the user's units."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor

from methods.core.predictive.base import Predictive
from methods.core.predictive.by_row import ByRow
from methods.core.predictive.censored import Censored, CensoredPool
from methods.core.predictive.pool import LinearPool
from methods.core.predictive.transformed import Affine, Transformed
from search_spaces.target import Support, TargetScale

# The edges of the CRPS integral's panels, in standard deviations: narrow in the middle, for sharp modes.
_PANEL_EDGES = 8 * np.sinh(np.linspace(-2.5, 2.5, 49)) / np.sinh(2.5)
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(3)


def in_units(standardised: Predictive, scale: TargetScale) -> Transformed:
    """The one way out to the user, so nothing impossible passes it."""
    found = uncensored(standardised, scale)
    if scale.support == Support():
        return found
    # A row is read in the same way, whether or not its neighbours are noisy or have an empty cell.
    while isinstance(standardised, ByRow):
        standardised = standardised.plain
    is_pooled = standardised.keeps_to_support and isinstance(standardised, LinearPool)
    return CensoredPool(found, scale) if is_pooled else Censored(found, scale)


def uncensored(standardised: Predictive, scale: TargetScale) -> Transformed:
    if scale.transform is None:
        return Affine(standardised, scale.mean, scale.std)
    return Exponentiated(standardised, scale)


class Exponentiated(Transformed):
    """The distribution of exp(mean + std · Z) − offset. The variance is split in the same shares as Z's."""

    def __init__(self, base: Predictive, scale: TargetScale) -> None:
        super().__init__(base)
        self._scale = scale
        self._logarithm = Affine(base, scale.mean, scale.std)
        first, second = self._logarithm.log_mgf(1), self._logarithm.log_mgf(2)
        self.mean = first.exp() - scale.offset
        self.variance = base.variance
        if base.has_spread:
            self.variance = (2 * first).exp() * (second - 2 * first).expm1().clamp_min(0)
        shares = {name: (part / base.variance).nan_to_num(0) for name, part in base.parts.items()}
        self.set_parts({name: share * self.variance for name, share in shares.items()})

    def _log(self, y: Tensor) -> Tensor:
        return (y + self._scale.offset).clamp_min(torch.finfo(y.dtype).tiny).log()

    def forward(self, z: Tensor) -> Tensor:
        return self._logarithm.forward(z).exp() - self._scale.offset

    def inverse(self, y: Tensor) -> Tensor:
        return self._logarithm.inverse(self._log(y))

    def log_slope(self, y: Tensor) -> Tensor:
        return self._log(y) + math.log(self._scale.std)

    def crps(self, y: Tensor) -> Tensor:
        """∫(F(u) − 1[u ≥ log y])² eᵘ du, by Gauss-Legendre on panels, one of which ends at y."""
        if not self.has_spread:
            return (y - self.mean).abs()
        logarithm, log_y = self._logarithm, self._log(y)
        std = logarithm.variance.sqrt()
        edges = [logarithm.mean + edge * std for edge in _PANEL_EDGES]
        cut = log_y.clamp(edges[0], edges[-1])
        total = (log_y.exp() - cut.exp()).abs()
        for start, stop in itertools.pairwise(torch.stack([*edges, cut]).sort(0).values):
            half_width = (stop - start) / 2
            step = (start >= cut).double()
            for node, weight in zip(_NODES, _NODE_WEIGHTS, strict=True):
                u = start + half_width * (1 + node)
                total = total + weight * half_width * (logarithm.cdf(u) - step).square() * u.exp()
        return total
