"""Whether intervals hold their level on new rows. This module needs no torch.

A model calibrated on n rows has a true coverage that follows Beta(level·(n + 1), (1 − level)·(n + 1))
(Vovk 2012). So the count of new rows that it holds is beta-binomial, and no number of them can blame a model
for what its few calibration rows left open.
"""

import numpy as np
from scipy.stats import betabinom

# The chance that sound intervals fail, half of it on each side.
SIGNIFICANCE = 0.01
# Calibration rows also choose the epoch and the trial, and are predicted by other models than new rows are.
_WORTH_OF_CALIBRATION_ROW = 0.5
# No calibration is surer than this, so a point or two of coverage is never an alarm.
_MOST_CALIBRATION_ROWS = 1000
# A calibration on few rows errs on the wide side, so against under-coverage this many count in full.
_FULLY_COUNTED_ROWS = 40


def _held_rows(chance: float, level: float, rows: int, calibration_rows: float) -> int:
    """The quantile of their count."""
    known = calibration_rows + 1
    chances = betabinom.pmf(np.arange(rows + 1), rows, level * known, (1 - level) * known)
    return int(np.searchsorted(np.cumsum(chances), chance))


def accepted_coverage(level: float, rows: float, calibration_rows: float) -> tuple[float, float]:
    """The least and the most that sound intervals hold of new `rows`. Both counts are of independent rows."""
    count = max(round(rows), 1)
    worth = min(_WORTH_OF_CALIBRATION_ROW * calibration_rows, _MOST_CALIBRATION_ROWS)
    least = _held_rows(SIGNIFICANCE / 2, level, count, max(worth, min(calibration_rows, _FULLY_COUNTED_ROWS)))
    most = _held_rows(1 - SIGNIFICANCE / 2, level, count, worth)
    # Weighted or dependent rows give shares between the whole counts.
    return max((least - 0.5) / count, 0.0), min((most + 0.5) / count, 1.0)
