"""A straight line through a model's errors on new rows, for a mean that has drifted."""

from dataclasses import replace

import numpy as np

from methods.core.calibration.forecasts import Forecasts
from methods.core.calibration.held_out import HeldOutForecasts, independent_rows
from methods.core.weights import weighted_quantile
from search_spaces.target import UNSCALED, TargetScale

# A coefficient counts only beyond this many standard errors.
_CHANCE = 2.5
# In median absolute deviations, so that a wild label neither makes a drift nor hides one.
_LARGEST_ERROR = 10
_MOST_RATIO = 10


def moved(forecasts: Forecasts, shift: float, slope: float, scale: TargetScale = UNSCALED) -> Forecasts:
    """With the mean `shift + slope · mean`."""
    if forecasts.keeps_to_support and scale.support.low is not None:
        # A shift would move the mass off the bound, so each row is stretched from the bound instead.
        low = (scale.support.low - scale.mean) / scale.std
        height = np.maximum(forecasts.mean - low, 1e-12)
        ratio = ((shift + slope * forecasts.mean - low) / height).clip(1 / _MOST_RATIO, _MOST_RATIO)
        parts = forecasts.columns().keys() & {"aleatoric", "epistemic", "propagated", "disagreement"}
        stretched = {name: ratio**2 * getattr(forecasts, name) for name in parts}
        return replace(forecasts, mean=low + ratio * height, **stretched)
    return forecasts.on_line(shift, slope)


def fit_mean(held_out: HeldOutForecasts) -> tuple[float, float]:
    """The shift and the slope, by least squares. Each stays at 0 or 1 as far as chance explains it."""
    mean, weight = held_out.forecasts.mean, held_out.weight
    errors = held_out.y - mean if held_out.forecasts.keeps_to_support else held_out.latent_errors()
    middle = weighted_quantile(errors, 0.5, weight)
    # Where most errors are all but equal, as at a mass, a high quantile keeps the others.
    deviations = np.abs(errors - middle)
    reach = max(
        _LARGEST_ERROR * weighted_quantile(deviations, 0.5, weight),
        weighted_quantile(deviations, 0.95, weight),
    )
    if held_out.forecasts.keeps_to_support:
        # Its errors are skewed, so that cutting off those it expects would look like a drift downwards.
        reach = np.maximum(reach, _LARGEST_ERROR * held_out.forecasts.std)
    errors = errors.clip(middle - reach, middle + reach)

    centre = np.average(mean, weights=weight)
    regressors = np.stack([np.ones(len(mean)), mean - centre])
    squares = np.maximum(np.average(regressors**2, 1, weight), 1e-18)
    fitted = np.average(regressors * errors, 1, weight) / squares
    residuals = errors - fitted @ regressors
    count = independent_rows(residuals, held_out.sets, weight=weight)
    variances = np.average((regressors * residuals) ** 2, 1, weight) / squares**2 / max(count - 2, 1)
    bias, tilt = fitted * np.maximum(1 - (_CHANCE**2 * variances / np.maximum(fitted**2, 1e-18)) ** 2, 0)
    tilt = max(tilt, -1) if np.ptp(mean) > 1e-6 else 0
    return float(bias - tilt * centre), float(1 + tilt)
