"""Every metric, from per-row scores. This module needs no torch."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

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


def observed_coverage(central_level: Column) -> Column:
    """The share of rows inside the central interval, at each of `CALIBRATION_LEVELS`."""
    return np.searchsorted(np.sort(central_level), CALIBRATION_LEVELS, side="right") / len(central_level)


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
    `abstain_above` adds `ABSTENTION_METRICS`, for keeping only the rows whose std is at most that.
    """
    y = rows["y"]
    found = {name: rows[name].mean() for name in ("crps", "nll") if name in rows}
    if "mean" in rows:
        error = y - rows["mean"]
        found |= {"rmse": np.sqrt(np.mean(error**2)), "mae": np.abs(error).mean()}
        if np.ptp(y) > 0:
            found["r2"] = 1 - np.mean(error**2) / y.var()
    if "std" in rows:
        found["sharpness"] = np.sqrt(np.mean(rows["std"] ** 2))
    if "central_level" in rows:
        gap = observed_coverage(rows["central_level"]) - CALIBRATION_LEVELS
        found |= {"mace": np.abs(gap).mean(), "miscalibration_area": area_between(gap)}
    if "lower" in rows:
        lower, upper = rows["lower"], rows["upper"]
        found["coverage"] = np.mean((lower <= y) & (y <= upper))
        found["interval_width"] = np.mean(upper - lower)
        found["interval_score"] = interval_scores(y, lower, upper, level).mean()
    if abstain_above is not None and "std" in rows:
        kept = rows["std"] <= abstain_above
        found["retained_fraction"] = kept.mean()
        if kept.any():
            found["rmse_delta"] = found["rmse"] - np.sqrt(np.mean(error[kept] ** 2))
    names = METRICS if abstain_above is None else METRICS + ABSTENTION_METRICS
    finite = {name: float(value) for name, value in found.items() if np.isfinite(value)}
    return {name: finite.get(name) for name in names}
