"""How surely two methods differ on the test rows, and how surely an interval covers.

Rows of one group or block of time are resampled together, because they are not independent.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from methods.core.metrics import CALIBRATION_LEVELS, INTERVAL_LEVEL, Column, area_between, interval_scores
from methods.core.weights import effective_rows

_DRAWS = 1000
# More groups than this are merged at random, which keeps the resampling quick and changes no variance.
_MOST_GROUPS = 2000
_TAIL = 0.025

# The `std` of a test score from one training to the next, and its `degrees` of freedom.
TrainingLuck = dict[str, float]


def _weighed(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that count, each with a `weight`."""
    return rows[rows["weight"] > 0] if "weight" in rows else rows.assign(weight=1.0)


def _group_numbers(rows: pd.DataFrame) -> NDArray[np.intp]:
    numbers, distinct = pd.factorize(rows["group"])
    return np.random.default_rng(0).permutation(len(distinct))[numbers] % _MOST_GROUPS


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
    weight = rows["weight"].to_numpy()
    sums = np.column_stack([np.bincount(groups, weight * term) for term in _terms(rows, metric)])
    means = counts @ sums / (counts @ np.bincount(groups, weight))[:, None]
    if metric == "rmse":
        return np.sqrt(means[:, 0])
    if metric == "r2":
        return 1 - means[:, 0] / (means[:, 2] - means[:, 1] ** 2)
    if metric == "mace":
        return np.abs(means - CALIBRATION_LEVELS).mean(1)
    if metric == "miscalibration_area":
        return np.array([area_between(gap) for gap in means - CALIBRATION_LEVELS])
    return means[:, 0]


def training_luck(scores: Sequence[float | None], averaged: bool = False) -> TrainingLuck | None:
    """From the test scores of several trainings of one configuration. None if they cannot tell.

    With `averaged`, it is the luck of the average of those models, such as a trial's folds.
    """
    values = np.array(scores, dtype=float)
    with np.errstate(all="ignore"):
        std = values.std(ddof=1) if len(values) > 1 else math.nan
    if averaged and len(values):
        std /= math.sqrt(len(values))
    return {"std": float(std), "degrees": len(values) - 1} if math.isfinite(std) else None


def paired_difference(
    rows: pd.DataFrame,
    best_rows: pd.DataFrame,
    metric: str,
    luck: Sequence[TrainingLuck] = (),
    methods: int = 2,
) -> dict[str, Any]:
    """The metric on `rows` minus that on `best_rows`, with a 95% interval: `significant` if it lacks 0.

    The test rows' variance comes from a paired bootstrap, and that of training is added. The tails are
    Student's, with Satterthwaite's degrees of freedom.

    Args:
        rows: A method's row scores on the test rows.
        best_rows: The winner's, on the same rows in the same order.
        metric: The objective's name.
        luck: Each side's. Without it, the interval is of these two models, and not of their methods.
        methods: How many are compared. The intervals of all their pairs hold together (Bonferroni), so it
            does not matter which one was picked as the winner.
    """
    unknown = {"difference": None, "low": None, "high": None, "significant": False}
    rows, best_rows = _weighed(rows), _weighed(best_rows)
    if rows.empty:
        return unknown
    groups = _group_numbers(rows)
    count = groups.max() + 1
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _DRAWS)
    counts = np.vstack([np.ones(count), drawn])
    with np.errstate(all="ignore"):
        differences = _resampled(rows, metric, groups, counts) - _resampled(best_rows, metric, groups, counts)
        if not np.isfinite(differences[0]):
            return unknown
        difference = float(differences[0])
        degrees = max(effective_rows(np.bincount(groups, rows["weight"])) - 1, 1)
        of_rows = differences[np.isfinite(differences)].var() * (degrees + 1) / degrees
        variances = np.array([of_rows, *(np.square(side["std"]) for side in luck)])
        total = variances.sum()
    if count < 2 or not np.isfinite(total):
        return unknown | {"difference": difference}
    if total:
        degrees = 1 / np.sum((variances / total) ** 2 / [degrees, *(side["degrees"] for side in luck)])
    half = float(special.stdtrit(degrees, 1 - _TAIL / math.comb(methods, 2)) * math.sqrt(total))
    low, high = difference - half, difference + half
    return {"difference": difference, "low": low, "high": high, "significant": low > 0 or high < 0}


def _share_interval(rows: pd.DataFrame, inside: pd.Series, tail: float) -> dict[str, float]:
    """Wilson's interval for the share of the rows that is `inside`, at their effective sample size."""
    groups, distinct = pd.factorize(rows["group"])
    if len(distinct) < 2:
        return {"low": 0.0, "high": 1.0}
    weight, covered = rows["weight"].to_numpy() / rows["weight"].sum(), inside.to_numpy()
    share = min(weight @ covered, 1)
    count, most = effective_rows(np.bincount(groups, weight)), effective_rows(weight)
    degrees = max(count - 1, 1)
    variance = np.sum(np.bincount(groups, weight * (covered - share)) ** 2) * (degrees + 1) / degrees
    is_mixed = covered.any() and not covered.all() and variance > 0
    worth = np.clip(share * (1 - share) / variance, count, most) if is_mixed else count
    # Wilson's z² / n, with Student's t for z.
    shrinkage = special.stdtrit(degrees, tail) ** 2 / worth
    centre = (share + shrinkage / 2) / (1 + shrinkage)
    half = math.sqrt(shrinkage * share * (1 - share) + shrinkage**2 / 4) / (1 + shrinkage)
    return {"low": float(max(centre - half, 0)), "high": float(min(centre + half, 1))}


def coverage_interval(rows: pd.DataFrame, comparisons: int = 1) -> dict[str, float] | None:
    """A 95% interval for the coverage. That many `comparisons` hold together."""
    if "lower" not in rows:
        return None
    rows = _weighed(rows)
    covered = (rows["lower"] <= rows["y"]) & (rows["y"] <= rows["upper"])
    return _share_interval(rows, covered, _TAIL / comparisons)


def judge_coverage(rows: pd.DataFrame, comparisons: int = 1) -> dict[str, Any]:
    """The `coverage_interval`, and whether it finds the `intervals` "too narrow", "too wide" or to "hold"."""
    interval = coverage_interval(rows, comparisons)
    if interval is None:
        return {"coverage_interval": None, "intervals": None}
    finding = "too narrow" if interval["high"] < INTERVAL_LEVEL else "hold"
    if interval["low"] > INTERVAL_LEVEL:
        # A right interval for counts, or with a mass at its end, covers more. The randomised PIT does not.
        rows = _weighed(rows)
        inside = rows["central_level"] <= INTERVAL_LEVEL
        if _share_interval(rows, inside, _TAIL / comparisons)["low"] > INTERVAL_LEVEL:
            finding = "too wide"
    return {"coverage_interval": interval, "intervals": finding}
