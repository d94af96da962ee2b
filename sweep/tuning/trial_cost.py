"""What a configuration is likely to cost, from the trials so far."""

import math
from typing import Any

import numpy as np

from search_spaces.space import Choices, Search

_RIDGE = 0.1
_MOST_TRIALS = 100


class CostModel:
    """A ridge regression of a trial's log seconds on its hyperparameters."""

    def __init__(self, searches: dict[str, Search]) -> None:
        self._searches = searches
        self._features: list[list[float]] = []
        self._log_seconds: list[float] = []

    def _features_of(self, config: dict[str, Any]) -> list[float]:
        """Each is between 0 and 1."""
        features: list[float] = []
        for name, search in self._searches.items():
            value = search.nearest(config.get(name))
            if isinstance(search, Choices):
                features += [value == choice for choice in search.values]
            else:
                scale = math.log if search.log else float
                features.append((scale(value) - scale(search.low)) / (scale(search.high) - scale(search.low)))
        return features

    def observe(self, config: dict[str, Any], seconds: float) -> None:
        self._features = [*self._features[-_MOST_TRIALS:], self._features_of(config)]
        self._log_seconds = [*self._log_seconds[-_MOST_TRIALS:], math.log(max(seconds, 1e-3))]

    def ratio(self, config: dict[str, Any], other: dict[str, Any]) -> float:
        """How many times as long as `other` it will take."""
        if len(self._log_seconds) < 2 or not self._searches:
            return 1.0
        x = np.array(self._features, float)
        x -= x.mean(0)
        slopes = np.linalg.solve(x.T @ x + _RIDGE * np.eye(x.shape[1]), x.T @ self._log_seconds)
        return math.exp(
            slopes @ np.subtract(self._features_of(config), self._features_of(other), dtype=float)
        )
