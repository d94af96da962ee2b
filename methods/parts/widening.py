"""A factor on a network's noise, from training rows that were held out until its last epochs."""

import math
from collections.abc import Callable

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from methods.core.batch import Batch
from methods.core.label_noise import relative_weights
from methods.core.likelihood import Likelihood, LocationScale
from methods.core.predictive.base import Predictive

_LOG_WIDENINGS = (math.log(0.5), math.log(30))
_LEAST_CHANCE = 1e-12


@torch.no_grad()
def likeliest_widening(predict: Callable[[float], Predictive], output: Likelihood, rows: Batch) -> float:
    """`predict(factor)` describes the labels of the `rows`, with their known errors.

    Those at a bound of `output` count as any value beyond it.
    """
    weight, y = relative_weights(rows), rows.y.double()
    edges = output.edges if isinstance(output, LocationScale) else []

    def log_likelihoods(predictive: Predictive) -> Tensor:
        terms = predictive.log_density(y)
        for edge, side in edges:
            below = predictive.cdf(torch.full_like(y, edge))
            beyond = (below if side > 0 else 1 - below).clamp_min(_LEAST_CHANCE)
            terms = torch.where(side * rows.y <= side * edge, beyond.log(), terms)
        return terms

    def cost(log_widening: float) -> float:
        return -float(weight @ log_likelihoods(predict(math.exp(log_widening))))

    return math.exp(minimize_scalar(cost, bounds=_LOG_WIDENINGS).x)
