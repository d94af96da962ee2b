"""A trial's folds: how each is fitted, and how their scores become its outcome."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from methods.core.checkpoints import Checkpoints
from methods.core.encoding import fit_encoding
from methods.core.learner import Learner, deadline_for
from methods.core.method import Method, State
from methods.core.metrics import as_loss, summarise
from methods.core.plan import Diverged, FittedState, History, Outcome, Pruned, TrialPlan, default_epochs
from methods.core.rows import Rows, TrialData
from methods.core.training import Trainer
from methods.running.validation import RawValidation
from search_spaces.space import Config, Shape

_FOLD_SEED_STEP = 1_000_003
# Curves that end on the largest value of any fold: every fold's chains must have converged.
_WORST_OF_FOLDS = ("r_hat", "r_hat_max")


def _as_seen_by(config: Config, data: TrialData) -> TrialData:
    """A method that ignores the features' stds does not get them."""
    if config.input_std != "ignored":
        return data
    return replace(data, train=replace(data.train, x_std=None), val=replace(data.val, x_std=None), noisy=())


def fit(
    method_class: type[Method], config: Config, data: TrialData, trainer: Trainer
) -> tuple[Method, State]:
    """The fitted method as it is restored for prediction, and the state that restores it."""
    shape, seed = data.shape, trainer.plan.seed
    if violation := config.constraint_violation(shape):
        raise ValueError(violation)
    encoding, data = fit_encoding(config.input_encoding, data, seed)
    method = method_class.build(config, data.shape, seed).to(trainer.device)
    if data.images is not None:
        method.show(data.images)
        trainer.epochs = trainer.plan.epochs or default_epochs(shape.rows, images=True)
    # For libraries that draw from the global generator.
    with torch.random.fork_rng(devices=[trainer.device] if trainer.device.type == "cuda" else []):
        torch.manual_seed(seed)
        method.fit(_as_seen_by(config, data), trainer)
    state = method.export_state() | (encoding.export() if encoding else {})
    restored = method_class.restore(config, shape, seed, state, trainer.device)
    if data.images is not None:
        restored.show(data.images)
    return restored, state


class Fold(NamedTuple):
    """One model's rows. Forward folds are followed by one more model, which no rows score."""

    number: int
    fitted: TrialData
    scored: Rows | None


@dataclass(eq=False)
class Trial:
    """A configuration on its way to an `outcome`. Its first fold alone is pruned and recorded.

    Attributes:
        latest_thresholds: Gives the pruning thresholds as they stand now, in place of the plan's.
        shapes: Of each fold's rows.
    """

    config: Config
    plan: TrialPlan
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    latest_thresholds: Callable[[], dict[str, float]] | None = None
    shapes: dict[int, Shape] = field(default_factory=dict)
    outcome: Outcome = field(default_factory=lambda: Outcome("complete"))

    def __post_init__(self) -> None:
        self._histories: dict[int, History] = {}
        if first := self.checkpoints.finished_folds.get(0):
            self.outcome.history.resume(first["history"])

    @property
    def may_be_pruned(self) -> bool:
        return self.plan.early_stopping and bool(self.plan.pruning_thresholds)

    def _seed(self, fold: int) -> int:
        return self.plan.seed + fold * _FOLD_SEED_STEP

    def trainer(
        self,
        fold: int,
        data: TrialData,
        device: torch.device,
        lightning_options: Callable[[], dict[str, Any]],
        time_share: float,
        meet: Callable[[Learner], None] | None = None,
    ) -> Trainer:
        """`data` is the whole trial's, so every fold has the same epochs."""
        epochs = self.plan.epochs or default_epochs(len(data.train), data.images is not None)
        deadline = deadline_for(time_share, self.plan.deadline)
        plan = replace(self.plan, seed=self._seed(fold), epochs=epochs, deadline=deadline)
        thresholds = dict if fold else self.latest_thresholds
        trainer = Trainer(
            plan, 0, device, lightning_options, self.checkpoints.begin_fold(fold), thresholds, meet
        )
        self._histories[fold] = trainer.history
        if fold == 0:
            self.outcome.history = trainer.history
        return trainer

    def finish_fold(self, fold: Fold, method: Method, state: State, validation: RawValidation) -> None:
        columns = {} if fold.scored is None else validation.columns_of(method, fold.scored)
        history = {} if fold.number else {"history": self.outcome.history.snapshot()}
        curves = self._histories.pop(fold.number).curves
        last = {key: curves[key][-1][1] for key in _WORST_OF_FOLDS if key in curves}
        self.checkpoints.finish_fold(
            fold.number, {"state": state, "columns": columns, "last": last} | history
        )

    def _keep_worst_of_folds(self) -> None:
        """If any fold has no value, the trial has none."""
        history, folds = self.outcome.history, self.checkpoints.finished_folds.values()
        for key in history.curves.keys() & _WORST_OF_FOLDS:
            epoch, _ = history.curves[key][-1]
            values = [own.get("last", {}).get(key) for own in folds]
            if None in values:
                del history.curves[key]
            else:
                history.curves[key][-1] = epoch, max(values)

    def score(self, validation: RawValidation) -> None:
        """The validation metrics and the model; with folds, the out-of-fold metrics and a model for each."""
        outcome, plan, folds = self.outcome, self.plan, sorted(self.checkpoints.finished_folds.items())
        columns, outcome.calibration = validation.finish(
            [own["columns"] for _, own in folds if own["columns"]]
        )
        self._keep_worst_of_folds()
        outcome.val = summarise(columns, abstain_above=plan.abstain_above)
        score = outcome.val[plan.metric]
        if score is None or outcome.val["rmse"] is None:
            raise Diverged(f"the validation {plan.metric} is not finite")
        if plan.score_to_beat is None or as_loss(plan.metric, score) <= plan.score_to_beat:
            outcome.models = [FittedState(self.shapes[k], self._seed(k), own["state"]) for k, own in folds]

    def close(self, device: torch.device, error: Exception | None) -> None:
        outcome = self.outcome
        if isinstance(error, Pruned):
            outcome.state = "pruned"
        elif error is not None:
            outcome.state, outcome.error = "failed", f"{type(error).__name__}: {error}".strip(": ")
            outcome.out_of_gpu_memory = isinstance(error, torch.OutOfMemoryError)
        outcome.node, outcome.process, outcome.device = socket.gethostname(), os.getpid(), str(device)
        outcome.history.name_final_curve()
        outcome.seconds = self.checkpoints.seconds
