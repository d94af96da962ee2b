"""Our search against random search and the defaults: `python benchmarks/search_pays.py TABLE.csv…`.

Each table has a target `y`. Its rows are shuffled, and some are kept from the search to score its choice.
"""

import warnings
from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd
import torch
from measuring import markdown

import sweep
from sweep.models.predictor import Predictor
from sweep.models.saved_model import SavedModel

_MOST_TEST_ROWS = 1000


def _test_crps(method: str, table: pd.DataFrame, folder: Path, **flags: object) -> float:
    roles = {"target": "y", "split_column": "split", "folds": 1, "val_fraction": 0.25}
    sweep.fit(method, table, **roles, **flags).save(folder)
    test = sweep.load_data(table, **roles).held_out["test"]
    return float(Predictor(SavedModel.read(folder)).scored_columns(test, test.y)["crps"].mean())


def main(
    *tables: Path,
    methods: str = "mve,mc_dropout_gmm,boosting",
    budget: str = "10s",
    rows: int = 800,
    epochs: int = 100,
    out: Path = Path("sweeps/search-pays"),
) -> None:
    """Each search has `budget` of one core, and at most `rows`. Random search prunes nothing."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    arms: dict[str, dict[str, object]] = {
        "defaults": {"trials": 1},
        "random": {"time_budget": budget, "sampler": "random", "no_early_stopping": True},
        "ours": {"time_budget": budget},
    }
    found = []
    for path in tables:
        table = pd.read_csv(path).sample(frac=1, random_state=0).head(rows + _MOST_TEST_ROWS)
        table["split"] = np.where(np.arange(len(table)) < min(rows, 0.7 * len(table)), "train", "test")
        for method in methods.split(","):
            folder = out / f"{path.stem}-{method}"
            scores = {
                arm: _test_crps(method, table, folder, epochs=epochs, **own) for arm, own in arms.items()
            }
            found.append({"table": path.stem, "method": method} | scores)
    frame = pd.DataFrame(found)
    print(markdown(frame))
    for other in ("random", "defaults"):
        print(
            f"Ours over {other}, in geometric mean: {np.exp(np.log(frame['ours'] / frame[other]).mean()):.3f}"
        )


if __name__ == "__main__":
    cyclopts.run(main)
