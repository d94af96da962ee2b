"""Subspace inference (Izmailov et al. 2019).

A trained network goes on with SGD at a constant rate. With θ̄ the mean of its snapshots, and the rows of P
their first principal directions, each as long as the snapshots' std along it:

    θ = θ̄ + Pᵀz        p(z | data) ∝ p(data | θ)^(1/T) · N(z | 0, prior_std² I)

A Gaussian with a full covariance is fitted to that posterior by variational inference.
"""

import math

import torch
from torch import Tensor, nn

from methods.core.backbones import Network
from methods.core.gaussian import GaussianOutput, burn_in
from methods.core.method import Method
from methods.core.noise import Noise
from methods.core.predictive.mixture import Mixture
from methods.core.predictive.normal import Normal
from methods.core.rows import TrialData
from methods.core.stage import Stage
from methods.core.training import Trainer
from methods.parts.sampling.stochastic_weights import StochasticWeights
from methods.running.trainable import make_trainable
from methods.swag import is_snapshot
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

    centre: Tensor
    directions: Tensor

    def __init__(self, weights: int, rank: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(weights))
        self.register_buffer("directions", torch.zeros(rank, weights))
        self.mean = nn.Parameter(torch.zeros(rank))
        self.log_scale = nn.Parameter(torch.full((rank,), math.log(_FIRST_STD)))
        self.shear = nn.Parameter(torch.zeros(rank, rank))

    def cholesky(self) -> Tensor:
        """L. Its columns are scaled whole, so that one learning rate suits a posterior of any width."""
        scale = self.log_scale.exp()
        return self.shear.tril(-1) * scale + scale.diag()

    def kl(self, prior_std: float) -> Tensor:
        second_moment = self.cholesky().square().sum() + self.mean.square().sum()
        return second_moment / (2 * prior_std**2) - (self.log_scale - math.log(prior_std) + 0.5).sum()

    def weights(self, standard_normal: Tensor) -> Tensor:
        """[samples, rank] → [samples, weights]."""
        return self.centre + (self.mean + standard_normal @ self.cholesky().T) @ self.directions


class Subspace(Method[SubspaceConfig]):
    def __init__(self, config: SubspaceConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.output = GaussianOutput(constant=config.noise == "constant")
        self.network = Network(config, shape, self.output.width)
        self.weights = StochasticWeights(self.network.top(), config.stochastic_names)
        self.posterior = SubspacePosterior(len(self.weights.vector()), config.rank)

    def loss(self, x: Tensor, y: Tensor, noise: Noise) -> Tensor:
        return self.output.nll(self.network(x), y).mean()

    def _loss_above_trunk(self, features: Tensor, y: Tensor, noise: Noise) -> Tensor:
        return self.output.nll(self.network.from_features(features), y).mean()

    def negative_elbo(self, features: Tensor, y: Tensor, noise: Noise) -> Tensor:
        """For each row, and times the temperature."""
        config = self.config
        # Opposite pairs cancel the largest part of the gradient's noise.
        half = noise.shared_normal(math.ceil(config.train_samples / 2), config.rank)
        outputs = self.weights.outputs(self.posterior.weights(torch.cat([half, -half])), features)
        penalty = self.posterior.kl(config.prior_std) * (config.temperature / self.shape.rows)
        return self.output.nll(outputs, y).mean() + penalty

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        config = self.config
        snapshot_epochs, inference_epochs = (
            max(1, round(share * trainer.epochs)) for share in (config.swag_share, config.inference_share)
        )
        burn_in(self, self.network, self.output, config, data, trainer)
        epochs = trainer.epochs_left - snapshot_epochs - inference_epochs
        trainer.run(self, data, Stage("train", self.loss, config, epochs, self._predict_without_doubt))
        data = self.network.embedded(data)
        snapshots = self._follow_sgd(data, trainer, snapshot_epochs)
        self.posterior.centre.copy_(snapshots.mean(0))
        self.posterior.directions.copy_(principal_directions(snapshots, config.rank))
        adam = config.model_copy(update={"lr": config.inference_lr, "optimizer": "adam"})
        inference = Stage(
            "inference", self.negative_elbo, adam, inference_epochs, parameters=self.posterior.parameters()
        )
        trainer.run(self, data, inference)

    def _follow_sgd(self, data: TrialData, trainer: Trainer, epochs: int) -> Tensor:
        """The snapshots, [count, weights]."""
        snapshots: list[Tensor] = []

        def take_snapshot(step: int, steps: int) -> None:
            if is_snapshot(step, steps, self.config.snapshots):
                snapshots.append(self.weights.vector())

        sgd = self.config.model_copy(update={"lr": self.config.swag_lr, "optimizer": "sgd"})
        stage = Stage(
            "snapshots",
            self._loss_above_trunk,
            sgd,
            epochs,
            parameters=self.weights.parameters(),
            cool_down=False,
            after_step=take_snapshot,
            own_state=snapshots,
        )
        trainer.run(self, data, stage)
        return torch.stack(snapshots)

    def _predict_without_doubt(self, x: Tensor) -> Normal:
        mean, std = self.output(self.network(x))
        return Normal(mean, aleatoric=std.square())

    def predict(self, x: Tensor) -> Mixture:
        draws = self.prediction_noise(x).shared_normal(self.config.test_samples, self.config.rank)
        outputs = self.weights.outputs(self.posterior.weights(draws), self.network.embed(x))
        return Mixture(*self.output(outputs))


trainable = make_trainable(Subspace, SubspaceConfig)
