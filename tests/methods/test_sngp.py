import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct

from methods.core.batch import Batch
from methods.core.loss import average
from methods.core.testing import MethodContract, fit_method
from methods.sngp import Sngp
from search_spaces.sngp import SngpConfig
from search_spaces.space import Shape


class TestSngp(MethodContract):
    name = "sngp"
    epochs = 25


def test_the_features_products_near_the_rbf_kernel():
    sngp = Sngp.build(SngpConfig(random_features=4096, lengthscale=3.0, width=4), Shape(30, 1), seed=0)
    hidden = 2 * torch.randn(20, 4, generator=torch.Generator().manual_seed(0))
    features = sngp.features(hidden)
    # Four standard errors.
    np.testing.assert_allclose(features @ features.T, RBF(3.0)(hidden), atol=4 / 4096**0.5)


def test_the_mode_and_the_posterior_are_an_exact_gps_on_the_features():
    generator = torch.Generator().manual_seed(0)
    x, y, weight, y_std = torch.rand(4, 30, generator=generator, dtype=torch.float64)
    rows = Batch(4 * x[:, None] - 2, (6 * x).sin() + y / 5, weight=weight + 0.5, y_std=y_std)
    new = Batch(torch.linspace(-6, 6, 25, dtype=torch.float64)[:, None])
    config = SngpConfig(random_features=64, lengthscale=3.0, width=8)
    sngp = Sngp.build(config, Shape(30, 1), seed=0).double().eval()
    sngp.find_posterior(rows)
    # The loss is quadratic, so one step of Newton's finds its minimum if the posterior has its curvature.
    [slope] = torch.autograd.grad(30 * average(sngp.loss(rows, None), rows.weight), sngp.mean)
    sngp.requires_grad_(False).mean -= sngp.root @ (sngp.root.T @ slope)
    predictive = sngp.predict_batch(new)

    noise = (predictive.aleatoric_variance[0] + y_std**2) / rows.weight
    exact = GaussianProcessRegressor(DotProduct(0.0, "fixed"), alpha=noise.numpy(), optimizer=None)
    mean, std = exact.fit(sngp(rows)[1], rows.y).predict(sngp(new)[1], return_std=True)
    np.testing.assert_allclose(predictive.mean, mean, atol=1e-9)
    np.testing.assert_allclose(predictive.epistemic_variance.sqrt(), std)


def test_a_trained_network_keeps_its_bound():
    sngp = fit_method("sngp", MethodContract.small, 5, lipschitz_bound=0.5, weight_precision=0).method
    norms = [np.linalg.norm(layer.bounded_weight().detach(), 2) for layer in sngp.bounded_layers]
    assert norms == pytest.approx([0.5] * 3, rel=1e-5)


def test_a_cosines_noise_is_found_and_epistemic_std_grows_outside(assert_told_apart):
    assert_told_apart("sngp", 300, seed=0)
