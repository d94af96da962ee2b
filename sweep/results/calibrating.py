"""Calibrating a saved model on a sweep's rows. A trial calibrates its own model; these do the rest."""

from collections.abc import Iterator
from functools import reduce

from methods.core.calibration.applying import UNCHANGED
from methods.core.calibration.conformal import conformal_scores
from methods.core.calibration.held_out import HeldOutForecasts, Index, compared_rows
from methods.core.metrics import Column
from sweep.data.dataset import Dataset, HeldOut
from sweep.models.predictor import Predictor
from sweep.models.recalibrating import with_strata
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
        by_fold,
        [model.forecasts(rows) for model, rows in validation_views(saved, dataset)],
        saved.target_scale,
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


def with_conformal_and_strata(saved: SavedModel, dataset: Dataset) -> SavedModel:
    """With what only a chosen model gets: --conformal and --calibrate-by.

    They use the rows that were set aside for --conformal, or else the validation rows.
    """
    lacks_scores = dataset.options.conformal and not saved.is_conformal
    lacks_strata = dataset.encoder.strata and not saved.strata and (saved.calibration or lacks_scores)
    if not (lacks_scores or lacks_strata):
        return saved
    if dataset.calibration is None:
        labelled, held_out = (
            reduce(HeldOut.join, validation_rows(dataset)),
            held_out_forecasts(saved, dataset),
        )
    else:
        labelled, rows = dataset.calibration, dataset.calibration.standardised(dataset.target_scale)
        held_out = HeldOutForecasts.of(
            [rows], [Predictor(saved, dataset.images).forecasts(rows)], saved.target_scale
        )
    if lacks_scores:
        scores = conformal_scores(held_out, saved.calibration or UNCHANGED)
        saved = saved.model_copy(update={"conformal": scores})
    if labelled.stratum is None:
        return saved
    models = [model for model, _ in validation_views(saved, dataset)] if dataset.averages_folds else []

    def fold_means(rows: Index) -> list[Column]:
        return [model.forecasts(compared_rows([labelled.take(rows)])).mean for model in models]

    return with_strata(saved, held_out, labelled.stratum, fold_means)
