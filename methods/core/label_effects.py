"""A label's effect: how far the target's mean over its rows lies from the mean over all (Micci-Barreca 2001).

Each is shrunk towards 0 by empirical Bayes, so one number serves a feature with thousands of labels.
"""

import numpy as np
from numpy.typing import NDArray

from methods.core.metrics import Column
from methods.core.rows import Rows, time_blocks

Codes = NDArray[np.int64]

_PARTS = 10


def label_effects(codes: Codes, labels: int, y: Column, weight: Column) -> Column:
    """The effect of each code from 0 to `labels`. A code with no rows has none."""
    counts = np.bincount(codes, weight, labels + 1)
    if not counts.any():
        return np.zeros(labels + 1)
    centred = y - np.average(y, weights=weight)
    sums = np.bincount(codes, weight * centred, labels + 1)
    seen, rows = counts > 0, counts.sum()
    between = np.sum(sums[seen] ** 2 / counts[seen])
    noise = (weight @ centred**2 - between) / max(rows - seen.sum(), 1)
    # The variance of the true effects, by the one-way analysis of variance.
    spread = (between - (seen.sum() - 1) * noise) / max(rows - counts @ counts / rows, 1)
    if spread <= 0:
        return np.zeros(labels + 1)
    return sums / (counts + max(noise / spread, 1e-9))


def fit_effects(codes: Codes, labels: int, rows: Rows, seed: int) -> tuple[Column, Column]:
    """The effects for new rows, by code, and one for each of `rows`.

    A row's own comes from other rows, outside its group. Otherwise a model would learn to read the row's
    target from it, and trust it too much on new rows.
    """
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight / rows.weight.mean()
    sets = rows.groups if rows.groups is not None and np.ptp(rows.groups) else None
    if sets is None:
        sets = np.arange(len(rows)) if rows.times is None else time_blocks(rows.times, rows.series)
    numbers = np.unique(sets, return_inverse=True)[1]
    parts = np.random.default_rng(seed).permutation(numbers.max() + 1)[numbers] % _PARTS
    own = np.zeros(len(rows))
    for part in np.unique(parts):
        held = parts == part
        own[held] = label_effects(codes, labels, rows.y, weight * ~held)[codes[held]]
    return label_effects(codes, labels, rows.y, weight), own
