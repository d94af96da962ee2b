"""Mean-field Gaussian weights in an image trunk's last blocks."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from methods.core.batch import Batch
from methods.core.last_blocks import LastBlocks
from methods.core.noise import Noise
from search_spaces.shared import BnnConfig


def gaussian_kls(means: Tensor, stds: Tensor, config: BnnConfig) -> Tensor:
    """Each weight's KL(q ‖ prior)."""
    ratios, gaps = stds / config.prior_std, (means - config.prior_mean) / config.prior_std
    return 0.5 * (torch.addcmul(gaps.square(), ratios, ratios) - 1) - ratios.log()


class VariationalBlocks(nn.Module):
    """W = the trunk's own weight + softplus(ρ)·ε.

    bayesian-torch's convolutions would replace the trunk's, with their pretrained weights, padding and pace.
    """

    def __init__(self, config: BnnConfig, blocks: LastBlocks) -> None:
        super().__init__()
        self.config, self.blocks = config, blocks
        self.rhos = nn.ParameterList(torch.full_like(weight, config.rho_init) for weight in blocks.weights())

    def _posteriors(self) -> list[tuple[Tensor, Tensor]]:
        """Each tensor's means and stds, in the trunk's dtype."""
        pairs = zip(self.blocks.weights(), self.rhos, strict=True)
        return [(means, functional.softplus(rho).to(means.dtype)) for means, rho in pairs]

    def _draws(self, noise: Noise, samples: int) -> Iterator[tuple[Tensor, ...]]:
        """Two at a time, which a prediction makes opposite: a block may have millions of weights."""
        posteriors = self._posteriors()
        for done in range(0, samples, 2):
            count = min(2, samples - done)
            drawn = [
                torch.addcmul(means, stds, noise.shared_normal(count, *means.shape).to(means.dtype))
                for means, stds in posteriors
            ]
            yield from zip(*drawn, strict=True)

    def forward(self, batch: Batch, noise: Noise, samples: int) -> Tensor:
        """The embedding's features, [samples, rows, size]. The earlier blocks run once."""
        maps = self.blocks.maps(batch)
        return torch.stack([self.blocks.features(batch, maps, own) for own in self._draws(noise, samples)])

    def summed_mean_kls(self) -> Tensor:
        return torch.stack([gaussian_kls(*own, self.config).mean() for own in self._posteriors()]).sum()
