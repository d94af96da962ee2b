from search_spaces.catalog import register
from search_spaces.shared import EnsembleConfig


@register("deep_ensemble", "ensemble", spread="epistemic")
class DeepEnsembleConfig(EnsembleConfig):
    """The disagreement of several mean networks, with no noise term."""

    batchable = True
