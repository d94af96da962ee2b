import math

import pytest

from methods.core.plan import TrialPlan
from methods.core.testing import CPU, MethodContract, method_class
from methods.running.trial import run_trial
from search_spaces.catalog import all_methods


def trial(name="mve", plan=None, **pins):
    config = all_methods()[name].config(**pins)
    return run_trial(method_class(name), config, MethodContract.small, plan or TrialPlan(epochs=30), CPU)


def test_the_best_epoch_is_kept():
    outcome = trial(lr=0.03, burn_in=0)
    assert outcome.val["crps"] == pytest.approx(
        min(value for _, value in outcome.history.curves["val_crps"]), rel=1e-5
    )


def test_a_trial_behind_the_threshold_is_pruned_but_never_during_burn_in():
    outcome = trial(plan=TrialPlan(epochs=30, pruning_thresholds={"train@1/3": 0.0}), burn_in=0.5)
    assert (outcome.state, outcome.history.epochs, outcome.models) == ("pruned", 15 + 5, [])


def test_patience_ends_a_trial_that_does_not_improve():
    assert trial(plan=TrialPlan(epochs=60), lr=1e-30, burn_in=0).history.epochs < 30


def test_without_early_stopping_every_epoch_runs():
    outcome = trial(
        plan=TrialPlan(epochs=20, early_stopping=False, pruning_thresholds={"train@1/3": 0.0}), lr=1e-30
    )
    assert (outcome.state, outcome.history.epochs) == ("complete", 20)


def test_a_diverging_trial_fails_with_its_cause():
    outcome = trial(lr=1e20)
    assert (outcome.state, outcome.models) == ("failed", [])
    assert "Diverged" in outcome.error


@pytest.mark.parametrize(("score_to_beat", "sent"), [(0.0, False), (math.inf, True)])
def test_only_a_model_that_can_win_is_sent_back(score_to_beat, sent):
    assert (trial(plan=TrialPlan(epochs=2, score_to_beat=score_to_beat)).models != []) == sent


@pytest.mark.parametrize(
    "metric", ["rmse", "mae", "r2", "nll", "mace", "miscalibration_area", "interval_score"]
)
def test_each_objective_trains_an_ensemble(metric):
    outcome = trial("deep_ensemble_gmm", TrialPlan(epochs=20, metric=metric))
    assert outcome.val["r2"] > 0.5
