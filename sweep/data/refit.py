"""The rows of --refit: every row that it may learn from, in folds.

One model on all of them would have no row left to stop it or to calibrate it, and could be far worse than
the trial unseen. So each of a refit's models holds out a fold, and trains just as the trial did.
"""

from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from sweep.data.dataset import Dataset, HeldOut
from sweep.data.encode import Encoder, Numeric
from sweep.data.folds import MOST_ROWS_FOR_FOLDS, USUAL_FOLDS, refit_folds
from sweep.data.split import Ties
from sweep.data.target_kind import widened

# In standard deviations. A row's float32 features give its values back to within this.
_ROUNDING = 1e-6


def _fold_count(dataset: Dataset, rows: int) -> int:
    """Twice the search's folds, so that each model lacks half as many rows. In time, one model predicts."""
    searched = dataset.options.folds or 1
    if dataset.training.times is not None:
        return max(searched, USUAL_FOLDS)
    is_cheap = rows <= MOST_ROWS_FOR_FOLDS and dataset.image is None
    return max(2 * searched, 2 * USUAL_FOLDS if is_cheap else USUAL_FOLDS)


def _with_ranges_of(encoder: Encoder, x: NDArray[np.float32]) -> Encoder:
    """So that a value which the refit has learnt from is not `outside_training`."""
    features = []
    for feature, columns in zip(encoder.features, encoder.blocks, strict=True):
        if isinstance(feature, Numeric):
            ends = np.array([x[:, columns.start].min(), x[:, columns.start].max()], float)
            ends += _ROUNDING * (1 + np.abs(ends)) * [-1, 1]
            low, high = (feature.mean + feature.std * ends).tolist()
            feature = feature.model_copy(
                update={"low": min(low, feature.low), "high": max(high, feature.high)}
            )
        features.append(feature)
    return encoder.model_copy(update={"features": features})


def for_refit(dataset: Dataset) -> Dataset:
    """The same rows and encoding. Under --time the latest rows train too, so it has no test rows."""
    val, held_out, calibration = dataset.held_out["val"], dict(dataset.held_out), dataset.calibration
    in_time = val.times is not None
    if in_time:
        # Rows that were set aside now lie between training rows, so the forward folds take their place.
        later = [rows for rows in (calibration, val, held_out.pop("test", None)) if rows is not None]
        val, calibration = reduce(HeldOut.join, later), None
    rows = dataset.training.join(val)
    ties = Ties(rows.groups, rows.times, dataset.options.seed, has_own_stream=True)
    folds = refit_folds(ties.blocks(np.arange(len(rows)), "folds"), _fold_count(dataset, len(rows)), in_time)
    scale = dataset.target_scale
    if dataset.conventions.judges_target_kind:
        # The new rows may pass or touch a bound that the search's rows did not.
        scale = replace(scale, support=widened(scale.support, rows.y, dataset.options))
    return replace(
        dataset,
        target_scale=scale,
        val=val.standardised(dataset.target_scale),
        held_out=held_out | {"val": val},
        calibration=calibration,
        folds=folds.of_row,
        stops_final=folds.stops_final,
        encoder=_with_ranges_of(dataset.encoder, rows.x),
    )
