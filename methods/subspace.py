"""Subspace inference (Izmailov et al. 2019).

A trained network goes on with SGD at a constant rate. With θ̄ the mean of its snapshots, and the rows of P
their first principal directions, each as long as the snapshots' std along it:

    θ = θ̄ + Pᵀz        p(z | data) ∝ p(data | θ)^(1/T) · N(z | 0, prior_std² I)

A Gaussian with a full covariance is fitted to that posterior by variational inference.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.loss import Loss
from methods.core.noise import Noise
from methods.core.predictive.base import Predictive
from methods.core.rows import TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.parts.sampling.sgd_path import SgdPath
from methods.running.trainable import make_trainable
from search_spaces.space import Shape
from search_spaces.subspace import SubspaceConfig

# In stds of the snapshots: the first samples lie where SGD has been, whatever the prior.
_FIRST_STD = 0.5


def principal_directions(snapshots: Tensor, rank: int) -> Tensor:
    """P [rank, weights], from `snapshots` [count, weights]. Directions that they do not span are zero."""
    deviations = snapshots.double() - snapshots.double().mean(0)
    # The Gram matrix is small however many weights there are.
    _, mixtures = torch.linalg.eigh(deviations @ deviations.T)
    directions = mixtures.flip(1)[:, :rank].T @ deviations / math.sqrt(max(len(snapshots) - 1, 1))
    return nn.functional.pad(directions, (0, 0, 0, rank - len(directions))).to(snapshots)


class SubspacePosterior(nn.Module):
    """z ~ N(mean, LLᵀ), and the weights that it stands for."""

    def __init__(self, weights: int, rank: int) -> None:
        super().__init__()
        self.centre: Tensor = nn.Buffer(torch.zeros(weights))
        self.directions: Tensor = nn.Buffer(torch.zeros(rank, weights))
        self.mean = nn.Parameter(torch.zeros(rank))
        self.log_scale = nn.Parameter(torch.full((rank,), math.log(_FIRST_STD)))
        self.shear = nn.Parameter(torch.zeros(rank, rank))

    def cholesky(self) -> Tensor:
        """L. Its columns are scaled whole, so that one learning rate suits a posterior of any width."""
        scale = self.log_scale.exp()
        return self.shear.tril(-1) * scale + scale.diag()

    def kl(self, prior_std: float) -> Tensor:
        second_moment = self.cholesky().square().sum() + self.mean.square().sum()
        return second_moment / (2 * prior_std**2) - ((self.log_scale.exp() / prior_std).log() + 0.5).sum()

    def weights(self, standard_normal: Tensor) -> Tensor:
        """[samples, rank] → [samples, weights]."""
        return self.centre + (self.mean + standard_normal @ self.cholesky().T) @ self.directions


class Subspace(SgdPath[SubspaceConfig]):
    def __init__(self, config: SubspaceConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.posterior = SubspacePosterior(len(self.weights.vector()), config.rank)

    def negative_elbo(self, batch: Batch, noise: Noise) -> Loss:
        """Times the temperature. `batch` has passed any trunk."""
        config = self.config
        # Opposite pairs cancel the largest part of the gradient's noise.
        half = noise.shared_normal(math.ceil(config.train_samples / 2), config.rank)
        outputs = self.weights.outputs(self.posterior.weights(torch.cat([half, -half])), batch.x)
        penalty = self.posterior.kl(config.prior_std) * (config.temperature / self.shape.rows)
        return Loss(self.output.nll(outputs, batch), penalty)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        config = self.config
        snapshot_epochs = max(1, round(config.swag_share * trainer.epochs))
        inference_epochs = max(1, round(config.inference_share * trainer.epochs))
        self.burn_in(data, trainer)
        trainer.run(self, data, self.main_stage(trainer.epochs_left - snapshot_epochs - inference_epochs))

        data = self.network.embedded(data)
        kept: list[Tensor] = []
        trainer.run(self, data, replace(self.snapshot_stage(snapshot_epochs, kept.append), own_state=kept))
        snapshots = torch.stack(kept)
        self.posterior.centre.copy_(snapshots.mean(0))
        self.posterior.directions.copy_(principal_directions(snapshots, config.rank))

        adam = config.model_copy(update={"lr": config.inference_lr, "optimizer": "adam"})
        inference = BatchStage("inference", self.negative_elbo, adam, inference_epochs)
        trainer.run(self, data, replace(inference, parameters=self.posterior.parameters()))

    def predict_batch(self, batch: Batch) -> Predictive:
        draws = self.prediction_noise(batch.x).shared_normal(self.config.test_samples, self.config.rank)
        outputs = self.weights.outputs(self.posterior.weights(draws), self.network.embed(batch))
        return self.output.mixture(outputs)


trainable = make_trainable(Subspace, SubspaceConfig)
