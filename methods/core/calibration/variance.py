"""The correction of the variance, scale · own + offset, by the likelihood of held-out rows."""

import numpy as np

from methods.core.calibration.forecasts import Forecasts, or_zero
from methods.core.metrics import Column

# Errors are taken to be Student's t, so that a few wild ones do not set the spread of all rows.
_DEGREES_OF_FREEDOM = 4
# A Gaussian's variance, over the squared scale of the t that fits it best.
_GAUSSIAN_OVER_T = 1.4
# The offsets that are tried run from far below a typical row's own variance to above both it and the errors.
_OFFSETS, _LEAST_OFFSET, _MOST_OFFSET = 20, 0.01, 30
# The prior std of log(scale). Without evidence, the model's own spread stays and an offset is added.
_PRIOR_STD = 1.5
_STEPS = 12
_MOST_ROWS = 4000
_LEAST_SQUARED_ERROR = 1e-20


def fit_variance(forecasts: Forecasts, y: Column, independent_rows: float) -> tuple[float, float]:
    """The scale and the offset: each offset's best scale, averaged over the offsets by their posterior."""
    some = slice(None, None, -(-len(y) // _MOST_ROWS))
    forecasts, df = forecasts.take(some), _DEGREES_OF_FREEDOM
    squared_errors = (y[some] - forecasts.mean) ** 2 + _LEAST_SQUARED_ERROR
    mean_squared_error = squared_errors.mean()
    typical = np.median(forecasts.own_variance) + 1e-6 * mean_squared_error
    offsets = np.geomspace(
        _LEAST_OFFSET * typical, max(_MOST_OFFSET * typical, 3 * mean_squared_error), _OFFSETS
    )
    own, propagated = forecasts.own_variance + offsets[:, None], or_zero(forecasts.propagated)

    scales = np.quantile(squared_errors / own, 0.7, axis=1, keepdims=True)
    for _ in range(_STEPS):
        variance = scales * own + propagated
        z_squared, own_share = _GAUSSIAN_OVER_T * squared_errors / variance, scales * own / variance
        # At the optimum these average to 1.
        weighted = z_squared * (df + 1) / (df + z_squared)
        scales = scales * np.average(weighted, axis=1, weights=own_share, keepdims=True)

    variance, scales = scales * own + propagated, scales[:, 0]
    nll = np.log(variance) / 2 + (df + 1) / 2 * np.log1p(_GAUSSIAN_OVER_T * squared_errors / variance / df)
    loss = independent_rows * nll.mean(1) + (np.log(scales) / _PRIOR_STD) ** 2 / 2
    posterior = np.exp(loss.min() - loss)
    return float(np.average(scales, weights=posterior)), float(
        np.average(scales * offsets, weights=posterior)
    )
