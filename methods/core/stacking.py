"""The weights of the best mixture of several models (Yao et al. 2018), from per-row terms."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import optimize, special
from torch import Tensor

from methods.core.metrics import Column
from methods.core.predictive.base import Predictive
from methods.core.predictive.censored import Censored
from methods.core.predictive.labels import with_label_error
from methods.core.predictive.pool import Stacked, cdf_distances
from methods.core.predictive.units import in_units
from methods.core.rows import Rows
from search_spaces.target import TargetScale

# A member this light changes nothing, and would still cost time at every prediction.
_LEAST_WEIGHT = 0.02


def stacking_terms(
    standardised: Sequence[Predictive], scale: TargetScale, y: Column, metric: str
) -> dict[str, Column]:
    """What `best_weights` needs of these rows, in the target's units.

    Each term is [rows, members], but `distance`, which is [rows, members, members].
    """
    each = [in_units(member, scale) for member in standardised]
    members = Stacked(each)
    truth = members.mean.new_tensor(y)
    if metric == "nll" and members.has_density:
        return {"log_density": members.log_density(truth).T.numpy()}
    if metric in ("rmse", "r2", "mae"):
        return {"error": (members.mean - truth).T.numpy()}

    def as_targets(grid: Tensor) -> Tensor:
        return each[0].forward(each[0].base.forward(grid) if isinstance(each[0], Censored) else grid)

    distances = cdf_distances(Stacked(standardised), as_targets)
    return {"crps": members.crps(truth).T.numpy(), "distance": distances.permute(2, 0, 1).numpy()}


def labelled_terms(
    standardised: Sequence[Predictive], scale: TargetScale, rows: Rows, metric: str
) -> dict[str, Column]:
    """`stacking_terms` of `rows` in the target's units, with their known errors and their `weight`."""
    y_std = rows.standardised(scale).y_std
    if y_std is not None:
        standardised = [with_label_error(member, member.mean.new_tensor(y_std)) for member in standardised]
    terms = stacking_terms(standardised, scale, rows.y, metric)
    return terms if rows.weight is None else terms | {"weight": rows.weight}


def best_weights(terms: dict[str, Column]) -> Column:
    """Weights that sum to 1. Each loss is convex in them, so the optimum is global."""
    count = next(iter(terms.values())).shape[1]
    mean = partial(np.average, axis=0, weights=terms.get("weight"))
    if "crps" in terms:
        crps, distance = mean(terms["crps"]), mean(terms["distance"])

    def loss(weights: Column) -> float:
        if "log_density" in terms:
            return -mean(special.logsumexp(terms["log_density"] + np.log(weights.clip(1e-300)), axis=1))
        if "error" in terms:
            return np.log(mean((terms["error"] @ weights) ** 2) + 1e-300)
        return (weights @ crps - weights @ distance @ weights / 2) / crps.min()

    def solve(allowed: Column) -> Column:
        return optimize.minimize(
            loss,
            allowed / allowed.sum(),
            method="SLSQP",
            bounds=[(0, most) for most in allowed],
            constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
            options={"ftol": 1e-10, "maxiter": 500},
        ).x.clip(0)

    found = solve(np.ones(count))
    found = solve((found >= min(_LEAST_WEIGHT, found.max())).astype(float))
    return min([*np.eye(count), found / found.sum()], key=loss)
