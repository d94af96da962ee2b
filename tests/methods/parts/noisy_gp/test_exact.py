"""What the exact Gaussian processes for noisy inputs share."""

from dataclasses import replace

import numpy as np
import pytest

from methods.core.testing import MethodContract, as_trial_data, fit_method
from search_spaces.catalog import all_methods
from search_spaces.space import Shape

NAMES = ["nigp", "expected_kernel_gp", "kl_kernel_gp", "heteroscedastic_gp"]
X, Y = MethodContract.unseen.x[:80], MethodContract.unseen.y[:80]


@pytest.mark.parametrize(
    ("name", "pins"),
    [
        ("nigp", {"kernel": "rbf"}),
        ("expected_kernel_gp", {}),
        *(("kl_kernel_gp", {"divergence": name}) for name in ("kl", "bhattacharyya", "wasserstein")),
    ],
)
def test_a_std_of_zero_gives_the_plain_gp(name, pins):
    fitted = fit_method(name, replace(as_trial_data(X, Y, x_std=0 * X), noisy=(0, 1, 2)), 3, **pins)
    plain = fit_method("gp", as_trial_data(X, Y), 1, kernel="rbf")
    prior = {key: value for key, value in fitted.method.state_dict().items() if key.startswith("prior.")}
    plain.method.import_state(plain.method.state_dict() | prior)
    new = MethodContract.unseen.x[-20:]
    for column in ("mean", "std"):
        np.testing.assert_allclose(fitted.predict(new)[column], plain.predict(new)[column], rtol=1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_a_few_enormous_stds_do_not_spoil_the_fit(name):
    std = np.full_like(X, 0.05)
    std[::13, 0] = 5000
    columns = fit_method(name, as_trial_data(X, Y, x_std=std), 6).predict(X, x_std=std)
    assert all(np.isfinite(values).all() for values in columns.values())
    assert columns["std"].max() < 5 * Y.std()
    assert np.median(np.abs(columns["mean"] - Y)) < 0.4 * Y.std()


@pytest.mark.parametrize("name", NAMES)
def test_what_cannot_run_is_refused_with_the_cure(name):
    config = all_methods()[name].config()
    assert config.constraint_violation(Shape(5000, 5, noisy=(0,))) is None
    assert "use svgp" in config.constraint_violation(Shape(5001, 5, noisy=(0,)))
    assert ("--input-std" in (config.constraint_violation(Shape(100, 5)) or "")) == ("kernel" in name)
