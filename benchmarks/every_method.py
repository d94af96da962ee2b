"""One study of every method on the everyday tables: `python benchmarks/every_method.py FOLDER`.

It prints the table on which "Choosing a method" rests. The same command resumes.
"""

from pathlib import Path

import cyclopts
import pandas as pd
from measuring import markdown
from ruamel.yaml import YAML

import sweep
from search_spaces.catalog import all_methods

# A mass at 0 lies on an interval's end, so there a sound interval covers more than its level.
_WITH_ZEROS = ["hours", "rain", "visits"]


def _write_sample(source: Path, rows: int, destination: Path) -> None:
    table = pd.read_csv(source, dtype=str, keep_default_na=False).sample(frac=1, random_state=0)
    table.groupby("split").head(rows).to_csv(destination, index=False)


def _by_method(results: pd.DataFrame) -> pd.DataFrame:
    """Each CRPS is over its table's best calibrated one. Medians, since `meats` would rule a mean."""
    by_table = results.groupby("data")["test_crps"]
    best = by_table.transform("min")
    rows = results.assign(
        rank=by_table.rank(),
        calibrated=results["test_crps"] / best,
        raw=results["test_raw_crps"] / best,
        cost=results["seconds"] / results["trials"].astype(float),
    )
    by_method, without_zeros = rows.groupby("method"), rows[~rows["data"].isin(_WITH_ZEROS)].groupby("method")
    table = {
        "Mean rank": by_method["rank"].mean(),
        "CRPS": by_method["calibrated"].median(),
        "Raw CRPS": by_method["raw"].median(),
        "90% cover": without_zeros["test_coverage"].mean().map("{:.0%}".format, na_action="ignore"),
        "Raw cover": without_zeros["test_raw_coverage"].mean().map("{:.0%}".format, na_action="ignore"),
        "Seconds a trial": by_method["cost"].median().map("{:.1f}".format),
    }
    return pd.DataFrame(table).sort_values("Mean rank").reset_index(names="Method")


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
    methods = [name for name, entry in all_methods().items() if entry.config.input_std != "required"]
    study |= {"methods": methods, "time-budget": budget, "folds": folds, "val-fraction": 0.25}
    tables.mkdir(parents=True, exist_ok=True)
    for name in study["data"].values():
        _write_sample(folder / name, rows, tables / name)
    yaml.dump(study, tables / "every-method.yaml")
    results = sweep.run_study(tables / "every-method.yaml", out=out)
    print(markdown(_by_method(results[results["status"] == "complete"])))
    print(results["status"].value_counts().to_string())


if __name__ == "__main__":
    cyclopts.run(main)
