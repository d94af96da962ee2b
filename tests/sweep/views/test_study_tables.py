"""A study's tests, ranks and tables, from made-up results."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sweep.results.study_results import tidy
from sweep.results.study_significance import Ranking, best_and_ties, holm, rank_methods
from sweep.views.html.study_page import study_report
from sweep.views.study_tables import StudyView, latex, markdown


def results_of(gaps, data_sets, seeds):
    """Each data set has units of its own."""
    rng = np.random.default_rng(0)
    return tidy(
        [
            {"data": f"set{data}", "method": method, "seed": seed, "status": "complete"}
            | {"test_crps": 10.0 ** (data % 3) * (1 + gap + rng.normal(0, 0.02))}
            for data, (method, gap), seed in itertools.product(range(data_sets), gaps.items(), range(seeds))
        ]
    )


def view_of(results, metric="crps"):
    return StudyView(results, metric, dict.fromkeys(results["data"], 0.1), [])


def test_holms_correction_steps_down_and_never_falls():
    adjusted = holm({"a": 0.01, "b": 0.04, "c": 0.03, "d": 0.005, "e": 0.9})
    assert adjusted == pytest.approx({"d": 0.025, "a": 0.04, "c": 0.09, "b": 0.09, "e": 0.9})


def test_ties_end_where_nadeau_and_bengios_statistic_says():
    noise = np.array([-1.0, 0.5, 0.2, 1.1, -0.8])
    least_gap = stats.t.ppf(0.975, 4) * np.sqrt((1 / 5 + 0.25) * noise.var(ddof=1))
    for factor, bold in ((0.99, {"a", "b"}), (1.01, {"a"})):
        scores = pd.DataFrame({"a": np.zeros(5), "b": noise + factor * least_gap})
        assert best_and_ties(scores, "crps", 0.25) == bold
        assert best_and_ties(-scores, "r2", 0.25) == bold


def test_a_method_does_not_win_by_failing_on_the_hard_split():
    scores = pd.DataFrame({"a": [1.0, 1.1, 1.0, 9.0], "b": [2.0, 2.11, 2.0, np.nan]})
    assert best_and_ties(scores, "crps", 0.1) == {"a"}


@pytest.mark.parametrize(("data_sets", "differing"), [(6, 0), (7, 2)])
def test_three_methods_are_told_apart_from_seven_data_sets_on(data_sets, differing):
    results = results_of({"bad": 1, "good": 0, "twin": 0}, data_sets, 2)
    ranking = rank_methods(results, "crps")
    assert (ranking.mean_ranks["bad"], ranking.mean_ranks.sum(), ranking.data_sets_needed) == (3, 6, 7)
    assert min(ranking.p_values.values()) == pytest.approx(3 * 2 / 2**data_sets)
    assert len(ranking.differing) == differing
    said = " ".join(view_of(results).verdict())
    assert ("good is clearly better than bad." if differing else "take at least 7 data sets") in said


def test_cliques_are_the_longest_runs_with_no_differing_pair():
    ranks = pd.Series([1.0, 2, 3, 4, 5], list("abcde"))
    differing = [("a", "c"), ("a", "d"), *((name, "e") for name in "abcd")]
    assert Ranking(ranks, [], dict.fromkeys(differing, 0.01)).cliques() == [["a", "b"], ["b", "c", "d"]]


def test_the_tables_give_the_mean_and_its_standard_error_with_ties_in_bold():
    results = results_of({"good": 0, "twin": 0, "bad": 1}, 2, 5)
    results.loc[results.index[-1], ["test_crps", "status"]] = np.nan, "failed"
    view, good = view_of(results), results["test_crps"][:5]
    first, second = (line for line in markdown(view).splitlines() if line.startswith("| set"))
    assert [cell.count("**") for cell in first.split("|")[2:5]] == [2, 2, 0]
    mean, error = map(float, re.search(r"([\d.]+) ± ([\d.]+)", first).groups())
    assert (mean, error) == pytest.approx((good.mean(), stats.sem(good)), abs=1e-4)
    assert second.endswith("(4 of 5) |")
    assert latex(view).count(r"\textbf") == 4


def test_one_seed_claims_nothing_and_a_label_stays_text_in_the_report():
    view = view_of(results_of({"<script>$x^$": 0, "b": 1}, 2, 1))
    page = study_report("paper", view).decode()
    assert "no standard error and no test" in page and "±" not in page
    assert "<script" not in page and ">1.00 &lt;script&gt;$x^$</text>" in page


def test_a_study_in_which_all_failed_still_has_tables():
    results = tidy(
        [{"data": "a", "method": name, "seed": 0, "status": "failed", "error": "boom"} for name in "xy"]
    )
    view = view_of(results)
    assert "| a | - | - |" in markdown(view)
    assert "failed: boom" in study_report("paper", view).decode()
