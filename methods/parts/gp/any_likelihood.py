"""A sparse Gaussian process whose function is a likelihood's location (Hensman et al. 2015).

The expected log likelihood is found by Gauss-Hermite quadrature. q(u) then has no closed form, so each epoch
takes a natural gradient step on it (Khan and Lin 2017): each row acts as a Gaussian with the same slopes.
"""

import numpy as np
import torch
from torch import Tensor

from methods.core.batch import Batch
from methods.core.label_noise import relative_weights
from methods.core.likelihood_families import likelihood_for
from methods.core.loss import Loss
from methods.core.noise import Noise
from methods.core.predictive.base import Predictive
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.parts.gp.sparse import ROWS_AT_ONCE, SparseConfigT, SparseGp
from methods.parts.mean_training import starting_rows
from search_spaces.space import Shape

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(10)
_STEP, _FIRST_STEPS = 0.5, 4
_LEAST_VARIANCE = 1e-10
# A prediction mixes this many equally likely values of the function. Each five in turn span the range.
_DRAWS = 30
_RANKS = torch.arange(_DRAWS).view(5, -1).T.roll(3, 0).flatten()
_SCORES = torch.special.ndtri((_RANKS.double() + 0.5) / _DRAWS)


class AnyLikelihoodGp(SparseGp[SparseConfigT]):
    """With the Gaussian likelihood, it is a `SparseGp`."""

    def __init__(
        self, config: SparseConfigT, shape: Shape, seed: int, extractor: torch.nn.Module, size: int
    ) -> None:
        super().__init__(config, shape, seed, extractor, size)
        is_gaussian = getattr(config, "likelihood", "gaussian") == "gaussian"
        self.output = None if is_gaussian else likelihood_for(config, shape.target).double()

    def _expected_nll(self, mean: Tensor, variance: Tensor, batch: Batch) -> Tensor:
        assert self.output is not None
        values = mean + (variance + _LEAST_VARIANCE).sqrt() * mean.new_tensor(_NODES)[:, None]
        nll = self.output.nll(values[..., None], batch).to(mean)
        return mean.new_tensor(_NODE_WEIGHTS / _NODE_WEIGHTS.sum()) @ nll

    def loss(self, batch: Batch, noise: Noise) -> Loss:
        if self.output is None:
            return super().loss(batch, noise)
        return Loss(self._expected_nll(*self._latent(self.features(batch)), batch), self.penalty())

    @torch.no_grad()
    def solve_q(self, rows: Batch) -> None:
        if self.output is None:
            super().solve_q(rows)
            return
        cholesky, identity = self.prior.cholesky(self.inducing_points), torch.ones_like(self.q_mean).diag()
        inverse_root = torch.linalg.solve_triangular(self.q_root, identity, upper=True)
        earlier = inverse_root.T @ inverse_root
        precision, pull = identity.lerp(earlier, 1 - _STEP), (1 - _STEP) * earlier @ self.q_mean
        weights = relative_weights(rows) * _STEP / self.config.kl_weight
        for some, weight in zip(rows.split(ROWS_AT_ONCE), weights.split(ROWS_AT_ONCE), strict=True):
            features = self.features(some)
            whitened = self.prior.whitened(self.inducing_points, features, cholesky)
            mean, variance = (moment.requires_grad_() for moment in self._moments(features, whitened))
            with torch.enable_grad():
                total = (weight * self._expected_nll(mean, variance, some)).sum()
            slope, half_curvature = torch.autograd.grad(total, (mean, variance))
            # A Student t curves the wrong way at an outlier.
            curvature = 2 * half_curvature.clamp_min(0)
            precision += (curvature * whitened) @ whitened.T
            pull += whitened @ (curvature * (self.q_mean @ whitened) - slope)
        self._set_q(precision, pull)

    def maximise_elbo(self, data: TrialData, trainer: Trainer, lr: float, epochs: int) -> None:
        if self.output is not None:
            rows, some = trainer.batch(data.train), starting_rows(data, trainer)
            # First for all rows together, and then for the residuals of a first fit.
            for _ in range(2):
                with torch.no_grad():
                    means = torch.cat(
                        [self._latent(self.features(part))[0] for part in some.split(ROWS_AT_ONCE)]
                    )
                self.output.start(means[:, None], some.y)
                for _ in range(_FIRST_STEPS):
                    self.solve_q(rows)
        super().maximise_elbo(data, trainer, lr, epochs)

    def predict_roughly(self, batch: Batch) -> Predictive:
        predictive = self.predict_batch(batch)
        return predictive if self.output is None else self.output.as_monitored(predictive)

    def predict_batch(self, batch: Batch) -> Predictive:
        if self.output is None:
            return super().predict_batch(batch)
        mean, variance = self._latent(self.features(batch))
        scores = (_SCORES / _SCORES.std(correction=0)).to(mean)[:, None]
        return self.output.mixture((mean + variance.sqrt() * scores)[..., None])
