import numpy as np
import pytest
import torch
from torch.distributions import MultivariateNormal

from methods.parts.variational.moments import Moments, through_relu


@pytest.mark.parametrize("correlation", [-0.8, 0.3, 0.9])
def test_the_relus_moments_match_monte_carlo(correlation):
    torch.manual_seed(0)
    mean, covariance = torch.tensor([0.3, -0.4]), torch.tensor([[1, 2 * correlation], [2 * correlation, 4]])
    draws = MultivariateNormal(mean, covariance).sample((400_000,)).relu()
    found = through_relu(Moments(mean[None], covariance.diag()[None], covariance[None]))
    np.testing.assert_allclose(found.mean[0], draws.mean(0), rtol=0.01)
    np.testing.assert_allclose(found.covariance[0], draws.T.cov(), rtol=0.01, atol=0.012)
