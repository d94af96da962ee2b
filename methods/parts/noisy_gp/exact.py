"""An exact Gaussian process in which each row has a noise of its own.

With r the rows' noise variances, K = k(X, X) + diag(r), and a constant prior mean m:

    mean = m + k(x, X) K⁻¹ (y − m)        the variance that the rows explain = k(x, X) K⁻¹ k(X, x)
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from methods.core.batch import Batch
from methods.core.method import BatchMethod, State
from methods.core.noise import Noise
from methods.core.rows import TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.parts.gp.prior import GpPrior, default_steps, gaussian_log_density
from search_spaces.shared import GradientConfig
from search_spaces.shared_gp import KernelConfig
from search_spaces.shared_noisy_gp import NoisyGpConfig
from search_spaces.space import Shape

NoisyConfigT = TypeVar("NoisyConfigT", bound=NoisyGpConfig)

# A kernel makes several temporaries of its result's size.
ROWS_AT_ONCE = 128


class NoisyGp(BatchMethod[NoisyConfigT]):
    # A saved model holds these buffers side by side, under the name of the first.
    saved_together: ClassVar[tuple[tuple[str, ...], ...]] = (("x", "x_std"),)

    x: Tensor
    x_std: Tensor
    y: Tensor
    points: Batch
    cholesky: Tensor
    weights: Tensor

    def __init__(self, config: NoisyConfigT, shape: Shape, seed: int, kernel: KernelConfig) -> None:
        super().__init__(config, shape, seed)
        self.prior = GpPrior(kernel, shape.features)
        for name in itertools.chain(*self.saved_together, ["y"]):
            self.register_buffer(name, torch.empty(0))
        for name in ("cholesky", "weights"):
            self.register_buffer(name, torch.empty(0), persistent=False)

    @property
    def training_rows(self) -> Batch:
        numbers = torch.arange(len(self.y), device=self.y.device)
        return Batch(self.x, self.y, x_std=self.x_std, row_numbers=numbers)

    @abstractmethod
    def embed(self, batch: Batch) -> tuple[Batch, Tensor]:
        """The points that the kernel compares, and r [rows]."""

    def covariance(self, points: Batch, others: Batch) -> Tensor:
        """[points, others]. No row of `others` affects another."""
        return self.prior.covariance(points.x, others.x)

    def log_evidence(self, points: Batch, row_noise: Tensor, y: Tensor) -> Tensor:
        covariance = self.covariance(points, points) + row_noise.diag()
        return gaussian_log_density(covariance, y - self.prior.mean.constant)

    def loss(self, batch: Batch, noise: Noise) -> Tensor:
        """One number, because the marginal likelihood is no sum over rows."""
        batch = batch.double()
        return -self.log_evidence(*self.embed(batch), batch.y)

    def start(self, data: TrialData, trainer: Trainer) -> None:
        """Keep the rows, and start the kernel as a plain GP's."""
        rows = trainer.batch(data.train).double()
        self.x, self.x_std, self.y = rows.x, rows.x_std_or_zero, rows.y
        self.prior.start_at_best_evidence(data.train, self.seed)

    def descend(self, data: TrialData, trainer: Trainer, name: str = "train", share: float = 1) -> None:
        """Maximise the marginal likelihood, for `share` of the steps."""
        rows = len(data.train)
        steps = self.config.max_steps or default_steps(rows)
        epochs = min(trainer.epochs, steps / math.ceil(rows / self.config.kernel_rows))
        config = GradientConfig(lr=self.config.lr, batch_size=self.config.kernel_rows)
        trainer.run(self, data, BatchStage(name, self.loss, config, max(1, int(share * epochs))))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        self.start(data, trainer)
        self.descend(data, trainer)

    @torch.no_grad()
    def derive_from_state(self) -> None:
        """Condition on the rows."""
        self.points, row_noise = self.embed(self.training_rows)
        covariance = self.x.new_empty(len(self.x), len(self.x))
        for block, some in zip(covariance.split(ROWS_AT_ONCE), self.points.split(ROWS_AT_ONCE), strict=True):
            block.copy_(self.covariance(some, self.points))
        covariance.diagonal().add_(row_noise)
        # In place, which the transpose's layout allows: at the row limit, a copy takes 200 MB.
        self.cholesky = torch.linalg.cholesky(covariance.mT, out=covariance.mT)
        whitened = self._whiten((self.y - self.prior.mean.constant)[:, None])
        self.weights = torch.linalg.solve_triangular(self.cholesky.mT, whitened, upper=True)[:, 0]

    def export_state(self) -> State:
        state = super().export_state()
        for names in self.saved_together:
            state[names[0]] = np.concatenate([state.pop(name) for name in names], axis=-1)
        return state

    def import_state(self, state: Mapping[str, Tensor]) -> None:
        state = dict(state)
        for names in self.saved_together:
            state.update(zip(names, state[names[0]].tensor_split(len(names), dim=-1), strict=True))
        super().import_state(state)

    def _whiten(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.cholesky, columns, upper=False)

    def posterior(self, points: Batch, prior_variance: Tensor) -> tuple[Tensor, Tensor]:
        """The function's mean and variance, each [rows]."""
        covariance = torch.cat([self.covariance(self.points, some) for some in points.split(ROWS_AT_ONCE)], 1)
        explained = self._whiten(covariance).square().sum(0)
        return self.prior.mean.constant + self.weights @ covariance, (prior_variance - explained).clamp_min(0)
