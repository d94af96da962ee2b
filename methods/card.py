"""CARD: a diffusion model around a trained mean f (Han et al. 2022; appendix, equations 73 to 79).

The residual r₀ = (y − f(x))/s, with s its root mean square, diffuses as in `parts.diffusion`:

    r_t = √A_t · r₀ + √(1 − A_t) · ε,    v = √A_t · ε − √(1 − A_t) · r₀

A second network gives a Gaussian for v from x, f, r_t and A_t, and so one for
r₀ = √A_t · r_t − √(1 − A_t) · v. A prediction runs the reverse chain `test_samples` times.
Dividing by s lets a precise mean do without more steps. Each reverse step adds the variance of r₀, which
makes a chain of any length exact for Gaussian noise.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from methods.core.backbones import ACTIVATIONS, Network
from methods.core.batch import Batch
from methods.core.label_noise import rows_to_start_from
from methods.core.likelihood import MIN_STD, gaussian_nll
from methods.core.likelihood_families import likelihood_for
from methods.core.loss import Loss
from methods.core.method import BatchMethod
from methods.core.noise import Noise
from methods.core.predictive.samples import Samples
from methods.core.rows import TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.parts.diffusion import chain_noise, reverse_steps, signal_shares
from methods.parts.mean_training import mean_stage
from methods.running.trainable import make_trainable
from search_spaces.card import CardConfig
from search_spaces.space import Shape

# Choosing an epoch needs only a rough prediction, and asks for one often.
_ROUGH_STEPS, _ROUGH_SAMPLES = 6, 12
# The denoiser must change sharply with r_t between modes, and learns that sooner from a larger input.
_NOISY_GAIN = 3.0
_ROWS_AT_ONCE = 4096


class Denoiser(nn.Module):
    """Its first layer is in two parts, so that a row's features are read once for all steps and samples."""

    def __init__(self, config: CardConfig, features: int) -> None:
        super().__init__()
        self.of_row = nn.Linear(features + 1, config.width)
        self.of_state = nn.Linear(3, config.width, bias=False)
        self.activation = ACTIVATIONS[config.activation]
        self.output = likelihood_for(config)
        shallower = config.model_copy(update={"depth": config.depth - 1})
        self.rest = Network(shallower, config.width, self.output.width)

    def context(self, x: Tensor, mean: Tensor) -> Tensor:
        return self.of_row(torch.cat([x, mean[:, None]], dim=1))

    def forward(self, context: Tensor, noisy: Tensor, signal: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and std of v, from r_t and A_t. All four are [samples, rows]."""
        state = torch.stack([_NOISY_GAIN * noisy, 2 * signal.sqrt() - 1, 2 * (1 - signal).sqrt() - 1], dim=-1)
        return self.output(self.rest(self.activation(self.of_state(state).add_(context))))


class Card(BatchMethod[CardConfig]):
    def __init__(self, config: CardConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.mean_network = Network(config, shape, 1)
        self.denoiser = Denoiser(config, self.mean_network.feature_size)
        self.signals = signal_shares(config.schedule, config.steps)
        self.signal_of_step: Tensor = nn.Buffer(torch.tensor(self.signals), persistent=False)
        self.residual_scale: Tensor = nn.Buffer(torch.ones(()))

    @torch.no_grad()
    def mean(self, x: Tensor) -> Tensor:
        """Here, in `loss` and in `sample`, `x` holds the features of the mean network's trunk, if any."""
        return self.mean_network.from_features(x)[:, 0]

    def loss(self, batch: Batch, noise: Noise) -> Loss:
        mean, samples = self.mean(batch.x), self.config.train_samples
        clean = (batch.y - mean) / self.residual_scale
        signal = self.signal_of_step[(noise.row_uniform(samples, 1)[..., 0] * self.config.steps).long()]
        kept, added, epsilon = signal.sqrt(), (1 - signal).sqrt(), noise.row_normal(samples, 1)[..., 0]
        v, v_std = self.denoiser(self.denoiser.context(batch.x, mean), kept * clean + added * epsilon, signal)
        return Loss(gaussian_nll(v, v_std, kept * epsilon - added * clean))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        config = self.config
        epochs = max(1, int(config.mean_share * trainer.epochs))
        stage = mean_stage("mean", self.mean_network, epochs)
        trainer.run(self, data, replace(stage, parameters=self.mean_network.parameters(), prunable=False))
        data = self.mean_network.embedded(data)
        x, y = trainer.tensors(rows_to_start_from(data.train))
        residuals = y - torch.cat([self.mean(rows) for rows in x.split(_ROWS_AT_ONCE)])
        self.residual_scale = residuals.square().mean().sqrt().clamp_min(MIN_STD)
        stage = BatchStage("denoiser", self.loss, config, trainer.epochs_left, self._predict_roughly)
        trainer.run(self, data, replace(stage, parameters=self.denoiser.parameters()))

    def sample(self, x: Tensor, signals: list[float], samples: int, learnt_variance: bool) -> Samples:
        mean, steps = self.mean(x), reverse_steps(signals)
        context = self.denoiser.context(x, mean)
        start, *draws = chain_noise(steps, samples, self.prediction_noise(x))[..., None]
        residual = start.expand(samples, len(x))
        for step, draw in zip(steps, draws, strict=True):
            v, v_std = self.denoiser(context, residual, torch.full_like(residual, step.signal))
            added = math.sqrt(1 - step.signal)
            clean = math.sqrt(step.signal) * residual - added * v
            spread = step.clean_weight * added * v_std * learnt_variance
            residual = step.clean_weight * clean + step.noisy_weight * residual
            residual = residual + (step.variance + spread.square()).sqrt() * draw
        return Samples(mean + self.residual_scale * residual)

    def _predict_roughly(self, batch: Batch) -> Samples:
        stride = math.ceil(self.config.steps / _ROUGH_STEPS)
        return self.sample(batch.x, self.signals[::-stride][::-1], _ROUGH_SAMPLES, learnt_variance=True)

    def predict_batch(self, batch: Batch) -> Samples:
        config, features = self.config, self.mean_network.embed(batch)
        return self.sample(features, self.signals, config.test_samples, config.reverse_variance == "learnt")


trainable = make_trainable(Card, CardConfig)
