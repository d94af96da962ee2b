import numpy as np
import pytest
import scoringrules
import torch
from scipy import stats

from methods.core.predictive.normal import Normal
from methods.core.predictive.student_t import StudentT

RNG = np.random.default_rng(0)
MEAN, Y = RNG.normal(0, 3, (2, 30))
EPISTEMIC, ALEATORIC = RNG.uniform(0.1, 2, (2, 30))
DF = np.geomspace(2.01, 100, 30)
STUDENT = StudentT(*map(torch.tensor, (MEAN, EPISTEMIC, ALEATORIC, DF)))
REFERENCE = stats.t(DF, MEAN, STUDENT.scale.numpy())


def test_the_variance_is_the_sum_of_the_parts():
    np.testing.assert_allclose(REFERENCE.var(), EPISTEMIC + ALEATORIC)


def test_the_density_and_the_cdf_are_scipys():
    np.testing.assert_allclose(STUDENT.log_density(torch.tensor(Y)), REFERENCE.logpdf(Y))
    np.testing.assert_allclose(STUDENT.cdf(torch.tensor(Y)), REFERENCE.cdf(Y))


@pytest.mark.parametrize("probability", [1e-4, 0.05, 0.5, 0.95])
def test_the_quantile_inverts_the_cdf(probability):
    np.testing.assert_allclose(REFERENCE.cdf(STUDENT.quantile(probability)), probability)


def test_the_crps_agrees_with_scoringrules():
    expected = scoringrules.crps_t(Y, DF, MEAN, STUDENT.scale.numpy(), backend="numpy")
    np.testing.assert_allclose(STUDENT.crps(torch.tensor(Y)), expected)


def test_very_many_degrees_of_freedom_score_like_a_gaussian():
    mean, epistemic, aleatoric, y = map(torch.tensor, (MEAN, EPISTEMIC, ALEATORIC, Y))
    student = StudentT(mean, epistemic, aleatoric, torch.full_like(mean, 1e6))
    normal = Normal(mean, epistemic=epistemic, aleatoric=aleatoric)
    np.testing.assert_allclose(student.crps(y), normal.crps(y), rtol=1e-5)
