"""Quantiles whose intervals are moved by conformal margins (Romano et al. 2019)."""

import math
import warnings

import torch
from torch import Tensor

from methods.core.predictive.base import PredictionWarning
from methods.core.predictive.quantiles import Quantiles

# With more calibration rows than this, only the ranks of the levels 0.001, 0.002, … and above are kept.
_GRID = 1000
# Rounding in a level, as in 2 · 0.95 − 1, must not raise its rank.
_SLACK = 1e-12


def calibrate(predicted: Quantiles, y: Tensor) -> tuple[Tensor, Tensor]:
    """The levels k/(n + 1) that n rows can guarantee, and each one's margin q̂.

    q̂ is the k-th smallest of max(lower − y, y − upper), for the predicted interval at that level.
    """
    rows = len(y)
    on_grid = [math.ceil((rows + 1) * step / _GRID) for step in range(1, _GRID)]
    ranks = sorted({rank for rank in on_grid if rank <= rows} | set(range(on_grid[-1], rows + 1)))
    levels = [rank / (rows + 1) for rank in ranks]
    margins = [
        torch.maximum(lower - y, y - upper).kthvalue(rank).values
        for rank, (lower, upper) in zip(ranks, map(predicted.interval, levels), strict=True)
    ]
    return predicted.mean.new_tensor(levels), torch.stack(margins)


class ConformalQuantiles(Quantiles):
    """`predicted`, with the `levels` and `margins` of `calibrate`. An asked level is rounded up to those.

    Margins can be negative and need not rise with the level. So each interval is widened to hold the
    median and every interval of a lower level, which can only add coverage.

    Moments, scores, `quantile` and `cdf` must be finite. They are those of the `Quantiles` through the
    intervals' ends at the trained levels.
    """

    def __init__(self, predicted: Quantiles, levels: Tensor, margins: Tensor) -> None:
        self._guaranteed = levels
        median = predicted.quantile(0.5)
        lowers = predicted.quantiles((1 - levels) / 2) - margins[:, None]
        uppers = predicted.quantiles((1 + levels) / 2) + margins[:, None]
        self._lowers = lowers.minimum(median).cummin(0).values
        self._uppers = uppers.maximum(median).cummax(0).values

        def adjusted(probability: float, value: Tensor) -> Tensor:
            if probability == 0.5:
                return median
            ends = self._uppers if probability > 0.5 else self._lowers
            index = self._index(abs(2 * probability - 1))
            if index < len(levels):
                return ends[index]
            last = predicted.quantile(0.5 + math.copysign(float(levels[-1]) / 2, probability - 0.5))
            return ends[-1] + (value - last)

        super().__init__(predicted.levels, torch.stack([*map(adjusted, predicted.levels, predicted.values)]))

    def _index(self, level: float) -> int:
        return int((self._guaranteed < level - _SLACK).sum())

    def interval(self, level: float) -> tuple[Tensor, Tensor]:
        index = self._index(level)
        if index < len(self._guaranteed):
            return self._lowers[index], self._uppers[index]
        most = float(self._guaranteed[-1])
        needed = math.ceil((level - _SLACK) / (1 - level + _SLACK))
        warnings.warn(
            f"The {100 * level:g}% interval is infinite: it needs at least {needed} calibration rows, and "
            f"there are {round(most / (1 - most))}. Raise calibration_fraction, add rows, or ask for a "
            f"level of at most {math.floor(most * 1e6) / 1e6:g}.",
            PredictionWarning,
            stacklevel=2,
        )
        return self.support

    def central_level(self, y: Tensor) -> Tensor:
        """Levels round up, so any level above the highest that misses `y` holds it."""
        misses = ((y < self._lowers) | (y > self._uppers)).sum(0)
        return torch.nn.functional.pad(self._guaranteed, (1, 0))[misses] + 2 * _SLACK
