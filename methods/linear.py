"""Bayesian linear regression with unknown noise (Gelman et al. 2013, chapter 14).

    slopes | σ² ~ N(0, σ²·s²·I),   a flat prior on the intercept,   p(σ²) ∝ 1/σ²

With centred rows and A = XᵀX + I/s², the slopes' mean is A⁻¹Xᵀy, and a new row's target is Student's t with
n − 1 degrees of freedom and variance E[σ²]·(1 + 1/n + xᵀA⁻¹x).
"""

import torch
from torch import Tensor, nn

from methods.core.likelihood import MIN_STD
from methods.core.method import Method
from methods.core.predictive.student_t import StudentT
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.running.trainable import make_trainable
from search_spaces.linear import LinearConfig
from search_spaces.space import Shape


class Linear(Method[LinearConfig]):
    def __init__(self, config: LinearConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.centre: Tensor = nn.Buffer(torch.zeros(()))
        self.intercept: Tensor = nn.Buffer(torch.zeros(()))
        self.slopes: Tensor = nn.Buffer(torch.zeros(()))
        self.cholesky: Tensor = nn.Buffer(torch.zeros(()))
        self.noise_variance: Tensor = nn.Buffer(torch.zeros(()))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        x, y = (
            torch.tensor(values, dtype=torch.float64, device=trainer.device)
            for values in (data.train.x, data.train.y)
        )
        self.centre, self.intercept = x.mean(0), y.mean()
        x, y = x - self.centre, y - self.intercept
        precision = self.config.prior_scale**-2
        self.cholesky = torch.linalg.cholesky(x.T @ x + precision * torch.eye(x.shape[1]).to(x))
        self.slopes = torch.cholesky_solve((x.T @ y)[:, None], self.cholesky)[:, 0]
        squares = (y - x @ self.slopes).square().sum() + precision * self.slopes.square().sum()
        self.noise_variance = (squares / (len(y) - 3)).clamp_min(MIN_STD**2)

    def predict(self, x: Tensor) -> StudentT:
        x, rows = x - self.centre, self.shape.rows
        leverage = torch.linalg.solve_triangular(self.cholesky, x.T, upper=False).square().sum(0) + 1 / rows
        mean = self.intercept + x @ self.slopes
        noise = self.noise_variance.expand_as(mean)
        return StudentT(mean, noise * leverage, noise, torch.full_like(mean, rows - 1))


trainable = make_trainable(Linear, LinearConfig)
