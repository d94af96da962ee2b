from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torch.distributions import constraints

from methods.core.batch import Batch
from methods.core.likelihood import Gaussian, Likelihood, likelihood_for
from methods.core.predictive.student_t import StudentT
from methods.core.testing import MethodContract, fit_method
from methods.parts import likelihood_network
from search_spaces.bnn_vi import BnnViConfig
from search_spaces.mve import MveConfig
from search_spaces.target import TargetScale

RNG = np.random.default_rng(0)
OUTPUTS, Y = torch.tensor(RNG.normal(size=(4, 6, 2))), torch.tensor(RNG.normal(size=6))


@pytest.mark.parametrize(
    ("config", "width"), [(MveConfig(), 2), (BnnViConfig(noise="constant"), 1), (BnnViConfig(noise_std=2), 1)]
)
@torch.no_grad()
def test_the_gaussians_loss_and_its_predictions_are_one_density(config, width):
    likelihood = likelihood_for(config).double()
    assert likelihood.width == width
    outputs = OUTPUTS[..., :width]
    expected = stats.norm.logpdf(Y, *likelihood(outputs))
    np.testing.assert_allclose(-likelihood.nll(outputs, Batch(outputs[0], Y)), expected)
    np.testing.assert_allclose(likelihood.predictive(outputs).log_density(Y), expected)
    np.testing.assert_allclose(likelihood.mixture(outputs).log_density(Y).exp(), np.exp(expected).mean(0))


@torch.no_grad()
def test_a_targets_known_noise_adds_to_the_variance():
    likelihood, known = likelihood_for(MveConfig()).double(), torch.tensor(RNG.uniform(0, 2, 6))
    mean, std = likelihood(OUTPUTS)
    expected = stats.norm.logpdf(Y, mean, (std.square() + known.square()).sqrt())
    np.testing.assert_allclose(-likelihood.nll(OUTPUTS, Batch(OUTPUTS[0], Y, y_std=known)), expected)


class HeavyTailed(Gaussian):
    """A Student t with the Gaussian's mean and std."""

    mixture = Likelihood.mixture

    def predictive(self, outputs):
        mean, std = (part.double() for part in self(outputs))
        return StudentT(mean, 0 * std, std.square(), torch.full_like(std, 4))

    def nll(self, outputs, batch):
        mean, std = self(outputs)
        return -torch.distributions.StudentT(4.0, mean, std * 0.5**0.5).log_prob(batch.y)


def choose(monkeypatch, family):
    monkeypatch.setattr(likelihood_network, "likelihood_for", lambda _, models: family(False, None, models))


@pytest.mark.parametrize("name", ["mve", "deep_ensemble_gmm", "mc_dropout_gmm", "bnn_vi", "bnn_lv", "swag"])
def test_another_family_needs_no_change_in_a_method(name, monkeypatch):
    choose(monkeypatch, HeavyTailed)
    columns = fit_method(name, MethodContract.small, 4).predict(MethodContract.unseen.x[:20], level=0.999)
    # The half-width is 3.3 stds for a Gaussian, and 6.1 for this Student t.
    assert np.median((columns["upper"] - columns["lower"]) / 2 / columns["std"]) > 5


def test_a_trial_refuses_targets_that_its_likelihood_cannot_describe(monkeypatch):
    class Positive(Gaussian):
        support, may_standardise = constraints.positive, False

    choose(monkeypatch, Positive)
    with pytest.raises(ValueError, match="in its own units"):
        fit_method("mve", MethodContract.small, 1)
    with pytest.raises(ValueError, match="impossible"):
        fit_method("mve", replace(MethodContract.small, target_scale=TargetScale()), 1)
