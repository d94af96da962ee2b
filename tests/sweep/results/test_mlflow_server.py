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

import pytest

from sweep.common import environment

pytestmark = pytest.mark.usefixtures("without_report")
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

        do_GET = do_POST = do_PUT = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as front:
        front.meddle, front.released = lambda path, body: False, threading.Event()
        threading.Thread(target=front.serve_forever, daemon=True).start()
        yield front
        front.released.set()
        front.shutdown()


@pytest.fixture
def run(inline_sweep, proxy, server_port, request):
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
    assert sum(path.endswith("weights.safetensors") for path in sent) == 1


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
