from search_spaces.catalog import register
from search_spaces.space import Config, Range, Shape, tunable

_MOST_FEATURES = 5000


@register("linear", "baseline", shardable=False, uses_gpu=False)
class LinearConfig(Config):
    """Bayesian linear regression, in closed form."""

    function_class = "linear"

    prior_scale: float | None = tunable(
        None,
        Range(0.01, 100.0, log=True),
        "The prior std of each slope, as a multiple of the noise std. None: by the marginal likelihood.",
        gt=0,
    )

    def constraint_violation(self, shape: Shape) -> str | None:
        if shape.features > _MOST_FEATURES:
            return f"its covariance is too large above {_MOST_FEATURES:,} features; use boosting"
        return super().constraint_violation(shape)
