"""What the bias of forward folds says about the rows that come next.

A series that drifted up in one stretch may drift either way in the next, and the final model has since learnt
that stretch. So a fold's bias widens both tails, and only a bias that the folds share moves the mean.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from methods.core.metrics import Column

# Folds with no common bias seem to have one this often.
_CHANCE = 0.2
# The folds' biases count only beyond this mean χ². By chance it is 1.
_CHANCE_DRIFT = 2


def shared_bias(biases: Column) -> float:
    """Their mean, drawn towards 0 by a t test."""
    count, mean = len(biases), biases.mean()
    if count < 2:
        return 0.0
    by_chance = stdtrit(count - 1, 1 - _CHANCE / 2) ** 2 * biases.var(ddof=1) / count
    return float(mean - by_chance / mean) if mean**2 > by_chance else 0.0


def drifting_either_way(scores: Column, folds: NDArray[np.intp]) -> Column:
    """If the folds drift, each score twice: as it is, and with its fold's bias mirrored in the shared one."""
    _, fold_of_row, sizes = np.unique(folds, return_inverse=True, return_counts=True)
    biases = np.bincount(fold_of_row, scores) / sizes
    drifts = biases - shared_bias(biases)
    # Mirroring mere sampling error would blur a sharp edge, and so empty its tail.
    by_chance = _CHANCE_DRIFT * np.var(scores - biases[fold_of_row]) * np.mean(1 / sizes)
    if np.mean(drifts**2) <= by_chance:
        return scores
    drifts *= 1 - by_chance / np.mean(drifts**2)
    return np.concatenate([scores, scores - 2 * drifts[fold_of_row]])
