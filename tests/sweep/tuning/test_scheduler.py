"""Waves and budgets, with made-up outcomes."""

import contextlib
import itertools

import pytest

from methods.core.plan import History, Outcome
from search_spaces.mve import MveConfig
from sweep.planning.options import LaunchOptions
from sweep.planning.plan import draft_plan
from sweep.results.folder import open_ledger
from sweep.tuning.jobs import next_cohort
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


@pytest.fixture
def cohorts(table, tmp_path):
    def run(slots, on_gpu=False, finish=True, **flags):
        """The cohorts of each wave, if every trial takes ten seconds."""
        usual = {"data": table, "target": "y", "method": "mve", "folds": 1, "sampler": "random"}
        plan, found = draft_plan(LaunchOptions.from_keywords(usual | flags)), []
        with open_ledger(tmp_path / "out", plan) as ledger:
            scheduler = Scheduler(plan, ledger, lambda *_: contextlib.nullcontext())
            scheduler.use_slots(slots)
            while scheduler.ready() and (finish or not found):
                found.append([])
                while len(found[-1]) < slots and scheduler.ready():
                    found[-1].append(next_cohort(scheduler, next(iter(scheduler.ready())), on_gpu))
                for job in itertools.chain(*found[-1]) if finish else ():
                    scheduler.finish(job, Outcome("complete", {"crps": 1.0}, seconds=10))
        return found

    return run


ONE_SHAPE = {name: getattr(MveConfig(), name) for name in MveConfig.shape_names()}


@pytest.mark.parametrize(
    ("slots", "flags", "sizes"),
    [
        (2, {"trials": 64, "set": ONE_SHAPE}, [[8, 8]] * 4),
        (1, {"trials": 64, "set": ONE_SHAPE}, [[16]] * 4),
        (1, {"trials": 24, "on_gpu": True}, [[3]] * 8),
        (4, {"trials": 8}, [[1] * 4] * 2),
        (4, {"trials": 8, "cohort": 8}, [[2] * 4]),
        (2, {"trials": 40, "cohort": 16}, [[16, 16], [4, 4]]),
        (1, {"time_budget": "100s", "cohort": 16}, [[1], [4], [2], [1], [1], [1]]),
        (1, {"trials": 16, "cohort": 1}, [[1]] * 16),
        (1, {"trials": 2, "cohort": 2, "trial_timeout": "1m"}, [[1]] * 2),
        (1, {"trials": 2, "cohort": 2, "workers_per_trial": 2}, [[1]] * 2),
        (1, {"trials": 2, "cohort": 2, "method": "gp"}, [[1]] * 2),
    ],
)
def test_cohorts_fill_every_slot_and_leave_the_search_its_waves(cohorts, slots, flags, sizes):
    assert [list(map(len, wave)) for wave in cohorts(slots, **flags)] == sizes


def test_a_cohorts_trials_share_a_shape_and_the_cohorts_do_not(cohorts):
    shapes = []
    for (cohort,) in cohorts(1, trials=24, cohort=4, sampler="tpe"):
        shapes += {tuple(job.config[name] for name in ONE_SHAPE) for job in cohort}
        assert len({str(job.config) for job in cohort}) == len({job.plan.seed for job in cohort}) == 4
    assert len(shapes) == 6
    assert len(set(shapes)) > 3


def test_an_interrupted_cohort_runs_again_as_one(cohorts):
    first = cohorts(2, finish=False, trials=12, cohort=3)
    assert cohorts(2, finish=False, trials=12, cohort=3) == first
