import numpy as np
import pytest
import torch
from scipy import stats

from methods.core.predictive.normal import Normal
from methods.core.predictive.quantiles import Quantiles

RNG = np.random.default_rng(0)
LEVELS = [0.05, 0.2, 0.5, 0.7, 0.95]
VALUES = RNG.exponential(size=(5, 12)).cumsum(0)
Y = torch.tensor(np.linspace(-3, 14, 12))
SKEWED = Quantiles(LEVELS, torch.tensor(VALUES))


def test_the_given_quantiles_come_back():
    np.testing.assert_allclose([SKEWED.quantile(level).numpy() for level in LEVELS], VALUES)


@pytest.mark.parametrize("probability", [1e-6, 0.05, 0.3, 0.999])
def test_the_cdf_inverts_the_quantile(probability):
    np.testing.assert_allclose(SKEWED.cdf(SKEWED.quantile(probability)), probability)


def test_the_moments_and_the_crps_are_their_integrals():
    levels = (torch.arange(200_000, dtype=torch.float64) + 0.5) / 200_000
    values = SKEWED.quantiles(levels)
    pinball = (Y - values) * (levels[:, None] - (values > Y).double())
    np.testing.assert_allclose(SKEWED.mean, values.mean(0), rtol=1e-4)
    np.testing.assert_allclose(SKEWED.variance, values.var(0), rtol=1e-4)
    np.testing.assert_allclose(SKEWED.crps(Y), 2 * pinball.mean(0), rtol=1e-4)


@pytest.mark.parametrize("levels", [LEVELS, [0.6, 0.9]])
def test_a_gaussians_quantiles_give_that_gaussian(levels):
    mean, std = torch.tensor(VALUES[:2])
    quantiles = Quantiles(levels, mean + std * torch.tensor(stats.norm.ppf(levels))[:, None])
    normal = Normal(mean, aleatoric=std**2)
    for name in ("cdf", "crps"):
        torch.testing.assert_close(getattr(quantiles, name)(Y), getattr(normal, name)(Y))
    torch.testing.assert_close(quantiles.interval(0.999), normal.interval(0.999))


def test_equal_quantiles_score_like_a_point():
    flat, y = Quantiles(LEVELS, torch.ones(5, 3)), torch.tensor([-1.0, 1, 4]).double()
    np.testing.assert_allclose(flat.crps(y), [2, 0, 3], atol=1e-12)
    np.testing.assert_allclose(flat.cdf(y), [0, 1, 1], atol=1e-12)
