from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from methods.core.batch import Batch
from methods.core.likelihood_families import likelihood_for
from methods.core.testing import as_trial_data, fit_method
from search_spaces.bnn_vi import BnnViConfig
from search_spaces.mve import MveConfig
from search_spaces.target import Support, TargetScale

RNG = np.random.default_rng(0)
OUTPUTS, Y = torch.tensor(RNG.normal(size=(4, 6, 11))), torch.tensor(RNG.normal(size=6))
POSITIVE, WITH_ZEROS = Support("positive", 0.0), Support("nonnegative", 0.0, touches_low=True)
COUNT, FRACTION = Support("count", 0.0, touches_low=True), Support("fraction", 0.0, 1.0)
CLOSED = Support("fraction", 0.0, 1.0, touches_low=True, touches_high=True)
TARGETS = {
    "gaussian": (Support(), [-3, 0.1, 0.2, 1, 2, 9]),
    "student_t": (Support(), [-3, 0.1, 0.2, 1, 2, 9]),
    "mixture": (Support(), [-3, 0.1, 0.2, 1, 2, 9]),
    "gamma": (Support("positive", 10.0), [10.01, 10.1, 11, 12, 15, 50]),
    "lognormal": (POSITIVE, [0.01, 0.1, 0.2, 1, 2, 9]),
    "beta": (Support("positive", 0.0, 100.0), [0.01, 10, 20, 50, 70, 99.9]),
    "negative_binomial": (Support("count", 1.0, touches_low=True), [1, 1, 2, 3, 7, 40]),
    "hurdle_gamma": (WITH_ZEROS, [0, 0, 0.2, 1, 2, 9]),
    "hurdle_lognormal": (WITH_ZEROS, [0, 0, 0.2, 1, 2, 9]),
    "hurdle_beta": (CLOSED, [0, 0.1, 0.2, 0.5, 0.99, 1]),
    "hurdle_negative_binomial": (COUNT, [0, 0, 1, 2, 7, 40]),
}


def scale_of(y, support):
    return replace(TargetScale.fit(np.asarray(y, float)), support=support)


@pytest.mark.parametrize("noise", ["head", "constant"])
@pytest.mark.parametrize("name", TARGETS)
@torch.no_grad()
def test_the_loss_and_the_predictions_are_one_distribution(name, noise):
    support, values = TARGETS[name]
    scale = scale_of(values, support)
    likelihood = likelihood_for(BnnViConfig(likelihood=name, noise=noise), scale).double()
    y = torch.tensor(scale.standardise(np.array(values, float)))
    each, mixture = likelihood.predictive(OUTPUTS), likelihood.mixture(OUTPUTS)
    nll = likelihood.nll(OUTPUTS, Batch(OUTPUTS[0], y))
    # A loss in the family's own units differs by a constant.
    own = getattr(each, "base", each).log_density(each.inverse(y) if hasattr(each, "base") else y)
    np.testing.assert_allclose(-nll, own, rtol=1e-6)
    np.testing.assert_allclose(mixture.cdf(y), each.cdf(y).mean(0))
    np.testing.assert_allclose(mixture.epistemic_variance, each.mean.var(0, correction=0))
    np.testing.assert_allclose(mixture.aleatoric_variance, each.variance.mean(0))
    in_float32 = likelihood.float()
    batched = torch.func.vmap(lambda outputs: in_float32.nll(outputs, Batch(outputs, y.float())))
    np.testing.assert_allclose(batched(OUTPUTS.float()), nll, rtol=2e-3, atol=1e-4)


@torch.no_grad()
def test_the_gaussian_adds_a_targets_known_noise_to_its_variance():
    likelihood, known = likelihood_for(MveConfig()).double(), torch.tensor(RNG.uniform(0, 2, 6))
    mean, std = likelihood(OUTPUTS)
    expected = stats.norm.logpdf(Y, mean, (std.square() + known.square()).sqrt())
    np.testing.assert_allclose(-likelihood.nll(OUTPUTS, Batch(OUTPUTS[0], Y, y_std=known)), expected)


@torch.no_grad()
def test_a_mixture_adds_it_to_each_component():
    likelihood = likelihood_for(MveConfig(likelihood="mixture")).double()
    errors = 0.7 * torch.tensor(stats.norm.ppf(np.arange(0.5, 2000) / 2000))[:, None]
    each = likelihood.predictive(OUTPUTS[:1].expand(2000, -1, -1))
    expected = each.log_density(Y + errors).exp().mean(0, keepdim=True)
    found = likelihood.nll(OUTPUTS[:1], Batch(OUTPUTS[0], Y, y_std=torch.full_like(Y, 0.7)))
    np.testing.assert_allclose((-found).exp(), expected, rtol=0.02)


@pytest.mark.parametrize(("name", "tolerance"), [("gaussian", 1e-9), ("mixture", 1e-9), ("student_t", 0.06)])
@torch.no_grad()
def test_a_target_at_a_bound_counts_as_any_value_beyond_it(name, tolerance):
    likelihood = likelihood_for(MveConfig(likelihood=name), TargetScale(support=CLOSED)).double()
    y = torch.tensor([0, 0, 0, 1, 1, 1]).double()
    below = likelihood.predictive(OUTPUTS).cdf(y)
    found = (-likelihood.nll(OUTPUTS, Batch(OUTPUTS[0], y))).exp()
    np.testing.assert_allclose(
        found, torch.where(y == 0, below, 1 - below), rtol=tolerance, atol=tolerance / 20
    )


