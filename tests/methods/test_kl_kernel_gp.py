import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence

from methods.core.batch import Batch
from methods.core.testing import MethodContract, as_trial_data, fit_method
from methods.kl_kernel_gp import (
    KlKernelGp,
    bhattacharyya,
    positive_inverse_root,
    squared_wasserstein,
    symmetric_kl,
)
from search_spaces.kl_kernel_gp import KlKernelGpConfig
from search_spaces.space import Shape

RNG = np.random.default_rng(0)
X, STD = RNG.uniform(-2, 2, (100, 2)), np.exp(RNG.uniform(-3, 1.5, (100, 2)))


class TestKlKernelGp(MethodContract):
    name = "kl_kernel_gp"
    epochs = 3


def test_it_covers_on_a_steep_function(steep_scores):
    assert 0.82 <= steep_scores("kl_kernel_gp", 8)["coverage"] <= 0.98


def test_the_divergences_are_their_definitions():
    p, q = Normal(*torch.tensor([0.3, 0.7]).double()), Normal(*torch.tensor([-0.8, 1.6]).double())
    arguments = (p.mean - q.mean).square(), p.variance, q.variance
    torch.testing.assert_close(symmetric_kl(*arguments), kl_divergence(p, q) + kl_divergence(q, p))
    line = torch.linspace(-15, 15, 3001, dtype=torch.float64)
    overlap = torch.trapezoid(((p.log_prob(line) + q.log_prob(line)) / 2).exp(), line)
    torch.testing.assert_close(bhattacharyya(*arguments), -overlap.log())
    levels = (torch.arange(20_000).double() + 0.5) / 20_000
    transport = (p.icdf(levels) - q.icdf(levels)).square().mean()
    assert squared_wasserstein(*arguments).item() == pytest.approx(transport.item(), rel=1e-3)


@pytest.mark.parametrize("divergence", ["kl", "bhattacharyya", "wasserstein"])
@torch.no_grad()
def test_the_matrix_is_positive_semidefinite_and_only_kl_needs_the_repair(divergence):
    gp = KlKernelGp(KlKernelGpConfig(divergence=divergence), Shape(100, 2, noisy=(0, 1)), 0)
    x = Batch(torch.tensor(X), x_std=torch.tensor(STD))
    gp.landmarks, gp.landmark_stds = x.x[:60], x.x_std[:60]
    raw, points = gp.correlation(x, x), gp.embed(x)[0]
    kernel = gp.covariance(points, points)
    assert (torch.linalg.eigvalsh(raw)[0] < -0.01) == (divergence == "kl")
    assert torch.linalg.eigvalsh(kernel)[0] > -1e-10
    assert kernel.diagonal().max() < 1 + 1e-10
    assert (kernel - raw).norm() < 0.2 * raw.norm()


@pytest.mark.parametrize("eigenvalues", [[-0.1, 0.05, 0.7, 2.0], [-0.1, 1.0, 1.0, 1.0]])
def test_the_repairs_gradient_is_right_also_where_eigenvalues_repeat(eigenvalues):
    rotation = torch.linalg.qr(torch.tensor(X[:8].reshape(4, 4))).Q
    matrix = (rotation * torch.tensor(eigenvalues)) @ rotation.T
    assert torch.autograd.gradcheck(lambda m: positive_inverse_root((m + m.T) / 2), matrix.requires_grad_())


def test_with_uneven_stds_a_rows_prediction_stays_its_own():
    fitted = fit_method("kl_kernel_gp", as_trial_data(X, np.sin(X[:, 0]), x_std=STD), 3, landmarks=40)
    whole = fitted.predict(X, x_std=STD[::-1])
    alone = fitted.predict(X[7:8], x_std=STD[::-1][7:8])
    for name in whole:
        np.testing.assert_allclose(alone[name], whole[name][7:8], atol=1e-8)
