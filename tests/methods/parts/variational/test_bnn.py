import numpy as np
import pytest
import torch
from scipy import stats

from methods.parts.variational.bnn import alpha_energy


@pytest.mark.parametrize("alpha", [0.1, 0.5, 1])
def test_the_energy_of_a_gaussian_mean_is_its_closed_form(alpha):
    means, y = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000, scale=0.7), 1.3
    spread = 1 + alpha * 0.7**2
    expected = 0.5 * (np.log(2 * np.pi) + np.log(spread) / alpha + y**2 / spread)
    nll = torch.tensor(-stats.norm.logpdf(y, means))
    assert alpha_energy(nll, alpha).item() == pytest.approx(expected, rel=1e-4)


def test_likelihoods_that_underflow_give_a_finite_energy():
    assert alpha_energy(torch.tensor([1e4, 2e4]), 1).item() == pytest.approx(1e4 + np.log(2))
