import numpy as np
import torch
from torch.distributions import MultivariateNormal, kl_divergence

from methods.core.testing import MethodContract, as_trial_data, fit_method

NAME = "heteroscedastic_gp"


class TestHeteroscedasticGp(MethodContract):
    name = NAME
    epochs = 2


def test_it_covers_and_beats_the_plain_gp_on_a_steep_function(steep_scores):
    scores = steep_scores(NAME, 24)
    assert 0.82 <= scores["coverage"] <= 0.98
    assert scores["nll"] < steep_scores("gp", 24)["nll"] - 0.2


def test_noise_that_follows_a_feature_and_a_rows_std_is_found():
    rng = np.random.default_rng(0)
    x, std = rng.uniform(-1.7, 1.7, 400), rng.choice([0.01, 0.03], 400)
    y = np.sin(2 * x) + 8 * std * np.exp(x / 2) * rng.standard_normal(400)
    fitted = fit_method(NAME, as_trial_data(x, y, x_std=std), 30)
    x, std = np.array([-1.0, -1, 1, 1]), np.array([0.01, 0.03, 0.01, 0.03])
    noise = fitted.predict(x, x_std=std)["aleatoric_std"]
    np.testing.assert_allclose(noise, 8 * std * np.exp(x / 2), rtol=0.3)


def test_the_loss_is_the_bound_written_with_whole_distributions():
    unseen = MethodContract.unseen
    gp = fit_method(NAME, as_trial_data(unseen.x[:50], unseen.y[:50]), 5, noise_points=10).method
    g, x = gp.log_noise, gp.x
    prior = g.prior.kernel(g.inducing_points).to_dense() + 1e-6 * torch.eye(10)
    root = torch.linalg.cholesky(prior)
    across = g.prior.kernel(g.inducing_points, x).to_dense()
    projection = torch.linalg.solve(prior, across)
    spread = (prior.inverse() + projection @ projection.T / 2).inverse()
    q = MultivariateNormal(root @ g.q_mean, (spread + spread.T) / 2)
    mean = g.prior.mean.constant + q.mean @ projection
    variance = g.prior.kernel.outputscale + (projection.T @ (spread - prior) @ projection).diagonal()
    noise = (mean - variance / 2).exp() + 1e-6
    evidence = MultivariateNormal(gp.prior.mean(x), gp.prior.kernel(x).to_dense() + noise.diag())
    kl = kl_divergence(q, MultivariateNormal(0 * q.mean, prior))
    bound = evidence.log_prob(gp.y) - variance.sum() / 4 - kl
    torch.testing.assert_close(gp.loss(gp.training_rows, None), -bound / len(x), rtol=1e-6, atol=1e-6)
