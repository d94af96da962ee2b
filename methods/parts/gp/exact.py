"""An exact Gaussian process, conditioned on its training rows.

With r the rows' noise variances, K = k(X, X) + diag(r), and a constant prior mean m:

    mean = m + k(x, X) K⁻¹ (y − m)        the variance that the rows explain = k(x, X) K⁻¹ k(X, x)
"""

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.method import BatchMethod, ConfigT
from methods.core.noise import Noise
from methods.parts.gp.prior import GpPrior, gaussian_log_density
from search_spaces.shared_gp import KernelConfig
from search_spaces.space import Shape


def default_steps(rows: int) -> int:
    """Gradient steps on the evidence: 50, and up to 200 below 500 rows, where they cost little."""
    return round(50 * min(max(500 / rows, 1), 2) ** 2)


class ExactGp(BatchMethod[ConfigT]):
    """It keeps the training rows `x` and `y`. With LLᵀ = K, `cholesky` is L and `weights` is L⁻¹(y − m)."""

    # A kernel makes several temporaries of its result's size.
    rows_at_once = 512

    def __init__(self, config: ConfigT, shape: Shape, seed: int, kernel: KernelConfig) -> None:
        super().__init__(config, shape, seed)
        self.prior = GpPrior(kernel, shape.features)
        self.x: Tensor = nn.Buffer(torch.empty(0))
        self.y: Tensor = nn.Buffer(torch.empty(0))
        self.cholesky: Tensor = nn.Buffer(torch.empty(0), persistent=False)
        self.weights: Tensor = nn.Buffer(torch.empty(0), persistent=False)

    @property
    def training_rows(self) -> Batch:
        return Batch(self.x, self.y)

    def embed(self, batch: Batch) -> tuple[Batch, Tensor]:
        """The points that the kernel compares, and r [rows]."""
        return batch, self.prior.noise_variance.expand(len(batch))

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

    @torch.no_grad()
    def derive_from_state(self) -> None:
        """Condition on the rows."""
        self.points, row_noise = self.embed(self.training_rows)
        covariance = self.x.new_empty(len(self.x), len(self.x))
        blocks = covariance.split(self.rows_at_once)
        for block, some in zip(blocks, self.points.split(self.rows_at_once), strict=True):
            block.copy_(self.covariance(some, self.points))
        covariance.diagonal().add_(row_noise)
        # In place, which the transpose's layout allows: at the row limit, a copy takes 200 MB.
        self.cholesky = torch.linalg.cholesky(covariance.mT, out=covariance.mT)
        self.weights = self._whiten((self.y - self.prior.mean.constant)[:, None])[:, 0]

    def _whiten(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.cholesky, columns, upper=False)

    def posterior(self, points: Batch, prior_variance: Tensor) -> tuple[Tensor, Tensor]:
        """The function's mean and variance, each [rows]."""
        blocks = [self.covariance(self.points, some) for some in points.split(self.rows_at_once)]
        whitened = self._whiten(torch.cat(blocks, 1))
        variance = (prior_variance - whitened.square().sum(0)).clamp_min(0)
        return self.prior.mean.constant + self.weights @ whitened, variance
