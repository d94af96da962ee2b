"""A Gaussian process whose kernel compares Gaussian inputs: k = s² exp(−Σ over the features of a cost).

A cost is in units of the feature's lengthscale. Where neither input has noise it is d²/2, the RBF kernel's.
"""

from abc import abstractmethod

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from methods.core.batch import Batch
from methods.parts.noisy_gp.exact import NoisyConfigT, NoisyGp
from search_spaces.shared_gp import KernelConfig
from search_spaces.space import Shape

_COSTS_AT_ONCE = 2**18


class DistributionGp(NoisyGp[NoisyConfigT]):
    def __init__(self, config: NoisyConfigT, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed, KernelConfig(kernel="rbf", ard=config.ard))

    @abstractmethod
    def cost(self, squared_gap: Tensor, variance: Tensor, other_variance: Tensor) -> Tensor:
        """Elementwise, from the gap between two means and each input's variance."""

    def in_lengthscales(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The means and the variances, each [features, rows]."""
        lengthscale = self.prior.kernel.base_kernel.lengthscale
        return (batch.x / lengthscale).T, (batch.x_std_or_zero / lengthscale).T.square()

    def _total_cost(self, mean: Tensor, variance: Tensor, other: Tensor, other_variance: Tensor) -> Tensor:
        squared_gap = (mean[:, :, None] - other[:, None]).square()
        return self.cost(squared_gap, variance[:, :, None], other_variance[:, None]).sum(0)

    def _noisy_features(self, points: Batch, others: Batch) -> list[int]:
        if self.training:
            return list(self.shape.noisy)
        # A new row may have noise where no training row had.
        return torch.cat([points.x_std_or_zero, others.x_std_or_zero]).any(0).nonzero()[:, 0].tolist()

    def correlation(self, points: Batch, others: Batch) -> Tensor:
        """k / s², [points, others]."""
        noisy = self._noisy_features(points, others)
        exact = [feature for feature in range(self.shape.features) if feature not in noisy]
        mean, variance = self.in_lengthscales(points)
        other, other_variance = self.in_lengthscales(others)
        # The features without noise need only a matrix product.
        total = self.prior.kernel.base_kernel.covar_dist(mean[exact].T, other[exact].T, square_dist=True) / 2
        rows = max(1, _COSTS_AT_ONCE // max(1, len(noisy) * len(others)))
        against = other[noisy], other_variance[noisy]
        # Recomputed in the backward pass, so that memory does not grow with the features.
        costs = [
            checkpoint(self._total_cost, *block, *against, use_reentrant=False, preserve_rng_state=False)
            if self.training
            else self._total_cost(*block, *against)
            for block in zip(mean[noisy].split(rows, 1), variance[noisy].split(rows, 1), strict=True)
        ]
        return torch.exp(-total - torch.cat(costs))

    def covariance(self, points: Batch, others: Batch) -> Tensor:
        return self.prior.kernel.outputscale * self.correlation(points, others)
