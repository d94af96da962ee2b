"""Which values a target can take, and how it is standardised. Stored models hold these fields by name."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

TargetKind = Literal["real", "positive", "nonnegative", "count", "fraction"]

# Stands for the bound 0 of a positive target, which is itself impossible.
_LEAST_POSITIVE = 1e-30
# A value this close to a bound is on it: as a share of the target's std, and of the numbers that are rounded.
_SLACK, _ROUNDING = 1e-9, 1e-13


@dataclass(frozen=True)
class Support:
    """The values that a target can take, in its own units.

    Attributes:
        low: Nothing lies below it. None where there is no such bound.
        high: Nothing lies above it.
        touches_low: Whether some training target equals `low`, so that a distribution needs a mass there.
        touches_high: The same for `high`.
        far: Well above the training targets. Upper tails are reined in beyond it.
    """

    kind: TargetKind = "real"
    low: float | None = None
    high: float | None = None
    touches_low: bool = False
    touches_high: bool = False
    far: float | None = None

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest possible target, which may be infinite."""
        low, high = -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high
        return max(low, _LEAST_POSITIVE) if self.kind == "positive" else low, high

    @property
    def has_masses(self) -> bool:
        """Whether the training targets show that some single values have a chance above 0."""
        return self.kind == "count" or self.touches_low or self.touches_high

    def excludes(self, y: NDArray[np.float64]) -> NDArray[np.bool_]:
        low, high = self.ends
        outside = (y <= 0 if low == _LEAST_POSITIVE else y < low) | (y > high)
        return outside | (y % 1 != 0) if self.kind == "count" else outside


@dataclass(frozen=True)
class TargetScale:
    """The target, or its `transform`, is `mean + std * standardised`."""

    mean: float = 0.0
    std: float = 1.0
    transform: Literal["log", "log1p"] | None = None
    support: Support = Support()

    @classmethod
    def fit(
        cls,
        y: NDArray[np.float64],
        transform: Literal["log", "log1p"] | None = None,
        weight: NDArray[np.float64] | None = None,
    ) -> "TargetScale":
        transformed = cls(transform=transform).standardise(y)
        mean = float(np.average(transformed, weights=weight))
        return cls(mean, float(np.sqrt(np.average((transformed - mean) ** 2, weights=weight))), transform)

    @property
    def offset(self) -> float:
        """What is added before the logarithm."""
        return float(self.transform == "log1p")

    @property
    def edges(self) -> tuple[float, float]:
        """In the target's units. What lies at or below the first is the lower bound, and so for the upper."""
        low, high = self.support.ends
        return low + self._margin(low), high - self._margin(high)

    def _margin(self, bound: float) -> float:
        if not math.isfinite(bound):
            return 0.0
        if self.support.kind == "count":
            return 0.5
        if self.transform:
            return _SLACK * abs(bound + self.offset)
        return _SLACK * self.std + _ROUNDING * abs(self.mean)

    def standardise(self, y: NDArray[np.float64]) -> NDArray[np.float64]:
        transformed = np.log(np.maximum(y + self.offset, np.finfo(float).tiny)) if self.transform else y
        return (transformed - self.mean) / self.std

    def to_units(self, standardised: NDArray[np.float64]) -> NDArray[np.float64]:
        """A count, and a target on a bound, come back exactly."""
        transformed = self.mean + self.std * standardised
        y = np.exp(transformed) - self.offset if self.transform else transformed
        if self.support.kind == "count":
            return np.where(np.isclose(y, y.round(), rtol=_ROUNDING, atol=1e-6), y.round() + 0.0, y)
        for bound in filter(math.isfinite, self.support.ends):
            y = np.where(np.abs(y - bound) <= self._margin(bound), bound, y)
        return y


# Any real number, in its own units.
UNSCALED = TargetScale()
