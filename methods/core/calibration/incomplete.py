"""A scale of their own for rows with an empty cell.

A model with one noise for all rows cannot widen there, and the others learn to only in part.
"""

from dataclasses import replace

import numpy as np

from methods.core.calibration.applying import Rescaled
from methods.core.calibration.forecasts import Forecasts
from methods.core.calibration.records import Calibration
from methods.core.rows import Rows
from methods.core.weights import or_equal

# In standard deviations, so that one wild error does not set the scale.
_LARGEST_ERROR = 6.0
# Of the logarithm of the ratio of two spreads: a priori, and from one Gaussian row's absolute error.
_PRIOR_VARIANCE, _ROW_VARIANCE = 0.25, np.pi / 2 - 1


def with_incomplete_scale(
    calibration: Calibration, forecasts: Forecasts, labels: Rows, independent_rows: float
) -> Calibration:
    """From the ratio of the two kinds' mean absolute errors, drawn towards 1 as far as either is few."""
    if forecasts.incomplete is None or not np.ptp(forecasts.incomplete):
        return calibration
    incomplete = forecasts.incomplete > 0
    std = Rescaled(forecasts, calibration).label_std(labels.y_std)
    errors = (np.abs(labels.y - forecasts.mean) / std).clip(1e-9, _LARGEST_ERROR)
    weight = or_equal(labels.weight, len(errors))
    share = np.average(incomplete, weights=weight).clip(1e-12, 1 - 1e-12)
    variance = _ROW_VARIANCE / (independent_rows * share * (1 - share))
    trust = _PRIOR_VARIANCE / (_PRIOR_VARIANCE + variance)
    of_incomplete, of_complete = (
        np.average(errors[kind], weights=weight[kind]) for kind in (incomplete, ~incomplete)
    )
    ratio = float(of_incomplete / of_complete) ** trust
    # The complete rows narrow, so that the mean spread stays as it was.
    narrowing = float(1 - share + share * ratio) ** -2
    return replace(
        calibration,
        scale=narrowing * calibration.scale,
        offset=narrowing * calibration.offset,
        incomplete_scale=float(ratio**2),
    )
