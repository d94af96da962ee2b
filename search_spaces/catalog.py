"""Every method by name. A module of this package enters its method with `register`."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar, get_args

from search_spaces.space import Config

Family = Literal[
    "single network",
    "ensemble",
    "Bayesian network",
    "Gaussian process",
    "quantile",
    "generative",
    "baseline",
    "plug-in",
]
# What a method's spread accounts for: nothing, epistemic uncertainty alone, or the noise too.
Spread = Literal["none", "epistemic", "total"]
ConfigClass = TypeVar("ConfigClass", bound=type[Config])


@dataclass(frozen=True)
class Entry:
    name: str
    family: Family
    summary: str
    config: type[Config]
    module: str
    spread: Spread
    shardable: bool
    uses_gpu: bool
    has_density: bool
    weighs_rows: bool
    reads_target_std: bool


_entries: dict[str, Entry] = {}


def register(
    name: str,
    family: Family,
    *,
    spread: Spread = "total",
    shardable: bool = True,
    uses_gpu: bool = True,
    has_density: bool = True,
    weighs_rows: bool = True,
    reads_target_std: bool = True,
) -> Callable[[ConfigClass], ConfigClass]:
    """Enter the method that `methods.<name>` implements. The config's docstring is its summary.

    `shardable` says that its loss is a mean over rows, so that workers can split each batch.
    Without `uses_gpu`, its trials leave the GPUs to other methods.
    Without `has_density` it gives quantiles or samples, which have an NLL only once they are calibrated.
    `weighs_rows` and `reads_target_std` say that its training heeds the rows' `weight` and `y_std`.
    """

    def enter(config: ConfigClass) -> ConfigClass:
        summary = (config.__doc__ or "").strip()
        _entries[name] = Entry(
            name,
            family,
            summary,
            config,
            f"methods.{name}",
            spread,
            shardable,
            uses_gpu,
            has_density,
            weighs_rows,
            reads_target_std,
        )
        return config

    return enter


@functools.cache
def _import_spaces() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"search_spaces.{module.name}")


def all_methods() -> dict[str, Entry]:
    _import_spaces()
    families = get_args(Family)
    ordered = sorted(_entries.values(), key=lambda entry: (families.index(entry.family), entry.name))
    return {entry.name: entry for entry in ordered}
