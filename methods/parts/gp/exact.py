"""An exact Gaussian process, conditioned on its training rows.

With r the rows' noise variances, K = k(X, X) + diag(r), and a constant prior mean m:

    mean = m + k(x, X) K⁻¹ (y − m)        the variance that the rows explain = k(x, X) K⁻¹ k(X, x)

A label's known error adds to its r, and its weight divides that.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.label_noise import precisions
from methods.core.loss import Loss
from methods.core.method import BatchMethod, ConfigT
from methods.core.noise import Noise
from methods.parts.gp.prior import GpPrior, labels_log_evidence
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
        # Empty unless they were given.
        self.y_std: Tensor = nn.Buffer(torch.empty(0))
        self.row_weight: Tensor = nn.Buffer(torch.empty(0))
        self.cholesky: Tensor = nn.Buffer(torch.empty(0), persistent=False)
        self.weights: Tensor = nn.Buffer(torch.empty(0), persistent=False)

    def keep(self, rows: Batch) -> None:
        self.x, self.y = rows.x, rows.y
        self.y_std, self.row_weight = (
            rows.y[:0] if own is None else own for own in (rows.y_std, rows.weight)
        )

    @property
    def training_rows(self) -> Batch:
        y_std, weight = (own if len(own) else None for own in (self.y_std, self.row_weight))
        return Batch(self.x, self.y, y_std=y_std, weight=weight)

    def import_state(self, state: Mapping[str, Tensor]) -> None:
        super().import_state({"y_std": state["y"][:0], "row_weight": state["y"][:0], **state})

    def embed(self, batch: Batch) -> tuple[Batch, Tensor]:
        """The points that the kernel compares, and r [rows]."""
        return batch, self.prior.noise_variance.expand(len(batch))

    def covariance(self, points: Batch, others: Batch) -> Tensor:
        """[points, others]. No row of `others` affects another."""
        return self.prior.covariance(points.x, others.x)

    def log_evidence(self, points: Batch, row_noise: Tensor, rows: Batch) -> Tensor:
        residual = rows.y - self.prior.mean.constant
        return labels_log_evidence(self.covariance(points, points), residual, row_noise, rows)

    def loss(self, batch: Batch, noise: Noise) -> Tensor:
        """One number, because the marginal likelihood is no sum over rows."""
        batch = batch.double()
        return -self.log_evidence(*self.embed(batch), batch)

    def stage_loss(self, batch: Batch, noise: Noise) -> Loss | Tensor:
        """The `loss` has weighed the rows itself, so it leaves the trainer no terms to weigh."""
        loss = self.loss(batch, noise)
        return loss if batch.weight is None else Loss(torch.zeros_like(batch.y), loss)

    @torch.no_grad()
    def derive_from_state(self) -> None:
        """Condition on the rows."""
        self.points, row_noise = self.embed(self.training_rows)
        covariance = self.x.new_empty(len(self.x), len(self.x))
        blocks = covariance.split(self.rows_at_once)
        for block, some in zip(blocks, self.points.split(self.rows_at_once), strict=True):
            block.copy_(self.covariance(some, self.points))
        covariance.diagonal().add_(1 / precisions(row_noise, self.training_rows))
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
