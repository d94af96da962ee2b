import numpy as np
import pytest
import torch
from scipy import stats

from methods.core.testing import MethodContract, as_trial_data, fit_method


class TestLatentCovariateGp(MethodContract):
    name = "latent_covariate_gp"
    epochs = 3


@pytest.fixture(scope="module")
def two_modes():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1.7, 1.7, 900)
    y = np.sin(2 * x) + rng.choice([-1.5, 1.5], 900) + rng.normal(0, 0.15, 900)
    return fit_method("latent_covariate_gp", as_trial_data(x[:600], y[:600]), 15), x[600:], y[600:]


def test_two_modes_are_captured_and_counted_as_noise(two_modes):
    fitted, x, y = two_modes
    assert fitted.score(x, y)["nll"] < stats.norm(scale=1.5).entropy() - 0.4
    columns = fitted.predict(x)
    assert columns["aleatoric_std"].mean() == pytest.approx(1.5, rel=0.15)
    assert columns["epistemic_std"].mean() < 0.4


@torch.no_grad()
def test_the_prediction_is_the_integral_over_the_latent_input(two_modes):
    method = two_modes[0].method
    latent = torch.linspace(-6, 6, 601).double()
    weights = (-latent.square() / 2).softmax(0)
    mean, variance = method.moments(torch.stack([0.3 + 0 * latent, latent], -1)[:, None])
    std = (variance + method.prior.noise_variance).sqrt()
    predictive = method.predict(torch.tensor([[0.3]]).double())
    for y in torch.linspace(-1.5, 1.5, 7):
        expected = weights @ torch.special.ndtr((y - mean) / std)
        torch.testing.assert_close(predictive.cdf(y), expected, atol=0.02, rtol=0)


def test_it_covers_a_steep_function_of_noisy_inputs(steep_scores):
    # With too few draws, the noise is overstated and the coverage is 98%.
    assert 0.82 <= steep_scores("latent_covariate_gp", 25)["coverage"] <= 0.97


def test_with_gaussian_noise_and_many_features_it_is_level_with_svgp():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 8))
    y = np.sin(2 * x[:, 0]) * x[:, 1] + np.abs(x[:, 2]) + rng.normal(0, 0.1, 900)
    latent, plain = (
        fit_method(name, as_trial_data(x[:400], y[:400]), 40).score(x[400:], y[400:])["crps"]
        for name in ("latent_covariate_gp", "svgp")
    )
    assert latent < 1.03 * plain
