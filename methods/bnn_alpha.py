"""A Bayesian neural network by black-box α-divergence minimisation (Hernández-Lobato et al. 2016).

    loss = mean over rows of −(1/α) · log mean over weight samples of p(y | x, w)^α  +  bnn_vi's KL term

This is the energy as Li and Gal 2017 rewrite it for α ≪ N. As α → 0 it becomes bnn_vi's loss.
"""

import math

from torch import Tensor

from methods.bnn_vi import BnnVi
from methods.core.noise import Noise
from methods.running.trainable import make_trainable
from search_spaces.bnn_alpha import BnnAlphaConfig


def alpha_energy(nll: Tensor, alpha: float) -> Tensor:
    """−(1/α) · log of the mean of exp(−α · nll) over the first dimension."""
    # Dividing by a small α would magnify float32's rounding.
    log_mean = (-alpha * nll.double()).logsumexp(0) - math.log(len(nll))
    return (-log_mean / alpha).to(nll.dtype)


class BnnAlpha(BnnVi):
    config: BnnAlphaConfig

    def loss(self, x: Tensor, y: Tensor, noise: Noise) -> Tensor:
        nll = self.output.nll(self.network(x, noise, self.config.train_samples), y)
        return alpha_energy(nll, self.config.alpha).mean() + self.network.penalty(self.shape.rows)


trainable = make_trainable(BnnAlpha, BnnAlphaConfig)
