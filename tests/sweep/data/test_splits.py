import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sweep
from sweep.common.errors import InputError
from sweep.data.build import build_dataset, load_data
from sweep.data.folds import MOST_ROWS_FOR_FOLDS
from sweep.data.options import DataOptions
from sweep.models.model import Model
from sweep.tables.read import read_table


def plain(rows=200):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"a": rng.normal(size=rows), "y": rng.normal(size=rows)})


def series(rows=200):
    return plain(rows).assign(day=pd.date_range("2024-01-01", periods=rows)).sample(frac=1, random_state=0)


def mixes(count=100, replicates=3):
    return plain(count * replicates).assign(a=np.tile(plain(count).a, replicates))


def rows_of(dataset):
    return {"train": dataset.training.row} | {name: rows.row for name, rows in dataset.held_out.items()}


def crossing(dataset, labels):
    sets = [set(np.asarray(labels)[rows]) for rows in rows_of(dataset).values()]
    return sum(map(len, sets)) - len(set.union(*sets))


@pytest.mark.parametrize("seed", [0, 1, 42])
def test_the_split_does_not_undo_a_shuffle_with_the_same_seed(seed):
    frame = plain().assign(y=np.random.default_rng(seed).permutation(200))
    test = load_data(frame, target="y", seed=seed).held_out["test"]
    assert 70 < test.y.mean() < 130


@pytest.mark.parametrize(
    ("frame", "flags", "folds"),
    [
        (plain(20), {}, 5),
        (plain(), {}, 5),
        (plain(), {"folds": 1}, 1),
        (plain(5000), {}, 1),
        (plain().assign(part=["train", "test"] * 100), {"split_column": "part"}, 5),
        (plain().assign(part=["train", "train", "val", "test"] * 50), {"split_column": "part"}, 1),
        (plain().assign(site=np.arange(200) % 4), {"group": "site"}, 3),
        (plain().assign(site=np.arange(200).clip(150)), {"group": "site", "seed": 1}, 1),
    ],
)
def test_small_tables_get_folds(frame, flags, folds):
    dataset = load_data(frame, target="y", **flags)
    assert dataset.settings()["folds"] == len(list(dataset.cv_splits())) == folds
    assert len(list(dataset.fitted_splits())) == folds


def test_default_folds_pass_no_methods_limit_on_rows():
    from search_spaces import gp, hmc

    assert min(gp.MOST_ROWS, hmc.MOST_ROWS) >= MOST_ROWS_FOR_FOLDS


def test_under_folds_the_encoder_knows_the_val_rows_and_no_test_row():
    frame = plain().assign(kind=["red", "blue"] * 100)
    rows = rows_of(load_data(frame, target="y"))
    frame.loc[rows["val"][0], "kind"] = "green"
    frame.loc[rows["test"]] = [1e6, 1e6, "black"]
    spoilt = load_data(frame, target="y")
    assert_array_equal(spoilt.held_out["test"].row, rows["test"])
    assert spoilt.encoder.features[1].categories == ["blue", "green", "red"]
    assert spoilt.target_scale.mean == pytest.approx(frame.y.drop(rows["test"]).mean())


@pytest.mark.parametrize("folds", [None, 1])
def test_a_single_fit_spends_no_row_on_a_test_split(folds):
    dataset = build_dataset(plain(), DataOptions(target="y", folds=folds), cuts_test=False)
    assert dataset.describe()["splits"] == {"train": 170, "val": 30}


def test_the_only_date_column_splits_in_time_and_stays_a_feature():
    frame = series()
    dataset = load_data(frame, target="y")
    train, val, test = (frame.day.iloc[rows] for rows in rows_of(dataset).values())
    assert train.max() < val.min() <= val.max() < test.min()
    assert dataset.settings() == load_data(frame, target="y", time="day").settings()
    assert "day:sin(week)" in dataset.encoder.encoded_names
    new = pd.DataFrame({"a": [0, 99, 0], "day": ["2030-01-01", "2030-01-01", "2000-01-01"]})
    assert dataset.encoder.outside_training(read_table(new)).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("frame", "flags", "time"),
    [
        (series(), {"time": ""}, None),
        (series().assign(site=np.arange(200) % 20), {"group": "site"}, None),
        (series().rename(columns={"day": "DateOfBirth"}), {}, None),
        (series().assign(DOB=series().day), {}, "day"),
        (series().assign(sold=series().day), {}, None),
        (series().assign(sold=series().day), {"drop": "sold"}, "day"),
        (series(), {"drop": "day"}, "day"),
        (series().assign(at=["06:00", "18:00"] * 100), {}, "day"),
        (plain().assign(day=["2024-01-01", "2024-02-01"] * 100), {}, None),
        (series().assign(day=series().day[:100]), {}, None),
    ],
)
def test_which_tables_are_series(frame, flags, time):
    assert load_data(frame, target="y", **flags).options.time == time


def test_a_few_undated_rows_train_and_are_not_lost():
    dataset = load_data(series().assign(day=series().day[10:]), target="y")
    assert (dataset.options.time, dataset.dropped_rows) == ("day", 0)
    assert set(range(10)) <= set(dataset.training.row[dataset.folds[: len(dataset.train)] < 0])


@pytest.mark.parametrize("rows", [20, 57, 400])
def test_forward_folds_never_train_on_the_future(rows):
    dataset = load_data(series(rows), target="y", features="day")
    folds, (*fitted, final) = list(dataset.cv_splits()), dataset.fitted_splits()
    for fold, seen in zip(folds, fitted, strict=True):
        assert seen.train.x[:, 0].max() < fold.val.x[:, 0].min()
        # Only a tiny series lacks earlier rows to stop its models.
        assert seen.val.x[:, 0].max() < fold.val.x[:, 0].min() or rows < 100
    assert len(folds) > 1
    assert final.train.x[:, 0].max() == folds[0].val.x[:, 0].max() == dataset.val.x[:, 0].max()
    assert len(final.train) + len(final.val) == len(dataset.train) + len(dataset.val)
    assert len(final.train) > 3 * len(final.val)


