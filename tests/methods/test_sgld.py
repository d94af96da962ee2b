from dataclasses import replace

import numpy as np
import pytest
import torch

from methods.core.testing import MethodContract, as_trial_data, fit_method
from methods.parts.sampling.langevin import cycle_factor


class TestSgld(MethodContract):
    name = "sgld"


@pytest.mark.parametrize(("temperature", "labelled"), [(1, False), (0.25, True)])
def test_a_linear_model_gets_its_exact_posterior_from_batches(temperature, labelled):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((50, 2)) @ np.array([[1, 0.7], [0, 0.7]])
    data = as_trial_data(x, 10 * (x @ [1, -0.5] + rng.standard_normal(50)))
    precisions = np.full(40, (data.target_scale.std / 10) ** 2)
    if labelled:
        weight, y_std = rng.uniform(0, 6, 40), rng.uniform(0, 1.5, 40)
        data = replace(data, train=replace(data.train, weight=weight, y_std=y_std))
        precisions = weight / weight.mean() / (1 / precisions + y_std**2)
    model = {"depth": 0, "noise_std": 10, "prior_std": 0.3, "temperature": temperature}
    chains = {"chains": 600, "cycles": 4, "batch_size": 20, "step_size": 0.015, "sampling_share": 0.95}
    # With next to no descent, the first cycle's draws still remember their starts.
    draws = fit_method("sgld", data, 600, burn_in=0, **model, **chains).method.draws[600:].numpy()

    design = np.column_stack([data.train.x, np.ones(40)])
    covariance = np.linalg.inv(design.T * precisions @ design + np.eye(3) / 0.3**2)
    mean = covariance @ design.T @ (precisions * data.train.y)
    whitened = np.linalg.solve(np.linalg.cholesky(temperature * covariance), (draws - mean).T)
    assert whitened.shape == (3, 1800)
    np.testing.assert_allclose(whitened.mean(1), 0, atol=0.1)
    np.testing.assert_allclose(np.cov(whitened), np.eye(3), atol=0.15)


def test_each_cycle_falls_along_half_a_cosine():
    assert [cycle_factor(step, 6, 2) for step in range(6)] == pytest.approx([1, 0.75, 0.25] * 2)


def test_the_noise_is_sampled_too_and_a_short_run_gives_a_draw_for_each_step():
    sgld = fit_method("sgld", MethodContract.small, 4, noise="constant", cycles=100).method
    assert len(sgld.draws) == 4 * sgld.config.chains
    stds = sgld.predict(torch.zeros(1, 3).double()).stds
    assert len(stds.unique()) == len(sgld.draws)
