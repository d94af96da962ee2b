"""One trial: fit a configuration, and score it on the validation rows."""

import itertools
import os
import socket
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from methods.core.calibration.records import Calibration
from methods.core.checkpoints import Checkpoints
from methods.core.devices import outside_inference_mode
from methods.core.encoding import fit_encoding
from methods.core.likelihood import Likelihood
from methods.core.method import Method, State
from methods.core.metrics import as_loss, summarise
from methods.core.plan import Diverged, FittedState, Outcome, Pruned, TrialPlan, default_epochs
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.running.validation import CalibratedValidation, RawValidation
from search_spaces.space import Config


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
    for module in method.modules():
        if isinstance(module, Likelihood):
            module.check(data)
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


class Validated(NamedTuple):
    metrics: dict[str, float | None]
    models: list[FittedState]
    calibration: Calibration | None


def cross_validate(method_class: type[Method], config: Config, data: TrialData, first: Trainer) -> Validated:
    """The validation metrics and the model; with folds, the out-of-fold metrics and a model for each.

    Forward folds are followed by one more model, which predicts new rows.
    """
    checkpoints, models = first.checkpoints, []
    finished = checkpoints.finished_folds
    resumed_folds = len(finished)
    validation = CalibratedValidation(data) if first.plan.calibrate else RawValidation(data)
    for number, (fold, scored) in enumerate(itertools.zip_longest(data.fitted_splits(), data.cv_splits())):
        trainer = first.for_fold(number)
        if number < resumed_folds:
            trainer.history.resume(finished[number]["history"])
        else:
            if number > resumed_folds:
                checkpoints.save_if_due()
            method, state = fit(method_class, config, fold, trainer)
            columns = validation.columns_of(method, scored.val) if scored else {}
            checkpoints.finish_fold(
                {"state": state, "columns": columns, "history": trainer.history.snapshot()}
            )
        models.append(FittedState(fold.shape, trainer.plan.seed, finished[number]["state"]))
    columns, calibration = validation.finish([result["columns"] for result in finished if result["columns"]])
    return Validated(summarise(columns, abstain_above=first.plan.abstain_above), models, calibration)


# This also turns gradients on, for a caller who has them off.
@outside_inference_mode()
def run_trial(
    method_class: type[Method],
    config: Config,
    data: TrialData,
    plan: TrialPlan,
    device: torch.device,
    lightning_options: Callable[[], dict[str, Any]] = dict,
    checkpoints: Checkpoints | None = None,
    latest_thresholds: Callable[[], dict[str, float]] | None = None,
) -> Outcome:
    """A failure is an outcome too, so that the worker lives on. The last three arguments are `Trainer`'s."""
    import methods.core.descent  # noqa: F401  Importing Lightning is not part of a trial's time.

    trainer = Trainer(plan, len(data.train), device, lightning_options, checkpoints, latest_thresholds)
    outcome = Outcome(
        "complete",
        history=trainer.history,
        node=socket.gethostname(),
        process=os.getpid(),
        device=str(device),
    )
    try:
        outcome.val, models, outcome.calibration = cross_validate(method_class, config, data, trainer)
        score = outcome.val[plan.metric]
        if score is None or outcome.val["rmse"] is None:
            raise Diverged(f"the validation {plan.metric} is not finite")
        if plan.score_to_beat is None or as_loss(plan.metric, score) <= plan.score_to_beat:
            outcome.models = models
    except Pruned:
        outcome.state = "pruned"
    except torch.AcceleratorError:
        # The CUDA context is spoilt, so this worker must be replaced.
        raise
    except Exception as error:
        outcome.state, outcome.error = "failed", f"{type(error).__name__}: {error}".strip(": ")
        outcome.out_of_gpu_memory = isinstance(error, torch.OutOfMemoryError)
    outcome.history.name_final_curve()
    outcome.seconds = trainer.checkpoints.seconds
    return outcome
