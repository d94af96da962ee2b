import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import sweep
from sweep.results.comparison import coverage_interval, paired_difference


@pytest.mark.parametrize("flag", ["weight", "target_std"])
@pytest.mark.parametrize("cell", ["-1", "", "heavy", "inf"])
def test_a_bad_weight_or_error_names_its_row(table, tmp_path, flag, cell):
    table["w"] = "1.5"
    table.loc[7, "w"] = cell
    table.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(sweep.InputError, match=r"'w'.* line 9"):
        sweep.load_data(tmp_path / "t.csv", target="y", **{flag: "w"})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"weight": "y"}, "is the target"),
        ({"target_std": "y"}, "is the target"),
        ({"target_std": -1}, "not negative"),
        ({"weight": "b", "features": ["a,b"]}, "'b' is the weight"),
        ({"series": "kind"}, "needs the rows' times"),
        ({"series": "kind", "time": "b", "group": "a"}, "never cuts a group"),
    ],
)
def test_roles_that_clash_are_refused(table, flags, message):
    with pytest.raises(sweep.InputError, match=message):
        sweep.load_data(table, target="y", **flags)


@pytest.mark.parametrize("light", [0, 1e-9, 1e-3])
def test_rows_of_weight_near_0_do_not_move_the_fit(table, light):
    wild = table[:100].assign(y=-1e9, a=1e4, kind="green", w=light)
    with pytest.warns(UserWarning, match=r"Dropped 100 row\(s\)"):
        weighted = sweep.fit(
            "linear", pd.concat([wild, table.assign(w=1.0)]), target="y", weight="w", folds=1
        )
    plain = sweep.fit("linear", table, target="y", folds=1)
    assert weighted.features == plain.features
    pd.testing.assert_frame_equal(weighted.predict(table), plain.predict(table), rtol=0.01, atol=0.01)


def test_linear_is_weighted_least_squares(table):
    table["w"], table["part"] = np.exp(table["a"]), np.where(table.index < 280, "train", "val")
    flags = {"features": ["a,b"], "split_column": "part", "calibrate": "none", "set": {"prior_scale": 1000}}
    found = sweep.fit("linear", table, target="y", weight="w", **flags).predict(table)["mean"]
    oracle = LinearRegression().fit(table[["a", "b"]][:280], table["y"][:280], table["w"][:280])
    np.testing.assert_allclose(found, oracle.predict(table[["a", "b"]]), atol=1e-4)


@pytest.mark.parametrize("method", ["linear", "gp", "svgp", "mve", "laplace"])
def test_known_errors_are_not_learnt_as_noise(method):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.normal(size=600), "error": rng.uniform(0, 2, 600)})
    rows["y"] = rows["a"] + rng.normal(0, np.hypot(0.3, rows["error"]))
    model = sweep.fit(method, rows, target="y", target_std="error", folds=1, epochs=20, calibrate="none")
    assert model.predict(rows[["a"]])["std"].mean() == pytest.approx(0.3, abs=0.1)


def test_a_method_that_would_learn_the_errors_is_refused_or_skipped(workdir, cli):
    flags = ("launch", "--data", "table.csv", "--target", "y", "--target-std", 0.1, "--dry-run", "--method")
    status, _, error = cli(*flags, "qr")
    assert (status, "qr cannot run" in error) == (2, True)
    assert "Skipping flow: it would learn" in cli(*flags, "all")[1]


def test_a_sweep_scores_with_weights_and_errors_and_notices_a_change(inline_sweep, table):
    table["w"], table["e"] = np.resize([1, 2, 5], len(table)), np.resize([0, 2.0], len(table))
    flags = {"data": table, "target": "y", "method": "linear", "trials": 1, "out": "out", "stack": True}
    result = inline_sweep(**flags, weight="w", target_std="e", slice=["kind"])
    assert set(result.summary["data"]["features"]) == {"a", "b", "kind"}
    test = pd.read_csv("out/linear/predictions.csv").query("split == 'test'")
    given, best = table.loc[test["row"]].set_axis(test.index), result.summary["methods"]["linear"]
    repeated = test.loc[test.index.repeat(given["w"])]
    errors = (repeated["y"] - repeated["mean"]).abs()
    assert best["best"]["test"]["mae"] == pytest.approx(errors.mean())
    assert best["slices"]["kind"]["red"]["mae"] == pytest.approx(
        errors.loc[given.index[given["kind"] == "red"]].mean()
    )
    true = sweep.load_model("out", "linear").predict(given[["a", "b", "kind"]])
    np.testing.assert_allclose(test["std"], np.hypot(true["std"], given["e"]), rtol=1e-6)
    with pytest.raises(sweep.InputError, match='--weight was "w" and is now not given'):
        inline_sweep(**flags, target_std="e")


def test_the_bootstrap_takes_a_weight_as_rows_that_stay_together():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"y": rng.normal(size=400), "mean": 0.0, "lower": -1.0, "upper": 1.0})
    rows = rows.assign(group=rows.index, weight=rng.integers(1, 4, 400).astype(float))
    repeated = rows.loc[rows.index.repeat(rows["weight"])].drop(columns="weight")
    found, expected = (paired_difference(own, own.assign(mean=0.5), "rmse") for own in (rows, repeated))
    assert found == pytest.approx(expected, rel=0.01)
    assert coverage_interval(rows) == pytest.approx(coverage_interval(repeated), abs=0.002)


def test_parallel_series_are_cut_and_resampled_at_the_same_times():
    from sweep.data.refit import for_refit

    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"shop_id": np.arange(30).repeat(60), "day": np.tile(np.arange(60), 30)})
    rows = rows.assign(x=rng.normal(size=1800), y=rng.normal(size=1800)).sample(frac=0.9, random_state=0)
    dataset = sweep.load_data(rows, target="y", time="day", series="shop_id")
    assert dataset.describe()["features"] == {"shop_id": "categorical", "x": "numeric"}
    test = dataset.held_out["test"]
    assert dataset.val.times.max() < test.times.min()
    for split in [*dataset.cv_splits(), *for_refit(dataset).cv_splits()]:
        assert split.train.times.max() < split.val.times.min()
        assert len(set(split.val.series)) == 30
    assert pd.Series(test.times).groupby(test.resampling_groups).nunique().tolist() == [3, 3, 3]


def test_score_takes_weights_and_errors(workdir, cli):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"y": rng.normal(size=50), "mean": 0.0, "std": 0.3, "w": rng.integers(0, 4, 50)})
    rows.to_csv("weighted.csv", index=False)
    rows.loc[rows.index.repeat(rows["w"])].assign(std=0.5).to_csv("repeated.csv", index=False)
    weighted = cli("score", "weighted.csv", "--weight", "w", "--target-std", 0.4, "--json")[1]
    assert json.loads(weighted) == pytest.approx(json.loads(cli("score", "repeated.csv", "--json")[1]))


def test_a_label_may_pass_the_true_values_bounds_by_its_error():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.uniform(0, 3, 300)})
    rows["y"] = rows["a"] + rng.normal(0, 0.5, 300)
    flags = {"target": "y", "bounds": "0,", "folds": 1}
    assert sweep.fit("linear", rows, target_std=0.5, **flags).predict(rows)["lower"].min() >= 0
    with pytest.raises(sweep.InputError, match="rules out"):
        sweep.load_data(rows, target_std=0.01, **flags)
    rounded = sweep.load_data(rows.round().abs(), target="y", target_std=0.3)
    assert rounded.target_scale.support.kind == "nonnegative"
