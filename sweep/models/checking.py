"""The verdict of `check`: whether a model's intervals hold on newly labelled rows."""

from typing import Any

import numpy as np

from methods.core.calibration.held_out import independent_rows
from methods.core.deployed.coverage import accepted_coverage
from methods.core.metrics import Column
from methods.core.rows import Rows, time_blocks
from sweep.models.saved_model import SavedModel


def _calibration_rows(saved: SavedModel) -> float:
    """How many independent rows set the model's spread. With no calibration, its training rows did."""
    counts: list[float] = []
    if saved.calibration and saved.calibration.rows:
        counts.append(saved.calibration.rows)
    if saved.conformal:
        counts.append(sum(map(len, saved.conformal.by_fold)))
    if saved.conformal_scores:
        counts.append(len(saved.conformal_scores))
    return min(counts, default=saved.parts[0].shape.rows)


def _independent_rows(scored: dict[str, Column], rows: Rows) -> float:
    """A miss on either side counts alike, so it is the errors' sizes that tie rows, and not their signs."""
    std = np.maximum(scored.get("std", 1.0), np.finfo(np.float32).tiny)
    errors = np.abs(scored["y"] - scored["mean"]) / std
    # Tied errors are ranked in the order of the rows, which would pass for drift.
    order = np.random.default_rng(0).permutation(len(rows))
    rows, errors = rows.take(order), errors[order]
    stretches = None if rows.times is None else time_blocks(rows.times, rows.series)
    return min(independent_rows(errors, sets, weight=rows.weight) for sets in (rows.groups, stretches))


def verdict(saved: SavedModel, scored: dict[str, Column], rows: Rows, level: float) -> dict[str, Any]:
    """`scored` are the columns of the labelled `rows`. A point forecast has no intervals to judge."""
    found = {"rows": len(rows), "level": level}
    if "lower" not in scored:
        return found | {"holds": None}
    count = _independent_rows(scored, rows)
    least, most = accepted_coverage(level, count, _calibration_rows(saved))
    y, lower, upper = scored["y"], scored["lower"], scored["upper"]
    closed = np.average((lower <= y) & (y <= upper), weights=rows.weight)
    # An end may lie on a count or on a mass at zero. Sound intervals then hold too much, but not without it.
    opened = np.average((lower < y) & (y < upper), weights=rows.weight)
    return found | {
        "independent_rows": round(count),
        "accepted_coverage": [least, min(most + float(closed - opened), 1.0)],
        "holds": bool(closed >= least and opened <= most),
    }
