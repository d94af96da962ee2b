import gpytorch
import numpy as np
import pytest
import torch

from methods.core.batch import Batch
from methods.core.loss import average
from methods.core.noise import Noise
from methods.core.testing import MethodContract, as_trial_data, fit_method
from methods.svgp import Svgp
from search_spaces.svgp import SvgpConfig

DATA = as_trial_data(MethodContract.unseen.x[:50], MethodContract.unseen.y[:50])
X, Y = torch.tensor(DATA.train.x).double(), torch.tensor(DATA.train.y)
ROWS = Batch(X, Y)


class TestDeepGp(MethodContract):
    name = "deep_gp"
    epochs = 2


def noise(rows=slice(None)):
    return Noise(torch.Generator().manual_seed(0), len(Y), rows)


@pytest.fixture(scope="module")
def deep():
    return fit_method("deep_gp", DATA, 4, inducing_points=8, hidden_layers=2, hidden_size=2).method


def test_with_no_hidden_layer_it_is_svgp():
    deep = fit_method("deep_gp", DATA, 2, inducing_points=8, hidden_layers=0).method
    sparse = Svgp.build(SvgpConfig(), deep.shape, 0).double()
    sparse.prior = deep.prior
    sparse.inducing_points, sparse.q_mean, sparse.q_root = deep.inducing_points, deep.q_mean, deep.q_root
    torch.testing.assert_close(average(deep.loss(ROWS, noise())), average(sparse.loss(ROWS, None)))
    torch.testing.assert_close(deep.predict(X).log_density(Y), sparse.predict(X).log_density(Y))


class GpytorchTwin(gpytorch.models.ApproximateGP):
    def __init__(self, layer, output):
        q = gpytorch.variational.CholeskyVariationalDistribution(8).double()
        q.variational_mean.data, q.chol_variational_covar.data = layer.q_mean[output], layer.q_root[output]
        super().__init__(gpytorch.variational.VariationalStrategy(self, layer.inducing_points.detach(), q))
        self.variational_strategy.variational_params_initialized.fill_(1)
        self.prior = layer.prior

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.prior.mean(x), self.prior.kernel(x))


@torch.no_grad()
def test_a_hidden_layers_marginals_and_kl_are_gpytorchs(deep):
    layer = deep.layers[0]
    twins = [GpytorchTwin(layer, output).eval() for output in range(2)]
    mean, variance = layer.moments(X)
    for output, twin in enumerate(twins):
        theirs = layer.prior.likelihood(twin(X))
        torch.testing.assert_close((mean - X @ layer.projection)[:, output], theirs.mean)
        torch.testing.assert_close(variance[:, output], theirs.variance, atol=1e-5, rtol=0)
    torch.testing.assert_close(layer.kl(), sum(twin.variational_strategy.kl_divergence() for twin in twins))


def test_many_features_are_projected_on_their_principal_components(deep):
    kept = (X @ deep.layers[0].projection).var(0).sum().item()
    assert kept == pytest.approx(np.linalg.eigvalsh(np.cov(X.T))[-2:].sum())


def test_a_batch_split_between_workers_has_the_same_loss(deep):
    halves = [average(deep.loss(ROWS.take(rows), noise(rows))) for rows in (slice(20), slice(20, 40))]
    torch.testing.assert_close(sum(halves) / 2, average(deep.loss(ROWS, noise())))


def test_it_covers_a_steep_function_of_noisy_inputs(steep_scores):
    assert 0.82 <= steep_scores("deep_gp", 25)["coverage"] <= 0.98
