"""Calibrating a saved model on a sweep's rows. A trial calibrates its own model; these do the rest."""

from collections.abc import Iterator

from methods.core.calibration.applying import UNCHANGED
from methods.core.calibration.conformal import conformal_scores
from methods.core.calibration.held_out import HeldOutForecasts, compared_rows
from sweep.data.dataset import Dataset, HeldOut
from sweep.models.predictor import Predictor
from sweep.models.saved_model import SavedModel


def validation_rows(dataset: Dataset) -> list[HeldOut]:
    """Each fold's rows, in the order in which a trial sees them. With one split, the val rows."""
    val = dataset.held_out["val"]
    if dataset.folds is None:
        return [val]
    rows = dataset.training.join(val)
    return [rows.take(dataset.folds == fold) for fold in range(dataset.folds.max() + 1)]


def validation_views(saved: SavedModel, dataset: Dataset) -> Iterator[tuple[Predictor, HeldOut]]:
    """Each of `validation_rows`, with the uncalibrated model that did not train on them."""
    for fold, rows in enumerate(validation_rows(dataset)):
        model = saved if dataset.folds is None else saved.of_fold(fold)
        yield Predictor(model.uncalibrated(), dataset.images), rows


def held_out_forecasts(saved: SavedModel, dataset: Dataset) -> HeldOutForecasts:
    by_fold = [rows.standardised(dataset.target_scale) for rows in validation_rows(dataset)]
    return HeldOutForecasts.of(
        by_fold, [model.forecasts(rows) for model, rows in validation_views(saved, dataset)]
    )


def with_calibration(saved: SavedModel, dataset: Dataset) -> SavedModel:
    """As a trial would calibrate it, for a model that no one trial made."""
    if dataset.options.calibrate == "none" or not saved.has_spread:
        return saved
    fold_means = []
    if dataset.averages_folds:
        rows = compared_rows(validation_rows(dataset))
        fold_means = [model.forecasts(rows).mean for model, _ in validation_views(saved, dataset)]
    return saved.model_copy(
        update={"calibration": held_out_forecasts(saved, dataset).calibration(fold_means)}
    )


def with_conformal(saved: SavedModel, dataset: Dataset) -> SavedModel:
    """Under --conformal, with the scores of the rows set aside for it, or else of the folds' rows."""
    if not dataset.options.conformal or saved.is_conformal:
        return saved
    if dataset.calibration is None:
        held_out = held_out_forecasts(saved, dataset)
    else:
        rows = dataset.calibration.standardised(dataset.target_scale)
        held_out = HeldOutForecasts.of([rows], [Predictor(saved, dataset.images).forecasts(rows)])
    return saved.model_copy(update={"conformal": conformal_scores(held_out, saved.calibration or UNCHANGED)})
