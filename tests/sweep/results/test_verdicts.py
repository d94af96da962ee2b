"""How surely methods differ and intervals hold, and the words for it."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sweep.results.comparison import coverage_interval, judge_coverage, paired_difference, training_luck
from sweep.results.verdict import coverage_text, verdict

pytestmark = pytest.mark.usefixtures("without_report")


def scored(values, groups=None):
    return pd.DataFrame(
        {"y": 0.0, "mean": 0.0, "crps": values, "group": np.arange(len(values)) if groups is None else groups}
    )


def test_the_paired_interval_agrees_with_a_paired_t_test():
    rng = np.random.default_rng(0)
    shared = rng.gamma(2, 5, 400)
    first, second = shared + rng.normal(0.2, 1, 400), shared
    found = paired_difference(scored(first), scored(second), "crps")
    assert (found["low"], found["high"]) == pytest.approx(
        stats.ttest_rel(first, second).confidence_interval(), abs=0.01
    )
    assert found["significant"]


def test_equal_methods_are_rarely_told_apart_even_when_rows_come_in_groups():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(12), 20)
    draws = (rng.normal(size=12)[groups] + rng.normal(size=240) for _ in range(200))
    alarms = [
        paired_difference(scored(draw, groups), scored(np.zeros(240), groups), "crps")["significant"]
        for draw in draws
    ]
    assert np.mean(alarms) < 0.1


def test_the_coverage_interval_is_wilsons_and_widens_with_groups():
    rows = pd.DataFrame({"y": [0.0] * 900 + [5.0] * 100, "lower": -1, "upper": 1, "group": range(1000)})
    found = coverage_interval(rows)
    assert tuple(found.values()) == pytest.approx(
        stats.binomtest(900, 1000).proportion_ci(method="wilson"), abs=1e-3
    )
    assert coverage_interval(rows.assign(group=np.arange(1000) // 50))["low"] < found["low"] - 0.1


def test_with_no_luck_in_the_rows_the_interval_is_welchs_and_widens_with_the_methods():
    first, second = [1.0, 1.3, 0.9, 1.2], [2.0, 2.1, 1.2]
    of_means = [training_luck(side, averaged=True) for side in (first, second)]
    rows = [scored(np.full(50, np.mean(side))) for side in (first, second)]
    for methods, level in ((2, 0.95), (5, 1 - 0.05 / 10)):
        found = paired_difference(*rows, "crps", of_means, methods)
        expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval(level)
        assert (found["low"], found["high"]) == pytest.approx(expected)


def test_the_luckiest_of_five_copies_is_rarely_told_from_any_other():
    rng, alarms = np.random.default_rng(0), []
    for _ in range(100):
        trainings = rng.normal(size=(5, 5))
        best, worst = (trainings[np.argsort(trainings[:, 0])[place]] for place in (0, -1))
        rows = [scored(side[0] + rng.normal(0, 0.3, 30)) for side in (worst, best)]
        luck = [training_luck(side) for side in (worst, best)]
        alarms.append([paired_difference(*rows, "crps", *more)["significant"] for more in ((), (luck, 5))])
    of_models, of_methods = np.mean(alarms, 0)
    assert of_models > 0.9 and of_methods <= 0.05


@pytest.mark.parametrize("gaps", [[4.0, 6.0, 7.0, 7.5], [0.5, 2.0, 9.0, 13.0]])
def test_with_four_groups_the_interval_is_students_and_decides_the_words(gaps):
    groups = np.repeat(np.arange(4), 10)
    found = paired_difference(scored(np.array(gaps)[groups], groups), scored(np.zeros(40), groups), "crps")
    expected = stats.ttest_1samp(gaps, 0)
    assert (found["low"], found["high"]) == pytest.approx(expected.confidence_interval(), abs=0.5)
    assert found["significant"] == (found["low"] > 0) == (expected.pvalue < 0.05)


def test_a_weight_counts_as_repeats_of_its_row_that_are_resampled_together():
    rng = np.random.default_rng(0)
    rows = scored(rng.normal(size=60)).assign(lower=-1.0, upper=1.0, y=rng.normal(size=60))
    weight = rng.integers(0, 4, 60)
    weighted, repeated = rows.assign(weight=weight), rows.loc[rows.index.repeat(weight)]
    found = [paired_difference(side, side.assign(crps=0.0), "crps") for side in (weighted, repeated)]
    assert found[0] == pytest.approx(found[1])
    assert coverage_interval(weighted) == pytest.approx(coverage_interval(repeated), abs=0.01)


def normal_rows(std, count=2000):
    z = stats.norm.ppf((np.arange(count) + 0.5) / count)
    central = 2 * stats.norm.cdf(np.abs(z) / std) - 1
    return pd.DataFrame(
        {"y": z, "lower": -1.645 * std, "upper": 1.645 * std, "central_level": central, "group": range(count)}
    )


def test_right_intervals_for_counts_hold_although_they_cover_more():
    rng, truth = np.random.default_rng(0), stats.poisson(1.2)
    y = truth.rvs(2000, random_state=rng)
    pit = truth.cdf(y) - rng.random(2000) * truth.pmf(y)
    lower, upper = truth.interval(0.9)
    rows = pd.DataFrame({"y": y, "lower": lower, "upper": upper, "central_level": abs(2 * pit - 1)})
    found = judge_coverage(rows.assign(group=range(2000)))
    assert found["coverage_interval"]["low"] > 0.95 and found["intervals"] == "hold"


def test_the_verdict_says_where_the_winners_intervals_hold():
    def judged(std, count=2000):
        rows = normal_rows(std, count)
        return {"coverage": (rows.y.abs() <= rows.upper).mean()} | judge_coverage(rows)

    overall = judged(1)
    slices = {
        "site": {"a": judged(1), "b": judged(1)},
        "wind": {"calm": judged(1.5), "fresh": judged(1), "gale": judged(0.5), "storm": judged(1, 3)},
    }
    method = {"best": overall | {"test": overall}, "slices": slices}
    summary = {"best_method": "mve", "predicts_with": "mve", "metric": "crps", "methods": {"mve": method}}
    assert verdict(summary)[1:4] == [
        "On the test rows, mve's 90% intervals hold: they cover 90.0% [88.6, 91.2].",
        "By site, they hold in each slice.",
        "By wind, they are too narrow for gale, 58.9% [56.7, 61.0]. They are too wide for calm, "
        "98.6% [98.0, 99.0]. They hold in 1 of the 4 slices. They have too few rows to tell for storm.",
    ]
    assert coverage_text(0.88, {"low": 0.86, "high": 0.89999}) == "88.0% [86.0, 89.9]"


def test_a_sweep_speaks_of_models_until_repeats_or_folds_show_the_luck_of_training(inline_sweep, capsys):
    flags = {"method": "linear,mve", "trials": 1, "epochs": 2, "set": "lr=1e-4", "test_fraction": 0.4}
    summary = inline_sweep(**flags).summary
    alone = summary["methods"]["mve"]["versus_best"]
    assert (
        summary["verdict"][1]
        == "This linear model scores better on the test rows than what this sweep trained for mve."
    )
    assert "] (*)" in capsys.readouterr().err

    summary = inline_sweep(**flags, repeats=2).summary
    repeated = summary["methods"]["mve"]["versus_best"]
    assert summary["verdict"][1] == "On the test rows, linear is clearly better than mve."
    assert "(*)" not in capsys.readouterr().err
    assert 0 < repeated["low"] < alone["low"] and repeated["counts_training"]

    folded = inline_sweep(**flags, folds=3, out="folded").summary["methods"]["mve"]
    assert folded["versus_best"]["counts_training"] and folded["training_luck"]["degrees"] == 2
    assert len(set(folded["best"]["test_by_fold"])) == 3
    assert folded["best"]["test_by_fold"] == pytest.approx([folded["best"]["test_raw"]["crps"]] * 3, rel=0.1)
