"""Calibration through the platform: in trials, saved models, stacks and refits."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweep

pytestmark = pytest.mark.usefixtures("without_report")


def skewed(rows, seed):
    rng = np.random.default_rng(seed)
    a = rng.normal(size=rows)
    return pd.DataFrame({"a": a, "y": a + rng.exponential(size=rows)})


@pytest.mark.parametrize("conformal", [False, True])
def test_each_tail_holds_under_skewed_noise(conformal):
    new = skewed(10_000, seed=1)
    model = sweep.fit("linear", skewed(3000, seed=0), target="y", conformal=conformal)
    found = model.predict(new, quantiles=[0.05, 0.95], exceeds=2)
    assert (new.y < found["q0.05"]).mean() == pytest.approx(0.05, abs=0.02)
    assert (new.y < found["q0.95"]).mean() == pytest.approx(0.95, abs=0.02)
    assert found["p_above_2"].mean() == pytest.approx((new.y > 2).mean(), abs=0.015)
    draws = model.sample(new.head(3), 20_000)
    np.testing.assert_allclose(draws.std(1), found["std"].head(3), rtol=0.04)
    np.testing.assert_allclose(np.quantile(draws, 0.05, axis=1), found["q0.05"].head(3), atol=0.02)


@pytest.mark.parametrize("flags", [{"folds": 1}, {"folds": 3}, {"folds": 3, "time": "day"}], ids=str)
def test_a_spread_with_no_noise_term_is_calibrated_and_its_raw_scores_are_kept(inline_sweep, flags):
    table = skewed(2000, seed=0).assign(day=np.arange(2000))
    flags = flags | {"data": table, "features": "a", "method": "deep_ensemble", "trials": 1, "epochs": 2}
    best = inline_sweep(**flags).summary["methods"]["deep_ensemble"]["best"]
    published = inline_sweep(**flags, calibrate="none", out="none").summary["methods"]["deep_ensemble"][
        "best"
    ]

    assert best["test_raw"] == published["test"] == published["test_raw"]
    assert best["test_raw"]["coverage"] < 0.5
    assert best["test"]["coverage"] == pytest.approx(0.9, abs=0.05)
    # The trial was chosen on the calibrated score that the saved model then gives.
    assert pd.read_csv("out/trials.csv")["val_crps"][0] == pytest.approx(best["val"]["crps"], rel=1e-6)
    assert best["val"]["crps"] < published["val"]["crps"]


def test_a_stack_its_repeats_and_its_refit_are_calibrated(inline_sweep):
    flags = {"method": "deep_ensemble,mc_dropout", "stack": True, "refit": True, "repeats": 1, "folds": 2}
    summary = inline_sweep(data=skewed(1500, seed=0), trials=1, epochs=8, **flags).summary
    assert summary["methods"]["mc_dropout"]["repeats"]["test"]["coverage"]["mean"] > 0.8
    new = skewed(2000, seed=1)
    for folder in ("out/stack", "out/refit"):
        found = sweep.load_model(folder).predict(new)
        assert new.y.between(found.lower, found.upper).mean() == pytest.approx(0.9, abs=0.04), folder


def test_conformal_sets_no_rows_aside_where_there_are_folds(inline_sweep):
    splits = inline_sweep(method="linear", trials=1, conformal=True, folds=None).summary["data"]["splits"]
    scores = json.loads(Path("out/linear/model/model.json").read_text())["conformal"]["by_fold"]
    assert "calibration" not in splits
    assert (len(scores), sum(map(len, scores))) == (5, splits["train"] + splits["val"])
