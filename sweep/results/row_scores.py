"""The per-row scores that a sweep's folder keeps, so that a report needs neither the data nor torch.

`<method>/row_scores.parquet` has `row`, `split`, `group` (rows to resample together) and the columns of
`methods.core.columns.scored_rows`, then `novelty`.
Under --folds it also holds the train rows, predicted out of fold.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import ArrowException

from methods.core.metrics import Column, summarise
from sweep.common.files import replace_file
from sweep.common.own_files import PREDICTIONS, ROW_SCORES, SLICES
from sweep.models.saved_model import PREDICTION_COLUMNS
from sweep.results.ledger import Ledger, Metrics
from sweep.results.ownership import owns_slices
from sweep.results.thumbnails import has_damaged_thumbnails


def _write_parquet(path: Path, frame: pd.DataFrame, index: bool | None) -> None:
    replace_file(path, frame.to_parquet(index=index, write_page_checksum=True))


def _read_if_whole(path: Path) -> pd.DataFrame | None:
    try:
        return pd.read_parquet(path, page_checksum_verification=True)
    except (OSError, ValueError, ArrowException):
        return None


def _predictions(rows: pd.DataFrame) -> pd.DataFrame:
    given = [name for name in ("weight", "y_std") if name in rows]
    columns = ["row", "split", "y", *PREDICTION_COLUMNS, *given, "novelty"]
    return rows[rows["split"] != "train"].reindex(columns=columns)


def _has_whole_predictions(folder: Path, rows: pd.DataFrame) -> bool:
    path = folder / PREDICTIONS
    content = path.read_bytes() if path.is_file() else b""
    return content.count(b"\n") == 1 + (rows["split"] != "train").sum() and b"\0" not in content


def has_whole_scores(folder: Path) -> bool:
    """`folder` is a method's, or the refit's."""
    rows = _read_if_whole(folder / ROW_SCORES)
    return rows is not None and _has_whole_predictions(folder, rows) and not has_damaged_thumbnails(folder)


def is_scored(ledger: Ledger, method: str) -> bool:
    return ledger.methods[method].is_scored and has_whole_scores(ledger.folder / method)


def write_row_scores(folder: Path, rows: pd.DataFrame) -> None:
    _write_parquet(folder / ROW_SCORES, rows, index=False)
    replace_file(folder / PREDICTIONS, _predictions(rows).to_csv(index=False))


def mend_predictions(folder: Path) -> None:
    rows = _read_if_whole(folder / ROW_SCORES)
    if rows is not None and not _has_whole_predictions(folder, rows):
        replace_file(folder / PREDICTIONS, _predictions(rows).to_csv(index=False))


def read_row_scores(folder: Path, method: str) -> pd.DataFrame:
    return pd.read_parquet(folder / method / ROW_SCORES)


def write_slices(folder: Path, slices: pd.DataFrame) -> None:
    if not slices.empty:
        _write_parquet(folder / SLICES, slices, index=None)


def read_slices(ledger: Ledger) -> pd.DataFrame:
    """A column of labels for each slice, indexed by the test rows' `row`. Empty if the file is damaged."""
    slices = _read_if_whole(ledger.folder / SLICES) if owns_slices(ledger) else None
    return pd.DataFrame() if slices is None else slices


def lacks_slices(ledger: Ledger) -> bool:
    is_expected = SLICES in ledger.launch.get("owns", []) or (ledger.folder / SLICES).exists()
    return is_expected and owns_slices(ledger) and read_slices(ledger).empty


def weights_of(rows: pd.DataFrame) -> Column:
    return rows["weight"].to_numpy() if "weight" in rows else np.ones(len(rows))


def metrics_of(rows: pd.DataFrame, abstain_above: float | None) -> Metrics:
    return summarise(
        {name: rows[name].to_numpy() for name in rows if name != "split"}, abstain_above=abstain_above
    )


def metrics_by_split(rows: pd.DataFrame, abstain_above: float | None) -> dict[str, Metrics]:
    splits = rows["split"].replace("train", "val")
    return {
        name: metrics_of(rows[splits == name], abstain_above)
        for name in ("val", "test", "ood")
        if (splits == name).any()
    }
