"""A real MLflow server on loopback, behind a proxy that delays, fails or drops requests."""

import http.client
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

import sweep
from sweep.common import environment
from sweep.results.ledger import Ledger
from sweep.results.mlflow_updates import Live, Source

METHODS = ["linear", "deterministic", "mve"]
TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"


@pytest.fixture(scope="module")
def server_port(tmp_path_factory, mlflow_template):
    folder = tmp_path_factory.mktemp("server")
    shutil.copy(mlflow_template, folder)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = f"-m mlflow server --port {port} --workers 1 --backend-store-uri sqlite:///mlflow.db"
    server = subprocess.Popen(
        [sys.executable, *command.split()],
        cwd=folder,
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.2)
        yield port
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.fixture
def proxy(server_port):
    """Its `meddle(path, body)` may wait, or return True for an error 500."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, reply = 500, b"the store is full"
            if not front.meddle(self.path, body):
                upstream = http.client.HTTPConnection("127.0.0.1", server_port)
                upstream.request(self.command, self.path, body, dict(self.headers))
                answer = upstream.getresponse()
                status, reply = answer.status, answer.read()
                upstream.close()
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        do_GET = do_PATCH = do_POST = do_PUT = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as front:
        front.meddle, front.released = lambda path, body: False, threading.Event()
        threading.Thread(target=front.serve_forever, daemon=True).start()
        yield front
        front.released.set()
        front.shutdown()


@pytest.fixture
def run(inline_sweep, without_report, proxy, server_port, request):
    """A sweep. It gives the methods whose model arrived, and the statuses of the parent runs."""
    from mlflow import MlflowClient

    def launch():
        uri, name = f"http://127.0.0.1:{proxy.server_port}", request.node.name
        summary = inline_sweep(method=METHODS, trials=1, epochs=2, tracking_uri=uri, experiment=name).summary
        client = MlflowClient(f"http://127.0.0.1:{server_port}")
        runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
        arrived = {
            item.data.tags["method"]
            for item in runs
            if "model/MLmodel" in [file.path for file in client.list_artifacts(item.info.run_id, "model")]
        }
        assert arrived == {name for name in METHODS if summary["methods"][name]["best"]["model_uri"]}
        return arrived, [item.info.status for item in runs if "parent_of" in item.data.tags]

    return launch


def is_linear_model(path, body):
    return path.endswith("model.json") and b'"method": "linear"' in body


WHOLE = (set(METHODS), ["FINISHED"] * 3)


def test_an_upload_may_take_longer_than_any_other_request(run, proxy, monkeypatch):
    # Scaled down from 45 s.
    monkeypatch.setitem(environment._MLFLOW_DEFAULTS, TIMEOUT, "3")
    monkeypatch.setenv(TIMEOUT, "3")
    proxy.meddle = lambda path, body: is_linear_model(path, body) and time.sleep(4)
    assert run() == WHOLE
    assert os.environ[TIMEOUT] == "3"


@pytest.mark.parametrize("fault", ["fails", "hangs"])
def test_one_bad_upload_spares_the_rest_and_a_rerun_delivers_it(run, proxy, monkeypatch, capsys, fault):
    def meddle(path, body):
        if is_linear_model(path, body) and fault == "hangs":
            proxy.released.wait()
        return is_linear_model(path, body)

    proxy.meddle = meddle
    with monkeypatch.context() as patch:
        patch.setattr("sweep.results.model_uploads._FILE_SECONDS", 4)
        assert run() == ({"deterministic", "mve"}, ["FINISHED"] * 3)
    assert "lacks the model of linear:" in capsys.readouterr().err
    sent = []
    proxy.meddle = lambda path, body: sent.append(path)
    assert run() == WHOLE
    # To its run and, since it wins, to the Models page.
    assert ["/models/" in path for path in sent if path.endswith("weights.safetensors")] == [False, True]


def test_one_refused_run_spares_the_other_methods_and_its_parent_is_ended(run, proxy, capsys):
    proxy.meddle = lambda path, body: b"linear-000" in body
    assert run() == ({"deterministic", "mve"}, ["FINISHED"] * 3)
    assert "Some runs are not in MLflow yet" in capsys.readouterr().err
    proxy.meddle = lambda path, body: False
    assert run() == WHOLE


def test_a_server_that_falls_silent_during_uploads_is_left_behind(run, proxy, monkeypatch):
    silent = threading.Event()

    def meddle(path, body):
        if path.endswith("weights.safetensors"):
            silent.set()
        return silent.is_set() and proxy.released.wait()

    proxy.meddle = meddle
    monkeypatch.setattr("sweep.results.model_uploads._FILE_SECONDS", 86400)
    monkeypatch.setattr("sweep.results.model_uploads._SILENT_SECONDS", 3)
    assert run() == (set(), ["FINISHED"] * 3)


def test_from_the_server_alone_a_user_finds_the_winner_and_loads_it(inline_sweep, server_port, table, capsys):
    import mlflow

    uri = f"http://127.0.0.1:{server_port}"
    client, flags = (
        mlflow.MlflowClient(uri),
        {"trials": 1, "epochs": 2, "tracking_uri": uri, "experiment": "won"},
    )

    def marked(summary):
        experiment = client.get_experiment_by_name("won")
        runs = {run.info.run_name: run for run in client.search_runs([experiment.experiment_id])}
        winner = summary["best_method"]
        winners = {name for name, run in runs.items() if run.data.tags.get("winner") == "true"}
        assert winners == {winner, f"{winner}-000"}
        models = client.search_logged_models([experiment.experiment_id])
        [model] = [model for model in models if model.tags["winner"] == "true"]
        assert model.source_run_id == summary["methods"][winner]["best"]["run_id"] and model.status == "READY"
        assert experiment.tags["mlflow.note.content"].startswith(f"**{winner} is the winner**")
        assert (
            f"{uri}/#/experiments/{experiment.experiment_id}/runs?viewStateShareKey=uqsweep-crps"
            in capsys.readouterr().err
        )
        return runs, models, model

    marked(inline_sweep(method="mve", **flags).summary)
    inline_sweep(method="mve,linear", stack=True, **flags)
    summary = inline_sweep(method="mve,linear", stack=True, **flags).summary
    runs, models, model = marked(summary)
    winner = summary["best_method"]
    assert winner != "mve" and len(models) == 2
    assert len(client.search_runs([model.experiment_id])) == 6
    scores = {metric.key: metric.value for metric in model.metrics}
    assert scores["test_crps"] == summary["methods"][winner]["best"]["test"]["crps"]
    assert len(client.get_metric_history(model.source_run_id, "test_crps")) == 1
    assert runs["stack"].data.tags["member.linear"] == runs["linear-000"].info.run_id
    assert f"/runs/{runs['linear-000'].info.run_id}?" in runs["stack"].data.tags["mlflow.note.content"]
    for name, method in summary["methods"].items():
        for run in (runs[name], runs[f"{name}-000"]):
            assert run.info.end_time - run.info.start_time == round(1000 * method["seconds"])
            assert [item.dataset.name for item in run.inputs.dataset_inputs] == ["table"]
    files = Path(client.download_artifacts(runs[winner].info.run_id, "", "."))
    assert (files / "report.html").read_bytes() == Path("out/report.html").read_bytes()
    assert (files / "calibration.png").read_bytes().startswith(b"\x89PNG")

    note, names = runs[winner].data.tags["mlflow.note.content"], {}
    try:
        exec("\n".join(line[4:] for line in note.splitlines() if line.startswith("    ")), names)
        listed = mlflow.pyfunc.load_model(model.model_uri)
    finally:
        mlflow.set_tracking_uri(None)
    rows = table.drop(columns="y")
    for loaded in (names["model"], listed):
        np.testing.assert_allclose(
            loaded.predict(rows)["mean"], sweep.load_model("out").predict(rows)["mean"]
        )


def test_a_live_trial_is_carried_on_alike_in_a_file_and_by_a_server(workdir, server_port):
    """The file's rows are our own SQL, and the server's are MLflow's."""
    from mlflow import MlflowClient

    from sweep.results.mlflow_runs import MlflowRuns

    def deliver(uri, folder):
        folder.mkdir()
        ledger, client = Ledger.open(folder), MlflowClient(uri)
        curve = [(epoch, 10 / epoch) for epoch in range(1, 7)]

        def connect():
            return MlflowRuns(ledger, uri, "live", Source("table", "0" * 32, "table.csv"))

        def begin(width):
            ledger.begin(
                "live", {"metric": ["crps"]}, {"rows": 9, "target": "y", "splits": {}, "features": {}}
            )
            ledger.append("method", method="mve", settings={}, space={})
            ledger.append("start", method="mve", trial=0, seed=0, config={"width": width})
            return ledger.methods["mve"].trials[0]

        def seen():
            [run] = client.search_runs([runs.experiment_id], "tags.trial = '0'")
            steps = [
                (point.step, point.value) for point in client.get_metric_history(run.info.run_id, "val_crps")
            ]
            return run, (run.info.run_name, run.info.status, sorted(steps))

        # The folder is first used with other settings, and none of that trial's curve may stay.
        earlier = begin(8)
        connect().deliver_trials([(earlier, Live(1, {"val_crps": [(1, 99), (2, 99)]}))])
        trial, runs = begin(16), connect()
        for epochs in (2, 3):
            runs.deliver_trials([(trial, Live(epochs, {"val_crps": curve[:epochs]}))])
        first, state = seen()
        assert state == ("mve-000", "RUNNING", curve[:2])
        runs.end_open_trials()
        assert seen()[1] == ("mve-000 (interrupted)", "KILLED", curve[:2])
        runs = connect()
        runs.deliver_trials([(trial, Live(4, {"val_crps": curve[:4]}))])
        assert seen()[1] == ("mve-000", "RUNNING", curve[:3])
        ended = {"state": "complete", "val": {"crps": 3.0}, "epochs": 6, "seconds": 7.5}
        ledger.append("finish", method="mve", trial=0, curves={"val_crps": curve}, **ended)
        for _ in range(2):
            connect().deliver_trials([(trial, None)])
        run, state = seen()
        assert state == ("mve-000", "FINISHED", [*curve[:5], (6, 3.0)])
        assert run.info.run_id == first.info.run_id == trial.run_id
        assert run.info.end_time - run.info.start_time == 7500
        assert run.info.artifact_uri.endswith(f"/{run.info.run_id}/artifacts")
        tags = {
            key: value for key, value in run.data.tags.items() if not key.lower().endswith(("id", "sweep"))
        }
        return runs.trials_at_once > 1, (run.data.metrics, run.data.params, tags)

    is_direct, in_file = deliver(f"sqlite:///{workdir}/mlflow.db", workdir / "file")
    assert is_direct
    assert deliver(f"http://127.0.0.1:{server_port}", workdir / "server") == (False, in_file)
