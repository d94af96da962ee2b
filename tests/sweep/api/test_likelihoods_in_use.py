"""A likelihood for counts, on its way through a sweep and a saved model."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sweep
from methods.running import trial

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": RNG.uniform(-1.5, 1.5, 400)})
TABLE["y"] = RNG.negative_binomial(4, 4 / (4 + np.exp(1.5 + TABLE["a"])))
POINTS = pd.DataFrame({"a": np.linspace(-1, 1, 9)})
MEAN = np.exp(1.5 + POINTS["a"])
FLAGS = {"target": "y", "folds": 1, "epochs": 20}


def test_uncalibrated_counts_carry_input_noise_by_the_slope_of_their_mean():
    model = sweep.fit("mc_dropout_gmm", TABLE, calibrate="none", set="test_samples=8", **FLAGS)
    plain = model.predict(POINTS)
    np.testing.assert_allclose(plain["upper"], stats.nbinom(4, 4 / (4 + MEAN)).ppf(0.95), rtol=0.25, atol=1)
    slope = (model.predict(POINTS + 1e-3)["mean"] - plain["mean"]) / 1e-3
    for rule in ("taylor1", "monte_carlo"):
        noisy = model.predict(POINTS, input_std={"a": 0.05}, propagation=rule)
        np.testing.assert_allclose(noisy["propagated_std"], 0.05 * slope, rtol=0.1)
        assert (noisy[["lower", "upper"]] % 1 == 0).all(axis=None)
        assert noisy["lower"].min() >= 0


def test_the_ledger_names_the_likelihood_and_a_stack_mixes_it(inline_sweep):
    flags = {"method": "mve,boosting", "set": ["trees=30", "leaves=4"], "stack": True, "trials": 1}
    methods = inline_sweep(data=TABLE, **FLAGS | flags).summary["methods"]
    assert {methods[name]["best"]["config"]["likelihood"] for name in ("mve", "boosting")} == {
        "negative_binomial"
    }
    found = sweep.load_model("out", method="stack").predict(POINTS)
    np.testing.assert_allclose(found["mean"], MEAN, rtol=0.3)
    assert (found[["lower", "upper"]] % 1 == 0).all(axis=None)


@pytest.mark.parametrize("name", ["student_t", "mixture", "hurdle_negative_binomial"])
def test_folds_train_as_one_cohort(name, monkeypatch):
    monkeypatch.setattr(trial._Run, "_fit_alone", lambda *_: pytest.fail("the cohort broke up"))
    model = sweep.fit("mve", TABLE, set=f"likelihood={name}", **FLAGS | {"folds": 2})
    np.testing.assert_allclose(model.predict(POINTS)["mean"], MEAN, rtol=0.35)
