"""Hyperparameters that the exact Gaussian processes for noisy inputs share."""

from search_spaces.gp import MOST_ROWS, GpConfig
from search_spaces.space import Config, Shape, tunable


class NoisyGpConfig(Config):
    ard: bool = GpConfig.retuned("ard", True)
    lr: float = GpConfig.retuned("lr", 0.2)
    max_steps: int | None = tunable(
        None, None, "Most gradient steps, in whole epochs. None: 50, and up to 200 below 500 rows.", ge=1
    )
    kernel_rows: int = tunable(
        1000, None, "Most rows in a gradient step. Predictions use every row.", ge=2, le=2500
    )

    def constraint_violation(self, shape: Shape) -> str | None:
        if violation := super().constraint_violation(shape):
            return violation
        if shape.rows > MOST_ROWS:
            return f"an exact GP takes at most {MOST_ROWS:,} training rows, not {shape.rows:,}; use svgp"
        return None
