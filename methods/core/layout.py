"""What the columns of the feature matrix are. This module needs no torch."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from methods.core.thinning import evenly_spaced
from search_spaces.space import FEWEST_RAMPS_EACH, MOST_RAMPS, MOST_RAMPS_EACH

_MOST_ROWS = 4096
# A long table gets fewer ramps, since a trial holds them all in memory.
_MOST_RAMP_CELLS = 50_000_000


@dataclass(frozen=True)
class OneHot:
    """A feature whose `common` labels have a 0 or 1 each, from column `start`.

    If it has `rarer` labels too, the next column numbers them from 1. A label that is neither is 0 in all.
    """

    start: int
    common: int
    rarer: int = 0

    @property
    def labels(self) -> int:
        return self.common + self.rarer


@dataclass(frozen=True)
class Layout:
    """It is the same for every fold, so that their models have one shape.

    Attributes:
        one_hot: The categorical features.
        empty_flags: By a number's column, the column that is 1 where its cell was empty.
        knots: By a number's column, rising quantiles of its training values, with their levels: [2, knots].
        coded: The columns that number a feature's labels, for trees. Only an encoding makes them.
    """

    one_hot: tuple[OneHot, ...] = ()
    empty_flags: dict[int, int] = field(default_factory=dict)
    knots: dict[int, NDArray[np.float64]] = field(default_factory=dict)
    coded: tuple[int, ...] = ()


def find_knots(x: NDArray[np.float32], one_hot: tuple[OneHot, ...] = ()) -> dict[int, NDArray[np.float64]]:
    """`Layout.knots` of the training rows `x`, for each column that holds more than two values."""
    ordered = np.sort(x[evenly_spaced(len(x), _MOST_ROWS)], axis=0)
    varies = (np.diff(ordered, axis=0) > 0).sum(0) > 1
    varies[[feature.start + feature.common for feature in one_hot if feature.rarer]] = False
    columns = np.flatnonzero(varies).tolist()
    most = min(MOST_RAMPS, _MOST_RAMP_CELLS // len(x))
    ramps = min(max(most // max(len(columns), 1), FEWEST_RAMPS_EACH), MOST_RAMPS_EACH)
    positions = np.linspace(0, len(ordered) - 1, ramps + 1).round().astype(int)
    knots = {}
    for column in columns:
        values = np.unique(ordered[positions, column])
        ranks = sum(np.searchsorted(ordered[:, column], values, side) for side in ("left", "right")) / 2
        knots[column] = np.stack([values, ranks / len(ordered)])
    return knots
