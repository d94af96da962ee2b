"""Quantile regression (Koenker and Bassett 1978; appendix, equations 69 to 71).

loss = mean over rows and levels τ of max(τe, (τ − 1)e),    e = y − q_τ(x)
"""

from methods.core.batch import Batch
from methods.core.method import BatchMethod
from methods.core.predictive.quantiles import Quantiles
from methods.core.rows import TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.parts.quantile_network import QuantileNetwork
from methods.running.trainable import make_trainable
from search_spaces.qr import QrConfig
from search_spaces.space import Shape


class Qr(BatchMethod[QrConfig]):
    def __init__(self, config: QrConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = QuantileNetwork(config, shape)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        stage = BatchStage("train", self.network.loss, self.config, trainer.epochs, self.predict_batch)
        trainer.run(self, data, stage)

    def predict_batch(self, batch: Batch) -> Quantiles:
        return self.network.predict(batch)


trainable = make_trainable(Qr, QrConfig)
