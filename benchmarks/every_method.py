"""One study of every method on the everyday tables: `python benchmarks/every_method.py FOLDER`.

It prints the table of "Choosing a method". The same command resumes.
"""

from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd
from measuring import markdown
from ruamel.yaml import YAML

import sweep
from search_spaces.catalog import all_methods

# A mass at 0 lies on an interval's end, so there a sound interval covers more than its level.
_WITH_ZEROS = ["hours", "rain", "visits"]
_NEED_INPUT_STDS = ("expected_kernel_gp", "kl_kernel_gp", "gplvm")


def _write_sample(source: Path, rows: int, destination: Path) -> None:
    table = pd.read_csv(source, dtype=str, keep_default_na=False).sample(frac=1, random_state=0)
    table.groupby("split").head(rows).to_csv(destination, index=False)


def _by_method(results: pd.DataFrame) -> pd.DataFrame:
    """Each CRPS is over its table's best calibrated one, in geometric mean."""
    best = results.groupby("data")["test_crps"].transform("min")
    ratios = np.log(results[["test_crps", "test_raw_crps"]].div(best, axis=0))
    ratios = np.exp(ratios.groupby(results["method"]).mean())
    without_zeros = results[~results["data"].isin(_WITH_ZEROS)].groupby("method")
    cover = without_zeros[["test_coverage", "test_raw_coverage"]].mean()
    totals = results.groupby("method").agg(trials=("trials", "sum"), seconds=("seconds", "sum"))
    table = {
        "CRPS": ratios["test_crps"],
        "raw CRPS": ratios["test_raw_crps"],
        "90% cover": cover["test_coverage"].map("{:.0%}".format, na_action="ignore"),
        "raw cover": cover["test_raw_coverage"].map("{:.0%}".format, na_action="ignore"),
        "s a trial": (totals["seconds"] / totals["trials"]).map("{:.1f}".format),
        "tables": results["method"].value_counts(),
    }
    return pd.DataFrame(table).sort_values("CRPS").reset_index(names="method")


def main(
    folder: Path,
    /,
    *,
    rows: int = 600,
    budget: str = "5s",
    folds: int = 1,
    out: Path = Path("sweeps/every-method"),
) -> None:
    """Each table gives at most `rows` training and as many test rows, and each method has `budget` on it."""
    yaml, tables = YAML(), out / "tables"
    study = yaml.load(Path(__file__).with_name("everyday.yaml"))
    methods = [name for name in all_methods() if name not in _NEED_INPUT_STDS]
    study |= {"methods": methods, "time-budget": budget, "folds": folds, "val-fraction": 0.25}
    tables.mkdir(parents=True, exist_ok=True)
    for name in study["data"].values():
        _write_sample(folder / name, rows, tables / name)
    yaml.dump(study, tables / "every-method.yaml")
    results = sweep.run_study(tables / "every-method.yaml", out=out)
    print(markdown(_by_method(results[results["status"] == "complete"])))


if __name__ == "__main__":
    cyclopts.run(main)
