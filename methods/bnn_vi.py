"""A Bayesian neural network by mean-field variational inference (Blundell et al. 2015; appendix, 32 to 36).

    loss = mean over rows and weight samples of −log p(y | x, w)  +  (β/1000) · KL(q ‖ prior) / N

So β = 1000 is the negative ELBO per row. The prediction is the mixture over weight samples.
"""

from methods.core.batch import Batch
from methods.core.loss import Loss
from methods.core.noise import Noise
from methods.parts.variational.bnn import Bnn
from methods.running.trainable import make_trainable
from search_spaces.bnn_vi import BnnViConfig


class BnnVi(Bnn[BnnViConfig]):
    def loss(self, batch: Batch, noise: Noise) -> Loss:
        return Loss(self.sampled_nll(batch, noise), self.network.penalty(self.shape.rows))


trainable = make_trainable(BnnVi, BnnViConfig)
