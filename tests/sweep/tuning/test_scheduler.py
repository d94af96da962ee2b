"""Waves and budgets, with made-up outcomes."""

import contextlib

import pytest

from methods.core.plan import History, Outcome
from sweep.planning.options import LaunchOptions
from sweep.planning.plan import draft_plan
from sweep.results.folder import open_ledger
from sweep.tuning.scheduler import Scheduler


@pytest.fixture
def waves(table, tmp_path):
    def run(slots, **flags):
        """The jobs of each wave, if every trial takes ten seconds."""
        plan = draft_plan(
            LaunchOptions.from_keywords({"data": table, "target": "y", "method": "mve"} | flags)
        )
        with open_ledger(tmp_path / "out", plan) as ledger:
            scheduler, found = Scheduler(plan, ledger, lambda *_: contextlib.nullcontext()), []
            if scheduler.ready():
                scheduler.use_slots(slots)
            while scheduler.ready():
                found.append([])
                while len(found[-1]) < slots and scheduler.ready():
                    found[-1].append(scheduler.next_job(next(iter(scheduler.ready()))))
                for job in found[-1]:
                    history = History(rung_scores={"train@1/3": 2.0})
                    scheduler.finish(job, Outcome("complete", {"crps": 1.0}, history=history, seconds=10))
        return found

    return run


@pytest.mark.parametrize(
    ("slots", "flags", "sizes"),
    [
        (2, {}, [2] * 10),
        (12, {}, [12] * 4),
        (32, {"trials": 20}, [8, 8, 4]),
        (32, {"method": "mve,qr,der,cqr"}, [32, 32, 16]),
        (32, {"time_budget": "500s"}, [8, 8, 16, 18]),
    ],
)
def test_a_search_runs_in_waves_that_learn_from_the_last(waves, slots, flags, sizes):
    found = waves(slots, sampler="random", **flags)
    assert list(map(len, found)) == sizes
    assert all(job.plan.pruning_thresholds == {"train@1/3": 2.0} for job in found[-1])


def test_a_grown_budget_stands_on_a_smaller_cluster_and_stays_fair(waves):
    assert sum(map(len, waves(10, sampler="random"))) == 40
    assert waves(2, sampler="random") == []
    assert sum(map(len, waves(32, sampler="random", method="qr"))) == 40