def test_a_component_far_from_a_bound_leaves_the_gradient_finite():
    likelihood = likelihood_for(MveConfig(likelihood="mixture"), TargetScale(support=CLOSED))
    draws = torch.randn(2000, likelihood.width, generator=torch.Generator().manual_seed(0))
    outputs = (1000 * draws).requires_grad_()
    likelihood.nll(outputs, Batch(draws, torch.ones(2000))).sum().backward()
    assert outputs.grad.isfinite().all()


@pytest.mark.parametrize(("name", "tolerance"), [("gaussian", 1e-3), ("student_t", 0.03), ("mixture", 0.03)])
@torch.no_grad()
def test_an_epoch_is_chosen_by_the_crps_between_the_bounds(name, tolerance):
    likelihood = likelihood_for(MveConfig(likelihood=name), TargetScale(support=CLOSED)).double()
    predictive, y = likelihood.predictive(OUTPUTS), torch.tensor([0, 0, 0.25, 0.5, 1, 1]).double()
    points = np.arange(0.5, 200) / 200
    expected = sum((predictive.cdf(torch.full_like(y, at)) - 1.0 * (y <= at)) ** 2 for at in points) / 200
    found = likelihood.as_monitored(predictive).rough_crps(y)
    assert (found - expected).abs().mean() < tolerance


def with_support(x, y, support):
    data = as_trial_data(x, y)
    return replace(data, target_scale=replace(data.target_scale, support=support))


X = RNG.uniform(-1.7, 1.7, 250)
HARD = {
    "huge counts": ("negative_binomial", Support("count", 0.0), RNG.poisson(1e9 * np.exp(X)) * 1.0),
    "two that are not 0": ("hurdle_negative_binomial", COUNT, 1.0 * np.isin(np.arange(250), [3, 4])),
    "tiny values": ("hurdle_gamma", WITH_ZEROS, 1e-20 * RNG.gamma(0.1, np.exp(X)) * (X > -1)),
    "only the bounds": ("hurdle_beta", CLOSED, 1.0 * (X > 0)),
    "many orders of magnitude": ("lognormal", POSITIVE, RNG.lognormal(X, 5)),
}


@pytest.mark.parametrize("method", ["mve", "boosting"])
@pytest.mark.parametrize("case", HARD)
def test_hard_targets_train_to_finite_and_possible_predictions(case, method):
    name, support, y = HARD[case]
    pins = {"trees": 30} if method == "boosting" else {}
    found = fit_method(method, with_support(X, y, support), 10, likelihood=name, **pins).predict(X[:20])
    assert all(np.isfinite(values).all() for values in found.values())
    assert found["lower"].min() >= -1e-9 * y.std()
    assert found["upper"].max() <= 100 * y.max()


@pytest.mark.parametrize(
    "method", ["deep_ensemble_gmm", "mc_dropout_gmm", "bnn_vi", "bnn_lv", "swag", "boosting"]
)
def test_a_method_learns_where_the_zeros_are(method):
    rng = np.random.default_rng(1)
    x = rng.uniform(-1.7, 1.7, 600)
    y = rng.gamma(4, np.exp(x / 2)) * (rng.random(600) < stats.logistic.cdf(2 * x))
    fitted = fit_method(method, with_support(x, y, WITH_ZEROS), 15, likelihood="hurdle_gamma")
    points = np.linspace(-1.4, 1.4, 15)
    with torch.no_grad():
        predictive = fitted.method.predict(torch.tensor(points)[:, None])
    at_zero = predictive.mass(torch.tensor(fitted.scale.standardise(np.zeros(15))))
    assert np.abs(at_zero.numpy() - stats.logistic.sf(2 * points)).mean() < 0.08
    mean = 4 * np.exp(points / 2) * stats.logistic.cdf(2 * points)
    assert np.abs(fitted.predict(points)["mean"] - mean).mean() < 0.6


@pytest.mark.parametrize("method", ["svgp", "dkl"])
def test_a_sparse_gp_finds_the_quantiles_of_counts(method):
    rng = np.random.default_rng(2)
    x, points = rng.uniform(-1.7, 1.7, 600), np.linspace(-1.4, 1.4, 15)

    def truth(at):
        return stats.nbinom(4, 4 / (4 + np.exp(2 + at)))

    data = with_support(x, truth(x).rvs(random_state=rng) * 1.0, COUNT)
    fitted = fit_method(method, data, 15, likelihood="negative_binomial", inducing_points=12)
    found = fitted.predict(points)
    np.testing.assert_allclose(found["mean"], truth(points).mean(), rtol=0.2)
    np.testing.assert_allclose(found["upper"], truth(points).ppf(0.95), rtol=0.2, atol=1)
    assert (found["epistemic_std"] < found["aleatoric_std"] / 2).all()
    assert fitted.method.kernel_posterior() is None


def test_boosting_finds_the_line_beneath_a_censored_target():
    rng = np.random.default_rng(3)
    x = rng.uniform(-1.7, 1.7, 800)
    data = with_support(x, np.maximum(x + rng.normal(0, 0.7, 800), 0), WITH_ZEROS)
    fitted, points = fit_method("boosting", data, 1, leaves=4, leaf_rows=30), np.linspace(-1.2, 1.2, 15)
    predictive = fitted.method.predict(torch.tensor(points)[:, None])
    at_zero = predictive.cdf(torch.tensor(fitted.scale.standardise(np.zeros(15))))
    assert np.abs(at_zero.numpy() - stats.norm.cdf(-points / 0.7)).mean() < 0.05
