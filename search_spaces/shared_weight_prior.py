"""A penalty on the weights that follows the number of rows."""

from typing import Self

from search_spaces.shared import BurnInConfig
from search_spaces.space import Range, tunable

# Under more, a network on a few dozen rows would learn only their mean.
_MOST_DECAY = 0.02


class WeightPriorConfig(BurnInConfig):
    """The prior holds only after the burn-in. From the start, it could explain a wavy target as noise."""

    lr: float = BurnInConfig.retuned("lr", 1e-2, Range(1e-3, 3e-2, log=True))
    burn_in: float = BurnInConfig.retuned("burn_in", 0.2, Range(0.05, 0.4))
    weight_decay: float = tunable(0.0, None, "L2 penalty on the weights, beside their prior's.", ge=0)
    weight_precision: float = tunable(
        6.0,
        Range(0.3, 30.0, log=True),
        f"The network's prior, after the burn-in: an L2 penalty of this over the rows, up to {_MOST_DECAY}.",
        ge=0,
    )

    def with_prior_as_decay(self, rows: int) -> Self:
        """For the optimiser, whose decay is the gradient of the prior's share of a mean loss."""
        decay = self.weight_decay + min(self.weight_precision / rows, _MOST_DECAY)
        return self.model_copy(update={"weight_decay": decay})
