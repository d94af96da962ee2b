from typing import Literal

from search_spaces.catalog import register
from search_spaces.likelihoods import LikelihoodConfig
from search_spaces.shared_gp import KernelConfig
from search_spaces.space import Choices, Range, Shape, tunable
from search_spaces.target import TargetScale

# The kernel matrix and its Cholesky factor take 200 MB each at this size.
MOST_ROWS = 5000


@register("gp", "Gaussian process", shardable=False)
class GpConfig(LikelihoodConfig, KernelConfig):
    """An exact Gaussian process."""

    likelihood: Literal["gaussian", "lognormal"] = tunable(
        "gaussian",
        Choices("gaussian"),
        "For a positive target a sweep also tries lognormal, which is the same process on its logarithm.",
    )
    lr: float = tunable(0.2, Range(0.05, 0.4, log=True), "Peak rate of Adam, on log hyperparameters.", gt=0)
    encoding: Literal["raw", "ranks", "whitened"] = tunable(
        "raw",
        Choices("raw", "ranks", "whitened"),
        "The inputs as they are, with numbers as normal scores, or as their leading principal components.",
    )
    max_epochs: int | None = tunable(
        None,
        None,
        "Most epochs, each one full-batch step. None: 50, and up to 200 below 500 rows.",
        ge=1,
    )
    kernel_rows: int = tunable(
        1000, None, "Most rows that fit the kernel and the noise. Predictions use every row.", ge=2, le=2500
    )

    def suitable_likelihoods(self, target: TargetScale, has_target_std: bool) -> list[str]:
        is_positive = self.likelihood_violation("lognormal", target, has_target_std) is None
        return ["gaussian", "lognormal"] if is_positive else ["gaussian"]

    def constraint_violation(self, shape: Shape) -> str | None:
        if shape.rows > MOST_ROWS:
            return f"an exact GP takes at most {MOST_ROWS:,} training rows, not {shape.rows:,}; use svgp"
        return super().constraint_violation(shape)
