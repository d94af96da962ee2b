"""Monte Carlo dropout in a mean-variance network (Kendall and Gal 2017; appendix, equations 25 and 26).

The prediction is the mixture of the Gaussians that the dropout masks give.
"""

from torch import Tensor

from methods.core.backbones import Network
from methods.core.gaussian import GaussianOutput, burn_in
from methods.core.method import Method
from methods.core.noise import Noise
from methods.core.predictive.mixture import Mixture
from methods.core.rows import TrialData
from methods.core.stage import Stage
from methods.core.training import Trainer
from methods.running.trainable import make_trainable
from search_spaces.mc_dropout_gmm import McDropoutGmmConfig
from search_spaces.space import Shape


class McDropoutGmm(Method[McDropoutGmmConfig]):
    def __init__(self, config: McDropoutGmmConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.output = GaussianOutput()
        self.network = Network(config, shape, self.output.width, dropout_rate=config.dropout_rate)

    def loss(self, x: Tensor, y: Tensor, noise: Noise) -> Tensor:
        return self.output.nll(self.network(x, noise), y).mean()

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        burn_in(self, self.network, self.output, self.config, data, trainer, sampled=True)
        trainer.run(self, data, Stage("train", self.loss, self.config, trainer.epochs_left, self.predict))

    def predict(self, x: Tensor) -> Mixture:
        outputs = self.network(x, self.prediction_noise(x), self.config.test_samples)
        return Mixture(*self.output(outputs.reshape(-1, len(x), self.output.width)))


trainable = make_trainable(McDropoutGmm, McDropoutGmmConfig)
