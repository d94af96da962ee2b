"""Rows that a loop of `fit` and `suggest` needs to find an optimum: `python benchmarks/suggest_loop.py`."""

import warnings

import cyclopts
import numpy as np
import pandas as pd
from measuring import markdown

import sweep

_CANDIDATES, _FIRST_ROWS, _BEST_ROWS, _MOST_ROWS = 1000, 20, 3, 200


def branin(x: np.ndarray) -> np.ndarray:
    a, b = 15 * x[:, 0] - 5, 15 * x[:, 1]
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def two_wells(x: np.ndarray) -> np.ndarray:
    """A wide well, and a deeper narrow one."""
    wide, narrow = (np.sum((x - centre) ** 2, 1) for centre in ([0.25, 0.3], [0.8, 0.75]))
    return -np.exp(-wide / 0.08) - 1.5 * np.exp(-narrow / 0.02)


def rows_needed(function: str, method: str, batch: int, noise: float, seed: int) -> float:
    """To measure one of the best candidates, with the first random rows counted. Infinite past the limit."""
    rng = np.random.default_rng(seed)
    pool = pd.DataFrame(rng.random((_CANDIDATES, 2)), columns=["a", "b"])
    truth = {"branin": branin, "two_wells": two_wells}[function](pool.to_numpy())
    labelled = pool.assign(y=truth + rng.normal(0, noise * truth.std(), _CANDIDATES))
    best, measured = set(truth.argsort()[:_BEST_ROWS]), list(range(_FIRST_ROWS))
    while not best.intersection(measured):
        if len(measured) >= _MOST_ROWS:
            return np.inf
        model = sweep.fit(method, labelled.loc[measured], target="y", seed=seed)
        measured += list(model.suggest(pool.drop(measured), "min", batch).index)
    return len(measured)


def main(
    *,
    functions: str = "branin,two_wells",
    method: str = "gp",
    batch: int = 5,
    noise: float = 0.01,
    seeds: int = 10,
) -> None:
    """`noise` is a share of the function's std. Random choice needs (N + 1)/(best + 1) rows on average."""
    warnings.simplefilter("ignore")
    rows = []
    for function in functions.split(","):
        needed = [rows_needed(function, method, batch, noise, seed) for seed in range(seeds)]
        random = (_CANDIDATES + 1) / (_BEST_ROWS + 1)
        rows.append({"function": function, "mean": np.mean(needed), "most": max(needed), "random": random})
    print(markdown(pd.DataFrame(rows)))


if __name__ == "__main__":
    cyclopts.run(main)
