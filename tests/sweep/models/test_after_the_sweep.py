import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import sweep
from methods.core.calibration.forecasts import Forecasts
from methods.core.calibration.held_out import HeldOutForecasts
from methods.core.predictive.normal import Normal
from methods.running.stratified import stratified_columns
from search_spaces.target import UNSCALED

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def drawn(rows, seed, noise=1.0, first_day=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.uniform(-2, 2, rows), "b": rng.uniform(0, 4, rows)})
    return frame.assign(day=first_day + np.arange(rows), y=3 * frame.a + frame.b + rng.normal(0, noise, rows))


def coverage(predicted, y):
    return y.between(predicted.lower, predicted.upper).mean()


@pytest.fixture(scope="module")
def model():
    return sweep.fit("linear", drawn(400, 0), target="y", features="a,b")


@pytest.fixture
def saved(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model")


def test_check_exits_3_when_the_noise_changes_and_0_when_it_does_not(saved, model, cli):
    for noise, expected in ((1, 0), (3, 3), (0.3, 3)):
        new = drawn(500, 1, noise)
        new.to_csv("new.csv", index=False)
        status, out, _ = cli("check", "model", "--data", "new.csv", "--json")
        found = json.loads(out)
        assert (status, found["holds"]) == (expected, expected == 0)
        assert found["coverage"] == coverage(model.predict(new), new.y)
    assert model.score(new)["rmse"] == pytest.approx(found["rmse"])


def test_check_counts_the_rows_of_a_group_or_a_stretch_for_less(model):
    new = drawn(1000, 1, noise=0.05).assign(site=lambda frame: frame.day // 100)
    # Three misses in ten are no surprise, and 300 in 1,000 are.
    new["y"] += np.array([2.5, -2.5, 2.5, 0, 0.5, -0.5, 1, -1, 0.2, -0.2]).repeat(100)
    assert not model.check(new)["holds"]
    assert model.check(new, group="site")["holds"]
    assert model.check(new.sample(frac=1, random_state=0), time="day")["independent_rows"] < 50


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frame: frame.drop(columns="y"), "no labels"),
        (lambda frame: frame.assign(y=np.nan), "no labels"),
        (lambda frame: frame.assign(y=frame.y[:5]), "Too few rows"),
        (lambda frame: frame.drop(columns="b"), "'b'"),
    ],
)
def test_unusable_rows_are_refused_with_the_cause(saved, cli, change, cause):
    change(drawn(100, 1)).to_csv("new.csv", index=False)
    status, _, error = cli("check", "model", "--data", "new.csv")
    assert (status, cause in error) == (2, True)


def test_adapt_follows_the_time_column_through_a_shuffled_file_of_many_chunks(saved, cli, monkeypatch):
    model = sweep.fit("linear", drawn(300, 0), target="y", time="day")
    model.save("series")
    new = drawn(1200, 1, noise=3, first_day=300)
    expected = model.predict(new, adapt=True)
    assert 0.87 < coverage(expected, new.y) < 0.93
    new.assign(y=new.y[:900]).sample(frac=1, random_state=0).to_csv("new.csv", index=False)
    monkeypatch.setattr("sweep.tables.rows._CHUNK_CELLS", 1)
    assert cli("predict", "series", "--data", "new.csv", "--output", "p.csv", "--adapt")[0] == 0
    written = pd.read_csv("p.csv").sort_values("day")
    np.testing.assert_allclose(written[["lower", "upper"]][:901], expected[["lower", "upper"]][:901])
    assert written.upper.notna().all()


def test_suggest_keeps_the_candidates_columns_and_follows_the_goal(saved, model, cli):
    candidates = drawn(300, 1).drop(columns="y").assign(code=[f"{row:04d}" for row in range(300)])
    candidates.to_csv("all.csv", index=False)
    truth = 3 * candidates.a + candidates.b
    command = ("suggest", "model", "--candidates", "all.csv", "--goal", "max", "--output")
    assert cli(*command, "next.csv", "--count", "4")[0] == 0
    written = pd.read_csv("next.csv", dtype={"code": str})
    assert (len(written), written.code[0]) == (4, candidates.code[truth.idxmax()])
    assert model.suggest(candidates[::-1], "min", 2).index[0] == truth.idxmin()
    far = pd.concat([candidates, pd.DataFrame({"a": [9.0] * 3, "b": 2.0})], ignore_index=True)
    assert (model.suggest(far, "learn", 3).a == 9).tolist() == [True, False, False]
    assert cli(*command, "all.csv")[0] == cli(*command, "more.csv", "--count", "301")[0] == 2
    assert not Path("more.csv").exists()


