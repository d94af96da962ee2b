import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from methods.core.rows import TrialData
from sweep.common.errors import InputError
from sweep.data.build import build_dataset, load_data
from sweep.data.options import DataOptions


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "size": rng.normal(50, 5, 200),
            "plant": rng.choice(["north", "south"], 200),
            "y": rng.normal(30, 4, 200),
        }
    )


def split_of_rows(dataset, count=200):
    split = np.full(count, "train", object)
    for name, rows in dataset.held_out.items():
        split[rows.row] = name
    return split


def test_storms_brings_its_roles_and_flags_override_them():
    storms = load_data()
    summary = storms.describe()
    assert (storms.name, summary["rows"], round(summary["target_mean"], 2)) == ("storms", 20778, 50.07)
    assert list(summary["features"]) == ["year", "month", "day", "hour", "lat", "long", "pressure"]
    groups = [set(rows.groups) for rows in (storms.train, *storms.held_out.values())]
    assert sum(map(len, groups)) == len(set.union(*groups)) == 692

    other = load_data(target="Pressure", drop="year,hour", group="")
    assert other.encoder.feature_names == ["month", "day", "lat", "long"]
    assert other.train.groups is None


def test_rows_are_split_and_standardised(frame):
    frame.loc[[3, 8], "y"] = np.nan
    dataset = load_data(frame, target="y", test_fraction=0.25, folds=1)
    assert json.loads(json.dumps(dataset.describe())) == {
        "rows": 198,
        "dropped_rows": 2,
        "target": "y",
        "target_mean": pytest.approx(frame.y.mean()),
        "features": {"size": "numeric", "plant": "categorical"},
        "splits": {"train": 119, "val": 30, "test": 49},
        "target_kind": "real",
        "bounds": [None, None],
    }
    assert "Dropped 2" in dataset.notes[0]
    val, scale = dataset.held_out["val"], dataset.target_scale
    assert_array_equal(val.y, frame.y[val.row])
    assert_allclose(scale.mean + scale.std * dataset.val.y, val.y)
    for values in (dataset.train.y, dataset.train.x[:, 0]):
        assert_allclose([values.mean(), values.std()], [0, 1], atol=1e-5)
    assert type(dataset.for_trials()) is TrialData


def test_spoiling_held_out_rows_changes_nothing_learnt(frame):
    frame["flat"] = 1.0
    frame.loc[::7, "size"] = np.nan
    clean = load_data(frame, target="y", folds=1)
    frame.loc[split_of_rows(clean) != "train"] = [1e6, "new", -1e6, 5.0]
    spoilt = load_data(frame, target="y", folds=1)
    assert_array_equal(split_of_rows(spoilt), split_of_rows(clean))
    assert (spoilt.encoder, spoilt.target_scale) == (clean.encoder, clean.target_scale)
    assert spoilt.column_roles["flat"] == "left out: constant in training"
    assert_array_equal(spoilt.train.x, clean.train.x)


