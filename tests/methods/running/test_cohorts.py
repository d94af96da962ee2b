"""Models that train as one reach what each reaches alone."""

import contextlib
import itertools
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from torch.utils._python_dispatch import TorchDispatchMode

from methods import toolkit as uq
from methods.core import checkpoints, cohort, learner, solo
from methods.core.checkpoints import Checkpoints
from methods.core.plan import TrialPlan
from methods.core.testing import CPU, MethodContract, method_class
from methods.mve import Mve
from methods.running import meeting
from methods.running import trial as running
from methods.running.fitting import Trial
from methods.running.trial import run_cohort, run_trial
from search_spaces.catalog import all_methods

SMALL = MethodContract.small
# Of 30, 80 and 140 rows, so the folds' models differ in their batches and in how many they have.
UNEVEN = replace(SMALL, folds=np.digitize(np.arange(250), [30, 110]))
BATCHABLE = [
    name for name, entry in all_methods().items() if entry.config.batchable and entry.family != "plug-in"
]


@pytest.fixture
def sizes(monkeypatch):
    """Of each cohort that takes a step."""
    found, step = [], cohort.Cohort.step

    def counting_step(self, *position):
        step(self, *position)
        found.append(len(self.learners))

    monkeypatch.setattr(cohort.Cohort, "step", counting_step)
    return found


def trials_of(name, count, epochs=4, **pins):
    """They differ in every real hyperparameter that is searched."""
    kind = all_methods()[name].config
    searched = {key: item for key, item in kind.hyperparameters().items() if item.searched}
    reals = {key: item.default for key, item in searched.items() if key in kind.real_names()}
    pins = {"width": 16, "batch_size": 64} | pins
    configs = [kind(**{key: value * 0.7**n for key, value in reals.items()} | pins) for n in range(count)]
    return [Trial(config, TrialPlan(seed=n, epochs=epochs)) for n, config in enumerate(configs)]


def assert_alike(found, expected):
    assert (found.error, found.state, found.history.epochs) == (None, expected.state, expected.history.epochs)
    assert found.history.curves.keys() == expected.history.curves.keys()
    for key, curve in expected.history.curves.items():
        np.testing.assert_allclose(found.history.curves[key], curve, rtol=1e-3, atol=1e-5)
    assert found.val.get("crps", 0) == pytest.approx(expected.val.get("crps", 0), rel=1e-3)
    for model, alone in zip(found.models, expected.models, strict=True):
        assert (model.seed, model.shape) == (alone.seed, alone.shape)
        for key in (key for key in alone.state if key.startswith("network")):
            np.testing.assert_allclose(model.state[key], alone.state[key], atol=2e-4, err_msg=key)


def assert_as_alone(method, trials, data, monkeypatch):
    run_cohort(method, trials, data, CPU)
    monkeypatch.setattr(running, "most_models", lambda *_: 1)
    assert_alike(trials[-1].outcome, run_trial(method, trials[-1].config, data, trials[-1].plan, CPU))


@pytest.mark.parametrize("name", BATCHABLE)
def test_a_trial_in_a_cohort_reaches_what_it_reaches_alone(name, sizes, monkeypatch):
    monkeypatch.setattr(running._Run, "_fit_alone", lambda *_: pytest.fail("the cohort broke up"))
    burn_in = {"burn_in": 0.25} if "burn_in" in all_methods()[name].config.model_fields else {}
    # With fewer, one of bnn_lv's stages has no epoch.
    trials = trials_of(name, 2, epochs=10 if name == "bnn_lv" else 4, **burn_in)
    run_cohort(method_class(name), trials, SMALL, CPU)
    monkeypatch.undo()
    assert max(sizes) == 2
    assert_alike(
        trials[1].outcome, run_trial(method_class(name), trials[1].config, SMALL, trials[1].plan, CPU)
    )


def weighted(data):
    train, val = (
        replace(rows, weight=1 + rows.x[:, 0].astype(float) ** 2) for rows in (data.train, data.val)
    )
    return replace(data, train=train, val=val)


@pytest.mark.parametrize(
    ("name", "data", "pins"),
    [
        ("bnn_vi", UNEVEN, {"layer_type": "flipout", "kl_scaling": "tensor_mean"}),
        ("deep_ensemble_gmm", weighted(UNEVEN), {"optimizer": "sgd", "ensemble_size": 2}),
        ("deep_ensemble_gmm", weighted(UNEVEN), {"member_weights": "shared", "encoding": "piecewise"}),
        (
            "mc_dropout",
            replace(
                UNEVEN, folds=UNEVEN.folds - (UNEVEN.folds == 2) * 3, stops_final=np.arange(250) % 7 == 0
            ),
            {},
        ),
    ],
)
def test_uneven_folds_train_together_as_they_would_in_turn(name, data, pins, sizes, monkeypatch):
    assert_as_alone(method_class(name), trials_of(name, 2, **pins), data, monkeypatch)
    assert max(sizes) == 6


def test_each_trial_has_its_own_end_and_is_reported_at_it(sizes, monkeypatch):
    diverging, pruned, impatient, sound = trials = trials_of("mve", 4, epochs=18, burn_in=0)
    diverging.config = diverging.config.model_copy(update={"lr": 1e30})
    pruned.plan = replace(pruned.plan, pruning_thresholds={"train@1/3": 0.0})
    impatient.config = impatient.config.model_copy(update={"lr": 1e-30})
    ended = []
    run_cohort(Mve, trials, UNEVEN, CPU, lambda trial: ended.append((trial, sizes[-1])))
    assert ended == [(diverging, 12), (pruned, 9), (impatient, 6), (sound, 3)]
    assert diverging.outcome.error.startswith("Diverged")
    assert [trial.outcome.history.epochs for trial in trials] == [1, 6, 10, 18]
    assert diverging.outcome.seconds < sound.outcome.seconds
    for trial in trials[1:]:
        assert_alike(trial.outcome, run_trial(Mve, trial.config, UNEVEN, trial.plan, CPU))


