"""The search, on a made-up score that costs nothing."""

import numpy as np
from optuna.trial import TrialState

from search_spaces.catalog import all_methods
from search_spaces.portfolio import portfolio
from search_spaces.space import Shape
from sweep.planning.ranges import MethodSpace
from sweep.results.ledger import Trial
from sweep.tuning.search import MethodSearch


def score(config):
    """Best near the defaults, but not at them."""
    distances = np.log([config["lr"] / 4e-3, config["width"] / 100, config["batch_size"] / 70])
    return float(distances @ distances) + 2 * (config["optimizer"] == "sgd") + (config["depth"] != 2)


def searched(trials, seed, at_random=False):
    search = MethodSearch(MethodSpace(all_methods()["mve"]), Shape(100, 3), ["crps"], seed, at_random)
    configs = []
    for number in range(trials):
        configs.append(search.suggest(number))
        search.observe(Trial("mve", number, 0, configs[-1], 0, "complete", val={"crps": score(configs[-1])}))
    return search, configs


def test_the_search_beats_random_points_and_the_defaults():
    guided, at_random = (
        np.mean([min(map(score, searched(20, seed, random)[1])) for seed in range(16)])
        for random in (False, True)
    )
    assert guided < 0.6 * min(at_random, score(all_methods()["mve"].config().model_dump()))


def test_one_fit_serves_several_trials_of_a_long_search_until_the_best_changes():
    search, configs = searched(80, 0)
    assert len({str(config) for config in configs[40:]}) == 40
    assert np.median([score(config) for config in configs[40:]]) < 0.5 * np.median(
        [score(config) for config in searched(40, 0, at_random=True)[1]]
    )
    assert len(search._study.get_trials(states=[TrialState.FAIL])) < 65
    while not search._spares:
        search.suggest(len(search._study.trials))
    search.observe(Trial("mve", 999, 0, configs[0], 0, "complete", val={"crps": -1.0}))
    assert not search._spares


def test_a_long_search_keeps_a_bounded_history_that_holds_its_best_trial():
    search, configs = searched(170, 0, at_random=True)
    kept = [trial.value for trial in search._study.trials if trial.values]
    assert len(kept) <= 150
    assert min(kept) == min(map(score, configs))


def test_the_defaults_and_the_portfolio_come_first_and_once_each():
    space = MethodSpace(all_methods()["mve"], pins={"depth": 2})
    wanted = [space.first_trial(), *map(space.near_first_trial, portfolio(space.entry))]
    search = MethodSearch(space, Shape(100, 3), ["crps"], 0, at_random=False)
    assert [search.suggest(number) for number in range(len(wanted))] == wanted
    assert {config["depth"] for config in wanted} == {2}
    assert {config["encoding"] for config in wanted} == {"raw", "piecewise"}
    resumed = MethodSearch(space, Shape(100, 3), ["crps"], 0, at_random=False, begun=wanted[:2])
    assert wanted[1] not in [resumed.suggest(number) for number in range(2, len(wanted) + 2)]


def test_under_a_time_budget_it_prefers_quick_trials_that_score_alike():
    def seconds_of(config):
        return (config["width"] / config["batch_size"]) ** 2 * config["depth"]

    def dearest_suggestions(weighs_cost):
        search = MethodSearch(
            MethodSpace(all_methods()["mve"]), Shape(100, 3), ["crps"], 0, False, weighs_cost
        )
        for number, config in enumerate(searched(40, 0, at_random=True)[1]):
            val = {"crps": 1 + number / 100}
            search.observe(
                Trial("mve", number, 0, config, 0, "complete", val=val, seconds=seconds_of(config))
            )
        return np.sort([seconds_of(search.suggest(number)) for number in range(40, 100)])[-15:].mean()

    assert dearest_suggestions(True) < 0.7 * dearest_suggestions(False)
