import numpy as np
import pandas as pd
import pytest

from sweep.common.errors import InputError
from sweep.planning.options import LaunchOptions
from sweep.planning.plan import draft_plan
from sweep.results.migration import FORMAT_1_DEFAULTS

RNG = np.random.default_rng(0)
AMOUNTS = RNG.gamma(1.0, size=200)
TARGETS = {
    "real": RNG.normal(size=200),
    "positive": AMOUNTS,
    "zeros": AMOUNTS * (AMOUNTS > 0.4),
    "count": RNG.poisson(3 * AMOUNTS),
    "fraction": RNG.beta(2, 1, 200),
    "closed": RNG.normal(0.5, 0.4, 200).clip(0, 1),
}
GENERAL = "gaussian student_t mixture"


def space_of(target, defaults=None, method="mve", **flags):
    data = pd.DataFrame({"x": np.linspace(0, 1, 200) ** 2, "y": TARGETS[target]})
    options = LaunchOptions.from_keywords({"data": data, "target": "y", "method": method} | flags)
    return draft_plan(options, defaults).spaces[method]


@pytest.mark.parametrize(
    ("target", "flags", "searched"),
    [
        ("real", {}, GENERAL),
        ("positive", {}, f"gamma lognormal {GENERAL}"),
        ("zeros", {}, f"hurdle_gamma hurdle_lognormal {GENERAL}"),
        ("count", {}, f"negative_binomial hurdle_negative_binomial {GENERAL}"),
        ("fraction", {}, f"beta {GENERAL}"),
        ("closed", {}, f"hurdle_beta {GENERAL}"),
        ("positive", {"target_transform": "log"}, "gaussian mixture"),
        ("positive", {"target_std": "0.01"}, "gaussian mixture"),
        ("positive", {"method": "bnn_vi", "set": "noise_std=1"}, "gaussian"),
        ("count", {"method": "svgp"}, "negative_binomial gaussian student_t"),
        ("zeros", {"method": "svgp"}, "gaussian student_t"),
        ("count", {"defaults": FORMAT_1_DEFAULTS}, "gaussian"),
    ],
)
def test_the_search_keeps_to_what_suits_the_target_and_starts_from_the_first(target, flags, searched):
    space = space_of(target, **flags)
    assert list(space.searches["likelihood"].values) == searched.split()
    assert space.first_trial()["likelihood"] == searched.split()[0]


@pytest.mark.parametrize(
    ("target", "flags", "advice"),
    [
        ("real", {"set": "likelihood=gamma"}, "not for a real target"),
        ("zeros", {"set": "likelihood=gamma"}, "use hurdle_gamma"),
        ("positive", {"set": "likelihood=hurdle_gamma"}, "use gamma"),
        ("positive", {"set": "likelihood=beta"}, "two bounds"),
        (
            "zeros",
            {"space": {"mve": {"likelihood": ["gaussian", "negative_binomial"]}}},
            "--target-kind count",
        ),
        ("closed", {"set": "likelihood=hurdle_gamma"}, "no upper bound"),
        ("positive", {"set": "likelihood=gamma", "target_transform": "log"}, "--target-transform"),
        ("real", {"set": "likelihood=student_t", "target_std": "0.1"}, "--target-std"),
        ("real", {"method": "bnn_vi", "set": ["likelihood=student_t", "noise_std=1"]}, "noise_std"),
    ],
)
def test_a_likelihood_that_does_not_suit_is_refused_with_the_way_out(target, flags, advice):
    with pytest.raises(InputError, match=advice):
        space_of(target, **flags)
