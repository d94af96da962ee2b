"""An ensemble of mean-variance networks (Lakshminarayanan et al. 2017; appendix, equations 18 to 21).

The prediction is the mixture (1/N) Σ N(μᵢ, σᵢ²).
"""

from methods.core.backbones import Network
from methods.core.batch import Batch
from methods.core.predictive.base import Predictive
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.parts.ensemble import ensemble_layers, independent_members
from methods.parts.likelihood_network import LikelihoodNetwork
from methods.running.trainable import make_trainable
from search_spaces.deep_ensemble_gmm import DeepEnsembleGmmConfig
from search_spaces.space import Shape


class DeepEnsembleGmm(LikelihoodNetwork[DeepEnsembleGmmConfig]):
    def __init__(self, config: DeepEnsembleGmmConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed, config.ensemble_size)
        self.network = Network(config, shape, self.output.width, ensemble_layers(config))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        members = independent_members(self.config, self.predict_members)
        self.burn_in(data, trainer, members)
        trainer.run(self, data, self.main_stage(trainer.epochs_left, members))

    def predict_members(self, batch: Batch) -> Predictive:
        """[members, rows]."""
        return self.output.predictive(self.network(batch))

    def predict_batch(self, batch: Batch) -> Predictive:
        return self.output.mixture(self.network(batch))


trainable = make_trainable(DeepEnsembleGmm, DeepEnsembleGmmConfig)
