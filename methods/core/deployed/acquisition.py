"""Which candidates to measure next. This module needs no torch.

Only epistemic uncertainty counts, because measuring removes no noise. A batch is chosen one row at a time, as
if each had been measured at its predicted mean (Ginsbourger et al. 2010). Few methods give covariances, so a
Gaussian kernel on the features stands in for them.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist
from scipy.special import erfcx, ndtr

from methods.core.metrics import Column

# As shares of the median distance between candidates: the kernel's length, and the distance of a near copy.
_LENGTH, _NEAR = 0.3, 0.1
# A larger batch must fit in the same space, so its rows may lie closer.
_USUAL_BATCH = 5
_SAMPLED_ROWS = 500
# Of the largest mean or std. With no uncertainty left, rows are ranked by their means.
_LEAST_STD = 1e-12
_FAR_BELOW = -1e4


def log_expected_improvement(gain: Column, std: Column) -> Column:
    """log E[max(G, 0)] for G ~ N(gain, std²). It still ranks rows whose improvement would round to 0."""
    z = gain / std
    above, below = np.maximum(z, 0), z.clip(_FAR_BELOW, 0)
    log_density = -(z**2 + np.log(2 * np.pi)) / 2
    hopeful = np.log(np.exp(-(above**2) / 2) / np.sqrt(2 * np.pi) + above * ndtr(above))
    unlikely = log_density + np.log1p(below * np.sqrt(np.pi / 2) * erfcx(-below / np.sqrt(2)))
    return np.log(std) + np.where(z > 0, hopeful, unlikely)


def _usual_distance(x: NDArray[np.floating]) -> float:
    distances = pdist(x[np.random.default_rng(0).permutation(len(x))[:_SAMPLED_ROWS]])
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def floored(std: Column, mean: Column) -> Column:
    return np.maximum(std, _LEAST_STD * (max(np.abs(mean).max(), std.max()) or 1))


def choose_batch(
    x: NDArray[np.floating], mean: Column, std: Column, best: float | None, count: int
) -> NDArray[np.intp]:
    """The numbers of `count` candidates, best first.

    Args:
        x: Their standardised features, [rows, features].
        mean: Turned so that higher is better.
        std: The epistemic one.
        best: The value to improve on. With None, the most uncertain rows are chosen.
        count: At most the number of rows.
    """
    usual, chosen = _usual_distance(x), []
    near = _NEAR * usual * min(_USUAL_BATCH / count, 1) ** (1 / x.shape[1])
    nearest, is_left = np.full(len(x), np.inf), np.ones(len(x), bool)
    for _ in range(count):
        left = floored(std, mean)
        value = left if best is None else log_expected_improvement(mean - best, left)
        if nearest[is_left].max() < near:
            near = nearest[is_left].max() / 2
        allowed = np.flatnonzero(is_left & (nearest >= near))
        row = allowed[value[allowed].argmax()]
        chosen.append(row)
        is_left[row] = False
        distances = np.linalg.norm(x - x[row], axis=1)
        nearest = np.minimum(nearest, distances)
        std = std * np.sqrt(-np.expm1(-((distances / (_LENGTH * usual)) ** 2)))
        best = None if best is None else max(best, mean[row])
    return np.array(chosen)
