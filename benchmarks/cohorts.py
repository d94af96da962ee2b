"""What training models as one gains: `python benchmarks/cohorts.py speed concrete.csv`.

It runs in this process, on one thread, after the imports. `speed` and `folds` give CPU time.
"""

import contextlib
import time
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np
import pandas as pd
import torch
from measuring import markdown

from sweep.planning.options import LaunchOptions
from sweep.planning.plan import draft_plan
from sweep.results.ledger import MemoryLedger, Trial
from sweep.tuning.in_process import InProcessExecutor
from sweep.tuning.scheduler import Scheduler

app = cyclopts.App()
ONE_SHAPE = {"width": 64, "depth": 2, "batch_size": 64, "optimizer": "adam", "activation": "gelu"}
ONE_SHAPE |= {"encoding": "raw", "likelihood": "gaussian"}


def search(table: Path, method: str, **flags: Any) -> tuple[float, list[Trial]]:
    """Its seconds, and its trials."""
    options = LaunchOptions.from_keywords({"data": table, "target": "y", "method": method} | flags)
    plan, ledger = draft_plan(options.completed()), MemoryLedger()
    ledger.begin(plan.title, {"metric": plan.metrics}, {})
    ledger.append("method", method=method, settings={}, space={})
    started = time.process_time()
    InProcessExecutor(plan).run(Scheduler(plan, ledger, lambda *_: contextlib.nullcontext()))
    return time.process_time() - started, ledger.methods[method].finished


def warm_up(table: Path, method: str) -> None:
    search(table, method, trials=1, epochs=2)


@app.command
def speed(table: Path, /, *, trials: int = 64, epochs: int = 100) -> None:
    """`mve` trials of one shape, with the default cohorts and with none."""
    warm_up(table, "mve")
    flags = {"trials": trials, "epochs": epochs, "folds": 1, "no_early_stopping": True, "set": ONE_SHAPE}
    together, singly = (search(table, "mve", cohort=cohort, **flags)[0] for cohort in (None, 1))
    print(markdown(pd.DataFrame([{"--cohort 1": singly, "default": together, "ratio": singly / together}])))


@app.command
def folds(table: Path, /, *, methods: str = "mve,qr,mc_dropout_gmm,bnn_vi,deep_ensemble_gmm") -> None:
    """One trial of the defaults, with five folds and with one split."""
    rows = []
    for method in methods.split(","):
        warm_up(table, method)
        one, five = (search(table, method, trials=1, folds=k, no_early_stopping=True)[0] for k in (1, 5))
        rows.append({"method": method, "one": one, "five": five, "ratio": five / one})
    print(markdown(pd.DataFrame(rows)))


@app.command
def score(*tables: Path, method: str = "mve", budget: str = "12s", epochs: int = 60, seed: int = 0) -> None:
    """The best validation CRPS in the same time, with the default cohorts and with none."""
    warm_up(tables[0], method)
    rows = []
    for table in tables:
        rows.append({"table": table.stem})
        for arm, cohort in (("cohorts", None), ("singly", 1)):
            _, trials = search(
                table, method, time_budget=budget, epochs=epochs, folds=1, seed=seed, cohort=cohort
            )
            best = min(trial.val["crps"] for trial in trials if trial.state == "complete")
            rows[-1] |= {f"trials, {arm}": len(trials), f"CRPS, {arm}": best}
    frame = pd.DataFrame(rows)
    frame["ratio"] = frame["CRPS, cohorts"] / frame["CRPS, singly"]
    print(markdown(frame), f"\nGeometric mean: {np.exp(np.log(frame.ratio).mean()):.4f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    app()
