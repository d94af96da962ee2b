"""Censored, rounded and calibrated forecasts of bounded targets, against SciPy and known truths."""

from dataclasses import replace

import numpy as np
import pytest
import scoringrules
import torch
from scipy import stats

from methods.core.calibration.applying import calibrated
from methods.core.calibration.conformal import conformal, conformal_scores
from methods.core.calibration.forecasts import Forecasts
from methods.core.calibration.held_out import HeldOutForecasts
from methods.core.columns import join_columns, scored_columns
from methods.core.deployed.drifted_mean import fit_mean
from methods.core.metrics import summarise
from methods.core.predictive.base import Point
from methods.core.predictive.bounded import Gamma, Hurdle, NegativeBinomial
from methods.core.predictive.family import Standardised
from methods.core.predictive.normal import Normal
from methods.core.predictive.pool import pooled
from methods.core.predictive.units import in_units
from methods.core.rows import Rows
from methods.propagation.averaging import averaged
from methods.propagation.mixing import stretched_from_bound
from search_spaces.target import Support, TargetScale

RAIN = TargetScale(1.7, 3.1, support=Support("nonnegative", 0, touches_low=True))
COUNTS = TargetScale(1.7, 3.1, support=Support("count", 0, touches_low=True))
MEANS, STDS = np.array([-6.0, -0.5, 0.3, 2.0, 40.0]), np.array([1.5, 1.0, 0.2, 3.0, 25.0])
LEVELS = np.arange(1, 20) / 20
X = np.random.default_rng(0).uniform(-1, 1, 2000)


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def gaussian(mean, std, scale):
    variance = tensor((std / scale.std) ** 2)
    return Normal(tensor(scale.standardise(mean)), epistemic=variance / 4, aleatoric=3 * variance / 4)


def hurdle(x, shift=0.0, dispersion=1.3):
    dry = tensor(1 / (1 + np.exp(3 * x - 1 + shift)))
    return Standardised(
        Hurdle(Gamma(tensor(np.exp(1 + x)), tensor(dispersion)), dry, 0 * dry), RAIN, (0, 1), False
    )


def counts(x, shift=0.0, dispersion=0.7):
    family = NegativeBinomial(tensor(np.exp(0.5 + 2 * x + shift)), tensor(dispersion))
    return Standardised(family, COUNTS, (0, 1), True)


def draw(standardised, scale, seed):
    return in_units(standardised, scale).sample(1, np.random.default_rng(seed))[0].numpy()


def held_out(standardised, y, scale):
    rows = Rows(np.empty((len(y), 0)), scale.standardise(y))
    return HeldOutForecasts.of([rows], [Forecasts.of(standardised, scale)], scale)


def above_zero(standardised, scale):
    return 1 - in_units(standardised, scale).cdf(0 * standardised.mean).numpy()


def pinball(standardised, y, scale):
    errors = y - in_units(standardised, scale).quantile_table(LEVELS.tolist()).numpy()
    return np.mean(errors * (LEVELS[:, None] - (errors < 0)))


