"""Whatever is read from one predictive agrees with the rest, also once it is mixed or transformed."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, stats

from methods.core.predictive.base import Point
from methods.core.predictive.location_scale import LocationScaleMixture
from methods.core.predictive.mixture import Mixture
from methods.core.predictive.normal import Normal
from methods.core.predictive.pool import LinearPool, Stacked
from methods.core.predictive.quantiles import Quantiles
from methods.core.predictive.samples import Samples
from methods.core.predictive.student_t import StudentT
from methods.core.predictive.symmetric_conformal import SymmetricConformal
from methods.core.predictive.transformed import Affine
from methods.core.predictive.units import in_units
from search_spaces.target import TargetScale

MEANS = torch.tensor([[-1.0, 0.5], [1.5, 0.0], [0.2, 3.0]]).double()
STDS = torch.tensor([[0.5, 1.0], [0.3, 0.4], [1.2, 0.8]]).double()
NORMAL = Normal(MEANS[0], aleatoric=STDS[0] ** 2)
SKEWED = Quantiles([0.1, 0.5, 0.9], torch.tensor([[-1.0, 0.0], [0.0, 2.0], [3.0, 2.5]]))
BOUNDED = Samples(torch.linspace(0, 1, 2000)[:, None] ** 2 * torch.tensor([1.0, 3.0]))
STUDENTS = StudentT(MEANS, torch.zeros_like(STDS), STDS**2, torch.full_like(MEANS, 8))
PREDICTIVES = {
    "normal": NORMAL,
    "quantiles": SKEWED,
    "samples": BOUNDED,
    "gaussian mixture": Mixture(MEANS, STDS),
    "student t mixture": LinearPool(STUDENTS),
    "mixed families": LinearPool(Stacked([NORMAL, SKEWED, BOUNDED]), STDS),
    "bounded mixture": LinearPool(Stacked([BOUNDED, Affine(BOUNDED, 0.5, 2)])),
    "location-scale mixture": LocationScaleMixture(SKEWED, MEANS, STDS),
    "affine by row": Affine.with_moments(SKEWED, MEANS[1], STDS[1]),
    "log1p": in_units(SKEWED, TargetScale(1, 0.2, "log1p")),
}


@pytest.mark.parametrize("name", PREDICTIVES)
def test_samples_agree_with_the_support_moments_quantiles_and_crps(name):
    predictive, y = PREDICTIVES[name], MEANS[1]
    draws = predictive.sample(200_000, np.random.default_rng(0))
    lower, upper = predictive.support
    assert ((lower <= draws) & (draws <= upper)).all()
    np.testing.assert_allclose(draws.mean(0), predictive.mean, atol=0.02)
    np.testing.assert_allclose(draws.var(0), predictive.variance, rtol=0.03)
    for probability in (0.05, 0.6, 0.95):
        quantile = predictive.quantile(probability)
        np.testing.assert_allclose((draws <= quantile).double().mean(0), probability, atol=0.005)
        np.testing.assert_allclose(predictive.cdf(quantile), probability, atol=1e-6)
    crps = (draws - y).abs().mean(0) - (draws - draws.roll(1, 0)).abs().mean(0) / 2
    np.testing.assert_allclose(predictive.crps(y), crps, atol=0.015)


def test_the_support_follows_mixing_units_and_calibration():
    def first_row(predictive):
        return tuple(bound[0].item() for bound in predictive.support)

    assert first_row(PREDICTIVES["bounded mixture"]) == (0, 2.5)
    assert first_row(PREDICTIVES["mixed families"]) == (-math.inf, math.inf)
    assert first_row(PREDICTIVES["log1p"]) == (-1, math.inf)
    point = in_units(Point(torch.zeros(1)), TargetScale(transform="log"))
    assert first_row(point) == (1, 1)
    assert first_row(SymmetricConformal(point, torch.ones(5).double())) == (0, math.inf)


def test_a_rows_draws_do_not_depend_on_how_the_table_is_cut():
    whole = NORMAL.sample(5, np.random.default_rng(0))
    rng = np.random.default_rng(0)
    rows = [Normal(MEANS[0, [row]], aleatoric=STDS[0, [row]] ** 2).sample(5, rng) for row in range(2)]
    torch.testing.assert_close(torch.cat(rows, 1), whole)


def test_a_mixture_of_student_ts_is_scored_as_one():
    weights = torch.tensor([[0.5], [0.2], [0.3]]).double()
    mixture, y = LinearPool(STUDENTS, weights), torch.tensor([0.7, 0.7]).double()
    components, shares = stats.t(8, MEANS[:, 0], STUDENTS.scale[:, 0]), weights[:, 0].numpy()
    below = integrate.quad(lambda t: (shares @ components.cdf(t)) ** 2, -np.inf, 0.7)[0]
    above = integrate.quad(lambda t: (shares @ components.sf(t)) ** 2, 0.7, np.inf)[0]
    assert mixture.crps(y)[0].item() == pytest.approx(below + above, rel=2e-3)
    assert mixture.log_density(y)[0].exp().item() == pytest.approx(shares @ components.pdf(0.7))
