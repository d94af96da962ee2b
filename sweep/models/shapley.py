"""Which coalitions of features to evaluate, and how their values add up to Shapley values.

The `shap` library would add numba and LLVM to every served model, and its samplers draw anew for each row.
Here every row shares one design, so a row's values are its own, and many rows are predicted at once.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Design:
    """In an evaluation, the `present` players have the row's values, and the others a typical row's.

    Attributes:
        present: [evaluations, players]. The last evaluation is the row itself.
        typical: The typical row's number, [evaluations].
        credit: Shapley values are the evaluations' results times this, [evaluations, players].
    """

    present: NDArray[np.bool_]
    typical: NDArray[np.intp]
    credit: NDArray[np.float64]

    @classmethod
    def exact(cls, players: int, typical_rows: int) -> Self:
        """Every coalition, on each typical row."""
        present = (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(bool)
        others = present.sum(1, keepdims=True) - present
        weights = np.array([1 / (players * math.comb(players - 1, size)) for size in range(players)])
        credit = np.where(present, 1, -1) * weights[others]
        return cls._averaged([(number, present, credit) for number in range(typical_rows)])

    @classmethod
    def walks(cls, players: int, typical_rows: int, pairs: int) -> Self:
        """Players join in a random order, and in its reverse. That is exact up to two-way interactions."""
        rng, steps, games = np.random.default_rng(0), np.arange(players + 1)[:, None], []
        for pair in range(pairs):
            order = rng.permutation(players)
            for place in (order, players - 1 - order):
                credit = (steps == place + 1).astype(float) - (steps == place)
                games.append((pair % typical_rows, steps > place, credit))
        return cls._averaged(games)

    @classmethod
    def _averaged(cls, games: list[tuple[int, NDArray[np.bool_], NDArray[np.float64]]]) -> Self:
        """All end at the row itself, which is evaluated once."""
        numbers, present, credit = zip(*games, strict=True)
        return cls(
            np.vstack([*(own[:-1] for own in present), present[0][-1]]),
            np.append(np.repeat(numbers, len(present[0]) - 1), 0),
            np.vstack([*(own[:-1] for own in credit), sum(own[-1] for own in credit)]) / len(games),
        )
