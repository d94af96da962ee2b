"""Every method by name. A module of this package enters its method with `register`.

A plug-in may bear a built-in's name. Both are kept, so whatever is stored says which of the two made it.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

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
# Begins the name of a module that --plugin read from a file.
FILE_MODULE = "uqsweep_plugin_"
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
    # A plug-in's. A built-in's is in its `module`, which is imported only when it is needed.
    trainable: Any = field(default=None, compare=False)
    # Where a plug-in's class is written.
    file: str | None = None
    # Python imported the plug-in. A file that --plugin read hides a built-in from that command alone.
    is_imported: bool = False

    @property
    def is_plug_in(self) -> bool:
        return self.family == "plug-in"

    @property
    def hides_built_in(self) -> bool:
        return self.is_plug_in and entry_of(self.name, is_plug_in=False) is not None


# By name, and whether it is a plug-in's.
_entries: dict[tuple[str, bool], Entry] = {}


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
        _entries[name, False] = Entry(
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


def enter_plug_in(entry: Entry) -> None:
    """It replaces an earlier plug-in's method of its name, as when a notebook's cell runs again."""
    earlier = _entries.get((entry.name, True))
    is_imported = entry.is_imported or bool(earlier and earlier.is_imported)
    _entries[entry.name, True] = replace(entry, is_imported=is_imported)


def plug_in_entries() -> list[Entry]:
    return [entry for entry in list(_entries.values()) if entry.is_plug_in]


def entry_of(name: str, is_plug_in: bool) -> Entry | None:
    _import_spaces()
    return _entries.get((name, is_plug_in))


def all_methods(hidden: Collection[str] = ()) -> dict[str, Entry]:
    """A plug-in's method takes a built-in's place if Python imported it, or if its name is among `hidden`."""
    _import_spaces()
    entries = {entry.name: entry for entry in list(_entries.values()) if not entry.is_plug_in}
    for entry in plug_in_entries():
        if entry.is_imported or entry.name in hidden or entry.name not in entries:
            entries[entry.name] = entry
    families = get_args(Family)
    ordered = sorted(entries.values(), key=lambda entry: (families.index(entry.family), entry.name))
    return {entry.name: entry for entry in ordered}
