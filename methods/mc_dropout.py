"""Monte Carlo dropout (Gal and Ghahramani 2016; appendix, equations 23 and 24).

The variance is the spread of the mean over dropout masks. It has no noise term.
"""

from methods.core.backbones import Network
from methods.core.batch import Batch
from methods.core.method import BatchMethod
from methods.core.predictive.normal import Normal
from methods.core.rows import TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.parts.mean_training import squared_error
from methods.running.trainable import make_trainable
from search_spaces.mc_dropout import McDropoutConfig
from search_spaces.space import Shape


class McDropout(BatchMethod[McDropoutConfig]):
    def __init__(self, config: McDropoutConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = Network(config, shape, 1, dropout_rate=config.dropout_rate)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        loss = squared_error(self.network)
        trainer.run(self, data, BatchStage("train", loss, self.config, trainer.epochs, self.predict_batch))

    def predict_batch(self, batch: Batch) -> Normal:
        outputs = self.network(batch, self.prediction_noise(batch.x), self.config.test_samples)
        return Normal.from_means(outputs.reshape(-1, len(batch)))


trainable = make_trainable(McDropout, McDropoutConfig)
