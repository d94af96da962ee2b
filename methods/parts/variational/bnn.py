"""A Bayesian neural network with mean-field Gaussian weights, and the α-divergence's energy."""

import math
from typing import TypeVar

from torch import Tensor

from methods.core.batch import Batch
from methods.core.noise import Noise
from methods.core.predictive.base import Predictive
from methods.parts.likelihood_network import LikelihoodNetwork
from methods.parts.variational.network import VariationalNetwork
from search_spaces.shared import BnnConfig
from search_spaces.space import Shape

BnnConfigT = TypeVar("BnnConfigT", bound=BnnConfig)


def alpha_energy(nll: Tensor, alpha: float) -> Tensor:
    """−(1/α) · log mean over samples of exp(−α · nll): [samples, rows] → [rows]."""
    # Dividing by a small α would magnify float32's rounding.
    log_mean = (-alpha * nll.double()).logsumexp(0) - math.log(len(nll))
    return (-log_mean / alpha).to(nll.dtype)


class Bnn(LikelihoodNetwork[BnnConfigT]):
    """Its prediction is the mixture over weight samples."""

    network: VariationalNetwork

    def __init__(self, config: BnnConfigT, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = VariationalNetwork(config, shape, self.output.width)

    def sampled_nll(self, batch: Batch, noise: Noise) -> Tensor:
        """−log p(y | x, w), [weight samples, rows]."""
        return self.output.nll(self.network(batch, noise, self.config.train_samples), batch)

    def predict_batch(self, batch: Batch) -> Predictive:
        noise = self.prediction_noise(batch.x)
        return self.output.mixture(self.network(batch, noise, self.config.test_samples))
