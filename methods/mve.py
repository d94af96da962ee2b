"""Mean-variance estimation (Nix and Weigend 1994; appendix, equations 7 and 8).

One network gives μ(x) and σ(x), and minimises −log N(y | μ, σ²).
"""

from methods.core.backbones import Network
from methods.core.batch import Batch
from methods.core.predictive.base import Predictive
from methods.parts.likelihood_network import LikelihoodNetwork
from methods.running.trainable import make_trainable
from search_spaces.mve import MveConfig
from search_spaces.space import Shape


class Mve(LikelihoodNetwork[MveConfig]):
    def __init__(self, config: MveConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = Network(config, shape, self.output.width)

    def predict_batch(self, batch: Batch) -> Predictive:
        return self.output.predictive(self.network(batch))


trainable = make_trainable(Mve, MveConfig)
