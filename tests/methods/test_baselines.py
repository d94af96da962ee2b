import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge

from methods.core.testing import KnownProblem, MethodContract, as_trial_data, fit_method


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
