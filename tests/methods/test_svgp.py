import gpytorch
import numpy as np
import pytest
import torch

from methods.core.batch import Batch
from methods.core.loss import average
from methods.core.testing import MethodContract, as_trial_data, fit_method
from methods.gp import Gp
from search_spaces.gp import GpConfig

DATA = as_trial_data(MethodContract.unseen.x[:100], MethodContract.unseen.y[:100])
X, Y = torch.tensor(DATA.train.x).double(), torch.tensor(DATA.train.y)
NEW = torch.tensor(MethodContract.unseen.x[-40:] * 1.5)


class TestSvgp(MethodContract):
    name = "svgp"
    epochs = 20


@torch.no_grad()
def test_with_an_inducing_point_on_every_row_it_is_the_exact_gp():
    with torch.enable_grad():
        sparse = fit_method("svgp", DATA, 3).method
    sparse.inducing_points.copy_(X)
    sparse.solve_q(Batch(X, Y))
    exact = Gp.build(GpConfig(), sparse.shape, 0).double()
    exact.import_state(sparse.prior.state_dict(prefix="prior.") | {"x": X, "y": Y})
    for part in ("mean", "epistemic_variance", "variance"):
        ours, theirs = (getattr(method.predict(NEW), part) for method in (sparse, exact))
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
    assert -average(sparse.loss(Batch(X, Y), None)).item() == pytest.approx(
        exact.prior.log_evidence(X, Y).item(), abs=1e-4
    )


class GpytorchTwin(gpytorch.models.ApproximateGP):
    def __init__(self, sparse):
        q = gpytorch.variational.CholeskyVariationalDistribution(len(sparse.q_mean)).double()
        q.variational_mean.data = sparse.q_mean.clone()
        q.chol_variational_covar.data = torch.linalg.cholesky(sparse.q_root @ sparse.q_root.T)
        super().__init__(gpytorch.variational.VariationalStrategy(self, sparse.inducing_points.detach(), q))
        self.variational_strategy.variational_params_initialized.fill_(1)
        self.prior, self.q = sparse.prior, q

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.prior.mean(x), self.prior.kernel(x))


def test_the_loss_is_gpytorchs_elbo_and_the_solved_q_is_its_optimum():
    sparse = fit_method("svgp", DATA, 3, inducing_points=16, kl_weight=0.4).method
    twin = GpytorchTwin(sparse)
    elbo = gpytorch.mlls.VariationalELBO(sparse.prior.likelihood, twin, len(Y), beta=0.4)(twin(X), Y)
    assert average(sparse.loss(Batch(X, Y), None)).item() == pytest.approx(-elbo.item(), abs=1e-4)
    assert all(slope.abs().max() < 1e-4 for slope in torch.autograd.grad(elbo, list(twin.q.parameters())))
    noisy = sparse.prior.likelihood(twin.eval()(NEW))
    torch.testing.assert_close(sparse.predict(NEW).mean, noisy.mean)
    torch.testing.assert_close(sparse.predict(NEW).variance, noisy.variance, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["svgp", "dkl", "due"])
@pytest.mark.parametrize("distinct", [1, 5])
def test_inducing_points_are_capped_at_the_distinct_rows(name, distinct):
    x = np.tile(MethodContract.unseen.x[:distinct], (50 // distinct, 1))
    fitted = fit_method(name, as_trial_data(x, MethodContract.unseen.y[:50]), 2, inducing_points=64)
    assert len(fitted.method.inducing_points) == distinct
    assert np.isfinite(fitted.predict(x)["std"]).all()


@pytest.mark.parametrize("name", ["gp", "svgp", "due"])
def test_predictions_have_gradients_in_the_inputs(name):
    method = fit_method(name, DATA, 2).method
    assert torch.autograd.gradcheck(
        lambda x: (method.predict(x).mean, method.predict(x).variance), NEW[:2].clone().requires_grad_()
    )
