"""The target's kind: judged, stated, and obeyed by a fitted model."""

import numpy as np
import pandas as pd
import pytest

import sweep
from sweep.data.build import load_data
from sweep.data.refit import for_refit

RNG, ROWS = np.random.default_rng(0), 600
NORMAL = RNG.normal(size=ROWS)
JUDGED = {
    "errors": (NORMAL, "real", None, None),
    "a summer's temperatures": (20 + 5 * NORMAL, "real", None, None),
    "whole degrees": (np.round(20 + 5 * NORMAL), "real", None, None),
    "Fahrenheit": (np.round(99 - RNG.gamma(5, 4, ROWS)), "real", None, None),
    "years": (RNG.integers(1950, 2020, ROWS), "real", None, None),
    "densities": (1 - RNG.gamma(3, 0.002, ROWS), "real", None, None),
    "whole prices": (np.round(np.exp(12 + 0.4 * NORMAL)), "positive", 0, None),
    "waiting times": (RNG.exponential(9, ROWS), "positive", 0, None),
    "rain": (np.maximum(5 * NORMAL, 0), "nonnegative", 0, None),
    "whole hours": (np.round(np.maximum(900 * NORMAL, 0), -1), "nonnegative", 0, None),
    "visits": (RNG.negative_binomial(2, 0.3, ROWS), "count", 0, None),
    "ratings": (np.round(3.5 + NORMAL).clip(1, 5), "count", 1, 5),
    "yes or no": (1.0 * (NORMAL > 0), "count", 0, 1),
    "shares": (RNG.beta(2, 3, ROWS), "fraction", 0, 1),
    "percentages": (100 * RNG.beta(4, 0.7, ROWS), "positive", 0, 100),
    "marks": (100 * RNG.beta(5, 1.2, ROWS), "positive", 0, 100),
    "counts that fade out at 7": (
        np.repeat(range(8), [290, 580, 560, 390, 190, 80, 36, 17]),
        "count",
        0,
        None,
    ),
}


def table(y):
    return pd.DataFrame({"x": np.resize(NORMAL, len(y)) + RNG.normal(size=len(y)), "y": y})


def described(frame, **flags):
    found = load_data(frame, target="y", **flags).describe()
    return found["target_kind"], *found["bounds"]


@pytest.mark.parametrize("name", JUDGED)
def test_the_kind_is_judged(name):
    assert described(table(JUDGED[name][0])) == JUDGED[name][1:]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"target_kind": "real"}, ("real", None, None)),
        ({"target_kind": "count", "bounds": (None, 99.5)}, ("count", 0, 99)),
        ({"bounds": ",500"}, ("count", 0, 500)),
        ({"bounds": "-5,"}, ("real", -5, None)),
    ],
)
def test_flags_override_it(flags, expected):
    assert described(table(JUDGED["visits"][0]), **flags) == expected


@pytest.mark.parametrize(
    ("flags", "value"),
    [({"target_kind": "count"}, 2.5), ({"target_kind": "positive"}, 0), ({"bounds": "0,90"}, 91)],
)
def test_a_row_that_the_flags_rule_out_is_named(flags, value):
    frame = table(np.arange(1.0, 61))
    frame.loc[17, "y"] = value
    with pytest.raises(sweep.InputError, match=f"is {value} at row 17"):
        load_data(frame, target="y", **flags)


@pytest.mark.parametrize("bounds", ["5", "5,1", "0,5,5", "a,b", "nan,1"])
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(sweep.InputError, match="LOW,HIGH"):
        load_data(table(NORMAL), target="y", bounds=bounds)


def test_test_rows_do_not_judge_it_until_a_refit_learns_them():
    frame = table(JUDGED["waiting times"][0]).assign(day=np.arange(ROWS))
    frame.loc[ROWS - 1, "y"] = -1
    dataset = load_data(frame, target="y", time="day")
    assert dataset.target_scale.support.kind == "positive"
    assert for_refit(dataset).target_scale.support.kind == "real"


@pytest.mark.parametrize(
    ("method", "flags"),
    [
        ("linear", {"conformal": True, "target_transform": "log1p"}),
        ("linear", {"calibrate": "none", "input_std": {"x": 0.5}, "propagation": "monte_carlo"}),
        ("mve", {"epochs": 5, "folds": 2, "input_std": {"x": 0.5}, "propagation": "unscented"}),
    ],
)
def test_a_model_of_counts_predicts_counts(method, flags):
    model = sweep.fit(method, table(RNG.poisson(np.exp(NORMAL[:200]))), target="y", **flags)
    rows = pd.DataFrame({"x": [-6, 0, np.nan, 2]})
    found = model.predict(rows, quantiles=[0.01, 0.5], exceeds=[-1, 0, 0.5])
    counts = np.hstack([found[["lower", "upper", "q0.01", "q0.5"]], model.sample(rows, 20)])
    assert (counts >= 0).all() and not (counts % 1).any()
    assert (found["mean"] >= 0).all() and (found["p_above_-1"] == 1).all()
    pd.testing.assert_series_equal(found["p_above_0"], found["p_above_0.5"], check_names=False)
    parts = found[["epistemic_std", "aleatoric_std", "propagated_std"]]
    np.testing.assert_allclose(parts.pow(2).sum(axis=1), found["std"] ** 2)


def test_quantiles_are_not_ranked_by_a_gaussians_nll():
    with pytest.raises(sweep.InputError, match="no density"):
        sweep.fit("qr", table(NORMAL), target="y", metric="nll", calibrate="none")