def test_the_trials_seconds_add_up_to_the_cohorts(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(checkpoints, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(cohort.Cohort, "step", lambda *_: now.append(now.pop() + 1))
    trials = trials_of("mve", 2, burn_in=0, batch_size=999)
    trials[1].plan = replace(trials[1].plan, epochs=2)
    run_cohort(Mve, trials, SMALL, CPU)
    assert [trial.outcome.seconds for trial in trials] == [3, 1]


@pytest.mark.parametrize(("room", "alike"), [(6, True), (2, True), (1, True), (6, False)])
def test_models_that_train_in_turn_share_the_time_until_the_deadline(room, alike, monkeypatch):
    """Each model's epoch takes a second, so there is time for five each."""
    epochs, shuffle = [], learner.Learner.shuffle
    monkeypatch.setattr(learner, "time", SimpleNamespace(time=epochs.__len__))
    monkeypatch.setattr(learner.Learner, "shuffle", lambda self: epochs.append(self) or shuffle(self))
    monkeypatch.setattr(running, "most_models", lambda *_: room)
    if not alike:
        monkeypatch.setattr(meeting, "cohort_key", lambda each, _: len(each.data.train))
    trials = trials_of("mve", 2, epochs=50, burn_in=0, batch_size=999)
    for trial in trials:
        trial.plan = replace(trial.plan, deadline=30.5)
    run_cohort(Mve, trials, UNEVEN, CPU)
    assert [epochs.count(each) for each in set(epochs)] == [5] * 6


def test_a_trial_goes_on_alone_from_its_checkpoint_in_a_cohort(monkeypatch):
    monkeypatch.setattr(checkpoints, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    monkeypatch.setattr(checkpoints, "_MOST_SAVING_SHARE", np.inf)
    saved, (first, second) = [], trials_of("bnn_vi", 2, burn_in=0.25)
    second.checkpoints = Checkpoints(2, saved.append)
    run_cohort(method_class("bnn_vi"), [first, second], UNEVEN, CPU)
    monkeypatch.setattr(running, "most_models", lambda *_: 1)
    again = Checkpoints(last=saved[len(saved) * 2 // 3])
    assert again.resumed
    resumed = run_trial(method_class("bnn_vi"), second.config, UNEVEN, second.plan, CPU, checkpoints=again)
    assert_alike(resumed, second.outcome)


class PlainLoss(Mve):
    def loss(self, x, y, noise):
        return (self.network(x + 0.1 * noise.row_normal(1, x.shape[1])[0])[:, 0] - y).square().mean()

    def fit(self, data, trainer):
        trainer.run(self, data, uq.Stage("train", self.loss, self.config, trainer.epochs, self.predict))


def test_a_loss_of_one_number_batches_the_models_with_as_many_rows(sizes, monkeypatch):
    assert_as_alone(PlainLoss, trials_of("mve", 2), UNEVEN, monkeypatch)
    assert set(sizes) == {2}


class Branching(PlainLoss):
    def loss(self, x, y, noise):
        return super().loss(x, y if y.sum() > 0 else -y, noise)


class HoldingOn(PlainLoss):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.held = [self.network.head.bias]

    def loss(self, x, y, noise):
        return super().loss(x, y, noise) + self.held[0].sum()


class ClosingOver(PlainLoss):
    def fit(self, data, trainer):
        factor = 1 + self.seed
        stage = uq.Stage("train", lambda *rows: factor * self.loss(*rows), self.config, trainer.epochs)
        trainer.run(self, data, stage)


@pytest.mark.parametrize("method", [Branching, HoldingOn, ClosingOver])
def test_a_loss_that_cannot_be_batched_trains_alone(method, sizes, monkeypatch):
    assert_as_alone(method, trials_of("mve", 2), SMALL, monkeypatch)
    assert not sizes


class Launches(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += not operator.is_view and "view" not in str(operator)
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize(("name", "likelihood"), [("bnn_vi", "gaussian"), ("mve", "student_t")])
def test_a_step_of_many_trials_launches_little_more_than_one_trials(name, likelihood, monkeypatch):
    counts = {}

    def counting(step):
        def counted(self, epoch, number):
            with Launches() if (epoch, number) == (1, 2) else contextlib.nullcontext() as launches:
                step(self, epoch, number)
            if launches:
                counts[len(self.learners)] = launches.count

        return counted

    for kind in (cohort.Cohort, solo.Solo):
        monkeypatch.setattr(kind, "step", counting(kind.step))
    for count in (1, 2, 8):
        trials = trials_of(name, count, epochs=2, burn_in=0, likelihood=likelihood)
        run_cohort(method_class(name), trials, SMALL, CPU)
    assert counts[8] == counts[2] < 1.5 * counts[1]


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_an_error_of_the_caller_ends_the_cohort_and_its_threads(error):
    def on_finish(_):
        raise error

    threads = threading.active_count()
    with pytest.raises(error):
        run_cohort(Mve, trials_of("mve", 3), SMALL, CPU, on_finish)
    assert threading.active_count() == threads
