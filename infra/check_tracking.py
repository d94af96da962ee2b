"""Run a sweep against the services of compose.yaml, as plain processes on loopback with random passwords.

It runs two trials, on the services' default ports. It checks that PostgreSQL holds the runs, that the chosen
model loads through S3, and that MLflow and S3 refuse a request with no login. Then it removes the servers.
Run it as any user but root, whom PostgreSQL refuses:

    micromamba create -y -p ~/uqsweep-services -c conda-forge postgresql seaweedfs docker-compose
    pip install "mlflow[auth]" "psycopg[binary]" boto3
    PATH=$PATH:~/uqsweep-services/bin python infra/check_tracking.py
"""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_DISABLE_AGENT_HINT="1")

import boto3
import mlflow
import numpy as np
import pandas as pd
import psycopg
import requests

import sweep

SECRETS = ("POSTGRES_PASSWORD", "S3_SECRET_KEY", "MLFLOW_ADMIN_PASSWORD", "MLFLOW_SECRET_KEY")
POSTGRES_PORT, S3_PORT, MLFLOW_PORT = 5432, 8333, 5000
S3_URL, MLFLOW_URL = f"http://127.0.0.1:{S3_PORT}", f"http://127.0.0.1:{MLFLOW_PORT}"
START_SECONDS = 300
TRIALS = 2


def read_services(passwords: dict[str, str]) -> dict[str, Any]:
    """The compose file's services, with its hosts and its data folder moved to this machine."""
    command = ["docker-compose", "-f", Path(__file__).with_name("compose.yaml"), "config", "--format=json"]
    text = subprocess.check_output(command, env=os.environ | passwords, text=True)
    for host in ("0.0.0.0", "postgres:5432", "seaweedfs:8333"):
        text = text.replace(host, host.replace(host.partition(":")[0], "127.0.0.1"))
    return json.loads(text.replace("-dir=/data", "-dir=."))["services"]


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(command: list[str], environment: dict[str, str], port: int) -> Iterator[None]:
    assert not listening(port), f"Port {port} is taken."
    log = Path(f"{command[0]}.log")
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=os.environ | environment, stdout=output, stderr=output) as server,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not listening(port):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.5)
            print(f"{command[0]} listens on port {port}.", flush=True)
            yield
        finally:
            server.terminate()


def check_sweep(passwords: dict[str, str]) -> None:
    os.environ.update(
        MLFLOW_TRACKING_URI=MLFLOW_URL,
        MLFLOW_TRACKING_USERNAME="admin",
        MLFLOW_TRACKING_PASSWORD=passwords["MLFLOW_ADMIN_PASSWORD"],
    )
    x = np.linspace(-1, 1, 200)
    table = pd.DataFrame({"x": x, "y": x + np.random.default_rng(0).normal(0, 0.1, len(x))})
    table.to_csv("table.csv", index=False)
    flags = (
        f"--data table.csv --target y --method mve --trials {TRIALS} --epochs 2 --folds 1 --out out --json"
    )
    summary = json.loads(subprocess.check_output([sys.executable, "-m", "sweep.launch", *flags.split()]))
    best = summary["methods"]["mve"]["best"]

    login = {"user": "mlflow", "password": passwords["POSTGRES_PASSWORD"]}
    with psycopg.connect(host="127.0.0.1", port=POSTGRES_PORT, **login) as database:
        statuses = dict(database.execute("SELECT run_uuid, status FROM runs").fetchall())
    assert len(statuses) == TRIALS + 1 and "RUNNING" not in statuses.values(), statuses
    assert set(pd.read_csv("out/trials.csv").run_id) < set(statuses)
    assert mlflow.get_run(best["run_id"]).data.metrics["test_crps"] == best["test"]["crps"]
    print(f"PostgreSQL holds {TRIALS} trials and their parent, all ended.")

    key = {"aws_access_key_id": "mlflow", "aws_secret_access_key": passwords["S3_SECRET_KEY"]}
    stored = boto3.client("s3", endpoint_url=S3_URL, **key).list_objects_v2(Bucket="mlflow")["Contents"]
    assert any(item["Key"].endswith(f"{best['run_id']}/artifacts/model/MLmodel") for item in stored), stored
    fetched = mlflow.pyfunc.load_model(best["model_uri"]).predict(table[["x"]])
    pd.testing.assert_frame_equal(fetched, sweep.load_model("out").predict(table[["x"]]))
    print(f"{best['model_uri']} loads from S3, and predicts as the sweep's own copy does.")

    runs_url = f"{MLFLOW_URL}/api/2.0/mlflow/runs/get?run_id={best['run_id']}"
    assert requests.get(runs_url, timeout=30).status_code == 401
    assert requests.get(f"{S3_URL}/mlflow", timeout=30).status_code == 403
    print("MLflow and S3 refuse a request that has no login.")


def main() -> None:
    passwords = {name: secrets.token_hex(24) for name in SECRETS}
    services = read_services(passwords)
    s3, tracking = services["seaweedfs"], services["mlflow"]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("password").write_text(passwords["POSTGRES_PASSWORD"])
        initdb = "initdb --username=mlflow --pwfile=password --auth=scram-sha-256 --encoding=UTF8 database"
        subprocess.check_output(initdb.split())
        create = "postgres --single -D database postgres"
        subprocess.check_output(create.split(), input=b"CREATE DATABASE mlflow")
        postgres = ["postgres", "-D", "database", "-h", "127.0.0.1", "-p", str(POSTGRES_PORT), "-k", ""]
        with (
            serving(postgres, {}, POSTGRES_PORT),
            serving(["weed", *s3["command"]], s3["environment"], S3_PORT),
            serving(tracking["command"], tracking["environment"], MLFLOW_PORT),
        ):
            requests.get(f"{S3_URL}/healthz", timeout=30).raise_for_status()
            requests.get(f"{MLFLOW_URL}/health", timeout=START_SECONDS).raise_for_status()
            check_sweep(passwords)


if __name__ == "__main__":
    main()
