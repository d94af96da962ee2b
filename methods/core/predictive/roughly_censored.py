import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.special import ndtr

from methods.core.predictive.base import Predictive
from methods.core.predictive.transformed import Affine


def _squared_cdf_below(z: Tensor) -> Tensor:
    """∫Φ² up to z."""
    density = torch.exp(-z.square() / 2) / math.sqrt(2 * math.pi)
    return (z * ndtr(z) + 2 * density) * ndtr(z) - ndtr(math.sqrt(2) * z) / math.sqrt(math.pi)


class RoughlyCensored(Affine):
    """For choosing an epoch, where `Censored` would be slow: what lies beyond an edge does not count.

    Args:
        edges: Each bound, with 1 for a lower and −1 for an upper one.
    """

    def __init__(self, base: Predictive, edges: Sequence[tuple[float, int]]) -> None:
        super().__init__(base, 0.0, 1.0)
        self._edges = edges
        self.mean = self._clipped(base.mean)

    def _clipped(self, y: Tensor) -> Tensor:
        for edge, side in self._edges:
            y = y.clamp_min(edge) if side > 0 else y.clamp_max(edge)
        return y

    def interval(self, level: float) -> tuple[Tensor, Tensor]:
        lower, upper = self.base.interval(level)
        return self._clipped(lower), self._clipped(upper)

    def rough_crps(self, y: Tensor) -> Tensor:
        """An edge cuts a row's CRPS in two. The lesser part is taken from the Gaussian with its moments."""
        crps, std = self.base.rough_crps(self._clipped(y)), self.variance.sqrt()
        for edge, side in self._edges:
            z = side * (edge - self.base.mean) / std
            lesser = std * _squared_cdf_below(-z.abs())
            crps = crps - torch.where(z < 0, lesser, self.base.rough_crps(torch.full_like(y, edge)) - lesser)
        return crps
