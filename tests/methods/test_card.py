import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from methods.card import Card
from methods.core.batch import Batch
from methods.core.loss import average
from methods.core.noise import Noise
from methods.core.testing import MethodContract, as_trial_data, fit_method
from search_spaces.card import CardConfig
from search_spaces.space import Shape

RNG = np.random.default_rng(0)
X, Y = torch.tensor(RNG.normal(size=(20, 3))), torch.tensor(RNG.normal(size=20))


class TestCard(MethodContract):
    name = "card"
    epochs = 25


def test_two_modes_beat_a_gaussian():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1.7, 1.7, 2500)
    y = np.sin(2 * x) + rng.choice([-1.5, 1.5], 2500) + rng.normal(0, 0.15, 2500)
    data = as_trial_data(x[:1500], y[:1500])
    card, mve = (fit_method(name, data, 50).score(x[1500:], y[1500:])["crps"] for name in ("card", "mve"))
    assert card < 0.95 * mve


class ExactDenoiser(nn.Module):
    """For a residual that is N(0, std²)."""

    def __init__(self, std):
        super().__init__()
        self.variance = std**2

    def context(self, x, mean):
        return None

    def forward(self, context, noisy, signal):
        spread = signal * self.variance + 1 - signal
        covariance = (signal * (1 - signal)).sqrt() * (1 - self.variance)
        return covariance / spread * noisy, (self.variance / spread).sqrt()


def with_exact_denoiser(std, seed=0, **pins):
    method = Card.build(CardConfig(**pins), Shape(20, 3), seed).double()
    method.denoiser = ExactDenoiser(std)
    return method


@pytest.mark.parametrize("pins", [{"steps": 2}, {"steps": 16}, {"steps": 400, "reverse_variance": "fixed"}])
def test_an_exact_denoiser_gives_back_the_distribution(pins):
    method = with_exact_denoiser(0.5, test_samples=4000, **pins)
    predictive = method.predict(X[:2])
    np.testing.assert_allclose(predictive.mean, method.mean(X[:2]), atol=0.01)
    np.testing.assert_allclose(predictive.variance.sqrt(), 0.5, rtol=0.03)


def test_the_papers_variance_is_too_small_with_few_steps():
    assert with_exact_denoiser(1, reverse_variance="fixed").predict(X).variance.max() < 0.8


@pytest.mark.parametrize("seed", range(3))
def test_few_shared_draws_cover_a_gaussian_whatever_the_seed(seed):
    method = with_exact_denoiser(1, seed)
    lower, upper = (stats.norm.cdf(end - method.mean(X)) for end in method.predict(X).interval(0.9))
    np.testing.assert_allclose(upper - lower, 0.9, atol=0.003)


def test_a_batch_split_between_workers_has_the_same_loss():
    method = Card.build(CardConfig(), Shape(20, 3), seed=0)

    def loss(rows):
        batch = Batch(X.float(), Y.float()).take(rows)
        return average(method.loss(batch, Noise(torch.Generator().manual_seed(0), 20, rows)))

    torch.testing.assert_close((loss(slice(10)) + loss(slice(10, 20))) / 2, loss(slice(20)))
