"""From the distribution of a true value to that of its label, which has a known Gaussian error."""

import torch
from torch import Tensor

from methods.core.predictive.base import Predictive
from methods.core.predictive.by_row import ByRow
from methods.core.predictive.mixture import Mixture
from methods.core.predictive.normal import Normal
from methods.core.predictive.transformed import LEAST_STD, Transformed

_STEP = 0.125
_PROBITS = _STEP * torch.arange(-39, 40, dtype=torch.float64)


def _quantile_table(predictive: Predictive) -> Tensor:
    if isinstance(predictive, Transformed):
        return predictive.forward(_quantile_table(predictive.base))
    return predictive.quantile_table(torch.special.ndtr(_PROBITS).tolist())


def with_label_error(true: Predictive, y_std: Tensor | None) -> Predictive:
    """The convolution with N(0, `y_std`²), which counts as aleatoric. A point forecast stays one.

    The true value is Q(U + step·E), for normal U and E whose sum is standard. Given U, on a grid, Q is all
    but linear, so that the label is Gaussian. That is exact if the true value is Gaussian.
    """
    if y_std is None or not true.has_spread:
        return true
    table = _quantile_table(true)
    means, stds = (table[2:] + table[:-2]) / 2, (table[2:] - table[:-2]) / 2
    weights = torch.softmax(-_PROBITS[1:-1].square() / (2 * (1 - _STEP**2)), 0).to(table)
    label = Mixture(means, stds.hypot(y_std).clamp_min(LEAST_STD), weights[:, None].expand_as(means))
    parts = true.parts
    if parts:
        parts["aleatoric_variance"] = parts.get("aleatoric_variance", 0) + y_std.square()
    return ByRow(label, true, y_std > 0, true.mean, true.variance + y_std.square(), parts)


def roughly_with_label_error(true: Predictive, y_std: Tensor | None) -> Predictive:
    """The Gaussian with the label's moments: good enough to choose an epoch. It takes leading axes."""
    if y_std is None or not true.has_spread:
        return true
    return Normal(true.mean, aleatoric=true.variance + y_std.square())
