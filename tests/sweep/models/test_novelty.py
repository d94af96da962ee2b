import base64

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from scipy import stats

import sweep
from sweep.data.novelty import fit_detector, share_below


def curved_table(rows, seed):
    """`b` follows `a` on a parabola, and `side` its sign, among 30 columns of several shapes."""
    rng = np.random.default_rng(seed)
    a = rng.uniform(-2, 2, rows)
    frame = pd.DataFrame({"a": a, "b": a**2 + rng.normal(0, 0.1, rows), "side": np.where(a < 0, "W", "E")})
    for at in range(30):
        frame[f"other{at}"] = (rng.normal, rng.lognormal, rng.poisson)[at % 3](size=rows)
    frame.loc[rng.random(rows) < 0.1, "other0"] = np.nan
    return frame.assign(pressure=1.5, site="Oslo", y=a + rng.normal(size=rows))


@pytest.fixture(scope="module")
def model():
    with pytest.warns(UserWarning):
        return sweep.fit("linear", curved_table(800, 0), target="y")


def test_fresh_rows_are_uniform_and_each_rows_novelty_is_its_own(model):
    fresh = curved_table(2000, 1)
    novelty = model.predict(fresh).novelty
    assert stats.kstest(novelty, "uniform").statistic < 0.07
    assert 0.02 < (novelty > 0.95).mean() < 0.08
    assert model.predict(fresh.iloc[[7, 3]]).novelty.tolist() == novelty[[7, 3]].tolist()


@pytest.mark.parametrize("cells", [{"a": 0.1, "b": 3.0, "side": "E"}, {"a": 1.5, "b": 2.25, "side": "W"}])
def test_values_that_never_came_together_are_flagged(model, cells):
    predicted = model.predict(curved_table(50, 2).assign(**cells))
    assert predicted.outside_training.mean() < 0.2
    assert predicted.novelty.min() > 0.97


def test_a_new_category_or_a_new_value_of_a_constant_is_as_novel_as_can_be(model):
    rows = curved_table(5, 3)
    usual = model.predict(rows).novelty
    assert usual.max() < 1
    for cells in ({"side": "N"}, {"pressure": 1.6}, {"site": "Bergen"}, {"pressure": "high"}):
        assert (model.predict(rows.assign(**cells)).novelty == 1).all()
    for same in (
        rows.assign(pressure="1,50", site="OSLO"),
        rows.assign(site=None),
        rows.drop(columns="site"),
    ):
        assert model.predict(same).novelty.equals(usual)


def test_a_row_off_a_wave_is_flagged():
    rng = np.random.default_rng(0)
    a = rng.uniform(0, 6 * np.pi, 1000)
    detector, quantiles = fit_detector(np.c_[a, np.sin(a) + rng.normal(0, 0.05, 1000)], np.arange(2), None)
    crests = np.pi * np.arange(0.5, 6)
    assert share_below(quantiles, detector.unusualness(np.c_[crests, -np.sin(crests) / 2])).min() > 0.95


def test_a_column_of_many_labels_is_judged_and_explained():
    rng = np.random.default_rng(0)
    shop, a = rng.integers(0, 120, 1500), rng.normal(size=1500)
    table = pd.DataFrame({"shop": [f"s{number}" for number in shop], "a": a, "y": a + 3 * np.sin(shop)})
    model = sweep.fit("linear", table[:1200], target="y", folds=1)
    assert 0.4 < model.predict(table[1200:]).novelty.mean() < 0.6
    assert model.predict(table[:3].assign(shop="new")).novelty.min() > 0.99
    by_shop = model.predict(table[:1200].assign(a=0))["mean"]
    explained = model.predict(table[:40], explain=True)
    np.testing.assert_allclose(explained.mean_from_shop, (by_shop - by_shop.mean())[:40], atol=0.1)


def test_a_sweeps_predictions_have_the_novelty_that_predict_gives(inline_sweep, without_report, table):
    table = table.assign(split=["train"] * 240 + ["test"] * 60, site=["Oslo"] * 299 + ["Bergen"])
    table.loc[298, "kind"] = "unseen"
    table.to_csv("table.csv", index=False)
    inline_sweep(method="linear", trials=1, split_column="split")
    scored = pd.read_csv("out/linear/predictions.csv").set_index("row").novelty
    np.testing.assert_allclose(scored, sweep.load_model("out").predict(table).novelty[scored.index])
    assert scored[298] == scored[299] == 1


def test_the_reference_is_small_and_holds_no_row_and_nothing_of_test_rows():
    table = curved_table(300, 4).assign(split=["train"] * 240 + ["test"] * 60)
    dataset = sweep.load_data(table, target="y", split_column="split")
    packed = base64.b64decode(dataset.reference.packed)
    assert len(packed) < 30_000
    stored = np.concatenate([own.ravel() for own in safetensors.numpy.load(packed).values()])
    assert np.isin(dataset.train.x[:, :2], stored.astype(np.float32)).mean() < 0.01
    table.loc[240:, ["a", "pressure"]] = 9.0
    assert (
        sweep.load_data(table, target="y", split_column="split").reference.packed == dataset.reference.packed
    )


def test_later_times_are_not_novel_and_a_users_own_novelty_is_kept(tmp_path, cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"year": np.arange(600) // 3, "step": np.arange(600) % 3, "novelty": rng.random(600)}
    )
    table["y"] = table.novelty + rng.normal(size=600)
    sweep.fit("linear", table[:400], target="y", time="year,step").save(tmp_path / "model")
    table[400:].to_csv(tmp_path / "new.csv", index=False)
    cli("predict", tmp_path / "model", "--data", tmp_path / "new.csv", "--output", tmp_path / "out.csv")
    predicted = pd.read_csv(tmp_path / "out.csv")
    assert 0.4 < predicted.novelty.mean() < 0.6
    np.testing.assert_allclose(predicted.input_novelty, table.novelty[400:])
