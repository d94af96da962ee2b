"""Bayesian linear regression with unknown noise (Gelman et al. 2013, chapter 14).

    slopes | σ² ~ N(0, σ²·s²·I),   a flat prior on the intercept,   p(σ²) ∝ 1/σ²

With centred rows and A = XᵀX + I/s², the slopes' mean is A⁻¹Xᵀy, and a new row's target is Student's t with
n − 1 degrees of freedom and variance E[σ²]·(1 + 1/n + xᵀA⁻¹x).

s is the ratio of a slope to the noise, so no one value suits all tables: too small a one counts the slopes as
noise. Unless it is given, it maximises the marginal likelihood (MacKay 1992),

    p(y | s) ∝ |s²A|^(−1/2) · S^(−(n − 1)/2),   where S = |y − X·slopes|² + |slopes|²/s².

Rows are weighted by their precision. With known errors that depends on σ², so the two are found in turn.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.label_noise import likeliest_noise, precisions, relative_weights
from methods.core.method import Method
from methods.core.predictive.student_t import StudentT
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.running.trainable import make_trainable
from search_spaces.linear import LinearConfig
from search_spaces.space import Shape

# In standard deviations of the target. The features are float32, so no fit is more exact.
_MIN_STD = 1e-7
_PRIOR_SCALES = torch.logspace(-2, 7, 181, dtype=torch.float64)
# 1/s² stays above this share of XᵀX's largest eigenvalue, so that collinear features can be factorised.
_LEAST_RIDGE = 1e-14
_ROUNDS_WITH_ERRORS = 5


def precision_by_evidence(x: Tensor, y: Tensor) -> float:
    """The 1/s² of the highest marginal likelihood, for centred `x` [rows, features] and `y` [rows]."""
    eigenvalues, axes = torch.linalg.eigh(x.T @ x)
    eigenvalues, along_axes = eigenvalues.clamp_min(0), axes.T @ (x.T @ y)
    precisions = (_PRIOR_SCALES.to(x) ** -2).clamp_min(_LEAST_RIDGE * eigenvalues[-1])
    slopes = along_axes / (eigenvalues + precisions[:, None])
    # S is what the widest prior leaves, plus what each narrower one adds. Taken from |y|², it would cancel.
    least = (y - x @ (axes @ slopes[-1])).square().sum() + precisions[-1] * slopes[-1].square().sum()
    squares = least + (slopes[-1] - slopes) @ along_axes
    cost = (eigenvalues / precisions[:, None]).log1p().sum(1) + (len(y) - 1) * squares.log()
    return float(precisions[cost.argmin()])


class Linear(Method[LinearConfig]):
    def __init__(self, config: LinearConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.centre: Tensor = nn.Buffer(torch.zeros(()))
        self.intercept: Tensor = nn.Buffer(torch.zeros(()))
        self.slopes: Tensor = nn.Buffer(torch.zeros(()))
        self.cholesky: Tensor = nn.Buffer(torch.zeros(()))
        self.noise_variance: Tensor = nn.Buffer(torch.zeros(()))
        self.total_weight: Tensor = nn.Buffer(torch.zeros(()))

    def import_state(self, state: Mapping[str, Tensor]) -> None:
        super().import_state({"total_weight": torch.tensor(float(self.shape.rows)), **state})

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        rows = Batch.of(data.train, trainer.device, torch.float64)
        self._solve(rows, relative_weights(rows))
        for _ in range(0 if rows.y_std is None else _ROUNDS_WITH_ERRORS):
            residuals = rows.y - self.intercept - (rows.x - self.centre) @ self.slopes
            noise_variance = likeliest_noise(residuals.square(), rows)
            self._solve(rows, noise_variance * precisions(noise_variance, rows))
            self.noise_variance = noise_variance

    def _solve(self, rows: Batch, weight: Tensor) -> None:
        """For rows whose noise variance is σ² / `weight`."""
        self.total_weight = weight.sum()
        self.centre, self.intercept = weight @ rows.x / weight.sum(), weight @ rows.y / weight.sum()
        x, y = (rows.x - self.centre).mul_(weight.sqrt()[:, None]), weight.sqrt() * (rows.y - self.intercept)
        scale = self.config.prior_scale
        precision = precision_by_evidence(x, y) if scale is None else scale**-2
        self.cholesky = torch.linalg.cholesky(x.T @ x + precision * torch.eye(x.shape[1]).to(x))
        self.slopes = torch.cholesky_solve((x.T @ y)[:, None], self.cholesky)[:, 0]
        squares = (y - x @ self.slopes).square().sum() + precision * self.slopes.square().sum()
        self.noise_variance = (squares / (len(y) - 3)).clamp_min(_MIN_STD**2)

    def predict(self, x: Tensor) -> StudentT:
        x, rows = x - self.centre, self.shape.rows
        leverage = (
            torch.linalg.solve_triangular(self.cholesky, x.T, upper=False).square().sum(0)
            + 1 / self.total_weight
        )
        mean = self.intercept + x @ self.slopes
        noise = self.noise_variance.expand_as(mean)
        return StudentT(mean, noise * leverage, noise, torch.full_like(mean, rows - 1))


trainable = make_trainable(Linear, LinearConfig)
