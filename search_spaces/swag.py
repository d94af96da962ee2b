from typing import Literal

from search_spaces.catalog import register
from search_spaces.likelihoods import LikelihoodConfig
from search_spaces.shared import SgdPathConfig, output_noise
from search_spaces.space import APPENDIX, Choices, Range, Shape, tunable


@register("swag", "Bayesian network")
class SwagConfig(LikelihoodConfig, SgdPathConfig):
    """Stochastic weight averaging, Gaussian: a posterior from the path of SGD."""

    batchable = True

    stochastic_layers: str = tunable(
        "all",
        Choices("all", "last"),
        "Layers with uncertain weights: all, last, or names or numbers from 0, such as hidden1,head or 0,-1. "
        "all leaves out a trunk, which all,trunk adds.",
        f"{APPENDIX}, section 4.3",
    )
    rank: int = tunable(20, Range(5, 30), "The last snapshots, which give the low-rank covariance.", ge=0)
    test_samples: int = tunable(30, Range(20, 50), "Weight samples that a prediction averages.", ge=1)
    noise: Literal["head", "constant"] = output_noise("head")

    @property
    def samples_trunk(self) -> bool:
        return "trunk" in self.stochastic_layers.split(",")

    def _spellings(self) -> dict[str, list[str]]:
        return super()._spellings() | {"trunk": []}

    def constraint_violation(self, shape: Shape) -> str | None:
        if self.samples_trunk and not self.has_trunk(shape):
            return "stochastic_layers names 'trunk', which only images and a plug-in's backbone have; use all"
        return super().constraint_violation(shape)
