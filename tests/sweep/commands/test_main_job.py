"""The whole product on real Ray and real MLflow, as a user runs it."""

import ipaddress
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import sweep
from methods.core.metrics import METRICS
from search_spaces.catalog import all_methods


def test_a_launch_tunes_tracks_and_hands_over_a_model(launch, mlflow_runs, table, workdir):
    (workdir / "mlflow.db").unlink()
    for library in ("lightning", "numpy", "pandas", "methods", "statistics"):
        Path(f"{library}.py").write_text("raise RuntimeError('mine')")
    run = launch("--method bnn_vi,mve --trials 7 --epochs 12 --max-concurrent 2 --json", as_script=True)
    run.wait_until(lambda: run.events("finish"))
    family = psutil.Process(run.process.pid).children(recursive=True)
    listening = [
        item.laddr.ip for process in family for item in process.net_connections() if item.status == "LISTEN"
    ]
    [scratch] = [Path(item.cmdline()[-1]) for item in family if "janitor.py" in " ".join(item.cmdline())]
    assert list(scratch.glob("*/session_latest")) and (scratch / "tune").exists()
    assert scratch.stat().st_mode & 0o077 == 0
    assert listening
    if sys.platform == "linux":
        assert "fork_server.py" in " ".join(
            psutil.Process(run.events("finish")[0]["process"]).parent().cmdline()
        )
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening)
    assert run.status() == 0, run.stderr
    assert run.survivors() == []
    assert not scratch.exists()

    summary = json.loads(run.stdout)
    assert summary == json.loads(Path("out/summary.json").read_text())
    assert summary["data"]["splits"] == {"train": 210, "val": 45, "test": 45}
    assert not any(noise in run.stderr for noise in ("Warning", "INFO", "Traceback", "\x1b"))
    assert run.stderr.splitlines()[-1].endswith(
        f"mlflow ui --backend-store-uri sqlite:///{workdir}/mlflow.db"
    )
    assert Path("out/report.html").exists()

    trials = pd.read_csv("out/trials.csv")
    assert len(trials) == 14
    assert set(trials.state) == {"complete", "pruned"}
    assert (trials[trials.trial == 0].state == "complete").all()
    # Each slot is one process, reused for all its trials.
    assert len({event["process"] for event in run.events("finish")}) <= 2

    runs = {item.info.run_id: item for item in mlflow_runs()}
    assert len(runs) == 14 + 2
    for trial in trials.itertuples():
        tracked, best = runs[trial.run_id], summary["methods"][trial.method]["best"]
        assert runs[tracked.data.tags["mlflow.parentRunId"]].info.run_name == trial.method
        assert tracked.info.status == {"complete": "FINISHED", "pruned": "KILLED"}[trial.state]
        assert set(tracked.data.params) == {*all_methods()[trial.method].config.model_fields, "seed"}
        assert ("test_crps" in tracked.data.metrics) == (trial.run_id == best["run_id"])
        if trial.state == "complete":
            logged = [tracked.data.metrics[f"val_{key}"] for key in METRICS]
            assert logged == pytest.approx([getattr(trial, f"val_{key}") for key in METRICS])
            assert best["val"]["crps"] <= trial.val_crps + 1e-9

    shutil.move("out", "moved")
    winner = summary["best_method"]
    stored = pd.read_csv(f"moved/{winner}/predictions.csv")
    # The val rows there are calibrated without themselves, and the saved model with them.
    test = stored[stored.split == "test"]
    fresh = sweep.load_model("moved").predict(table.iloc[test.row])
    np.testing.assert_allclose(fresh[["mean", "std", "lower"]], test[["mean", "std", "lower"]], rtol=1e-9)
    assert summary["methods"][winner]["best"]["test"]["rmse"] == pytest.approx(
        np.sqrt(np.mean((test.y - test["mean"]) ** 2))
    )


USERS_SCRIPT = """
import sweep, search_spaces
from sweep.tuning import cluster

cluster.prepare_environment(None)
import ray
from ray import tune
from methods.bnn_vi import trainable

with cluster.connected(None, 0) as scratch:
    flags = {"trials": 2, "epochs": 4, "folds": 1, "max_concurrent": 1}
    result = sweep.run(method="bnn_vi", data="table.csv", target="y", **flags)
    assert ray.is_initialized()
    best = result.summary["methods"]["bnn_vi"]["best"]
    assert result.leaderboard.loc[0, "test_crps"] == best["test"]["crps"]

    recorded = best["config"] | {"seed": best["seed"], "epochs": 4}
    own = tune.with_parameters(trainable, data=sweep.load_data("table.csv", target="y", folds=1))
    sampled = search_spaces.for_tune("bnn_vi") | {"epochs": 1}
    grid = tune.Tuner(
        own,
        param_space={key: sampled.get(key, tune.randint(0, 9)) for key in recorded} | {"epochs": 4},
        tune_config=tune.TuneConfig(
            search_alg=tune.search.BasicVariantGenerator(points_to_evaluate=[recorded], max_concurrent=1),
            num_samples=2,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=str(scratch), verbose=0),
    ).fit()
    assert grid.num_errors == 0
    assert abs(grid[0].metrics["val_crps"] - best["val"]["crps"]) < 1e-6
    assert grid[1].metrics["val_crps"] != grid[0].metrics["val_crps"]
"""


def test_in_a_users_ray_the_trainable_repeats_the_best_trial_from_its_seed(workdir):
    done = subprocess.run([sys.executable, "-c", USERS_SCRIPT], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
