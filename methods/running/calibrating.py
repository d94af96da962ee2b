"""Scores of held-out rows under a calibration."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from methods.core.calibration.applying import calibrated
from methods.core.calibration.conformal import conformal, conformal_scores
from methods.core.calibration.forecasts import Forecasts
from methods.core.calibration.held_out import HeldOutForecasts, Index
from methods.core.calibration.records import Calibration, ConformalScores
from methods.core.columns import ROWS_AT_ONCE, join_columns, scored_rows
from methods.core.metrics import Column
from methods.core.predictive.base import Predictive
from methods.core.predictive.units import in_units
from search_spaces.target import TargetScale

Correction = Callable[[Forecasts], Predictive]


def corrected_columns(
    held_out: HeldOutForecasts, scale: TargetScale, corrections: Iterable[tuple[Index, Correction]]
) -> dict[str, Column]:
    order, parts, labels = [], [], held_out.labels.in_units(scale)
    for index, correct in corrections:
        order.append(index)
        for rows in np.split(index, range(ROWS_AT_ONCE, len(index), ROWS_AT_ONCE)):
            predictive = in_units(correct(held_out.forecasts.take(rows)), scale)
            parts.append(scored_rows(predictive, labels.take(rows), numbers=rows))
    position = np.concatenate(order).argsort()
    return {name: values[position] for name, values in join_columns(parts).items()}


def calibrated_columns(held_out: HeldOutForecasts, scale: TargetScale) -> dict[str, Column]:
    """`scored_columns`, with each row calibrated on rows of other folds or groups."""
    corrections = ((rows, partial(calibrated, calibration=found)) for rows, found in held_out.cross_fitted())
    return corrected_columns(held_out, scale, corrections)


def conformal_columns(
    held_out: HeldOutForecasts, scale: TargetScale, calibration: Calibration
) -> dict[str, Column]:
    """`scored_columns`, with each fold's rows given the conformal scores of the other folds."""
    scores = conformal_scores(held_out, calibration)

    def without(fold: int) -> Correction:
        others = ConformalScores(scores.by_fold[:fold] + scores.by_fold[fold + 1 :], scores.least_own_share)
        return lambda forecasts: conformal([forecasts], calibration, others)

    folds = range(len(scores.by_fold))
    return corrected_columns(
        held_out, scale, ((np.flatnonzero(held_out.folds == k), without(k)) for k in folds)
    )
