from search_spaces.catalog import register
from search_spaces.likelihoods import LikelihoodConfig
from search_spaces.shared import BurnInConfig, EnsembleConfig


@register("deep_ensemble_gmm", "ensemble")
class DeepEnsembleGmmConfig(LikelihoodConfig, EnsembleConfig, BurnInConfig):
    """A mixture of several mean-variance networks."""

    batchable = True

    # With less, the variance overfits a small table and the intervals under-cover.
    weight_decay: float = BurnInConfig.retuned("weight_decay", 1e-3)
