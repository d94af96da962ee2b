"""Conformalised quantile regression (Romano et al. 2019; appendix, equation 72).

    interval = [lower(x) − q̂, upper(x) + q̂]

q̂ is the ⌈(n + 1) · level⌉-th smallest of max(lower − y, y − upper) over n calibration rows. They are cut
from the training rows, because the validation rows choose the epoch and the trial.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.method import BatchMethod
from methods.core.predictive.conformal_quantiles import ConformalQuantiles, calibrate
from methods.core.rows import TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.core.weights import resampled
from methods.parts.quantile_network import QuantileNetwork
from methods.running.trainable import make_trainable
from search_spaces.cqr import CqrConfig
from search_spaces.space import Shape


class Cqr(BatchMethod[CqrConfig]):
    def __init__(self, config: CqrConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = QuantileNetwork(config, shape)
        self.levels: Tensor = nn.Buffer(torch.zeros(1))
        self.margins: Tensor = nn.Buffer(torch.zeros(1))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        rest, calibration = data.train.cut(self.config.calibration_fraction, self.seed)
        stage = BatchStage("train", self.network.loss, self.config, trainer.epochs, self.network.predict)
        trainer.run(self, replace(data, train=rest), stage)
        batch = trainer.batch(calibration)
        with torch.no_grad():
            if calibration.weight is not None:
                misses = (batch.y - self.network.predict(batch).quantile(0.5)).abs().numpy(force=True)
                batch = trainer.batch(calibration.take(resampled(misses, calibration.weight)))
            self.levels, self.margins = calibrate(self.network.predict(batch), batch.y)

    def predict_batch(self, batch: Batch) -> ConformalQuantiles:
        return ConformalQuantiles(self.network.predict(batch), self.levels, self.margins)


trainable = make_trainable(Cqr, CqrConfig)
