"""A network of the middle quantile and the positive gaps between neighbours, so quantiles never cross."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from methods.core.backbones import Network
from methods.core.batch import Batch, Inputs
from methods.core.likelihood import MIN_STD
from methods.core.loss import Loss
from methods.core.noise import Noise
from methods.core.predictive.quantiles import Quantiles
from search_spaces.qr import QrConfig
from search_spaces.space import Shape


class QuantileNetwork(nn.Module):
    def __init__(self, config: QrConfig, shape: Shape | int) -> None:
        super().__init__()
        self.config = config
        self.levels: Tensor = nn.Buffer(torch.tensor(config.levels), persistent=False)
        self.body = Network(config, shape, len(config.levels))

    def forward(self, x: Inputs) -> Tensor:
        """[rows, levels]. Gaps are in steps of the levels' probits, so equal outputs give a Gaussian."""
        outputs = self.body(x)
        gaps = (functional.softplus(outputs[:, 1:]) + MIN_STD) * torch.special.ndtri(self.levels).diff()
        heights = functional.pad(gaps.cumsum(1), (1, 0))
        return outputs[:, :1] + (heights - heights[:, len(self.levels) // 2, None])

    def loss(self, batch: Batch, noise: Noise) -> Loss:
        """The pinball loss, averaged over the levels."""
        error = batch.y[:, None] - self(batch)
        return Loss(torch.maximum(self.levels * error, (self.levels - 1) * error).mean(1))

    def predict(self, x: Inputs) -> Quantiles:
        return Quantiles(self.config.levels, self(x).T, aleatoric=True)
