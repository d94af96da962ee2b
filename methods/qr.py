"""Quantile regression (Koenker and Bassett 1978; appendix, equations 69 to 71).

    loss = mean over rows and levels τ of max(τe, (τ − 1)e),    e = y − q_τ(x)

The network gives the middle quantile and the positive gaps between neighbours, so quantiles never cross.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from methods.core.backbones import Network
from methods.core.gaussian import MIN_STD
from methods.core.method import Method
from methods.core.noise import Noise
from methods.core.predictive.quantiles import Quantiles
from methods.core.rows import TrialData
from methods.core.stage import Stage
from methods.core.training import Trainer
from methods.running.trainable import make_trainable
from search_spaces.qr import QrConfig
from search_spaces.space import Shape


class QuantileNetwork(nn.Module):
    levels: Tensor

    def __init__(self, config: QrConfig, shape: Shape | int) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("levels", torch.tensor(config.levels), persistent=False)
        self.body = Network(config, shape, len(config.levels))

    def forward(self, x: Tensor) -> Tensor:
        """[rows, levels]. Gaps are in steps of the levels' probits, so equal outputs give a Gaussian."""
        outputs = self.body(x)
        gaps = (functional.softplus(outputs[:, 1:]) + MIN_STD) * torch.special.ndtri(self.levels).diff()
        heights = functional.pad(gaps.cumsum(1), (1, 0))
        return outputs[:, :1] + (heights - heights[:, len(self.levels) // 2, None])

    def loss(self, x: Tensor, y: Tensor, noise: Noise) -> Tensor:
        error = y[:, None] - self(x)
        return torch.maximum(self.levels * error, (self.levels - 1) * error).mean()

    def predict(self, x: Tensor) -> Quantiles:
        return Quantiles(self.config.levels, self(x).T, aleatoric=True)


class Qr(Method[QrConfig]):
    def __init__(self, config: QrConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = QuantileNetwork(config, shape)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        trainer.run(self, data, Stage("train", self.network.loss, self.config, trainer.epochs, self.predict))

    def predict(self, x: Tensor) -> Quantiles:
        return self.network.predict(x)


trainable = make_trainable(Qr, QrConfig)
