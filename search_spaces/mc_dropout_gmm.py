from search_spaces.catalog import register
from search_spaces.likelihoods import LikelihoodConfig
from search_spaces.shared import BurnInConfig, DropoutConfig


@register("mc_dropout_gmm", "Bayesian network")
class McDropoutGmmConfig(LikelihoodConfig, DropoutConfig, BurnInConfig):
    """Dropout kept on at prediction, in a mean-variance network."""

    batchable = True
