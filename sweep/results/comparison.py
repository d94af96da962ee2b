"""How surely two methods differ on the test rows, and how surely an interval covers.

Rows of one group or block of time are resampled together, because they are not independent.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from methods.core.metrics import CALIBRATION_LEVELS, Column, area_between, interval_scores

_DRAWS = 2000
# More groups than this are merged at random, which keeps the resampling quick and changes no variance.
_MOST_GROUPS = 2000
_TAIL = 0.025


def _group_numbers(rows: pd.DataFrame) -> NDArray[np.intp]:
    numbers = pd.factorize(rows["group"])[0]
    return np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] % _MOST_GROUPS


def _terms(rows: pd.DataFrame, metric: str) -> list[Column]:
    """Per-row terms whose means decide the metric."""
    y = rows["y"].to_numpy()
    error = y - rows["mean"].to_numpy()
    if metric in ("mace", "miscalibration_area"):
        return [rows["central_level"].to_numpy() <= level for level in CALIBRATION_LEVELS]
    if metric == "interval_score":
        return [interval_scores(y, rows["lower"].to_numpy(), rows["upper"].to_numpy())]
    if metric in ("rmse", "r2"):
        return [error**2, y - y.mean(), (y - y.mean()) ** 2]
    return [np.abs(error) if metric == "mae" else rows[metric].to_numpy()]


def _resampled(rows: pd.DataFrame, metric: str, groups: NDArray[np.intp], counts: NDArray[Any]) -> Column:
    """The metric for each row of `counts` [draws, groups], which says how often each group is drawn."""
    sums = np.column_stack([np.bincount(groups, term) for term in _terms(rows, metric)])
    means = counts @ sums / (counts @ np.bincount(groups))[:, None]
    if metric == "rmse":
        return np.sqrt(means[:, 0])
    if metric == "r2":
        return 1 - means[:, 0] / (means[:, 2] - means[:, 1] ** 2)
    if metric == "mace":
        return np.abs(means - CALIBRATION_LEVELS).mean(1)
    if metric == "miscalibration_area":
        return np.array([area_between(gap) for gap in means - CALIBRATION_LEVELS])
    return means[:, 0]


def paired_difference(rows: pd.DataFrame, best_rows: pd.DataFrame, metric: str) -> dict[str, Any]:
    """The metric on `rows` minus that on `best_rows`, with a 95% bootstrap interval.

    A percentile interval is too narrow with few groups, so its tails follow Student's t (Hesterberg 2015).

    Args:
        rows: A method's row scores on the test rows.
        best_rows: The winner's, on the same rows in the same order.
        metric: The objective's name.
    """
    groups = _group_numbers(rows)
    count = groups.max() + 1
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _DRAWS)
    counts = np.vstack([np.ones(count), drawn])
    with np.errstate(all="ignore"):
        differences = _resampled(rows, metric, groups, counts) - _resampled(best_rows, metric, groups, counts)
    difference = float(differences[0]) if np.isfinite(differences[0]) else None
    if difference is None or (count < 2 and rows is not best_rows):
        return {"difference": difference, "low": None, "high": None, "significant": False}
    tail = 0.0
    if count > 1:
        tail = special.ndtr(math.sqrt(count / (count - 1)) * special.stdtrit(count - 1, _TAIL))
    low, high = map(float, np.quantile(differences[np.isfinite(differences)], [tail, 1 - tail]))
    # Five groups all fall on one side by chance more than once in twenty times.
    significant = bool(count > 5 and (low > 0 or high < 0))
    return {"difference": difference, "low": low, "high": high, "significant": significant}


def coverage_interval(rows: pd.DataFrame) -> dict[str, float] | None:
    """Wilson's 95% interval for the coverage, at the effective sample size of the grouped rows."""
    if "lower" not in rows:
        return None
    covered = ((rows["lower"] <= rows["y"]) & (rows["y"] <= rows["upper"])).to_numpy()
    share, groups = covered.mean(), pd.factorize(rows["group"])[0]
    count = groups.max() + 1
    if count < 2:
        return {"low": 0.0, "high": 1.0}
    variance = np.sum(np.bincount(groups, covered - share) ** 2) * count / (count - 1) / len(rows) ** 2
    effective_rows = np.clip(share * (1 - share) / variance, count, len(rows)) if variance > 0 else count
    # Wilson's z² / n, with Student's t for z.
    shrinkage = special.stdtrit(count - 1, _TAIL) ** 2 / effective_rows
    centre = (share + shrinkage / 2) / (1 + shrinkage)
    half = math.sqrt(shrinkage * share * (1 - share) + shrinkage**2 / 4) / (1 + shrinkage)
    return {"low": float(max(centre - half, 0)), "high": float(min(centre + half, 1))}
