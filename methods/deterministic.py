"""One network trained on the squared error: a point forecast (appendix, equation 6)."""

from torch import Tensor

from methods.core.backbones import Network
from methods.core.gaussian import squared_error
from methods.core.method import Method
from methods.core.predictive.base import Point
from methods.core.rows import TrialData
from methods.core.stage import Stage
from methods.core.training import Trainer
from methods.running.trainable import make_trainable
from search_spaces.deterministic import DeterministicConfig
from search_spaces.space import Shape


class Deterministic(Method[DeterministicConfig]):
    def __init__(self, config: DeterministicConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = Network(config, shape, 1)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        trainer.run(
            self, data, Stage("train", squared_error(self.network), self.config, trainer.epochs, self.predict)
        )

    def predict(self, x: Tensor) -> Point:
        return Point(self.network(x)[:, 0])


trainable = make_trainable(Deterministic, DeterministicConfig)
