import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import special

from methods.core.plan import TrialPlan
from methods.core.testing import CPU, MethodContract, as_trial_data
from methods.core.training import Trainer
from methods.hmc import Hmc
from methods.running.fitting import fit
from methods.running.trial import run_trial
from search_spaces.hmc import MOST_ROWS, HmcConfig
from search_spaces.space import ImageShape, Shape


class TestHmc(MethodContract):
    name = "hmc"
    epochs = 6


def test_a_linear_model_gets_its_exact_posterior_and_reports_on_its_chains():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((25, 2)) @ np.array([[1, 0.7], [0, 0.7]])
    data = as_trial_data(x, 10 * (x @ [1, -0.5] + rng.standard_normal(25)))
    pins = {"depth": 0, "noise_std": 10, "prior_std": 0.3, "chains": 200, "test_samples": 6000}
    trainer = Trainer(TrialPlan(epochs=60), len(data.train))
    hmc, _ = fit(Hmc, HmcConfig(**pins, leapfrog_steps=5, burn_in=0.1), data, trainer)

    design = np.column_stack([data.train.x, np.ones(len(data.train))])
    noise_variance = (10 / data.target_scale.std) ** 2
    covariance = np.linalg.inv(design.T @ design / noise_variance + np.eye(3) / 0.3**2)
    mean = covariance @ design.T @ data.train.y / noise_variance
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (hmc.draws.numpy() - mean).T)
    np.testing.assert_allclose(whitened.mean(1), 0, atol=0.06)
    np.testing.assert_allclose(np.cov(whitened), np.eye(3), atol=0.08)
    predicted, row = hmc.predict(torch.tensor([[2.0, -1.0]]).double()), np.array([2, -1, 1])
    assert predicted.epistemic_variance.item() == pytest.approx(row @ covariance @ row, rel=0.08)
    assert predicted.aleatoric_variance.item() == pytest.approx(noise_variance, rel=1e-5)

    last = {name: curve[-1] for name, curve in trainer.history.curves.items()}
    assert last["acceptance"] == (60, pytest.approx(0.75, abs=0.1))
    assert last["r_hat_max"] == (60, pytest.approx(1, abs=0.1))


def test_a_network_with_a_linear_path_gets_the_posterior_that_importance_sampling_gives():
    x = np.linspace(-1.5, 2.5, 10)
    data = as_trial_data(x, np.abs(x))
    pins = {"width": 2, "prior_std": 0.8, "noise_std": 0.6 * data.target_scale.std, "leapfrog_steps": 12}
    config = HmcConfig(**pins, chains=200, test_samples=8000)
    hmc, _ = fit(Hmc, config, data, Trainer(TrialPlan(epochs=60), len(data.train)))

    # Given the hidden layer, the rest is a Gaussian process. The head and the path each have an intercept.
    inner, bias = 0.8 * np.random.default_rng(0).standard_normal((2, 20_000, 1, 2))
    units = inner * x[:, None] + bias
    units *= special.expit(units)
    kernels = 0.8**2 * (units @ units.mT + np.outer(x, x) + 2)
    inverses, y = np.linalg.inv(kernels[:, :8, :8] + 0.6**2 * np.eye(8)), data.train.y
    evidences = np.sqrt(np.linalg.det(inverses) * np.exp(-inverses @ y @ y))
    gains = kernels[:, :, :8] @ inverses
    means, variances = gains @ y, (kernels - gains @ kernels[:, :8]).diagonal(0, 1, 2)
    mean = np.average(means, 0, evidences)
    variance = np.average(variances + (means - mean) ** 2, 0, evidences)
    predicted = hmc.predict(torch.tensor(x[:, None]))
    np.testing.assert_allclose(predicted.mean, mean, atol=0.04)
    np.testing.assert_allclose(predicted.epistemic_variance, variance, rtol=0.07)


def test_a_trials_r_hat_is_that_of_its_worst_fold(monkeypatch):
    values = iter([1.05, 1.5, 1.2])
    monkeypatch.setattr("methods.hmc.split_r_hat", lambda _: torch.tensor([1, 1, next(values)]))
    data = replace(MethodContract.small, folds=np.arange(250) % 3)
    outcome = run_trial(Hmc, HmcConfig(leapfrog_steps=1), data, TrialPlan(epochs=8), CPU)
    assert outcome.history.curves["r_hat_max"] == [(8, 1.5)]


def test_past_its_deadline_it_stops_at_its_first_draw():
    plan = TrialPlan(epochs=10, deadline=time.time() - 1)
    outcome = run_trial(Hmc, HmcConfig(leapfrog_steps=1), MethodContract.small, plan, CPU)
    assert (outcome.state, outcome.history.epochs) == ("complete", 1)


def test_what_it_cannot_sample_is_refused():
    assert HmcConfig(backbone="residual_mlp").constraint_violation(Shape(MOST_ROWS, 3)) is None
    assert "use subspace" in HmcConfig().constraint_violation(Shape(MOST_ROWS + 1, 3))
    assert "cannot sample the backbone" in HmcConfig(backbone="cnn").constraint_violation(Shape(100, 3))
    assert "images" in HmcConfig().constraint_violation(Shape(100, 3, image=ImageShape(1, 16)))
