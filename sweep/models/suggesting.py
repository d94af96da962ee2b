"""`suggest`: the candidate rows to measure next. This module needs no torch."""

from typing import Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from methods.core.deployed.acquisition import choose_batch, floored, log_expected_improvement
from methods.core.rows import Rows
from sweep.common.errors import InputError
from sweep.models.saved_model import SavedModel
from sweep.tables.table import Table

Goal = Literal["max", "min", "learn"]
MOST_SUGGESTIONS = 1_000
_CURE = "Fit gp or an ensemble, or any method that has a spread with --folds 5."


def check_request(goal: str, count: int, candidates: Table) -> None:
    if goal not in get_args(Goal):
        raise InputError(f"--goal is max, min or learn, not {goal!r}.")
    if not isinstance(count, int | np.integer) or not 1 <= count <= MOST_SUGGESTIONS:
        raise InputError(f"--count must be a whole number from 1 to {MOST_SUGGESTIONS:,}, not {count!r}.")
    if count > len(candidates):
        raise InputError(f"--count is {count}, but {candidates.name} has only {len(candidates)} row(s).")


def _positions(encoded: Rows, moments: NDArray[np.float64]) -> NDArray[np.floating]:
    """Where candidates lie. A trained trunk gives no features, so images are told apart by predictions."""
    if encoded.image is None:
        return encoded.x
    return np.hstack([encoded.x, moments / np.maximum(moments.std(0), np.finfo(float).tiny)])


def suggestions(
    saved: SavedModel, candidates: Table, encoded: Rows, predictions: pd.DataFrame, goal: str, count: int
) -> pd.DataFrame:
    """The chosen rows of the candidates' `predictions`, best first."""
    mean, std = predictions["mean"].to_numpy(), predictions["epistemic_std"].fillna(0).to_numpy()
    if not std.any():
        lack = f"This {saved.method} model does not tell its own uncertainty from the noise"
        if goal == "learn":
            raise InputError(f"{lack}, so it cannot say where it would learn. {_CURE}")
        candidates.note(f"{lack}, so the rows are ranked by their means and none explores. {_CURE}")
    x = _positions(encoded, np.column_stack([mean, std]))
    if goal == "learn":
        return predictions.iloc[choose_batch(x, mean, std, None, count)]
    value = mean if goal == "max" else -mean
    # The best label is partly noise, and no true value may reach it.
    best = value.max()
    improvement = np.exp(log_expected_improvement(value - best, floored(std, value)))
    return predictions.assign(expected_improvement=improvement).iloc[choose_batch(x, value, std, best, count)]
