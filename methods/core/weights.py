"""Row weights. Only their ratios matter, and None means that all are equal. This module needs no torch."""

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]


def or_equal(weight: Values | None, count: int) -> Values:
    return np.ones(count) if weight is None else weight


def effective_rows(weight: NDArray[np.number]) -> float:
    """How many equally weighted rows would give as sure a mean (Kish 1965)."""
    return float(weight.sum() ** 2 / np.sum(weight**2))


def resampled(values: Values, weight: Values | None, count: int | None = None) -> NDArray[np.intp]:
    """Rows whose `values`, weighted equally, have the weighted distribution: heavy rows repeat.

    By default there are as many as the rows are worth.
    """
    if weight is None:
        return np.arange(len(values))
    count = count or round(effective_rows(weight))
    order = np.argsort(values)
    shares = np.cumsum(weight[order]) / weight.sum()
    return order[np.searchsorted(shares, (np.arange(count) + 0.5) / count)]


def weighted_quantile(values: Values, share: float, weight: Values | None) -> Values:
    """Along the last axis."""
    if weight is None:
        return np.quantile(values, share, axis=-1)
    return np.quantile(values, share, axis=-1, weights=weight, method="inverted_cdf")


def weighted_variance(values: Values, weight: Values | None) -> float:
    return float(np.average((values - np.average(values, weights=weight)) ** 2, weights=weight))
