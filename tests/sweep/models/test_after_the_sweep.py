import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweep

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
