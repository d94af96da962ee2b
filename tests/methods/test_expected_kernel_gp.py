import numpy as np
import torch

from methods.core.batch import Batch
from methods.core.testing import MethodContract, as_trial_data, fit_method
from methods.expected_kernel_gp import ExpectedKernelGp
from search_spaces.expected_kernel_gp import ExpectedKernelGpConfig
from search_spaces.space import Shape


class TestExpectedKernelGp(MethodContract):
    name = "expected_kernel_gp"
    epochs = 2


def test_it_covers_on_a_steep_function(steep_scores):
    assert 0.82 <= steep_scores("expected_kernel_gp", 12)["coverage"] <= 0.98


@torch.no_grad()
def test_the_kernel_is_the_mean_over_draws_of_the_inputs():
    gp = ExpectedKernelGp(ExpectedKernelGpConfig(), Shape(4, 3, noisy=(0, 2)), 0)
    lengthscale = torch.tensor([0.6, 1.0, 1.7]).double()
    gp.prior.kernel.base_kernel.lengthscale, gp.prior.kernel.outputscale = lengthscale, 2.0
    torch.manual_seed(0)
    mean, std = torch.randn(4, 3).double() / 2, torch.rand(4, 3).double() * torch.tensor([1, 0, 1])
    first, second = (mean + std * torch.randn(2, 40_000, 4, 3)) / lengthscale
    sampled = 2 * torch.exp(-torch.cdist(first, second).square() / 2).mean(0)
    points, noise = gp.embed(Batch(mean, x_std=std))
    kernel = gp.covariance(points, points)
    np.testing.assert_allclose(kernel, sampled, atol=0.015)
    np.testing.assert_allclose(kernel.diagonal() + noise - gp.prior.noise_variance, 2)


def test_a_new_rows_mean_is_averaged_over_its_noise():
    unseen, rng = MethodContract.unseen, np.random.default_rng(0)
    fitted = fit_method("expected_kernel_gp", as_trial_data(unseen.x[:80], unseen.y[:80]), 5)
    # The second feature had no noise in training.
    x, std = np.array([[0.5, 1.0, 0.0]]), np.array([[0.3, 0.4, 0.0]])
    draws = rng.standard_normal((2000, 3))
    sampled = fitted.predict(x + std * np.concatenate([draws, -draws]))
    assert (sampled["propagated_std"] == 0).all()
    noisy = fitted.predict(x, x_std=std)
    np.testing.assert_allclose(noisy["mean"], sampled["mean"].mean(), atol=0.1)
    assert noisy["propagated_std"] > 0
    assert abs(noisy["mean"] - fitted.predict(x)["mean"]) > 0.3
