"""A prediction for rows with an unknown input: the mixture of those at its plausible values."""

from collections.abc import Sequence
from statistics import NormalDist

import torch
from torch import Tensor

from methods.core.predictive.base import Point, Predictive
from methods.core.predictive.propagated import ByRow
from methods.propagation.mixing import mix

# The disagreement between draws is noise that the row leaves, so it joins the first of these that there is.
_TAKERS = ("aleatoric_variance", "epistemic_variance", "propagated_variance")
_LEVEL = 0.8


def averaged(plain: Predictive, rows: Tensor, drawn: Sequence[Predictive]) -> Predictive:
    """`plain`, with a mixture in `rows`. It has the same parts, so that every chunk gives the same columns.

    Args:
        plain: The prediction for all rows, with some value in place of each unknown.
        rows: The numbers of the rows with an unknown.
        drawn: The predictions for those rows, at all of one row's draws and then the next's, in pieces.
    """

    def by_draw(usual: Tensor, pieces: list[Tensor]) -> Tensor:
        """[draws, all rows]. A row with no unknown is the same in all."""
        values = torch.cat(pieces).view(len(rows), -1).T
        return usual.repeat(len(values), 1).index_copy(1, rows, values)

    def average(usual: Tensor, pieces: list[Tensor]) -> Tensor:
        return usual.index_copy(0, rows, torch.cat(pieces).view(len(rows), -1).mean(1))

    means = by_draw(plain.mean, [piece.mean for piece in drawn])
    mean = average(plain.mean, [piece.mean for piece in drawn])
    if not plain.has_intervals:
        return Point(mean)
    mixture = mix(plain, means, by_draw(_spread(plain), [_spread(piece) for piece in drawn]))
    is_mixed = torch.zeros_like(mean, dtype=torch.bool).index_fill(0, rows, True)
    between = torch.where(is_mixed & plain.has_spread, means.var(0, correction=0), 0)
    variance = between + average(plain.variance, [piece.variance for piece in drawn])
    parts = {
        name: average(part, [piece.parts[name] for piece in drawn]) for name, part in plain.parts.items()
    }
    for name in [name for name in _TAKERS if name in parts][:1]:
        parts[name] = parts[name] + between
    return _Averaged(mixture, plain, is_mixed, mean, variance, parts)


class _Averaged(ByRow):
    @property
    def has_spread(self) -> bool:  # type: ignore[override]
        return self._plain.has_spread

    @property
    def has_intervals(self) -> bool:
        return True


def _spread(predictive: Predictive) -> Tensor:
    """The variance. For a point forecast with conformal intervals, that of a Gaussian as wide."""
    if predictive.has_spread:
        return predictive.variance
    lower, upper = predictive.interval(_LEVEL)
    return ((upper - lower) / (2 * NormalDist().inv_cdf((1 + _LEVEL) / 2))).square()
