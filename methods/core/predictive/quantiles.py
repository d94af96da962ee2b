import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from methods.core.predictive.base import Predictive

# Stands for infinity on the probit scale: the normal density there is 0 in float64.
_FAR = 40.0
_LEAST_SLOPE = 1e-15


def _density(z: Tensor) -> Tensor:
    return torch.exp(-0.5 * z.square()) / math.sqrt(2 * math.pi)


class Quantiles(Predictive):
    """The distribution with rising `values` [levels, rows] at two or more rising `levels`.

    It is that of Q(Z) for a standard normal Z, where Q is linear between the probits of the levels, and
    its outer pieces go on for ever. So a Gaussian's quantiles give back that Gaussian. The moments and
    the CRPS are exact sums over the pieces.
    """

    def __init__(self, levels: Sequence[float], values: Tensor, aleatoric: bool = False) -> None:
        self.levels, self.values = levels, values.double()
        self._probits = ndtri(self.values.new_tensor(levels))
        self._slopes = self.values.diff(dim=0) / self._probits.diff()[:, None]
        self._intercepts = self.values[:-1] - self._slopes * self._probits[:-1, None]
        far = self._probits.new_tensor([_FAR])
        self._edges = edges = torch.cat([-far, self._probits[1:-1], far])[:, None]

        # The integrals of φ, zφ and z²φ over each piece.
        mass, first = ndtr(edges).diff(dim=0), -_density(edges).diff(dim=0)
        second = mass - (edges * _density(edges)).diff(dim=0)
        self.mean = (self._intercepts * mass + self._slopes * first).sum(0)
        offsets, slopes = self._intercepts - self.mean, self._slopes
        self.variance = (offsets**2 * mass + 2 * offsets * slopes * first + slopes**2 * second).sum(0)
        if aleatoric:
            self.aleatoric_variance = self.variance

    def quantiles(self, probabilities: Tensor) -> Tensor:
        """[probabilities, rows]."""
        z = ndtri(probabilities)
        piece = torch.searchsorted(self._probits[1:-1], z, right=True)
        return self.values[piece] + self._slopes[piece] * (z - self._probits[piece])[:, None]

    def quantile(self, probability: float) -> Tensor:
        return self.quantiles(self.values.new_tensor([probability]))[0]

    def quantile_table(self, probabilities: Sequence[float]) -> Tensor:
        return self.quantiles(self.values.new_tensor(probabilities))

    def log_mgf(self, t: float) -> Tensor:
        """Each piece is part of a lognormal: exp(ta + t²b²/2) · [Φ(z − tb)] between its edges."""
        tilt = t * self._slopes
        mass = ndtr(self._edges[1:] - tilt) - ndtr(self._edges[:-1] - tilt)
        return (t * self._intercepts + tilt.square() / 2 + mass.clamp_min(0).log()).logsumexp(0)

    def _probit_of(self, y: Tensor) -> Tensor:
        piece = (self.values[1:-1] <= y).sum(0, keepdim=True)
        z = (y - self._intercepts.gather(0, piece)[0]) / self._slopes.gather(0, piece)[0]
        # 0/0 is y at the value of a flat last piece.
        return z.nan_to_num(_FAR).clamp(-_FAR, _FAR)

    def cdf(self, y: Tensor) -> Tensor:
        return ndtr(self._probit_of(y))

    def crps(self, y: Tensor) -> Tensor:
        """Twice the pinball loss over all levels: 2 ∫ (1[Q > y] − Φ)(Q − y) φ dz."""
        edges, offsets, slopes = self._edges, self._intercepts - y, self._slopes
        above = torch.maximum(edges, self._probit_of(y))
        of_one = ndtr(above) - ndtr(edges).square() / 2
        of_z = (
            _density(edges) * ndtr(edges)
            - ndtr(math.sqrt(2) * edges) / (2 * math.sqrt(math.pi))
            - _density(above)
        )
        return 2 * (offsets * of_one.diff(dim=0) + slopes * of_z.diff(dim=0)).sum(0)


class SmoothQuantiles(Quantiles):
    """Quantiles that rise strictly and lie close together, so that they have a density of their own."""

    def log_density(self, y: Tensor) -> Tensor:
        piece = (self.values[1:-1] <= y).sum(0, keepdim=True)
        slope = self._slopes.gather(0, piece)[0].clamp_min(_LEAST_SLOPE)
        z = (y - self._intercepts.gather(0, piece)[0]) / slope
        return -(z.square() + math.log(2 * math.pi)) / 2 - slope.log()

    def sample(self, count: int, rng: np.random.Generator) -> Tensor:
        z = self.values.new_tensor(rng.standard_normal((len(self.mean), count))).T.contiguous()
        piece = torch.searchsorted(self._probits[1:-1], z, right=True)
        return self._intercepts.gather(0, piece) + self._slopes.gather(0, piece) * z
