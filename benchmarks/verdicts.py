"""How often a method is told from itself, and from another: `python benchmarks/verdicts.py FOLDER`.

Each CSV in the folder that has a column `y` is a table. Every method is fitted under several seeds on one
split, and every pair of fits is compared as a sweep of two methods would compare them.
"""

import itertools
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np
import pandas as pd
from measuring import markdown

import sweep
from sweep.models.saved_model import SavedModel
from sweep.results.comparison import paired_difference, training_luck
from sweep.results.scoring import score_rows, scores_by_fold

_REPEATS = 3


@dataclass(eq=False)
class Fit:
    method: str
    rows: pd.DataFrame
    by_fold: list[float | None]


def _fit(method: str, table: pd.DataFrame, seed: int, epochs: int, folder: Path, **flags: Any) -> Fit:
    """The model is kept in `folder`, so a stopped run goes on."""
    flags |= {"target": "y", "split_column": "split"}
    if not folder.exists():
        sweep.fit(method, table, trial_seed=1000 * seed, epochs=epochs, **flags).save(folder)
    saved, dataset = SavedModel.read(folder), sweep.load_data(table, **flags)
    return Fit(method, score_rows(saved, dataset, ("test",)), scores_by_fold(saved, dataset, "crps"))


def _verdicts(fits: list[Fit]) -> Iterator[dict[str, Any]]:
    """Without folds, other seeds' fits stand in for each side's repeats, and no fit serves both sides."""
    rng = np.random.default_rng(0)
    for pair in itertools.combinations(fits, 2):
        first, second = pair
        # A method that has no seed would flatter the count.
        if first.rows["crps"].equals(second.rows["crps"]):
            continue
        spare = [fits[place] for place in rng.permutation(len(fits)) if fits[place] not in pair]
        luck = []
        for side in pair:
            repeats = [fit for fit in spare if fit.method == side.method][:_REPEATS]
            spare = [fit for fit in spare if fit not in repeats]
            scores = side.by_fold or [fit.rows["crps"].mean() for fit in (side, *repeats)]
            luck.append(training_luck(scores, averaged=bool(side.by_fold)))
        means = [
            np.mean([fit.rows["crps"].mean() for fit in fits if fit.method == side.method]) for side in pair
        ]
        gap = "under 10%" if max(means) < 1.1 * min(means) else "10% or more"
        yield {
            "luck from": "folds" if first.by_fold else f"{_REPEATS} repeats",
            "pair": "one method" if first.method == second.method else f"two methods, {gap} apart",
            "models": paired_difference(first.rows, second.rows, "crps")["significant"],
            "methods": paired_difference(first.rows, second.rows, "crps", luck)["significant"],
        }


def main(
    folder: Path,
    /,
    *,
    tables: str = "concrete,energy,naval",
    methods: str = "mve,qr,linear",
    seeds: int = 8,
    rows: int = 500,
    epochs: int = 30,
    out: Path = Path("sweeps/verdicts"),
) -> None:
    """Up to `rows` rows train, and up to as many again are the test rows."""
    warnings.simplefilter("ignore")
    found = []
    for name, folds in itertools.product(tables.split(","), (5, 1)):
        table = pd.read_csv(folder / f"{name}.csv").sample(frac=1, random_state=0).head(2 * rows)
        table["split"] = np.resize(["train", "test"], len(table))
        fits = [
            _fit(method, table, seed, epochs, out / f"{name}-{folds}-{method}-{seed}", folds=folds)
            for method, seed in itertools.product(methods.split(","), range(seeds))
        ]
        found += [{"table": name} | verdict for verdict in _verdicts(fits)]
        print(f"{name}, {folds} fold(s): done", file=sys.stderr, flush=True)
    results = pd.DataFrame(found)
    for keys in (["pair", "luck from", "table"], ["pair", "luck from"]):
        grouped = results.groupby(keys)
        shares = grouped[["models", "methods"]].mean().map("{:.1%}".format).add_suffix(" differ")
        print(markdown(shares.assign(pairs=grouped.size()).reset_index()), end="\n\n")


if __name__ == "__main__":
    cyclopts.run(main)
