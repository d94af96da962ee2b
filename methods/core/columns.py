"""A `Predictive` as columns of numbers, one value for each row."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from methods.core.devices import outside_inference_mode
from methods.core.metrics import INTERVAL_LEVEL, Column
from methods.core.predictive.base import Predictive
from methods.core.predictive.labels import with_label_error
from methods.core.rows import Rows

ROWS_AT_ONCE = 512
_GOLDEN_RATIO = (1 + 5**0.5) / 2

Numbers = NDArray[np.intp] | None


def _to_numpy(columns: dict[str, Tensor]) -> dict[str, Column]:
    return {name: values.detach().cpu().numpy() for name, values in columns.items()}


def join_columns(parts: Sequence[dict[str, Column]]) -> dict[str, Column]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


# Some predictions take derivatives, which a caller's inference mode would forbid.
@outside_inference_mode()
@torch.no_grad()
def in_chunks(rows: int, columns_of: Callable[[slice], dict[str, Column]]) -> dict[str, Column]:
    """Join `columns_of` over slices of the rows, which bounds a prediction's memory."""
    return join_columns(
        [columns_of(slice(start, start + ROWS_AT_ONCE)) for start in range(0, rows, ROWS_AT_ONCE)]
    )


def prediction_columns(predictive: Predictive, level: float = INTERVAL_LEVEL) -> dict[str, Column]:
    """`mean`, and those of `std`, its parts, `lower` and `upper` that the method has."""
    columns = {"mean": predictive.mean}
    if predictive.has_spread:
        variances = {"variance": predictive.variance} | predictive.parts
        columns |= {name.replace("variance", "std"): part.sqrt() for name, part in variances.items()}
    if predictive.has_intervals:
        columns["lower"], columns["upper"] = predictive.interval(level)
    return _to_numpy(columns)


def _central_levels(predictive: Predictive, y: Tensor, numbers: Numbers) -> Tensor:
    """A target with a mass takes a random place within it (Czado et al. 2009), so that these are uniform.

    The places are evenly spread, and depend only on the rows' numbers: they are the same for every method.
    """
    level, mass = predictive.central_level(y), predictive.mass(y)
    if not mass.any():
        return level
    places = y.new_tensor(_GOLDEN_RATIO * (1 + (np.arange(len(y)) if numbers is None else numbers)) % 1)
    return torch.where(mass > 0, (2 * (predictive.cdf(y) - places * mass) - 1).abs(), level)


def scored_columns(
    predictive: Predictive, y: Column, level: float = INTERVAL_LEVEL, numbers: Numbers = None
) -> dict[str, Column]:
    """The prediction columns, with `y` and the per-row scores that `metrics.summarise` reads.

    `numbers` are the rows' places in the whole table, so that no score depends on how that is cut.
    """
    truth = torch.tensor(y, dtype=torch.float64, device=predictive.mean.device)
    scores = {"y": truth, "crps": predictive.crps(truth)}
    if predictive.has_spread and predictive.has_density:
        scores["nll"] = -predictive.log_density(truth)
    if predictive.has_intervals:
        # Rounding can give exactly 0, but the interval of level 0 holds nothing.
        scores["central_level"] = _central_levels(predictive, truth, numbers).clamp_min(1e-300)
    return prediction_columns(predictive, level) | _to_numpy(scores)


def scored_rows(
    predictive: Predictive, rows: Rows, level: float = INTERVAL_LEVEL, numbers: Numbers = None
) -> dict[str, Column]:
    """`scored_columns` of labelled `rows`, in the predictive's units, with their `weight` and `y_std`.

    `predictive` is of the true value. The columns are of the label, so each row's known error is added.
    """
    if rows.y_std is not None:
        predictive = with_label_error(predictive, predictive.mean.new_tensor(rows.y_std))
    given = {name: getattr(rows, name) for name in ("weight", "y_std") if getattr(rows, name) is not None}
    return scored_columns(predictive, rows.y, level, numbers) | given
