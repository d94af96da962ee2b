"""The per-row scores that a sweep's folder keeps, so that a report needs neither the data nor torch.

`<method>/row_scores.parquet` has `row`, `split`, `group` (rows to resample together) and the columns of
`methods.core.columns.scored_columns`. Under --folds it also holds the train rows, predicted out of fold.
"""

from pathlib import Path

import pandas as pd

from methods.core.metrics import summarise
from sweep.common.files import replace_file
from sweep.models.saved_model import PREDICTION_COLUMNS
from sweep.results.ledger import Ledger, Metrics
from sweep.results.ownership import owns_slices

_ROW_SCORES, _PREDICTIONS, _SLICES = "row_scores.parquet", "predictions.csv", "slices.parquet"


def is_scored(ledger: Ledger, method: str) -> bool:
    files = (ledger.folder / method / name for name in (_PREDICTIONS, _ROW_SCORES))
    return ledger.methods[method].is_scored and all(path.exists() for path in files)


def write_row_scores(folder: Path, rows: pd.DataFrame) -> None:
    replace_file(folder / _ROW_SCORES, rows.to_parquet(index=False))
    predictions = rows[rows["split"] != "train"].reindex(columns=["row", "split", "y", *PREDICTION_COLUMNS])
    replace_file(folder / _PREDICTIONS, predictions.to_csv(index=False))


def read_row_scores(folder: Path, method: str) -> pd.DataFrame:
    return pd.read_parquet(folder / method / _ROW_SCORES)


def write_slices(folder: Path, slices: pd.DataFrame) -> None:
    if not slices.empty:
        replace_file(folder / _SLICES, slices.to_parquet())


def read_slices(ledger: Ledger) -> pd.DataFrame:
    """A column of labels for each slice, indexed by the test rows' `row`."""
    path = ledger.folder / _SLICES
    return pd.read_parquet(path) if owns_slices(ledger) and path.exists() else pd.DataFrame()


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
