"""Every metric, from per-row scores. This module needs no torch."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from methods.core.weights import or_equal, weighted_variance

Column = NDArray[np.float64]

METRICS = (
    "rmse", "mae", "r2", "nll", "crps", "mace", "miscalibration_area", "sharpness",
    "coverage", "interval_width", "interval_score",
)  # fmt: skip
ABSTENTION_METRICS = ("retained_fraction", "rmse_delta")
POINT_METRICS = ("rmse", "mae", "r2", "crps")
# A useless model wins these, so they cannot choose one.
NOT_OBJECTIVES = ("sharpness", "interval_width", "coverage")
INTERVAL_LEVEL = 0.9
CALIBRATION_LEVELS = np.linspace(0, 1, 100)


def as_loss(metric: str, value: float) -> float:
    """The value, turned so that lower is better."""
    return -value if metric == "r2" else value


def interval_scores(y: Column, lower: Column, upper: Column, level: float = INTERVAL_LEVEL) -> Column:
    """The width, plus 2/α times the distance of a miss (Gneiting and Raftery 2007)."""
    miss = np.maximum(np.maximum(lower - y, y - upper), 0)
    return upper - lower + 2 / (1 - level) * miss


def observed_coverage(central_level: Column, weight: Column | None = None) -> Column:
    """The share of rows inside the central interval, at each of `CALIBRATION_LEVELS`."""
    order = np.argsort(central_level)
    inside = np.append(0, np.cumsum(or_equal(weight, len(order))[order]))
    return inside[np.searchsorted(central_level[order], CALIBRATION_LEVELS, side="right")] / inside[-1]


def area_between(gap: Column) -> float:
    """∫|gap| over the levels, for a gap that is linear between them and may cross zero."""
    left, right = gap[:-1], gap[1:]
    height = np.abs(left) + np.abs(right)
    crosses = left * right < 0
    height[crosses] = (left**2 + right**2)[crosses] / height[crosses]
    return float(np.sum(height * np.diff(CALIBRATION_LEVELS)) / 2)


def summarise(
    rows: Mapping[str, Column], level: float = INTERVAL_LEVEL, abstain_above: float | None = None
) -> dict[str, float | None]:
    """Each of `METRICS`; None where `rows` lacks what it needs, or where it is not finite.

    `rows` holds `y` and any of `mean`, `std`, `crps`, `nll`, `central_level`, and `lower` with `upper`.
    A row counts as often as its `weight` says. `y_std` is the part of `std` that is the label's known error.
    `abstain_above` adds `ABSTENTION_METRICS`, for keeping only the rows whose std is at most that.
    """
    names = METRICS if abstain_above is None else METRICS + ABSTENTION_METRICS
    if "weight" in rows:
        # Even an infinite score counts for nothing at weight 0.
        rows = {name: values[rows["weight"] > 0] for name, values in rows.items()}
        if not len(rows["y"]):
            return dict.fromkeys(names)
    y, weight = rows["y"], rows.get("weight")
    mean = partial(np.average, weights=weight)
    found = {name: mean(rows[name]) for name in ("crps", "nll") if name in rows}
    if "mean" in rows:
        error = y - rows["mean"]
        found |= {"rmse": np.sqrt(mean(error**2)), "mae": mean(np.abs(error))}
        if np.ptp(y) > 0:
            found["r2"] = 1 - mean(error**2) / weighted_variance(y, weight)
    if "std" in rows:
        found["sharpness"] = np.sqrt(mean(rows["std"] ** 2))
    if "central_level" in rows:
        gap = observed_coverage(rows["central_level"], weight) - CALIBRATION_LEVELS
        found |= {"mace": np.abs(gap).mean(), "miscalibration_area": area_between(gap)}
    if "lower" in rows:
        lower, upper = rows["lower"], rows["upper"]
        found["coverage"] = mean((lower <= y) & (y <= upper))
        found["interval_width"] = mean(upper - lower)
        found["interval_score"] = mean(interval_scores(y, lower, upper, level))
    if abstain_above is not None and "std" in rows:
        kept = rows["std"] <= np.hypot(abstain_above, rows.get("y_std", 0))
        found["retained_fraction"] = mean(kept)
        if kept.any():
            found["rmse_delta"] = found["rmse"] - np.sqrt(mean(np.where(kept, error**2, 0)) / mean(kept))
    finite = {name: float(value) for name, value in found.items() if np.isfinite(value)}
    return {name: finite.get(name) for name in names}
