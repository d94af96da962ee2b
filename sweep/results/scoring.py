"""Chosen models on held-out rows. The saved files are scored, because they are what the user gets."""

from typing import Any

import numpy as np
import pandas as pd

from methods.core.calibration.applying import UNCHANGED
from methods.core.columns import join_columns
from methods.core.metrics import Column, summarise
from methods.running.calibrating import calibrated_columns, conformal_columns
from methods.running.stratified import stratified_columns
from sweep.data.dataset import Dataset
from sweep.models.explanation import MOMENTS, Explainer
from sweep.models.predictor import Predictor
from sweep.models.saved_model import SavedModel
from sweep.results.calibrating import (
    held_out_forecasts,
    validation_rows,
    validation_views,
    with_conformal_and_strata,
)
from sweep.results.ledger import Ledger
from sweep.results.row_scores import metrics_by_split, metrics_of, write_row_scores
from sweep.results.thumbnails import write_thumbnails

_SPLITS = ("val", "test", "ood")
_EXPLAINED_ROWS = 48
_EXPLAINING_MICROSECONDS = 750_000


def _validation_columns(saved: SavedModel, dataset: Dataset) -> dict[str, Column]:
    """Of the rows of `validation_rows`. None of them trained or calibrated the model that it scores."""
    scale = dataset.target_scale
    if saved.is_conformal and dataset.folds is None:
        rows = dataset.held_out["val"]
        return Predictor(saved, dataset.images).scored_columns(rows, rows.y)
    if saved.strata:
        strata = np.concatenate([rows.stratum for rows in validation_rows(dataset)])
        shared = (saved.calibration or UNCHANGED) if saved.conformal else None
        return stratified_columns(held_out_forecasts(saved, dataset), scale, strata, shared)
    if saved.is_conformal:
        return conformal_columns(held_out_forecasts(saved, dataset), scale, saved.calibration or UNCHANGED)
    if saved.calibration:
        return calibrated_columns(held_out_forecasts(saved, dataset), scale)
    return join_columns(
        [model.scored_columns(rows, rows.y) for model, rows in validation_views(saved, dataset)]
    )


def _validation_frame(saved: SavedModel, dataset: Dataset) -> pd.DataFrame:
    frames = [
        pd.DataFrame({"row": rows.row, "split": split, "group": rows.resampling_groups, "y": rows.y})
        for split, rows in (("train", dataset.training), ("val", dataset.held_out["val"]))
    ]
    scored = np.concatenate([rows.row for rows in validation_rows(dataset)])
    frame = pd.concat(frames).set_index("row").loc[scored].reset_index()
    # The table's own y, which has not been through the target's scale and back.
    return frame.assign(**_validation_columns(saved, dataset) | {"y": frame["y"]})


def score_rows(saved: SavedModel, dataset: Dataset, splits: tuple[str, ...] = _SPLITS) -> pd.DataFrame:
    """The model's scores on each row of `splits`, with the columns that `row_scores` describes."""
    frames = [_validation_frame(saved, dataset)] if "val" in splits else []
    frames += [
        pd.DataFrame(
            {"row": rows.row, "split": split, "group": rows.resampling_groups}
            | Predictor(saved, dataset.images).scored_columns(rows, rows.y)
        )
        for split, rows in dataset.held_out.items()
        if split in splits and split != "val"
    ]
    return pd.concat(frames).sort_values("row", ignore_index=True)


def _novelty(saved: SavedModel, dataset: Dataset) -> pd.Series:
    """Of the held-out rows, by `row`. A model in format 1 has none."""
    reference = saved.reference
    if reference is None:
        return pd.Series(dtype=float)
    found = []
    for rows in dataset.held_out.values():
        is_off = np.isin(rows.row, dataset.rows_off_constants)
        found.append(pd.Series(reference.novelty(saved.encoder, rows, dataset.images, is_off), rows.row))
    return pd.concat(found)


def score_model(
    saved: SavedModel, dataset: Dataset, abstain_above: float | None, splits: tuple[str, ...] = _SPLITS
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """`score_rows`, and the metrics by split. `test_raw` has the test rows' before any calibration."""
    rows = score_rows(saved, dataset, splits)
    scores = metrics_by_split(rows, abstain_above)
    rows["novelty"] = rows["row"].map(_novelty(saved, dataset))
    if saved.calibration or saved.is_conformal:
        raw = metrics_of(score_rows(saved.uncalibrated(), dataset, ("test",)), abstain_above)
        return rows, scores | {"test_raw": raw}
    return rows, scores | {"test_raw": scores["test"]}


def scores_by_fold(saved: SavedModel, dataset: Dataset, metric: str) -> list[float | None]:
    """The test score of each fold's model alone, which shows the luck of training.

    Forward folds learn from fewer and older rows than the final model, so they show nothing of it.
    """
    if dataset.folds is None or not dataset.averages_folds:
        return []
    test = dataset.held_out["test"]
    # Calibration costs most of a score's time, and is the same for every fold.
    models = (saved.uncalibrated().of_fold(fold) for fold in range(dataset.folds.max() + 1))
    return [
        summarise(Predictor(model, dataset.images).scored_columns(test, test.y))[metric] for model in models
    ]


def score_chosen_model(ledger: Ledger, method: str, dataset: Dataset, abstain_above: float | None) -> None:
    """This is also where the saved model gets --conformal and --calibrate-by."""
    best, folder = ledger.best_of(method), ledger.folder / method
    stored = SavedModel.read(folder / "model")
    saved = with_conformal_and_strata(stored, dataset)
    if saved is not stored:
        saved.write_description(folder / "model")
    rows, scores = score_model(saved, dataset, abstain_above)
    if saved.is_conformal:
        as_chosen = saved.uncalibrated().model_copy(update={"calibration": saved.calibration})
        scores["before_conformal"] = metrics_by_split(score_rows(as_chosen, dataset), abstain_above)
    if by_fold := scores_by_fold(saved, dataset, ledger.metric):
        scores["test_by_fold"] = by_fold
    write_row_scores(folder, rows)
    write_thumbnails(folder, rows, dataset)
    ledger.append("scored", method=method, trial=best.number, scores=scores, abstain_above=abstain_above)


def measure_importance(ledger: Ledger, method: str, dataset: Dataset) -> None:
    """Each feature's mean absolute Shapley value, for the mean and the std, on some validation rows."""
    best = ledger.best_of(method)
    saved = SavedModel.read(ledger.folder / method / "model")
    model, order = Predictor(saved), np.random.default_rng(0).permutation(len(dataset.val))
    rows = dataset.val.take(order[:_EXPLAINED_ROWS])
    explainer = Explainer(
        saved, model, model.noise, rows, dataset.images, _EXPLAINING_MICROSECONDS / len(rows)
    )
    sizes = pd.DataFrame(explainer.columns()).abs().mean().replace(np.inf, np.nan).dropna()
    importance = {
        feature: {own: sizes[f"{own}_from_{feature}"] for own in MOMENTS if f"{own}_from_{feature}" in sizes}
        for feature in explainer.features
    }
    ledger.append("drivers", method=method, trial=best.number, drivers=importance, by="shapley")
