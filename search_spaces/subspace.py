from typing import Literal

from search_spaces.catalog import register
from search_spaces.shared import SgdPathConfig, output_noise
from search_spaces.space import Choices, Range, tunable


@register("subspace", "Bayesian network")
class SubspaceConfig(SgdPathConfig):
    """Subspace inference: a posterior over the few directions in which SGD moves the weights most."""

    batchable = True

    swag_share: float = SgdPathConfig.retuned("swag_share", 0.2, Choices(0.2))
    snapshots: int = SgdPathConfig.retuned("snapshots", 40, Choices(40))
    rank: int = tunable(10, Range(2, 20, log=True), "Principal directions of the snapshots to keep.", ge=1)
    inference_share: float = tunable(
        0.15, None, "Share of the epochs that fit the posterior in the subspace.", gt=0, lt=1
    )
    inference_lr: float = tunable(0.05, None, "Peak rate of Adam on that posterior.", gt=0)
    prior_std: float = tunable(
        2.0,
        Range(0.5, 10.0, log=True),
        "The prior's std along each direction, in stds of the snapshots.",
        gt=0,
    )
    temperature: float = tunable(
        10.0,
        Range(1.0, 100.0, log=True),
        "Divides the log likelihood. 1 is Bayes' rule, which is too sure in so few directions.",
        "Izmailov et al. 2019; the range is our choice",
        gt=0,
    )
    train_samples: int = tunable(4, None, "Weight samples in a gradient step of the posterior.", ge=1)
    test_samples: int = tunable(30, Range(20, 50), "Weight samples that a prediction averages.", ge=1)
    noise: Literal["head", "constant"] = output_noise("constant")
