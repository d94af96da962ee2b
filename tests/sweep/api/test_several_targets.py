import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweep
from sweep.common.target_folders import folder_names


@pytest.fixture
def two_targets(workdir, table):
    table = table.assign(z=(100 - 5 * table["b"] + np.sin(table.index)).mask(table.index % 4 == 0))
    table.loc[table.index % 7 == 0, "y"] = np.nan
    table.to_csv("table.csv", index=False)
    return table


def test_several_targets_share_a_split_a_launch_and_a_prediction(two_targets, inline_sweep, cli):
    launch = ("launch", "--data", "table.csv", "--method", "linear", "--trials", 1, "--out", "out", "--json")
    assert cli(*launch, "--target", "y,z", "--dry-run")[0] == 0
    assert not Path("out").exists()
    status, printed, _ = cli(*launch, "--target", "y,z")
    assert status == 0
    rows = {}
    for target, summary in json.loads(printed)["targets"].items():
        assert summary == json.loads(Path("out", target, "summary.json").read_text())
        assert set(summary["data"]["features"]) == {"a", "b", "kind"}
        assert summary["data"]["rows"] == two_targets[target].count()
        rows[target] = pd.read_parquet(f"out/{target}/linear/row_scores.parquet").set_index("row")["split"]
    both = pd.concat(rows, axis=1).dropna()
    assert len(both) == len(two_targets.dropna())
    assert (both["y"] == both["z"]).all()

    ledger = Path("out/z/ledger.jsonl").read_text()
    result = inline_sweep(target=["z", "y"], method="linear", trials=1, folds=None, epochs=None)
    assert result.leaderboard[["target", "method"]].to_numpy().tolist() == [["z", "linear"], ["y", "linear"]]
    assert Path("out/z/ledger.jsonl").read_text() == ledger
    for changed, reason in (("y", "several targets"), ("y,a", "holds the targets")):
        status, _, error = cli(*launch, "--target", changed)
        assert (status, reason in error) == (2, True)
    Path("out/z/report.html").unlink()
    assert cli("report", "out")[0] == 0
    assert Path("out/z/report.html").exists()

    two_targets[["a", "b", "kind"]].to_csv("new.csv", index=False)
    assert cli("predict", "out", "--data", "new.csv", "--output", "p.csv", "--quantiles", 0.1)[0] == 0
    written, loaded = pd.read_csv("p.csv"), sweep.load_model("out").predict("new.csv")
    for target in ("y", "z"):
        alone = sweep.load_model(f"out/{target}").predict("new.csv", quantiles=[0.1])
        np.testing.assert_allclose(written[f"{target}_q0.1"], alone["q0.1"])
        np.testing.assert_allclose(loaded[f"{target}_lower"], alone["lower"])


def test_each_target_may_have_its_own_errors(two_targets):
    rows = two_targets.assign(z_error=np.linspace(0, 1, len(two_targets)))
    with pytest.warns(UserWarning, match="Dropped"):
        models = sweep.fit("linear", rows, target="y,z", target_std=",z_error", folds=1)
    assert models.features == ["a", "b", "kind"]
    models.save("saved")
    roles = [json.loads(Path("saved", name, "model.json").read_text())["roles"] for name in "yz"]
    assert [own["target_std"] for own in roles] == [None, "z_error"]
    for copy in (sweep.load_model("saved"), pickle.loads(pickle.dumps(models))):
        pd.testing.assert_frame_equal(copy.predict(rows), models.predict(rows))


def test_a_column_whose_name_holds_a_comma_wins(table):
    assert sweep.load_data(table.rename(columns={"y": "a,b"}), target="a,b").target == "a,b"


def test_any_target_has_a_safe_folder_of_its_own(tmp_path):
    targets = [
        "wind (kt)",
        "..",
        "../up",
        "/root",
        "km/h",
        "km_h",
        "Y",
        "y",
        "ledger.jsonl",
        "é" * 300,
        "a\0",
    ]
    names = folder_names(targets)
    assert names["wind (kt)"] == "wind (kt)"
    for name in names.values():
        (tmp_path / name).mkdir()
    assert len({path.name.casefold() for path in tmp_path.iterdir()}) == len(targets)


def test_the_estimator_takes_weights_and_several_targets():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    y = x * [1, -3] + rng.normal(0, 0.1, (200, 2)) + 2 * (np.arange(200) % 2)[:, None]
    estimator = sweep.UQRegressor("linear", folds=1).fit(x, y, sample_weight=np.resize([1, 0.01], 200))
    mean, std, interval = estimator.predict(x, return_std=True, return_interval=0.9)
    assert (std.shape, interval.shape) == ((200, 2), (200, 2, 2))
    assert np.abs(mean - x * [1, -3]).mean(0) == pytest.approx([0, 0], abs=0.08)
