"""One tiny trial, over importing our dependencies in one process: `python benchmarks/fixed_cost.py`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd
from measuring import markdown

IMPORTS = "import torch, lightning, ray.tune, optuna, mlflow, pandas, matplotlib.figure"
LAUNCH = "-m sweep.launch --data table.csv --target y --method mve --trials 1 --epochs 2"


def seconds_of(arguments: list[str], cache: Path) -> float:
    """From an empty folder, which has no MLflow database."""
    with tempfile.TemporaryDirectory() as folder:
        table = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 9)), columns=[*"abcdefgh", "y"])
        table.to_csv(Path(folder, "table.csv"), index=False)
        quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "RAY_USAGE_STATS_ENABLED": "0"}
        environment = os.environ | quiet | {"XDG_CACHE_HOME": str(cache)}
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, *arguments], cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL
        )
        return time.perf_counter() - started


def main(*, rounds: int = 3) -> None:
    """A user's first sweep also runs MLflow's migrations, and is shown apart. The others are medians."""
    with tempfile.TemporaryDirectory() as name:
        first = seconds_of(LAUNCH.split(), Path(name))
        commands = (["-c", IMPORTS], LAUNCH.split())
        pairs = [[seconds_of(command, Path(name)) for command in commands] for _ in range(rounds)]
    imports, trial = np.median(pairs, axis=0)
    row = {"imports": imports, "one trial": trial, "ratio": trial / imports, "the first ever": first}
    print(markdown(pd.DataFrame([row])))


if __name__ == "__main__":
    cyclopts.run(main)
