"""One failure spares the rest, and what is damaged is rebuilt."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import sweep
from methods.core.plan import Diverged
from sweep.models.predictor import Predictor

FLAGS = {"method": "mve,linear", "stack": True, "refit": True, "conformal": True, "slice": "kind"}


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def zero_the_end(path):
    path.write_bytes(path.read_bytes()[:-64] + bytes(64))


def zero_the_middle(path):
    content = path.read_bytes()
    middle = len(content) // 3
    path.write_bytes(content[:middle] + bytes(64) + content[middle + 64 :])


def held_out_scores(summary):
    scores = {name: (item["best"]["test"], item["slices"]) for name, item in summary["methods"].items()}
    return scores, summary["refit"]


@pytest.fixture
def without_mlflow(monkeypatch):
    monkeypatch.setattr("sweep.results.tracker.Tracker._deliver", lambda tracker, last_round: None)


def test_every_derived_file_is_rebuilt_by_the_same_command(inline_sweep, without_mlflow, without_report):
    whole = inline_sweep(**FLAGS).summary
    shutil.copytree("out", "whole")
    names = [path.relative_to("whole") for path in Path("whole").glob("*/**/*.*")] + [Path("slices.parquet")]
    cases = [(truncate, ".safetensors"), (zero_the_end, ".safetensors"), (truncate, ".json")]
    cases += [(truncate, ".parquet"), (zero_the_middle, ".parquet"), (truncate, ".csv"), (Path.unlink, "")]
    for spoil, suffix in cases:
        for name in names:
            if str(name).endswith(suffix):
                spoil(Path("out", name))
        summary = inline_sweep(**FLAGS).summary
        assert (summary["errors"], held_out_scores(summary)) == ({}, held_out_scores(whole))
        for name in names:
            assert Path("out", name).read_bytes() == Path("whole", name).read_bytes(), (spoil, name)


def test_a_report_mends_what_it_can_and_marks_the_rest(inline_sweep, without_mlflow, cli):
    whole = inline_sweep(**FLAGS).summary
    winner = whole["best_method"]
    second, third = (name for name in whole["methods"] if name != winner)
    mendable = {
        path: path.read_bytes() for path in map(Path, ["out/trials.csv", f"out/{third}/predictions.csv"])
    }
    for name in (*mendable, "out/summary.json", "out/slices.parquet", f"out/{winner}/row_scores.parquet"):
        truncate(Path(name))
    zero_the_end(Path(f"out/{second}/model/weights.safetensors"))
    with pytest.raises(sweep.InputError, match="checksum"):
        sweep.load_model("out", second)

    status, printed, _ = cli("report", "out")

    summary = json.loads(Path("out/summary.json").read_text())
    assert (status, summary["errors"].keys()) == (0, {winner, second, "slices"})
    assert summary["methods"][winner]["best"]["test"] == whole["methods"][winner]["best"]["test"]
    assert all(path.read_bytes() == content for path, content in mendable.items())
    for text in (printed, Path("out/report.html").read_text()):
        assert f"{second}: its model is damaged" in text


@pytest.mark.parametrize("failing", ["mve", "linear"])
def test_a_methods_error_on_the_test_rows_spares_the_others(inline_sweep, cli, monkeypatch, failing):
    real = Predictor.scored_columns

    def scored_columns(predictor, *arguments):
        if predictor._saved.method == failing:
            raise ZeroDivisionError("on a test row")
        return real(predictor, *arguments)

    command = (
        "launch --data table.csv --target y --out out --method mve,linear --trials 1 --epochs 2 --folds 1"
    )
    command = [*command.split(), "--repeats", "1", "--refit", "--json"]
    [other] = {"mve", "linear"} - {failing}
    with monkeypatch.context() as patch:
        patch.setattr(Predictor, "scored_columns", scored_columns)
        status, out, _ = cli(*command)
    summary = json.loads(out)
    assert (status, list(summary["errors"])) == (1, [failing])
    assert summary["methods"][failing]["best"]["test"] is None
    assert summary["methods"][failing]["repeats"]["failed"] == 1
    assert summary["methods"][other]["best"]["test"] and summary["methods"][other]["best"]["model_uri"]
    page = Path("out/report.html").read_text()
    assert "ZeroDivisionError: on a test row" in page and "unfinished" not in page

    status, out, _ = cli(*command)
    assert (status, json.loads(out)["errors"]) == (0, {})


def test_a_model_that_cannot_be_trained_again_is_marked(inline_sweep, without_report, monkeypatch):
    def fit(*arguments):
        raise Diverged("this time")

    inline_sweep(**FLAGS)
    for name in ("mve", "stack", "refit"):
        truncate(next(Path("out", name).rglob("weights.safetensors")))
    monkeypatch.setattr("methods.mve.Mve.fit", fit)
    summary = inline_sweep(**FLAGS).summary
    assert {"mve", "stack"} <= summary["errors"].keys()
    assert "linear" not in summary["errors"]
    assert sweep.load_model("out", "linear").method == "linear"


def test_a_prediction_that_is_not_finite_is_marked(inline_sweep, without_mlflow, monkeypatch):
    real = Predictor.scored_columns

    def scored_columns(predictor, *arguments):
        columns = real(predictor, *arguments)
        return columns | {"mean": columns["mean"] * np.nan} if predictor._saved.method == "mve" else columns

    monkeypatch.setattr(Predictor, "scored_columns", scored_columns)
    assert list(inline_sweep(method="mve,linear", trials=1).summary["errors"]) == ["mve"]
    assert "not finite" in Path("out/report.html").read_text()
