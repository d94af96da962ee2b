"""Mean-variance estimation (Nix and Weigend 1994; appendix, equations 7 and 8).

One network gives μ(x) and σ(x), and minimises −log N(y | μ, σ²).
"""

from torch import Tensor

from methods.core.backbones import Network
from methods.core.gaussian import GaussianOutput, burn_in
from methods.core.method import Method
from methods.core.noise import Noise
from methods.core.predictive.normal import Normal
from methods.core.rows import TrialData
from methods.core.stage import Stage
from methods.core.training import Trainer
from methods.running.trainable import make_trainable
from search_spaces.mve import MveConfig
from search_spaces.space import Shape


class Mve(Method[MveConfig]):
    def __init__(self, config: MveConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.output = GaussianOutput()
        self.network = Network(config, shape, self.output.width)

    def loss(self, x: Tensor, y: Tensor, noise: Noise) -> Tensor:
        return self.output.nll(self.network(x), y).mean()

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        burn_in(self, self.network, self.output, self.config, data, trainer)
        trainer.run(self, data, Stage("train", self.loss, self.config, trainer.epochs_left, self.predict))

    def predict(self, x: Tensor) -> Normal:
        mean, std = self.output(self.network(x))
        return Normal(mean, aleatoric=std.square())


trainable = make_trainable(Mve, MveConfig)