def test_a_series_is_predicted_by_the_model_that_knows_its_latest_rows():
    frame = series().sort_values("day").assign(a=[0] * 180 + [1] * 20)
    frame["y"] += 50 * frame.a
    model = sweep.fit("linear", frame, target="y", time="day")
    assert_allclose(model.predict(frame.tail(3))["mean"], 50, atol=3)
    assert (Model(model._saved.of_fold(0)).predict(frame.tail(3))["mean"] < 10).all()


def test_no_forward_fold_stops_the_model_that_it_scores():
    frame = series().sort_values("day").assign(y=lambda frame: frame.a + 0.1 * frame.y)
    drifted = frame.assign(y=np.append(frame.y[:-40], frame.y[:-41:-1]))
    latest = [
        sweep.fit("mve", own, target="y", time="day", epochs=40, folds=2)._saved.of_fold(0)
        for own in (frame, drifted)
    ]
    assert_allclose(*(Model(saved.uncalibrated()).predict(frame)["mean"] for saved in latest), atol=1e-4)


def test_a_long_series_learns_from_its_latest_rows_too():
    frame = series(5000).sort_values("day").assign(a=[0] * 4700 + [1] * 200 + [0, 1] * 50)
    frame["y"] += 50 * frame.a
    assert load_data(frame, target="y").settings()["folds"] == 2
    model = sweep.fit("linear", frame, target="y", time="day")
    assert_allclose(model.predict(frame.tail(2))["mean"], [0, 50], atol=3)


def test_several_columns_make_one_time():
    frame = plain(96).assign(day=np.repeat(["2024-01-01", "2024-01-02"], 48), hour=np.arange(96) % 48)
    dataset = load_data(frame, target="y", time="Day, hour")
    assert dataset.held_out["test"].row.tolist() == list(range(82, 96))
    assert dataset.settings() == load_data(frame, target="y", time=["day", "hour"]).settings()
    assert "hour" in dataset.encoder.feature_names


def test_several_columns_make_one_group_unless_one_has_that_name():
    frame = plain().assign(site=np.arange(200) % 4, plot=np.arange(200) // 40)
    dataset = load_data(frame, target="y", group="site,plot")
    assert crossing(dataset, frame.site + 10 * frame["plot"]) == 0 < crossing(dataset, frame.site)
    assert dataset.encoder.feature_names == ["a"]
    frame["site,plot"] = np.arange(200) % 23
    assert crossing(load_data(frame, target="y", group="site,plot"), frame["site,plot"]) == 0


def test_replicates_stay_together_in_splits_and_folds():
    frame = mixes().assign(sample_id=np.arange(300), label=[f"s{n}x" for n in range(300)])
    dataset = load_data(frame, target="y")
    assert crossing(dataset, frame.a) == 0
    for fold in dataset.cv_splits():
        assert not set(fold.train.x[:, 0]) & set(fold.val.x[:, 0])
    assert crossing(load_data(frame, target="y", group=""), frame.a) > 0


@pytest.mark.parametrize("frame", [mixes(6, 30), mixes(25, 80), mixes(30, 10).astype({"a": "category"})])
def test_few_distinct_rows_are_split_at_random(frame):
    dataset = load_data(frame, target="y")
    assert dataset.train.groups is None
    assert "distinct" in dataset.notes[0]


def test_one_very_common_row_may_cross_splits():
    frame = pd.concat([mixes(), plain().assign(a=0.0)])
    dataset = load_data(frame, target="y")
    assert crossing(dataset, frame.a) == 2
    assert len(dataset.held_out["test"]) == pytest.approx(75, abs=2)


def test_an_own_split_may_cut_replicates():
    frame = mixes().assign(part=["train"] * 200 + ["test"] * 100)
    assert len(load_data(frame, target="y", split_column="part").held_out["test"]) == 100


def test_too_many_forward_folds_are_refused():
    with pytest.raises(InputError, match="too many"):
        load_data(series(30), target="y", folds=20)


def test_a_dry_run_shows_the_split_and_the_leaks(workdir, cli):
    series().assign(a=series().y).to_csv("table.csv", index=False)
    status, shown, _ = cli("launch", "--data", "table.csv", "--target", "y", "--method", "mve", "--dry-run")
    shown = " ".join(shown.split())
    assert status == 0
    for words in ("split by time 'day'", "5 forward folds", "'a' looks like a leak"):
        assert words in shown


@pytest.mark.filterwarnings("ignore:'day' dates the rows")
@pytest.mark.parametrize(("flags", "models"), [({}, 6), ({"time": ""}, 5), ({"folds": 1}, 1)])
def test_the_estimator_splits_like_a_sweep(flags, models):
    frame = series()
    regressor = sweep.UQRegressor("linear", **flags).fit(frame[["a", "day"]], frame.y)
    assert len(regressor.model_._saved.parts) == models


def test_a_series_is_stacked_and_refitted(inline_sweep, without_report):
    frame = series(120)
    summary = inline_sweep(data=frame, method="linear,mve", folds=2, trials=1, stack=True, refit=True).summary
    scored = pd.read_csv("out/stack/predictions.csv").query("split == 'test'")
    predicted = sweep.load_model("out", "stack").predict(frame.iloc[scored.row])
    assert_allclose(predicted["std"], scored["std"], rtol=1e-6)
    assert summary["predicts_with"] == "refit"
    assert sweep.load_model("out").predict(frame)["std"].between(0.5, 2).all()
