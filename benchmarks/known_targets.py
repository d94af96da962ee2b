"""Default fits against known truths: negative binomial counts, and a chance of zero that depends on x.

python benchmarks/known_targets.py mve,boosting,bnn_vi
"""

import sys
import time

import numpy as np
import pandas as pd
from scipy import special, stats

import sweep

ROWS, NEW_ROWS = 2000, 1000
LEVELS = np.arange(1, 20) / 20


def features(rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(rng.uniform(-1, 1, (ROWS + NEW_ROWS, 3)), columns=["a", "b", "c"])


def pinball(quantiles: np.ndarray, y: np.ndarray) -> float:
    errors = y[:, None] - quantiles
    return float(np.mean(errors * (LEVELS - (errors < 0))))


def predictions(method: str, table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Of the new rows, as calibrated and as published."""
    model = sweep.fit(method, table[:ROWS], target="y")
    models = {"calibrated": model, "raw": sweep.Model(model._saved.uncalibrated())}
    return {name: own.predict(table[ROWS:], quantiles=LEVELS, exceeds=0) for name, own in models.items()}


def counts(method: str) -> None:
    rng = np.random.default_rng(0)
    table = features(rng)
    mean = np.exp(1 + table["a"] + 0.5 * np.sin(3 * table["b"])).to_numpy()
    table["y"] = y = stats.nbinom(2, 2 / (2 + mean)).rvs(random_state=rng)
    best = pinball(stats.nbinom.ppf(LEVELS, 2, 2 / (2 + mean[ROWS:, None])), y[ROWS:])
    for name, found in predictions(method, table).items():
        quantiles = found.filter(regex="^q0").to_numpy()
        ratio, are_whole = pinball(quantiles, y[ROWS:]) / best, not (quantiles % 1).any()
        print(f"{method}, {name}: pinball {ratio:.3f} of the truth's, whole quantiles {are_whole}")


def zeros(method: str) -> None:
    rng = np.random.default_rng(0)
    table = features(rng)
    chance = special.expit(2.5 * table["a"] - table["b"]).to_numpy()
    table["y"] = (rng.random(len(table)) < chance) * rng.gamma(2, np.exp(1 + 0.5 * table["b"]))
    for name, found in predictions(method, table).items():
        error = np.abs(found["p_above_0"] - chance[ROWS:]).mean()
        print(f"{method}, {name}: P(y > 0) is off by {error:.3f}, least bound {found['lower'].min():g}")


if __name__ == "__main__":
    for method in sys.argv[1].split(","):
        for check in (counts, zeros):
            started = time.process_time()
            check(method)
            print(f"  {time.process_time() - started:.0f} s of CPU", flush=True)
