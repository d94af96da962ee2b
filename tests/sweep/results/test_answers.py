"""What a sweep concludes, and the models it builds from the chosen ones."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sweep
from sweep.models.saved_model import SavedModel

pytestmark = pytest.mark.usefixtures("without_report")


@pytest.mark.parametrize("metric", ["rmse", "r2", "mace", "miscalibration_area", "interval_score"])
def test_versus_best_is_the_difference_of_test_scores(inline_sweep, metric):
    summary = inline_sweep(method="mve,linear", trials=1, metric=metric).summary
    winner, other = summary["methods"].values()
    assert winner["versus_best"] == {"difference": 0, "low": 0, "high": 0, "significant": False}
    versus = other["versus_best"]
    assert versus["difference"] == pytest.approx(
        other["best"]["test"][metric] - winner["best"]["test"][metric]
    )
    assert versus["low"] < versus["difference"] < versus["high"]


def test_warnings_name_a_leak_copies_a_small_test_set_and_under_coverage(inline_sweep, table):
    leaky = pd.concat([table, table.head(100)]).assign(answer=lambda frame: 2 * frame.y)
    flags = {
        "method": "deep_ensemble",
        "trials": 1,
        "set": "ensemble_size=1",
        "group": "",
        "calibrate": "none",
    }
    said = " ".join(inline_sweep(data=leaky, **flags).summary["warnings"])
    for words in (
        "'answer' looks like a leak",
        "copies in training",
        "too small to tell",
        "under-cover",
        "no noise term",
    ):
        assert words in said


def test_a_best_value_on_the_edge_of_its_range_is_pointed_out(inline_sweep, table):
    # What the training rows teach is false of the others, so the fewest trees are best.
    noise = table.assign(
        y=np.random.default_rng(0).normal(size=len(table)), part=["train", "val", "test"] * 100
    )
    noise.loc[noise.part == "train", "y"] = noise.a
    pins = [
        "shrinkage=0.2",
        "leaves=4",
        "leaf_rows=5",
        "feature_fraction=1",
        "row_fraction=1",
        "random_splits=false",
        "members=2",
    ]
    space = {"boosting": {"trees": {"low": 1, "high": 6, "log": True}}}
    summary = inline_sweep(
        data=noise, split_column="part", method="boosting", trials=8, metric="rmse", set=pins, space=space
    ).summary
    assert any("trees = 1 (bottom)" in warning for warning in summary["warnings"])
    assert summary["methods"]["boosting"]["default"]["gain"] > 0


def test_slices_abstention_and_ood_rows_match_the_predictions(inline_sweep, table, mlflow_runs):
    table["part"] = np.where(table.index < 150, "train", np.where(table.index < 270, "test", "ood"))
    inline_sweep(data=table, split_column="part", trials=1)
    rows = pd.read_csv("out/mve/predictions.csv").join(table[["a", "kind"]], on="row")
    test, threshold = rows[rows.split == "test"], rows["std"].median() + 1e-9
    flags = {"slice": ["kind", "a=-1,1"], "abstain_above": threshold}
    method = inline_sweep(data=table, split_column="part", trials=1, **flags).summary["methods"]["mve"]

    def rmse(part):
        return np.sqrt(np.mean((part.y - part["mean"]) ** 2))

    assert method["best"]["ood"]["rmse"] == pytest.approx(rmse(rows[rows.split == "ood"]))
    assert method["slices"]["kind"]["red"]["rmse"] == pytest.approx(rmse(test[test.kind == "red"]))
    assert method["slices"]["a"]["-1 to <1"]["rows"] == test.a.between(-1, 1).sum()
    kept = test[test["std"] <= threshold]
    assert method["best"]["test"]["retained_fraction"] == len(kept) / len(test)
    assert method["best"]["test"]["rmse_delta"] == pytest.approx(rmse(test) - rmse(kept))
    assert sum("ood_rmse" in run.data.metrics for run in mlflow_runs()) == 1


def test_storms_brings_its_categories_and_threshold():
    storms = sweep.load_data()
    winds = pd.Series(storms.held_out["test"].y).groupby(storms.slices["category"].array, observed=True)
    assert (winds.min()["TS"], winds.min()["H1"], winds.max()["H1"], storms.abstain_above) == (35, 65, 80, 9)


def test_the_pareto_front_holds_the_trials_that_none_dominates(inline_sweep):
    method = inline_sweep(trials=10, metric="crps,sharpness", no_early_stopping=True).summary["methods"][
        "mve"
    ]
    trials = pd.read_csv("out/trials.csv")
    undominated = [
        row.trial
        for row in trials.itertuples()
        if not ((trials.val_crps < row.val_crps) & (trials.val_sharpness < row.val_sharpness)).any()
    ]
    assert sorted(point["trial"] for point in method["pareto_front"]) == undominated
    assert method["pareto_front"][0]["trial"] == method["best"]["trial"]


def test_folds_are_scored_out_of_fold_and_mixed_for_new_rows(inline_sweep, table):
    table["site"] = table.index // 5
    flags = {"data": table, "group": "site", "folds": 3}
    best = inline_sweep(**flags, trials=1, calibrate="none").summary["methods"]["mve"]["best"]
    assert best["val"]["crps"] == pytest.approx(pd.read_csv("out/trials.csv").val_crps[0])
    data = sweep.load_data(**flags, target="y")
    assert pd.Series(data.folds).groupby(data.train.join(data.val).groups).nunique().max() == 1
    from sweep.models.model import Model

    saved = SavedModel.read(Path("out/mve/model"))
    folds = [Model(saved.of_fold(fold)).predict(table) for fold in range(3)]
    means, mixed = np.array([fold["mean"] for fold in folds]), sweep.load_model("out").predict(table)
    np.testing.assert_allclose(mixed["mean"], means.mean(0))
    np.testing.assert_allclose(mixed["epistemic_std"], means.std(0), atol=1e-9)


def test_conformal_gives_even_a_point_forecast_its_coverage(inline_sweep, table):
    rng = np.random.default_rng(0)
    big = pd.DataFrame({"a": rng.normal(size=4000)}).assign(
        y=lambda frame: frame.a + rng.exponential(size=4000)
    )
    summary = inline_sweep(
        data=big, method="deterministic,deep_ensemble", trials=1, epochs=2, conformal=True
    ).summary
    assert summary["methods"]["deep_ensemble"]["best"]["test_raw"]["coverage"] < 0.5
    for name, method in summary["methods"].items():
        assert method["best"]["test"]["coverage"] == pytest.approx(0.9, abs=0.05)
        half = sweep.load_model("out", name).predict(big, level=0.5, quantiles=[0.75])
        assert big.y.between(half.lower, half.upper).mean() == pytest.approx(0.5, abs=0.06)
        np.testing.assert_allclose(half["q0.75"], half.upper)


def test_conformal_fold_models_cover_their_validation_rows(inline_sweep):
    rng = np.random.default_rng(0)
    big = pd.DataFrame({"a": rng.normal(size=2000)}).assign(y=lambda frame: frame.a + rng.normal(size=2000))
    summary = inline_sweep(
        data=big, method="deep_ensemble", trials=1, epochs=2, conformal=True, folds=3
    ).summary
    assert summary["methods"]["deep_ensemble"]["best"]["val"]["coverage"] == pytest.approx(0.9, abs=0.05)


def test_the_stack_is_no_worse_than_its_members_on_validation_and_follows_them(inline_sweep, table):
    flags = {"method": "boosting,linear", "stack": True, "trials": 1}
    methods = inline_sweep(**flags).summary["methods"]
    assert methods["stack"]["best"]["val"]["crps"] <= min(
        methods[name]["best"]["val"]["crps"] for name in ("boosting", "linear")
    )
    from sweep.models.model import Model

    def raw_mean(name):
        return Model(SavedModel.read(Path("out", name, "model")).uncalibrated()).predict(table)["mean"]

    parts = SavedModel.read(Path("out/stack/model")).parts
    np.testing.assert_allclose(raw_mean("stack"), sum(part.weight * raw_mean(part.method) for part in parts))
    assert inline_sweep(**flags).summary["methods"]["stack"]["best"]["trial"] == 0
    assert "mve" in inline_sweep(trials=1).summary["methods"]["stack"]["best"]["config"]["candidates"]


def test_repeats_report_the_spread_and_refit_trains_on_more_rows(inline_sweep, table):
    summary = inline_sweep(trials=1, repeats=3, refit=True).summary
    repeats = summary["methods"]["mve"]["repeats"]
    assert (len(set(repeats["seeds"])), repeats["test"]["crps"]["std"] > 0) == (3, True)
    # Each of the train and val rows trains nine of ten models.
    assert sum(part.shape.rows for part in SavedModel.read(Path("out/refit")).parts) == 9 * (210 + 45)
    test = table.iloc[pd.read_csv("out/refit/predictions.csv").row]
    errors = sweep.load_model("out/refit").predict(test)["mean"] - test.y
    assert summary["refit"]["test"]["mae"] == pytest.approx(errors.abs().mean())
    ledger = Path("out/ledger.jsonl").read_bytes()
    assert inline_sweep(trials=1, repeats=3, refit=True).summary == summary
    assert Path("out/ledger.jsonl").read_bytes() == ledger


@pytest.mark.parametrize("transform", ["log", "log1p"])
def test_a_transformed_target_is_mapped_back_with_its_density(inline_sweep, table, transform):
    offset = transform == "log1p"
    skewed = table.assign(y=np.exp(table.y / 10 - 4) - offset)
    flags = {"trials": 1, "epochs": 20, "target_transform": transform, "calibrate": "none"}
    best = inline_sweep(data=skewed, target_kind="real", **flags).summary["methods"]["mve"]["best"]
    test = pd.read_csv("out/mve/predictions.csv").query("split == 'test'")
    low, high = np.log(test.lower + offset), np.log(test.upper + offset)
    lognormal = stats.lognorm((high - low) / 2 / stats.norm.ppf(0.95), -offset, np.exp((low + high) / 2))
    np.testing.assert_allclose(test.y, skewed.y[test.row])
    # A tail is reined in beyond the largest training target, so the moments come from a quadrature.
    found, exact = (
        test[["mean", "std"]].to_numpy(copy=True),
        np.column_stack([lognormal.mean(), lognormal.std()]),
    )
    found[:, 0], exact[:, 0] = found[:, 0] + offset, exact[:, 0] + offset
    is_clear = lognormal.sf(skewed.y.max()) < 1e-4
    assert is_clear.mean() > 0.4 and (found < 1.005 * exact).all()
    np.testing.assert_allclose(found[is_clear], exact[is_clear], rtol=5e-3)
    assert best["test"]["nll"] == pytest.approx(-lognormal.logpdf(test.y).mean())
