"""Normal scores for counts and for targets on a bound, of which only a range of scores is known.

Each takes a random place in its range. Under the model's own distribution, that place would flatter a wrong
model. So it is drawn again under that of the scores themselves, which is Turnbull's (1976) self-consistency.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from methods.core.metrics import Column
from methods.core.weights import or_equal

# Steps that take the scores to be Gaussian, which settles ranges that no exact score lies in, and free steps.
_GAUSSIAN_STEPS, _FREE_STEPS = 6, 8
_LEAST_PROBABILITY = 1e-12
_LARGEST_SCORE, _LEAST_STD = 6.0, 1e-9


def untied(lower: Column, upper: Column, weight: Column | None) -> Column:
    """A score between `lower` and `upper` for each row. One of the two may be infinite."""
    tied = np.flatnonzero(lower < upper)
    tied = tied[np.lexsort((lower[tied], upper[tied]))]
    scores, low, high = upper.copy(), lower[tied], upper[tied]
    weight = or_equal(weight, len(scores))
    # Like ranges get evenly spread places, so that the steps add up no sampling error.
    places = (np.sqrt(2) * np.arange(1, len(tied) + 1)) % 1

    mean, std = 0.0, 1.0
    for _ in range(_GAUSSIAN_STEPS):
        below, up_to = ndtr((low - mean) / std), ndtr((high - mean) / std)
        levels = (below + places * (up_to - below)).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        scores[tied] = (mean + std * ndtri(levels)).clip(low, high)
        usual = scores.clip(-_LARGEST_SCORE, _LARGEST_SCORE)
        mean = weight @ usual / weight.sum()
        std = max(np.sqrt(weight @ (usual - mean) ** 2 / weight.sum()), _LEAST_STD)
    for _ in range(_FREE_STEPS):
        order = scores.argsort()
        rising, ranks = scores[order], np.cumsum(weight[order]) - weight[order] / 2
        below, up_to = np.interp(low, rising, ranks), np.interp(high, rising, ranks)
        scores[tied] = np.interp(below + places * (up_to - below), ranks, rising).clip(low, high)
    return scores
