"""Pools, stacking weights, conformal intervals and the exponential, against closed forms."""

import numpy as np
import pytest
import scoringrules
import torch
from scipy import stats

from methods.core.predictive.base import Point, PredictionWarning, Predictive
from methods.core.predictive.mixture import Mixture
from methods.core.predictive.normal import Normal
from methods.core.predictive.pool import pooled
from methods.core.predictive.quantiles import Quantiles
from methods.core.predictive.symmetric_conformal import NonconformityScore, SymmetricConformal
from methods.core.predictive.units import in_units
from methods.core.stacking import best_weights, stacking_terms
from search_spaces.target import TargetScale

RNG = np.random.default_rng(0)
MEANS, STDS, Y = RNG.normal(0, 1, (3, 40)), np.exp(RNG.uniform(-3, 0.3, (3, 40))), RNG.normal(0, 1, 40)


def normal(mean, std):
    mean = torch.as_tensor(mean, dtype=torch.float64)
    return Normal(mean, aleatoric=torch.as_tensor(std, dtype=torch.float64) ** 2)


def test_a_pool_of_normals_is_their_weighted_mixture():
    weights = np.array([0.5, 0.3, 0.2])
    pool, y = pooled([*map(normal, MEANS, STDS)], weights), torch.tensor(Y)
    expected = scoringrules.crps_mixnorm(Y, MEANS.T, STDS.T, np.tile(weights, (40, 1)), backend="numpy")
    np.testing.assert_allclose(pool.crps(y), expected, rtol=3e-3)
    np.testing.assert_allclose(pool.log_density(y).exp(), weights @ stats.norm.pdf(Y, MEANS, STDS))
    np.testing.assert_allclose(weights @ stats.norm.cdf(pool.quantile(0.05), MEANS, STDS), 0.05)
    np.testing.assert_allclose(pool.aleatoric_variance, weights @ STDS**2)
    np.testing.assert_allclose(pool.epistemic_variance, weights @ (MEANS - weights @ MEANS) ** 2)


@pytest.mark.parametrize("metric", ["crps", "nll", "rmse"])
def test_stacking_recovers_the_weights_that_drew_the_rows(metric):
    rng = np.random.default_rng(0)
    y = np.where(rng.random(4000) < 0.7, -2, 2) + rng.standard_normal(4000)
    members = [normal(np.full(4000, mean), 1) for mean in (-2, 2)] + [normal(y + rng.normal(30, 30, 4000), 1)]
    np.testing.assert_allclose(
        best_weights(stacking_terms(members, TargetScale(), y, metric)), [0.7, 0.3, 0], atol=0.03
    )


def test_an_exponentiated_normal_is_lognormal_also_far_from_the_truth():
    y = np.exp(Y)
    found = in_units(normal(MEANS[0], STDS[0]), TargetScale(transform="log"))
    expected = scoringrules.crps_lognormal(y, MEANS[0], STDS[0], backend="numpy")
    np.testing.assert_allclose(found.crps(torch.tensor(y)), expected, rtol=1e-5)


def test_an_exponentiated_mixture_has_its_components_moments():
    mixture = Mixture(torch.tensor(MEANS), torch.tensor(STDS / 3))
    found, parts = (
        in_units(mixture, TargetScale(1, 0.5, "log1p")),
        stats.lognorm(STDS / 6, -1, np.exp(1 + MEANS / 2)),
    )
    np.testing.assert_allclose(found.mean, parts.mean().mean(0))
    np.testing.assert_allclose(found.variance, parts.var().mean(0) + parts.mean().var(0))
    torch.testing.assert_close(found.epistemic_variance + found.aleatoric_variance, found.variance)
    torch.testing.assert_close(Predictive.log_mgf(mixture, 1), mixture.log_mgf(1), atol=0.01, rtol=0)


def test_exponentiated_gaussian_quantiles_have_the_lognormals_moments():
    levels = [0.05, 0.5, 0.9]
    found = in_units(
        Quantiles(levels, torch.tensor(stats.norm.ppf(levels, 0, 2))[:, None]), TargetScale(transform="log")
    )
    assert (found.mean.item(), found.variance.item()) == pytest.approx(stats.lognorm(2).stats())


def test_the_exponentials_crps_resolves_sharp_modes():
    rng = np.random.default_rng(0)
    draws = np.exp(rng.choice([-1, 1], 400_000) + 0.05 * rng.standard_normal(400_000))
    expected = np.abs(draws - np.exp(-1)).mean() - np.abs(draws - np.roll(draws, 1)).mean() / 2
    found = in_units(Mixture(torch.tensor([[-1.0], [1.0]]), torch.tensor(0.05)), TargetScale(transform="log"))
    assert found.crps(torch.tensor([np.exp(-1)])).item() == pytest.approx(expected, rel=0.01)


def test_stacking_weighs_a_transformed_target_in_its_own_units():
    y = np.repeat([1.0, 100.0], 50)
    good_on_large, good_on_small = normal(np.log(y) + (y == 1), 0.1), normal(np.log(y) + 0.3 * (y > 1), 0.1)
    assert (
        best_weights(stacking_terms([good_on_large, good_on_small], TargetScale(transform="log"), y, "crps"))[
            0
        ]
        > 0.9
    )


def test_a_conformal_interval_takes_the_right_rank_or_says_how_many_rows_it_needs():
    point, scores = Point(torch.zeros(1)), torch.arange(1.0, 20.0).double()
    assert SymmetricConformal(in_units(point, TargetScale(100, 2)), scores).interval(0.9) == (
        100 - 2 * 18,
        100 + 2 * 18,
    )
    with pytest.warns(PredictionWarning, match="at least 9 calibration rows, and there are 5"):
        assert SymmetricConformal(in_units(point, TargetScale()), scores[:5]).interval(0.9)[1].isinf()


def test_conformal_coverage_is_exact_over_many_draws_whatever_the_model():
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        wrong, y = (
            normal(rng.normal(size=39), rng.uniform(0.01, 1, 39)),
            torch.tensor(rng.exponential(size=39)),
        )
        conformal = SymmetricConformal(
            in_units(wrong, TargetScale()), NonconformityScore(wrong)(y)[:19].sort().values
        )
        lower, upper = conformal.interval(0.8)
        inside = ((lower <= y) & (y <= upper))[19:]
        assert torch.equal(inside, conformal.central_level(y)[19:] <= 0.8)
        covered.append(inside.double().mean())
    assert np.mean(covered) == pytest.approx(0.8, abs=0.012)
