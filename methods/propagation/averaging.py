"""A prediction for rows with an unknown input: the mixture of those at its plausible values."""

from collections.abc import Iterable

import torch
from torch import Tensor

from methods.core.predictive.base import Point, Predictive
from methods.core.predictive.propagated import ByRow
from methods.propagation.mixing import mix

# The disagreement between draws is noise that the row leaves, so it joins the first of these that there is.
_TAKERS = ("aleatoric_variance", "epistemic_variance", "propagated_variance")


def averaged(plain: Predictive, rows: Tensor, drawn: Iterable[Predictive]) -> Predictive:
    """`plain`, with a mixture in `rows`. It has the same parts, so that every chunk gives the same columns.

    Args:
        plain: The prediction for all rows, with some value in place of each unknown.
        rows: The numbers of the rows with an unknown.
        drawn: The predictions for those rows, at all of one row's draws and then the next's, in pieces.
    """
    pieces = [_moments(piece) for piece in drawn]
    # [draws, rows] each.
    at_draws = {
        name: torch.cat([piece[name] for piece in pieces]).view(len(rows), -1).T for name in pieces[0]
    }
    moments = {
        name: usual.index_copy(0, rows, at_draws[name].mean(0)) for name, usual in _moments(plain).items()
    }
    mean = moments.pop("mean")
    if not plain.has_spread:
        return Point(mean)
    between = at_draws["mean"].var(0, correction=0)
    takers = [name for name in _TAKERS if name in moments]
    for name in ("variance", *takers[:1]):
        moments[name] = moments[name].index_add(0, rows, between)
    count = len(at_draws["mean"])
    means = plain.mean.repeat(count, 1).index_copy(1, rows, at_draws["mean"])
    variances = plain.variance.repeat(count, 1).index_copy(1, rows, at_draws["variance"])
    is_mixed = torch.zeros_like(mean, dtype=torch.bool).index_fill(0, rows, True)
    variance = moments.pop("variance")
    return ByRow(mix(plain, means, variances), plain, is_mixed, mean, variance, parts=moments)


def _moments(predictive: Predictive) -> dict[str, Tensor]:
    return {"mean": predictive.mean, "variance": predictive.variance} | predictive.parts
