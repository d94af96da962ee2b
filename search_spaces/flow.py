from search_spaces.catalog import register
from search_spaces.shared import BurnInConfig
from search_spaces.space import Range, tunable


@register("flow", "generative", reads_target_std=False)
class FlowConfig(BurnInConfig):
    """A conditional normalising flow: a spline bends a Gaussian into any shape."""

    bins: int = tunable(8, Range(4, 16, log=True), "Pieces of the spline.", ge=2)
    spline_gain: float = tunable(
        0.2,
        Range(0.03, 1.0, log=True),
        "Multiplies the outputs that shape the spline. The lower, the longer it stays near a Gaussian.",
        gt=0,
    )
