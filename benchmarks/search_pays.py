"""TPE with pruning against random search and the defaults: `python benchmarks/search_pays.py FOLDER`."""

from pathlib import Path

import cyclopts
import pandas as pd
from measuring import markdown
from uci_sets import run_split, split_table


def main(
    folder: Path,
    /,
    *,
    sets: str = "concrete,energy,kin8nm",
    methods: str = "mve,mc_dropout_gmm",
    budget: str = "60s",
    splits: int = 1,
    out: Path = Path("sweeps/search-pays"),
) -> None:
    """Each search gets `budget` for each method. It prints the chosen trials' mean CRPS."""
    arms = {
        "defaults": {"trials": 1},
        "random": {"time_budget": budget, "sampler": "random", "no_early_stopping": True},
        "TPE": {"time_budget": budget},
    }
    rows = []
    for name in sets.split(","):
        for split in range(splits):
            for arm, flags in arms.items():
                table = split_table(folder, name, split)
                summary = run_split(
                    table,
                    out / f"{name}-{split}-{arm}",
                    folds=1,
                    method=methods,
                    seed=split,
                    max_concurrent=1,
                    **flags,
                )
                for method, found in summary["methods"].items():
                    scores = {part: found["best"][part]["crps"] for part in ("val", "test")}
                    rows.append(
                        {
                            "dataset": name,
                            "method": method,
                            "arm": arm,
                            "trials": sum(found["trials"].values()),
                        }
                        | scores
                    )
    means = pd.DataFrame(rows).pivot_table(["val", "test", "trials"], ["dataset", "method"], "arm")
    columns = {f"{part}, {arm}": means[part, arm] for part in ("val", "test") for arm in arms}
    columns |= {f"trials, {arm}": means["trials", arm].round().astype(int) for arm in ("random", "TPE")}
    print(markdown(pd.DataFrame(columns).reset_index()))


if __name__ == "__main__":
    cyclopts.run(main)
