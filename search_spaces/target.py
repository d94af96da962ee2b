"""Which values a target can take, and how it is standardised. Stored models hold these fields by name."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

TargetKind = Literal["real", "positive", "nonnegative", "count", "fraction"]


@dataclass(frozen=True)
class Support:
    """The values that a target can take, in its own units.

    Attributes:
        low: Nothing lies below it. None where there is no such bound.
        high: Nothing lies above it.
        touches_low: Whether some training target equals `low`, so that a distribution needs a mass there.
        touches_high: The same for `high`.
    """

    kind: TargetKind = "real"
    low: float | None = None
    high: float | None = None
    touches_low: bool = False
    touches_high: bool = False


@dataclass(frozen=True)
class TargetScale:
    """The target, or its `transform`, is `mean + std * standardised`."""

    mean: float = 0.0
    std: float = 1.0
    transform: Literal["log", "log1p"] | None = None
    support: Support = Support()

    @classmethod
    def fit(cls, y: NDArray[np.float64], transform: Literal["log", "log1p"] | None = None) -> "TargetScale":
        transformed = cls(transform=transform).standardise(y)
        return cls(float(transformed.mean()), float(transformed.std()), transform)

    @property
    def offset(self) -> float:
        """What is added before the logarithm."""
        return float(self.transform == "log1p")

    def standardise(self, y: NDArray[np.float64]) -> NDArray[np.float64]:
        transformed = np.log(np.maximum(y + self.offset, np.finfo(float).tiny)) if self.transform else y
        return (transformed - self.mean) / self.std

    def to_units(self, standardised: NDArray[np.float64]) -> NDArray[np.float64]:
        transformed = self.mean + self.std * standardised
        return np.exp(transformed) - self.offset if self.transform else transformed


# Any real number, in its own units.
UNSCALED = TargetScale()
