"""Which model a sweep's folder and MLflow hand over, and what is said of it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sweep
from sweep.data.refit import for_refit
from sweep.models.saved_model import SavedModel

REFIT = {"method": "linear", "trials": 1, "refit": True}


def assert_same_model(first, second, table):
    pd.testing.assert_frame_equal(first.predict(table), second.predict(table))


def predicting_runs(runs):
    return [run.info.run_id for run in runs if run.data.tags.get("predicts") == "true"]


def test_the_folder_and_mlflow_predict_with_the_refit(inline_sweep, table, cli, mlflow_runs, capsys):
    import mlflow

    summary = inline_sweep(**REFIT).summary
    said = "The folder predicts with the refit of linear; --method linear gives the tuned one."
    assert said in capsys.readouterr().err and said in Path("out/report.html").read_text()
    refit = summary["refit"]
    assert summary["predicts_with"] == "refit"

    assert cli("predict", "out", "--data", "table.csv", "--output", "new.csv")[0] == 0
    predicted = pd.read_csv("new.csv")
    test = predicted.iloc[pd.read_csv("out/refit/predictions.csv").row]
    assert refit["test"]["mae"] == pytest.approx((test["mean"] - test.y).abs().mean())
    assert_same_model(sweep.load_model("out", "linear"), sweep.load_model("out/linear"), table)
    assert not np.allclose(sweep.load_model("out", "linear").predict(table)["mean"], predicted["mean"])

    runs = mlflow_runs()
    (run,) = [run for run in runs if "refit_of" in run.data.tags]
    assert predicting_runs(runs) == [run.info.run_id] == [refit["run_id"]]
    assert run.data.metrics["test_crps"] == pytest.approx(refit["test"]["crps"])
    logged = mlflow.artifacts.download_artifacts(
        refit["model_uri"], tracking_uri=f"sqlite:///{Path.cwd()}/mlflow.db"
    )
    served = mlflow.pyfunc.load_model(logged).predict(table.drop(columns="y"))
    np.testing.assert_allclose(served[["mean", "upper"]], predicted[["mean", "upper"]])

    assert inline_sweep(**REFIT | {"refit": False}).summary == summary
    assert len(mlflow_runs()) == len(runs)


@pytest.mark.usefixtures("without_report")
def test_a_stale_or_lost_refit_is_not_handed_over(inline_sweep, table, mlflow_runs):
    inline_sweep(**REFIT, folds=1)
    summary = inline_sweep(method="gp", trials=1, folds=1).summary
    assert (summary["predicts_with"], "refit" in summary) == ("gp", False)
    assert "refit/ holds an earlier winner" in summary["warnings"][0]
    assert_same_model(sweep.load_model("out"), sweep.load_model("out/gp"), table)
    assert predicting_runs(mlflow_runs()) == [summary["methods"]["gp"]["best"]["run_id"]]

    summary = inline_sweep(method="gp", trials=1, folds=1, refit=True).summary
    assert {part.method for part in SavedModel.read(Path("out/refit")).parts} == {"gp"}
    assert predicting_runs(mlflow_runs()) == [summary["refit"]["run_id"]]

    Path("out/refit/model.json").unlink()
    with pytest.raises(sweep.InputError, match="has no refit of its winner"):
        sweep.load_model("out")
    inline_sweep(method="gp", trials=1, folds=1, refit=True)
    assert_same_model(sweep.load_model("out"), sweep.load_model("out/refit"), table)


@pytest.mark.usefixtures("without_report")
def test_a_refit_that_could_memorise_its_rows_keeps_an_honest_spread(inline_sweep):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2100, 30))).add_prefix("x")
    table["y"] = table.x0 + rng.normal(size=len(table))
    table["part"] = np.where(table.index < 100, "train", "test")
    summary = inline_sweep(data=table, split_column="part", trials=1, epochs=100, folds=1, refit=True).summary
    assert summary["refit"]["test"]["coverage"] == pytest.approx(0.9, abs=0.05)
    assert summary["refit"]["test"]["crps"] < summary["methods"]["mve"]["best"]["test"]["crps"]


@pytest.mark.usefixtures("without_report")
def test_a_stacks_refit_keeps_its_weights_and_is_calibrated_as_a_whole(inline_sweep):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=2300), "b": rng.uniform(-1, 1, 2300)})
    table["y"] = 3 * table.a + np.sign(table.b) + rng.normal(0, 0.3, 2300)
    table["part"] = np.where(table.index < 300, "train", "test")
    flags = {"method": "linear,boosting", "set": "trees=60", "stack": True, "folds": 2}
    summary = inline_sweep(**REFIT | flags, data=table, split_column="part").summary
    assert summary["refit"]["method"] == "stack"
    tuned, refit = (
        pd.DataFrame(map(vars, SavedModel.read(Path("out", name)).parts)).groupby("method").weight.sum()
        for name in ("stack/model", "refit")
    )
    pd.testing.assert_series_equal(tuned, refit)
    assert summary["refit"]["test"]["coverage"] == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("flags", [{}, {"folds": 1, "conformal": True}])
def test_in_time_the_refit_learns_the_latest_rows_and_claims_no_test_score(inline_sweep, mlflow_runs, flags):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=400), "a": rng.uniform(0, 1, 400)})
    # Only the test rows show what happens at a large `a`.
    table.loc[360:, "a"] += 2
    table["y"] = 10 * (table.a > 2) + rng.normal(size=400)
    summary = inline_sweep(**REFIT | flags, data=table).summary
    refit, tuned = (sweep.load_model("out", name).predict(table[360:]) for name in (None, "linear"))
    assert refit["mean"].mean() > 7 > 3 > tuned["mean"].mean()
    assert tuned.outside_training.all() and not refit.outside_training.any()

    assert summary["refit"]["test"] is None and not Path("out/refit/predictions.csv").exists()
    assert "no test score of its own" in summary["verdict"][-1]
    assert "tuned model&#39;s test CRPS" in Path("out/report.html").read_text()
    (run,) = [run for run in mlflow_runs() if "refit_of" in run.data.tags]
    assert run.data.metrics == {} and summary["refit"]["model_uri"] == f"runs:/{run.info.run_id}/model"
    assert inline_sweep(**REFIT | flags, data=table).summary == summary


def test_a_refits_folds_keep_groups_whole_and_leave_the_test_rows_out(table):
    data = sweep.load_data(table.assign(site=table.index // 5), target="y", group="site")
    refit = for_refit(data)
    splits = list(refit.cv_splits())
    assert len(splits) == 10
    assert sum(len(split.val) for split in splits) == len(data.train) + len(data.val)
    for split in splits:
        assert not set(split.train.groups) & {*split.val.groups, *data.held_out["test"].groups}


def test_a_refit_that_no_folds_allow_is_refused_before_any_trial(inline_sweep, table):
    table["site"] = np.select([table.index < 250, table.index < 255], [0, 1], 2)
    table["part"] = np.array(["train", "val", "test"])[table.site]
    with pytest.raises(sweep.InputError, match="--refit needs folds"):
        inline_sweep(**REFIT, data=table, group="site", split_column="part")
    assert not Path("out").exists()


def test_a_failed_refit_leaves_the_tuned_model_and_is_tried_again(inline_sweep, table, monkeypatch):
    inline_sweep(**REFIT | {"refit": False})
    with monkeypatch.context() as broken:
        broken.setattr("methods.linear.precision_by_evidence", lambda x, y: 1 / 0)
        summary = inline_sweep(**REFIT).summary
    assert summary["predicts_with"] == "linear" and "The refit failed" in summary["warnings"][0]
    assert_same_model(sweep.load_model("out"), sweep.load_model("out/linear"), table)
    assert inline_sweep(**REFIT).summary["predicts_with"] == "refit"


def test_raw_coverage_stands_beside_the_calibrated(inline_sweep, table, mlflow_runs, capsys):
    flags = {"method": "deep_ensemble", "trials": 1, "folds": 1}
    result = inline_sweep(**flags)
    printed = capsys.readouterr().err
    unchanged = inline_sweep(**flags, calibrate="none", out="raw").summary
    test = pd.read_csv("raw/deep_ensemble/predictions.csv").query("split == 'test'")
    raw = ((test.y - test["mean"]).abs() <= stats.norm.ppf(0.95) * test["std"]).mean()
    (row,) = result.leaderboard.itertuples()
    assert row.test_raw_coverage == pytest.approx(raw) and row.test_coverage > raw + 0.2
    assert re.search(rf"deep_ensemble .* {row.test_coverage:.1%} \[[\d., ]+\] +{raw:.0%}", printed)
    assert re.search(f"raw coverage.*>{raw:.1%}<", Path("out/report.html").read_text(), re.DOTALL)
    (run,) = [
        run
        for run in mlflow_runs()
        if run.info.run_id == result.summary["methods"]["deep_ensemble"]["best"]["run_id"]
    ]
    assert run.data.metrics["test_raw_coverage"] == pytest.approx(raw)
    assert f"held far too few test rows: deep_ensemble {raw:.0%}" in " ".join(result.summary["warnings"])
    assert "--calibrate auto corrects them" in unchanged["warnings"][0]


def test_a_users_files_beside_a_model_do_not_go_to_mlflow(inline_sweep, without_report):
    for folder in ("out/refit", "out/linear/model"):
        Path(folder).mkdir(parents=True)
        Path(folder, "notes.txt").write_text("mine")
    inline_sweep(method="linear", trials=1, refit=True)
    uploaded = [path.name for path in Path("mlruns").rglob("*")]
    # The method's model, the refit, and the refit again for the Models page.
    assert (uploaded.count("weights.safetensors"), uploaded.count("notes.txt")) == (3, 0)
