"""An exact Gaussian process (Rasmussen and Williams 2006; appendix, equations 52 to 60).

With K = k(X, X) + σ²I and a constant prior mean m:

    mean = m + k(x, X) K⁻¹ (y − m)        epistemic variance = k(x, x) − k(x, X) K⁻¹ k(X, x)

The kernel, m and σ maximise the marginal likelihood.
"""

from dataclasses import replace

import torch
from torch import Tensor

from methods.core.kernel_posterior import KernelPosterior
from methods.core.method import Method
from methods.core.noise import Noise
from methods.core.predictive.normal import Normal
from methods.core.rows import TrialData
from methods.core.stage import Stage
from methods.core.training import Trainer
from methods.parts.gp.prior import GpPrior, at_most, default_steps
from methods.running.trainable import make_trainable
from search_spaces.gp import GpConfig
from search_spaces.shared import GradientConfig
from search_spaces.space import Shape

_COLUMNS_AT_ONCE = 512


class Gp(Method[GpConfig]):
    x: Tensor
    y: Tensor
    cholesky: Tensor
    weights: Tensor

    def __init__(self, config: GpConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.prior = GpPrior(config, shape.features)
        self.register_buffer("x", torch.empty(0))
        self.register_buffer("y", torch.empty(0))
        self.register_buffer("cholesky", torch.empty(0), persistent=False)
        self.register_buffer("weights", torch.empty(0), persistent=False)

    def loss(self, x: Tensor, y: Tensor, noise: Noise) -> Tensor:
        return -self.prior.log_evidence(x.double(), y.double())

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        rows = at_most(data.train, self.config.kernel_rows, self.seed)
        self.prior.start_at_best_evidence(rows, self.seed)
        full_batch = GradientConfig(lr=self.config.lr, batch_size=len(rows))
        epochs = min(trainer.epochs, self.config.max_epochs or default_steps(len(rows)))
        trainer.run(self, replace(data, train=rows), Stage("train", self.loss, full_batch, epochs))
        self.x, self.y = trainer.tensors(data.train)

    @torch.no_grad()
    def derive_from_state(self) -> None:
        """Condition on the rows."""
        covariance = self.x.new_empty(len(self.x), len(self.x))
        # In blocks, because a kernel makes several temporaries of its result's size.
        blocks = covariance.split(_COLUMNS_AT_ONCE, 1)
        for block, x in zip(blocks, self.x.split(_COLUMNS_AT_ONCE), strict=True):
            block.copy_(self.prior.covariance(self.x, x))
        covariance.diagonal().add_(self.prior.noise_variance)
        self.cholesky = torch.linalg.cholesky(covariance)
        self.weights = self._whiten((self.y - self.prior.mean(self.x))[:, None])[:, 0]

    def _whiten(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.cholesky, columns, upper=False)

    def kernel_posterior(self) -> KernelPosterior:
        return self.prior.posterior(self.x, self.cholesky, self.weights)

    def predict(self, x: Tensor) -> Normal:
        whitened = self._whiten(self.prior.covariance(self.x, x))
        return Normal(
            self.prior.mean(x) + self.weights @ whitened,
            epistemic=(self.prior.variance(x) - whitened.square().sum(0)).clamp_min(0),
            aleatoric=self.prior.noise_variance,
        )


trainable = make_trainable(Gp, GpConfig)
