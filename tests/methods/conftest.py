import functools

import numpy as np
import pytest

_COSINE_NOISE = 0.1


def _steep_rows(rows, seed):
    """A step of 6 over a third of the range. Each row's input has its own known noise."""
    rng = np.random.default_rng(seed)
    truth = rng.uniform(-1.7, 1.7, rows)
    std = np.exp(rng.uniform(np.log(0.01), np.log(0.4), rows))
    y = 3 * np.tanh(3 * truth) + 0.15 * rng.standard_normal(rows)
    return truth + std * rng.standard_normal(rows), y, std


@functools.cache
def _steep_scores(name, epochs):
    from methods.core.testing import as_trial_data, fit_method

    x, y, std = _steep_rows(600, seed=0)
    return fit_method(name, as_trial_data(x, y, x_std=std), epochs).score(*_steep_rows(2000, seed=1))


def _assert_told_apart(name, epochs, seed):
    """On two periods of y = cos(2x) plus noise, with the method's defaults."""
    from methods.core.testing import as_trial_data, fit_method

    rng = np.random.default_rng(seed)
    x = rng.uniform(-np.pi, np.pi, 300)
    y = np.cos(2 * x) + _COSINE_NOISE * rng.standard_normal(len(x))
    fitted = fit_method(name, as_trial_data(x / x.std(), y), epochs, seed)
    inside, far = fitted.predict(np.linspace(-1.5, 1.5, 50)), fitted.predict(np.array([-8.0, 8.0]))
    np.testing.assert_allclose(inside["aleatoric_std"], _COSINE_NOISE, rtol=0.3)
    assert inside["epistemic_std"].mean() < _COSINE_NOISE
    assert far["epistemic_std"].min() > max(5 * inside["epistemic_std"].mean(), 2 * _COSINE_NOISE)


@pytest.fixture
def assert_told_apart():
    """(method, epochs, seed): the aleatoric std is the noise, and the epistemic one grows outside."""
    return _assert_told_apart


@pytest.fixture
def steep_scores():
    """(method, epochs) → its defaults' metrics on unseen rows of a steep function with noisy inputs."""
    return _steep_scores
