"""Monte Carlo dropout in a mean-variance network (Kendall and Gal 2017; appendix, equations 25 and 26).

The prediction is the mixture of the Gaussians that the dropout masks give.
"""

from methods.core.backbones import Network
from methods.core.batch import Batch
from methods.core.predictive.base import Predictive
from methods.parts.likelihood_network import LikelihoodNetwork
from methods.running.trainable import make_trainable
from search_spaces.mc_dropout_gmm import McDropoutGmmConfig
from search_spaces.space import Shape


class McDropoutGmm(LikelihoodNetwork[McDropoutGmmConfig]):
    def __init__(self, config: McDropoutGmmConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = Network(config, shape, self.output.width, dropout_rate=config.dropout_rate)

    def predict_batch(self, batch: Batch) -> Predictive:
        outputs = self.network(batch, self.prediction_noise(batch.x), self.config.test_samples)
        return self.output.mixture(outputs.reshape(-1, len(batch), self.output.width))


trainable = make_trainable(McDropoutGmm, McDropoutGmmConfig)
