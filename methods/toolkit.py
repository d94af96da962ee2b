"""All that a plug-in needs to define a method or a backbone. These names are public."""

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
from search_spaces.catalog import Spread, all_methods, register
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

    `spread` is "epistemic" if its variance has no noise term, and "none" for a point forecast.
    `shardable` says that its loss is a mean over rows, so that workers can split each batch.
    `weighs_rows` allows `--weight`. It says that each stage's loss is a `Loss`, or that `fit` reads
    `data.train.weight` itself.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError(f"A method's name has lower-case letters, digits and underscores, unlike {name!r}.")
    if name in _RESERVED or (name in all_methods() and all_methods()[name].family != "plug-in"):
        raise ValueError(f"The name {name!r} is taken. Give your method another.")
    # Fails here, and not in a trial, if a field lacks `tunable`.
    config.hyperparameters()

    def enter(method_class: MethodClass) -> MethodClass:
        register(
            name,
            "plug-in",
            spread=spread,
            shardable=shardable,
            weighs_rows=weighs_rows,
            reads_target_std=False,
        )(config)
        module = sys.modules[f"methods.{name}"] = types.ModuleType(f"methods.{name}")
        vars(module)["trainable"] = make_trainable(method_class, config)
        return method_class

    return enter
