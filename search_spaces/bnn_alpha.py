from search_spaces.catalog import register
from search_spaces.shared import BnnConfig
from search_spaces.space import Range, tunable


@register("bnn_alpha", "Bayesian network")
class BnnAlphaConfig(BnnConfig):
    """A Bayesian neural network, by black-box α-divergence minimisation."""

    batchable = True

    alpha: float = tunable(
        0.5,
        Range(0.05, 1.0),
        "The divergence. Near 0 it is the ELBO; 1 fits the likelihood of the whole mixture.",
        gt=0,
        le=1,
    )
