"""One method or `auto`, fitted in this process: no Ray, no MLflow and no folder."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from sweep.common.catalog import hiding_notices
from sweep.common.errors import InputError, SweepError, warn_of
from sweep.data.images import with_images
from sweep.data.options import DataOptions
from sweep.data.roles import SeveralTargets
from sweep.models.model import Model
from sweep.models.saved_model import SavedModel
from sweep.models.several_targets import TargetModels
from sweep.planning.options import LaunchOptions, split_commas
from sweep.planning.plan import Plan, draft_plan
from sweep.planning.recipe import AUTO
from sweep.planning.several_targets import options_by_target
from sweep.results.calibrating import with_conformal_and_strata
from sweep.results.ledger import MemoryLedger
from sweep.results.stack import best_stack, candidates
from sweep.tuning.in_process import InProcessExecutor
from sweep.tuning.scheduler import Scheduler

_FLAGS = {
    *DataOptions.model_fields.keys() - {"test_fraction", "slice"},
    *("method", "data", "plugin", "set", "space", "metric"),
    *("trials", "time_budget", "trial_seed", "sampler", "epochs", "no_early_stopping", "precision", "cohort"),
}


def _plan_without_test_rows(options: LaunchOptions) -> Plan:
    """Nothing is scored, so the only test rows are those that the user marked."""
    plan = draft_plan(options, cuts_test=False)
    return dataclasses.replace(plan, dataset=with_images(plan.dataset))


@contextlib.contextmanager
def _float32_by_default() -> Iterator[None]:
    """Users of Gaussian processes often make float64 torch's default."""
    theirs = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(theirs)


def _best_model(plan: Plan, device: str) -> SavedModel:
    ledger, best = MemoryLedger(), {}
    ledger.begin(plan.title, {"metric": plan.metrics}, {})
    for name, space in plan.spaces.items():
        ledger.append("method", method=name, settings={}, space={}, is_plug_in=space.entry.is_plug_in)

    def keeping(method: str, trial: int, model: SavedModel) -> contextlib.AbstractContextManager[None]:
        best[method] = model
        return contextlib.nullcontext()

    InProcessExecutor(plan, device).run(Scheduler(plan, ledger, keeping))
    failures = [
        f"{name} could not be fitted: {record.finished[-1].error}"
        for name, record in ledger.methods.items()
        if record.finished and name not in best
    ]
    if not best:
        raise SweepError(failures[0])
    warn_of(failures)
    models = [best[name] for name in candidates(ledger)]
    if len(models) == 1:
        return models[0]
    with warnings.catch_warnings(action="ignore"):
        return best_stack(models, ledger, plan.dataset).model


def fit(
    method: str = AUTO, data: str | Path | pd.DataFrame | None = None, *, device: str = "cpu", **flags: Any
) -> Model | TargetModels:
    """Fit `auto`, or one method's defaults, in this process, with no Ray or MLflow. `trials` run in turn.

    The keywords are those of `run` that concern the data, the training and the search.
    """
    if data is None:
        raise InputError("fit needs a table, as in fit(data=table, target='y') or fit('mve', table).")
    options = LaunchOptions.from_keywords(flags | {"method": method, "data": data})
    if split_commas(options.method) != [AUTO] and not (options.trials or options.time_budget):
        options = options.model_copy(update={"trials": 1})
    if others := sorted(options.model_fields_set - _FLAGS):
        raise InputError(f"fit takes no {others[0]}, because it runs no sweep. Use sweep.run.")
    options = options.completed()
    try:
        plan = _plan_without_test_rows(options)
    except SeveralTargets as several:
        by_target = options_by_target(options, several.names)
    else:
        return _fit_plan(plan, device)
    plans = {target: _plan_without_test_rows(own) for target, own in by_target.items()}
    return TargetModels({target: _fit_plan(plan, device) for target, plan in plans.items()})


def _fit_plan(plan: Plan, device: str) -> Model:
    if len(plan.spaces) != 1 and not plan.recipe:
        raise InputError(
            f"fit takes one method, not {','.join(plan.as_given.method)!r}. sweep.run compares several."
        )
    warn_of([*plan.dataset.notes, *hiding_notices(space.entry for space in plan.spaces.values())])
    with _float32_by_default():
        saved = _best_model(plan, device)
    return Model(with_conformal_and_strata(saved, plan.dataset))
