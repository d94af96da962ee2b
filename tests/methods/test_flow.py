import numpy as np
import pytest
import torch
from scipy import integrate, stats

from methods.core.predictive.spline_flow import SplineFlow
from methods.core.testing import MethodContract, as_trial_data, fit_method


class TestFlow(MethodContract):
    name = "flow"
    epochs = 25


def bent(seed, nodes=6):
    """One row, far from Gaussian."""
    knots = torch.randn(1, 23, generator=torch.Generator().manual_seed(seed))
    return SplineFlow(torch.tensor([0.7]), torch.tensor([0.5]), 1.5 * knots, nodes)


@pytest.mark.parametrize("seed", range(3))
def test_the_density_integrates_to_one_and_to_everything_else(seed):
    flow, grid = bent(seed), np.linspace(-5, 6, 110_001)
    density = flow.log_density(torch.tensor(grid)[:, None])[:, 0].exp().numpy()
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert cdf[-1] == pytest.approx(1, abs=1e-4)
    np.testing.assert_allclose(flow.cdf(torch.tensor(grid[::1000])[:, None])[:, 0], cdf[::1000], atol=1e-4)
    for probability in (1e-6, 0.05, 0.5, 0.9):
        assert flow.cdf(flow.quantile(probability)).item() == pytest.approx(probability, rel=1e-6)

    def expectation(values):
        return integrate.trapezoid(values * density, grid)

    mean = expectation(grid)
    assert flow.mean.item() == pytest.approx(mean, abs=1e-3)
    assert flow.variance.item() == pytest.approx(expectation((grid - mean) ** 2), rel=2e-3)
    assert flow.log_mgf(2).item() == pytest.approx(np.log(expectation(np.exp(2 * grid))), abs=2e-3)
    for y in (-1.0, 0.6, 1.9, 40.0):
        crps = expectation(np.abs(grid - y)) - integrate.trapezoid(cdf * (1 - cdf), grid)
        assert flow.crps(torch.tensor([y])).item() == pytest.approx(crps, rel=1e-3)
        assert bent(seed, nodes=2).crps(torch.tensor([y])).item() == pytest.approx(crps, rel=1e-2)


def test_it_finds_two_modes():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1.7, 1.7, 2000)
    offset = rng.choice([-1.5, 1.5], 2000) + rng.normal(0, 0.2, 2000)
    y = 0.5 * x + offset
    fitted = fit_method("flow", as_trial_data(x[:1500], y[:1500]), 30)
    best = -np.log(stats.norm.pdf(offset[1500:, None], [-1.5, 1.5], 0.2).mean(1)).mean()
    # The best Gaussian is 1.3 behind.
    assert fitted.score(x[1500:], y[1500:])["nll"] < best + 0.25
    with torch.no_grad():
        predicted = fitted.method.predict(torch.zeros(4, 1).double())
        cdf = predicted.cdf(torch.tensor(fitted.scale.standardise(np.array([-2.1, -0.9, 0.9, 2.1]))))
    np.testing.assert_allclose(cdf.diff(), [0.5, 0, 0.5], atol=0.08)
