from typing import Any

from pydantic import field_validator

from search_spaces.catalog import register
from search_spaces.shared import NetworkConfig
from search_spaces.space import tunable


@register("qr", "quantile", has_density=False, reads_target_std=False)
class QrConfig(NetworkConfig):
    """Quantile regression: one network that predicts several quantiles, by the pinball loss."""

    batchable = True

    quantiles: str = tunable(
        "0.05,0.1,0.25,0.5,0.75,0.9,0.95",
        None,
        "The levels that are trained, such as the appendix's 0.1,0.5,0.9. Others are interpolated.",
    )

    @field_validator("quantiles", mode="before")
    @classmethod
    def _sorted_text(cls, value: Any) -> str:
        parts = value if isinstance(value, list | tuple) else str(value).strip("[]() ").split(",")
        try:
            levels = sorted({float(str(part)) for part in parts})
        except ValueError:
            levels = []
        if len(levels) < 2 or not all(0 < level < 1 for level in levels):
            raise ValueError("give two or more levels between 0 and 1, such as 0.1,0.5,0.9")
        return ",".join(map(str, levels))

    @property
    def levels(self) -> list[float]:
        return [float(part) for part in self.quantiles.split(",")]
