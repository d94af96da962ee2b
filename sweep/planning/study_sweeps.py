"""The sweeps of a study: one for each data set and seed, and more for methods that cannot share it."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from sweep.common.catalog import find_method, methods_under
from sweep.common.errors import InputError, quoted
from sweep.common.files import path_text
from sweep.common.uris import is_uri
from sweep.planning.options import LaunchOptions
from sweep.planning.plan import Plan, draft_plan
from sweep.planning.ranges import MethodSpace, build_spaces
from sweep.planning.recipe import AUTO
from sweep.planning.study_file import Flags, Study, folder_name

# A method with any other flag needs a sweep of its own.
_PINS = {"method", "set", "space"}
_RECIPES = (AUTO, "all")


@dataclass(frozen=True)
class StudySweep:
    data: str
    seed: int
    # Each label's name in the folder. None stands for the model that the folder predicts with.
    names: dict[str, str | None]
    folder: Path
    flags: Flags
    # None where the flags choose the methods.
    spaces: dict[str, MethodSpace] | None

    def __str__(self) -> str:
        own = [label for label, name in self.names.items() if name is None]
        return ", ".join([self.data, f"seed {self.seed}", *own])

    def plan(self) -> Plan:
        return draft_plan(LaunchOptions.from_keywords(self.flags).completed(), spaces=self.spaces)


def _single_method(flags: Flags) -> str | None:
    names = flags["method"]
    return names[0] if len(names) == 1 and names[0] not in _RECIPES else None


def _layered(*layers: Flags) -> Flags:
    """A later flag wins, but pins and plug-ins add up."""
    flags = {name: value for layer in layers for name, value in layer.items()}
    return flags | {
        name: [item for layer in layers for item in layer.get(name, [])] for name in ("set", "plugin")
    }


def _spaces(study: Study, shared: Flags) -> dict[str, MethodSpace]:
    """By label. A pin for all applies to the methods that have it, and a label's own pin or range wins."""
    own = {}
    plugins = {label: _layered(shared, flags)["plugin"] for label, flags in study.methods.items()}
    for label, flags in study.methods.items():
        try:
            if name := _single_method(flags):
                entry = find_method(name, plugins[label])
                [own[label]] = build_spaces(
                    [entry], flags.get("set", []), flags.get("space"), plugins[label]
                ).values()
        except InputError as error:
            raise InputError(f"Under the method {quoted(label)}: {error}") from None
    names, has_recipe = dict.fromkeys(space.entry.name for space in own.values()), len(own) < len(plugins)

    @functools.cache
    def usual(plugins: tuple[str, ...]) -> dict[str, MethodSpace]:
        methods = methods_under(plugins)
        # A recipe may be the only one to take a pin.
        chosen = [methods[name] for name in (methods if has_recipe else names)]
        return build_spaces(chosen, shared["set"], shared.get("space"), plugins)

    spaces = {}
    for label, space in own.items():
        base = usual(tuple(plugins[label]))[space.entry.name]
        pins = {name: value for name, value in base.pins.items() if name not in space.ranges}
        spaces[label] = replace(base, ranges=base.ranges | space.ranges, pins=pins | space.pins)
    return spaces


def study_sweeps(study: Study, out: Path) -> Iterator[StudySweep]:
    """The first seed of every data set comes first, so that early results are broad."""
    shared = {name: _layered(study.flags, flags) for name, flags in study.data.items()}
    spaces = {name: _spaces(study, flags) for name, flags in shared.items()}
    for seed in study.seeds:
        for name, flags in shared.items():
            yield from _sweeps_of(study, name, seed, flags, spaces[name], out)


def _sweeps_of(
    study: Study, data: str, seed: int, shared: Flags, spaces: dict[str, MethodSpace], out: Path
) -> Iterator[StudySweep]:
    def sweep(
        leaf: str, names: dict[str, str | None], own: Flags, chosen: dict[str, MethodSpace] | None
    ) -> StudySweep:
        folder = out / folder_name(data) / leaf
        flags = {"experiment": f"{study.title}-{data}"[:256]} | _layered(shared, own)
        flags |= {"seed": seed, "out": path_text(folder)}
        for key in ("data", "split_column"):
            if isinstance(flags.get(key), str):
                flags[key] = flags[key].replace("{seed}", str(seed))
        if storage := flags.get("storage"):
            # A copy is named after its folder alone.
            parts = (out.absolute().name, folder_name(data))
            flags["storage"] = (
                "/".join([storage.rstrip("/"), *parts]) if is_uri(storage) else Path(storage, *parts)
            )
        return StudySweep(data, seed, names, folder, flags, chosen)

    # A sweep refits only its winner.
    together = [label for label in spaces if study.methods[label].keys() <= _PINS and not shared.get("refit")]
    if together:
        names = {label: folder_name(label) for label in together}
        labelled = {name: replace(spaces[label], label=name) for label, name in names.items()}
        stack = {"stack": "stack"} if shared.get("stack") else {}
        methods = {"method": [space.entry.name for space in labelled.values()]}
        yield sweep(f"seed-{seed}", {**names, **stack}, methods, labelled)
    for label, own in study.methods.items():
        if label not in together:
            chosen = {spaces[label].entry.name: spaces[label]} if label in spaces else None
            yield sweep(f"seed-{seed}-{folder_name(label)}", {label: None}, own, chosen)
