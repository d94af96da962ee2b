from search_spaces.catalog import register
from search_spaces.space import Choices, Config, Shape, tunable

_MOST_FEATURES = 5000


@register("linear", "baseline", shardable=False, uses_gpu=False)
class LinearConfig(Config):
    """Bayesian linear regression, in closed form."""

    function_class = "linear"

    prior_scale: float | None = tunable(
        None,
        Choices(None, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 100.0),
        "The prior std of each slope, as a multiple of the noise std. None: by the marginal likelihood.",
        gt=0,
    )

    def constraint_violation(self, shape: Shape) -> str | None:
        if shape.features > _MOST_FEATURES:
            return f"its covariance is too large above {_MOST_FEATURES:,} features; use boosting"
        return super().constraint_violation(shape)
