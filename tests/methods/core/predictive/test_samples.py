import numpy as np
import pytest
import scoringrules
import torch

from methods.core.columns import scored_columns
from methods.core.predictive.samples import Samples

RNG = np.random.default_rng(0)
DRAWS, Y = RNG.exponential(size=(25, 30)), RNG.normal(1, 2, 30)
SAMPLES = Samples(torch.tensor(DRAWS))


@pytest.mark.parametrize("probability", [0.001, 0.05, 0.5, 0.77, 0.999])
def test_quantiles_follow_hazens_rule(probability):
    expected = np.quantile(DRAWS, probability, axis=0, method="hazen")
    np.testing.assert_allclose(SAMPLES.quantile(probability), expected)


@pytest.mark.parametrize("probability", [0.03, 0.5, 0.77])
def test_the_cdf_inverts_the_quantile(probability):
    np.testing.assert_allclose(SAMPLES.cdf(SAMPLES.quantile(probability)), probability)


def test_the_crps_agrees_with_scoringrules():
    expected = scoringrules.crps_ensemble(Y, DRAWS.T, estimator="nrg", backend="numpy")
    np.testing.assert_allclose(SAMPLES.crps(torch.tensor(Y)), expected)


def test_they_have_no_nll():
    assert "nll" not in scored_columns(SAMPLES, Y)


def test_equal_draws_score_like_a_point():
    samples, y = Samples(torch.ones(4, 3)), torch.tensor([-1.0, 1, 4]).double()
    assert samples.cdf(y).tolist() == [0, 1, 1]
    assert samples.crps(y).tolist() == [2, 0, 3]
