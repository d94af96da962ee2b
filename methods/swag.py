"""Stochastic weight averaging, Gaussian (Maddox et al. 2019; appendix, equations 45 to 51).

A trained network goes on with SGD at a constant rate. From m snapshots θₜ of its weights:

    θ ~ N(mean θₜ, (diag(var θₜ) + DᵀD / (K − 1)) / 2)

The rows of D are the last K snapshots, each less the mean of the snapshots up to it.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.noise import Noise
from methods.core.predictive.base import Predictive
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.parts.sampling.sampled_trunk import SampleStatistics
from methods.parts.sampling.sgd_path import SgdPath
from methods.running.trainable import make_trainable
from search_spaces.space import Shape
from search_spaces.swag import SwagConfig

_REFRESH_ROWS, _REFRESH_BATCH = 512, 64


class SwagPosterior(nn.Module):
    """Welford's running moments, in float64: snapshots differ by far less than their size."""

    def __init__(self, weights: int, rank: int) -> None:
        super().__init__()
        self.count: Tensor = nn.Buffer(torch.tensor(0))
        self.mean: Tensor = nn.Buffer(torch.zeros(weights, dtype=torch.float64))
        self.squares: Tensor = nn.Buffer(torch.zeros(weights, dtype=torch.float64))
        self.deviations: Tensor = nn.Buffer(torch.zeros(rank, weights, dtype=torch.float64))

    def add(self, snapshot: Tensor) -> None:
        self.count += 1
        surprise = snapshot - self.mean
        self.mean += surprise / self.count
        deviation = snapshot - self.mean
        self.squares += surprise * deviation
        self.deviations.copy_(torch.cat([self.deviations, deviation[None]])[1:])

    def sample(self, noise: Noise, samples: int) -> Tensor:
        """[samples, weights]."""
        rank, weights = self.deviations.shape
        diagonal = noise.shared_normal(samples, weights) * (self.squares / self.count).sqrt()
        filled = min(rank, int(self.count))
        low_rank = noise.shared_normal(samples, rank) @ self.deviations / max(filled - 1, 1) ** 0.5
        return self.mean + (diagonal + low_rank) / 2**0.5


class Swag(SgdPath[SwagConfig]):
    def __init__(self, config: SwagConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed, config.samples_trunk)
        self.statistics = SampleStatistics() if config.samples_trunk else None
        self.posterior = SwagPosterior(len(self.weights.vector()), config.rank)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        snapshot_epochs = max(1, round(self.config.swag_share * trainer.epochs))
        self.burn_in(data, trainer)
        trainer.run(self, data, self.main_stage(trainer.epochs_left - snapshot_epochs))
        snapshots = self.snapshot_stage(snapshot_epochs, self.posterior.add)
        trainer.run(self, data if self.statistics else self.network.embedded(data), snapshots)
        if self.statistics:
            some = trainer.batch(data.train).at_most(_REFRESH_ROWS)
            # Strided, because neighbouring rows may be near copies, whose variance is too small.
            count = math.ceil(len(some) / _REFRESH_BATCH)
            batches = [some.take(slice(start, None, count)) for start in range(count)]
            self.statistics.refresh(self.network, self.weights, self._samples_in_turn(), batches)

    def _samples_in_turn(self) -> Iterator[Tensor]:
        """The same at every call. Only one opposite pair is in memory at a time."""
        noise, count = self.prediction_noise(self.posterior.mean), self.config.test_samples
        for start in range(0, count, 2):
            yield from self.posterior.sample(noise, min(2, count - start))

    def predict_batch(self, batch: Batch) -> Predictive:
        if self.statistics:
            outputs = self.statistics.outputs(self.network, self.weights, self._samples_in_turn(), batch)
        else:
            samples = self.posterior.sample(self.prediction_noise(batch.x), self.config.test_samples)
            outputs = self.weights.outputs(samples, self.network.embed(batch))
        return self.output.mixture(outputs)


trainable = make_trainable(Swag, SwagConfig)
