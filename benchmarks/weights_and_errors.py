"""Each method under --weight and --target-std, against a known truth.

    python benchmarks/weights_and_errors.py --method mve,gp
    python benchmarks/weights_and_errors.py --method all --rows 500 --folds 1 --epochs 30 --calibrate none

The true noise is 0.3. Under --weight, half of the rows are 3 too high and weigh 0.02, which should move the
mean by 0.06 and not 1.5. Under --target-std, the labels have errors of up to 2, and the std should stay 0.3.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import sweep
from search_spaces.catalog import all_methods


def truth(rows: pd.DataFrame) -> pd.Series:
    return rows["a"] + np.sin(2 * rows["b"])


def features(count: int, rng: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame(rng.uniform(-1.5, 1.5, (count, 2)), columns=["a", "b"])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--method", default="mve,gp")
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--folds", type=int)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--calibrate")
    parser.add_argument("--only", choices=["weight", "target_std"])
    flags = vars(parser.parse_args())
    names, count, only = flags.pop("method"), flags.pop("rows"), flags.pop("only")
    rng = np.random.default_rng(0)
    rows, new = features(count, rng), features(500, rng)
    y, error = truth(rows) + rng.normal(0, 0.3, count), rng.uniform(0, 2, count)
    is_high = rng.random(count) < 0.5
    tables = {
        "weight": rows.assign(y=y + 3 * is_high, given=np.where(is_high, 0.02, 1)),
        "target_std": rows.assign(y=y + rng.normal(0, error), given=error),
    }
    warnings.simplefilter("ignore")
    for name in all_methods() if names == "all" else names.split(","):
        noisy = {"input_std": {"a": 0.01}} if all_methods()[name].config.input_std == "required" else {}
        for flag in [only] if only else tables:
            try:
                model = sweep.fit(name, tables[flag], target="y", **{flag: "given"}, **noisy, **flags)
            except sweep.SweepError as refusal:
                print(f"{name:20} {flag:10} {refusal}")
                continue
            found = model.predict(new)
            miss = found["mean"] - truth(new)
            rmse, std = np.sqrt(np.mean(miss**2)), found["std"].mean()
            print(f"{name:20} {flag:10} bias {miss.mean():5.2f}  rmse {rmse:.2f}  std {std:.2f}", flush=True)


if __name__ == "__main__":
    main()
