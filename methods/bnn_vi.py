"""A Bayesian neural network by mean-field variational inference (Blundell et al. 2015; appendix, 32 to 36).

    loss = mean over rows and weight samples of −log p(y | x, w)  +  (β/1000) · KL(q ‖ prior) / N

So β = 1000 is the negative ELBO per row. The prediction is the mixture over weight samples.
"""

from torch import Tensor

from methods.core.gaussian import GaussianOutput, burn_in
from methods.core.method import Method
from methods.core.noise import Noise
from methods.core.predictive.mixture import Mixture
from methods.core.rows import TrialData
from methods.core.stage import Stage
from methods.core.training import Trainer
from methods.parts.variational.network import VariationalNetwork
from methods.running.trainable import make_trainable
from search_spaces.bnn_vi import BnnViConfig
from search_spaces.shared import BnnConfig
from search_spaces.space import Shape


class BnnVi(Method[BnnConfig]):
    def __init__(self, config: BnnConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.output = GaussianOutput(constant=config.noise == "constant" or config.noise_std is not None)
        self.network = VariationalNetwork(config, shape, self.output.width)

    def loss(self, x: Tensor, y: Tensor, noise: Noise) -> Tensor:
        nll = self.output.nll(self.network(x, noise, self.config.train_samples), y)
        return nll.mean() + self.network.penalty(self.shape.rows)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        if self.config.noise_std is not None:
            self.output.fix(self.config.noise_std / data.target_scale.std)
        burn_in(self, self.network, self.output, self.config, data, trainer)
        trainer.run(self, data, Stage("train", self.loss, self.config, trainer.epochs_left, self.predict))

    def predict(self, x: Tensor) -> Mixture:
        return Mixture(*self.output(self.network(x, self.prediction_noise(x), self.config.test_samples)))


trainable = make_trainable(BnnVi, BnnViConfig)
