"""One network trained on the squared error: a point forecast (appendix, equation 6)."""

from methods.core.backbones import Network
from methods.core.batch import Batch
from methods.core.method import BatchMethod
from methods.core.predictive.base import Point
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.parts.mean_training import mean_stage
from methods.running.trainable import make_trainable
from search_spaces.deterministic import DeterministicConfig
from search_spaces.space import Shape


class Deterministic(BatchMethod[DeterministicConfig]):
    def __init__(self, config: DeterministicConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = Network(config, shape, 1)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        trainer.run(self, data, mean_stage("train", self.network, trainer.epochs))

    def predict_batch(self, batch: Batch) -> Point:
        return Point(self.network(batch)[:, 0])


trainable = make_trainable(Deterministic, DeterministicConfig)
