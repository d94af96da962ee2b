from typing import Literal

from search_spaces.catalog import register
from search_spaces.shared import BurnInConfig, PartlyStochasticConfig
from search_spaces.space import APPENDIX, Choices, Range, Shape, tunable


@register("swag", "Bayesian network")
class SwagConfig(PartlyStochasticConfig, BurnInConfig):
    """Stochastic weight averaging, Gaussian: a posterior from the path of SGD."""

    stochastic_layers: str = tunable(
        "all",
        Choices("all", "last"),
        "Layers with uncertain weights: all, last, or names or numbers from 0, such as hidden1,head or 0,-1. "
        "all leaves out a trunk, which all,trunk adds.",
        f"{APPENDIX}, section 4.3",
    )
    swag_lr: float = tunable(
        1e-2, Range(1e-3, 5e-2, log=True), "The constant rate of SGD while snapshots are taken.", gt=0
    )
    swag_share: float = tunable(0.25, None, "Share of the epochs in which snapshots are taken.", gt=0, lt=1)
    snapshots: int = tunable(30, Range(10, 100, log=True), "Evenly spaced copies of the weights.", ge=1)
    rank: int = tunable(20, Range(5, 30), "The last snapshots, which give the low-rank covariance.", ge=0)
    test_samples: int = tunable(30, Range(20, 50), "Weight samples that a prediction averages.", ge=1)
    noise: Literal["head", "constant"] = tunable(
        "head",
        Choices("head", "constant"),
        "The output noise: a head predicts it, or it is one learnt value.",
    )

    @property
    def samples_trunk(self) -> bool:
        return "trunk" in self.stochastic_layers.split(",")

    def _spellings(self) -> dict[str, list[str]]:
        return super()._spellings() | {"trunk": []}

    def constraint_violation(self, shape: Shape) -> str | None:
        if self.samples_trunk and not self.has_trunk(shape):
            return "stochastic_layers names 'trunk', which only images and a plug-in's backbone have; use all"
        return super().constraint_violation(shape)
