from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.usefixtures("without_report")


def choices(folder):
    return pd.read_csv(f"{folder}/trials.csv").drop(columns=["seconds", "run_id"])


def test_spoiling_the_test_rows_changes_no_choice(inline_sweep, table):
    flags = {"method": "mve,linear", "trials": 7, "stack": True, "conformal": True, "refit": True}
    clean = inline_sweep(data=table, **flags).summary
    predictions = pd.read_csv("out/mve/predictions.csv")
    spoilt_table = table.copy()
    spoilt_table.loc[predictions.row[predictions.split == "test"], ["a", "b", "kind", "y"]] = [
        1e6,
        np.nan,
        "new",
        -1e6,
    ]
    spoilt = inline_sweep(data=spoilt_table, out="spoilt", **flags).summary
    pd.testing.assert_frame_equal(choices("spoilt"), choices("out"))
    assert spoilt["best_method"] == clean["best_method"]
    assert spoilt["methods"]["mve"]["best"]["test"]["rmse"] > 1e5
    for name in ("mve/model", "stack/model", "refit"):
        for file in ("model.json", "weights.safetensors"):
            assert Path("out", name, file).read_bytes() == Path("spoilt", name, file).read_bytes()


def test_rescaling_the_target_only_rescales_results(inline_sweep, table):
    plain, scaled = (
        inline_sweep(
            data=table.assign(y=shift + factor * table.y), method="bnn_vi", out=f"by{factor}"
        ).summary["methods"]["bnn_vi"]["best"]
        for shift, factor in ((0, 1), (5e4, 1000))
    )
    assert scaled["config"] == plain["config"]
    expected = {key: value * 1000 for key, value in plain["test"].items()}
    expected |= {key: plain["test"][key] for key in ("r2", "mace", "miscalibration_area", "coverage")}
    assert scaled["test"] == pytest.approx(expected | {"nll": plain["test"]["nll"] + np.log(1000)}, rel=1e-4)
    stds = ["std", "epistemic_std", "aleatoric_std"]
    first, second = (pd.read_csv(f"by{factor}/bnn_vi/predictions.csv")[stds] for factor in (1, 1000))
    np.testing.assert_allclose(second, 1000 * first, rtol=1e-3)


def test_a_diverged_trial_fails_alone_and_never_wins(inline_sweep, mlflow_runs):
    summary = inline_sweep(trials=6, sampler="random", space={"mve": {"lr": [0.01, 1e20]}}).summary
    trials = pd.read_csv("out/trials.csv")
    diverged = trials[trials.lr > 1]
    assert len(diverged)
    assert diverged.error.str.contains("Diverged").all()
    assert summary["methods"]["mve"]["best"]["config"]["lr"] == 0.01
    assert {run.info.run_id for run in mlflow_runs() if run.info.status == "FAILED"} == set(diverged.run_id)


def test_a_hopeless_method_stops_early_and_the_others_results_are_written(inline_sweep, cli, monkeypatch):
    def fit(*arguments):
        raise MemoryError("not enough memory")

    monkeypatch.setattr("methods.mve.Mve.fit", fit)
    arguments = "--method mve,linear --trials 6 --out out"
    status, _, error = cli(*f"launch --data table.csv --target y {arguments}".split())
    trials = pd.read_csv("out/trials.csv")
    assert (status, "mve stops early" in error) == (1, True)
    assert trials.groupby(["method", "state"]).size().to_dict() == {
        ("linear", "complete"): 6,
        ("mve", "failed"): 3,
    }
    assert trials.error.dropna().str.contains("memory").all()
    assert len(pd.read_csv("out/linear/predictions.csv")) == 90


def test_r2_is_maximised(inline_sweep):
    best = inline_sweep(trials=4, metric="r2").summary["methods"]["mve"]["best"]
    assert best["val"]["r2"] == pytest.approx(pd.read_csv("out/trials.csv").val_r2.max())


def test_a_time_budget_ends_the_search_with_the_trial_that_spends_it(inline_sweep):
    inline_sweep(trials=None, time_budget="0.5s")
    seconds = pd.read_csv("out/trials.csv").seconds
    assert seconds[:-1].sum() < 0.5 <= seconds.sum()


def test_the_search_avoids_what_cannot_run(inline_sweep):
    inline_sweep(method="bnn_vi", trials=8, epochs=1, set="stochastic_layers=hidden1")
    trials = pd.read_csv("out/trials.csv")
    assert (trials.depth >= 2).all()
    assert "failed" not in set(trials.state)
