"""A study's tidy results: a row for each data set, method and seed."""

from typing import Any

import pandas as pd

from methods.core.metrics import METRICS
from sweep.common.own_files import REFIT
from sweep.results.ledger import flat_scores

Row = dict[str, Any]


def result_of(summary: dict[str, Any], name: str | None) -> Row:
    """Of the method of that name in a sweep. With None, of the model that the sweep predicts with."""
    methods = summary["methods"]
    counted = methods.values() if name is None else [methods[name]] if name in methods else []
    row: Row = {
        "trials": sum(sum(method["trials"].values()) for method in counted),
        "seconds": round(sum(method["seconds"] for method in counted), 3),
    }
    chosen = name or summary["best_method"]
    scores, model = methods.get(chosen, {}).get("best") or {}, chosen
    refit = summary.get("refit", {}) if name is None else {}
    # A refit in time has learnt from the test rows, so the tuned model's scores stand in.
    if summary["predicts_with"] == REFIT and refit.get("test"):
        scores, model = {"val": scores["val"]} | refit, REFIT
    row["error"] = refit.get("error") or summary["errors"].get(chosen)
    if refit.get("error") or (scores.get("test") or {}).get("rmse") is None:
        return row | {"status": "failed"}
    row |= flat_scores(scores)
    return row | {"status": "complete", "model": model}


def tidy(rows: list[Row]) -> pd.DataFrame:
    """The usual columns are there even if every method failed."""
    first = ["data", "method", "seed", "status", *(f"test_{metric}" for metric in METRICS)]
    last = ["trials", "seconds", "folder", "model", "error"]
    frame = pd.DataFrame(rows)
    scores = [column for column in frame if column not in first + last]
    types = dict.fromkeys([*first[4:], *scores], float) | {"trials": "Int64"}
    return frame.reindex(columns=[*first, *scores, *last]).astype(types)
