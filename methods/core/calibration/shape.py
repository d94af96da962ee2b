"""The correction of the shape: a smooth curve through a few quantiles of held-out rows' normal scores."""

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtri, stdtrit

from methods.core.calibration.forecasts import PROBITS
from methods.core.metrics import Column

# The tail probabilities at which the curve is pinned, on each side, and the independent rows that each needs.
_KNOTS = {0.375: 1000, 0.25: 0, 0.125: 150, 0.05: 0, 0.02: 1000, 0.005: 0, 0.0005: 4000}
# A tail is modelled from this many of its rows, and from no more than this share of all.
_TAIL_ROWS, _MOST_TAIL_SHARE = 15, 0.125
_FEWEST_TAIL_ROWS = 3
# A Student t counts for this many rows in the widths.
_PRIOR_ROWS = 10
# Asymmetry counts only beyond this mean χ². By chance it is 1.
_CHANCE_ASYMMETRY = 1.5
# Even where most scores are equal, the quantiles rise by this share of a Gaussian's.
_LEAST_SLOPE = 1e-3


def _upper_quantiles(scores: Column, rows: float, tails: Column) -> Column:
    """What a new row exceeds with each probability in `tails`, given this many independent `rows`.

    It exceeds the k-th largest of n with probability k/(n + 1), whatever the distribution. Where that needs
    the last few rows or more, the excess over a threshold is taken to be exponential. With its mean
    estimated from k rows, a new excess is then exactly Lomax with shape k.
    """

    ordered, levels = np.sort(scores), (np.arange(len(scores)) + 0.5) / len(scores)

    def observed(tail: Column | float) -> Column:
        """Hazen's quantile. `np.quantile` is far slower, and a trial asks over a hundred times."""
        return np.asarray(np.interp(1 - (tail * (rows + 1) - 0.5) / rows, levels, ordered))

    share = min(_TAIL_ROWS / (rows + 1), _MOST_TAIL_SHARE)
    threshold, count = observed(share), max(share * (rows + 1), _FEWEST_TAIL_ROWS)
    excesses = scores[scores > threshold] - threshold
    modelled = threshold + excesses.sum() / max(len(excesses), 1) * count * (
        (share / tails) ** (1 / count) - 1
    )
    trust = np.where(tails >= share, 1, np.clip((tails * (rows + 1) - 1) / 2, 0, 1))
    return trust * observed(tails) + (1 - trust) * modelled


def _asymmetry_kept(scores: Column, rows: float, half_widths: Column) -> float:
    """From 0 to 1, by sign tests on the scores that lie beyond each half width."""
    edges = np.append(0, half_widths)[:, None]
    above, below = (scores > edges).sum(1), (scores < -edges).sum(1)
    chi_squared = np.mean((above - below) ** 2 / np.maximum(above + below, 1)) * rows / len(scores)
    return 1 - (_CHANCE_ASYMMETRY / max(chi_squared, _CHANCE_ASYMMETRY)) ** 2


def _near_observed(shrunk: Column, scores: Column, rows: float, tails: Column) -> Column:
    """Within a standard error of their levels. At a sharp edge, a small move would empty the tail."""
    error = np.minimum(np.sqrt(tails * (1 - tails) / rows), tails / 3)
    return shrunk.clip(*(_upper_quantiles(scores, rows, tails + side * error) for side in (1, -1)))


def fit_shape(scores: Column, independent_rows: float) -> Column:
    """For each of `LEVELS`, the score below which that share of new rows fall."""
    rows = independent_rows
    tails = np.array([tail for tail, needed in _KNOTS.items() if rows >= needed])
    upper, lower = _upper_quantiles(scores, rows, tails), -_upper_quantiles(-scores, rows, tails)
    std = np.abs(scores).mean() * np.sqrt(np.pi / 2)
    prior = std * stdtrit(max(rows, _FEWEST_TAIL_ROWS), 1 - tails)
    half_widths = (rows * (upper - lower) / 2 + _PRIOR_ROWS * prior) / (rows + _PRIOR_ROWS)
    kept = _asymmetry_kept(scores, rows, half_widths[tails >= 0.05])
    middles = kept * (upper + lower) / 2
    upper = _near_observed(middles + half_widths, scores, rows, tails)
    lower = -_near_observed(half_widths - middles, -scores, rows, tails)

    probits = ndtri(np.concatenate([tails[::-1], [0.5], 1 - tails]))
    knots = np.sort([*lower, kept * np.median(scores), *upper]) + _LEAST_SLOPE * probits
    inside = PROBITS.clip(probits[0], probits[-1])
    slopes = np.diff(knots) / np.diff(probits)
    beyond = (PROBITS - inside) * np.where(PROBITS < 0, slopes[0], slopes[-1])
    return PchipInterpolator(probits, knots)(inside) + beyond


def guessed_tail(independent_rows: float) -> float:
    """The share of each tail that `fit_shape` extrapolates, if its knots lie beyond the last row."""
    outermost = min(tail for tail, needed in _KNOTS.items() if independent_rows >= needed)
    if outermost * (independent_rows + 1) >= 1:
        return 0.0
    return min(_FEWEST_TAIL_ROWS / (independent_rows + 1), _MOST_TAIL_SHARE)


def spread_of(scores: Column) -> float:
    """The std of the Gaussian whose 90% interval is as wide as that of `fit_shape`'s result."""
    ends = ndtri([0.05, 0.95])
    return float(np.ptp(np.interp(ends, PROBITS, scores)) / np.ptp(ends))
