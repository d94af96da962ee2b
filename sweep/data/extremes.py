"""Values on which standardising fails: a few far from all others, or all alike but for rounding."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

# In ranges of the ordinary values. The largest value of a skewed column is rarely 10 times the next.
WIDEST_GAP = 30
# In training ranges. So far out, a value is a fill value and no measurement.
ABSURD = 1e6
_STEEPEST = 100
_ROUNDING = 1e-13
_FLOAT32_STEPS = 4


class Fences(BaseModel):
    """The bounds of a feature's ordinary values. Those beyond get a column of their own."""

    low: float
    high: float
    farthest: float
    """The largest distance of a value from the middle, by which that column is divided."""

    @classmethod
    def fit(cls, values: NDArray[np.float64]) -> Self | None:
        """None unless a wide gap sets some values apart. A fill value counts once, however common."""
        distinct = np.unique(values[~np.isnan(values)])
        half = max((len(distinct) + 1) // 2, 2)
        if len(distinct) <= half:
            return None
        # From the shortest range that holds half of the distinct values, outwards to the first wide gap.
        start = np.argmin(distinct[half - 1 :] - distinct[: 1 - half])
        ordinary = distinct[start : start + half]
        if is_constant(ordinary):
            return None
        while True:
            reach = WIDEST_GAP * (ordinary[-1] - ordinary[0])
            low, high = ordinary[0] - reach, ordinary[-1] + reach
            within = distinct[(distinct >= low) & (distinct <= high)]
            if len(within) == len(distinct):
                return None
            if len(within) == len(ordinary):
                return cls(low=low, high=high, farthest=np.abs(distinct - (low + high) / 2).max())
            ordinary = within

    def excludes(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        return (values < self.low) | (values > self.high)

    def encode(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """0 for an ordinary value. Linear in the others, so that a true one still counts in full."""
        return np.where(self.excludes(values), (values - (self.low + self.high) / 2) / self.farthest, 0)


def is_steep(values: NDArray[np.float64], median: float) -> bool:
    """Whether the mean lies so far above most values that float32 would merge them once it is subtracted."""
    deviation = np.median(np.abs(values - median))
    return bool(0 < _STEEPEST * deviation < abs(values.mean() - median))


def is_constant(values: NDArray[np.float64]) -> bool:
    """Whether these differ by no more than the rounding of the arithmetic that made them."""
    spread, size = np.ptp(values), np.abs(values).max()
    if spread == 0:
        return True
    if size < 2**53 and (values == values.round()).all():
        return False
    if spread <= _ROUNDING * size:
        return True
    if spread <= _FLOAT32_STEPS * np.finfo(np.float32).eps * size < 1 and size > 1e-30:
        distinct = np.unique(values)
        single = distinct.astype(np.float32)
        return bool(((single == distinct) | (single.astype(str).astype(float) == distinct)).all())
    # What a subtraction leaves of zero has only a few binary digits, unlike a small measurement.
    return bool(size < 1e-10 and not (np.frexp(values)[0] * 2**10 % 1).any())
