"""Calibration and conformal distributions, against known truths, quadrature and sampling."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from methods.core.calibration.applying import UNCHANGED, calibrated
from methods.core.calibration.conformal import conformal, conformal_scores
from methods.core.calibration.forecasts import Forecasts
from methods.core.calibration.held_out import HeldOutForecasts, independent_rows
from methods.core.calibration.records import ConformalScores
from methods.core.predictive.base import Point, PredictionWarning
from methods.core.predictive.mixture import Mixture
from methods.core.predictive.normal import Normal
from methods.core.predictive.quantiles import Quantiles
from methods.core.predictive.samples import Samples
from methods.core.predictive.student_t import StudentT
from methods.core.predictive.units import in_units
from methods.running.calibrating import calibrated_columns
from search_spaces.target import TargetScale


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def gaussians(mean, **stds):
    return Forecasts.of(Normal(tensor(mean), **{part: tensor(std) ** 2 for part, std in stds.items()}))


def held_out(y, forecasts=None, folds=None, sets=None):
    forecasts = forecasts or gaussians(np.zeros(len(y)), aleatoric=0.3)
    return HeldOutForecasts(forecasts, y, np.zeros(len(y), int) if folds is None else folds, sets)


ONE_ROW = gaussians([0.0], aleatoric=0.3)
FAMILIES = {
    "normal": Normal(tensor([0.5]), epistemic=tensor([0.1]), aleatoric=tensor([0.2])),
    "student_t": StudentT(*tensor([[0.5], [0.1], [0.2], [2.1]])),
    "two modes": Mixture(tensor([[-1.0], [1.0]]), tensor([[0.1], [0.2]])),
    "tied quantiles": Quantiles([0.05, 0.5, 0.95], tensor([[0.0], [0.0], [1.0]])),
    "samples": Samples(tensor(np.random.default_rng(0).gamma(2, size=(100, 1)))),
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("kind", ["calibrated", "split conformal", "cv+", "log"])
def test_every_figure_agrees_with_the_others(family, kind):
    rng = np.random.default_rng(0)
    rows = held_out(0.5 * rng.exponential(size=400) - 0.4, folds=np.arange(400) // 200)
    calibration, forecasts = rows.calibration(), Forecasts.of(FAMILIES[family])
    members = [forecasts, replace(forecasts, mean=forecasts.mean + 0.2)][: 1 + (kind == "cv+")]

    def predictive_of(count):
        copies = [member.take(np.zeros(count, int)) for member in members]
        if kind in ("split conformal", "cv+"):
            return conformal(copies, calibration, conformal_scores(rows, calibration))
        scale = TargetScale(1, 0.02, "log") if kind == "log" else TargetScale()
        return in_units(calibrated(copies[0], calibration), scale)

    one = predictive_of(1)
    mean, std = float(one.mean), float(one.variance.sqrt())
    grid = tensor(mean + std * np.sinh(np.linspace(-4.5, 4.5, 8001)) / 2).clamp_min(one.support[0] + 1e-9)
    many = predictive_of(len(grid))
    y, cdf, density = grid.numpy(), many.cdf(grid).numpy(), many.log_density(grid).exp().numpy()
    middles, mass = (y[1:] + y[:-1]) / 2, np.diff(cdf)

    assert mass @ middles == pytest.approx(mean, abs=1e-3 * std)
    assert mass @ (middles - mean) ** 2 == pytest.approx(std**2, rel=2e-3)
    assert float(sum(one.parts.values())) == pytest.approx(std**2)
    assert np.median(np.abs(density[1:] * np.diff(y) / mass.clip(1e-300) - 1)[mass > 1e-5]) < 0.01
    by_quadrature = np.trapezoid((cdf - (y >= y[4400])) ** 2, y)
    assert float(one.crps(grid[4400:4401])) == pytest.approx(by_quadrature, rel=3e-3)
    draws = one.sample(20_000, rng).numpy()[:, 0]
    assert stats.kstest(draws, lambda values: np.interp(values, y, cdf)).statistic < 0.015
    for level in (0.01, 0.3, 0.95):
        assert float(one.cdf(one.quantile(level))) == pytest.approx(level, abs=1e-6)


@pytest.mark.parametrize("truth", [stats.norm(), stats.t(3), stats.expon(-1)], ids=["normal", "t", "skewed"])
@pytest.mark.parametrize(("rows", "tolerance", "far_tolerance"), [(60, 0.02, 0.008), (300, 0.01, 0.005)])
def test_each_tail_holds_on_average_over_calibration_sets(truth, rows, tolerance, far_tolerance):
    rng, levels = np.random.default_rng(0), [0.005, 0.05, 0.25, 0.75, 0.95, 0.995]
    predictives = [calibrated(ONE_ROW, held_out(truth.rvs(rows, rng)).calibration()) for _ in range(100)]
    found = truth.cdf([p.quantile_table(levels)[:, 0].numpy() for p in predictives]).mean(0)
    np.testing.assert_allclose(found, levels, atol=tolerance)
    assert found[-1] - found[0] == pytest.approx(0.99, abs=far_tolerance)


def test_the_scale_and_the_offset_are_recovered():
    rng = np.random.default_rng(0)
    std = rng.uniform(0.05, 1, 4000)
    rows = held_out(rng.normal(0, np.sqrt(4 * std**2 + 0.5)), gaussians(0 * std, aleatoric=std))
    found = calibrated(gaussians([0.0, 0.0], aleatoric=[0.1, 1.0]), rows.calibration())
    np.testing.assert_allclose(found.variance, [0.54, 4.5], rtol=0.15)


def test_two_modes_stay_apart():
    rng = np.random.default_rng(0)
    y = rng.choice([-1.0, 1.0], 2000) + rng.normal(0, 0.1, 2000)
    raw = Mixture(tensor([[-1.0], [1.0]]).expand(2, 2000), tensor(0.1))
    forecasts = Forecasts.of(raw)
    found = calibrated(forecasts, held_out(y, forecasts).calibration())
    assert (found.cdf(tensor(0 * y + 0.5)) - found.cdf(tensor(0 * y - 0.5))).max() < 0.05
    assert found.log_density(tensor(y)).mean() > raw.log_density(tensor(y)).mean() - 0.15


def test_the_epistemic_part_still_grows_where_it_said_nothing_of_the_errors():
    rng = np.random.default_rng(0)
    near = gaussians(np.zeros(3000), epistemic=rng.uniform(0.02, 0.1, 3000))
    found = calibrated(
        gaussians([0.0, 0.0], epistemic=[0.05, 2.0]), held_out(rng.normal(size=3000), near).calibration()
    )
    assert found.variance[0] == pytest.approx(1, rel=0.1)
    assert found.epistemic_variance[1] > 2**2


def test_the_average_of_fold_models_is_narrower_than_one_as_its_errors_are():
    """Five models of 0, each with its own error of variance 0.3, and noise of variance 0.7."""
    rng, folds = np.random.default_rng(0), np.arange(2000) // 400
    means, y = rng.normal(0, math.sqrt(0.3), (5, 2000)), rng.normal(0, math.sqrt(0.7), 2000)
    rows = held_out(y, gaussians(means[folds, np.arange(2000)], aleatoric=0.3), folds)
    calibration = rows.calibration(means[:, ::8])
    average = Forecasts.average([gaussians(own, aleatoric=0.3) for own in means])
    assert calibrated(ONE_ROW, calibration).variance == pytest.approx(1, rel=0.1)
    assert calibrated(average, calibration).variance.mean() == pytest.approx(0.7 + 0.3 / 5, rel=0.12)


def test_one_fold_models_wild_variance_does_not_spoil_a_row():
    members = [gaussians([0.0], aleatoric=std) for std in (1.0, 1.0, 1.0, 1.0, 32.0)]
    assert calibrated(Forecasts.average(members), UNCHANGED).variance == pytest.approx(4)


def test_known_input_noise_is_added_at_its_own_size_and_shape():
    calibration = held_out(np.random.default_rng(0).exponential(size=1000) - 1).calibration()
    found = calibrated(gaussians([0.0] * 3, aleatoric=0.3, propagated=[0.0, 1.0, 30.0]), calibration)
    np.testing.assert_allclose(found.propagated_variance.sqrt(), [0, 1, 30], rtol=2e-3)
    assert found.variance[1] == pytest.approx(float(found.variance[0]) + 1, rel=0.1)
    assert found.quantile(0.05)[2] == pytest.approx(-1.645 * 30, rel=0.01)
    assert found.quantile(0.05)[0] == calibrated(ONE_ROW, calibration).quantile(0.05)[0]


def test_copies_of_a_row_count_once_and_unrelated_rows_of_a_group_in_full():
    errors, groups = np.random.default_rng(0).normal(size=2000), np.arange(2000) // 10
    assert independent_rows(errors[groups], groups) == pytest.approx(200, rel=0.01)
    assert independent_rows(errors, groups) > 1500


def test_few_large_groups_hold_on_new_groups():
    rng, groups, held = np.random.default_rng(0), np.arange(600) // 50, []
    for _ in range(150):
        y = 0.9 * rng.normal(size=12)[groups] + math.sqrt(0.19) * rng.normal(size=600)
        lower, upper = calibrated(ONE_ROW, held_out(y, sets=groups).calibration()).interval(0.9)
        held.append(stats.norm.cdf(float(upper)) - stats.norm.cdf(float(lower)))
    assert np.mean(held) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize(("biases", "mean"), [([8, 0, 0, 0, 0], 0), ([2, 2.2, 1.8, 2, 2], 2)])
def test_only_a_bias_that_forward_folds_share_moves_the_mean(biases, mean):
    folds = np.arange(500) // 100
    y = np.array(biases)[folds] + np.random.default_rng(0).normal(size=500)
    predictive = calibrated(ONE_ROW, replace(held_out(y, folds=folds), forward=True).calibration())
    assert float(predictive.mean) == pytest.approx(mean, abs=0.2)
    assert float(predictive.quantile(0.95)) > max(biases)


def test_a_series_that_does_not_drift_keeps_a_sharp_edge():
    rng, below = np.random.default_rng(0), []
    for _ in range(20):
        rows = held_out(rng.exponential(size=1000) - 1, folds=np.arange(1000) // 200)
        lower = calibrated(ONE_ROW, replace(rows, forward=True).calibration()).quantile(0.05)
        below.append(stats.expon(-1).cdf(float(lower)))
    assert np.mean(below) == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("rows", [25, 60])
def test_a_guessed_tail_does_not_rule_the_mean_of_a_logarithm(rows):
    rng, means = np.random.default_rng(0), []
    for _ in range(40):
        predictive = calibrated(ONE_ROW, held_out(rng.normal(size=rows)).calibration())
        means.append(float(in_units(predictive, TargetScale(0, 1.2, "log")).mean))
    truth = stats.lognorm(1.2).mean()
    assert np.mean(means) == pytest.approx(truth, rel=0.25)
    assert max(means) < 4 * truth


def test_no_row_calibrates_its_own_score():
    y, groups = np.random.default_rng(0).normal(size=100), np.arange(100) // 20
    before = calibrated_columns(held_out(y, sets=groups), TargetScale())["upper"]
    after = calibrated_columns(held_out(y + 5 * (groups == 2), sets=groups), TargetScale())["upper"]
    np.testing.assert_array_equal(before == after, groups == 2)


@pytest.mark.parametrize("y", [[0.0, 0.0], [0.1, -3.0], [0.0] * 50 + [9.0]])
def test_tiny_or_tied_rows_give_finite_scores(y):
    columns = calibrated_columns(held_out(np.array(y)), TargetScale())
    assert all(np.isfinite(values).all() for values in columns.values())


def test_three_small_errors_narrow_a_model_little_and_sixty_narrow_it_fully():
    errors = 1e-3 * np.random.default_rng(0).normal(size=60)
    few, many = (calibrated(ONE_ROW, held_out(errors[:rows]).calibration()) for rows in (3, 60))
    assert few.variance.sqrt() > 0.3 / 2
    assert many.variance.sqrt() == pytest.approx(1e-3, rel=0.3)


def test_cv_plus_is_that_of_barber_et_al_tail_by_tail():
    rng = np.random.default_rng(0)
    residuals, means = np.sort(rng.exponential(size=(3, 20))), rng.normal(size=(3, 4))
    members = [Forecasts.of(Point(tensor(own))) for own in means]
    found = conformal(members, UNCHANGED, ConformalScores(tuple(map(tuple, residuals))))
    targets = np.sort((means[:, None] + residuals[..., None]).reshape(60, 4), axis=0)
    # ⌊61 · 0.05⌋ = 3 and ⌈61 · 0.95⌉ = 58.
    np.testing.assert_allclose(torch.stack(found.interval(0.9)), targets[[2, 57]], atol=1e-7)
    with pytest.warns(PredictionWarning, match="99% .* at least 199 calibration rows, and there are 60"):
        assert found.quantile(0.995).isposinf().all()


def test_split_conformal_has_its_exact_level_in_each_tail_whatever_the_model():
    rng, below = np.random.default_rng(0), []
    for _ in range(400):
        scores = conformal_scores(held_out(rng.exponential(size=19)), UNCHANGED)
        below.append(stats.expon.cdf(torch.cat(conformal([ONE_ROW], UNCHANGED, scores).interval(0.8))))
    np.testing.assert_allclose(np.mean(below, 0), [0.1, 0.9], atol=0.01)
