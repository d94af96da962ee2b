"""Real processes, stopped in every way."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil

from sweep.common.signals import children_deaf_to_sigterm, hear_sigterm


def terminate_all_but_the_driver(run):
    """Slurm signals each process of a job in turn. The sweep must go on until the driver's turn comes."""
    children = psutil.Process(run.process.pid).children()
    janitor = next(child for child in children if any("janitor" in part for part in child.cmdline()))
    for child in psutil.Process(run.process.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            child.terminate()
    before = len(run.events("finish"))
    run.wait_until(lambda: len(run.events("finish")) > before + 1)
    return Path(janitor.cmdline()[-1])


def test_a_sweep_survives_ctrl_c_sigterm_and_kill(launch, inline_sweep, mlflow_runs, cli):
    flags = "--method mve --epochs 20 --max-concurrent 1 --cohort 1 --trials"
    finished = []
    for number in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM):
        run = launch(f"{flags} 1000")
        run.wait_until(lambda run=run, before=finished: len(run.events("finish")) > len(before) + 1)
        if number == signal.SIGINT:
            run.wait_until(lambda: Path("out/trials.csv").exists() and len(pd.read_csv("out/trials.csv")))
            status, _, error = cli(
                *f"launch --data table.csv --target y --out out --folds 1 {flags} 1000".split()
            )
            assert (status, "Another sweep is running" in error) == (2, True)
        if number == signal.SIGTERM:
            scratch = terminate_all_but_the_driver(run)
        # A terminal and Slurm signal the whole group. The out-of-memory killer takes the driver alone.
        (os.kill if number == signal.SIGKILL else os.killpg)(run.process.pid, number)
        if number == signal.SIGKILL:
            assert run.status() == -signal.SIGKILL
        else:
            assert run.status() == 130, run.stderr
            assert (
                f"python -m sweep.launch --data table.csv --target y --out out --folds 1 {flags} 1000"
                in run.stderr
            )
            assert "Traceback" not in run.stderr
        assert run.survivors() == []
        assert run.events("finish")[: len(finished)] == finished
        finished = run.events("finish")
    assert not scratch.exists()

    total = len(finished) + 2
    inline_sweep(epochs=20, trials=total, cohort=1)
    assert [event["trial"] for event in run.events("finish")] == list(range(total))
    assert len({str(event["config"]) for event in run.events("start")}) == total
    runs = mlflow_runs()
    assert sorted(int(item.data.tags.get("trial", -1)) for item in runs) == list(range(-1, total))
    assert "RUNNING" not in {item.info.status for item in runs}


def test_a_trials_own_children_can_be_terminated_though_rays_cannot():
    with children_deaf_to_sigterm():
        deaf = subprocess.Popen(["sleep", "60"])
        hear_sigterm()
        hearing = subprocess.Popen(["sleep", "60"])
    for child in (deaf, hearing):
        child.terminate()
    assert hearing.wait() == -signal.SIGTERM
    deaf.kill()
    assert deaf.wait() == -signal.SIGKILL


SIGTERM_AS_RAY_CONNECTS = """
import os, signal, time
from sweep.tuning import cluster
cluster.prepare_environment(None)
from ray._private import worker

def connect_then_signal(*args, connect=worker.connect, **kwargs):
    connect(*args, **kwargs)
    os.kill(os.getpid(), signal.SIGTERM)

worker.connect = connect_then_signal
with cluster.connected(None, 0):
    time.sleep(60)
"""


def test_sigterm_while_ray_starts_is_not_taken_for_a_crash(monkeypatch):
    monkeypatch.delenv("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", raising=False)
    run = subprocess.run([sys.executable, "-c", SIGTERM_AS_RAY_CONNECTS], capture_output=True, text=True)
    # Ray's Python handler exits with the signal's number, which the driver takes as an interruption.
    assert run.returncode == signal.SIGTERM, run.stderr
    assert "SIGTERM received" not in run.stderr
