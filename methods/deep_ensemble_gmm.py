"""An ensemble of mean-variance networks (Lakshminarayanan et al. 2017; appendix, equations 18 to 21).

The prediction is the mixture (1/N) Σ N(μᵢ, σᵢ²).
"""

from torch import Tensor

from methods.core.backbones import Network, stacked
from methods.core.gaussian import GaussianOutput, burn_in
from methods.core.method import Method
from methods.core.noise import Noise
from methods.core.predictive.mixture import Mixture
from methods.core.predictive.normal import Normal
from methods.core.rows import TrialData
from methods.core.stage import Members, Stage
from methods.core.training import Trainer
from methods.running.trainable import make_trainable
from search_spaces.deep_ensemble_gmm import DeepEnsembleGmmConfig
from search_spaces.space import Shape


class DeepEnsembleGmm(Method[DeepEnsembleGmmConfig]):
    def __init__(self, config: DeepEnsembleGmmConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.output = GaussianOutput(members=config.ensemble_size)
        self.network = Network(config, shape, self.output.width, stacked(config.ensemble_size))

    def loss(self, x: Tensor, y: Tensor, noise: Noise) -> Tensor:
        return self.output.nll(self.network(x), y).mean()

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        members = Members(self.config.ensemble_size, self.predict_members)
        burn_in(self, self.network, self.output, self.config, data, trainer, members)
        stage = Stage("train", self.loss, self.config, trainer.epochs_left, self.predict, members=members)
        trainer.run(self, data, stage)

    def predict_members(self, x: Tensor) -> Normal:
        """[members, rows]."""
        means, stds = self.output(self.network(x))
        return Normal(means, aleatoric=stds.square())

    def predict(self, x: Tensor) -> Mixture:
        return Mixture(*self.output(self.network(x)))


trainable = make_trainable(DeepEnsembleGmm, DeepEnsembleGmmConfig)
