from typing import ClassVar, Literal

from search_spaces.catalog import register
from search_spaces.shared import output_noise
from search_spaces.shared_weight_prior import WeightPriorConfig
from search_spaces.space import Range, tunable


@register("vbll", "Bayesian network")
class VbllConfig(WeightPriorConfig):
    """A variational Bayesian last layer, trained without sampling."""

    batchable = True
    likelihood: ClassVar[str] = "gaussian"

    prior_scale: float = tunable(
        1.0, Range(0.3, 30.0, log=True), "The last weights' prior variance, times their number.", gt=0
    )
    kl_weight: float = tunable(
        1.0,
        Range(0.3, 10.0, log=True),
        "Weight of the KL term and the noise prior: 1 is the true bound.",
        gt=0,
    )
    wishart_scale: float = tunable(
        0.01, Range(1e-3, 1.0, log=True), "The noise prior's scale, in variances of the target.", ge=0
    )
    wishart_dof: float = tunable(1.0, None, "The noise prior's degrees of freedom.", gt=0)
    noise: Literal["head", "constant"] = output_noise("constant")
