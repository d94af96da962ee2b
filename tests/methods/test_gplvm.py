import numpy as np
import pytest
import torch
from scipy import special, stats

from methods.core.batch import Batch
from methods.core.loss import average
from methods.core.noise import Noise
from methods.core.testing import MethodContract, as_trial_data, fit_method

RNG = np.random.default_rng(0)
POINTS, STD = RNG.uniform(-1.7, 1.7, 50), RNG.uniform(0.05, 0.3, 50)
DATA = as_trial_data(POINTS, np.sin(2 * POINTS) + RNG.normal(0, 0.2, 50), x_std=STD)
ROWS = Batch.of(DATA.train, "cpu", torch.float64)
X, Y = ROWS.x, ROWS.y
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(80)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


class TestGplvm(MethodContract):
    name = "gplvm"
    epochs = 2


@pytest.fixture(scope="module")
def method():
    pins = {"inducing_points": 10, "input_samples": 1000, "test_samples": 2000, "rescale_std": False}
    return fit_method("gplvm", DATA, 1, **pins).method.requires_grad_(False)


def at_nodes(method):
    inputs = X + ROWS.x_std * torch.tensor(NODES)[:, None, None]
    return (part.numpy() for part in method.moments(inputs))


def test_the_loss_is_the_bound_by_quadrature_with_the_kl_of_q_u(method):
    (mean, variance), noise = at_nodes(method), method.prior.noise_variance.item()
    expected = stats.norm.logpdf(Y, mean, noise**0.5) - variance / (2 * noise)
    normal = torch.distributions.MultivariateNormal
    q = normal(method.q_mean, method.q_root @ method.q_root.T)
    kl = torch.distributions.kl_divergence(q, normal(0 * method.q_mean, torch.eye(10).double()))
    bound = special.logsumexp(expected, axis=0, b=WEIGHTS[:, None]).sum() - kl.item()
    loss = average(method.loss(ROWS, Noise(torch.Generator().manual_seed(0), len(Y))))
    assert -loss.item() == pytest.approx(bound / len(Y), abs=2e-3)


def test_the_predictions_parts_are_the_integrals_over_the_true_input(method):
    (mean, variance), predictive = at_nodes(method), method.predict_batch(ROWS)
    np.testing.assert_allclose(predictive.mean, WEIGHTS @ mean, atol=1e-3)
    np.testing.assert_allclose(predictive.epistemic_variance, WEIGHTS @ variance, rtol=0.02)
    spread = WEIGHTS @ (mean - WEIGHTS @ mean) ** 2
    np.testing.assert_allclose(predictive.propagated_variance, spread, rtol=0.02)


def test_the_default_draws_give_the_99_percent_interval_of_quadrature():
    method = fit_method("gplvm", DATA, 1, inducing_points=10, rescale_std=False).method.requires_grad_(False)
    # With little else, the input's noise alone makes the tails.
    method.prior.likelihood.noise = 1e-3
    method.q_root.mul_(0.1)
    rows, grid = Batch(X[:10] / 4, x_std=torch.full_like(X[:10], 0.1)), torch.linspace(-6, 6, 2001).double()
    mean, variance = method.moments(rows.x + rows.x_std * grid[:, None, None])
    lower, upper = (
        (-grid.square() / 2).softmax(0) @ torch.special.ndtr((end - mean) / (variance + 1e-3).sqrt())
        for end in method.predict_batch(rows).interval(0.99)
    )
    np.testing.assert_allclose(upper - lower, 0.99, atol=0.001)


@pytest.mark.parametrize("name", ["deep_gp", "latent_covariate_gp", "ncp"])
def test_its_relatives_default_draws_give_the_99_percent_interval_of_very_many(name):
    method, rows = (
        fit_method(name, DATA, 4).method.requires_grad_(False),
        Batch(X[:5] / 4, x_std=0.2 + 0 * X[:5]),
    )
    lower, upper = method.predict_batch(rows).interval(0.99)
    method.config = method.config.model_copy(update={"test_samples": 4096, "test_components": None})
    many = method.predict_batch(rows)
    np.testing.assert_allclose(many.cdf(upper) - many.cdf(lower), 0.99, atol=0.002)


def test_with_exact_inputs_the_em_step_is_the_closed_form_noise_and_q():
    method = fit_method("gplvm", DATA, 1, inducing_points=10).method
    before = method.predict(X)
    method.em_step(Batch(X, Y), torch.Generator())
    error = (Y - before.mean).square() + before.epistemic_variance
    assert method.prior.noise_variance.item() == pytest.approx(error.mean().item())
    mean, root = method.q_mean.clone(), method.q_root.clone()
    method.solve_q(ROWS)
    torch.testing.assert_close((mean, root), (method.q_mean, method.q_root))


@pytest.mark.parametrize("name", ["gplvm", "deep_gp", "latent_covariate_gp", "ncp"])
def test_a_rows_own_std_is_propagated_even_an_enormous_one(name):
    fitted = fit_method(name, as_trial_data(POINTS, POINTS, x_std=np.r_[1e4, STD[1:]]), 4)
    columns = fitted.predict(np.zeros(3), x_std=np.array([0, 0.3, 1e6]))
    assert all(np.isfinite(values).all() for values in columns.values())
    assert columns["propagated_std"][0] < 1e-9 < columns["propagated_std"][1] < columns["propagated_std"][2]
    parts = [columns[f"{part}_std"] for part in ("epistemic", "aleatoric", "propagated")]
    np.testing.assert_allclose(np.square(parts).sum(0), columns["std"] ** 2)


def test_on_a_steep_function_it_covers_and_beats_the_plain_gp(steep_scores):
    scores = steep_scores("gplvm", 25)
    assert 0.82 <= scores["coverage"] <= 0.98
    assert scores["nll"] < steep_scores("gp", 30)["nll"] - 0.2
