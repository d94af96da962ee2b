"""A saved model's calibration from rows that it has not seen: anew, or within strata."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from methods.core.calibration.applying import UNCHANGED
from methods.core.calibration.conformal import conformal_scores
from methods.core.calibration.held_out import HeldOutForecasts, Index
from methods.core.deployed.drifted_mean import fit_mean, moved
from methods.core.image_bank import ImageBank
from methods.core.metrics import Column
from methods.core.rows import Rows
from methods.running.stratified import large_strata
from sweep.models.predictor import Predictor
from sweep.models.saved_model import SavedModel, Stratum


def with_strata(
    saved: SavedModel,
    held_out: HeldOutForecasts,
    strata: Index,
    fold_means: Callable[[Index], Sequence[Column]] = lambda rows: (),
) -> SavedModel:
    """`held_out` gave the model's conformal scores, or else its calibration. `strata` numbers their strata.

    `fold_means` gives, for some of the rows, what `HeldOutForecasts.calibration` takes.
    """
    found = {}
    for number, rows in large_strata(held_out, strata).items():
        own = held_out.take(rows)
        if saved.conformal:
            scores = conformal_scores(own, saved.calibration or UNCHANGED)
            found[number] = Stratum(calibration=saved.calibration, conformal=scores)
        else:
            found[number] = Stratum(calibration=own.calibration(fold_means(rows)))
    return saved.model_copy(update={"strata": found})


def recalibrated(saved: SavedModel, labelled: Rows, images: ImageBank | None) -> SavedModel:
    """From the method as published, so no earlier calibration counts. A conformal model stays conformal."""
    rows, new = labelled.standardised(saved.target_scale), saved.for_new_rows().uncalibrated()
    held_out = HeldOutForecasts.of([rows], [Predictor(new, images).forecasts(rows)], saved.target_scale)
    line = fit_mean(held_out)
    held_out = replace(held_out, forecasts=moved(held_out.forecasts, *line, saved.target_scale))
    calibration = held_out.calibration()
    scores = conformal_scores(held_out, calibration) if saved.is_conformal else None
    new = new.model_copy(update={"mean_line": line, "calibration": calibration, "conformal": scores})
    return new if rows.stratum is None else with_strata(new, held_out, rows.stratum)
