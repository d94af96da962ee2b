"""The likelihoods against known truths, with 2,000 rows and each method's defaults.

    python benchmarks/likelihoods.py --method mve,bnn_vi,boosting
    python benchmarks/likelihoods.py --method mve --likelihood gaussian --calibrate none

counts: the pinball loss on negative binomial counts, over that of the true distribution.
zeros: the mean error of P(y > 0), where the chance of a zero depends on the features.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

import sweep

LEVELS = np.array([0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95])


def features(count: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(rng.uniform(-1.5, 1.5, (count, 4)), columns=list("abcd"))


def mean_of(rows: pd.DataFrame) -> np.ndarray:
    return np.exp(1.2 + 0.8 * rows["a"] + 0.5 * np.sin(2 * rows["b"])).to_numpy()


def chance_above_zero(rows: pd.DataFrame) -> np.ndarray:
    return special.expit(1.5 * rows["b"] - rows["c"] + 0.3).to_numpy()


def pinball(quantiles: np.ndarray, y: np.ndarray) -> float:
    errors = y[:, None] - quantiles
    return float(np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--method", default="mve,bnn_vi,boosting")
    parser.add_argument("--likelihood")
    parser.add_argument("--calibrate")
    parser.add_argument("--only", choices=["counts", "zeros"])
    flags = vars(parser.parse_args())
    names, only, likelihood = flags.pop("method"), flags.pop("only"), flags.pop("likelihood")
    flags["set"] = [f"likelihood={likelihood}"] if likelihood else []
    rng = np.random.default_rng(0)
    rows, new = features(2000, rng), features(2000, rng)
    counts, new_counts = (stats.nbinom(2, 2 / (2 + mean_of(some))) for some in (rows, new))
    targets = {
        "counts": counts.rvs(random_state=rng),
        "zeros": rng.gamma(2, mean_of(rows)) * (rng.random(len(rows)) < chance_above_zero(rows)),
    }
    new_y = new_counts.rvs(random_state=rng)
    warnings.simplefilter("ignore")
    for name in names.split(","):
        for problem in [only] if only else targets:
            began = time.process_time()
            model = sweep.fit(name, rows.assign(y=targets[problem]), target="y", **flags)
            seconds = time.process_time() - began
            if problem == "counts":
                found = model.predict(new, quantiles=LEVELS.tolist()).filter(regex=r"^q\d").to_numpy()
                ratio = pinball(found, new_y) / pinball(new_counts.ppf(LEVELS[:, None]).T, new_y)
                result = f"pinball {ratio:.3f}, whole {bool((found % 1 == 0).all())}"
            else:
                found = model.predict(new, exceeds=0)["p_above_0"].to_numpy()
                result = f"error {np.abs(found - chance_above_zero(new)).mean():.3f}"
            print(f"{name:20} {problem:7} {result}, {seconds:.1f} CPU s", flush=True)


if __name__ == "__main__":
    main()