def test_time_order_keeps_equal_times_together(frame):
    days = np.random.default_rng(1).integers(0, 40, 200)
    frame["day"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y")
    dataset = load_data(frame, target="y", time="day")
    train, val, test = (days[split_of_rows(dataset) == name] for name in ("train", "val", "test"))
    assert train.max() < val.min() <= val.max() < test.min()
    assert dataset.column_roles["day"] == "time, date"


def test_groups_in_time_go_by_their_first_row(frame):
    frame["patient"], frame["t"] = np.arange(200) % 20, np.arange(200)
    split = split_of_rows(load_data(frame, target="y", group="patient", time="t"))
    assert set(frame.patient[split == "test"]) == {17, 18, 19}
    assert set(frame.patient[split == "val"]) == {14, 15, 16}


def test_an_own_split_is_kept_and_val_is_cut_from_train(frame):
    frame["part"] = ["Train "] * 160 + ["TEST"] * 30 + ["ood"] * 10
    frame["site"] = np.arange(200) // 2
    dataset = load_data(frame, target="y", split_column="part", group="site")
    assert dataset.describe()["splits"] == {"train": 136, "val": 24, "test": 30, "ood": 10}
    assert dataset.held_out["test"].row.tolist() == list(range(160, 190))
    assert not set(dataset.train.groups) & set(dataset.val.groups)
    with pytest.raises(InputError, match="several splits"):
        load_data(frame, target="y", split_column="part", group="plant")


def test_identifiers_and_sentinels_are_pointed_out(frame, tmp_path):
    frame["sample_id"], frame["code"] = np.arange(200) + 7, [f"s{n}x" for n in range(200)]
    frame.loc[::10, "size"] = -999
    frame.to_csv(tmp_path / "t.csv")
    dataset = load_data(tmp_path / "t.csv", target="y")
    assert dataset.encoder.feature_names == ["size", "plant"]
    assert "'Unnamed: 0', 'sample_id', 'code'" in " ".join(dataset.notes)
    assert "--missing -999" in " ".join(dataset.notes)
    assert load_data(frame, target="y", features="sample_id").encoder.feature_names == ["sample_id"]


def test_names_may_hold_commas(frame):
    frame.columns = ["size, m", "plant", "y (MPa, dry) "]
    dataset = load_data(frame, target="y (mpa, dry)", features="size, m,plant")
    assert (dataset.target, dataset.encoder.feature_names) == ("y (MPa, dry)", ["size, m", "plant"])


def test_settings_follow_content_and_flags_but_not_the_path(frame, tmp_path):
    class MoreOptions(DataOptions):
        trials: int = 3

    for name in ("a.csv", "b.csv"):
        frame.to_csv(tmp_path / name, index=False)
    first = load_data(tmp_path / "a.csv", target="y").settings()
    assert (
        json.loads(json.dumps(first)) == build_dataset(tmp_path / "b.csv", MoreOptions(target="Y")).settings()
    )
    frame.loc[0, "size"] = 1
    frame.to_csv(tmp_path / "a.csv", index=False)
    second = load_data(tmp_path / "a.csv", target="y", val_fraction=0.2).settings()
    assert [flag for flag in first if first[flag] != second[flag]] == ["data", "val-fraction"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"target": None}, "--target.*size, plant, y"),
        ({"target": "sise"}, "Did you mean 'size'"),
        ({"target": "plant"}, "holds text"),
        ({"target": "y,size"}, "Name one column"),
        ({"target": ["y", "size"]}, "Name one column"),
        ({"features": "size,y"}, "is the target"),
        ({"drop": "size,plant"}, "no column to predict"),
        ({"group": "plant"}, "only 2 distinct"),
        ({"time": "plant"}, "dates or numbers"),
        ({"split_column": "plant"}, "train, val, test or ood"),
        ({"val_fraction": 0.5, "test_fraction": 0.5}, "no rows for training"),
        ({"val_fraction": 2}, "less than 1"),
        ({"separator": "ab"}, "one character"),
        ({"grup": "plant"}, "Did you mean 'group'"),
    ],
)
def test_wrong_flags_are_refused(frame, flags, message):
    with pytest.raises(InputError, match=message):
        load_data(frame, **{"target": "y"} | flags)


def test_unusable_tables_are_refused(frame):
    with pytest.raises(InputError, match="constant"):
        load_data(frame.assign(y=0.1), target="y")
    with pytest.raises(InputError, match="Too few rows"):
        load_data(frame.head(19), target="y")
    with pytest.raises(InputError, match="Dropped 200"):
        load_data(frame.assign(y=np.nan), target="y")
    worded = frame.assign(size=["broken", *frame["size"][1:]])
    with pytest.raises(InputError, match=r"'broken'.*--categorical 'size'"):
        load_data(worded, target="y")


def test_loading_imports_nothing_slow():
    code = "import sys, sweep.tables.text; assert 'pandas' not in sys.modules; import sweep.data.dataset; "
    code += "assert not {'torch', 'ray', 'sklearn', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
