import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import softplus

from methods.core.noise import Noise
from methods.parts.variational.network import VariationalLinear, VariationalNetwork
from search_spaces.bnn_vi import BnnViConfig


def noise(rows, seed=0):
    return Noise(torch.Generator().manual_seed(seed), rows)


def tensor_kls(network, config):
    prior = Normal(config.prior_mean, config.prior_std)
    pairs = [
        pair for q in network.posteriors for pair in ((q.mu_weight, q.rho_weight), (q.mu_bias, q.rho_bias))
    ]
    return [kl_divergence(Normal(mu, softplus(rho)), prior).detach() for mu, rho in pairs]


@pytest.mark.parametrize("layer_type", ["flipout", "reparameterization"])
def test_the_kl_term_is_the_analytic_sum(layer_type):
    config = BnnViConfig(layer_type=layer_type, prior_std=0.4, prior_mean=0.2, beta=1000)
    network = VariationalNetwork(config, 3, 2)
    total = sum(kl.sum() for kl in tensor_kls(network, config))
    assert network.kl().item() == pytest.approx(total.item(), rel=1e-5)
    assert network.penalty(50).item() == pytest.approx(total.item() / 50, rel=1e-5)


@pytest.mark.parametrize("layer_type", ["flipout", "reparameterization"])
def test_the_authors_scaling_sums_each_tensors_mean(layer_type):
    config = BnnViConfig(layer_type=layer_type, kl_scaling="tensor_mean", beta=100, prior_std=0.4)
    network = VariationalNetwork(config, 3, 2)
    expected = 100 * sum(kl.mean() for kl in tensor_kls(network, config)) / 50
    assert network.penalty(50).item() == pytest.approx(expected.item(), rel=1e-5)


def test_one_sample_is_bayesian_torchs_own_forward_pass():
    layer, x = VariationalLinear(BnnViConfig(rho_init=-1), 3, 4), torch.randn(5, 3)
    expected, _ = layer.posterior(x)

    class Replay(Noise):
        def shared_normal(self, samples, *shape):
            return (layer.posterior.eps_weight if shape == (4, 3) else layer.posterior.eps_bias).reshape(
                1, *shape
            )

    torch.testing.assert_close(layer(x, Replay(torch.Generator(), 5), 1)[0], expected)


@pytest.mark.parametrize("layer_type", ["flipout", "reparameterization"])
def test_samples_have_the_analytic_variance_and_its_gradient(layer_type):
    layer, x = (
        VariationalLinear(BnnViConfig(layer_type=layer_type, rho_init=-1), 3, 2),
        torch.tensor([[1.0, -2, 0.5]]),
    )
    q = layer.posterior
    sampled = layer(x, noise(1), 40_000).var(0).sum()
    exact = (x.square() @ softplus(q.rho_weight).square().T + softplus(q.rho_bias).square()).sum()
    assert sampled.item() == pytest.approx(exact.item(), rel=0.03)
    gradients = [torch.autograd.grad(value, q.rho_weight)[0] for value in (sampled, exact)]
    torch.testing.assert_close(*gradients, rtol=0.1, atol=0.003)


def test_flipout_gives_equal_rows_different_weights():
    layer = VariationalLinear(BnnViConfig(layer_type="flipout", rho_init=-1), 8, 4)
    assert len(layer(torch.ones(20, 8), noise(20), 1)[0].unique(dim=0)) > 15


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ("last", ["head"]),
        ([0, -1], ["hidden0", "head"]),
        ("[hidden1, 2]", ["hidden1", "head"]),
        (1, ["hidden1"]),
    ],
)
def test_only_the_chosen_layers_are_stochastic(chosen, expected):
    network = VariationalNetwork(BnnViConfig(stochastic_layers=chosen, depth=2), 3, 2)
    assert [
        name for name, layer in network.named_children() if isinstance(layer, VariationalLinear)
    ] == expected
