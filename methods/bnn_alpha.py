"""A Bayesian neural network by black-box α-divergence minimisation (Hernández-Lobato et al. 2016).

    loss = mean over rows of −(1/α) · log mean over weight samples of p(y | x, w)^α  +  bnn_vi's KL term

This is the energy as Li and Gal 2017 rewrite it for α ≪ N. As α → 0 it becomes bnn_vi's loss.
"""

from methods.core.batch import Batch
from methods.core.loss import Loss
from methods.core.noise import Noise
from methods.parts.variational.bnn import Bnn, alpha_energy
from methods.running.trainable import make_trainable
from search_spaces.bnn_alpha import BnnAlphaConfig


class BnnAlpha(Bnn[BnnAlphaConfig]):
    def loss(self, batch: Batch, noise: Noise) -> Loss:
        energy = alpha_energy(self.sampled_nll(batch, noise), self.config.alpha)
        return Loss(energy, self.network.penalty(self.shape.rows))


trainable = make_trainable(BnnAlpha, BnnAlphaConfig)
