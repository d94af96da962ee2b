"""Choose the configurations that searches begin with: `python benchmarks/portfolio.py FOLDER`.

FOLDER holds the tables of tuning_tables.py. Each candidate is scored on each table's validation rows. Then
the one that most lowers the best CRPS so far, in geometric mean over the tables, joins the list, and so on
(Feurer et al. 2018). It writes search_spaces/portfolios.json. A stopped run goes on from its `scores`.
"""

import json
import warnings
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np
import pandas as pd
import torch

import search_spaces
from methods.core.plan import TrialPlan
from methods.running.trainable import method_class
from methods.running.trial import run_trial
from sweep.planning.options import LaunchOptions
from sweep.planning.plan import draft_plan

# Of several likelihoods, a table takes the first that suits it. With none, it keeps its default.
_LIKELIHOODS = [[], ["lognormal", "hurdle_lognormal", "student_t"], ["student_t"], ["mixture"]]
# The values that candidates are made of. Each is used about equally often.
_LEVELS: dict[str, dict[str, list[Any]]] = {
    "deep_ensemble_gmm": {
        "encoding": ["raw", "piecewise"],
        "weight_decay": [1e-5, 1e-3, 1e-2, 1e-2],
        "lr": [3e-3, 1e-2, 2e-2],
        "depth": [1, 2, 2, 3],
        "activation": ["gelu", "silu", "relu"],
        "burn_in": [0.0, 0.2],
        "likelihood": _LIKELIHOODS,
    },
    "boosting": {
        "encoding": ["native", "raw"],
        "leaves": [4, 8, 16, 48],
        "leaf_rows": [2, 5, 20],
        "feature_fraction": [0.3, 0.6, 1.0],
        "row_fraction": [0.6, 0.9],
        "random_splits": [False, True],
        "likelihood": _LIKELIHOODS,
    },
    "gp": {
        "encoding": ["raw", "ranks"],
        "kernel": ["rbf", "matern32", "matern52"],
        "ard": [True, True, False],
        "likelihood": [["lognormal"], ["lognormal"], []],
    },
}
_CANDIDATES = {"deep_ensemble_gmm": 12, "boosting": 12, "gp": 4}
_CHOSEN = {"deep_ensemble_gmm": 4, "boosting": 4, "gp": 2}
_TRAIN_ROWS, _VAL_ROWS, _TEST_ROWS = 600, 1000, 5


def _candidates(method: str) -> list[dict[str, Any]]:
    """The defaults, and then a Latin hypercube of the levels."""
    rng, count = np.random.default_rng(0), _CANDIDATES[method]
    orders = {name: rng.permutation(count) for name in _LEVELS[method]}
    levels = _LEVELS[method].items()
    return [{}] + [{name: own[orders[name][at] % len(own)] for name, own in levels} for at in range(count)]


def _score(method: str, path: Path, changes: dict[str, Any]) -> dict[str, float]:
    table = pd.read_csv(path)
    train = min(_TRAIN_ROWS, 3 * len(table) // 5)
    table = table.head(train + _VAL_ROWS + _TEST_ROWS)
    table["split"] = np.repeat(["train", "val", "test"], [train, len(table) - train - _TEST_ROWS, _TEST_ROWS])
    plan = draft_plan(LaunchOptions(method=[method], data=table, target="y", split_column="split"))
    space = plan.spaces[method]
    config, trial = space.entry.config(**space.near_first_trial(changes)), TrialPlan(calibrate=True)
    outcome = run_trial(method_class(method), config, plan.dataset.for_trials(), trial, torch.device("cpu"))
    return {"crps": outcome.val.get("crps") or np.inf, "seconds": outcome.seconds}


def _greedy(losses: pd.DataFrame, count: int) -> list[int]:
    """`losses` are log CRPS, [tables, candidates]. The defaults, in column 0, always run first."""
    chosen = [0]
    for _ in range(count):
        best = losses[chosen].min(axis=1)
        chosen.append(losses.drop(columns=chosen).clip(upper=best, axis=0).mean().idxmin())
        print(
            f"  with {chosen}: {np.exp((losses[chosen].min(axis=1) - losses[0]).mean()):.3f} of the defaults'"
        )
    return chosen[1:]


def main(folder: Path, /, *, scores: Path = Path("sweeps/portfolio.jsonl")) -> None:
    warnings.simplefilter("ignore")
    torch.set_flush_denormal(True)
    scores.parent.mkdir(parents=True, exist_ok=True)
    scores.touch()
    rows = [json.loads(line) for line in scores.read_text().splitlines()]
    done = {(row["method"], row["table"], row["candidate"]) for row in rows}
    for path in sorted(folder.glob("*.csv")):
        for method in _LEVELS:
            for number, changes in enumerate(_candidates(method)):
                if (method, path.stem, number) not in done:
                    key = {"method": method, "table": path.stem, "candidate": number}
                    rows.append(key | _score(method, path, changes))
                    with scores.open("a") as file:
                        print(json.dumps(rows[-1]), file=file)
    portfolios = {}
    for method, own in pd.DataFrame(rows).groupby("method"):
        print(method)
        losses = np.log(own.pivot(index="table", columns="candidate", values="crps"))
        portfolios[method] = [_candidates(method)[number] for number in _greedy(losses, _CHOSEN[method])]
    written = Path(search_spaces.__file__).with_name("portfolios.json")
    written.write_text(json.dumps(portfolios, indent=1) + "\n")


if __name__ == "__main__":
    cyclopts.run(main)
