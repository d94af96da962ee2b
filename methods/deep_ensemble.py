"""An ensemble of mean networks (appendix, equations 16 and 17).

The variance is the spread of the members' means. It has no noise term, so its intervals under-cover.
"""

from torch import Tensor

from methods.core.backbones import Network, stacked
from methods.core.gaussian import squared_error
from methods.core.method import Method
from methods.core.predictive.base import Point
from methods.core.predictive.normal import Normal
from methods.core.rows import TrialData
from methods.core.stage import Members, Stage
from methods.core.training import Trainer
from methods.running.trainable import make_trainable
from search_spaces.deep_ensemble import DeepEnsembleConfig
from search_spaces.space import Shape


class DeepEnsemble(Method[DeepEnsembleConfig]):
    def __init__(self, config: DeepEnsembleConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = Network(config, shape, 1, stacked(config.ensemble_size))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        members = Members(self.config.ensemble_size, self.predict_members)
        loss = squared_error(self.network)
        trainer.run(
            self, data, Stage("train", loss, self.config, trainer.epochs, self.predict, members=members)
        )

    def predict_members(self, x: Tensor) -> Point:
        """[members, rows]."""
        return Point(self.network(x)[..., 0])

    def predict(self, x: Tensor) -> Normal:
        return Normal.from_means(self.predict_members(x).mean)


trainable = make_trainable(DeepEnsemble, DeepEnsembleConfig)
