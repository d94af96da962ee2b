import math
import warnings

import numpy as np
import pytest
import torch
from scipy import stats

from methods.core.predictive.base import PredictionWarning
from methods.core.predictive.conformal_quantiles import ConformalQuantiles, calibrate
from methods.core.predictive.quantiles import Quantiles
from methods.core.testing import MethodContract, as_trial_data, fit_method
from search_spaces.cqr import CqrConfig

LEVELS = CqrConfig().levels
UNSEEN = MethodContract.unseen


class TestCqr(MethodContract):
    name = "cqr"


def gaussians(stds):
    return Quantiles(LEVELS, torch.tensor(np.outer(stats.norm.ppf(LEVELS), stds)))


def calibrated(y, calibration_stds, stds):
    return ConformalQuantiles(gaussians(stds), *calibrate(gaussians(calibration_stds), torch.tensor(y)))


@pytest.mark.parametrize(
    ("rows", "level", "rank"),
    [
        (19, 0.9, 18),
        (19, 0.95, 19),
        (9, 0.9, 9),
        (30, 0.9, 28),
        (99, 0.55, 55),
        (2500, 0.9, 2251),
        (2500, 0.9995, 2500),
    ],
)
def test_the_margin_is_the_score_of_the_right_rank(rows, level, rank):
    y, bound = np.random.default_rng(0).normal(0, 2, rows), stats.norm.ppf((1 + level) / 2)
    margin = np.sort(np.maximum(-bound - y, y - bound))[rank - 1]
    lower, upper = calibrated(y, np.ones(rows), [1.0]).interval(level)
    assert (lower.item(), upper.item()) == pytest.approx((-bound - margin, bound + margin))


def test_a_fitted_model_with_19_calibration_rows_uses_the_18th_smallest_score():
    data = as_trial_data(UNSEEN.x[:118], UNSEEN.y[:118])
    method = fit_method("cqr", data, 5).method.requires_grad_(False)
    rows = data.train.cut(0.2, method.seed)[1]
    x, y = torch.tensor(rows.x).double(), torch.tensor(rows.y)
    lower, upper = method.network.predict(x).interval(0.9)
    assert len(rows) == 19
    margin = torch.maximum(lower - y, y - upper).sort().values[17]
    torch.testing.assert_close(
        method.predict(x).interval(0.9), (lower - margin, upper + margin), atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("misjudged", [0.2, 5.0])
def test_coverage_over_many_draws_is_the_level_though_the_model_is_wrong(misjudged):
    rng, covered = np.random.default_rng(0), {0.5: [], 0.9: []}
    for _ in range(200):
        stds = rng.uniform(0.8, 1.25, 119)
        y = stds * rng.standard_t(4, 119)
        predictive = calibrated(y[:19], misjudged * stds[:19], misjudged * stds[19:])
        for level, shares in covered.items():
            lower, upper = (bound.numpy() for bound in predictive.interval(level))
            shares.append(np.mean((lower <= y[19:]) & (y[19:] <= upper)))
    for level, shares in covered.items():
        assert level - 3 * stats.sem(shares) < np.mean(shares) < level + 0.05


@pytest.fixture
def shrunk():
    """Margins are negative, and larger than the narrow rows' intervals."""
    return calibrated(np.random.default_rng(0).normal(0, 0.3, 40), np.ones(40), np.geomspace(1e-3, 1e3, 60))


def test_intervals_nest_even_where_the_margin_is_negative(shrunk):
    lowers, uppers = map(torch.stack, zip(*map(shrunk.interval, np.linspace(0.01, 0.97, 97)), strict=True))
    assert (torch.cat([lowers.flip(0), uppers]).diff(dim=0) >= 0).all()
    assert (shrunk.values.diff(dim=0) >= 0).all()


@pytest.mark.parametrize("level", [0.01, 0.5, 20 / 41, 0.8, 0.97])
def test_the_central_level_says_which_intervals_hold_a_value(shrunk, level):
    lower, upper = shrunk.interval(level)
    for y in (lower, upper, lower - 1e-6, upper + 1e-6):
        assert torch.equal(shrunk.central_level(y) <= level, (lower <= y) & (y <= upper))


def test_the_scored_distribution_has_the_calibrated_quantiles(shrunk):
    torch.testing.assert_close((shrunk.quantile(0.05), shrunk.quantile(0.95)), shrunk.interval(0.9))


def test_five_calibration_rows_give_an_infinite_interval_and_say_how_many_are_needed():
    fitted = fit_method("cqr", as_trial_data(UNSEEN.x[:30], UNSEEN.y[:30]), 5)
    with pytest.warns(PredictionWarning, match="90% .* at least 9 calibration rows, and there are 5"):
        columns = fitted.predict(UNSEEN.x[:3])
    assert columns["lower"].tolist() == [-math.inf] * 3 and columns["upper"].tolist() == [math.inf] * 3
    with pytest.warns(PredictionWarning, match="at least 99 calibration rows"):
        fitted.predict(UNSEEN.x[:3], level=0.99)
    with pytest.warns(PredictionWarning):
        assert fitted.score(UNSEEN.x[:50], UNSEEN.y[:50])["crps"] > 0


def test_a_table_of_60_rows_has_every_metric_but_nll_and_no_warning():
    fitted = fit_method("cqr", as_trial_data(UNSEEN.x[:60], UNSEEN.y[:60], val_fraction=0.3), 5)
    with warnings.catch_warnings():
        warnings.simplefilter("error", PredictionWarning)
        scores = fitted.score(UNSEEN.x[:50], UNSEEN.y[:50])
    assert [name for name, score in scores.items() if score is None] == ["nll"]
