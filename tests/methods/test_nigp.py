import numpy as np
import pytest
import torch

from methods.core.testing import MethodContract, as_trial_data, fit_method


class TestNigp(MethodContract):
    name = "nigp"
    epochs = 3


def test_it_covers_and_beats_the_plain_gp_on_a_steep_function(steep_scores):
    scores = steep_scores("nigp", 24)
    assert 0.82 <= scores["coverage"] <= 0.98
    assert scores["nll"] < steep_scores("gp", 24)["nll"] - 0.2


def test_input_noise_counts_by_the_squared_slope_up_to_the_cap():
    rng, unseen = np.random.default_rng(0), MethodContract.unseen
    data = as_trial_data(unseen.x[:100], unseen.y[:100], x_std=rng.uniform(0, 0.2, (100, 3)))
    fitted = fit_method("nigp", data, 6)
    x, std = unseen.x[-20:], rng.uniform(0, 0.5, (20, 3))
    std[0, 0] = 5000
    means = [[fitted.predict(x + sign * step)["mean"] for step in 1e-4 * np.eye(3)] for sign in (1, -1)]
    slopes = np.subtract(*means).T / 2e-4
    expected = np.linalg.norm(slopes * std.clip(max=1), axis=1)
    np.testing.assert_allclose(fitted.predict(x, x_std=std)["propagated_std"], expected, rtol=1e-5)


@torch.no_grad()
def test_training_rows_are_weighed_by_their_noise():
    unseen = MethodContract.unseen
    std = np.random.default_rng(0).uniform(0, 0.3, (100, 3))
    with torch.enable_grad():
        nigp = fit_method("nigp", as_trial_data(unseen.x[:100], unseen.y[:100], x_std=std), 30).method
    x, std, slopes = nigp.x, nigp.x_std, nigp.training_slopes
    # The slopes are those of the round before, so they have nearly settled.
    assert (slopes - nigp.slopes(x)).norm() < 0.15 * slopes.norm()
    kernel, offset = nigp.prior.kernel(x).to_dense(), nigp.prior.mean.constant
    noise = nigp.prior.noise_variance + (slopes * std).square().sum(1)
    expected = offset + kernel @ torch.linalg.solve(kernel + noise.diag(), nigp.y - offset)
    torch.testing.assert_close(nigp.predict_batch(nigp.training_rows).mean, expected)


def test_a_std_that_is_not_given_is_learnt():
    rng = np.random.default_rng(0)
    truth = rng.uniform(-3, 3, 250)
    y = np.sin(2 * truth) + 0.02 * rng.standard_normal(250)
    nigp = fit_method("nigp", as_trial_data(truth + 0.12 * rng.standard_normal(250), y), 60).method
    assert nigp.learnt_std.item() == pytest.approx(0.12, rel=0.25)
