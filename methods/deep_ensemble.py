"""An ensemble of mean networks (appendix, equations 16 and 17).

The variance is the spread of the members' means. It has no noise term, so as published it under-covers.
"""

from methods.core.backbones import Network
from methods.core.batch import Batch
from methods.core.method import BatchMethod
from methods.core.predictive.base import Point
from methods.core.predictive.normal import Normal
from methods.core.rows import TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.parts.ensemble import ensemble_layers, independent_members
from methods.parts.mean_training import squared_error
from methods.running.trainable import make_trainable
from search_spaces.deep_ensemble import DeepEnsembleConfig
from search_spaces.space import Shape


class DeepEnsemble(BatchMethod[DeepEnsembleConfig]):
    def __init__(self, config: DeepEnsembleConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = Network(config, shape, 1, ensemble_layers(config))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        members = independent_members(self.config, self.predict_members)
        loss = squared_error(self.network)
        stage = BatchStage("train", loss, self.config, trainer.epochs, self.predict_batch, members=members)
        trainer.run(self, data, stage)

    def predict_members(self, batch: Batch) -> Point:
        """[members, rows]."""
        return Point(self.network(batch)[..., 0])

    def predict_batch(self, batch: Batch) -> Normal:
        return Normal.from_means(self.predict_members(batch).mean)


trainable = make_trainable(DeepEnsemble, DeepEnsembleConfig)
