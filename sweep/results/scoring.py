"""Chosen models on held-out rows. The saved files are scored, because they are what the user gets."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sweep.data.dataset import Dataset, HeldOut
from sweep.models.predictor import Predictor
from sweep.models.saved_model import SavedModel
from sweep.results.ledger import Ledger
from sweep.results.row_scores import metrics_by_split, write_row_scores
from sweep.results.thumbnails import write_thumbnails

_PERMUTED_ROWS = 256
_MOST_PERMUTED_FEATURES = 200


def validation_views(saved: SavedModel, dataset: Dataset) -> Iterator[tuple[SavedModel, str, HeldOut]]:
    """(model, split, rows) such that the model never trained on the rows: under --folds, each fold's own."""
    val = dataset.held_out["val"]
    if dataset.folds is None:
        yield saved, "val", val
        return
    train_folds, val_folds = np.split(dataset.folds, [len(dataset.train)])
    for fold in range(dataset.folds.max() + 1):
        # One fold's model has another spread than the mixture, so it needs its own calibration.
        model = calibrated(saved.of_fold(fold), dataset) if saved.conformal_scores else saved.of_fold(fold)
        for split, rows, folds in (("train", dataset.training, train_folds), ("val", val, val_folds)):
            if (folds == fold).any():
                yield model, split, rows.take(folds == fold)


def score_rows(
    saved: SavedModel, dataset: Dataset, splits: tuple[str, ...] = ("val", "test", "ood")
) -> pd.DataFrame:
    """The model's scores on each row of `splits`, with the columns that `row_scores` describes."""
    views = list(validation_views(saved, dataset)) if "val" in splits else []
    views += [
        (saved, split, rows) for split, rows in dataset.held_out.items() if split in splits and split != "val"
    ]
    frames = [
        pd.DataFrame(
            {"row": rows.row, "split": split, "group": rows.resampling_groups}
            | Predictor(view, dataset.images).scored_columns(rows, rows.y)
        )
        for view, split, rows in views
    ]
    return pd.concat(frames).sort_values("row", ignore_index=True)


def calibrated(saved: SavedModel, dataset: Dataset) -> SavedModel:
    """The model with its conformal scores on the calibration rows, if the sweep has any."""
    rows = dataset.calibration
    if rows is None:
        return saved
    scores = Predictor(saved, dataset.images).conformal_scores(rows, rows.y)
    return saved.model_copy(update={"conformal_scores": scores})


def score_chosen_model(ledger: Ledger, method: str, dataset: Dataset, abstain_above: float | None) -> None:
    """Under --conformal, this is also where the saved model is recalibrated."""
    best, folder = ledger.methods[method].best, ledger.folder / method
    assert best is not None
    saved = SavedModel.read(folder / "model").model_copy(update={"conformal_scores": None})
    rows = score_rows(saved, dataset)
    scores: dict[str, Any] = metrics_by_split(rows, abstain_above)
    if dataset.calibration is not None:
        saved = calibrated(saved, dataset)
        saved.write_description(folder / "model")
        rows = score_rows(saved, dataset)
        scores = metrics_by_split(rows, abstain_above) | {"before_conformal": scores}
    write_row_scores(folder, rows)
    write_thumbnails(folder, rows, dataset)
    ledger.append("scored", method=method, trial=best.number, scores=scores, abstain_above=abstain_above)


def measure_permutation_importance(ledger: Ledger, method: str, dataset: Dataset) -> None:
    """How far the mean and the std move, on average, when one feature is shuffled among validation rows."""
    best, rng = ledger.methods[method].best, np.random.default_rng(0)
    assert best is not None
    model = Predictor(SavedModel.read(ledger.folder / method / "model"), dataset.images)
    rows = dataset.val.take(rng.permutation(len(dataset.val))[:_PERMUTED_ROWS])
    widths = {feature.name: len(feature.encoded_names) for feature in dataset.encoder.features}
    image = dataset.encoder.image
    if image:
        widths[image.column] = image.width
    unshuffled, importance, start = model.moments(rows), {}, 0
    for feature, width in list(widths.items())[:_MOST_PERMUTED_FEATURES]:
        columns = slice(start, start + width)
        start += width
        shuffled = replace(rows, x=rows.x.copy())
        shuffled.x[:, columns] = np.roll(rows.x[:, columns], 1, axis=0)
        if image and feature == image.column and rows.image is not None:
            shuffled = replace(shuffled, image=np.roll(rows.image, 1))
        moments = model.moments(shuffled)
        moves = {name: np.abs(values - unshuffled[name]).mean() for name, values in moments.items()}
        importance[feature] = {name: float(move) for name, move in moves.items() if np.isfinite(move)}
    ledger.append("drivers", method=method, trial=best.number, drivers=importance)
