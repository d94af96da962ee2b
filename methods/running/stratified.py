"""Calibration within strata: each is corrected by its own held-out rows, if it has enough."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from methods.core.calibration.applying import calibrated
from methods.core.calibration.conformal import conformal, conformal_scores
from methods.core.calibration.held_out import HeldOutForecasts, Index
from methods.core.calibration.records import Calibration
from methods.core.metrics import Column
from methods.core.rows import FEWEST_IN_STRATUM
from methods.core.weights import effective_rows, or_equal
from methods.running.calibrating import Correction, corrected_columns
from search_spaces.target import TargetScale


def large_strata(held_out: HeldOutForecasts, strata: Index) -> dict[int, Index]:
    """The rows of each stratum that has enough. `strata` [rows] is −1 for a row of none."""
    weight = or_equal(held_out.weight, len(strata))
    rows = {int(stratum): np.flatnonzero(strata == stratum) for stratum in np.unique(strata[strata >= 0])}
    return {
        stratum: own
        for stratum, own in rows.items()
        if round(effective_rows(weight[own])) >= FEWEST_IN_STRATUM
    }


def stratified_columns(
    held_out: HeldOutForecasts, scale: TargetScale, strata: Index, conformal_on: Calibration | None
) -> dict[str, Column]:
    """`scored_columns`, with each row corrected by its stratum's rows in the other folds.

    With `conformal_on`, all strata share that calibration, and each has its own conformal scores.
    """

    def correction(rows: Index) -> Correction:
        if conformal_on is None:
            return partial(calibrated, calibration=held_out.take(rows).calibration())
        scores = conformal_scores(held_out.take(rows), conformal_on)
        return lambda forecasts: conformal([forecasts], conformal_on, scores)

    def corrections() -> Iterator[tuple[Index, Correction]]:
        for rows, _ in held_out.cross_fitted():
            others = np.setdiff1d(np.arange(len(strata)), rows)
            large = large_strata(held_out.take(others), strata[others])
            keys = np.where(np.isin(strata[rows], list(large)), strata[rows], -1)
            for key in np.unique(keys):
                yield rows[keys == key], correction(others[large[key]] if key in large else others)

    return corrected_columns(held_out, scale, corrections())
