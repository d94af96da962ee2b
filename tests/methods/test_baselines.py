import numpy as np
import pytest
import torch
from scipy import linalg, stats
from sklearn.linear_model import Ridge

from methods.core.testing import KnownProblem, MethodContract, as_trial_data, fit_method
from methods.linear import precision_by_evidence


class TestLinear(MethodContract):
    name = "linear"
    curvature = 0


class TestBoosting(MethodContract):
    name = "boosting"

    def test_the_std_follows_the_noise(self):
        assert np.corrcoef(self.fitted.predict(self.unseen.x)["std"], self.unseen.std)[0, 1] > 0.3


def test_linear_is_ridge_regression_in_its_mean():
    problem = KnownProblem.draw(50, seed=0)
    fitted = fit_method("linear", as_trial_data(problem.x, problem.y), 1, prior_scale=0.2)
    ridge = Ridge(alpha=0.2**-2).fit(problem.x[:40], problem.y[:40])
    np.testing.assert_allclose(fitted.predict(problem.x)["mean"], ridge.predict(problem.x), rtol=1e-6)


def test_linear_with_one_feature_and_a_wide_prior_has_the_textbook_variance():
    problem = KnownProblem.draw(25, seed=0)
    x, y = problem.x[:20, 0], problem.y[:20]
    found = fit_method("linear", as_trial_data(problem.x[:, 0], problem.y), 1, prior_scale=1e6).predict(
        np.array([5.0])
    )
    line = stats.linregress(x, y)
    squares = np.sum((y - line.intercept - line.slope * x) ** 2)
    scale = np.sqrt(squares / 19 * (1 + 1 / 20 + (5 - x.mean()) ** 2 / np.sum((x - x.mean()) ** 2)))
    expected = stats.t.interval(0.9, 19, line.intercept + 5 * line.slope, scale)
    assert (found["lower"][0], found["upper"][0]) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("noise", [1e-2, 1e-4])
def test_untuned_linear_gives_precise_data_the_intervals_of_least_squares(noise):
    rng = np.random.default_rng(0)
    a = rng.normal(size=50).astype(np.float32).astype(float)
    y = 2 * a + rng.normal(0, noise, 50)
    found = fit_method("linear", as_trial_data(a, y), 1).predict(np.array([1.0]))
    a, y = a[:40], y[:40]
    line = stats.linregress(a, y)
    variance = np.sum((y - line.intercept - line.slope * a) ** 2) / 38
    scale = np.sqrt(variance * (1 + 1 / 40 + (1 - a.mean()) ** 2 / np.sum((a - a.mean()) ** 2)))
    expected = stats.t.interval(0.9, 38, line.intercept + line.slope, scale)
    assert (found["lower"][0], found["upper"][0]) == pytest.approx(expected, abs=0.02 * noise)


@pytest.mark.parametrize("features", [3, 60])
def test_linears_prior_has_the_highest_marginal_likelihood(features):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, features))
    y = x[:, :3].sum(1) + 2 * rng.normal(size=30)
    x, y = x - x.mean(0), y - y.mean()
    # The flat prior on the intercept leaves the 29 directions that are orthogonal to a constant.
    basis = linalg.null_space(np.ones((1, 30)))

    def log_evidence(log_scale):
        covariance = np.eye(29) + np.exp(2 * log_scale) * basis.T @ x @ x.T @ basis
        variance = y @ basis @ np.linalg.solve(covariance, basis.T @ y) / 29
        return stats.multivariate_normal.logpdf(basis.T @ y, cov=variance * covariance)

    found = -np.log(precision_by_evidence(torch.tensor(x), torch.tensor(y))) / 2
    assert log_evidence(found) > max(map(log_evidence, np.linspace(-4, 8, 200))) - 0.02


def test_linear_fits_an_exact_line_through_collinear_features():
    x = np.random.default_rng(0).integers(0, 9, (5000, 2)).astype(float)
    x = np.column_stack([x, x.sum(1), x[:, 0], np.zeros(5000)])
    found = fit_method("linear", as_trial_data(x, x[:, 0] - x[:, 1]), 1).predict(x[:20])
    np.testing.assert_allclose(found["mean"], x[:20, 0] - x[:20, 1], atol=1e-6)
    assert 0 < found["std"].min() < found["std"].max() < 1e-5