def test_recalibrate_mends_noise_and_mean_twice_over_and_never_touches_the_old_model(saved, cli):
    def drifted(rows, seed):
        frame = drawn(rows, seed, noise=3)
        return frame.assign(y=frame.y + 40 + (3 * frame.a + frame.b) / 2)

    drifted(1500, 1).to_csv("new.csv", index=False)
    before = {path: path.read_bytes() for path in Path("model").iterdir()}
    Path("link").symlink_to("model")
    for out, expected in (("model", 2), ("model/new", 2), ("link", 2), ("new.csv", 2), ("second", 0)):
        assert cli("recalibrate", "model", "--data", "new.csv", "--out", out)[0] == expected
    with pytest.raises(sweep.InputError, match="old model"):
        sweep.load_model("model").recalibrate("new.csv", "model")
    assert {path: path.read_bytes() for path in Path("model").iterdir()} == before

    second, new = sweep.load_model("second"), drifted(3000, 2)
    predicted = second.predict(new, quantiles=[0.95])
    assert 0.87 < coverage(predicted, new.y) < 0.93
    assert (predicted["mean"] - new.y).std() == pytest.approx(3, rel=0.05)
    draws = second.sample(new[:3], 20_000)
    from_draws = [draws.mean(1), draws.std(1), np.quantile(draws, 0.95, axis=1)]
    np.testing.assert_allclose(predicted[["mean", "std", "q0.95"]][:3].T, from_draws, atol=0.2)
    pd.testing.assert_frame_equal(second.recalibrate("new.csv").predict(new[:9]), second.predict(new[:9]))


def by_site(rows, seed):
    frame = drawn(rows, seed, noise=0).drop(columns="day")
    frame["site"] = np.where(frame.index < 10, "rare", np.where(frame.index % 2, "calm", "wild"))
    return frame.assign(
        y=frame.y + np.random.default_rng(seed + 100).normal(0, np.where(frame.site == "wild", 4, 1))
    )


@pytest.mark.parametrize("how", ["fit", "conformal", "recalibrate"])
def test_calibrate_by_holds_within_each_value_and_falls_back_for_the_rest(model, how):
    rows, new = by_site(2000, 1), by_site(3000, 2)
    if how == "recalibrate":
        plain, own = model.recalibrate(rows), model.recalibrate(rows, calibrate_by="site")
    else:
        flags = {"target": "y", "conformal": how == "conformal", "folds": 2}
        plain, own = (sweep.fit("linear", rows, **flags, calibrate_by=by) for by in (None, "site"))
    predicted = own.predict(new)
    for site in ("calm", "wild"):
        assert 0.87 < coverage(predicted[new.site == site], new.y[new.site == site]) < 0.93
    others = new[:10].assign(site=["rare", "new"] * 5)
    pd.testing.assert_frame_equal(own.predict(others), plain.predict(others))
    with pytest.raises(sweep.InputError, match="'site'"):
        own.predict(new.drop(columns="site"))


def test_no_validation_row_calibrates_its_own_stratum():
    rng = np.random.default_rng(0)
    strata, folds, y = np.arange(200) % 2, np.arange(200) // 50, rng.normal(size=200)
    forecasts = Forecasts.of(Normal(torch.zeros(200), aleatoric=torch.ones(200)))
    changed = (folds == 0) & (strata == 0)
    before, after = (
        stratified_columns(HeldOutForecasts(forecasts, labels, folds, None), UNSCALED, strata, None)["upper"]
        for labels in (y, np.where(changed, 10 * y, y))
    )
    assert (before != after).tolist() == ((folds != 0) & (strata == 0)).tolist()


def visits(rows, seed, rate=1):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"a": rng.uniform(-1, 1, rows), "day": np.arange(rows) // 2, "shop": np.arange(rows) % 2}
    )
    return frame.assign(y=rng.poisson(rate * np.exp(frame.a)), w=rng.uniform(0.5, 2, rows))


def test_weighted_counts_in_parallel_series_pass_check_and_adapt_apart():
    model = sweep.fit("linear", visits(1200, 0), target="y", time="day", series="shop", weight="w")
    new = visits(3000, 1)
    found, predicted = model.check(new), model.predict(new)
    held = new.y.between(predicted.lower, predicted.upper)
    assert found["coverage"] == pytest.approx(np.average(held, weights=new.w))
    assert (found["coverage"] > 0.94, found["holds"]) == (True, True)

    busier = visits(600, 2, rate=4)
    ends = model.predict(busier, adapt=True)[["lower", "upper"]]
    assert ((ends >= 0) & (ends % 1 == 0)).all(axis=None)
    assert 0.87 < coverage(ends, busier.y) < 0.93
    other = model.predict(busier.assign(y=busier.y * busier.shop), adapt=True)[["lower", "upper"]]
    assert (other == ends).all(axis=1).groupby(busier.shop).all().tolist() == [False, True]


def test_several_targets_adapt_and_score_together_and_are_checked_apart(saved, cli):
    rows = drawn(200, 0).assign(z=lambda frame: 100 * frame.y)
    sweep.fit("linear", rows, target="y,z", features="a,b", folds=1).save("both")
    rows.to_csv("new.csv", index=False)
    assert cli("predict", "both", "--data", "new.csv", "--output", "p.csv", "--adapt")[0] == 0
    y, z = (json.loads(cli("score", "p.csv", "--target", name, "--json")[1]) for name in "yz")
    assert z["interval_width"] == pytest.approx(100 * y["interval_width"], rel=1e-3)
    status, _, error = cli("check", "both", "--data", "new.csv")
    assert (status, "one at a time" in " ".join(error.split())) == (2, True)
    assert cli("check", "both/z", "--data", "new.csv")[0] == 0
    with pytest.raises(AttributeError, match=r"models\[target\].check"):
        sweep.load_model("both").check(rows)
