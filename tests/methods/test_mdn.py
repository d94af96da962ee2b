from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from methods.core.batch import Batch
from methods.core.testing import MethodContract, as_trial_data, fit_method
from methods.mdn import Mdn
from search_spaces.mdn import MdnConfig
from search_spaces.space import Shape
from search_spaces.target import Support, TargetScale


class TestMdn(MethodContract):
    name = "mdn"
    epochs = 25


@pytest.mark.parametrize("components", [1, 2, 7])
def test_the_loss_is_the_mixtures_with_label_errors_and_a_mass_at_the_bound(components):
    target = TargetScale(mean=0.0, std=1.0, support=Support("nonnegative", low=0.0, touches_low=True))
    mdn = Mdn.build(MdnConfig(components=components), Shape(50, 2, target=target), seed=0).double()
    x = torch.randn(50, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    y, error = x[:, 0].relu(), 0.3
    with torch.no_grad():
        terms = mdn.loss(Batch(x, y, y_std=torch.full_like(y, error)), None).terms
        mixture = mdn.predict(x)
    assert mixture.means.shape == (components, 50)
    parts = stats.norm(mixture.means, np.hypot(mixture.stds.numpy(), error))
    chances = mixture._weights.numpy() * np.where(y > 0, parts.pdf(y), parts.cdf(0))
    np.testing.assert_allclose(terms, -np.log(chances.sum(0)))


def test_two_modes_are_found_with_their_weights():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(-1.7, 1.7, 1000), 0.15
    y = rng.choice([-1, 1], len(x), p=[0.3, 0.7]) * (1 + 0.3 * x) + noise * rng.standard_normal(len(x))
    fitted = fit_method("mdn", as_trial_data(x[:600], y[:600]), 200)
    x, y = x[600:], y[600:]
    truth = 0.3 * stats.norm.pdf(y, -1 - 0.3 * x, noise) + 0.7 * stats.norm.pdf(y, 1 + 0.3 * x, noise)
    # One Gaussian would be 1.2 worse.
    assert fitted.score(x, y)["nll"] < -np.log(truth).mean() + 0.1


def test_with_label_errors_each_mode_gets_the_true_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1.7, 1.7, 1000)
    data = as_trial_data(x, rng.choice([-1, 1], len(x), p=[0.2, 0.8]) + rng.normal(0, 0.05, len(x)))
    rows = replace(data.train, y_std=np.full(len(data.train), 0.03 / data.target_scale.std))
    mdn = fit_method("mdn", replace(data, train=rows), 60, components=2).method
    stds = mdn.predict(torch.tensor(data.val.x).double()).stds.detach().numpy() * data.target_scale.std
    np.testing.assert_allclose(np.median(stds, 1), np.sqrt(0.05**2 - 0.03**2), rtol=0.3)
