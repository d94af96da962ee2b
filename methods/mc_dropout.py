"""Monte Carlo dropout (Gal and Ghahramani 2016; appendix, equations 23 and 24).

The variance is the spread of the mean over dropout masks. It has no noise term.
"""

from torch import Tensor

from methods.core.backbones import Network
from methods.core.gaussian import squared_error
from methods.core.method import Method
from methods.core.predictive.normal import Normal
from methods.core.rows import TrialData
from methods.core.stage import Stage
from methods.core.training import Trainer
from methods.running.trainable import make_trainable
from search_spaces.mc_dropout import McDropoutConfig
from search_spaces.space import Shape


class McDropout(Method[McDropoutConfig]):
    def __init__(self, config: McDropoutConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = Network(config, shape, 1, dropout_rate=config.dropout_rate)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        trainer.run(
            self, data, Stage("train", squared_error(self.network), self.config, trainer.epochs, self.predict)
        )

    def predict(self, x: Tensor) -> Normal:
        outputs = self.network(x, self.prediction_noise(x), self.config.test_samples)
        return Normal.from_means(outputs.reshape(-1, len(x)))


trainable = make_trainable(McDropout, McDropoutConfig)
