"""A sparse variational Gaussian process on some features of the rows (Hensman et al. 2013).

With LLᵀ = k(Z, Z) at the inducing points Z, the values there are Lu, with prior u ~ N(0, I) and
posterior q(u) = N(m, RRᵀ). With a = L⁻¹k(Z, x), the function at x is Gaussian:

    mean = prior mean + aᵀm        variance = k(x, x) − aᵀa + aᵀRRᵀa

    loss = mean over rows of E[−log N(y | f, σ²)]  +  β · KL(q ‖ prior) / N

This is gpytorch's whitened `VariationalStrategy` on plain tensors, so that q(u) can be solved for after
each epoch. Gradient steps, which converge far more slowly on q(u), move everything else.
"""

import math
from collections.abc import Mapping
from typing import ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.label_noise import label_variance, precisions
from methods.core.likelihood import gaussian_nll
from methods.core.loss import Loss
from methods.core.method import BatchMethod
from methods.core.noise import Noise
from methods.core.predictive.base import Predictive
from methods.core.predictive.normal import Normal
from methods.core.rows import Rows, TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.parts.gp.prior import GpPrior, at_most, psd_safe_cholesky
from search_spaces.shared_gp import SparseGpConfig
from search_spaces.space import Shape

SparseConfigT = TypeVar("SparseConfigT", bound=SparseGpConfig)

_CLUSTERED_ROWS = 4096
ROWS_AT_ONCE = 2048


class SparseGp(BatchMethod[SparseConfigT]):
    prior_pace: ClassVar[float] = 1.0

    inducing_points: nn.Parameter

    def __init__(
        self, config: SparseConfigT, shape: Shape, seed: int, extractor: nn.Module, size: int
    ) -> None:
        """`extractor` gives `size` features for each row."""
        super().__init__(config, shape, seed)
        self.extractor = extractor
        self.prior = GpPrior(config, size, self.prior_pace)
        self._set_inducing_points(torch.empty(0, size, dtype=torch.float64))

    def _set_inducing_points(self, points: Tensor) -> None:
        """And start q(u) at the prior."""
        self.inducing_points = nn.Parameter(points.clone())
        self.q_mean: Tensor = nn.Buffer(points.new_zeros(len(points)))
        self.q_root: Tensor = nn.Buffer(points.new_ones(len(points)).diag())

    def import_state(self, state: Mapping[str, Tensor]) -> None:
        # How many inducing points there are depends on the rows.
        self._set_inducing_points(state["inducing_points"])
        super().import_state(state)

    def extract(self, batch: Batch) -> Tensor:
        """The extractor's features, [rows, size]. Only an extractor of images takes a whole batch."""
        return self.extractor(batch if self.shape.image else batch.x)

    def features(self, batch: Batch) -> Tensor:
        return self.extract(batch).double()

    @torch.no_grad()
    def place_inducing_points(self, rows: Rows) -> None:
        """At the k-means centres of the distinct rows' features."""
        # Prediction does not need scikit-learn.
        from sklearn.cluster import KMeans

        like = self.inducing_points
        some = at_most(rows, _CLUSTERED_ROWS, self.seed)
        distinct = some if self.shape.image else Rows(np.unique(some.x, axis=0))
        points = self.features(Batch.of(distinct, like.device)).unique(dim=0).cpu().numpy()
        if len(points) > self.config.inducing_points:
            k_means = KMeans(self.config.inducing_points, random_state=self.seed % 2**32)
            points = k_means.fit(points).cluster_centers_
        self._set_inducing_points(torch.tensor(points).to(like))

    def _latent(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The function's mean and variance, each [rows]."""
        return self._moments(features, self.prior.whitened(self.inducing_points, features))

    def _moments(self, features: Tensor, whitened: Tensor) -> tuple[Tensor, Tensor]:
        unexplained = (self.prior.variance(features) - whitened.square().sum(0)).clamp_min(0)
        return (
            self.prior.mean.constant + self.q_mean @ whitened,
            unexplained + (self.q_root.T @ whitened).square().sum(0),
        )

    def kl(self) -> Tensor:
        """KL(q ‖ prior). R is triangular."""
        squares = self.q_root.square().sum() + self.q_mean.square().sum()
        return (squares - len(self.q_mean)) / 2 - self.q_root.diagonal().log().sum()

    def penalty(self) -> Tensor:
        return self.kl() * (self.config.kl_weight / self.shape.rows)

    def loss(self, batch: Batch, noise: Noise) -> Loss:
        mean, variance = self._latent(self.features(batch))
        noise_variance = label_variance(self.prior.noise_variance, batch)
        expected_nll = gaussian_nll(mean, noise_variance.sqrt(), batch.y) + variance / (2 * noise_variance)
        return Loss(expected_nll, self.penalty())

    @torch.no_grad()
    def solve_q(self, rows: Batch) -> None:
        """Set q(u) to the loss's minimum, which has a closed form (Titsias 2009)."""
        cholesky = self.prior.cholesky(self.inducing_points)
        weights = precisions(self.prior.noise_variance, rows) / self.config.kl_weight
        precision, pull = torch.ones_like(self.q_mean).diag(), torch.zeros_like(self.q_mean)
        for some, weight in zip(rows.split(ROWS_AT_ONCE), weights.split(ROWS_AT_ONCE), strict=True):
            whitened = self.prior.whitened(self.inducing_points, self.features(some), cholesky)
            precision += (weight * whitened) @ whitened.T
            pull += whitened @ (weight * (some.y.double() - self.prior.mean.constant))
        self._set_q(precision, pull)

    def _set_q(self, precision: Tensor, pull: Tensor) -> None:
        """q(u) = N(P⁻¹ · `pull`, P⁻¹), for the `precision` P."""
        identity = torch.ones_like(self.q_mean).diag()
        root = torch.linalg.solve_triangular(psd_safe_cholesky(precision).T, identity, upper=True)
        self.q_root.copy_(root)
        self.q_mean.copy_(root @ (pull @ root))

    def after_step(self, step: int, steps: int) -> None:
        """For an extractor with a constraint to keep."""

    def maximise_elbo(self, data: TrialData, trainer: Trainer, lr: float, epochs: int) -> None:
        rows = trainer.batch(data.train)

        def after_step(step: int, steps: int) -> None:
            self.after_step(step, steps)
            if step % math.ceil(len(rows) / self.config.batch_size) == 0:
                self.solve_q(rows)

        self.solve_q(rows)
        config = self.config.model_copy(update={"lr": lr})
        stage = BatchStage("train", self.loss, config, epochs, self.predict_roughly, after_step=after_step)
        trainer.run(self, data, stage)

    def predict_roughly(self, batch: Batch) -> Predictive:
        """What chooses the best epoch."""
        return self.predict_batch(batch)

    def predict_batch(self, batch: Batch) -> Predictive:
        mean, variance = self._latent(self.features(batch))
        return Normal(mean, epistemic=variance, aleatoric=self.prior.noise_variance)
