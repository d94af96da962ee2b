import os
import subprocess
import threading
from unittest import mock

from sweep.common import environment
from sweep.results.tracker import Tracker
from sweep.tuning import cluster


def test_temporary_settings_touch_no_other_variable(monkeypatch):
    monkeypatch.setenv("UQ_KEPT", "the user's")
    monkeypatch.setenv("UQ_OTHER", "before")
    with environment.temporarily({"UQ_KEPT": "ours", "UQ_NEW": "ours"}):
        assert (os.environ["UQ_KEPT"], os.environ["UQ_NEW"]) == ("ours", "ours")
        os.environ["UQ_OTHER"] = "set meanwhile"
    assert (os.environ["UQ_KEPT"], os.environ["UQ_OTHER"]) == ("the user's", "set meanwhile")
    assert "UQ_NEW" not in os.environ


def test_usage_reports_are_off_before_the_mlflow_thread_starts(monkeypatch):
    seen = []
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "false")
    monkeypatch.setattr(
        threading.Thread, "start", lambda _: seen.append(os.environ["MLFLOW_DISABLE_TELEMETRY"])
    )
    Tracker(None, "sqlite:///unused.db", "unused", None, print).start()
    assert seen == ["true"]


def test_the_janitor_starts_from_a_copy_of_the_environment():
    with mock.patch("subprocess.Popen", wraps=subprocess.Popen) as start, cluster._scratch_folder() as folder:
        assert folder.is_dir()
    assert start.call_args.kwargs["env"] == dict(os.environ)
    assert not folder.exists()
