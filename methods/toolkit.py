"""All that a plug-in needs to define a method or a backbone. These names are public."""

import importlib
import re
import sys
import types
from collections.abc import Callable
from typing import TypeVar

from methods.core.backbones import Network, register_backbone
from methods.core.loss import Loss
from methods.core.method import Method
from methods.core.noise import Noise
from methods.core.predictive.base import Point, Predictive
from methods.core.predictive.mixture import Mixture
from methods.core.predictive.normal import Normal
from methods.core.predictive.samples import Samples
from methods.core.rows import TrialData
from methods.core.stage import Stage
from methods.core.training import Trainer
from methods.running.trainable import make_trainable
from search_spaces.catalog import FILE_MODULE, Entry, Spread, enter_plug_in
from search_spaces.shared import NetworkConfig
from search_spaces.space import Choices, Config, Range, Shape, tunable

__all__ = [
    "Choices",
    "Config",
    "Loss",
    "Method",
    "Mixture",
    "Network",
    "NetworkConfig",
    "Noise",
    "Normal",
    "Point",
    "Predictive",
    "Range",
    "Samples",
    "Shape",
    "Stage",
    "Trainer",
    "TrialData",
    "register_backbone",
    "register_method",
    "tunable",
]

MethodClass = TypeVar("MethodClass", bound=type[Method])
# Words that --method, a sweep's folder or this package already use.
_RESERVED = ("all", "auto", "core", "parts", "propagation", "refit", "running", "stack", "toolkit")


def register_method(
    name: str,
    config: type[Config],
    *,
    spread: Spread = "total",
    shardable: bool = False,
    weighs_rows: bool = False,
) -> Callable[[MethodClass], MethodClass]:
    """Make the decorated class the method `name`, with its trainable at `methods.<name>.trainable`.

    Under a built-in method's name it takes that one's place.
    `spread` is "epistemic" if its variance has no noise term, and "none" for a point forecast.
    `shardable` says that its loss is a mean over rows, so that workers can split each batch.
    `weighs_rows` allows `--weight`. It says that each stage's loss is a `Loss`, or that `fit` reads
    `data.train.weight` itself.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError(f"A method's name has lower-case letters, digits and underscores, unlike {name!r}.")
    if name in _RESERVED:
        raise ValueError(f"The name {name!r} is taken. Give your method another.")
    # Fails here, and not in a trial, if a field lacks `tunable`.
    config.hyperparameters()

    def enter(method_class: MethodClass) -> MethodClass:
        entry = Entry(
            name,
            "plug-in",
            summary=(config.__doc__ or "").strip(),
            config=config,
            module=f"methods.{name}",
            spread=spread,
            shardable=shardable,
            uses_gpu=True,
            has_density=True,
            weighs_rows=weighs_rows,
            reads_target_std=False,
            trainable=make_trainable(method_class, config),
            file=getattr(sys.modules.get(method_class.__module__), "__file__", None),
            is_imported=not method_class.__module__.startswith(FILE_MODULE),
        )
        enter_plug_in(entry)
        _publish_trainable(entry)
        return method_class

    return enter


def _publish_trainable(entry: Entry) -> None:
    if not entry.hides_built_in:
        module = sys.modules[entry.module] = types.ModuleType(entry.module)
        vars(module)["trainable"] = entry.trainable
    elif entry.is_imported:
        # The built-in's module stays, for the models that it made and the classes that inherit from it.
        names = vars(importlib.import_module(entry.module))
        names.setdefault("built_in_trainable", names["trainable"])
        names["trainable"] = entry.trainable
