import numpy as np
import pytest
from scipy import integrate, stats

from methods.core.deployed.acquisition import choose_batch, log_expected_improvement
from methods.core.deployed.adaptive import Intervals, adaptive_intervals
from methods.core.deployed.coverage import accepted_coverage


@pytest.mark.parametrize(("calibration_rows", "rows"), [(20, 20), (25, 100_000), (5000, 40), (300, 2000)])
def test_split_conformal_intervals_pass_the_coverage_test_and_tripled_noise_fails(calibration_rows, rows):
    rng = np.random.default_rng(0)
    scores = np.sort(np.abs(rng.normal(size=(1000, calibration_rows))))
    ends = scores[:, int(np.ceil(0.9 * (calibration_rows + 1))) - 1]
    least, most = accepted_coverage(0.9, rows, calibration_rows)
    sound, tripled = (rng.binomial(rows, 2 * stats.norm.cdf(ends / noise) - 1) / rows for noise in (1, 3))
    assert np.mean((least <= sound) & (sound <= most)) > 0.98
    assert np.median(tripled) < least


def adapted(y, times, weight=None):
    one = np.ones(len(y))
    predicted = Intervals(-1.645 * one, 0 * one, 1.645 * one, 1e-9 * one)
    return adaptive_intervals(predicted, y, times, one if weight is None else weight, 0.9)


@pytest.mark.parametrize("rows_at_once", [1, 20])
@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (0, 3), (0, 0.3), (8, 1)])
def test_adaptive_intervals_hold_their_level_after_a_change(rows_at_once, shift, scale):
    y = np.random.default_rng(0).normal(size=800)
    y[200:] = shift + scale * y[200:]
    lower, upper = adapted(y, np.arange(800) // rows_at_once)
    assert 0.87 < np.mean((lower <= y) & (y <= upper)) < 0.93
    assert ((lower <= 0) & (upper >= 0)).all()


def test_an_adaptive_interval_sees_only_earlier_moments_in_any_order_of_rows():
    rng = np.random.default_rng(0)
    y, times = np.where(rng.random(200) < 0.2, np.nan, rng.normal(0, 3, 200)), rng.integers(0, 40, 200)
    before, after = adapted(y, times), adapted(np.where(times >= 25, 1e9, y), times)
    np.testing.assert_array_equal(before[:, times <= 25], after[:, times <= 25])
    assert (after[1, times > 25] > before[1, times > 25]).all()
    assert np.isfinite(after).all()
    np.testing.assert_allclose(before[1, times == 0], 1.645)
    order = rng.permutation(200)
    np.testing.assert_allclose(adapted(y[order], times[order]), before[:, order])


def test_adaptive_intervals_hold_their_level_by_weight():
    rng = np.random.default_rng(0)
    is_heavy = rng.random(1500) < 0.3
    y, weight = rng.normal(0, np.where(is_heavy, 3, 0.3)), np.where(is_heavy, 1, 1e-3)
    lower, upper = adapted(y, np.arange(1500), weight)
    assert 0.87 < np.average((lower <= y) & (y <= upper), weights=weight) < 0.93


def test_expected_improvement_agrees_with_quadrature_and_ranks_hopeless_rows():
    gains = np.array([-9.0, -1, 0, 0.5, 30])
    exact = [integrate.quad(stats.norm(gain, 2).sf, 0, 60, epsabs=0)[0] for gain in gains]
    np.testing.assert_allclose(np.exp(log_expected_improvement(gains, np.full(5, 2.0))), exact, rtol=1e-7)
    assert (np.diff(log_expected_improvement(-np.geomspace(1, 1e12, 200), np.ones(200))) < 0).all()


@pytest.mark.parametrize("std", [0, 1e-4, 0.3])
def test_a_batch_starts_at_the_peak_and_holds_no_near_copies(std):
    x = np.linspace(-2, 2, 401).repeat(3)[:, None]
    chosen = x[choose_batch(x, -(x[:, 0] ** 2), np.full(len(x), std), 0, 5), 0]
    assert chosen[0] == 0
    assert np.diff(np.sort(chosen)).min() > 0.1
    assert np.abs(chosen).max() < 1
    assert sorted(choose_batch(x[:9], x[:9, 0], np.full(9, std), None, 9)) == list(range(9))
