import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

PATIENCE_SECONDS = 400


def made_up_table(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.uniform(-2, 2, rows), "b": rng.uniform(0, 10, rows)})
    frame["kind"] = rng.choice(["red", "blue"], rows)
    frame["y"] = 50 + 10 * np.sin(frame.a) + frame.b + 3 * (frame.kind == "red") + rng.normal(0, 2, rows)
    return frame


@pytest.fixture
def table():
    return made_up_table()


@pytest.fixture(scope="session")
def mlflow_template(tmp_path_factory):
    from sweep.results.mlflow_database import create_database

    path = tmp_path_factory.mktemp("template") / "mlflow.db"
    create_database(path)
    return path


@pytest.fixture
def workdir(tmp_path, monkeypatch, mlflow_template, table):
    """A working folder with table.csv, and an MLflow store that needs no set-up."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(mlflow_template, tmp_path)
    table.to_csv("table.csv", index=False)
    return tmp_path


@pytest.fixture
def mlflow_runs():
    def runs(uri=None):
        from mlflow import MlflowClient

        client = MlflowClient(uri or f"sqlite:///{Path.cwd()}/mlflow.db")
        return client.search_runs([item.experiment_id for item in client.search_experiments()])

    return runs


@pytest.fixture
def inline_sweep(workdir, monkeypatch):
    """`sweep.run` with its trials run here, one by one. Starting Ray for each test would take hours."""
    import sweep
    from sweep.tuning.in_process import InProcessExecutor

    monkeypatch.setattr("sweep.api.driver.RayExecutor", lambda plan, *_, **__: InProcessExecutor(plan))
    usual = {"data": "table.csv", "target": "y", "method": "mve", "trials": 2, "epochs": 6, "out": "out"}
    # One split is five times as quick. `folds=None` gives the default.
    usual["folds"] = 1
    return lambda **flags: sweep.run(**usual | flags)


@pytest.fixture
def without_report(monkeypatch):
    """For tests that run many sweeps, and never open the page."""
    monkeypatch.setattr("sweep.views.html.page.write_report", lambda ledger, summary: None)


@pytest.fixture
def cli(capsys):
    """Runs `uqsweep …` in this process, and gives (status, stdout, stderr)."""
    from sweep.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return (stop.value.code, *capsys.readouterr())

    return run


class Launch:
    """`python -m sweep.launch`, or the script `uqsweep`, as a real process in the working folder."""

    def __init__(self, flags, as_script):
        self.mark = uuid.uuid4().hex
        self._out, self._err = Path(f"{self.mark}.out"), Path(f"{self.mark}.err")
        script = [Path(sys.executable).with_name("uqsweep"), "launch"]
        program = script if as_script else [sys.executable, "-m", "sweep.launch"]
        command = [*program, "--data", "table.csv", "--target", "y", "--out", "out"]
        command += [] if "--folds" in flags else ["--folds", "1"]
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [*command, *flags.split()], stdout=out, stderr=err, start_new_session=True
            )
        self.descendants = set()

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    @staticmethod
    def events(kind):
        path = Path("out/ledger.jsonl")
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert self.process.poll() is None or condition(), self.stderr
            assert time.monotonic() < deadline, self.stderr
            if self.process.poll() is None:
                self.descendants.update(psutil.Process(self.process.pid).children(recursive=True))
            time.sleep(0.1)

    def status(self):
        self.wait_until(lambda: self.process.poll() is not None)
        return self.process.returncode

    def survivors(self):
        """Its processes that are still there after a grace period far below Ray's own minute."""
        for _ in range(100):
            alive = [process for process in self.descendants if _is_alive(process)]
            if not alive:
                break
            time.sleep(0.2)
        return alive


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def launch(workdir):
    started = []

    def start(flags, as_script=False):
        started.append(Launch(flags, as_script))
        return started[-1]

    yield start
    for item in started:
        item.process.kill()
        item.process.wait()


@pytest.fixture
def ray_cluster(tmp_path, monkeypatch):
    """A cluster on loopback with a head that runs no trials. The test adds the other nodes."""
    from ray.cluster_utils import Cluster

    # This file keeps Ray from asking cloud metadata addresses.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", os.fspath(tmp_path))
    cluster = Cluster()
    cluster.add_node(num_cpus=0, num_gpus=0, include_dashboard=False)
    yield cluster
    cluster.shutdown()
