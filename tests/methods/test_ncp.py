import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence

from methods.core.batch import Batch
from methods.core.loss import average
from methods.core.noise import Noise
from methods.core.testing import MethodContract, as_trial_data, fit_method
from methods.ncp import Ncp, UncertainHead
from search_spaces.ncp import NcpConfig
from search_spaces.space import ImageShape, Shape

RNG = np.random.default_rng(0)
X, Y = torch.tensor(RNG.normal(size=(20, 3))).float(), torch.tensor(RNG.normal(size=20)).float()


class TestNcp(MethodContract):
    name = "ncp"
    epochs = 20


def noise():
    return Noise(torch.Generator().manual_seed(0), 20)


@torch.no_grad()
def test_the_heads_variance_is_that_of_sampled_weights():
    head = UncertainHead(3, 2)
    head.log_std.copy_(torch.tensor([-1.0, 0.0, 0.5]))
    weights = head.weight[0] + head.log_std.exp() * noise().shared_normal(50_000, 3)
    torch.testing.assert_close(head(X)[:, -1], (weights @ X.T).var(0), rtol=0.03, atol=0)


@torch.no_grad()
def test_the_loss_is_the_expected_nll_and_the_kl_at_moved_rows():
    config = NcpConfig(contrast_std=0.7, contrast_weight=0.01, output_prior_std=1.5)
    method = Ncp.build(config, Shape(20, 3), 0)
    method.network.head.log_std.fill_(-0.5)
    mean, epistemic, _ = method.moments(X + 0.7 * noise().row_normal(1, 3))
    kl = kl_divergence(Normal(Y, 1.5), Normal(mean, epistemic.sqrt())).mean()
    mean, epistemic, std = method.moments(X[None])
    nll = -Normal(mean + epistemic.sqrt() * noise().shared_normal(20_000, 20), std).log_prob(Y).mean()
    loss = average(method.loss(Batch(X, Y), noise()))
    assert loss.item() == pytest.approx((nll + 0.01 * kl).item(), rel=0.005)


def test_the_prior_makes_the_epistemic_std_grow_away_from_the_data():
    x = np.random.default_rng(0).uniform(-1.7, 1.7, 300)
    data = as_trial_data(x, np.sin(2 * x) + np.random.default_rng(1).normal(0, 0.1, 300))
    epistemic, strong, without = (
        fit_method("ncp", data, 100, **pins).predict(np.array([-4.0, 4, -1, 0, 1]))["epistemic_std"]
        for pins in ({}, {"contrast_weight": 3e-3, "contrast_std": 1}, {"contrast_weight": 0})
    )
    assert epistemic[:2].min() > 3 * epistemic[2:].max()
    assert (epistemic[:2] > without[:2]).all()
    assert (strong[:2] > 3 * without[:2]).all()


def test_it_covers_a_steep_function_of_noisy_inputs(steep_scores):
    assert 0.82 <= steep_scores("ncp", 100)["coverage"] <= 0.98


def test_it_refuses_images():
    assert "cannot read images" in NcpConfig().constraint_violation(Shape(20, 3, image=ImageShape(1, 16)))
