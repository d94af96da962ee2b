from search_spaces.catalog import register
from search_spaces.likelihoods import LikelihoodConfig
from search_spaces.shared import BurnInConfig


@register("mve", "single network")
class MveConfig(LikelihoodConfig, BurnInConfig):
    """One network that predicts a mean and a variance."""

    batchable = True

    # With less, the variance overfits a small table and the intervals under-cover.
    weight_decay: float = BurnInConfig.retuned("weight_decay", 1e-3)
