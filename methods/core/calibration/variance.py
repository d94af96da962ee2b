"""The correction of the variance, scale · own + offset, by the likelihood of held-out rows."""

from functools import partial

import numpy as np

from methods.core.calibration.forecasts import Forecasts, or_zero
from methods.core.rows import Rows
from methods.core.thinning import evenly_spaced
from methods.core.weights import weighted_quantile

# Errors are taken to be Student's t, so that a few wild ones do not set the spread of all rows.
_DEGREES_OF_FREEDOM = 4
# A Gaussian's variance, over the squared scale of the t that fits it best.
_GAUSSIAN_OVER_T = 1.4
# The offsets that are tried run from far below a typical row's own variance to above both it and the errors.
_OFFSETS, _LEAST_OFFSET, _MOST_OFFSET = 20, 0.01, 30
# The prior std of log(scale). Without evidence, the model's own spread stays and an offset is added.
_PRIOR_STD = 1.5
_STEPS, _STEPS_WITH_ERRORS = 12, 24
_MOST_ROWS = 4000
_LEAST_SQUARED_ERROR = 1e-20


def fit_variance(forecasts: Forecasts, labels: Rows, independent_rows: float) -> tuple[float, float]:
    """The scale and the offset: each offset's best scale, averaged over the offsets by their posterior."""
    some = evenly_spaced(len(labels), _MOST_ROWS)
    forecasts, labels, df = forecasts.take(some), labels.take(some), _DEGREES_OF_FREEDOM
    mean = partial(np.average, axis=-1, weights=labels.weight, keepdims=True)
    squared_errors = (labels.y - forecasts.mean) ** 2 + _LEAST_SQUARED_ERROR
    mean_squared_error = mean(squared_errors).item()
    typical = weighted_quantile(forecasts.own_variance, 0.5, labels.weight) + 1e-6 * mean_squared_error
    offsets = np.geomspace(
        _LEAST_OFFSET * typical, max(_MOST_OFFSET * typical, 3 * mean_squared_error), _OFFSETS
    )
    own = forecasts.own_variance + offsets[:, None]
    known = or_zero(forecasts.propagated) + or_zero(labels.y_std) ** 2

    scales = weighted_quantile(squared_errors / own, 0.7, labels.weight)[:, None]
    for _ in range(_STEPS if labels.y_std is None else _STEPS_WITH_ERRORS):
        variance = scales * own + known
        z_squared, own_share = _GAUSSIAN_OVER_T * squared_errors / variance, scales * own / variance
        # At the optimum these average to 1.
        weighted = z_squared * (df + 1) / (df + z_squared)
        if labels.y_std is None:
            scales = scales * mean(weighted * own_share) / mean(own_share)
        else:
            # Labels' errors can be nearly all of the variance. Then that step crawls, and only the prior
            # keeps the scale from 0. So this is Fisher scoring of log(scale).
            prior = 2 / (independent_rows * _PRIOR_STD**2)
            gradient = mean((weighted - 1) * own_share) - prior * np.log(scales)
            information = df / (df + 3) * mean(own_share**2) + prior
            scales = scales * np.exp((gradient / information).clip(-1, 1))

    variance, scales = scales * own + known, scales[:, 0]
    nll = np.log(variance) / 2 + (df + 1) / 2 * np.log1p(_GAUSSIAN_OVER_T * squared_errors / variance / df)
    loss = independent_rows * mean(nll)[:, 0] + (np.log(scales) / _PRIOR_STD) ** 2 / 2
    posterior = np.exp(loss.min() - loss)
    return float(np.average(scales, weights=posterior)), float(
        np.average(scales * offsets, weights=posterior)
    )
