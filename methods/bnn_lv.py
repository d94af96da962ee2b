"""A Bayesian neural network with latent inputs (Depeweg et al. 2018).

    p(y | x, w) = E over z ~ N(0, latent_std²) of N(y | μ(x, z; w), σ²(x, z; w))

The loss is bnn_alpha's for this likelihood, with the expectation taken over stratified draws from the prior.
That is importance sampling of each row's posterior of z, so no row needs parameters of its own.
"""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from methods.bnn_alpha import alpha_energy
from methods.core.gaussian import GaussianOutput, burn_in, gaussian_nll
from methods.core.method import Method
from methods.core.noise import Noise, stratified_normal
from methods.core.predictive.mixture import Mixture
from methods.core.rows import TrialData
from methods.core.stage import Stage
from methods.core.training import Trainer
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

    def join(self, x: Tensor, draws: Tensor) -> Tensor:
        """[samples, rows, inputs], from standard normal `draws` [samples, rows or 1, latent_size]."""
        latent = self.config.latent_std * draws.expand(-1, len(x), -1)
        return torch.cat([self.embed(x).expand(len(draws), -1, -1), latent], dim=-1)

    def given(self, inputs: Tensor, noise: Noise | None, samples: int = 1) -> Tensor:
        return self.from_features(inputs, noise, samples)

    def forward(self, x: Tensor, noise: Noise | None = None, samples: int = 1) -> Tensor:
        """At z = 0, for the burn-in."""
        return self.given(functional.pad(self.embed(x), (0, self.config.latent_size)), noise, samples)


class BnnLv(Method[BnnLvConfig]):
    def __init__(self, config: BnnLvConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.output = GaussianOutput(constant=config.noise == "constant" or config.noise_std is not None)
        self.network = LatentNetwork(config, shape, self.output.width, config.latent_size)

    def loss(self, x: Tensor, y: Tensor, noise: Noise, held_std: Tensor | None = None) -> Tensor:
        config, draws = self.config, self.config.latent_samples
        inputs = self.network.join(x, stratified_normal(noise, draws, config.latent_size))
        outputs = self.network.given(inputs.flatten(0, 1), _RepeatedRows(noise, draws), config.train_samples)
        mean, std = self.output(outputs.unflatten(1, (draws, -1)))
        nll = math.log(draws) - (-gaussian_nll(mean, std if held_std is None else held_std, y)).logsumexp(1)
        return alpha_energy(nll, config.alpha).mean() + self.network.penalty(self.shape.rows)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        burn_in(self, self.network, self.output, self.config, data, trainer)
        if self.config.noise_std is None:
            self._engage_latent(data, trainer)
        else:
            self.output.fix(self.config.noise_std / data.target_scale.std)
        stage = Stage("train", self.loss, self.config, trainer.epochs_left, self._predict_roughly)
        trainer.run(self, data, stage)

    def _engage_latent(self, data: TrialData, trainer: Trainer) -> None:
        x, _ = trainer.tensors(data.train)
        with torch.no_grad():
            # The burn-in has matched the output noise to the residuals.
            std = _HELD_NOISE * self.output(self.network(x[:: len(x) // _NOISE_ROWS + 1]))[1].mean()
        loss, epochs = partial(self.loss, held_std=std), int(_HELD_EPOCHS * trainer.epochs)
        trainer.run(self, data, Stage("latent", loss, self.config, epochs, cool_down=False))
        self.output.offset.detach().add_(math.log(_HELD_NOISE))

    def _mixture(self, x: Tensor, samples: int) -> tuple[Mixture, Tensor]:
        """A component for each pair of a weight sample and a draw of z, and the components' inputs."""
        noise = self.prediction_noise(x)
        inputs = self.network.join(x, noise.row_normal(samples, self.config.latent_size))
        return Mixture(*self.output(self.network.given(inputs, noise, samples))), inputs

    def _predict_roughly(self, x: Tensor) -> Mixture:
        return self._mixture(x, min(_ROUGH_SAMPLES, self.config.test_samples))[0]

    def predict(self, x: Tensor) -> Mixture:
        mixture, inputs = self._mixture(x, self.config.test_samples)
        # The spread that z gives the means is noise. Only what the weights add at the same z is doubt.
        moved = mixture.means - self.network.given(inputs, None)[..., 0]
        mixture.epistemic_variance = moved.var(0, correction=0).minimum(mixture.means.var(0, correction=0))
        mixture.aleatoric_variance = mixture.variance - mixture.epistemic_variance
        return mixture


trainable = make_trainable(BnnLv, BnnLvConfig)
