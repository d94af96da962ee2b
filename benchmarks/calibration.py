"""Whether intervals hold with no flag: `python benchmarks/calibration.py FOLDER [FOLDER ...]`.

Each CSV in the folders that has a column `y` is a table. A method's defaults are fitted on some of its rows,
drawn afresh for each method, and scored on others.
"""

import itertools
import sys
import warnings
import zlib
from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd
from measuring import markdown

import sweep
from search_spaces.catalog import all_methods
from search_spaces.space import Shape
from sweep.common.own_files import DESCRIPTION
from sweep.models.predictor import Predictor
from sweep.models.saved_model import SavedModel
from sweep.results.calibrating import with_calibration

_SCORED_ROWS = 500
_ROLES = {"target": "y", "split_column": "split"}


def _draw(path: Path, rows: int, seed: int) -> pd.DataFrame:
    """A short table keeps a third of its rows for scoring. Those that it marks `test` are never read."""
    table = pd.read_csv(path)
    if "split" in table:
        table = table[table["split"] != "test"]
    table = table.sample(frac=1, random_state=seed).head(rows + _SCORED_ROWS)
    fitted = min(rows, 2 * len(table) // 3)
    return table.assign(split=np.where(np.arange(len(table)) < fitted, "train", "test"))


def _measure(method: str, path: Path, rows: int, folder: Path) -> dict[str, float]:
    """A fitted model is kept in `folder`, and calibrated anew each time."""
    table = _draw(path, rows, zlib.crc32(method.encode()))
    if not (folder / DESCRIPTION).exists():
        sweep.fit(method, table, **_ROLES).save(folder)
    dataset, raw = sweep.load_data(table, **_ROLES), SavedModel.read(folder).uncalibrated()
    test = dataset.held_out["test"]
    before, after = (
        Predictor(model).scored_columns(test, test.y) for model in (raw, with_calibration(raw, dataset))
    )
    found = {"raw 90%": np.mean(before["central_level"] <= 0.9)}
    found |= {f"{level}%": np.mean(after["central_level"] <= level / 100) for level in (50, 90, 99)}
    found |= {"below": np.mean(test.y < after["lower"]), "above": np.mean(test.y > after["upper"])}
    return {name: 100 * share for name, share in found.items()} | {
        "CRPS ratio": after["crps"].mean() / before["crps"].mean()
    }


def _means(results: pd.DataFrame) -> pd.Series:
    """Arithmetic, but for the ratio's."""
    means = results.drop(columns=["method", "table", "rows"]).mean().round(1)
    ratio = f"{np.exp(np.log(results['CRPS ratio']).mean()):.3f}"
    return pd.Series({"fits": len(results), **means, "CRPS ratio": ratio})


def main(
    *folders: Path,
    methods: str = "all",
    tables: str = "all",
    tables_each: int | None = None,
    rows: str = "300,60",
    out: Path = Path("sweeps/calibration"),
) -> None:
    """With `tables_each`, the methods take the tables in rotation. A stopped run goes on from its models."""
    warnings.simplefilter("ignore")
    paths = [path for folder in folders for path in sorted(folder.glob("*.csv"))]
    paths = [path for path in paths if "y" in pd.read_csv(path, nrows=0)]
    paths = [path for path in paths if tables == "all" or path.stem in tables.split(",")]
    suited = [
        name
        for name, entry in all_methods().items()
        if entry.spread != "none" and not entry.config().constraint_violation(Shape(300, 8))
    ]
    names = suited if methods == "all" else methods.split(",")
    results = []
    for turn, count, method in itertools.product(range(tables_each or len(paths)), rows.split(","), names):
        path = paths[(suited.index(method) + turn) % len(paths)]
        found = _measure(method, path, int(count), out / f"{method}-{path.stem}-{count}")
        results.append({"method": method, "table": path.stem, "rows": int(count)} | found)
        print(*results[-1].values(), sep=",", file=sys.stderr, flush=True)
    for count, part in pd.DataFrame(results).groupby("rows", sort=False):
        means = {name: _means(own) for name, own in part.groupby("method")} | {"all": _means(part)}
        print(f"\n{count} rows\n\n{markdown(pd.DataFrame(means).T.reset_index(names='method'))}")


if __name__ == "__main__":
    cyclopts.run(main)
