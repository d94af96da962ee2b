"""Runs a trial, or a cohort of them: which of their folds train together, and in what order."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from methods.core.cohort_size import MOST_CELLS, most_models
from methods.core.devices import outside_inference_mode
from methods.core.method import Method
from methods.core.plan import Outcome, TrialPlan
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.running.fitting import Fold, Trial, fit
from methods.running.meeting import Fit, meet
from methods.running.validation import CalibratedValidation, RawValidation
from search_spaces.space import Config

# With this many trials that may be pruned, their first folds are a cohort, and the rest wait for its verdict.
_PRUNED_FIRST = 4


class _Model(NamedTuple):
    trial: Trial
    fold: Fold


class _Run:
    def __init__(
        self,
        method_class: type[Method],
        trials: Sequence[Trial],
        data: TrialData,
        device: torch.device,
        on_finish: Callable[[Trial], None],
        lightning_options: Callable[[], dict[str, Any]],
    ) -> None:
        self._method_class, self._trials, self._data, self._device = method_class, trials, data, device
        self._on_finish, self._lightning_options = on_finish, lightning_options
        self._fold_count = data.model_count
        is_sharded = torch.distributed.is_available() and torch.distributed.is_initialized()
        self._most = 1 if is_sharded else most_models(trials[0].config, data.shape, device.type != "cpu")
        self._validation = CalibratedValidation(data) if trials[0].plan.calibrate else RawValidation(data)
        self._open = list(trials)

    def run(self) -> None:
        for folds in self._waves():
            for trial, fold in itertools.product(self._trials, folds):
                trial.shapes[fold.number] = fold.fitted.shape
            waiting = [_Model(trial, fold) for trial in self._trials for fold in folds]
            while waiting := [model for model in waiting if self._is_wanted(model)]:
                # In parts of one size, because a small rest would batch badly.
                parts = -(-len(waiting) // self._most)
                models = waiting[: -(-len(waiting) // parts)]
                if len(models) > 1:
                    self._fit_together(models)
                for model in filter(self._is_wanted, models):
                    self._fit_alone(model)

    def _is_wanted(self, model: _Model) -> bool:
        return model.trial in self._open and model.fold.number not in model.trial.checkpoints.finished_folds

    def _waves(self) -> Iterator[list[Fold]]:
        data = self._data
        splits = itertools.zip_longest(data.fitted_splits(), data.cv_splits())
        folds = (
            Fold(number, fitted, scored.val if scored else None)
            for number, (fitted, scored) in enumerate(splits)
        )
        if self._most == 1 or self._fold_count * (data.train.x.size + data.val.x.size) > MOST_CELLS:
            yield from ([fold] for fold in folds)
            return
        prunable = sum(trial.may_be_pruned for trial in self._trials)
        if prunable >= _PRUNED_FIRST or (prunable and self._most < self._fold_count):
            yield [next(folds)]
        yield list(folds)

    def _attend(self, trials: Sequence[Trial]) -> None:
        """The time from now on is shared among these, which are named once for each model."""
        counts = Counter(trials)
        for trial in self._open:
            trial.checkpoints.take_share(counts[trial] / max(1, len(trials)))

    def _trainer_of(self, model: _Model, at_once: int) -> Callable[..., Trainer]:
        """The models that train `at_once` share the time until the deadline with all that follow them."""
        left = sum(self._fold_count - len(trial.checkpoints.finished_folds) for trial in self._open)
        setting = self._data, self._device, self._lightning_options
        return partial(model.trial.trainer, model.fold.number, *setting, at_once / left)

    def _fit_alone(self, model: _Model) -> None:
        trial, fold = model
        self._attend([trial])
        trainer = self._trainer_of(model, 1)()
        try:
            result = fit(self._method_class, trial.config, fold.fitted, trainer)
        except Exception as error:
            self._end(model, None, error)
        else:
            self._end(model, result, None)
        if trial in self._open:
            trial.checkpoints.save_if_due()

    def _fit_together(self, models: list[_Model]) -> None:
        fits = {
            Fit(
                self._trainer_of(model, len(models)),
                partial(fit, self._method_class, model.trial.config, model.fold.fitted),
            ): model
            for model in models
        }

        def on_end(ended: Fit) -> None:
            result, ended.result = ended.result, None
            self._end(fits[ended], result, ended.error)
            for other, model in fits.items():
                if model.trial not in self._open:
                    other.abandon()

        meet(
            list(fits),
            self._lightning_options,
            on_end,
            lambda some: self._attend([fits[f].trial for f in some]),
        )

    def _end(self, model: _Model, result: Any, error: BaseException | None) -> None:
        trial, fold = model
        if error is None:
            try:
                method, state = result
                trial.finish_fold(fold, method, state, self._validation)
                if len(trial.checkpoints.finished_folds) < self._fold_count:
                    return
                trial.score(self._validation)
            except Exception as scoring_error:
                error = scoring_error
        if isinstance(error, torch.AcceleratorError) or not isinstance(error, Exception | None):
            # The CUDA context is spoilt, so this worker must be replaced; or the process is told to end.
            raise error
        trial.close(self._device, error)
        self._open.remove(trial)
        self._on_finish(trial)


# This also turns gradients on, for a caller who has them off.
@outside_inference_mode()
def run_cohort(
    method_class: type[Method],
    trials: Sequence[Trial],
    data: TrialData,
    device: torch.device,
    on_finish: Callable[[Trial], None] = lambda _: None,
    lightning_options: Callable[[], dict[str, Any]] = dict,
) -> None:
    """Give each trial its outcome. A failure is one too, so that the others and the worker live on.

    Args:
        trials: Of one sweep. Those that differ in shape are right too, and only slower.
        on_finish: Hears of each trial as soon as it has ended.
    """
    for trial in trials:
        trial.checkpoints.take_share(0)
    import methods.core.descent  # noqa: F401  Importing Lightning is not part of a trial's time.

    _Run(method_class, trials, data, device, on_finish, lightning_options).run()


def run_trial(
    method_class: type[Method],
    config: Config,
    data: TrialData,
    plan: TrialPlan,
    device: torch.device,
    lightning_options: Callable[[], dict[str, Any]] = dict,
    **options: Any,
) -> Outcome:
    """A cohort of one. `options` are a `Trial`'s."""
    trial = Trial(config, plan, **options)
    run_cohort(method_class, [trial], data, device, lightning_options=lightning_options)
    return trial.outcome
