"""The search, on a made-up score that costs nothing."""

import numpy as np

from search_spaces.catalog import all_methods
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
        np.mean([min(map(score, searched(20, seed, random)[1])) for seed in range(6)])
        for random in (False, True)
    )
    assert guided < 0.6 * min(at_random, score(all_methods()["mve"].config().model_dump()))


def test_a_long_search_keeps_a_bounded_history_that_holds_its_best_trial():
    search, configs = searched(170, 0, at_random=True)
    kept = [trial.value for trial in search._study.trials if trial.values]
    assert len(kept) <= 150
    assert min(kept) == min(map(score, configs))
