import numpy as np
import pytest
import torch

from methods.core.noise import PredictionNoise
from methods.core.testing import MethodContract, fit_method
from methods.swag import SwagPosterior


class TestSwag(MethodContract):
    name = "swag"


class UnitDraws:
    """Each sample is one unit vector of the joint noise, so the offsets' Gram matrix is the covariance."""

    used = 0

    def shared_normal(self, samples, width):
        self.used += width
        return torch.eye(samples, dtype=torch.float64)[:, self.used - width : self.used]


@pytest.mark.parametrize(("count", "rank"), [(12, 5), (3, 5), (1, 5), (6, 1), (6, 0)])
def test_the_covariance_is_that_of_the_snapshots(count, rank):
    # So far from zero that the mean square less the squared mean would be all rounding.
    snapshots = (1000 + 0.01 * np.random.default_rng(0).standard_normal((count, 4))).astype(np.float32)
    posterior = SwagPosterior(4, rank)
    for snapshot in snapshots:
        posterior.add(torch.tensor(snapshot))
    exact = snapshots.astype(float)
    running = exact.cumsum(0) / np.arange(1, count + 1)[:, None]
    last = (exact - running)[max(count - rank, 0) :]
    expected = (np.diag(exact.var(0)) + last.T @ last / max(len(last) - 1, 1)) / 2
    offsets = posterior.sample(UnitDraws(), 4 + rank).numpy() - exact.mean(0)
    np.testing.assert_allclose(offsets.T @ offsets, expected, rtol=1e-6, atol=1e-14)


def test_a_prediction_runs_the_network_with_each_sample_of_the_chosen_layers():
    swag = fit_method("swag", MethodContract.small, 20, stochastic_layers="0,-1", snapshots=7).method
    swag.requires_grad_(False)
    assert swag.posterior.count == 7
    assert len(swag.posterior.mean) == (3 + 1) * 64 + (64 + 1) * 2
    x = torch.tensor(MethodContract.unseen.x[:5])
    means = swag.predict(x).means
    assert (means.var(0) > 0).all()
    chosen = [*swag.network.hidden0.parameters(), *swag.network.head.parameters()]
    for sample, mean in zip(swag.posterior.sample(PredictionNoise(0, x), 30), means, strict=True):
        torch.nn.utils.vector_to_parameters(sample, chosen)
        torch.testing.assert_close(swag.network(x)[:, 0], mean)
