"""A prediction for rows with an unknown input: the mixture of those at its plausible values."""

from collections.abc import Iterable

import torch
from torch import Tensor

from methods.core.predictive.base import Point, Predictive
from methods.core.predictive.by_row import ByRow
from methods.core.predictive.latent import DENSE_PROBITS, latent_quantiles, mixed_quantiles
from methods.core.predictive.quantiles import SmoothQuantiles
from methods.propagation.mixing import mix
from search_spaces.target import UNSCALED, TargetScale

# The disagreement between draws is noise that the row leaves, so it joins the first of these that there is.
_TAKERS = ("aleatoric_variance", "epistemic_variance", "propagated_variance")


def averaged(
    plain: Predictive, rows: Tensor, drawn: Iterable[Predictive], scale: TargetScale = UNSCALED
) -> Predictive:
    """`plain`, with a mixture in `rows`. It has the same parts, so that every chunk gives the same columns.

    Args:
        plain: The prediction for all rows, with some value in place of each unknown.
        rows: The numbers of the rows with an unknown.
        drawn: The predictions for those rows, at all of one row's draws and then the next's, in pieces.
        scale: The target's. Where it has masses, the draws' own quantiles are mixed, and not one shape's.
    """
    pieces, tables = [], []
    for piece in drawn:
        pieces.append(_moments(piece))
        if scale.support.has_masses and plain.has_spread:
            tables.append(latent_quantiles(piece, scale, DENSE_PROBITS))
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
    if tables:
        mixed = mixed_quantiles(torch.cat(tables, 1).unflatten(1, (len(rows), count)).permute(2, 0, 1))
        # The other rows are read from `plain`, so any quantiles serve there.
        values = mixed.values[:, :1].repeat(1, len(mean)).index_copy(1, rows, mixed.values)
        mixture: Predictive = SmoothQuantiles(mixed.levels, values)
    else:
        means = plain.mean.repeat(count, 1).index_copy(1, rows, at_draws["mean"])
        variances = plain.variance.repeat(count, 1).index_copy(1, rows, at_draws["variance"])
        mixture = mix(plain, means, variances)
    is_mixed = torch.zeros_like(mean, dtype=torch.bool).index_fill(0, rows, True)
    variance = moments.pop("variance")
    return ByRow(mixture, plain, is_mixed, mean, variance, parts=moments)


def _moments(predictive: Predictive) -> dict[str, Tensor]:
    return {"mean": predictive.mean, "variance": predictive.variance} | predictive.parts
