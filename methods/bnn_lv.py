"""A Bayesian neural network with latent inputs (Depeweg et al. 2018).

    p(y | x, w) = E over z ~ N(0, latent_std²) of N(y | μ(x, z; w), σ²(x, z; w))

The loss is bnn_alpha's for this likelihood, with the expectation taken over stratified draws from the prior.
That is importance sampling of each row's posterior of z, so no row needs parameters of its own.
"""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from methods.core.batch import Batch, Inputs
from methods.core.likelihood import gaussian_nll
from methods.core.loss import Loss
from methods.core.noise import Noise, stratified_normal
from methods.core.predictive.base import Predictive
from methods.core.rows import TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.parts.likelihood_network import LikelihoodNetwork
from methods.parts.variational.bnn import alpha_energy
from methods.parts.variational.network import VariationalNetwork
from methods.running.trainable import make_trainable
from search_spaces.bnn_lv import BnnLvConfig
from search_spaces.space import Shape

# An output noise that explains the residuals leaves z unused. So for a share of the epochs it is held at
# a share of the residuals.
_HELD_EPOCHS, _HELD_NOISE = 0.1, 0.3
# Choosing an epoch needs only a rough prediction, and a mixture's CRPS costs the square of its size.
_ROUGH_SAMPLES = 16
_NOISE_ROWS = 4096


class _RepeatedRows(Noise):
    """The noise of a batch whose rows are laid out `times` over."""

    def __init__(self, noise: Noise, times: int) -> None:
        self._noise, self._times = noise, times

    def shared_normal(self, samples: int, *shape: int) -> Tensor:
        return self._noise.shared_normal(samples, *shape)

    def row_normal(self, samples: int, width: int) -> Tensor:
        return self._noise.row_normal(samples, width).repeat(1, self._times, 1)


class LatentNetwork(VariationalNetwork):
    config: BnnLvConfig

    def join(self, features: Tensor, draws: Tensor) -> Tensor:
        """[..., rows, inputs], from `features` and standard normal `draws`, whose other axes broadcast."""
        axes = torch.broadcast_shapes(features.shape[:-1], draws.shape[:-1])
        latent = self.config.latent_std * draws.expand(*axes, -1)
        return torch.cat([features.expand(*axes, -1), latent], dim=-1)

    def forward(self, x: Inputs, noise: Noise | None = None, samples: int = 1) -> Tensor:
        """At z = 0, for the burn-in."""
        return self.from_features(functional.pad(self.embed(x), (0, self.config.latent_size)), noise, samples)


class BnnLv(LikelihoodNetwork[BnnLvConfig]):
    network: LatentNetwork

    def __init__(self, config: BnnLvConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = LatentNetwork(config, shape, self.output.width, config.latent_size)
        # A buffer, so that each model of a cohort has its own.
        self.held_std: Tensor = nn.Buffer(torch.ones(()), persistent=False)

    def loss(self, batch: Batch, noise: Noise, holds_noise: bool = False) -> Loss:
        config, draws = self.config, self.config.latent_samples
        latent = stratified_normal(noise, draws, config.latent_size)
        features = self.network.sampled_features(batch, noise, config.train_samples)
        inputs = self.network.join(features.unsqueeze(-3), latent).flatten(-3, -2)
        outputs = self.network.from_features(inputs, _RepeatedRows(noise, draws), config.train_samples)
        # [weight samples, draws of z, rows, outputs]
        outputs = outputs.unflatten(1, (draws, -1))
        if holds_noise:
            std = self.held_std if batch.y_std is None else self.held_std.hypot(batch.y_std)
            given_z = gaussian_nll(outputs[..., 0], std, batch.y)
        else:
            given_z = self.output.nll(outputs, batch)
        nll = math.log(draws) - (-given_z).logsumexp(1)
        return Loss(alpha_energy(nll, config.alpha), self.network.penalty(self.shape.rows))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        self.burn_in(data, trainer)
        if self.config.noise_std is None and self.config.likelihood == "gaussian":
            self._engage_latent(data, trainer)
        trainer.run(self, data, self.main_stage(trainer.epochs_left))

    def _engage_latent(self, data: TrialData, trainer: Trainer) -> None:
        some = trainer.batch(data.train).take(slice(None, None, len(data.train) // _NOISE_ROWS + 1))
        with torch.no_grad():
            # The burn-in has matched the output noise to the residuals.
            _, stds = self.output(self.network(some))
        self.held_std.copy_(_HELD_NOISE * stds.mean())
        loss = partial(self.loss, holds_noise=True)
        epochs = int(_HELD_EPOCHS * trainer.epochs)
        trainer.run(self, data, BatchStage("latent", loss, self.config, epochs, cool_down=False))
        self.output.get_parameter("offset").detach().add_(math.log(_HELD_NOISE))

    def _sampled(self, batch: Batch, samples: int) -> tuple[Tensor, Tensor]:
        """The network's inputs and outputs [samples, rows, ·], each with a weight sample and a draw of z."""
        noise = self.prediction_noise(batch.x)
        latent = noise.row_normal(samples, self.config.latent_size)
        inputs = self.network.join(self.network.sampled_features(batch, noise, samples), latent)
        return inputs, self.network.from_features(inputs, noise, samples)

    def predict_roughly(self, batch: Batch) -> Predictive:
        return self.output.mixture(self._sampled(batch, min(_ROUGH_SAMPLES, self.config.test_samples))[1])

    def predict_batch(self, batch: Batch) -> Predictive:
        inputs, outputs = self._sampled(batch, self.config.test_samples)
        mixture, means = self.output.mixture(outputs), self.output(outputs)[0].double()
        if self.network.blocks is not None:
            at_means = self.network.embed(batch).expand(len(inputs), -1, -1)
            inputs = torch.cat([at_means, inputs[..., self.network.feature_size :]], dim=-1)
        # The spread that z gives the means is aleatoric. What the weights add at the same z is epistemic.
        shifts = means - self.output(self.network.from_features(inputs))[0]
        mixture.epistemic_variance = shifts.var(0, correction=0).minimum(means.var(0, correction=0))
        mixture.aleatoric_variance = mixture.variance - mixture.epistemic_variance
        return mixture


trainable = make_trainable(BnnLv, BnnLvConfig)
