"""Deterministic variational inference (Wu et al. 2019).

Mean-field Gaussian weights, as in `bnn_vi`, but moments are carried through the layers in place of samples.
The outputs, a mean m and a log noise variance ℓ, are then jointly Gaussian with means μ and covariance Σ:

    E[−log p(y | m, ℓ)] = (log 2π + μₗ + (Σₘₘ + (μₘ − Σₘₗ − y)²) · exp(Σₗₗ/2 − μₗ)) / 2

The loss is its mean plus (β/1000) · KL(q ‖ prior) / N. The prediction is N(μₘ, Σₘₘ + exp(μₗ + Σₗₗ/2)).
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from methods.core.backbones import Network
from methods.core.batch import Batch
from methods.core.likelihood import MIN_STD
from methods.core.loss import Loss
from methods.core.method import Method
from methods.core.noise import Noise
from methods.core.predictive.normal import Normal
from methods.core.rows import TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.parts.mean_training import burn_in
from methods.parts.variational.moments import GaussianLinear, Moments, through_relu
from methods.running.trainable import make_trainable
from search_spaces.dvi import DviConfig
from search_spaces.space import Shape

# Σₗₗ grows with the square of the distance from the data, so far away its exponential would overflow.
_LOG_NOISE_LIMITS = (2 * math.log(MIN_STD), 2 * math.log(100))
# The inverse-gamma hyperprior on a layer's prior variance.
_HYPERPRIOR_SHAPE, _HYPERPRIOR_SCALE = 1.0, 10.0


def expected_nll(mean: Tensor, covariance: Tensor, y: Tensor) -> Tensor:
    """Each row's, for (m, ℓ) with `mean` [rows, 2] and `covariance` [rows, 2, 2]."""
    log_noise = mean[:, 1].clamp_min(_LOG_NOISE_LIMITS[0])
    squared = covariance[:, 0, 0] + (mean[:, 0] - covariance[:, 0, 1] - y).square()
    return (math.log(2 * math.pi) + log_noise + squared * (covariance[:, 1, 1] / 2 - log_noise).exp()) / 2


class Dvi(Method[DviConfig]):
    def __init__(self, config: DviConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = Network(
            config,
            shape.features,
            2 if config.noise == "head" else 1,
            lambda name, inputs, outputs: GaussianLinear(inputs, outputs, config.rho_init),
        )
        self.layers = [layer for layer in self.network.modules() if isinstance(layer, GaussianLinear)]
        self.log_noise_offset = nn.Parameter(torch.zeros(()))

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean [rows, 2] and covariance [rows, 2, 2] of (m, ℓ)."""
        first, *later = self.layers
        units: Moments = first.from_features(x)
        for layer in later:
            correlated = self.config.covariance == "full" or layer is later[-1]
            units = layer.propagate(through_relu(units), correlated)
        # With constant noise, ℓ is the offset alone.
        missing = 2 - units.mean.shape[1]
        mean = functional.pad(units.mean, (0, missing)) + functional.pad(self.log_noise_offset[None], (1, 0))
        return mean, functional.pad(units.matrix(), (0, missing, 0, missing))

    def prior_variance(self, layer: GaussianLinear) -> Tensor | float:
        """By empirical Bayes, the variance that is most probable given the layer's posterior."""
        if self.config.prior == "fixed":
            return self.config.prior_std**2
        # The objective is stationary in it, so no gradient needs to pass.
        with torch.no_grad():
            means, variances = layer.flat()
            total = (variances + means.square()).sum()
        return (total + 2 * _HYPERPRIOR_SCALE) / (len(means) + 2 * _HYPERPRIOR_SHAPE + 2)

    def loss(self, batch: Batch, noise: Noise) -> Loss:
        kl = torch.stack([layer.kl(self.prior_variance(layer)) for layer in self.layers]).sum()
        penalty = kl * (self.config.beta / 1000 / self.shape.rows)
        return Loss(expected_nll(*self.moments(batch.x), batch.y), penalty)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        self._match_residuals(*burn_in(self, self.network, data, trainer))
        stage = BatchStage("train", self.loss, self.config, trainer.epochs_left, self.predict_batch)
        trainer.run(self, data, stage)

    @torch.no_grad()
    def _match_residuals(self, outputs: Tensor, y: Tensor) -> None:
        """Start the noise at the residuals' size, so that the first steps do not undo the mean."""
        variance = (outputs[:, 0] - y).square().mean() + MIN_STD**2
        self.log_noise_offset.copy_(variance.log() - outputs[:, 1:].mean(0).sum())

    def predict(self, x: Tensor) -> Normal:
        mean, covariance = self.moments(x)
        log_noise = (mean[:, 1] + covariance[:, 1, 1] / 2).clamp(*_LOG_NOISE_LIMITS)
        return Normal(mean[:, 0], epistemic=covariance[:, 0, 0].clamp_min(0), aleatoric=log_noise.exp())


trainable = make_trainable(Dvi, DviConfig)
