from search_spaces.catalog import register
from search_spaces.shared import DropoutConfig


@register("mc_dropout", "Bayesian network", spread="epistemic")
class McDropoutConfig(DropoutConfig):
    """Dropout kept on at prediction, with no noise term."""

    batchable = True
