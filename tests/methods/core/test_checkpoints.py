"""A trial that goes on from a checkpoint ends exactly as if nothing had happened."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from methods import toolkit as uq
from methods.core import checkpoints
from methods.core.checkpoints import Checkpoints
from methods.core.plan import TrialPlan
from methods.core.testing import CPU, MethodContract, method_class, suited_to
from methods.mve import Mve
from methods.running.trial import run_trial
from search_spaces.catalog import all_methods

BUILT_IN = [name for name, entry in all_methods().items() if entry.family != "plug-in"]
PLAN = TrialPlan(epochs=6)


@pytest.fixture(autouse=True)
def ticking_clock(monkeypatch):
    """Each look at the clock takes a second, and saving is free: checkpoints fall on the same steps."""
    monkeypatch.setattr(checkpoints, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    monkeypatch.setattr(checkpoints, "_MOST_SAVING_SHARE", np.inf)


def assert_resumes_exactly(method, config, data, interval=4, plan=PLAN):
    saved = []
    whole = run_trial(method, config, data, plan, CPU, checkpoints=Checkpoints(interval, saved.append))
    assert whole.state == "complete", whole.error
    for position in {len(saved) // 3, len(saved) - 1}:
        later = []
        again = Checkpoints(interval, later.append, saved[position])
        resumed = run_trial(method, config, data, plan, CPU, checkpoints=again)
        assert (resumed.error, resumed.val, resumed.history) == (None, whole.val, whole.history)
        assert resumed.calibration == whole.calibration
        # Each fold of a step looks at the clock.
        assert len(later) < len(saved) - position + len(whole.models), "it began again"
        for model, expected in zip(resumed.models, whole.models, strict=True):
            assert (model.shape, model.seed) == (expected.shape, expected.seed)
            np.testing.assert_equal(model.state, expected.state)


@pytest.mark.parametrize("name", [name for name in BUILT_IN if all_methods()[name].family != "baseline"])
def test_every_method_resumes_to_the_same_weights(name):
    data = suited_to(name, MethodContract.small)
    assert_resumes_exactly(method_class(name), all_methods()[name].config(), data, interval=2)


@pytest.mark.parametrize(("name", "calibrate"), [("mve", True), ("linear", False)])
def test_finished_folds_are_kept(name, calibrate):
    data = replace(MethodContract.small, folds=np.arange(250) % 3)
    config = all_methods()[name].config(**({"optimizer": "sgd"} if name == "mve" else {}))
    assert_resumes_exactly(method_class(name), config, data, 1, replace(PLAN, calibrate=calibrate))


def test_torchs_own_generator_goes_on_too():
    class WithDropout(Mve):
        def loss(self, x, y, noise):
            return self.network(torch.nn.functional.dropout(x, 0.1))[:, 0].sub(y).square().mean()

        def fit(self, data, trainer):
            for name in ("first", "second"):
                trainer.run(self, data, uq.Stage(name, self.loss, self.config, 3))

    assert_resumes_exactly(WithDropout, all_methods()["mve"].config(), MethodContract.small, interval=1)


def test_a_short_trial_writes_nothing():
    saved = []
    config, timer = all_methods()["mve"].config(), Checkpoints(1000, saved.append)
    outcome = run_trial(Mve, config, MethodContract.small, PLAN, CPU, checkpoints=timer)
    assert (outcome.state, saved) == ("complete", [])


def test_a_trial_is_pruned_by_thresholds_that_came_after_it_began():
    answers = iter([{}, {"train@2/3": 0.0}])
    config = all_methods()["mve"].config(burn_in=0)
    outcome = run_trial(Mve, config, MethodContract.small, PLAN, CPU, latest_thresholds=answers.__next__)
    assert (outcome.state, outcome.history.epochs) == ("pruned", 4)
