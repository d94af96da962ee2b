"""The variational Bayesian last layer (Harrison, Willes and Snoek 2024).

The last layer's weights have the posterior q = N(m, S), with a dense S. The expected log likelihood then has
a closed form, so the network, q and the noise descend together on a bound that needs no samples:

    mean over N rows of [−log N(y | mᵀφ, σ²) + φᵀSφ / 2σ²]  +  (KL(q ‖ prior) − log p(σ²)) / N

p(σ²) is an inverse Wishart of ν degrees of freedom and scale M: −log p = (ν + 2) log σ + M / 2σ² + const.
A censored row's NLL curves by at most 1/σ² in the mean, so the same term bounds its expectation too.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from methods.core.backbones import Network, dense
from methods.core.batch import Batch
from methods.core.label_noise import label_variance
from methods.core.loss import Loss
from methods.core.noise import Noise
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.parts.last_layer import BayesianLastLayer
from methods.running.trainable import make_trainable
from search_spaces.space import Shape
from search_spaces.vbll import VbllConfig


def _headless(name: str, inputs: int, outputs: int) -> nn.Module:
    return nn.Identity() if name == "head" else dense(name, inputs, outputs)


class Vbll(BayesianLastLayer[VbllConfig]):
    def __init__(self, config: VbllConfig, shape: Shape, seed: int) -> None:
        count = config.width + 1
        super().__init__(config, shape, seed, count)
        self.network = Network(config, shape, config.width, _headless)
        self.log_diagonal = nn.Parameter(torch.full((count,), -math.log(count)))
        self.lower = nn.Parameter(torch.zeros(count, count))

    def hidden(self, batch: Batch) -> Tensor:
        return self.network(batch)

    def features(self, hidden: Tensor) -> Tensor:
        """The last is a constant, whose weight is the bias."""
        return functional.pad(hidden, (0, 1), value=1.0)

    def covariance_root(self) -> Tensor:
        """Each column is relative to its diagonal, so that Adam's steps shrink as the posterior does."""
        diagonal = self.log_diagonal.exp()
        return self.lower.tril(-1) * (diagonal / math.sqrt(len(diagonal))) + diagonal.diag_embed()

    def kl_divergence(self) -> Tensor:
        count = len(self.mean)
        prior_variance = self.mean.new_ones(()) * self.config.prior_scale / count
        size = self.mean.square().sum() + self.covariance_root().square().sum()
        return (size / prior_variance + count * (prior_variance.log() - 1)) / 2 - self.log_diagonal.sum()

    def loss(self, batch: Batch, noise: Noise) -> Loss:
        config, (outputs, features) = self.config, self(batch)
        _, std = self.output(outputs)
        spread = self.epistemic_variance(features) / (2 * label_variance(std.square(), batch))
        # Among the rows' terms, because a head gives each row a noise of its own.
        noise_prior = (config.wishart_dof + 2) * std.log() + config.wishart_scale / (2 * std.square())
        share = config.kl_weight / self.shape.rows
        return Loss(
            self.output.nll(outputs, batch) + spread + share * noise_prior, share * self.kl_divergence()
        )

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        self.descend(data, trainer)


trainable = make_trainable(Vbll, VbllConfig)
