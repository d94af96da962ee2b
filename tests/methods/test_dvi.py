import numpy as np
import pytest
import torch
from scipy import optimize, stats
from torch.distributions import MultivariateNormal, Normal, kl_divergence
from torch.nn.functional import softplus

from methods.core.testing import MethodContract
from methods.dvi import Dvi, expected_nll
from search_spaces.dvi import DviConfig
from search_spaces.space import ImageShape, Shape


class TestDvi(MethodContract):
    name = "dvi"
    epochs = 25


def untrained(**pins):
    torch.manual_seed(0)
    return Dvi(DviConfig(**pins), Shape(100, 3), 0).requires_grad_(False)


def sampled_outputs(dvi, x, samples):
    """[samples, rows, 2], by drawing every weight."""
    for number, layer in enumerate(dvi.layers):
        weight = Normal(layer.weight, softplus(layer.weight_rho)).sample((samples,))
        bias = Normal(layer.bias, softplus(layer.bias_rho)).sample((samples, 1))
        x = (x.relu() if number else x) @ weight.mT + bias
    return x


@pytest.mark.parametrize(("depth", "covariance"), [(1, "diagonal"), (2, "full"), (3, "full")])
def test_the_moments_and_the_prediction_are_those_of_sampled_weights(depth, covariance):
    dvi = untrained(depth=depth, covariance=covariance, width=16, rho_init=-3)
    # Large means under an uncertain first layer make the correlations between units matter.
    dvi.layers[0].weight_rho.fill_(-2)
    for layer in dvi.layers:
        layer.weight *= 2
    x = torch.randn(4, 3)
    outputs = sampled_outputs(dvi, x, 15_000)
    mean, found = dvi.moments(x)
    std = outputs.std(0)
    assert ((mean - outputs.mean(0)).abs() < 0.04 * std).all()
    expected = torch.stack([rows.T.cov() for rows in outputs.unbind(1)])
    assert ((found - expected).abs() < 0.06 * std[:, :, None] * std[:, None]).all()
    predicted = dvi.predict(x)
    np.testing.assert_allclose(predicted.epistemic_variance, outputs[..., 0].var(0), rtol=0.06)
    np.testing.assert_allclose(predicted.aleatoric_variance, outputs[..., 1].exp().mean(0), rtol=0.01)


def test_the_expected_likelihood_matches_monte_carlo():
    torch.manual_seed(0)
    mean, covariance, y = torch.tensor([0.5, -1]), torch.tensor([[0.4, 0.3], [0.3, 0.6]]), torch.tensor([1.2])
    m, log_variance = MultivariateNormal(mean, covariance).sample((400_000,)).T
    expected = -Normal(m, (log_variance / 2).exp()).log_prob(y).mean().item()
    assert expected_nll(mean[None], covariance[None], y).item() == pytest.approx(expected, rel=0.01)


def test_the_empirical_bayes_prior_is_the_most_probable_one():
    dvi = untrained(width=8, rho_init=-1)
    layer = dvi.layers[1]
    means, variances = (values.double() for values in layer.flat())

    def kl(variance):
        return kl_divergence(Normal(means, variances.sqrt()), Normal(0, variance**0.5)).sum().item()

    best = optimize.minimize_scalar(
        lambda s: kl(s) - stats.invgamma.logpdf(s, 1, scale=10), bounds=(0.01, 5)
    ).x
    assert dvi.prior_variance(layer).item() == pytest.approx(best, rel=1e-3)
    assert layer.kl(best).item() == pytest.approx(kl(best), rel=1e-4)


def test_what_has_no_known_moments_is_refused():
    assert "use mlp" in DviConfig(backbone="residual_mlp").constraint_violation(Shape(100, 3))
    assert "images" in DviConfig().constraint_violation(Shape(100, 3, image=ImageShape(1, 16)))
