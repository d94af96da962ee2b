import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel

import sweep
from methods.core.testing import KnownProblem, MethodContract, as_trial_data, fit_method
from methods.parts.gp.prior import GpPrior
from search_spaces.gp import GpConfig
from search_spaces.space import Shape

DATA = MethodContract.small
NEW = torch.tensor(MethodContract.unseen.x[-40:] * 1.5)


class TestGp(MethodContract):
    name = "gp"
    epochs = 4


def sklearn_twin(prior, kernel, x, y):
    lengthscale = prior.kernel.base_kernel.lengthscale.detach().numpy().squeeze()
    shape = RBF(lengthscale) if kernel == "rbf" else Matern(lengthscale, nu=int(kernel[-2]) / 2)
    total = ConstantKernel(prior.kernel.outputscale.item()) * shape + WhiteKernel(prior.noise_variance.item())
    twin = GaussianProcessRegressor(total, alpha=0, optimizer=None)
    return twin.fit(x.numpy(), y.numpy() - prior.mean.constant.item())


@pytest.mark.parametrize(("kernel", "ard"), [("rbf", True), ("matern32", False), ("matern52", True)])
@torch.no_grad()
def test_predictions_are_scikit_learns(kernel, ard):
    with torch.enable_grad():
        gp = fit_method("gp", DATA, 5, kernel=kernel, ard=ard).method
    mean, std = sklearn_twin(gp.prior, kernel, gp.x, gp.y).predict(NEW.numpy(), return_std=True)
    assert gp.prior.mean.constant != 0
    np.testing.assert_allclose(gp.predict(NEW).mean - gp.prior.mean.constant, mean, atol=1e-8)
    np.testing.assert_allclose(gp.predict(NEW).variance.sqrt(), std, atol=1e-8)


def test_the_evidence_and_its_gradient_are_scikit_learns():
    prior = GpPrior(GpConfig(), 3)
    prior.start_at(lengthscale=0.7, noise_variance=0.2)
    x, y = torch.tensor(DATA.train.x).double(), torch.tensor(DATA.train.y)
    twin = sklearn_twin(prior, "matern52", x, y)
    value, gradient = twin.log_marginal_likelihood(twin.kernel_.theta, eval_gradient=True)
    evidence = prior.log_evidence(x, y) * len(y)
    logs = [
        prior.kernel.raw_outputscale,
        prior.kernel.base_kernel.raw_lengthscale,
        prior.likelihood.raw_noise,
    ]
    *ours, of_mean = torch.autograd.grad(evidence, [*logs, prior.mean.raw_constant])
    assert evidence.item() == pytest.approx(value)
    np.testing.assert_allclose(torch.cat([part.flatten() for part in ours]), gradient, rtol=1e-4)
    assert of_mean.item() == pytest.approx(twin.alpha_.sum())


def test_a_linear_kernel_is_bayesian_linear_regression():
    gp = fit_method("gp", DATA, 5, kernel="linear").method.requires_grad_(False)
    weight_variances = gp.prior.kernel.outputscale * gp.prior.kernel.base_kernel.variance[0]
    noise, offset = gp.prior.noise_variance, gp.prior.mean.constant
    covariance = (gp.x.T @ gp.x / noise + (1 / weight_variances).diag()).inverse()
    weights = covariance @ gp.x.T @ (gp.y - offset) / noise
    torch.testing.assert_close(gp.predict(NEW).mean, offset + NEW @ weights)
    torch.testing.assert_close(gp.predict(NEW).epistemic_variance, (NEW @ covariance * NEW).sum(1))


def test_on_2000_rows_variances_are_positive_exact_and_each_rows_own():
    problem = KnownProblem.draw(2500, seed=2)
    fitted = fit_method("gp", as_trial_data(problem.x, problem.y), 5, kernel_rows=200)
    gp, x = fitted.method, problem.x[1700:2300]
    assert len(gp.x) == 2000
    whole = fitted.predict(x)
    assert (whole["epistemic_std"] > 0).all()
    np.testing.assert_allclose(fitted.predict(x[::50])["epistemic_std"], whole["epistemic_std"][::50])
    _, std = sklearn_twin(gp.prior, "matern52", gp.x, gp.y).predict(x[:20], return_std=True)
    np.testing.assert_allclose(whole["std"][:20], fitted.scale.std * std, rtol=1e-6)


def test_too_many_rows_are_refused_and_svgp_is_named():
    assert GpConfig().constraint_violation(Shape(5000, 500)) is None
    assert "use svgp" in GpConfig().constraint_violation(Shape(100_000, 3))


@pytest.mark.parametrize("seed", [0, 1])
def test_a_cosines_noise_is_found_and_epistemic_std_grows_outside(seed, assert_told_apart):
    assert_told_apart("gp", 300, seed)


def test_the_lognormal_likelihood_is_the_process_on_the_logarithm():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(-2, 2, 80)})
    table["y"] = np.exp(np.sin(2 * table["x"]) + 0.3 * rng.normal(size=80))
    flags = {"target": "y", "folds": 1, "calibrate": "none", "epochs": 20}
    direct = sweep.fit("gp", table, set={"likelihood": "lognormal"}, target_kind="positive", **flags)
    of_log = sweep.fit("gp", table.assign(y=np.log(table["y"])), **flags).predict(table)
    found = direct.predict(table)
    np.testing.assert_allclose(found[["lower", "upper"]], np.exp(of_log[["lower", "upper"]]), rtol=1e-3)
    np.testing.assert_allclose(found["mean"], np.exp(of_log["mean"] + of_log["std"] ** 2 / 2), rtol=1e-3)
    share = np.expm1(of_log["epistemic_std"] ** 2) / np.expm1(of_log["std"] ** 2)
    np.testing.assert_allclose((found["epistemic_std"] / found["std"]) ** 2, share, rtol=1e-3)
