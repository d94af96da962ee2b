"""A Gaussian process f whose log noise variance is a second one, g (Lázaro-Gredilla and Titsias 2011).

With q(g) of means μ and variances v at the rows, f is integrated out of the variational bound:

    bound = log N(y | m, K + diag(exp(μ − v/2))) − Σv/4 − KL(q(g) ‖ prior)

A new row's noise variance is exp(μ + v/2). g sees the features, and the stds that are given.
"""

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.label_noise import relative_weights
from methods.core.likelihood import MIN_STD
from methods.core.noise import Noise
from methods.core.predictive.normal import Normal
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.parts.gp.prior import GpPrior, at_most, mean_distance, psd_safe_cholesky
from methods.parts.noisy_gp.exact import NoisyGp
from methods.running.trainable import make_trainable
from search_spaces.heteroscedastic_gp import HeteroscedasticGpConfig
from search_spaces.shared_gp import KernelConfig
from search_spaces.space import Shape

# A Gaussian row's Fisher information about its log variance.
_INFORMATION = 0.5


class LogNoiseGp(nn.Module):
    """g, on whitened inducing points as in `parts.gp.sparse`: q(u) = N(`q_mean`, P⁻¹).

    The bound is highest at P = I + Σ λaaᵀ over the rows. λ averages ½ there, and is held at that.
    """

    def __init__(self, config: HeteroscedasticGpConfig, shape: Shape) -> None:
        super().__init__()
        self._shape, count = shape, min(config.noise_points, shape.rows)
        self.prior = GpPrior(KernelConfig(kernel="rbf", ard=config.ard), shape.features + len(shape.noisy))
        self.q_mean = nn.Parameter(torch.zeros(count, dtype=torch.float64))
        self.inducing_points: Tensor = nn.Buffer(torch.empty(0))
        self.typical_std: Tensor = nn.Buffer(torch.empty(0))

    def _stds(self, batch: Batch) -> Tensor:
        return batch.x_std_or_zero[:, list(self._shape.noisy)]

    def _inputs(self, batch: Batch) -> Tensor:
        """asinh is a logarithm for the enormous stds, and allows 0."""
        return torch.cat([batch.x, (self._stds(batch) / self.typical_std).asinh()], -1)

    @torch.no_grad()
    def start(self, batch: Batch, inducing_rows: Batch, noise_variance: Tensor) -> None:
        stds = self._stds(batch)
        self.typical_std = stds.where(stds > 0, torch.nan).nanmedian(0).values.nan_to_num(1)
        self.inducing_points = self._inputs(inducing_rows)
        self.prior.kernel.base_kernel.lengthscale = mean_distance(self.inducing_points)
        self.prior.mean.constant = noise_variance.log()

    def _identity(self) -> Tensor:
        return torch.ones_like(self.q_mean).diag()

    def whitened(self, batch: Batch) -> Tensor:
        """a, [inducing points, rows]."""
        return self.prior.whitened(self.inducing_points, self._inputs(batch))

    def precision_root(self, whitened: Tensor) -> Tensor:
        """P's Cholesky factor. The rows given stand for all the training rows."""
        weight = _INFORMATION * self._shape.rows / whitened.shape[1]
        return psd_safe_cholesky(self._identity() + weight * whitened @ whitened.T)

    def moments(self, whitened: Tensor, root: Tensor) -> tuple[Tensor, Tensor]:
        """μ and v, each [rows]."""
        unexplained = (self.prior.kernel.outputscale - whitened.square().sum(0)).clamp_min(0)
        from_q = torch.linalg.solve_triangular(root, whitened, upper=False).square().sum(0)
        return self.prior.mean.constant + self.q_mean @ whitened, unexplained + from_q

    def kl(self, root: Tensor) -> Tensor:
        squares = torch.linalg.solve_triangular(root, self._identity(), upper=False).square().sum()
        return (squares + self.q_mean.square().sum() - len(root)) / 2 + root.diagonal().log().sum()


def _noise_variance(log_variance: Tensor) -> Tensor:
    return log_variance.exp() + MIN_STD**2


class HeteroscedasticGp(NoisyGp[HeteroscedasticGpConfig]):
    def __init__(self, config: HeteroscedasticGpConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed, config)
        self.log_noise = LogNoiseGp(config, shape)
        self.precision_root: Tensor = nn.Buffer(torch.empty(0), persistent=False)

    def _noise_moments(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.log_noise.moments(self.log_noise.whitened(batch), self.precision_root)

    def embed(self, batch: Batch) -> tuple[Batch, Tensor]:
        mean, variance = self._noise_moments(batch)
        return batch, _noise_variance(mean - variance / 2)

    def loss(self, batch: Batch, noise: Noise) -> Tensor:
        batch = batch.double()
        whitened = self.log_noise.whitened(batch)
        root = self.log_noise.precision_root(whitened)
        mean, variance = self.log_noise.moments(whitened, root)
        evidence = self.log_evidence(batch, _noise_variance(mean - variance / 2), batch)
        return (
            (relative_weights(batch) * variance).mean() / 4
            + self.log_noise.kl(root) / self.shape.rows
            - evidence
        )

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        self.start(data, trainer)
        inducing_rows = trainer.batch(at_most(data.train, self.config.noise_points, self.seed))
        self.log_noise.start(self.training_rows, inducing_rows.double(), self.prior.noise_variance[0])
        self.descend(data, trainer)

    @torch.no_grad()
    def derive_from_state(self) -> None:
        self.precision_root = self.log_noise.precision_root(self.log_noise.whitened(self.training_rows))
        super().derive_from_state()

    def predict_batch(self, batch: Batch) -> Normal:
        mean, variance = self.posterior(batch, self.prior.variance(batch.x))
        log_mean, log_variance = self._noise_moments(batch)
        return Normal(mean, epistemic=variance, aleatoric=_noise_variance(log_mean + log_variance / 2))


trainable = make_trainable(HeteroscedasticGp, HeteroscedasticGpConfig)
