"""Adaptive conformal intervals for a series. This module needs no torch.

A row's score is its target's place in the model's interval: −1 at its lower end, 0 at its centre and 1 at its
upper end. Each moment takes the range that held the level among recent scores, and stretches it by a factor
that rises with every miss and falls with every hit. That is adaptive conformal inference (Gibbs and Candès
2021) on the width and not on the level, as in Angelopoulos et al. (2023), so it stays finite.
"""

from bisect import bisect_right
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from methods.core.metrics import Column

# The recent scores are enough rows to hold this many misses, from at least this many moments.
_RECENT_MISSES, _RECENT_MOMENTS = 10, 10
# The model's own interval counts for as many rows as hold this many misses.
_PRIOR_MISSES = 3
# The gain on the logarithm of the width: for one row, and the limit for many rows of one moment.
_ROW_GAIN, _MOST_GAIN = 0.1, 1.0
# The logarithm stays between these, so that a long run of hits or of misses is soon forgotten.
_LEAST_STRETCH, _MOST_STRETCH = -1.5, 3.0
# Beyond a short side of its interval, a row's scores have this share of its width as their unit.
_LEAST_UNIT = 0.125


class Intervals(NamedTuple):
    """A model's finite intervals. Each field is [rows].

    Attributes:
        centre: A value in the interval, which the adapted one holds too.
        least_unit: Positive. It measures a miss where a mass leaves the interval little or no width.
    """

    lower: Column
    centre: Column
    upper: Column
    least_unit: Column


class _Scores:
    """Turns each row's target into its score, and back."""

    def __init__(self, intervals: Intervals) -> None:
        lower, self._centre, upper, least_unit = intervals
        self._sides = np.stack([self._centre - lower, upper - self._centre])
        self._units = np.maximum(self._sides, np.maximum(_LEAST_UNIT * (upper - lower), least_unit))

    def score_of(self, y: Column) -> Column:
        error, rows = y - self._centre, np.arange(len(y))
        above = (error > 0).astype(int)
        side, unit, distance = self._sides[above, rows], self._units[above, rows], np.abs(error)
        inside = np.divide(distance, side, out=np.zeros(len(y)), where=side > 0)
        return np.sign(error) * np.where(distance > side, 1 + (distance - side) / unit, inside)

    def targets_at(self, reach: Column) -> Column:
        """The ends [2, rows] that lie `reach` [2, rows] scores below and above the centre."""
        distances = self._sides * np.minimum(reach, 1) + self._units * np.maximum(reach - 1, 0)
        return self._centre + np.array([[-1], [1]]) * distances


def _recent_reach(scores: Column, weight: Column, miss_rate: float) -> Column:
    """How far below and above 0 to reach. A side that cannot use its misses leaves them to the other."""
    order = scores.argsort()
    scores, shares = scores[order], weight[order] / weight.sum()
    levels = np.cumsum(shares) - shares / 2
    below, above = shares[scores < 0].sum(), shares[scores > 0].sum()
    lower_tail = min(max(miss_rate / 2, miss_rate - above), below)
    ends = np.interp([lower_tail, 1 - min(miss_rate - lower_tail, above)], levels, scores)
    return np.maximum(ends * [-1, 1], 0)


def adaptive_intervals(
    predicted: Intervals, y: Column, times: Column, weight: Column, level: float
) -> Column:
    """The lower and upper ends, [2, rows]. Each row's depend on no label of its own moment or a later one.

    Args:
        predicted: The model's own intervals of `level`. Rows are in any order.
        y: NaN for a row with no label.
        times: Rows with equal times are one moment.
        weight: How much each row's label counts.
        level: The share of rows that the intervals should hold in the long run.
    """
    order = np.argsort(times, kind="stable")
    times, y, weight = times[order], y[order], weight[order]
    scale = _Scores(Intervals(*(column[order] for column in predicted)))
    labelled = ~np.isnan(y) & (weight > 0)
    scores, weight = scale.score_of(y)[labelled], weight[labelled]
    mean_weight = np.cumsum(weight) / np.arange(1, len(weight) + 1)
    known_before = np.append(0, np.cumsum(labelled))
    miss_rate = 1 - level

    reaches, reach, stretch = np.empty((2, len(y))), np.ones(2), 0.0
    starts: list[int] = []
    for start, stop in pairwise([0, *np.flatnonzero(times[1:] != times[:-1]) + 1, len(y)]):
        reaches[:, start:stop] = reach[:, None]
        first, known = known_before[start], known_before[stop]
        if known == first:
            continue
        missed = (scores[first:known] < -reach[0]) | (scores[first:known] > reach[1])
        counted = weight[first:known] / mean_weight[known - 1]
        gain = _ROW_GAIN / (1 + _ROW_GAIN * counted.sum() / _MOST_GAIN)
        stretch = min(max(stretch + gain * counted @ (missed - miss_rate), _LEAST_STRETCH), _MOST_STRETCH)

        starts.append(first)
        # In whole moments, so that the order of a moment's rows does not matter.
        enough = max(bisect_right(starts, known - _RECENT_MISSES / miss_rate) - 1, 0)
        recent = slice(min(starts[enough], starts[-_RECENT_MOMENTS:][0]), known)
        trust = known / (known + _PRIOR_MISSES / miss_rate)
        seen = _recent_reach(scores[recent], weight[recent], miss_rate)
        reach = (1 + trust * (seen - 1)) * np.exp(stretch)
    return scale.targets_at(reaches)[:, order.argsort()]
