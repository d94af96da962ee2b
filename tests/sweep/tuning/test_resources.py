from collections import Counter

import pytest
from ray.exceptions import RayActorError

from sweep.planning.options import LaunchOptions
from sweep.tuning.lost_workers import LostWorkers
from sweep.tuning.resources import Needs, Node, fit_together


def filled(nodes, method="mve", trials=1000, images=False, **flags):
    """The GPU share of each trial, when as many start as fit."""
    nodes = [Node(cpus, gpus, str(number)) for number, (cpus, gpus) in enumerate(nodes)]
    needs, held = Needs(LaunchOptions(**flags), images), []
    for _ in range(trials):
        choices = needs.choices(method, nodes, held, trials)
        held += [request for request in choices if fit_together([*held, request], nodes)][:1]
    assert len(held) == min(trials, needs.slots(method, nodes))
    return Counter(request.gpus for request in held)


@pytest.mark.parametrize(
    ("nodes", "flags", "shares"),
    [
        ([(8, 0)], {}, {0: 8}),
        ([(0, 0), (64, 4), (64, 4)], {}, {0.25: 32}),
        ([(64, 8)], {"trials": 8}, {1: 8}),
        ([(64, 8)], {"trials": 12}, {1: 4, 0.5: 8}),
        ([(12, 4)], {}, {0.33: 12}),
        ([(6, 4)], {}, {0.5: 4, 1: 2}),
        ([(2, 4)], {}, {1: 2}),
        ([(8, 1), (3, 0)], {}, {0.25: 4, 0: 3}),
        ([(8, 1), (3, 0)], {"method": "boosting", "gpus_per_trial": 1}, {0: 11}),
        ([(8, 2), (3, 0)], {"images": True}, {1: 2}),
        ([(3, 0)], {"images": True}, {0: 3}),
        ([(8, 2), (3, 0)], {"gpus_per_trial": 0.1}, {0.1: 8}),
        ([(8, 2)], {"gpus_per_trial": 0}, {0: 8}),
        ([(8, 3), (8, 3)], {"workers_per_trial": 2}, {1: 3}),
        ([(4, 0), (4, 0)], {"cpus_per_trial": 5}, {}),
        ([(4, 0), (4, 0)], {"gpus_per_trial": 0.5}, {}),
        ([(4, 0), (4, 0)], {"workers_per_trial": 9}, {}),
    ],
)
def test_each_trial_takes_what_it_needs(nodes, flags, shares):
    assert filled(nodes, **flags) == shares


def test_only_a_trials_own_crashes_count_against_it():
    alive, crash = [Node(1, 0, "here")], RayActorError(error_msg="it died")
    losses = LostWorkers()
    assert not any(losses.add("here", RayActorError(preempted=True), alive) for _ in range(50))
    assert not any(losses.add(f"gone{number}", crash, alive) for number in range(5))
    assert [bool(losses.add("here", crash, alive)) for _ in range(3)] == [False, False, True]


def test_a_trial_that_brings_down_every_node_fails_in_the_end():
    losses = LostWorkers()
    assert [losses.add(str(number), RayActorError(), []) for number in range(10)][-1]
