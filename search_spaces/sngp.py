from typing import ClassVar, Literal

from pydantic import field_validator

from search_spaces.catalog import register
from search_spaces.shared import output_noise
from search_spaces.shared_weight_prior import WeightPriorConfig
from search_spaces.space import Range, tunable


@register("sngp", "Gaussian process")
class SngpConfig(WeightPriorConfig):
    """A spectral-normalised network, whose last layer is a Gaussian process of random features."""

    likelihood: ClassVar[str] = "gaussian"

    depth: int = tunable(2, Range(1, 3), "Residual layers, after a linear one.", ge=1)
    backbone: str = tunable(
        "residual_mlp", None, "Any but mlp: the layers are always residual. A trunk's are bounded too."
    )
    lipschitz_bound: float = tunable(
        2.0, Range(0.9, 6.0, log=True), "The most that any layer's spectral norm may be.", gt=0
    )
    random_features: int = tunable(
        256, Range(128, 1024, log=True), "Cosines that stand for the RBF kernel.", ge=1, le=4096
    )
    lengthscale: float = tunable(
        4.0, Range(2.0, 16.0, log=True), "The kernel's, on the last hidden layer.", gt=0
    )
    noise: Literal["head", "constant"] = output_noise("constant")

    @field_validator("backbone")
    @classmethod
    def _is_residual(cls, name: str) -> str:
        if name == "mlp":
            raise ValueError("sngp is always residual; use residual_mlp")
        return name
