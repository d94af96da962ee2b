from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from methods.core.batch import Batch
from methods.core.calibration.applying import UNCHANGED, calibrated
from methods.core.calibration.conformal import conformal_scores
from methods.core.calibration.forecasts import Forecasts
from methods.core.calibration.held_out import HeldOutForecasts
from methods.core.columns import scored_rows
from methods.core.metrics import summarise
from methods.core.predictive.labels import with_label_error
from methods.core.predictive.mixture import Mixture
from methods.core.predictive.normal import Normal
from methods.core.rows import Rows
from methods.parts.curvature.posteriors import DenseCurvature
from methods.parts.gp.prior import labels_log_evidence
from search_spaces.laplace import LaplaceConfig
from search_spaces.target import TargetScale


def labels(y, **fields):
    return Rows(np.zeros((len(y), 1), np.float32), y, **fields)


def normal(std):
    return Normal(torch.zeros(len(std)), aleatoric=torch.tensor(std) ** 2)


def held_out(rows, std=1.0):
    return HeldOutForecasts.of([rows], [Forecasts.of(normal(np.full(len(rows), std)))], TargetScale())


def calibrated_std(held):
    return float(calibrated(held.forecasts.take(slice(1)), held.calibration()).variance.sqrt())


def test_a_weight_scores_as_that_many_rows():
    rng = np.random.default_rng(0)
    y, std, times = rng.normal(size=50), rng.uniform(0.5, 2, 50), rng.integers(0, 4, 50)
    weighted = scored_rows(normal(std), labels(y, weight=times.astype(float)))
    repeated = scored_rows(normal(std.repeat(times)), labels(y.repeat(times)))
    assert summarise(weighted, abstain_above=1) == pytest.approx(summarise(repeated, abstain_above=1))


def test_scores_add_each_rows_known_error():
    rng = np.random.default_rng(0)
    y, std, error = rng.normal(size=50), rng.uniform(0.5, 2, 50), np.append(0, np.geomspace(1e-3, 20, 49))
    found = summarise(scored_rows(normal(std), labels(y, y_std=error)))
    assert found == pytest.approx(summarise(scored_rows(normal(np.hypot(std, error)), labels(y))), rel=1e-4)


def test_a_labels_distribution_keeps_two_modes():
    y = torch.linspace(-4, 4, 17, dtype=torch.float64)
    true = Mixture(torch.tensor([[-2.0], [2.0]]).expand(2, 17), torch.tensor(0.3))
    exact = (stats.norm.cdf(y, -2, 0.5) + stats.norm.cdf(y, 2, 0.5)) / 2
    assert with_label_error(true, torch.full_like(y, 0.4)).cdf(y).numpy() == pytest.approx(exact, abs=0.035)


def test_calibration_follows_the_weights():
    rng = np.random.default_rng(0)
    y = rng.normal(size=3000) * np.tile([0.5, 2, 1000], 1000)
    held = held_out(labels(y, weight=np.tile([3.0, 1, 0], 1000)))
    repeated = held_out(labels(y.repeat(np.tile([3, 1, 0], 1000))))
    assert calibrated_std(held) == pytest.approx(calibrated_std(repeated), rel=0.05)
    (scores,), (expected,) = (conformal_scores(rows, UNCHANGED).by_fold for rows in (held, repeated))
    assert len(scores) == 1600
    assert np.quantile(scores, [0.05, 0.95]) == pytest.approx(np.quantile(expected, [0.05, 0.95]), rel=0.02)


def test_equal_weights_calibrate_as_none_do():
    rng = np.random.default_rng(0)
    rows = labels(rng.normal(size=600), groups=rng.integers(0, 30, 600))
    equal = replace(rows, weight=np.full(600, 7.0))
    assert calibrated_std(held_out(equal)) == pytest.approx(calibrated_std(held_out(rows)), rel=1e-3)


@pytest.mark.parametrize("claimed", [0.05, 0.3, 1.2])
def test_calibration_leaves_out_known_errors(claimed):
    rng = np.random.default_rng(0)
    error = rng.uniform(0, 2, 2000)
    rows = labels(rng.normal(size=2000) * np.hypot(0.3, error), y_std=error)
    assert calibrated_std(held_out(rows, claimed)) == pytest.approx(0.3, rel=0.12)


def test_a_gps_evidence_takes_a_weight_as_repeated_rows():
    rng = np.random.default_rng(0)
    x, y, error = (torch.tensor(values) for values in rng.uniform(size=(3, 6)))
    times = torch.tensor([1, 3, 2, 1, 1, 4])
    kernel = (-((x[:, None] - x) ** 2)).exp()
    rows = torch.arange(6).repeat_interleave(times)

    def found(noise):
        # Weights have a mean of 1, and twice that weight is half the noise.
        batch = Batch(x[:, None], y, y_std=error * 0.5**0.5, weight=times.double())
        return 6 * float(labels_log_evidence(kernel, y, torch.tensor(noise / 2), batch))

    def repeated(noise):
        covariance = kernel[rows][:, rows] + (noise + error[rows] ** 2).diag()
        tempering = (times / 2 * (noise + error**2).log()).sum() / 2
        return stats.multivariate_normal(cov=covariance).logpdf(y[rows]) + float(tempering)

    assert found(0.1) - found(0.9) == pytest.approx(repeated(0.1) - repeated(0.9), abs=1e-5)


def test_laplaces_curvature_takes_a_weight_as_repeated_rows():
    from methods.parts.curvature.gauss_newton import measure_curvature

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Tanh(), torch.nn.Linear(3, 1)).double()
    x, times = torch.randn(5, 2).double(), torch.tensor([1, 3, 2, 1, 4])
    weighted, repeated, config = DenseCurvature(), DenseCurvature(), LaplaceConfig(hessian="full")
    measure_curvature(weighted, config, network, x, x[:, 0], times.double())
    x = x.repeat_interleave(times, 0)
    measure_curvature(repeated, config, network, x, x[:, 0])
    torch.testing.assert_close(weighted.eigenvalues, repeated.eigenvalues)
