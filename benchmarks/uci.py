"""One recipe on every UCI set, beside the published figures: `python benchmarks/uci.py FOLDER`."""

import time
from pathlib import Path
from typing import Any

import cyclopts
import pandas as pd
from measuring import markdown
from uci_sets import SETS, run_split, split_table

from search_spaces.gp import GpConfig
from search_spaces.space import Shape

RECIPE = {"time_budget": "15s", "stack": True, "refit": True}


def measure(folder: Path, name: str, split: int, out: Path) -> dict[str, Any]:
    table = split_table(folder, name, split)
    gp_fits = (
        GpConfig().constraint_violation(Shape((table["split"] == "train").sum(), table.shape[1] - 2)) is None
    )
    started = time.perf_counter()
    methods = ["deep_ensemble_gmm", "boosting", *(["gp"] if gp_fits else [])]
    summary = run_split(table, out / f"{name}-{split}", method=methods, **RECIPE)
    found = {"dataset": name, "split": split, "seconds": time.perf_counter() - started}
    return found | {"winner": summary["best_method"]} | summary["refit"]["test"]


def compare(results: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Means over the splits. The peers' means cover only those of these splits that they were run on."""
    published, peers = pd.read_csv(folder / "published.csv"), pd.read_csv(folder / "peer-scores.csv")
    peers = peers.merge(results[["dataset", "split"]]).pivot_table("crps", "dataset", "peer")
    means = results.groupby("dataset")[["rmse", "nll", "crps", "coverage"]].mean()
    return pd.DataFrame(
        {
            "RMSE": means["rmse"],
            "NLL": means["nll"],
            "best neural NLL": published[published["method"] != "ngboost"].groupby("dataset")["nll"].min(),
            "CRPS": means["crps"],
            **{f"{peer} CRPS": peers[peer] for peer in peers},
            "90% cover": means["coverage"].map("{:.1%}".format),
            "most seconds": results.groupby("dataset")["seconds"].max().map("{:.0f}".format),
        },
        index=means.index,
    ).reset_index()


def main(
    folder: Path,
    /,
    *,
    sets: str = ",".join(SETS),
    splits: int = 3,
    all_splits: bool = False,
    out: Path = Path("sweeps/uci"),
) -> None:
    """Run the first splits of each set, or all 20. Splits that `out`/results.csv holds are not run again."""
    record = out / "results.csv"
    results = pd.read_csv(record).to_dict("records") if record.exists() else []
    for split in range(20 if all_splits else splits):
        for name in sets.split(","):
            if not any((row["dataset"], row["split"]) == (name, split) for row in results):
                results.append(measure(folder, name, split, out))
                pd.DataFrame(results).to_csv(record, index=False)
    print(markdown(compare(pd.DataFrame(results), folder)))


if __name__ == "__main__":
    cyclopts.run(main)
