"""We replace and delete only what we wrote."""

import os
import stat
import threading
from pathlib import Path

import pandas as pd
import pytest

import sweep

EVERYTHING = {"method": "linear", "trials": 1, "stack": True, "refit": True, "slice": "kind", "out": "."}


@pytest.fixture(autouse=True)
def without_mlflow(monkeypatch, without_report):
    monkeypatch.setattr("sweep.results.tracker.Tracker._deliver", lambda tracker, last_round: None)


def put(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "name",
    [
        "ledger.jsonl",
        "summary.json",
        "slices.parquet",
        ".lock",
        "stack",
        "refit",
        "linear/model",
        "stack/model/model.json",
        "stack/predictions.csv",
        "linear/row_scores.parquet",
        "refit/weights.safetensors",
        ".refit/notes",
    ],
)
def test_a_users_file_under_one_of_our_names_stops_the_launch(inline_sweep, name):
    put(name)
    before = contents()
    with pytest.raises(sweep.InputError, match="would be overwritten"):
        inline_sweep(**EVERYTHING)
    assert contents() == before


def test_a_file_that_came_after_the_first_launch_is_not_taken_for_ours(inline_sweep):
    plain = EVERYTHING | {"stack": False, "refit": False, "slice": None}
    inline_sweep(**plain | {"slice": "kind"})
    inline_sweep(**plain)
    assert not Path("slices.parquet").exists()
    names = {"slice": "slices.parquet", "refit": "refit/model.json", "stack": "stack/predictions.csv"}
    put(*names.values())
    for flag, name in names.items():
        with pytest.raises(sweep.InputError, match=name):
            inline_sweep(**plain | {flag: EVERYTHING[flag]})
    assert "slices" not in inline_sweep(**plain).summary["methods"]["linear"]
    assert all(Path(name).read_text() == "mine" for name in names.values())


def test_a_users_files_beside_ours_outlive_every_new_model(inline_sweep, tmp_path_factory):
    names = ["refit/a", "stack/a", "stack/model/a", "mve/model/a", "mve/.model-card", ".snapshot/a"]
    put(*names)
    flags = EVERYTHING | {"method": "mve", "storage": tmp_path_factory.mktemp("storage")}
    inline_sweep(**flags | {"space": {"mve": {"lr": {"low": 1e-9, "high": 1e-2}}}})
    Path("stack/model/model.json").chmod(0o600)
    before = Path("stack/model/model.json").stat().st_ino
    Path("summary.json").chmod(0o600)
    Path("stack/predictions.csv").rename("linked.csv")
    Path("stack/predictions.csv").symlink_to("../linked.csv")
    inline_sweep(**flags | {"method": "linear"})
    assert all(Path(name).read_text() == "mine" for name in names)
    now = Path("stack/model/model.json").stat()
    assert (now.st_ino != before, stat.S_IMODE(now.st_mode)) == (True, 0o600)
    assert stat.S_IMODE(Path("summary.json").stat().st_mode) == 0o600
    assert Path("stack/predictions.csv").samefile("linked.csv")
    assert not list(Path().rglob(".withdrawn-*"))
    assert not list(flags["storage"].rglob("a"))


def test_no_output_lands_on_a_sweep_a_model_or_the_input(inline_sweep, cli):
    inline_sweep(**EVERYTHING | {"out": "out"})
    model = sweep.load_model("out")
    model.save("saved")
    Path("link.csv").symlink_to("out/trials.csv")
    put("theirs/model.json")
    before = contents()
    for name in [*contents("out"), *contents("saved"), "link.csv", "table.csv", "mlflow.db"]:
        status, _, error = cli("predict", "out", "--data", "table.csv", "--output", name)
        assert (status, f"--output {name} " in error) == (2, True), name
    for name in (
        "out",
        "out/linear",
        "out/linear/model",
        "out/refit",
        "theirs",
        "table.csv",
        "s3://bucket/m",
    ):
        with pytest.raises(sweep.InputError):
            model.save(name)
    assert contents() == before
    model.save("saved")
    model.save("out/mine")
    assert cli("predict", "out/mine", "--data", "table.csv", "--output", "out/predictions.csv")[0] == 0


def test_an_output_keeps_its_mode_and_is_written_through_links_and_pipes(workdir, capfd):
    from sweep.commands.predict import predict

    sweep.fit("linear", "table.csv", target="y").save("saved")
    put("private.csv")
    Path("private.csv").chmod(0o640)
    Path("link.csv").symlink_to("private.csv")
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_text()), daemon=True)
    reader.start()
    for output in ("link.csv", "pipe", "/dev/stdout"):
        capfd.readouterr()
        predict("saved", data="table.csv", output=output)
    reader.join()
    assert len(pd.read_csv("private.csv")) == 300
    assert received == [Path("private.csv").read_text()] == [capfd.readouterr().out]
    assert Path("link.csv").is_symlink() and Path("pipe").is_fifo()
    assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o640
