import numpy as np
import pytest
import torch
from scipy import stats

from methods.bnn_lv import BnnLv
from methods.core.batch import Batch
from methods.core.loss import average
from methods.core.noise import Noise
from methods.core.testing import MethodContract, as_trial_data, fit_method
from search_spaces.bnn_lv import BnnLvConfig
from search_spaces.space import Shape

RNG = np.random.default_rng(0)
X, Y = torch.tensor(RNG.normal(size=(20, 3))).float(), torch.tensor(RNG.normal(size=20)).float()


class TestBnnLv(MethodContract):
    name = "bnn_lv"
    epochs = 25


def untrained(**pins):
    return BnnLv.build(BnnLvConfig(width=8, **pins), Shape(20, 3), seed=0).requires_grad_(False)


def noise(rows=slice(None)):
    return Noise(torch.Generator().manual_seed(0), 20, rows)


def test_two_modes_are_captured_and_counted_as_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1.7, 1.7, 2500)
    y = np.sin(2 * x) + rng.choice([-1.5, 1.5], 2500) + rng.normal(0, 0.15, 2500)
    data = as_trial_data(x[:1500], y[:1500])
    latent, gaussian = fit_method("bnn_lv", data, 40), fit_method("mve", data, 40)
    assert latent.score(x[1500:], y[1500:])["crps"] < 0.95 * gaussian.score(x[1500:], y[1500:])["crps"]
    columns = latent.predict(x[:100])
    assert columns["aleatoric_std"].mean() == pytest.approx(1.5, rel=0.15)
    assert columns["epistemic_std"].mean() < 0.3


def test_with_certain_weights_the_loss_and_the_prediction_are_the_integral_over_z():
    method = untrained(rho_init=-30, beta=0, latent_std=3, latent_samples=2000, test_samples=2000)
    nodes, weights = np.polynomial.hermite_e.hermegauss(100)
    inputs = torch.stack([torch.column_stack([X, torch.full((20,), 3 * node)]) for node in nodes])
    density = (
        weights / weights.sum() @ stats.norm.pdf(Y, *method.output(method.network.from_features(inputs)))
    )
    assert average(method.loss(Batch(X, Y), noise())).item() == pytest.approx(
        -np.log(density).mean(), rel=1e-3
    )
    predictive = method.predict(X)
    np.testing.assert_allclose(predictive.log_density(Y).exp(), density, rtol=1e-3)
    assert predictive.epistemic_variance.max() < 1e-10 < predictive.means.var(0).min()


def test_with_no_latent_effect_all_spread_of_the_means_is_epistemic():
    predictive = untrained(rho_init=-2, latent_std=1e-9).predict(X)
    torch.testing.assert_close(predictive.epistemic_variance, predictive.means.var(0, correction=0))


@pytest.mark.parametrize("layer_type", ["flipout", "reparameterization"])
def test_a_batch_split_between_workers_has_the_same_loss(layer_type):
    method = untrained(layer_type=layer_type, latent_size=2, rho_init=-2, beta=0)
    halves = [
        average(method.loss(Batch(X, Y).take(rows), noise(rows))) for rows in (slice(10), slice(10, 20))
    ]
    torch.testing.assert_close(sum(halves) / 2, average(method.loss(Batch(X, Y), noise())))


def test_a_pinned_noise_is_in_the_targets_units():
    fitted = fit_method("bnn_lv", MethodContract.small, 5, noise_std=2.5)
    with torch.no_grad():
        np.testing.assert_allclose(fitted.scale.std * fitted.method.predict(X.double()).stds, 2.5, rtol=1e-5)
