from search_spaces.catalog import register
from search_spaces.shared import NetworkConfig


@register("deterministic", "single network", spread="none")
class DeterministicConfig(NetworkConfig):
    """One network and no error bars: the baseline."""

    batchable = True
