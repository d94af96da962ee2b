"""A mixture over many draws, as one with few enough components to score. Its moments do not change."""

import math

import numpy as np
import torch
from torch import Tensor

from methods.core.predictive.base import Predictive
from methods.core.predictive.latent import DENSE_PROBITS, latent_quantiles, mixed_quantiles
from methods.core.predictive.location_scale import LocationScaleMixture
from methods.core.predictive.mixture import Mixture
from methods.core.predictive.normal import Normal
from methods.core.predictive.transformed import LEAST_STD
from search_spaces.target import TargetScale

_GAUSSIAN_COMPONENTS = 64
# Each of these may itself be a mixture, whose CRPS is costly.
_OTHER_COMPONENTS = 16
# Gaussians this wide, as a share of the gaps between them, leave no dips in their sum.
_LEAST_WIDTH = 0.6
_LEAST_RATIO = 1e-3


def is_gaussian(plain: Predictive) -> bool:
    return isinstance(plain, Normal) or not plain.has_spread


def mix(plain: Predictive, means: Tensor, variances: Tensor) -> Predictive:
    """Equally likely components with `means` and `variances` [draws, rows], shaped like `plain`."""
    count = _GAUSSIAN_COMPONENTS if is_gaussian(plain) else _OTHER_COMPONENTS
    means, variances = _smooth(*_merge(means, variances, count))
    stds = variances.sqrt().clamp_min(LEAST_STD)
    return Mixture(means, stds) if is_gaussian(plain) else LocationScaleMixture(plain, means, stds)


def stretched_from_bound(plain: Predictive, means: Tensor, scale: TargetScale) -> Predictive:
    """`mix` for a family with masses, which a shift would move off their bounds.

    Each copy is stretched from the lower bound to its mean. Between two bounds, the odds are.
    """
    low, high = scale.standardise(np.array(scale.support.ends)).tolist()
    means = _merge(means, torch.zeros_like(means), _OTHER_COMPONENTS)[0][:, None]
    ratios = ((means - low) / (plain.mean - low).clamp_min(LEAST_STD)).clamp_min(_LEAST_RATIO)
    table = latent_quantiles(plain, scale, DENSE_PROBITS)
    if not math.isfinite(high):
        # A mass ends a hair above its bound, and must stay below that.
        start = low if scale.support.kind == "count" else (scale.edges[0] - scale.mean) / scale.std
        return mixed_quantiles(start + ratios * (table - start))
    ratios = ratios * ((high - plain.mean) / (high - means).clamp_min(LEAST_STD)).clamp(_LEAST_RATIO, 1e3)
    shares = ((table - low) / (high - low)).clamp(0, 1)
    return mixed_quantiles(table + (high - low) * (ratios * shares / (1 + (ratios - 1) * shares) - shares))


def _merge(means: Tensor, variances: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Components with neighbouring means become one."""
    means, order = means.sort(dim=0, stable=True)
    means = means.unflatten(0, (count, -1))
    variances = variances.gather(0, order).unflatten(0, (count, -1))
    return means.mean(1), means.var(1, correction=0) + variances.mean(1)


def _smooth(means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    """Widen components that are narrow beside their gaps, and draw the means in to keep the variance.

    Otherwise the density would be a comb wherever the input's noise outweighs the model's own.
    """
    gaps = means.diff(dim=0)
    nearest = gaps[1:].minimum(gaps[:-1])
    widened = variances.maximum((_LEAST_WIDTH * torch.cat([nearest[:1], nearest, nearest[-1:]])).square())
    centre, between = means.mean(0), means.var(0, correction=0)
    share = (widened - variances).mean(0) / between.clamp_min(torch.finfo(means.dtype).tiny)
    return centre + (1 - share).clamp_min(0).sqrt() * (means - centre), widened
