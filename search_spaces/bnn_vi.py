from search_spaces.catalog import register
from search_spaces.shared import BnnConfig


@register("bnn_vi", "Bayesian network")
class BnnViConfig(BnnConfig):
    """A Bayesian neural network, by mean-field variational inference."""

    batchable = True
