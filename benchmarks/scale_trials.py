"""The driver's cost for each trial, as trials and slots grow: `python benchmarks/scale_trials.py`."""

import json
import os
import tempfile
import time
from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd
from measuring import markdown

import sweep
from sweep.tuning import cluster

# The trial does no work, but the search has as many dimensions as bnn_vi's, and MLflow gets two curves.
SLEEPER = """
import os, time, torch
from methods import toolkit as uq
from search_spaces.shared import BnnConfig

class SleeperConfig(BnnConfig):
    seconds: float = uq.tunable(0.0, None, "How long a trial sleeps.")

@uq.register_method("sleeper", SleeperConfig)
class Sleeper(uq.Method):
    def __init__(self, config, shape, seed):
        super().__init__(config, shape, seed)
        self.register_buffer("mean", torch.randn(()))

    def fit(self, data, trainer):
        time.sleep(self.config.seconds)
        trainer.history.epochs = 50
        for key in ("train_loss", "train_val_crps"):
            trainer.history.curves[key] = [(epoch, 1 / epoch) for epoch in range(1, 51)]

    def predict(self, x):
        return uq.Normal(self.mean.expand(len(x)), aleatoric=torch.ones(()))
"""


def measure(folder: Path, trials: int, slots: int, sleep: float) -> dict[str, object]:
    rng, out = np.random.default_rng(0), folder / f"out-{trials}-{slots}"
    started, cpu_started = time.perf_counter(), time.process_time()
    sweep.run(
        plugin=folder / "sleeper.py",
        method="sleeper",
        set={"seconds": sleep},
        data=pd.DataFrame(rng.normal(size=(100, 2)), columns=["x", "y"]),
        target="y",
        folds=1,
        trials=trials,
        cpus_per_trial=(os.cpu_count() or 1) / slots,
        out=out,
        tracking_uri=f"sqlite:///{folder}/mlflow.db",
    )
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    events = [json.loads(line) for line in (out / "ledger.jsonl").read_text().splitlines()]
    finished = [event for event in events if event["event"] == "finish"]
    # The last quarter: every worker has started, and the history is at its longest.
    ends = [event["time"] for event in finished[-trials // 4 :]]
    return {
        "trials": trials,
        "slots": slots,
        "busy processes": len({event["process"] for event in finished}),
        "seconds": round(seconds),
        "driver CPU ms a trial": round(1000 * cpu_seconds / trials),
        "trials a second at the end": (len(ends) - 1) / (ends[-1] - ends[0]),
    }


def main(*, runs: str = "200x2,2000x2", sleep: float = 0.0) -> None:
    """Each of `runs` is TRIALSxSLOTS. A first sweep, not shown, pays for imports and MLflow's tables."""
    cluster.prepare_environment(None)
    with tempfile.TemporaryDirectory() as name, cluster.connected(None, 0):
        folder = Path(name)
        (folder / "sleeper.py").write_text(SLEEPER)
        sizes = [tuple(map(int, run.split("x"))) for run in f"8x2,{runs}".split(",")]
        rows = [measure(folder, trials, slots, sleep) for trials, slots in sizes]
    print(markdown(pd.DataFrame(rows[1:])))


if __name__ == "__main__":
    cyclopts.run(main)
