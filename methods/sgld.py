"""Stochastic gradient Langevin dynamics (Welling and Teh 2011), with RMSprop's preconditioner
(Li et al. 2016) and step sizes in cycles (Zhang et al. 2020).

Gradient descent gives each chain a start. The chains then draw weights w from exp(−U / temperature), where

    U(w) = −Σ log p(y | x, w) + ‖w‖² / (2 · prior_std²)

and each step estimates the sum from a batch of rows. The prediction is the mixture over the draws.
"""

import math
import time
from functools import partial

import torch
from torch import Tensor, nn

from methods.core.backbones import Network, StackedLinear
from methods.core.batch import Batch
from methods.core.checkpoints import Snapshot
from methods.core.predictive.base import Predictive
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.parts.likelihood_network import LikelihoodNetwork
from methods.parts.sampling.gradient import Gradient
from methods.parts.sampling.langevin import LangevinChains, cycle_factor
from methods.parts.sampling.sgd_path import is_snapshot
from methods.parts.sampling.stacked_models import StackedModels
from methods.running.trainable import make_trainable
from search_spaces.sgld import SgldConfig
from search_spaces.space import Shape


class Sgld(LikelihoodNetwork[SgldConfig]):
    def __init__(self, config: SgldConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed, config.chains)
        # Not `stacked`, which would give each chain a trunk. They have one, which is not sampled.
        self.network = Network(
            config, shape, self.output.width, lambda _, *sizes: StackedLinear(config.chains, *sizes)
        )
        self.draws: Tensor = nn.Buffer(torch.empty(0))

    def _models(self) -> StackedModels:
        return StackedModels(self.output, self.network.top())

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        sampling_epochs = max(1, round(self.config.sampling_share * trainer.epochs))
        self.burn_in(data, trainer)
        trainer.run(self, data, self.main_stage(trainer.epochs_left - sampling_epochs))
        rows = Batch.to_train_on(self.network.embedded(data).train, trainer.device)
        self.draws = torch.cat(self._sample(rows, sampling_epochs, trainer))

    def _gradient(self, models: StackedModels, rows: Batch) -> Gradient:
        """Of U divided by the training rows, from each chain's own batch of them."""
        prior_stds = models.prior_stds(self.config.prior_std)

        def potential(vectors: Tensor, row_numbers: Tensor) -> Tensor:
            batch = rows.take(row_numbers)
            nll = models.at(vectors, batch.x, partial(self.output.nll, batch=batch))
            weighted = nll if batch.weight is None else nll * batch.weight
            return weighted.mean(1) + (vectors / prior_stds).square().sum(1) / (2 * len(rows))

        return Gradient(potential, models.vectors())

    def _sample(self, rows: Batch, epochs: int, trainer: Trainer) -> list[Tensor]:
        """A draw [chains, weights] at the end of each cycle, where a batch adds least error."""
        config, history, device, models = self.config, trainer.history, trainer.device, self._models()
        generator = torch.Generator(device).manual_seed(self.seed)
        # The prior's typical gradient. With less, a weight that no row moves would leap far out of its prior.
        damping = 1 / (len(rows) * models.prior_stds(config.prior_std))
        chains = LangevinChains(models.vectors(), config.temperature / len(rows), damping, generator)
        gradient = self._gradient(models, rows)
        batches, size = math.ceil(len(rows) / config.batch_size), min(config.batch_size, len(rows))
        steps, first_epoch = epochs * batches, history.epochs
        cycles = min(config.cycles, steps)
        draws: list[Tensor] = []

        def snapshot() -> Snapshot:
            return {"chains": chains.snapshot(), "history": history.snapshot(), "draws": draws}

        if saved := trainer.checkpoints.resume_stage():
            chains.resume(saved["chains"])
            history.resume(saved["history"])
            draws = [draw.to(device) for draw in saved["draws"]]
        for epoch in range(history.epochs - first_epoch, epochs):
            if draws and time.time() > trainer.plan.deadline:
                break
            trainer.checkpoints.save_if_due(snapshot)
            for step in range(epoch * batches, (epoch + 1) * batches):
                numbers = torch.randint(len(rows), (config.chains, size), generator=generator, device=device)
                step_size = config.step_size * cycle_factor(step, steps, cycles)
                chains.move(gradient(chains.position, numbers), step_size)
                if is_snapshot(step + 1, steps, cycles):
                    draws.append(chains.position)
            history.epochs += 1
        return draws

    def predict_roughly(self, batch: Batch) -> Predictive:
        """With the chains' starts."""
        return self.output.mixture(self.network(batch))

    def predict_batch(self, batch: Batch) -> Predictive:
        return self._models().at(self.draws, self.network.embed(batch), self.output.mixture)


trainable = make_trainable(Sgld, SgldConfig)
