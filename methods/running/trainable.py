"""A method as a Ray Tune trainable. The one module here that knows Ray."""

import importlib
from typing import Any, Protocol

import torch

from methods.core.devices import checked_gpu
from methods.core.method import Method
from methods.core.plan import TrialPlan
from methods.core.rows import TrialData
from methods.running.trial import run_trial
from search_spaces.catalog import Entry, all_methods
from search_spaces.space import Config


class Trainable(Protocol):
    method_class: type[Method]

    def __call__(self, config: dict[str, Any], data: TrialData) -> None: ...


def method_class(method: Entry | str) -> type[Method]:
    """The class of a built-in method, or of a plug-in's that has been loaded."""
    entry = all_methods()[method] if isinstance(method, str) else method
    if entry.is_plug_in:
        return entry.trainable.method_class
    module = importlib.import_module(entry.module)
    # A plug-in of its name may have put its own `trainable` there.
    return getattr(module, "built_in_trainable", module.trainable).method_class


def make_trainable(method_class: type[Method], config_class: type[Config]) -> Trainable:
    def trainable(config: dict[str, Any], data: TrialData) -> None:
        """Fit the hyperparameters in `config`, and report `val_<metric>` once, at the end.

        Missing hyperparameters take their defaults. `config` may also hold `seed`, `epochs`, `metric`,
        `early_stopping` and `calibrate`, which is "auto" or "none" as in a sweep.
        """
        import ray
        from ray import tune

        settings = dict(config)
        # Ray shows a trial only the GPUs that it asked for.
        device = checked_gpu() if ray.get_gpu_ids() else torch.device("cpu")
        wanted = settings.pop("calibrate", "auto")
        if wanted not in ("auto", "none"):
            raise ValueError(f"calibrate is 'auto' or 'none', not {wanted!r}.")
        has_spread = all(
            entry.spread != "none" for entry in all_methods().values() if entry.config is config_class
        )
        given = {key: settings.pop(key) for key in _PLAN_KEYS if key in settings}
        plan = TrialPlan(calibrate=wanted == "auto" and has_spread, **given)
        outcome = run_trial(method_class, config_class(**settings), data, plan, device)
        if not outcome.val:
            raise RuntimeError(outcome.error)
        tune.report(_reported(outcome.val))

    made: Any = trainable
    made.method_class = method_class
    return made


_PLAN_KEYS = ("seed", "epochs", "metric", "early_stopping")


def _reported(val: dict[str, float | None]) -> dict[str, Any]:
    return {f"val_{name}": value for name, value in val.items() if value is not None}


def reset_worker(plan: TrialPlan) -> None:
    """A reused worker keeps the global state of its last trial."""
    torch.set_default_dtype(torch.float32)
    # Weight decay drives dead units into denormal numbers, which are many times slower.
    torch.set_flush_denormal(True)
    if plan.threads:
        torch.set_num_threads(plan.threads)
