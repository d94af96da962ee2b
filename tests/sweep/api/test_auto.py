import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweep
from sweep.planning.options import LaunchOptions
from sweep.planning.plan import draft_plan
from sweep.results.ledger import Ledger


def line(rows, seed=0):
    """Even in few rows, the noise has a std of 1."""
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, rows))
    return pd.DataFrame({"x": x, "y": 2 * x + (noise - noise.mean()) / noise.std()})


def plan_for(table, **flags):
    return draft_plan(LaunchOptions.from_keywords({"data": table, "target": "y"} | flags))


def test_with_no_method_the_folder_predicts_with_the_calibrated_stack(
    inline_sweep, without_report, table, capsys
):
    flags = {"method": None, "trials": 1, "epochs": 30, "folds": 2, "set": {"trees": 40}}
    summary = inline_sweep(**flags).summary
    assert "Their best models are stacked, and the stack is calibrated" in capsys.readouterr().err
    scores = {name: found["best"]["val"]["crps"] for name, found in summary["methods"].items()}
    assert scores.keys() == {"linear", "boosting", "deep_ensemble_gmm", "mc_dropout_gmm", "gp", "stack"}
    assert scores["stack"] == pytest.approx(min(scores.values()), rel=1e-4)
    assert json.loads(Path("out/stack/model/model.json").read_text())["calibration"]
    given, stack = (sweep.load_model("out", name).predict(table.head()) for name in ("auto", "stack"))
    np.testing.assert_allclose(given["upper"], stack["upper"], rtol=1e-4)


def test_it_fits_twenty_rows_in_this_process():
    model = sweep.fit(data=line(20), target="y", epochs=10, trials=1)
    new = line(500, seed=1)
    predicted = model.predict(new)
    assert np.sqrt(np.mean((predicted["mean"] - new["y"]) ** 2)) < 1.4
    assert new["y"].between(predicted["lower"], predicted["upper"]).mean() > 0.75


def test_the_recipe_and_the_split_follow_the_tables_size():
    short, longer, long = (plan_for(line(rows)) for rows in (500, 8000, 200_000))
    assert "gp" in short.spaces and "gp" not in longer.spaces
    assert [plan.dataset.options.folds for plan in (short, longer, long)] == [5, 5, 1]
    assert {name: len(rows) for name, rows in long.dataset.held_out.items()} == {
        "val": 20_000,
        "test": 20_000,
    }
    assert long.spaces["mve"].first_trial()["batch_size"] > 256


def test_the_users_flags_win_over_the_recipe():
    plan = plan_for(line(200_000), set={"batch_size": 64}, test_fraction=0.2)
    assert plan.spaces["mve"].first_trial()["batch_size"] == 64
    assert len(plan.dataset.held_out["test"]) == 40_000
    with pytest.raises(sweep.InputError, match="kernel is for gp"):
        plan_for(line(8000), set={"gp.kernel": "rbf"})


def test_a_time_budget_cuts_trials_short_and_is_not_spent_twice(inline_sweep, without_report, monkeypatch):
    """Each look at the clock moves it on, so the machine's speed does not matter."""
    began, looks = time.time(), iter(range(10**9))

    class Clock:
        @staticmethod
        def time():
            return began + next(looks)

    for module in (
        "sweep.planning.plan", "sweep.tuning.deadline", "methods.core.learner", "methods.boosting",
    ):  # fmt: skip
        monkeypatch.setattr(f"{module}.time", Clock)
    flags = {"method": "auto", "trials": None, "time_budget": "200s", "epochs": 5000}
    inline_sweep(**flags)
    ledger = Ledger.read(Path("out"))
    network = ledger.methods["deep_ensemble_gmm"].finished[0]
    assert network.state == "complete" and 5 < network.epochs < 100
    assert 100 < ledger.spent_seconds < 200
    inline_sweep(**flags)
    again = Ledger.read(Path("out"))
    assert [len(record.trials) for record in again.methods.values()] == [
        len(record.trials) for record in ledger.methods.values()
    ]
