"""An exact Gaussian process in which each row has a noise of its own.

With r the rows' noise variances, K = k(X, X) + diag(r), and a constant prior mean m:

    mean = m + k(x, X) K⁻¹ (y − m)        the variance that the rows explain = k(x, X) K⁻¹ k(X, x)
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor

from methods.core.method import Method
from methods.core.noise import Noise
from methods.core.rows import Rows, TrialData
from methods.core.stage import Stage
from methods.core.training import Trainer
from methods.parts.gp.prior import GpPrior, gaussian_log_density
from search_spaces.shared import GradientConfig
from search_spaces.shared_gp import KernelConfig
from search_spaces.shared_noisy_gp import NoisyGpConfig
from search_spaces.space import Shape

NoisyConfigT = TypeVar("NoisyConfigT", bound=NoisyGpConfig)

# A kernel makes several temporaries of its result's size.
ROWS_AT_ONCE = 128


class NoisyGp(Method[NoisyConfigT]):
    x: Tensor
    y: Tensor
    points: Tensor
    cholesky: Tensor
    weights: Tensor

    def __init__(self, config: NoisyConfigT, shape: Shape, seed: int, kernel: KernelConfig) -> None:
        super().__init__(config, shape, seed)
        self.prior = GpPrior(kernel, shape.features)
        for name in ("x", "y"):
            self.register_buffer(name, torch.empty(0))
        # Cheaper to recompute than to store.
        for name in ("points", "cholesky", "weights"):
            self.register_buffer(name, torch.empty(0), persistent=False)

    @abstractmethod
    def embed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The points that the kernel compares [rows, ·], and r [rows]."""

    def covariance(self, points: Tensor, others: Tensor) -> Tensor:
        """[points, others]. No row of `others` affects another."""
        return self.prior.covariance(points, others)

    def log_evidence(self, points: Tensor, row_noise: Tensor, y: Tensor) -> Tensor:
        covariance = self.covariance(points, points) + row_noise.diag()
        return gaussian_log_density(covariance, y - self.prior.mean.constant)

    def loss(self, x: Tensor, y: Tensor, noise: Noise) -> Tensor:
        return -self.log_evidence(*self.embed(x.double()), y.double())

    def start(self, data: TrialData, trainer: Trainer) -> None:
        """Keep the rows, and start the kernel as a plain GP's."""
        self.x, self.y = (tensor.double() for tensor in trainer.tensors(data.train))
        features = data.train.x[:, : self.shape.features]
        self.prior.start_at_best_evidence(replace(data.train, x=features), self.seed)

    def descend(self, data: TrialData, trainer: Trainer, name: str = "train", share: float = 1) -> None:
        """On the rows that are kept, for `share` of the steps."""
        rows = Rows(self.x.float().cpu().numpy(), data.train.y)
        steps = self.config.max_steps or round(50 * min(max(500 / len(rows), 1), 2) ** 2)
        epochs = min(trainer.epochs, steps / math.ceil(len(rows) / self.config.kernel_rows))
        config = GradientConfig(lr=self.config.lr, batch_size=self.config.kernel_rows)
        stage = Stage(name, self.loss, config, max(1, int(share * epochs)))
        trainer.run(self, replace(data, train=rows), stage)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        self.start(data, trainer)
        self.descend(data, trainer)

    @torch.no_grad()
    def condition(self) -> None:
        self.points, row_noise = self.embed(self.x)
        covariance = self.x.new_empty(len(self.x), len(self.x))
        for block, some in zip(covariance.split(ROWS_AT_ONCE), self.points.split(ROWS_AT_ONCE), strict=True):
            block.copy_(self.covariance(some, self.points))
        covariance.diagonal().add_(row_noise)
        # In place, which the transpose's layout allows: at the row limit, a copy takes 200 MB.
        self.cholesky = torch.linalg.cholesky(covariance.mT, out=covariance.mT)
        whitened = self._whiten((self.y - self.prior.mean.constant)[:, None])
        self.weights = torch.linalg.solve_triangular(self.cholesky.mT, whitened, upper=True)[:, 0]

    def import_state(self, state: Mapping[str, Tensor]) -> None:
        super().import_state(state)
        self.condition()

    def _whiten(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.cholesky, columns, upper=False)

    def posterior(self, points: Tensor, prior_variance: Tensor) -> tuple[Tensor, Tensor]:
        """The function's mean and variance, each [rows]."""
        covariance = torch.cat([self.covariance(self.points, some) for some in points.split(ROWS_AT_ONCE)], 1)
        explained = self._whiten(covariance).square().sum(0)
        return self.prior.mean.constant + self.weights @ covariance, (prior_variance - explained).clamp_min(0)
