"""From a mean of the target to that of the latent variable which is censored to give it.

A model that knows of no bound learns the censored target's mean. That rises more slowly than the latent one,
by about the share of rows that lie between the bounds (Greene 1981).
"""

from dataclasses import replace

import numpy as np
from scipy import optimize
from scipy.special import ndtr

from methods.core.calibration.forecasts import LEVELS, Forecasts, or_zero
from methods.core.calibration.records import Calibration
from methods.core.metrics import Column
from methods.core.predictive.censored import LEAST_MASS
from methods.core.rows import Rows

_MOST_SHIFT, _MOST_SLOPE, _LOG_REACH = 20, 10, 12
# How much of a distribution each of its quantiles stands for.
LEVEL_WIDTHS = np.diff([0, *(LEVELS[1:] + LEVELS[:-1]) / 2, 1])


def fit_tobit_line(forecasts: Forecasts, labels: Rows, ranges: Column) -> tuple[float, float]:
    """The shift and the slope, by a Tobit regression on the mean. See `HeldOutForecasts.ranges`."""
    (lower, upper), own = ranges.T, forecasts.std**2

    def nll(point: Column) -> float:
        shift, slope, log_scale, log_offset = point
        mean = shift + slope * forecasts.mean
        std = np.sqrt(np.exp(log_scale) * own + np.exp(log_offset) + or_zero(labels.y_std) ** 2)
        mass = (ndtr((upper - mean) / std) - ndtr((lower - mean) / std)).clip(LEAST_MASS)
        terms = np.where(lower < upper, -np.log(mass), np.log(std) + ((labels.y - mean) / std) ** 2 / 2)
        return float(np.average(terms, weights=labels.weight))

    bounds = [(-_MOST_SHIFT, _MOST_SHIFT), (1, _MOST_SLOPE), *[(-_LOG_REACH, _LOG_REACH)] * 2]
    shift, slope, *_ = optimize.minimize(nll, [0, 1, 0, 0], bounds=bounds, options={"ftol": 1e-6}).x
    return float(shift), float(slope)


def touched_edges(ranges: Column) -> tuple[float, float]:
    """Each is infinite unless some row lies on its bound."""
    lower, upper = ranges.T
    return upper[np.isinf(lower)].max(initial=-np.inf), lower[np.isinf(upper)].min(initial=np.inf)


def censored_crps(quantiles: Column, y: Column, ranges: Column) -> Column:
    """Of latent `quantiles` [rows, levels], counting nothing beyond an edge."""
    edges = touched_edges(ranges)
    errors = y.clip(*edges)[:, None] - quantiles.clip(*edges)
    return 2 * (errors * (LEVELS - (errors < 0))) @ LEVEL_WIDTHS


def stretched_from(edge: float, calibration: Calibration, ratio: float) -> Calibration:
    """Every quantile is `ratio` times as far from the `edge`, so the mass there stays."""
    shift, slope = calibration.tobit_line or (0, 1)
    return replace(
        calibration,
        scale=ratio**2 * calibration.scale,
        offset=ratio**2 * calibration.offset,
        tobit_line=(float(edge + ratio * (shift - edge)), ratio * slope),
    )
