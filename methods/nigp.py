"""The noisy-input Gaussian process (McHutchon and Rasmussen 2011).

To first order, input noise of covariance S is output noise that grows with the slope of the posterior mean:

    a row's noise variance = σ² + ∇μ(x)ᵀ S ∇μ(x)

The slopes depend on the fit, so it goes in rounds: maximise the marginal likelihood with the slopes held,
then take the new slopes. S is diagonal. Features with no given std get a learnt one, the same for all rows.
"""

import math

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.devices import outside_inference_mode
from methods.core.predictive.normal import Normal
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.parts.noisy_gp.exact import NoisyGp
from methods.running.trainable import make_trainable
from search_spaces.nigp import NigpConfig
from search_spaces.space import Shape

_START_STD = 0.05


class Nigp(NoisyGp[NigpConfig]):
    saved_together = (("x", "x_std", "training_slopes"),)

    def __init__(self, config: NigpConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed, config)
        self.log_std = nn.Parameter(torch.full((shape.features,), math.log(_START_STD), dtype=torch.float64))
        self.training_slopes: Tensor = nn.Buffer(torch.empty(0))
        self.is_learnt: Tensor = nn.Buffer(
            torch.tensor([i not in shape.noisy for i in range(shape.features)])
        )

    @property
    def learnt_std(self) -> Tensor:
        """[features], 0 for those whose std was given."""
        return self.log_std.exp() * self.is_learnt

    def propagated(self, std: Tensor, slopes: Tensor) -> Tensor:
        # A given std is the row's whole noise, so it replaces the learnt one.
        variance = torch.where(std > 0, std, self.learnt_std).square().clamp_max(self.config.max_std**2)
        return (variance * slopes.square()).sum(-1)

    def embed(self, batch: Batch) -> tuple[Batch, Tensor]:
        slopes = self.training_slopes[batch.row_numbers]
        return batch, self.prior.noise_variance + self.propagated(batch.x_std_or_zero, slopes)

    def slopes(self, features: Tensor) -> Tensor:
        """∇μ, [rows, features]."""
        alpha = torch.linalg.solve_triangular(self.cholesky.mT, self.weights[:, None], upper=True)[:, 0]
        with outside_inference_mode(), torch.enable_grad():
            blocks = [some.detach().clone().requires_grad_() for some in features.split(self.rows_at_once)]
            totals = ((alpha @ self.prior.covariance(self.x, some)).sum() for some in blocks)
            return torch.cat([torch.autograd.grad(*pair)[0] for pair in zip(totals, blocks, strict=True)])

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        self.start(data, trainer)
        # With no slopes yet, the first fit is a plain GP's.
        self.training_slopes = torch.zeros_like(self.x)
        share = 1 / (self.config.rounds + 1)
        self.descend(data, trainer, "plain", share)
        for number in range(1, self.config.rounds + 1):
            self.derive_from_state()
            self.training_slopes = self.slopes(self.x)
            self.cholesky = self.x.new_empty(0)
            self.descend(data, trainer, f"round{number}", share)

    def predict_batch(self, batch: Batch) -> Normal:
        mean, variance = self.posterior(batch, self.prior.variance(batch.x))
        propagated = self.propagated(batch.x_std_or_zero, self.slopes(batch.x))
        return Normal(mean, epistemic=variance, aleatoric=self.prior.noise_variance, propagated=propagated)


trainable = make_trainable(Nigp, NigpConfig)
