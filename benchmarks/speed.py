"""One sweep by uqsweep and wired by hand, as whole commands: `python benchmarks/speed.py concrete.csv`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cyclopts
import pandas as pd
from measuring import markdown

# With no burn-in, every step of ours draws every sample, as the baseline's does.
SHARED = {"width": 64, "depth": 2, "batch_size": 64, "optimizer": "adam", "activation": "gelu", "burn_in": 0}
SHARED |= {"encoding": "raw", "likelihood": "gaussian"}
BNN = {"train_samples": 12, "test_samples": 25, "stochastic_layers": "all", "noise": "head"}
CASES = {
    "bnn_vi": (24, BNN | {"rho_init": -5, "kl_scaling": "tensor_mean"}),
    "deep_ensemble_gmm": (16, {"ensemble_size": 10}),
}


def timed(folder: str, *arguments: object) -> tuple[float, str]:
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True)
    return time.perf_counter() - started, done.stdout


def main(
    table: Path,
    /,
    *,
    methods: str = ",".join(CASES),
    sides: str = "by_hand,uqsweep",
    epochs: int = 100,
    gpus_per_trial: float = 0,
) -> None:
    """Each command starts in an empty folder, so it also pays for a new MLflow database."""
    table, rows = table.absolute(), []
    for method in methods.split(","):
        trials, pins = CASES[method]
        flags = ["--trials", trials, "--epochs", epochs, "--gpus-per-trial", gpus_per_trial]
        for side in sides.split(","):
            with tempfile.TemporaryDirectory() as folder:
                if side == "by_hand":
                    script = Path(__file__).absolute().with_name("by_hand.py")
                    seconds, printed = timed(folder, script, table, method, "out", *flags)
                    crps, share = json.loads(printed.splitlines()[-1])["test_crps"], None
                else:
                    seconds, printed = timed(
                        folder,
                        *("-m", "sweep.launch", "--data", table, "--target", "y", "--method", method),
                        *(*flags, "--folds", 1, "--no-early-stopping", "--json"),
                        *(f"--set={name}={value}" for name, value in (SHARED | pins).items()),
                    )
                    result = json.loads(printed)["methods"][method]
                    crps = result["best"]["test"]["crps"]
                    share = f"{result['seconds'] / seconds / (os.cpu_count() or 1):.0%}"
            rows.append({"method": method, "side": side, "seconds": round(seconds), "test CRPS": crps})
            rows[-1]["core-seconds in trials"] = share
            print(rows[-1], file=sys.stderr, flush=True)
    print(markdown(pd.DataFrame(rows)))


if __name__ == "__main__":
    cyclopts.run(main)