def test_a_censored_gaussian_agrees_with_the_closed_forms():
    scale = replace(RAIN, support=Support("nonnegative", 0, 50))
    found, y = in_units(gaussian(MEANS, STDS, scale), scale), np.array([0.0, 0.7, 0.0, 3.0, 50.0])
    normal = stats.norm(MEANS, STDS)
    clipped = normal.ppf((np.arange(400_000)[:, None] + 0.5) / 400_000).clip(0, 50)
    np.testing.assert_allclose(found.mean, clipped.mean(0), rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(found.variance, clipped.var(0), rtol=2e-3, atol=1e-5)
    np.testing.assert_allclose(found.epistemic_variance, found.variance / 4)
    expected = scoringrules.crps_cnormal(y, MEANS, STDS, 0.0, 50.0, backend="numpy")
    np.testing.assert_allclose(found.crps(tensor(y)), expected, rtol=2e-3, atol=1e-6)
    expected = np.select([y == 0, y == 50], [normal.logcdf(0), normal.logsf(50)], normal.logpdf(y))
    np.testing.assert_allclose(found.log_density(tensor(y)), expected, atol=1e-6)


def test_a_rounded_gaussian_agrees_with_its_sums():
    found, y = in_units(gaussian(MEANS, STDS, COUNTS), COUNTS), np.array([0.0, 1.0, 0.0, 7.0, 31.0])
    values = np.arange(300.0)[:, None]
    cdfs = stats.norm.cdf(values + 0.5, MEANS, STDS)
    masses = np.diff(cdfs, axis=0, prepend=0)
    mean = (masses * values).sum(0)
    np.testing.assert_allclose(found.mean, mean, rtol=1e-3, atol=1e-6)
    np.testing.assert_allclose(found.variance, (masses * (values - mean) ** 2).sum(0), rtol=2e-3, atol=1e-6)
    np.testing.assert_allclose(
        found.crps(tensor(y)), ((cdfs - (values >= y)) ** 2).sum(0), rtol=2e-3, atol=1e-6
    )
    np.testing.assert_allclose(found.log_density(tensor(y)).exp(), masses[y.astype(int), range(5)])
    for level in (0.05, 0.5, 0.9):
        np.testing.assert_array_equal(found.quantile(level), (cdfs < level).sum(0))


@pytest.mark.parametrize("transform", [None, "log1p"])
@pytest.mark.parametrize("scale", [RAIN, COUNTS], ids=["rain", "counts"])
def test_nothing_is_impossible_and_an_impossible_row_is_scored(scale, transform):
    scale = replace(scale, transform=transform, support=replace(scale.support, far=30.0))
    exact = np.arange(3000.0 if scale.support.kind == "count" else 1.0)
    np.testing.assert_array_equal(scale.to_units(scale.standardise(exact)), exact)
    means = tensor([-3.0, -0.5, 0.0, 0.3])
    for standardised in (Normal(means, aleatoric=1 + 0 * means), Point(means)):
        found = in_units(standardised, scale)
        assert not scale.support.excludes(found.sample(50, np.random.default_rng(0)).numpy()).any()
        columns = scored_columns(found, np.array([-2.0, 0.5, 0.0, 1e6]))
        assert all(np.isfinite(values).all() for values in columns.values())
        assert columns["mean"].min() >= 0


def test_an_exponential_tail_is_reined_in_and_a_median_is_not():
    scale = TargetScale(transform="log", support=Support("positive", 0, far=100.0))
    found = in_units(Normal(tensor([3.0, 3.0, 9.0]), aleatoric=tensor([0.3, 4.0, 0.1]) ** 2), scale)
    upper, exact = found.quantile(0.95), stats.lognorm.ppf(0.95, [0.3, 4, 0.1], scale=np.exp([3, 3, 9]))
    np.testing.assert_allclose(upper[[0, 2]], exact[[0, 2]])
    assert exact[1] > 10_000 and found.mean[1] < upper[1] < 200
    np.testing.assert_allclose(found.cdf(upper), 0.95)
    slope = (found.cdf(upper + 1e-4) - found.cdf(upper - 1e-4)) / 2e-4
    np.testing.assert_allclose(found.log_density(upper).exp(), slope, rtol=1e-4)


def test_calibration_leaves_a_right_tobit_model_as_it_is():
    truth = gaussian(8 * X - 2, 2 + X, RAIN)
    rows = held_out(truth, draw(truth, RAIN, 1), RAIN)
    found = calibrated(rows.forecasts, rows.calibration())
    assert np.abs(above_zero(found, RAIN) - above_zero(truth, RAIN)).mean() < 0.02


def test_calibration_keeps_the_means_of_a_model_that_knows_of_no_bound():
    chance, size = 1 / (1 + np.exp(2 - 3 * X)), 2 * np.exp(1 + X / 2)
    rng = np.random.default_rng(1)
    y, mean = (rng.random(len(X)) < chance) * rng.gamma(2, size / 2), chance * size
    least_squares = gaussian(np.polyval(np.polyfit(X, y, 1), X), np.full(len(X), (y - mean).std()), RAIN)
    rows = held_out(least_squares, y, RAIN)
    found = calibrated(rows.forecasts, rows.calibration())
    means = in_units(found, RAIN).mean.numpy()
    for some in (X > -1, X > 0.4):
        assert means[some].mean() == pytest.approx(y[some].mean(), rel=0.06)
    assert np.abs(above_zero(found, RAIN) - chance).mean() < 0.04


def test_errors_that_a_skewed_family_expects_are_no_drift():
    truth = hurdle(X, dispersion=2.0)
    assert fit_mean(held_out(truth, draw(truth, RAIN, 1), RAIN)) == (0, 1)


@pytest.mark.parametrize(("truth", "scale"), [(hurdle, RAIN), (counts, COUNTS)], ids=["rain", "counts"])
class TestAFamilyWithMasses:
    def test_its_calibration_curve_is_straight_however_the_rows_are_cut(self, truth, scale):
        y, numbers = draw(truth(X), scale, 1), np.arange(len(X))
        whole = scored_columns(in_units(truth(X), scale), y)
        cut = [
            scored_columns(in_units(truth(X[at]), scale), y[at], numbers=at) for at in np.split(numbers, [7])
        ]
        np.testing.assert_allclose(join_columns(cut)["central_level"], whole["central_level"])
        assert summarise(whole)["mace"] < 0.015

    def test_calibration_leaves_it_as_good_and_averages_its_folds(self, truth, scale):
        rows, y = held_out(truth(X), draw(truth(X), scale, 1), scale), draw(truth(X), scale, 2)
        calibration = rows.calibration()
        folds = Forecasts.average([Forecasts.of(truth(X, shift), scale) for shift in (-0.2, 0, 0.2)])
        for found in (
            calibrated(rows.forecasts, calibration),
            calibrated(folds, calibration),
            conformal([rows.forecasts], calibration, conformal_scores(rows, calibration)),
        ):
            assert np.abs(above_zero(found, scale) - above_zero(truth(X), scale)).mean() < 0.02
            assert pinball(found, y, scale) < 1.005 * pinball(truth(X), y, scale)
            assert 0.93 < in_units(found, scale).mean.mean() / in_units(truth(X), scale).mean.mean() < 1.07

    def test_a_pool_of_its_copies_is_itself(self, truth, scale):
        one, y = truth(X[:50]), tensor(draw(truth(X[:50]), scale, 1))
        exact, found = in_units(one, scale), in_units(pooled([one, one], [1, 1]), scale)
        for ask in (lambda p: p.mean, lambda p: p.crps(y), lambda p: p.quantile(0.9), lambda p: p.mass(y)):
            np.testing.assert_allclose(ask(found), ask(exact), rtol=0.02, atol=0.003)

    def test_calibration_mends_a_wrong_model(self, truth, scale):
        y, right = draw(truth(X), scale, 1), in_units(truth(X), scale)
        narrow = truth(X, shift=0.3, dispersion=0.3)
        too_sure = gaussian(right.mean.numpy(), right.variance.sqrt().numpy() / 2, scale)
        for wrong in (narrow, too_sure, pooled([narrow, too_sure], [1, 1])):
            rows, new = held_out(wrong, y, scale), draw(truth(X), scale, 2)
            found = calibrated(rows.forecasts, rows.calibration())
            assert summarise(scored_columns(in_units(found, scale), new))["mace"] < 0.025
            assert above_zero(found, scale).mean() == pytest.approx(np.mean(y > 0), abs=0.06)

    def test_its_mass_outlives_noisy_and_empty_inputs(self, truth, scale):
        plain, steps = truth(X[:8]), np.linspace(-0.5, 0.5, 16)
        at_draws = truth((X[:8, None] + steps).ravel())
        found = averaged(plain, torch.arange(8), [at_draws], scale)
        expected = above_zero(at_draws, scale).reshape(8, 16).mean(1)
        np.testing.assert_allclose(above_zero(found, scale), expected, atol=0.02)
        noisy = stretched_from_bound(plain, at_draws.mean.view(8, 16).T, scale)
        np.testing.assert_allclose(above_zero(noisy, scale), expected, atol=0.06)
        np.testing.assert_allclose(in_units(noisy, scale).mean, in_units(found, scale).mean, rtol=0.05)
