import errno
import json
import os
import socket
import sqlite3
import threading
from pathlib import Path

import pandas as pd
import pytest

import sweep

pytestmark = pytest.mark.usefixtures("without_report")


def history(folder):
    return pd.read_csv(f"{folder}/trials.csv").drop(columns=["seconds", "run_id"])


def test_a_sweep_extended_in_steps_equals_one_run_whole(inline_sweep, mlflow_runs):
    inline_sweep(trials=2)
    inline_sweep(trials=6)
    inline_sweep(method="mve,linear", trials=9)
    runs = mlflow_runs()
    assert len(runs) == 18 + 2
    assert sum(run.data.tags.get("chosen") == "true" for run in runs) == 2
    inline_sweep(method="mve,linear", trials=9, out="whole")
    assert "pruned" in set(history("whole").state)
    pd.testing.assert_frame_equal(history("out"), history("whole"))
    assert sorted(path.name for path in Path("out/mve").iterdir()) == [
        "model",
        "predictions.csv",
        "row_scores.parquet",
    ]


class Crash(BaseException):
    pass


def test_a_crash_at_every_write_loses_and_repeats_nothing(inline_sweep, monkeypatch):
    monkeypatch.setattr("sweep.results.tracker.Tracker._deliver", lambda tracker, last_round: None)
    flags = {"method": "linear", "trials": 3, "space": {"linear": {"prior_scale": {"low": 0.001, "high": 1}}}}
    inline_sweep(**flags, out="whole")
    real = {"fsync": os.fsync, "rename": os.rename}
    for crash_at in range(1, 100):
        calls = iter(range(1, 1000))

        def crashing(name, calls=calls, crash_at=crash_at):
            def call(*arguments):
                if next(calls) == crash_at:
                    if name == "fsync":
                        os.ftruncate(arguments[0], max(0, os.fstat(arguments[0]).st_size - 3))
                    raise Crash
                return real[name](*arguments)

            return call

        with monkeypatch.context() as patch:
            for name in real:
                patch.setattr(os, name, crashing(name))
            try:
                inline_sweep(**flags, out=f"crash{crash_at}")
                break
            except Crash:
                pass
        inline_sweep(**flags, out=f"crash{crash_at}")
        pd.testing.assert_frame_equal(history(f"crash{crash_at}"), history("whole"))
        for name in ("predictions.csv", "model/weights.safetensors"):
            assert (
                Path(f"crash{crash_at}/linear", name).read_bytes() == Path("whole/linear", name).read_bytes()
            )
    assert 15 < crash_at < 99


def test_a_full_disk_gives_a_clear_error_and_a_folder_that_resumes(inline_sweep, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    inline_sweep(trials=1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        with pytest.raises(sweep.SweepError, match=r"No space left.*same command to resume"):
            inline_sweep(trials=3)
    inline_sweep(trials=3)
    assert history("out").trial.tolist() == [0, 1, 2]


def test_a_changed_setting_is_refused_by_name(inline_sweep, table):
    inline_sweep(trials=1)
    ledger = Path("out/ledger.jsonl").read_bytes()
    changes = {
        "--seed was 0 and is now 1": {"seed": 1},
        "--data holds other": {"data": table.assign(y=table.y + 1)},
        "--val-fraction": {"val_fraction": 0.2},
        "--metric": {"metric": "nll"},
        "--epochs was 6 and is now 7": {"epochs": 7},
        "--set mve.lr": {"set": "lr=0.1"},
        "--space mve.width": {"space": {"mve": {"width": [8, 16]}}},
        "--conformal": {"conformal": True},
    }
    for message, flags in changes.items():
        with pytest.raises(sweep.InputError, match=message):
            inline_sweep(**flags)
    assert Path("out/ledger.jsonl").read_bytes() == ledger


def test_a_pin_to_false_is_a_changed_setting(inline_sweep):
    inline_sweep(method="boosting", trials=1, set="trees=5")
    with pytest.raises(sweep.InputError, match="random_splits was not given and is now false"):
        inline_sweep(method="boosting", set=["trees=5", "random_splits=false"])


def test_a_method_that_an_earlier_launch_never_ran_is_left_out(inline_sweep, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sweep.tuning.in_process.InProcessExecutor.run", lambda *arguments: None)
        assert inline_sweep().summary["best_method"] is None
    assert list(inline_sweep(method="linear").summary["methods"]) == ["linear"]


def test_a_thread_that_outlives_the_sweep_cannot_write_to_the_ledger(inline_sweep, monkeypatch):
    ledgers = []
    monkeypatch.setattr("sweep.views.html.page.write_report", lambda ledger, summary: ledgers.append(ledger))
    inline_sweep(method="linear", trials=1)
    with pytest.raises(RuntimeError, match="closed"):
        ledgers[0].append("tracked", method="linear", trial=0, run_id="late")


def test_the_default_folder_is_numbered_when_it_holds_other_settings(inline_sweep):
    folders = [inline_sweep(method="linear", out=None, seed=seed).folder.name for seed in (0, 1, 0)]
    assert folders == ["table-y", "table-y-2", "table-y"]


def test_a_folder_with_someone_elses_results_is_not_overwritten(inline_sweep):
    Path("out").mkdir()
    Path("out/trials.csv").write_text("mine")
    with pytest.raises(sweep.InputError, match="would be overwritten"):
        inline_sweep()


def test_runs_that_a_dead_server_missed_are_delivered_later_and_once(inline_sweep, mlflow_runs, capsys):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        summary = inline_sweep(tracking_uri=f"http://me:hunter2@127.0.0.1:{unheard.getsockname()[1]}").summary
    printed = capsys.readouterr().err
    assert "Run the same command again" in printed
    assert summary["methods"]["mve"]["best"]["run_id"] is None
    assert "hunter2" not in printed + Path("out/ledger.jsonl").read_text() + json.dumps(summary)
    for _ in range(2):
        inline_sweep()
        assert len(mlflow_runs()) == 3
    assert pd.read_csv("out/trials.csv").run_id.notna().all()


def test_a_locked_database_stops_no_sweep(inline_sweep, mlflow_runs, monkeypatch):
    inline_sweep(trials=1)
    monkeypatch.setattr("sweep.results.tracker._STALL_SECONDS", 1)
    holder = sqlite3.connect("mlflow.db", isolation_level=None)
    holder.execute("BEGIN EXCLUSIVE")
    assert inline_sweep(trials=3).summary["methods"]["mve"]["trials"]["complete"] == 3
    holder.close()
    inline_sweep(trials=3)
    for thread in threading.enumerate():
        if thread.name == "uqsweep-mlflow":
            thread.join()
    assert sorted(run.data.tags.get("trial", "") for run in mlflow_runs()) == ["", "0", "1", "2"]


def test_two_sweeps_at_once_share_one_store(inline_sweep, mlflow_runs):
    other = threading.Thread(target=inline_sweep, kwargs={"method": "linear", "out": "other", "trials": 5})
    other.start()
    inline_sweep(method="linear", trials=5)
    other.join()
    assert sorted(run.data.tags["sweep"] for run in mlflow_runs()) == ["other"] * 6 + ["out"] * 6
