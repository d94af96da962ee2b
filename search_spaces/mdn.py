from typing import ClassVar

from search_spaces.catalog import register
from search_spaces.shared_weight_prior import WeightPriorConfig
from search_spaces.space import Range, tunable


@register("mdn", "single network")
class MdnConfig(WeightPriorConfig):
    """A mixture density network: one network that predicts a mixture of Gaussians."""

    batchable = True
    likelihood: ClassVar[str] = "mixture"

    burn_in: float = WeightPriorConfig.retuned("burn_in", 0.1)
    components: int = tunable(3, Range(2, 10, log=True), "Gaussians in the mixture.", ge=1, le=100)
