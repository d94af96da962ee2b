"""A benchmark's study beside its peers: `python benchmarks/peers.py uci FOLDER`, or `everyday FOLDER`.

The folder holds peer-scores.csv and the tables: for uci as uci_sets.py describes, with published.csv.
"""

import shutil
from pathlib import Path
from typing import Literal

import cyclopts
import numpy as np
import pandas as pd
from measuring import markdown
from ruamel.yaml import YAML
from sklearn.metrics import mean_pinball_loss
from uci_sets import split_table

import sweep

_LEVELS = [round(0.05 * step, 2) for step in range(1, 20)]


def _without_copied_test_rows(table: pd.DataFrame) -> pd.DataFrame:
    """A model that memorises its rows would be flattered by them."""
    features = pd.MultiIndex.from_frame(table.drop(columns=["y", "split"]))
    is_test = table["split"] == "test"
    return table[~(is_test & features.isin(features[~is_test]))]


def _write_uci_tables(folder: Path, name: str, seeds: list[int], tables: Path) -> None:
    for seed in seeds:
        table = split_table(folder, name, seed)
        table = _without_copied_test_rows(table) if name == "wine" else table
        table.to_csv(tables / f"{name}-{seed}.csv", index=False)


def _beside_uci_peers(results: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Means over the splits. The peers' cover only those of these splits that they were run on."""
    published, peers = pd.read_csv(folder / "published.csv"), pd.read_csv(folder / "peer-scores.csv")
    peers = peers[peers["split"].isin(results["seed"])].pivot_table("crps", "dataset", "peer")
    neural = published[published["method"] != "ngboost"].groupby("dataset")["nll"].min()
    others = peers.add_suffix(" CRPS").assign(**{"best neural NLL": neural})
    # Theirs were scored with the copied rows.
    others = others.drop(index="wine", errors="ignore")
    columns = ["test_rmse", "test_nll", "test_crps", "test_coverage", "seconds"]
    return results.groupby(["data", "method"])[columns].mean().reset_index().join(others, on="data")


def _pinball(path: Path, sweep_folder: Path, model: str) -> dict[str, float]:
    """The peers' score: the mean pinball loss over the quantiles 0.05 to 0.95."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    test_file = sweep_folder.with_name(f"{path.stem}-test.csv")
    table[table["split"] == "test"].to_csv(test_file, index=False)
    predicted = sweep.load_model(sweep_folder, model).predict(test_file, quantiles=_LEVELS)
    y, quantiles = pd.read_csv(test_file)["y"], [predicted[f"q{level:g}"] for level in _LEVELS]
    losses = [mean_pinball_loss(y, each, alpha=level) for level, each in zip(_LEVELS, quantiles, strict=True)]
    return {"pinball": np.mean(losses), "lowest quantile": np.min(quantiles), "lowest y": y.min()}


def _beside_everyday_peers(results: pd.DataFrame, folder: Path, out: Path) -> pd.DataFrame:
    peers = pd.read_csv(folder / "peer-scores.csv").pivot_table("pinball", "table", "peer")
    scores = [
        _pinball(folder / f"{row.data}.csv", out / row.folder, row.model) for row in results.itertuples()
    ]
    found = results[["data", "method", "test_coverage", "seconds"]].join(pd.DataFrame(scores, results.index))
    found = found.groupby(["data", "method"]).mean().reset_index().join(peers, on="data")
    return found.assign(**{"over autogluon": found["pinball"] / found["autogluon"]})


def main(
    benchmark: Literal["uci", "everyday"],
    folder: Path,
    /,
    *,
    sets: str | None = None,
    methods: str | None = None,
    seeds: int | None = None,
    out: Path | None = None,
) -> None:
    """`sets`, `methods` and the number of `seeds` replace the study file's. The same command resumes."""
    out, yaml = out or Path("sweeps", benchmark), YAML()
    study = yaml.load(Path(__file__).with_name(f"{benchmark}.yaml"))
    study["data"] = {name: study["data"][name] for name in (sets.split(",") if sets else study["data"])}
    study["methods"] = methods.split(",") if methods else study["methods"]
    study["seeds"] = list(range(seeds)) if seeds else study["seeds"]
    tables = out / "tables"
    tables.mkdir(parents=True, exist_ok=True)
    for name in study["data"]:
        if benchmark == "uci":
            _write_uci_tables(folder, name, study["seeds"], tables)
        else:
            shutil.copyfile(folder / f"{name}.csv", tables / f"{name}.csv")
    yaml.dump(study, tables / f"{benchmark}.yaml")
    results = sweep.run_study(tables / f"{benchmark}.yaml", out=out)
    results = results[results["status"] == "complete"]
    if benchmark == "uci":
        print(markdown(_beside_uci_peers(results, folder)))
    else:
        print(markdown(_beside_everyday_peers(results, folder, out)))


if __name__ == "__main__":
    cyclopts.run(main)
